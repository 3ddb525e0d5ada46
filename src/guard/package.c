#include "guard/package.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/cache.h"
#include "sandbox/environment.h"

#define MODULES "/node_modules/"

/* What these run is the first file among their arguments. They are the system's to keep current. */
static const char *const interpreters[] = {"node",   "nodejs", "tsx",  "deno", "bun",
                                           "python", "ruby",   "perl", "php",  "sh",
                                           "bash",   "java",   "env",  NULL};

/* These fetch what they run, each time. */
static const char *const runners[] = {"uvx",  "uv",   "pipx", "npx",    "npm",    "bunx",
                                      "pnpx", "pnpm", "yarn", "docker", "podman", NULL};

/* Where the files are. */
struct site {
    char *entry;       /* the file that runs first, or NULL if the system has all of it */
    char *tree;        /* the directory with its code, or NULL */
    bool installed;    /* that is all of one npm package */
    char *manifest;    /* the directory of its package.json, or NULL */
    char *environment; /* Python's, or NULL */
};

static void site_free(struct site *site)
{
    free(site->entry);
    free(site->tree);
    free(site->manifest);
    free(site->environment);
}

static bool has(const char *dir, const char *name)
{
    AUTO_FREE char *path = path_join(dir, name);

    return file_exists(AT_FDCWD, path);
}

static char *find_environment(const char *program)
{
    AUTO_FREE char *prefix = path_absolute(program, "../..");

    return has(prefix, "pyvenv.cfg") ? realpath(prefix, NULL) : NULL;
}

static void find_entry(struct package *package, const char *dir, struct site *site)
{
    const char *program = package->argv.items[0];
    const char *name = path_name(program);
    AUTO_FREE char *plain = text_slice(name, strcspn(name, "0123456789."));
    struct stat st;

    if (!words_have(interpreters, plain)) {
        site->entry = realpath(program, NULL);
        site->environment = site->entry ? find_environment(site->entry) : NULL;
        return;
    }
    site->environment = find_environment(program);
    for (size_t i = 1; i < package->argv.count && !site->entry; i++) {
        const char *word = package->argv.items[i];
        AUTO_FREE char *path = path_absolute(dir, word);

        if (words_have(WORDS("-c", "-e", "-m", "--eval"), word))
            return;
        if (word[0] == '-' || stat(path, &st) < 0 || !S_ISREG(st.st_mode))
            continue;
        site->entry = realpath(path, NULL);
        text_replace(&package->argv.items[i], site->entry ? site->entry : path);
    }
}

/* node_modules/NAME or node_modules/@SCOPE/NAME, the innermost. */
static char *find_installed(const char *entry)
{
    const char *name = NULL;

    for (const char *at = entry; (at = strstr(at, MODULES)); at++)
        name = at + strlen(MODULES);
    const char *end = name ? strchr(name, '/') : NULL;
    if (end && name[0] == '@')
        end = strchr(end + 1, '/');
    return end ? text_slice(entry, (size_t)(end - entry)) : NULL;
}

/* Such a directory holds much that is not the server's. */
static bool is_shared(const char *home, const char *dir)
{
    return path_below(home, dir) || strrchr(dir, '/') == dir ||
           words_have(WORDS("bin", "sbin", "Downloads", "Desktop", "Documents"), path_name(dir));
}

static void find_tree(const struct state *state, struct site *site)
{
    AUTO_FREE char *home = path_resolve(state->home);
    AUTO_FREE char *dir = path_parent(site->entry);

    site->tree = find_installed(site->entry);
    site->installed = site->tree;
    if (site->installed) {
        site->manifest = text_copy(site->tree);
        return;
    }
    if (is_shared(home, dir))
        return;
    site->tree = text_copy(dir);
    while (!is_shared(home, dir) && !has(dir, "package.json"))
        *strrchr(dir, '/') = '\0';
    if (!is_shared(home, dir) && (text_ends(site->entry, "js") || text_ends(site->entry, "ts")))
        site->manifest = TAKE(dir);
}

/* `dir` is a real path. A link in it is the server's own, which must not choose what it sees. */
static void show(struct package *package, const char *dir, const char *name)
{
    AUTO_FREE char *path = dir ? path_join(dir, name) : NULL;
    struct stat st;

    if (!path || path_below(path, "/usr") || lstat(path, &st) < 0 ||
        path_below_any(path, &package->shown))
        return;
    if (S_ISLNK(st.st_mode))
        say("%s is a link, so the server does not get it; if it should: --read", path);
    else
        strv_add(&package->shown, path);
}

