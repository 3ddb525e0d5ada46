/* Hashes the files of a package. A sandbox may have written them. */
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/sha256.h"
#include "base/text.h"
#include "guard/package.h"
#include "workspace/secrets.h"

#define BYTES_MAX (2 * GIB)
#define MANIFEST_MAX (4 * MIB)
#define HASH_LEN (2 * (size_t)crypto_hash_sha256_BYTES)

static char *finish_hash(crypto_hash_sha256_state *state)
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256_final(state, hash);
    return hex_encode(hash, sizeof(hash));
}

static int add_hashed(struct listing *listing, int file, const char *label, uint64_t *budget,
                      struct error *err)
{
    crypto_hash_sha256_state state;
    uint8_t chunk[64 * KIB];
    struct stat st;
    ssize_t got;

    if (file < 0 || fstat(file, &st) < 0)
        return FAIL_ERRNO(err, "cannot read %s", label);
    if (!S_ISREG(st.st_mode) || (uint64_t)st.st_size > *budget)
        return FAIL(err, "%s is no regular file, or takes the package beyond 2G", label);
    *budget -= (uint64_t)st.st_size;
    crypto_hash_sha256_init(&state);
    while ((got = read(file, chunk, sizeof(chunk))) > 0)
        crypto_hash_sha256_update(&state, chunk, (size_t)got);
    if (got < 0)
        return FAIL_ERRNO(err, "cannot read %s", label);
    AUTO_FREE char *hash = finish_hash(&state);
    strv_printf(&listing->lines, "%s %s", hash, label);
    return 0;
}

int listing_add_file(struct listing *listing, const char *path, const char *label,
                     struct error *err)
{
    AUTO_FD file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    strv_add(&listing->sources, path);
    return add_hashed(listing, file, label, &(uint64_t){BYTES_MAX}, err);
}

static void add_link(struct listing *listing, const struct walk_entry *entry)
{
    AUTO_BUF target = {0};

    buf_add_text(&target, "link ");
    file_read_link(entry->dir, entry->name, &target);
    AUTO_FREE char *hash = sha256_hex(target.data, target.len);
    strv_printf(&listing->lines, "%s %s", hash, entry->path);
}

struct tree {
    struct listing *listing;
    const char *top;
    bool whole;
    uint64_t budget;
    size_t entries;
    struct error *err;
};

static bool is_code(const char *name)
{
    const char *dot = strrchr(name, '.');

    return text_equal(name, "package.json") ||
           (dot && words_have(WORDS(".js", ".mjs", ".cjs", ".ts", ".mts", ".node", ".wasm", ".py",
                                    ".rb", ".pl", ".php", ".sh", ".jar", ".so"),
                              dot));
}

static enum walk_step visit(const struct walk_entry *entry, void *context)
{
    struct tree *tree = context;
    bool is_dir = S_ISDIR(entry->st.st_mode);
    AUTO_FREE char *path = path_join(tree->top, entry->path);

    if (++tree->entries > PACKAGE_FILES_MAX) {
        error_set(tree->err, 0, "%s has more than %d files", tree->top, PACKAGE_FILES_MAX);
        return HINT(tree->err, "give the server a directory of its own");
    }
    if (!tree->whole && (secrets_is_likely(entry->name) || secrets_is_env_file(entry->name) ||
                         words_have(WORDS(".git", ".npmrc"), entry->name)))
        strv_add(&tree->listing->secrets, path);
    if (is_dir && ((entry->depth == 0 && text_equal(entry->name, "node_modules")) ||
                   (!tree->whole && (entry->name[0] == '.' ||
                                     words_have(WORDS("node_modules", "venv"), entry->name)))))
        return WALK_SKIP;
    if (!is_dir && !tree->whole && !is_code(entry->name))
        return WALK_ON;
    if (S_ISLNK(entry->st.st_mode)) {
        add_link(tree->listing, entry);
        return WALK_ON;
    }
    strv_add(&tree->listing->sources, path);
    AUTO_FD file = is_dir ? -1 : file_open_regular(entry->dir, entry->name);
    return is_dir ? WALK_ON
                  : add_hashed(tree->listing, file, entry->path, &tree->budget, tree->err);
}

int listing_add_tree(struct listing *listing, const char *top, bool whole, struct error *err)
{
    AUTO_FD dir = dir_open(top);

    if (dir < 0)
        return FAIL_ERRNO(err, "cannot open %s", top);
    strv_add(&listing->sources, top);
    int unread = dir_walk(dir, visit, &(struct tree){listing, top, whole, BYTES_MAX, 0, err});
    return unread > 0 && whole ? FAIL(err, "a directory in %s cannot be read", top)
                               : LESSER(unread, 0);
}

