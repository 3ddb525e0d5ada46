/*
 * Shows the toolchains on PATH that lie outside the system's directories, such as pyenv, nvm, cargo
 * and ~/.local/bin. Only programs, libraries and the targets of links are shown, because the same
 * directories hold tokens: ~/.cargo/credentials.toml, a prefix's etc/npmrc, ~/.local/share.
 */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/layout.h"

#define LINK_DEPTH_MAX 4

/* What is shown of the directory above a bin/. The last group is that of version managers. */
static const char *const prefix_parts[] = {
    "bin",     "lib",     "lib64", "libexec",  "include", "share",    "pyvenv.cfg",
    "release", "boot",    "shims", "versions", "version", "installs", "plugins",
    "pyenv.d", "rbenv.d", "tools", "global",   NULL,
};

/* What else a prefix needs, if it has the first of the paths. */
static const char *const *const by_marker[] = {
    WORDS("pkg/tool", "src", "VERSION", "go.env"),                                     /* Go */
    WORDS("conf/security", "conf/logging.properties", "conf/net.properties", "jmods"), /* a JDK */
    WORDS("conf/logging", "conf/toolchains.xml"),                                      /* Maven */
    WORDS("conda-meta", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"),
    WORDS("Cellar", "opt"), /* Homebrew */
};

/* What a directory on PATH needs from elsewhere in the home. */
static const char *const *const by_dir[] = {
    WORDS(".cargo/bin", ".rustup/toolchains", ".rustup/settings.toml"),
    WORDS(".local/bin", ".local/lib", ".local/libexec", ".local/share/uv/python"),
    WORDS(".asdf/shims", ".tool-versions"),
};

struct finder {
    struct layout *layout;
    struct strv done; /* directories of programs */
    char *dot_local;
};

/* Returns the real path, or NULL if it does not exist or must not be shown. */
static char *resolve(struct finder *finder, const char *path)
{
    struct layout *layout = finder->layout;
    AUTO_FREE char *real = layout_resolve(layout, path, &layout->writable, false);

    if (!real || path_below(layout->home, real) || path_below(finder->dot_local, real) ||
        path_below(layout->sandbox->workspace, real) || path_below_any(real, &layout->writable) ||
        path_below(real, "/proc") || path_below(real, "/sys") || path_below(real, "/dev") ||
        text_equal(real, "/tmp"))
        return NULL;
    if (!text_equal(real, path))
        free(layout_resolve(layout, path, &layout->writable, true));
    return TAKE(real);
}

static bool show(struct finder *finder, const char *dir, const char *name)
{
    AUTO_FREE char *path = path_join(dir, name);
    AUTO_FREE char *real = file_exists(AT_FDCWD, path) ? resolve(finder, path) : NULL;

    if (real && !jail_plan_shows(&finder->layout->plan, real))
        jail_plan_mount(&finder->layout->plan, MOUNT_READ, real, NULL)->optional = true;
    return real;
}

/* Package managers keep their own settings, tokens among them, inside each installed version. */
static void hide_settings(struct finder *finder, const char *prefix, const char *group)
{
    static const char *const settings[] = {
        "pip.conf",          "etc/npmrc",  "etc/pip.conf", ".condarc", "lib/node_modules/npm/npmrc",
        "conf/settings.xml", ".git/config"};
    AUTO_FREE char *versions = path_join(prefix, group ? group : "");
    AUTO_FD dir = group ? dir_open(versions) : -1;
    AUTO_STRV names = {0};

    for (size_t i = 0; i < COUNT(settings); i++) {
        AUTO_FREE char *path = path_join(prefix, settings[i]);

        if (file_exists(AT_FDCWD, path) && jail_plan_shows(&finder->layout->plan, path))
            layout_hide(finder->layout, path);
    }
    dir_list(dir, 1000, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *version = path_join(versions, name);

        hide_settings(finder, version, NULL);
    }
}

static void show_prefix(struct finder *finder, const char *prefix)
{
    AUTO_FD dir = dir_open(prefix);
    AUTO_STRV names = {0};

    dir_list(dir, 1000, &names);
    STRV_EACH (name, &names)
        if (words_have(prefix_parts, name))
            show(finder, prefix, name);
    for (size_t i = 0; i < COUNT(by_marker); i++)
        for (size_t part = 0; by_marker[i][part]; part++)
            if (!show(finder, prefix, by_marker[i][part]) && part == 0)
                break;
    hide_settings(finder, prefix, "versions");
    hide_settings(finder, prefix, "plugins");
}

static void show_programs(struct finder *finder, const char *path, unsigned depth);

/* A link in a bin/ leads to a lone program, or into an installation that the program needs. */
static void show_link_target(struct finder *finder, const char *link, unsigned depth)
{
    struct stat st;

    if (stat(link, &st) < 0 || !S_ISREG(st.st_mode) || !(st.st_mode & S_IXUSR))
        return;
    AUTO_FREE char *real = resolve(finder, link);
    if (!real || jail_plan_shows(&finder->layout->plan, real))
        return;
    AUTO_FREE char *dir = path_parent(real);
    const char *modules = strstr(real, "/node_modules/");
    if (modules) {
        AUTO_FREE char *all = text_slice(real, (size_t)(modules - real) + strlen("/node_modules"));

        show(finder, all, "");
    } else if (text_equal(path_name(dir), "bin") && depth < LINK_DEPTH_MAX) {
        show_programs(finder, dir, depth + 1);
    }
    show(finder, real, "");
}

/* pip writes scripts whose first line names the Python of an environment somewhere else. */
static void show_interpreter(struct finder *finder, int dir, const char *name, unsigned depth)
{
    AUTO_FD script = file_open_regular(dir, name);
    char line[256] = "";

    if (read(script, line, sizeof(line) - 1) < 3 || !text_starts(line, "#!/"))
        return;
    line[strcspn(line, " \t\r\n")] = '\0';
    AUTO_FREE char *home = path_parent(line + 2);
    if (path_below(home, finder->layout->home) && text_ends(home, "/bin") && depth < LINK_DEPTH_MAX)
        show_programs(finder, home, depth + 1);
}

/* Installers put only programs in a bin/. In ~/bin and the like, people keep anything. */
static bool is_stray(const char *name, const struct stat *st, bool loose)
{
    static const char *const code[] = {".sh", ".bash", ".py", ".rb", ".pl",
                                       ".js", ".jar",  ".so", NULL};
    const char *dot = strrchr(name, '.');

    if (secrets_is_likely(name) ||
        (name[0] == '.' && !(S_ISREG(st->st_mode) && st->st_mode & S_IXUSR)))
        return true;
    if (S_ISDIR(st->st_mode))
        return loose && !words_have(prefix_parts, name);
    return !S_ISLNK(st->st_mode) && !(st->st_mode & S_IXUSR) && !(dot && words_have(code, dot)) &&
           (loose || !(st->st_mode & S_IROTH));
}

static void show_programs(struct finder *finder, const char *path, unsigned depth)
{
    AUTO_FREE char *real = resolve(finder, path);
    AUTO_FD dir = real && !strv_has(&finder->done, real) ? dir_open(real) : -1;
    AUTO_STRV names = {0};

    if (dir < 0)
        return;
    strv_add(&finder->done, real);
    show(finder, real, "");
    AUTO_FREE char *prefix = path_parent(real);
    bool loose = !words_have(WORDS("bin", "sbin", "shims", "condabin"), path_name(real)) ||
                 path_below(finder->layout->home, prefix) || text_equal(prefix, finder->dot_local);
    /* A script linked from another project does not bring that project along. */
    AUTO_FREE char *checkout = path_join(prefix, ".git");
    if (!loose && depth > 0 && file_exists(AT_FDCWD, checkout))
        show(finder, prefix, "lib");
    else if (!loose)
        show_prefix(finder, prefix);
    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *entry = path_join(real, name);
        struct stat st;

        if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (is_stray(name, &st, loose))
            layout_hide_all_but_granted(finder->layout, entry);
        else if (S_ISLNK(st.st_mode))
            show_link_target(finder, entry, depth);
        else if (loose && S_ISREG(st.st_mode))
            show_interpreter(finder, dir, name, depth);
    }
}

