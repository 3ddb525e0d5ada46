#include "sandbox/hosted.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

/* Raise it with any change to what the layer holds. */
#define RECIPE "3"
#define USER_ID 1000

/* All that is taken from the host's /etc. None names the machine, or is a place for credentials. */
static const char *const settings[] = {
    "alternatives", "bash.bashrc",  "crypto-policies", "debian_version",
    "fonts",        "inputrc",      "ld.so.cache",     "ld.so.conf",
    "ld.so.conf.d", "locale.alias", "magic",           "matplotlibrc",
    "mime.types",   "os-release",   "pki/ca-trust",    "pki/tls/certs",
    "protocols",    "python3",      "services",        "shells",
    "ssl/cert.pem", "ssl/certs",    "terminfo",        "ca-certificates/extracted",
};

static const struct {
    const char *path;
    mode_t mode;
    bool users;
} dirs[] = {
    {"code", 0755, true},
    {"home/user", 0755, true},
    {"opt", 0755},
    {"root", 0700},
    {"run/berm-interpreter", 0755},
    {"srv", 0755},
    {"mnt", 0755},
    {"etc/pam.d", 0755},
    {"etc/profile.d", 0755},
    /* Programs written for E2B run `npm install -g` without sudo. */
    {"usr/local", 0755, true},
    {"usr/local/bin", 0755, true},
    {"usr/local/etc", 0755, true},
    {"usr/local/lib", 0755, true},
    {"usr/local/sbin", 0755, true},
    {"usr/local/share", 0755, true},
    {"var/cache/fontconfig", 0755, true},
    {"var/lib", 0755},
    {"var/log", 0755},
    {"var/tmp", 0755},
    {"tmp", 0755},
    {"dev", 0755},
    {"proc", 0755},
    {"sys", 0755},
};

static const char *const files[][2] = {
    {"etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"
                   "user:x:1000:1000::" HOSTED_HOME ":/bin/bash\n"
                   "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"},
    {"etc/group", "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n"},
    {"etc/hostname", "sandbox\n"},
    {"etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"},
    /* For su and runuser. No account has a password. */
    {"etc/pam.d/other", "auth required pam_rootok.so\naccount required pam_permit.so\n"
                        "session required pam_permit.so\n"},
    /* With one id, or with a tenant's, a repository is often another user's. */
    {"etc/gitconfig", "[safe]\n\tdirectory = *\n"},
    /* What pip installs here cannot break the host's Python. */
    {"etc/pip.conf", "[global]\nbreak-system-packages = true\n"},
    /* Unlike a distribution's, it keeps the PATH that the caller has set. */
    {"etc/profile", "PATH=$PATH:$HOME/.local/bin\n"
                    "if [ -n \"${PS1-}\" ] && [ -n \"${BASH-}\" ]; then\n"
                    "    PS1='\\u@\\h:\\w\\$ '\n"
                    "fi\n"
                    "for script in /etc/profile.d/*.sh; do\n"
                    "    [ ! -r \"$script\" ] || . \"$script\"\n"
                    "done\n"
                    "unset script\n"},
};

struct job {
    const struct layers *layers;
    const char *reference;
    struct image *image;
};

struct copying {
    int to;
    const char *top;
};

/* A directory's time tells of its entries, since packages replace files by renaming. */
static char *describe_host(const struct id_map *ids)
{
    AUTO_FD etc = dir_open("/etc");
    AUTO_BUF facts = {0};

    buf_printf(&facts, RECIPE " %u %u", ids->first_uid, ids->first_gid);
    for (size_t i = 0; i < COUNT(settings); i++) {
        struct stat st = {0};

        fstatat(etc, settings[i], &st, 0);
        buf_printf(&facts, " %lld", (long long)clock_from_timespec(st.st_ctim));
    }
    AUTO_FREE char *key = state_key(buf_text(&facts));
    return text_format("the host's programs (%s)", key);
}

/* What only some may read is left out, and so is the certificate that Debian makes for the host. */
static enum walk_step copy_entry(const struct walk_entry *entry, void *context)
{
    const struct copying *copying = context;
    AUTO_FREE char *path = path_join(copying->top, entry->path);
    AUTO_FREE char *parent_path = path_parent(path);
    mode_t mode = entry->st.st_mode;

    if (!(mode & S_IROTH) || strstr(entry->name, "snakeoil") ||
        text_starts(entry->name, "localhost"))
        return WALK_SKIP;
    AUTO_FD dir = dir_make(copying->to, S_ISDIR(mode) ? path : parent_path, 0755);
    if (dir < 0 || ((S_ISREG(mode) || S_ISLNK(mode)) &&
                    file_copy(entry->dir, entry->name, dir, entry->name) < 0))
        return WALK_FAIL;
    return WALK_ON;
}

