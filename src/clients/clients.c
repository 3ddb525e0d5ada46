#include "clients/clients.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"

const struct client clients[CLIENT_COUNT] = {
    [CLIENT_CLAUDE] = {"claude", "Claude Code", "Anthropic", "claude"},
    [CLIENT_CODEX] = {"codex", "Codex", "OpenAI", "codex"},
    [CLIENT_CURSOR] = {"cursor", "Cursor", "Anysphere", "cursor"},
    [CLIENT_VSCODE] = {"vscode", "VS Code", "Microsoft", "code"},
    [CLIENT_GEMINI] = {"gemini", "Gemini CLI", "Google", "gemini"},
    [CLIENT_OPENCODE] = {"opencode", "OpenCode", "OpenCode", "opencode"},
};

#define HOLDS_BOTH (HOLDS_SERVERS | HOLDS_SETTINGS)

const struct client_file client_files[] = {
    {CLIENT_CLAUDE, HOLDS_SERVERS, false, ".claude.json"},
    {CLIENT_CLAUDE, HOLDS_SERVERS, true, ".mcp.json"},
    {CLIENT_CLAUDE, HOLDS_SETTINGS, false, ".claude/settings.json"},
    {CLIENT_CLAUDE, HOLDS_SETTINGS, true, ".claude/settings.json"},
    {CLIENT_CLAUDE, HOLDS_SETTINGS, true, ".claude/settings.local.json"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, false, ".claude/CLAUDE.md"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, true, "CLAUDE.md"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, true, "CLAUDE.local.md"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, false, ".claude/commands"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, true, ".claude/commands"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, false, ".claude/agents"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, true, ".claude/agents"},
    {CLIENT_CLAUDE, HOLDS_INSTRUCTIONS, true, ".claude/rules"},
    {CLIENT_CLAUDE, HOLDS_SKILLS, false, ".claude/skills"},
    {CLIENT_CLAUDE, HOLDS_SKILLS, true, ".claude/skills"},

    {CLIENT_CODEX, HOLDS_BOTH, false, ".codex/config.toml"},
    {CLIENT_CODEX, HOLDS_BOTH, true, ".codex/config.toml"},
    {CLIENT_CODEX, HOLDS_INSTRUCTIONS, false, ".codex/AGENTS.md"},
    {CLIENT_CODEX, HOLDS_INSTRUCTIONS, true, "AGENTS.md"},
    {CLIENT_CODEX, HOLDS_INSTRUCTIONS, true, "AGENTS.override.md"},
    {CLIENT_CODEX, HOLDS_SKILLS, false, ".codex/skills"},
    {CLIENT_CODEX, HOLDS_SKILLS, true, ".codex/skills"},
    {CLIENT_CODEX, HOLDS_SKILLS, false, ".agents/skills"},
    {CLIENT_CODEX, HOLDS_SKILLS, true, ".agents/skills"},

    {CLIENT_CURSOR, HOLDS_SERVERS, false, ".cursor/mcp.json"},
    {CLIENT_CURSOR, HOLDS_SERVERS, true, ".cursor/mcp.json"},
    {CLIENT_CURSOR, HOLDS_INSTRUCTIONS, true, ".cursorrules"},
    {CLIENT_CURSOR, HOLDS_INSTRUCTIONS, true, ".cursor/rules"},
    {CLIENT_CURSOR, HOLDS_SKILLS, false, ".cursor/skills"},
    {CLIENT_CURSOR, HOLDS_SKILLS, true, ".cursor/skills"},

    {CLIENT_VSCODE, HOLDS_SERVERS, false, ".config/Code/User/mcp.json"},
    {CLIENT_VSCODE, HOLDS_SERVERS, false, ".config/Code/User/settings.json"},
    {CLIENT_VSCODE, HOLDS_SERVERS, false, ".vscode-server/data/User/mcp.json"},
    {CLIENT_VSCODE, HOLDS_SERVERS, true, ".vscode/mcp.json"},
    {CLIENT_VSCODE, HOLDS_INSTRUCTIONS, true, ".github/copilot-instructions.md"},
    {CLIENT_VSCODE, HOLDS_INSTRUCTIONS, true, ".github/instructions"},
    {CLIENT_VSCODE, HOLDS_INSTRUCTIONS, true, ".github/prompts"},
    {CLIENT_VSCODE, HOLDS_SKILLS, false, ".copilot/skills"},
    {CLIENT_VSCODE, HOLDS_SKILLS, true, ".github/skills"},

    {CLIENT_GEMINI, HOLDS_BOTH, false, ".gemini/settings.json"},
    {CLIENT_GEMINI, HOLDS_BOTH, true, ".gemini/settings.json"},
    {CLIENT_GEMINI, HOLDS_INSTRUCTIONS, false, ".gemini/GEMINI.md"},
    {CLIENT_GEMINI, HOLDS_INSTRUCTIONS, true, "GEMINI.md"},
    {CLIENT_GEMINI, HOLDS_SKILLS, false, ".gemini/skills"},
    {CLIENT_GEMINI, HOLDS_SKILLS, true, ".gemini/skills"},

    {CLIENT_OPENCODE, HOLDS_BOTH, false, ".config/opencode/opencode.json"},
    {CLIENT_OPENCODE, HOLDS_BOTH, false, ".config/opencode/opencode.jsonc"},
    {CLIENT_OPENCODE, HOLDS_BOTH, true, "opencode.json"},
    {CLIENT_OPENCODE, HOLDS_BOTH, true, "opencode.jsonc"},
    {CLIENT_OPENCODE, HOLDS_INSTRUCTIONS, false, ".config/opencode/AGENTS.md"},
    {CLIENT_OPENCODE, HOLDS_SKILLS, false, ".config/opencode/skills"},
    {CLIENT_OPENCODE, HOLDS_SKILLS, true, ".opencode/skills"},
    {0},
};

const struct client_file *client_file_of(const char *path)
{
    for (const struct client_file *file = client_files; file->path; file++)
        for (const char *at = path; (at = strstr(at, file->path)); at++)
            if ((at == path || at[-1] == '/') && path_below(at, file->path))
                return file;
    return NULL;
}

char *client_file_path(const struct client_file *file, const char *home, const char *workspace)
{
    static const struct {
        const char *variable, *usual, *below;
    } moves[] = {
        {"CLAUDE_CONFIG_DIR", ".claude.json", ".claude.json"},
        {"CLAUDE_CONFIG_DIR", ".claude", ""},
        {"CODEX_HOME", ".codex", ""},
        {"XDG_CONFIG_HOME", ".config", ""},
    };

    if (file->in_project)
        return path_join(workspace, file->path);
    for (size_t i = 0; i < COUNT(moves); i++) {
        const char *dir = getenv(moves[i].variable), *rest = path_below(file->path, moves[i].usual);

        if (rest && dir && *dir == '/')
            return path_join(dir, *rest ? rest : moves[i].below);
    }
    return path_join(home, file->path);
}