static void list_shown(const struct site *site, struct package *package)
{
    if (site->installed) {
        AUTO_FREE char *outermost =
            text_slice(site->tree, (size_t)(strstr(site->tree, MODULES) - site->tree));

        show(package, outermost, "node_modules");
    }
    show(package, site->tree, "");
    show(package, site->environment, "");
    show(package, site->entry, "");
    show(package, site->manifest, "package.json");
    if (!site->installed)
        show(package, site->manifest, "node_modules");
}

static int make_listing(const struct site *site, struct listing *listing, struct error *err)
{
    if (site->entry)
        TRY(listing_add_file(
            listing, site->entry,
            site->tree ? path_below(site->entry, site->tree) : path_name(site->entry), err));
    if (site->tree)
        TRY(listing_add_tree(listing, site->tree, site->installed, err));
    if (site->manifest) {
        strv_add_owned(&listing->sources, path_join(site->manifest, "package.json"));
        TRY(listing_add_dependencies(listing, site->manifest, err));
    }
    return site->environment ? listing_add_environment(listing, site->environment, err) : 0;
}

/* A start costs one stat for each file, unless one of them has been touched. */
static int hash_site(const struct state *state, const struct site *site, struct package *package,
                     struct error *err)
{
    AUTO_FREE char *subject = text_format("%s\n%s", site->entry ?: "", site->environment ?: "");
    AUTO_FREE char *question = text_format("%s\n%s", site->tree ?: "", site->manifest ?: "");
    int64_t asked = clock_wall();
    AUTO_LISTING listing = {0};
    AUTO_STRV answer = {0};

    if (!cache_get(state, subject, CACHE_CHECKSUM, question, &answer)) {
        TRY(make_listing(site, &listing, err));
        strv_sort(&listing.sources);
        strv_add_words(&answer, strv_words(&listing.lines));
        strv_add_words(&answer, strv_words(&listing.secrets));
        cache_put(state, subject, CACHE_CHECKSUM, question, asked, &listing.sources, &answer);
        listing_free(&listing);
    }
    STRV_EACH (line, &answer)
        strv_add(line[0] == '/' ? &package->hidden : &listing.lines, line);
    listing_to_record(&listing.lines, package->record);
    return 0;
}

static int find_program(const struct state *state, const char *dir, struct package *package,
                        struct error *err)
{
    char **word = &package->argv.items[0];
    bool is_path = strchr(*word, '/');
    AUTO_FREE char *search_path = is_path ? NULL : environment_safe_path(state, state->path);
    AUTO_FREE char *program =
        is_path ? path_absolute(dir, *word) : process_find(*word, search_path);

    if (!program || access(program, X_OK) < 0)
        return FAIL(err, "%s is no program%s", *word, is_path ? "" : " on the PATH");
    text_replace(word, program);
    AUTO_FREE char *parent = path_parent(program);
    if (is_path && text_ends(parent, "/bin") && !strstr(parent, MODULES))
        package->bin = TAKE(parent);
    return 0;
}

static void name_record(const struct site *site, struct package *package)
{
    AUTO_JSON *manifest = site->manifest ? package_read_manifest(site->manifest) : NULL;
    const char *name = json_string_value(json_object_get(manifest, "name"));

    package->record =
        json_pack("{sssoss*}", "kind", site->installed ? "npm" : "files", "name",
                  json_report_text(
                      name ? name : path_name(site->entry ? site->entry : package->argv.items[0])),
                  "version", json_string_value(json_object_get(manifest, "version")));
}

int package_examine(const struct state *state, const struct strv *command, const char *dir,
                    struct package *package, struct error *err)
{
    AUTO(site_free) struct site site = {0};

    strv_add_words(&package->argv, strv_words(command));
    TRY(find_program(state, dir, package, err));
    const char *runner = path_name(package->argv.items[0]);
    if (words_have(runners, runner)) {
        package->record = json_pack("{ssss}", "kind", "unpinned", "name", runner);
        return 0;
    }
    find_entry(package, dir, &site);
    if (site.entry)
        find_tree(state, &site);
    /* The link in node_modules/.bin or the like is not shown. */
    AUTO_FREE char *real = realpath(package->argv.items[0], NULL);
    if (site.entry && text_equal(real, site.entry) && !path_below(real, "/usr"))
        text_replace(&package->argv.items[0], real);
    list_shown(&site, package);
    name_record(&site, package);
    return hash_site(state, &site, package, err);
}

void package_free(struct package *package)
{
    json_decref(package->record);
    strv_free(&package->argv);
    strv_free(&package->shown);
    strv_free(&package->hidden);
    free(package->bin);
    *package = (struct package){0};
}
