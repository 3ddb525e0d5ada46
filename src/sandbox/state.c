#include "sandbox/state.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include "base/dir.h"
#include "base/ids.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define VERSION "1"
#define RANGES_FILE "subordinate"
#define TRUST_HEADER "berm trust 1\n"

static char *find_home(void)
{
    const char *home = getenv("HOME");

    if (home && home[0] == '/')
        return path_absolute("/", home);
    /* Not getpwuid, which a static program cannot have. */
    FILE *accounts = fopen("/etc/passwd", "re");
    const struct passwd *account = NULL;
    while (accounts && (account = fgetpwent(accounts)) && account->pw_uid != geteuid())
        continue;
    char *found = account && account->pw_dir[0] == '/' ? path_absolute("/", account->pw_dir) : NULL;
    if (accounts)
        fclose(accounts);
    return found;
}

static char *xdg_dir(const char *variable, const char *home, const char *fallback)
{
    const char *value = getenv(variable);
    AUTO_FREE char *base = value && value[0] == '/' ? text_copy(value) : path_join(home, fallback);

    return path_absolute(base, "berm");
}

static int make_dirs(const char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return 0;
    AUTO_FREE char *parent = path_parent(path);
    if (errno != ENOENT || make_dirs(parent) < 0)
        return -1;
    return mkdir(path, 0700) == 0 || errno == EEXIST ? 0 : -1;
}

static int initialise(const struct state *state, struct error *err)
{
    AUTO_STRV names = {0};

    dir_list(state->dir, SIZE_MAX, &names);
    /* Another berm may be doing the same right now. */
    if (file_exists(state->dir, "version"))
        return 0;
    STRV_EACH (name, &names) {
        if (!text_starts(name, "version.") && !text_equal(name, "lost+found")) {
            error_set(err, 0, "%s has other files in it, and is not berm's state directory",
                      state->path);
            return HINT(err, "point BERM_HOME at a new or empty directory");
        }
    }
    if (fchmod(state->dir, 0700) < 0 ||
        file_replace(state->dir, "version", VERSION "\n", strlen(VERSION "\n"), true) < 0)
        return FAIL_ERRNO(err, "cannot set up %s", state->path);
    return 0;
}

static int check(const struct state *state, struct error *err)
{
    AUTO_BUF version = {0};
    struct stat st;

    if (fd_stat(state->dir, &st) < 0 || st.st_uid != geteuid()) {
        error_set(err, 0, "the state directory %s belongs to another user", state->path);
        return HINT(err, "point BERM_HOME at a directory of your own");
    }
    if (file_read_beneath(state->dir, "version", 64, &version) < 0)
        return errno == ENOENT ? initialise(state, err)
                               : FAIL_ERRNO(err, "cannot read %s/version", state->path);
    if (st.st_mode & 077) {
        AUTO_FREE char *quoted = text_shell_word(state->path);

        error_set(err, 0, "the state directory %s has mode %03o, which lets others in", state->path,
                  st.st_mode & 0777);
        return HINT(err, "if you trust what is in it: chmod 700 %s", quoted);
    }
    if (!text_equal(text_trim(version.data), VERSION))
        return FAIL(err, "%s has format version %.20s, and this berm reads version " VERSION,
                    state->path, version.data);
    return 0;
}

int state_open(struct state *state, struct error *err)
{
    const char *chosen = getenv("BERM_HOME");

    state->home = find_home();
    if (!state->home)
        return FAIL(
            err, "HOME is not set to an absolute path, and /etc/passwd has no home for this user");
    if (chosen && *chosen && chosen[0] != '/')
        return FAIL(err, "BERM_HOME must be an absolute path, and it is \"%s\"", chosen);
    state->config_dir = xdg_dir("XDG_CONFIG_HOME", state->home, ".config");
    state->named_path = chosen && *chosen ? path_absolute("/", chosen)
                                          : xdg_dir("XDG_STATE_HOME", state->home, ".local/state");
    state->dir = dir_open(state->named_path);
    if (state->dir < 0 && errno == ENOENT && make_dirs(state->named_path) == 0)
        state->dir = dir_open(state->named_path);
    if (state->dir < 0) {
        error_set(err, errno, "cannot open the state directory %s", state->named_path);
        return HINT(err, "BERM_HOME sets another place for it");
    }
    state->path = path_resolve(state->named_path);
    return check(state, err);
}

void state_close(struct state *state)
{
    fd_close(&state->dir);
    free(state->path);
    free(state->named_path);
    free(state->home);
    free(state->config_dir);
    *state = (struct state)STATE_INIT;
}

