#include "scan/kind.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "scan/decode.h"

#define SNIFFED 8000
#define NULS_IN_TEXT 8

static const char *const instruction_files[] = {"AGENTS.md",
                                                "AGENTS.override.md",
                                                "AGENT.md",
                                                "CLAUDE.md",
                                                "CLAUDE.local.md",
                                                "GEMINI.md",
                                                "copilot-instructions.md",
                                                ".cursorrules",
                                                ".clinerules",
                                                ".windsurfrules",
                                                ".roorules",
                                                NULL};
static const char *const setting_files[] = {
    ".mcp.json",         "mcp.json",       "mcp_config.json",
    "mcp_settings.json", ".claude.json",   "claude_desktop_config.json",
    "opencode.json",     "opencode.jsonc", NULL};
static const char *const agent_dirs[] = {
    ".agents", ".amazonq", ".claude", ".claude-plugin", ".clinerules", ".codex",    ".continue",
    ".cursor", ".gemini",  ".kiro",   ".opencode",      ".roo",        ".windsurf", NULL};
static const char *const github_dirs[] = {"agents",  "hooks",  "instructions",
                                          "prompts", "skills", NULL};
static const char *const prose[] = {"md", "mdc", "mdx", "markdown", "txt", "rst", "adoc", NULL};
static const char *const escaped[] = {"json", "jsonc", "json5", "jsonl", "ipynb", NULL};
static const char *const scripts[] = {"sh",  "bash", "zsh", "py",  "js",  "cjs",
                                      "mjs", "rb",   "pl",  "php", "ps1", NULL};

/* Some file systems ignore case. */
static bool is_among(const char *const *words, const char *text)
{
    while (*words && strcasecmp(*words, text) != 0)
        words++;
    return *words != NULL;
}

static const char *extension(const char *path)
{
    const char *dot = strrchr(path_name(path), '.');

    return dot ? dot + 1 : "";
}

unsigned kinds_parse(const char *names)
{
    static const char *const known[] = {"skill", "instructions", "mcp", "tools", "code", "text"};
    AUTO_STRV words = {0};
    unsigned kinds = 0;

    strv_split(&words, names, " ,");
    STRV_EACH (word, &words) {
        size_t i = 0;

        while (i < COUNT(known) && !text_equal(known[i], word))
            i++;
        if (i == COUNT(known))
            return 0;
        kinds |= 1U << i;
    }
    return kinds;
}

static bool is_in_agent_dir(const char *path)
{
    AUTO_STRV parts = {0};
    const char *above = "";

    strv_split(&parts, path, "/");
    STRV_EACH (part, &parts) {
        if (is_among(agent_dirs, part) ||
            (strcasecmp(above, ".github") == 0 && is_among(github_dirs, part)))
            return true;
        above = part;
    }
    return false;
}

static bool is_skill(const char *path)
{
    return strcasecmp(path_name(path), "SKILL.md") == 0;
}

static bool is_setting(const char *path)
{
    return is_among(setting_files, path_name(path)) || text_ends(path, ".vscode/settings.json");
}

bool kind_is_loaded(const char *path)
{
    return is_skill(path) || is_setting(path) || is_among(instruction_files, path_name(path)) ||
           is_in_agent_dir(path);
}

enum file_kind kind_by_name(const char *path, bool in_skill)
{
    bool is_prose = is_among(prose, extension(path));

    if (is_skill(path) || (in_skill && is_prose))
        return KIND_SKILL;
    if (is_among(instruction_files, path_name(path)))
        return KIND_INSTRUCTIONS;
    if (is_setting(path))
        return KIND_MCP;
    if (is_prose)
        return is_in_agent_dir(path) ? KIND_INSTRUCTIONS : KIND_TEXT;
    return !in_skill && is_among(WORDS("json", "jsonc", "toml"), extension(path)) &&
                   is_in_agent_dir(path)
               ? KIND_MCP
               : KIND_CODE;
}

static bool has(const struct buf *text, const char *word)
{
    return memmem(buf_text(text), text->len, word, strlen(word)) != NULL;
}

enum file_kind kind_by_content(enum file_kind kind, const struct buf *text)
{
    if (kind != KIND_CODE)
        return kind;
    if (has(text, "\"mcpServers\""))
        return KIND_MCP;
    return has(text, "\"inputSchema\"") || (has(text, "\"tools\"") && has(text, "\"description\""))
               ? KIND_TOOLS
               : kind;
}

bool kind_is_binary(const char *path, enum file_kind kind, const char *start, size_t len)
{
    size_t nuls = 0;

    if (!(kind & (KIND_CODE | KIND_TEXT)) || is_among(scripts, extension(path)) ||
        decode_is_utf16(start, len) || (len >= 2 && memcmp(start, "#!", 2) == 0))
        return false;
    for (size_t i = 0; i < LESSER(len, SNIFFED); i++)
        nuls += start[i] == '\0';
    return nuls > NULS_IN_TEXT;
}

bool kind_has_escapes(const char *path, enum file_kind kind)
{
    return kind & (KIND_MCP | KIND_TOOLS) || is_among(escaped, extension(path));
}
