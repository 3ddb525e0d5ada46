#include "workspace/protect.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/secrets.h"

/* Some file systems ignore case. */
#define MATCHING (GLOB_ANY_CASE | GLOB_AND_BELOW)

/* Each holds at any depth, and for all that lies below it. */
/* clang-format off */
static const char *const built_in[] = {
    "berm.yaml",
    /* git and its hook managers */
    ".git", ".gitconfig", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml",
    "lefthook*.y*ml", ".lefthook*",
    /* agents: instructions, skills, settings and MCP servers */
    "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "SKILL.md",
    ".agents", ".aider.conf.yml", ".amazonq", ".claude", ".claude-plugin", ".claude.json",
    ".clinerules", ".codex", ".continue", ".cursor", ".cursorrules", ".gemini", ".kiro", ".mcp.json",
    "mcp.json", ".opencode", "opencode.json", "opencode.jsonc", ".roo", ".windsurf",
    ".windsurfrules", ".github/agents", ".github/copilot-instructions.md", ".github/hooks",
    ".github/instructions", ".github/prompts", ".github/skills",
    /* editors */
    ".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json",
    ".dir-locals.el", ".exrc", ".nvim.lua", ".nvimrc", ".vimrc",
    /* what runs on entering a directory, and what tells a package manager to run something */
    ".envrc", "mise*.toml", ".mise*.toml", ".config/mise", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs",
    ".cargo/config", ".cargo/config.toml",
    /* CI */
    ".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitlab/ci", ".forgejo/workflows",
    ".gitea/workflows", ".circleci", ".buildkite", ".drone.yml", ".travis.yml", ".woodpecker*",
    "Jenkinsfile", "azure-pipelines.yml", "bitbucket-pipelines.yml",
    /* a home directory */
    ".bash_aliases", ".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".profile",
    ".zlogin", ".zprofile", ".zshenv", ".zshrc", ".ssh", ".local/bin", ".config/autostart",
    ".config/berm", ".config/fish", ".config/git", ".config/nvim", ".config/systemd",
};
/* clang-format on */

static bool matches_built_in(const char *path, unsigned flags)
{
    for (const char *at = path; at; at = strchr(at, '/') ? strchr(at, '/') + 1 : NULL) {
        int first = tolower((unsigned char)*at);

        for (size_t i = 0; i < COUNT(built_in); i++)
            if ((built_in[i][0] == '*' || tolower(built_in[i][0]) == first) &&
                glob_match(built_in[i], at, flags))
                return true;
    }
    return false;
}

bool protection_covers(const struct protection *protection, const char *path)
{
    return matches_built_in(path, MATCHING) ||
           glob_match_any(&protection->patterns, path, MATCHING);
}

bool protection_is_repo_setting(const char *name)
{
    for (const char *const *setting = PROTECTION_REPO_SETTINGS; *setting; setting++)
        if (strcasecmp(name, *setting) == 0)
            return true;
    return false;
}

static void protect_path(struct protection *protection, const char *absolute)
{
    AUTO_FREE char *real = path_resolve(absolute);
    const char *const spellings[] = {absolute, real};

    for (size_t i = 0; i < COUNT(spellings); i++) {
        const char *rest = path_below(spellings[i], protection->top);

        if (rest && *rest && !protection_covers(protection, rest))
            strv_add_owned(&protection->patterns, glob_quote(rest));
    }
}

/* Protects where `path` leads if it is a link, also one to a file that does not exist yet. */
static void protect_target(struct protection *protection, const char *path)
{
    AUTO_BUF target = {0};

    if (file_read_link(AT_FDCWD, path, &target) < 0)
        return;
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real_parent = path_resolve(parent);
    AUTO_FREE char *absolute = path_absolute(real_parent, target.data);
    protect_path(protection, absolute);
}

static void protect_links_in(struct protection *protection, const char *path, unsigned depth)
{
    AUTO_FD dir = depth > 0 ? dir_open(path) : -1;
    AUTO_STRV names = {0};

    protect_target(protection, path);
    if (dir < 0 || dir_list(dir, 1000, &names) < 0)
        return;
    STRV_EACH (name, &names) {
        AUTO_FREE char *child = path_join(path, name);

        protect_links_in(protection, child, depth - 1);
    }
}

