#include "workspace/survey.h"

#include <limits.h>
#include <string.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/secrets.h"
#include "workspace/sqlite_files.h"

#define CACHE_VERSION 1
#define SMALL_ENTRIES 400
#define REPOSITORIES_MAX 500

/* Foreign files are copied into memory at each launch, which is worth it only for a few. */
#define FOREIGN_MAX 2000
#define FOREIGN_BYTES_MAX (32 * MIB)

struct tally {
    struct survey *survey;
    uid_t uid;
    gid_t gid;
    dev_t device;
    unsigned other_depth; /* of the other file system that is being walked, or UINT_MAX */
    size_t entries;
    uint64_t foreign_bytes;
};

/* On overlayfs only directories have the device of their mount, so a file goes by its parent. */
static bool is_on_other_device(const struct walk_entry *entry, struct tally *tally)
{
    if (entry->depth <= tally->other_depth)
        tally->other_depth = S_ISDIR(entry->st.st_mode) && entry->st.st_dev != tally->device
                                 ? entry->depth
                                 : UINT_MAX;
    return tally->other_depth != UINT_MAX;
}

static void note_owner(const struct walk_entry *entry, struct tally *tally)
{
    struct survey *survey = tally->survey;

    if (survey->mostly_foreign ||
        (entry->st.st_uid == tally->uid && entry->st.st_gid == tally->gid))
        return;
    tally->foreign_bytes += (uint64_t)entry->st.st_blocks * 512;
    strv_add(&survey->foreign, entry->path);
    if (survey->foreign.count <= FOREIGN_MAX && tally->foreign_bytes <= FOREIGN_BYTES_MAX)
        return;
    strv_free(&survey->foreign);
    survey->mostly_foreign = true;
}

/* A private copy takes in foreign trees and other file systems, so those are walked too. */
static enum walk_step note_entry(const struct walk_entry *entry, void *context)
{
    struct tally *tally = context;
    struct survey *survey = tally->survey;

    survey->large = ++tally->entries > SMALL_ENTRIES;
    survey->sources +=
        !text_starts(entry->path, ".git/") && !text_starts(entry->path, "node_modules/");
    if (entry->depth > 0 && !strstr(entry->path, "node_modules/") &&
        survey->configs.count <= SECRETS_CONFIGS_MAX &&
        (text_equal(entry->name, ".npmrc") || text_ends(entry->path, "/.git/config")))
        strv_add(&survey->configs, entry->path);
    if (entry->depth > 0 && text_equal(entry->name, ".git") &&
        !strstr(entry->path, "node_modules/") && survey->repositories.count < REPOSITORIES_MAX)
        strv_add_owned(&survey->repositories, path_parent(entry->path));
    if (S_ISDIR(entry->st.st_mode) && entry->st.st_uid == tally->uid &&
        ~entry->st.st_mode & (S_IRUSR | S_IXUSR))
        strv_add(&survey->barred, entry->path);
    if (S_ISREG(entry->st.st_mode))
        sqlite_file_note(&survey->databases, entry->path);
    if (!is_on_other_device(entry, tally))
        note_owner(entry, tally);
    /* git never rewrites an object, so only the directories that take new ones matter. */
    return text_starts(entry->path, ".git/objects/") ? WALK_SKIP : WALK_ON;
}

static int list_env_files(int workspace, struct survey *survey)
{
    AUTO_STRV names = {0};
    struct stat st;

    TRY(fstat(workspace, &st));
    int64_t changed = clock_from_timespec(st.st_ctim);
    if (changed == survey->top_changed)
        return 0;
    /* Within the clock's granularity, the directory could change again and keep its time. */
    survey->top_changed = clock_wall() - changed > 2 * NS_PER_SECOND ? changed : 0;
    strv_free(&survey->env_files);
    TRY(dir_list(workspace, SIZE_MAX, &names));
    STRV_EACH (name, &names) {
        sqlite_file_note(&survey->databases, name);
        /* A directory called .env is a Python environment. */
        if (secrets_is_env_file(name) &&
            !(fstatat(workspace, name, &st, 0) == 0 && S_ISDIR(st.st_mode)))
            strv_add(&survey->env_files, name);
    }
    return 0;
}

