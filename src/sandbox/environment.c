#include "sandbox/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

static const char *const of_terminal[] = {
    "TERM",        "COLORTERM", "TERM_PROGRAM",   "COLUMNS", "LINES", "NO_COLOR",
    "FORCE_COLOR", "CLICOLOR",  "CLICOLOR_FORCE", "TZ",      NULL};

/* An image has its own programs, accounts and locales. */
static const char *const of_system[] = {
    "PATH",       "USER",     "LOGNAME",     "SHELL",       "LANG",       "LANGUAGE", "LC_ALL",
    "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",  NULL};

/* Preferences, and where toolchains are. None is a place where people put credentials. */
static const char *const for_developers[] = {
    "EDITOR",
    "VISUAL",
    "PAGER",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "EMAIL",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "CONDA_PREFIX",
    "CUDA_HOME",
    "GOROOT",
    "JAVA_HOME",
    "NVM_DIR",
    "NVM_BIN",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RBENV_ROOT",
    "RBENV_VERSION",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
    NULL,
};

void environment_set(struct strv *env, const char *name, const char *value)
{
    AUTO_FREE char *entry = text_format("%s=%s", name, value);

    strv_set_variable(env, entry);
}

static void pass(const char *const *names, struct strv *env)
{
    for (char **entry = environ; *entry; entry++)
        if (strchr(*entry, '=') && policy_names_variable(names, *entry))
            strv_set_variable(env, *entry);
}

void environment_add_terminal(struct strv *env)
{
    pass(of_terminal, env);
}

static void add_image(const struct layout *layout, struct strv *env)
{
    const struct image *image = layout->image;

    environment_set(env, "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    if (image->user) {
        environment_set(env, "USER", image->user);
        environment_set(env, "LOGNAME", image->user);
    }
    STRV_EACH (entry, &image->env)
        if (strchr(entry, '=') && !(layout->sandbox->home && text_starts(entry, "HOME=")))
            strv_set_variable(env, entry);
}

static void add_for_commands(const struct layout *layout, struct strv *env)
{
    const struct policy *policy = &layout->project->policy;
    bool strict = policy_number(policy, KEY_PROFILE) == PROFILE_STRICT;

    environment_add_terminal(env);
    environment_set(env, "HOME", layout->inner_home);
    if (layout->image)
        add_image(layout, env);
    else
        pass(of_system, env);
    if (!strict && !layout->image)
        pass(for_developers, env);
    pass(strv_words(policy_list(policy, KEY_ENV_PASS)), env);
    if (!layout->image && (strict || !getenv("PATH")))
        environment_set(env, "PATH", "/usr/local/bin:/usr/bin:/bin");
    if (!layout->image)
        environment_set(env, "HOME", layout->inner_home);
}

void environment_make(const struct layout *layout, const char *dir, struct strv *env)
{
    const struct policy *policy = &layout->project->policy;

    if (layout->tier->kind == TIER_KIND_SCRIPT)
        pass(strv_words(policy_list(policy, KEY_ENV_PASS)), env);
    else
        add_for_commands(layout, env);
    environment_set(env, "PWD", dir);
    environment_set(env, "BERM_SANDBOX", layout->sandbox->name);
    STRV_EACH (entry, policy_list(policy, KEY_ENV_SET))
        strv_set_variable(env, entry);
}

char *environment_safe_path(const struct state *state, const char *workspace)
{
    AUTO_STRV writable = {0};
    AUTO_STRV dirs = {0};
    AUTO_STRV safe = {0};

    strv_add(&writable, workspace);
    state_written(state, &writable);
    strv_split(&dirs, getenv("PATH") ? getenv("PATH") : "", ":");
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *real = dir[0] == '/' ? path_real(dir) : NULL;

        if (real && !path_below_any(real, &writable))
            strv_add(&safe, real);
    }
    strv_add(&safe, SYSTEM_PATH);
    return strv_join(&safe, ":");
}

int environment_check_untouched(const struct state *state, const char *workspace,
                                const struct strv *granted, const char *path, struct error *err)
{
    AUTO_FREE char *home = path_resolve(state->home);
    AUTO_FREE char *real = path_resolve(path);
    AUTO_STRV written = {0};
    AUTO_STRV trees = {0};

    state_written(state, &written);
    for (size_t i = 0; granted && i < granted->count; i++)
        strv_add_owned(&written, path_resolve(granted->items[i]));
    /* Whoever has granted the whole home has given the shell's own files away, and nothing is
     * safer. */
    STRV_EACH (tree, &written)
        if (!path_below(home, tree))
            strv_add(&trees, tree);
    if (path_below_any(real, &trees)) {
        error_set(err, 0,
                  "a write grant lets, or has let, a sandbox change %s, which berm runs or obeys",
                  real);
        return HINT(err, "move it; or check it, and take its tree out of %s/written", state->path);
    }
    if (!path_below(home, workspace))
        strv_add(&trees, workspace);
    AUTO_FREE char *reached = layout_resolve(NULL, path, &trees, false);
    if (!reached && errno == ELOOP) {
        error_set(err, 0, "%s leads through a link that a repository or a sandbox could have made",
                  path);
        return HINT(err, "name the link's target instead");
    }
    return 0;
}