static int copy_setting(int root, const char *name)
{
    AUTO_FREE char *path = path_join("/etc", name);
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = dir_open(parent_path);
    struct walk_entry entry = {parent, path_name(path), ""};
    struct copying copying = {root, path + 1};

    if (parent < 0 || fstatat(parent, entry.name, &entry.st, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    enum walk_step step = copy_entry(&entry, &copying);
    AUTO_FD dir = step == WALK_ON ? dir_open_beneath(parent, entry.name) : -1;
    return step == WALK_FAIL || (dir >= 0 && dir_walk(dir, copy_entry, &copying) < 0) ? -1 : 0;
}

/* A point that is there already saves each launch a write. */
static int mirror(int root, const char *path)
{
    AUTO_BUF link = {0};

    if (file_read_link(AT_FDCWD, path, &link) == 0)
        return symlinkat(buf_text(&link), root, path + 1);
    AUTO_FD host = dir_open(path);
    AUTO_FD made = host < 0 ? -1 : dir_make(root, path + 1, 0755);
    return host >= 0 && made < 0 ? -1 : 0;
}

static int mirror_all(int root, const char *dir, const char *const *names)
{
    for (; *names; names++) {
        AUTO_FREE char *path = path_join(dir, *names);

        TRY(mirror(root, path));
    }
    return 0;
}

static enum walk_step give_away(const struct walk_entry *entry, void *unused)
{
    uid_t id = 0;

    (void)unused;
    for (size_t i = 0; i < COUNT(dirs); i++)
        if (dirs[i].users && text_equal(dirs[i].path, entry->path))
            id = USER_ID;
    return fchownat(entry->dir, entry->name, id, id, AT_SYMLINK_NOFOLLOW) < 0 ? WALK_FAIL : WALK_ON;
}

static int fill(int root, const struct id_map *ids)
{
    for (size_t i = 0; i < COUNT(dirs); i++) {
        AUTO_FD made = dir_make(root, dirs[i].path, dirs[i].mode);

        TRY(made);
    }
    for (size_t i = 0; i < COUNT(files); i++) {
        AUTO_FD etc = dir_open_parent(root, files[i][0]);

        TRY(file_create(etc, path_name(files[i][0]), files[i][1], strlen(files[i][1]), 0644));
    }
    for (size_t i = 0; i < COUNT(settings); i++)
        TRY(copy_setting(root, settings[i]));
    TRY(mirror_all(root, "/", HOSTED_TOP_DIRS));
    TRY(mirror_all(root, "/usr", HOSTED_USR_DIRS));
    TRY(symlinkat("../run", root, "var/run"));
    TRY(symlinkat("../proc/self/mounts", root, "etc/mtab"));
    if (!file_exists(AT_FDCWD, "/usr/bin/python"))
        TRY(symlinkat("/usr/bin/python3", root, "usr/local/bin/python"));
    return ids->first_uid && dir_walk(root, give_away, NULL) != 0 ? -1 : 0;
}

static int build(void *context, struct error *err)
{
    const struct job *job = context;
    AUTO_FREE char *id = NULL;

    TRY(ids_enter(&job->image->ids, err));
    umask(022);
    AUTO_FD dir = layers_make(job->layers, NULL, &id, err);
    TRY(dir);
    AUTO_FD root = dir_make(dir, LAYER_ROOT, 0755);
    if (root < 0 || fill(root, &job->image->ids) < 0)
        return FAIL_ERRNO(err, "cannot make the root of " HOSTED_NAME);
    TRY(layers_flush(job->layers, id, err));
    return image_write(job->layers, job->reference, id, job->image, err);
}

static int read_stored(const struct state *state, const char *reference, struct image *image,
                       struct error *err)
{
    AUTO_FREE char *path = path_join(STATE_IMAGES, reference);
    AUTO_FREE char *layer = layers_read_reference(state->dir, path);

    return layer ? image_read(state, layer, image, err) : FAIL_ERRNO(err, "cannot read %s", path);
}

int hosted_find(const struct state *state, uint32_t tenant, struct image *image, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_IMAGE made = {.ids = {USER_ID, USER_ID}, .hosted = true, .created = clock_wall()};

    made.ids.tenant = ids_find_ranges(&made.ids) ? tenant : 0;
    made.source = describe_host(&made.ids);
    AUTO_FREE char *reference = text_format(".host-%u", made.ids.tenant);
    TRY(layers_open(state, &layers, err));
    if (read_stored(state, reference, image, &(struct error){0}) == 0 &&
        text_equal(image->source, made.source))
        return 0;
    image_free(image);
    made.user = text_copy("user");
    made.home = text_copy(HOSTED_HOME);
    made.dir = text_copy(HOSTED_HOME);
    strv_add_words(&made.env,
                   WORDS("LANG=C.UTF-8", "SHELL=/bin/bash", "NPM_CONFIG_PREFIX=/usr/local"));
    strv_add_words(&made.command, WORDS("/bin/bash", "-l"));
    TRY(state_note_ranges(state, &made.ids, err));
    TRY(process_in_child(build, &(struct job){&layers, reference, &made}, err));
    return read_stored(state, reference, image, err);
}