static bool load(int cache, const char *key, struct survey *survey)
{
    AUTO_JSON *object = NULL;
    struct error ignored;

    if (json_read_file(cache, key, CACHE_VERSION, &object, &ignored) < 0)
        return false;
    json_stored_list(object, "env_files", &survey->env_files);
    json_stored_list(object, "configs", &survey->configs);
    json_stored_list(object, "barred", &survey->barred);
    json_stored_list(object, "databases", &survey->databases);
    json_stored_list(object, "repositories", &survey->repositories);
    json_stored_list(object, "foreign", &survey->foreign);
    survey->top_changed = json_stored_number(object, "top_changed");
    survey->sources = (size_t)json_stored_number(object, "sources");
    survey->large = true;
    return true;
}

/* Under a write grant, a sandbox can bar a directory just while it is walked. */
static void keep_configs(int workspace, const struct strv *known, struct survey *survey)
{
    STRV_EACH (path, known)
        if (faccessat(workspace, path, F_OK, 0) == 0 || errno == EACCES)
            strv_add_once(&survey->configs, path);
}

static int take(int workspace, int cache, const char *key, const struct strv *known_configs,
                struct survey *survey)
{
    struct tally tally = {
        .survey = survey, .uid = geteuid(), .gid = getegid(), .other_depth = UINT_MAX};
    struct error ignored;
    struct stat st;

    TRY(fstat(workspace, &st));
    TRY(list_env_files(workspace, survey));
    tally.device = st.st_dev;
    dir_walk(workspace, note_entry, &tally);
    keep_configs(workspace, known_configs, survey);
    if (!survey->large || survey->mostly_foreign || doubt_exists()) {
        unlinkat(cache, key, 0);
        return 0;
    }
    AUTO_JSON *object = json_pack(
        "{sisIsIsoso}", "version", CACHE_VERSION, "sources", (json_int_t)survey->sources,
        "top_changed", (json_int_t)survey->top_changed, "env_files",
        json_store_list(&survey->env_files), "foreign", json_store_list(&survey->foreign));
    json_object_set_new(object, "configs", json_store_list(&survey->configs));
    json_object_set_new(object, "barred", json_store_list(&survey->barred));
    json_object_set_new(object, "databases", json_store_list(&survey->databases));
    json_object_set_new(object, "repositories", json_store_list(&survey->repositories));
    json_write_file(cache, key, object, false, &ignored);
    return 0;
}

int survey_get(int workspace, int cache, const char *key, struct survey *survey, struct error *err)
{
    struct stat st;
    /* A workspace that is foreign at its top has usually been made anew, so no cache is believed.
     */
    bool own = fstat(workspace, &st) == 0 && st.st_uid == geteuid() && st.st_gid == getegid();

    if ((own && load(cache, key, survey)
             ? list_env_files(workspace, survey)
             : take(workspace, cache, key, &(struct strv){0}, survey)) < 0)
        return FAIL_ERRNO(err, "cannot list the workspace");
    return 0;
}

size_t survey_renew(int workspace, int cache, const char *key)
{
    AUTO_SURVEY before = {0};
    AUTO_SURVEY now = {0};

    if (!load(cache, key, &before) || take(workspace, cache, key, &before.configs, &now) < 0)
        return 0;
    size_t added = now.mostly_foreign ? FOREIGN_MAX : 0;
    strv_sort(&before.foreign);
    STRV_EACH (path, &now.foreign)
        added += !strv_search(&before.foreign, path);
    return added;
}

void survey_free(struct survey *survey)
{
    strv_free(&survey->env_files);
    strv_free(&survey->configs);
    strv_free(&survey->barred);
    strv_free(&survey->databases);
    strv_free(&survey->repositories);
    strv_free(&survey->foreign);
}