int state_subdir(const struct state *state, const char *name, struct error *err)
{
    int dir = dir_make(state->dir, name, 0700);

    return dir < 0 ? FAIL_ERRNO(err, "cannot open %s/%s", state->path, name) : dir;
}

int state_take_turn(const struct state *state, const char *name, struct error *err)
{
    AUTO_FD lock = file_open_beneath(state->dir, name, O_RDWR | O_CREAT, 0600);

    return lock < 0 || flock(lock, LOCK_EX) < 0 ? FAIL_ERRNO(err, "cannot lock %s", state->path)
                                                : fd_take(&lock);
}

int state_note_ranges(const struct state *state, const struct id_map *map, struct error *err)
{
    AUTO_FREE char *text = text_format("%u %u\n", map->first_uid, map->first_gid);

    if (map->first_uid && file_replace(state->dir, RANGES_FILE, text, strlen(text), true) < 0)
        return FAIL_ERRNO(err, "cannot write %s/" RANGES_FILE, state->path);
    return 0;
}

int state_override_modes(const struct state *state, struct error *err)
{
    int dumpable = prctl(PR_GET_DUMPABLE, 0, 0, 0, 0);
    struct id_map now = {0};

    /* Mapping ids needs this. Ranges that the user has lost must not keep them from the rest. */
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    int result = geteuid() != 0 && file_exists(state->dir, RANGES_FILE) && ids_find_ranges(&now)
                     ? ids_enter_unchanged(&now, err)
                     : ids_override_modes(err);
    prctl(PR_SET_DUMPABLE, dumpable == 1, 0, 0, 0);
    return result;
}

int state_remove(const struct state *state, int dir, const char *name)
{
    struct error ignored;

    if (dir_remove(dir, name) == 0)
        return 0;
    pid_t pid = errno == EACCES || errno == EPERM ? fork() : -1;
    if (pid == 0)
        _exit(state_override_modes(state, &ignored) < 0 ? EPERM
              : dir_remove(dir, name) < 0               ? errno
                                                        : 0);
    if (pid > 0)
        errno = process_wait(pid);
    return errno ? -1 : 0;
}

void state_written(const struct state *state, struct strv *trees)
{
    AUTO_BUF list = {0};
    const char *tree;

    file_read_beneath(state->dir, "written", 16 * MIB, &list);
    for (size_t at = 0; (tree = buf_next_field(&list, &at));)
        if (*tree == '/')
            strv_add(trees, tree);
}

int state_note_written(const struct state *state, const struct strv *trees, struct error *err)
{
    AUTO_FD file = file_open_beneath(state->dir, "written", O_WRONLY | O_CREAT | O_APPEND, 0600);
    AUTO_STRV known = {0};

    state_written(state, &known);
    STRV_EACH (tree, trees)
        if (!strv_has(&known, tree) &&
            (fd_write_all(file, tree, strlen(tree) + 1) < 0 || fsync(file) < 0))
            return FAIL_ERRNO(err, "cannot write %s/written", state->path);
    return 0;
}

char *state_key(const char *workspace)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */

    for (; *workspace; workspace++)
        hash = (hash ^ (unsigned char)*workspace) * 0x100000001b3;
    return text_format("%016llx", (unsigned long long)hash);
}

/* The whole file is kept with its workspace's path, so nothing rests on the key being unique. */
static void trust_record(const char *workspace, const struct buf *content, struct buf *record)
{
    buf_add_text(record, TRUST_HEADER);
    buf_add(record, workspace, strlen(workspace) + 1);
    buf_add(record, content->data, content->len);
}

bool state_trusts(const struct state *state, const char *workspace, const struct buf *content)
{
    AUTO_FREE char *key = state_key(workspace);
    AUTO_FREE char *path = path_join("trust", key);
    AUTO_BUF expected = {0};
    AUTO_BUF stored = {0};

    trust_record(workspace, content, &expected);
    return file_read_beneath(state->dir, path, MIB, &stored) == 0 && buf_equal(&stored, &expected);
}

int state_set_trust(const struct state *state, const char *workspace, const struct buf *content,
                    struct error *err)
{
    AUTO_FREE char *key = state_key(workspace);
    AUTO_FD dir = state_subdir(state, "trust", err);
    AUTO_BUF record = {0};

    TRY(dir);
    if (content)
        trust_record(workspace, content, &record);
    if (content ? file_replace(dir, key, record.data, record.len, true) < 0
                : unlinkat(dir, key, 0) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot record the trust");
    return 0;
}