json_t *package_read_manifest(const char *dir)
{
    AUTO_FREE char *path = path_join(dir, "package.json");
    AUTO_BUF text = {0};

    if (file_read(AT_FDCWD, path, MANIFEST_MAX, &text) < 0)
        return NULL;
    return json_loads(buf_text(&text) + (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0), 0,
                      NULL);
}

/* As Node finds it. The directories that it looks in decide the answer too. */
static char *find_dependency(const char *from, const char *name, struct strv *looked_in)
{
    AUTO_FREE char *dir = text_copy(from);

    for (; path_is_plain(name) && !text_equal(dir, "/"); *strrchr(dir, '/') = '\0') {
        AUTO_FREE char *modules = path_join(dir, "node_modules");
        AUTO_FREE char *candidate = path_join(modules, name);

        if (file_exists(AT_FDCWD, modules))
            strv_add_owned(looked_in, path_parent(candidate));
        char *real = realpath(candidate, NULL);
        if (real || strrchr(dir, '/') == dir)
            return real;
    }
    return NULL;
}

int listing_add_dependencies(struct listing *listing, const char *top, struct error *err)
{
    static const char *const groups[] = {"dependencies", "optionalDependencies",
                                         "peerDependencies"};
    AUTO_JSON *seen = json_object();
    AUTO_STRV dirs = {0};

    strv_add(&dirs, top);
    for (size_t next = 0; next < dirs.count; next++) {
        AUTO_JSON *manifest = package_read_manifest(dirs.items[next]);
        AUTO_FREE char *path = path_join(dirs.items[next], "package.json");
        AUTO_FREE char *label = text_format(
            "dependency %.200s@%.60s", json_string_value(json_object_get(manifest, "name")) ?: "",
            json_string_value(json_object_get(manifest, "version")) ?: "");
        const char *name;
        json_t *range;

        if (next > 0 && manifest)
            TRY(listing_add_file(listing, path, label, err));
        for (size_t i = 0; i < COUNT(groups); i++) {
            json_object_foreach (json_object_get(manifest, groups[i]), name, range) {
                AUTO_FREE char *found = find_dependency(dirs.items[next], name, &listing->sources);

                if (listing->sources.count > 4 * (size_t)PACKAGE_FILES_MAX)
                    return FAIL(err, "%s has too many dependencies", top);
                if (found && !json_object_get(seen, found) &&
                    json_object_set_new_nocheck(seen, found, json_true()) == 0)
                    strv_add(&dirs, found);
            }
        }
    }
    return 0;
}

int listing_add_environment(struct listing *listing, const char *prefix, struct error *err)
{
    AUTO_FREE char *lib = path_join(prefix, "lib");
    AUTO_FD dir = dir_open(lib);
    AUTO_STRV versions = {0};

    dir_list(dir, PACKAGE_FILES_MAX, &versions);
    STRV_EACH (version, &versions) {
        AUTO_FREE char *site = text_format("%s/%s/site-packages", lib, version);
        AUTO_FD packages = dir_open(site);
        AUTO_STRV names = {0};

        strv_add(&listing->sources, site);
        dir_list(packages, PACKAGE_FILES_MAX, &names);
        STRV_EACH (name, &names) {
            AUTO_FREE char *record = text_format("%s/%s/RECORD", site, name);
            AUTO_FREE char *label = text_format("dependency %s", name);

            if (text_ends(name, ".dist-info") && file_exists(AT_FDCWD, record))
                TRY(listing_add_file(listing, record, label, err));
        }
    }
    return 0;
}

void listing_to_record(struct strv *lines, json_t *record)
{
    json_t *files = json_object();
    crypto_hash_sha256_state state;

    strv_sort(lines);
    crypto_hash_sha256_init(&state);
    STRV_EACH (line, lines) {
        size_t len = LESSER(strlen(line), HASH_LEN);
        AUTO_JSON *label = json_store_text(line + len + (line[len] != '\0'));

        crypto_hash_sha256_update(&state, (const uint8_t *)line, strlen(line) + 1);
        json_object_set_new(files, json_string_value(label), json_stringn(line, len));
    }
    AUTO_FREE char *checksum = finish_hash(&state);
    json_object_set_new(record, "checksum", json_string(checksum));
    json_object_set_new(record, "files", files);
}

void listing_free(struct listing *listing)
{
    strv_free(&listing->lines);
    strv_free(&listing->sources);
    strv_free(&listing->secrets);
}