void protection_add_repo(struct protection *protection, const struct repo *repo,
                         const struct git_settings *git)
{
    STRV_EACH (file, &git->files)
        protect_path(protection, file);
    if (git->hooks_path) {
        protect_path(protection, git->hooks_path);
        protect_links_in(protection, git->hooks_path, 1);
    }
    if (repo->common_dir) {
        AUTO_FREE char *hooks = path_join(repo->common_dir, "hooks");

        protect_links_in(protection, hooks, 1);
    }
    for (size_t i = 0; i < COUNT(built_in); i++) {
        AUTO_FREE char *path = path_join(repo->top, built_in[i]);

        if (!text_equal(built_in[i], ".git"))
            protect_links_in(protection, path, 2);
    }
}

void protection_init(struct protection *protection, const char *top, const struct strv *patterns)
{
    *protection = (struct protection){.top = top};
    STRV_EACH (pattern, patterns)
        strv_add(&protection->patterns, pattern + (text_starts(pattern, "./") ? 2 : 0));
}

static bool stands_in_for_parent(const struct protection *protection, const char *path)
{
    STRV_EACH (pattern, &protection->patterns)
        if (!text_starts(pattern, "**") && glob_match(pattern, path, MATCHING | GLOB_LEADS_TO))
            return true;
    return matches_built_in(path, MATCHING | GLOB_LEADS_TO);
}

bool protection_covers_link(const struct protection *protection, const char *path,
                            const char *target)
{
    AUTO_STRV parts = {0};
    bool descended = false;

    /* After a name, ".." goes wherever that name leads, and another link could decide that. */
    strv_split(&parts, target, "/");
    STRV_EACH (part, &parts) {
        if (descended && text_equal(part, ".."))
            return true;
        descended |= !text_equal(part, "..") && !text_equal(part, ".");
    }
    AUTO_FREE char *link = path_join(protection->top, path);
    AUTO_FREE char *dir = path_parent(link);
    AUTO_FREE char *named = path_absolute(dir, target);
    /* The host's own links may lead further. */
    AUTO_FREE char *real = path_resolve(named);
    const char *const ends[] = {path_below(named, protection->top),
                                path_below(real, protection->top)};
    for (size_t i = 0; i < COUNT(ends); i++)
        if (!ends[i] || protection_covers(protection, ends[i]) || secrets_is_env_file(ends[i]))
            return true;
    return stands_in_for_parent(protection, path);
}

bool protection_may_install(const char *path)
{
    static const char *const names[] = {
        "package.json", "composer.json", "setup.py",       "build.rs",
        "binding.gyp",  "extconf.rb",    "pyproject.toml", NULL};

    return words_have(names, path_name(path)) || text_ends(path, ".pth") ||
           text_ends(path, ".gemspec");
}

/* Returns NULL for a file that does not parse, since other parsers may be more lenient. */
static json_t *install_scripts(const struct buf *text, bool all)
{
    static const char *const hooks[] = {"preinstall", "install",      "postinstall",
                                        "preprepare", "prepare",      "postprepare",
                                        "prepublish", "dependencies", NULL};
    size_t bom = text_starts(buf_text(text), "\xef\xbb\xbf") ? 3 : 0;
    AUTO_JSON *root =
        text->len ? json_loadb(text->data + bom, text->len - bom, 0, NULL) : json_object();
    json_t *found = root ? json_object() : NULL;
    const char *name;
    json_t *script;

    json_object_foreach (json_object_get(root, "scripts"), name, script)
        if (all || words_have(hooks, name))
            json_object_set(found, name, script);
    return found;
}

/* A quoted key can spell any letter as an escape. */
static bool may_name_build_system(const char *at)
{
    return text_starts(at, "build-system") || (at[0] == '\\' && at[1] && strchr("uUx", at[1]));
}

/* From each mention to the next table, since TOML has many ways to spell one and to hide one. */
static char *build_system_table(const struct buf *text)
{
    struct buf found = {0};
    bool inside = false;

    for (const char *at = buf_text(text); *at; at++) {
        inside = inside ? !text_starts(at, "\n[") : may_name_build_system(at);
        if (inside)
            buf_add_char(&found, *at);
    }
    return buf_take(&found);
}

bool protection_changes_install(const char *path, const struct buf *before, const struct buf *after)
{
    if (text_ends(path, ".json")) {
        bool all = text_equal(path_name(path), "composer.json");
        AUTO_JSON *old_scripts = install_scripts(before, all);
        AUTO_JSON *new_scripts = install_scripts(after, all);

        return !json_equal(old_scripts, new_scripts);
    }
    if (text_ends(path, ".toml")) {
        AUTO_FREE char *old_table = build_system_table(before);
        AUTO_FREE char *new_table = build_system_table(after);

        return !text_equal(old_table, new_table);
    }
    return !buf_equal(before, after);
}

void protection_free(struct protection *protection)
{
    strv_free(&protection->patterns);
}