/* A link in the workspace may be a sandbox's work, so showing its target is up to the user. */
static void check_python_environment(struct layout *layout)
{
    const char *active = getenv("VIRTUAL_ENV");
    AUTO_FREE char *python = active ? path_join(active, "bin/python") : NULL;
    AUTO_FREE char *real = python ? path_real(python) : NULL;

    if (!real || jail_plan_shows(&layout->plan, real) ||
        path_below(real, layout->sandbox->workspace))
        return;
    AUTO_FREE char *prefix = path_absolute(real, "../..");
    AUTO_FREE char *quoted = text_shell_word(prefix);
    strv_printf(&layout->warnings, "the active Python environment needs --read %s", quoted);
}

void layout_add_toolchains(struct layout *layout)
{
    struct finder finder = {.layout = layout, .dot_local = path_join(layout->home, ".local")};
    const char *home = layout->sandbox->state->home;
    AUTO_STRV dirs = {0};
    AUTO_STRV outside = {0};

    strv_split(&dirs, getenv("PATH") ? getenv("PATH") : "", ":");
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *real = dir[0] == '/' ? path_real(dir) : NULL;

        if (real && !jail_plan_shows(&layout->plan, real))
            strv_add_owned(&outside, path_absolute("/", dir));
        else if (real && !text_equal(real, dir))
            free(resolve(&finder, dir));
    }
    STRV_EACH (dir, &outside) {
        show_programs(&finder, dir, 0);
        for (size_t i = 0; i < COUNT(by_dir); i++)
            for (size_t part = 1;
                 by_dir[i][part] && text_equal(path_below(dir, home), by_dir[i][0]); part++)
                show(&finder, home, by_dir[i][part]);
    }
    const char *rustup = getenv("RUSTUP_HOME");
    if (rustup && rustup[0] == '/' && show(&finder, rustup, "toolchains"))
        show(&finder, rustup, "settings.toml");
    check_python_environment(layout);
    strv_free(&finder.done);
    free(finder.dot_local);
}
