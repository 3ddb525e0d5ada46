#include "sandbox/registries.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/text_at.h"
#include "sandbox/cache.h"
#include "sandbox/environment.h"

#define SETTINGS_MAX MIB
#define MANAGER_SECONDS 60

/* A run of a package manager. Each line of the answer is "registry URL [SCOPE]", "file" or "root".
 */
struct inquiry {
    const char *program;
    const char *home;
    const char *variables; /* those that it obeys, a line each */
    struct strv env;
    struct strv answer;
};

static int ask(const struct inquiry *inquiry, const char *program, const char *const *args,
               struct buf *output, struct error *err)
{
    AUTO_STRV argv = {0};

    strv_add(&argv, program);
    strv_add_words(&argv, args);
    struct program run = {strv_words(&argv), strv_words(&inquiry->env), "/",
                          .seconds = MANAGER_SECONDS};
    return process_capture(run, NULL, output, err) == 0 ? 0 : -1;
}

static void note_file(struct inquiry *inquiry, const char *kind, const char *path)
{
    if (path && path[0] == '/')
        strv_printf(&inquiry->answer, "%s %s", kind, path);
}

/* Credentials are dropped here, so that they never reach the cache. */
static void note_registry(struct inquiry *inquiry, const char *address, const char *scope)
{
    struct registry registry = {0};
    struct error ignored;

    if (address && url_parse(address, "", &registry.url, &ignored) == 0 &&
        text_starts(registry.url.scheme, "http")) {
        char *path = registry.url.path;
        bool has_token = text_starts(path, "/t/");

        if (has_token)
            memmove(path, strchrnul(path + 3, '/'), strlen(strchrnul(path + 3, '/')) + 1);
        AUTO_FREE char *clean = registry_address(&registry);
        AUTO_FREE char *line = text_format("registry %s %s", clean, scope ? scope : "");
        strv_add_once(&inquiry->answer, line);
    }
    url_free(&registry.url);
}

static void list_files(const struct strv *answer, struct strv *files)
{
    STRV_EACH (line, answer)
        if (text_starts(line, "file "))
            strv_add_once(files, line + strlen("file "));
}

static void read_settings(const struct strv *files, struct buf *settings)
{
    STRV_EACH (path, files) {
        AUTO_BUF text = {0};

        if (file_read(AT_FDCWD, path, SETTINGS_MAX, &text) == 0)
            buf_printf(settings, "%s\n",
                       buf_text(&text) + (text_starts(buf_text(&text), "\xef\xbb\xbf") ? 3 : 0));
    }
}

static int ask_npm(struct inquiry *inquiry, struct error *err)
{
    AUTO_BUF output = {0};
    AUTO_BUF settings = {0};
    AUTO_STRV files = {0};
    AUTO_STRV written = {0};
    const char *key;
    json_t *value;

    /* With --global, npm reads no project's .npmrc. */
    TRY(ask(inquiry, inquiry->program,
            WORDS("config", "list", "--json", "--global", "--no-update-notifier", "--logs-max=0"),
            &output, err));
    AUTO_JSON *config = json_loads(buf_text(&output), 0, NULL);
    note_registry(inquiry, text_at(config, "registry"), "");
    json_object_foreach (config, key, value) {
        AUTO_FREE char *scope = text_slice(key, strcspn(key, ": \n"));

        if (key[0] == '@' && text_equal(key + strlen(scope), ":registry"))
            note_registry(inquiry, json_string_value(value), scope);
    }
    note_file(inquiry, "file", text_at(config, "globalconfig"));
    note_file(inquiry, "file", text_at(config, "userconfig"));
    note_file(inquiry, "root", text_at(config, "cafile"));

    /* npm leaves out an address that has a password in it, or anything like a token. */
    list_files(&inquiry->answer, &files);
    read_settings(&files, &settings);
    buf_add_text(&settings, inquiry->variables);
    registry_find_in_npmrc(buf_text(&settings), &written);
    STRV_EACH (entry, &written) {
        AUTO_FREE char *scope = text_slice(entry, strcspn(entry, "="));
        AUTO_FREE char *name = text_format("%s%sregistry", scope, *scope ? ":" : "");

        if (!text_at(config, name))
            note_registry(inquiry, entry + strlen(scope) + 1, scope);
    }
    return 0;
}

static void note_with_entries(struct inquiry *inquiry, const char *path)
{
    AUTO_FD dir = dir_open(path);
    AUTO_STRV names = {0};

    note_file(inquiry, "file", path);
    dir_list(dir, 1000, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *entry = path_join(path, name);

        note_file(inquiry, "file", entry);
    }
}

/* Cloud images keep a list of mirrors in a file, one at the start of each line. */
static void note_apt_source(struct inquiry *inquiry, char *source)
{
    AUTO_BUF list = {0};
    AUTO_STRV lines = {0};

    if (!text_starts(source, "mirror+file:")) {
        note_registry(inquiry, source, "");
        return;
    }
    AUTO_FREE char *path = path_absolute("/", source + strlen("mirror+file:"));
    note_file(inquiry, "file", path);
    file_read(AT_FDCWD, path, SETTINGS_MAX, &list);
    strv_split(&lines, buf_text(&list), "\r\n\t ");
    STRV_EACH (line, &lines)
        note_registry(inquiry, line, "");
}

static int ask_apt(struct inquiry *inquiry, struct error *err)
{
    AUTO_FREE char *config_program = path_absolute(inquiry->program, "../apt-config");
    AUTO_BUF output = {0};
    AUTO_STRV sources = {0};
    AUTO_STRV places = {0};

    TRY(ask(inquiry, inquiry->program,
            WORDS("indextargets", "--no-release-info", "--format", "$(REPO_URI)"), &output, err));
    strv_split(&sources, buf_text(&output), "\n");
    strv_sort(&sources);
    STRV_EACH (source, &sources)
        note_apt_source(inquiry, source);
    buf_free(&output);
    TRY(ask(inquiry, config_program,
            WORDS("shell", "A", "Dir::Etc::sourcelist/f", "A", "Dir::Etc::sourceparts/d", "A",
                  "Dir::Etc::netrc/f", "A", "Dir::Etc::netrcparts/d", "A", "Dir::Etc::main/f", "A",
                  "Dir::Etc::parts/d"),
            &output, err));
    strv_split(&places, buf_text(&output), "'\n");
    STRV_EACH (place, &places)
        note_with_entries(inquiry, place);
    note_file(inquiry, "file", getenv("APT_CONFIG"));
    return 0;
}

static int ask_conda(struct inquiry *inquiry, struct error *err)
{
    static const char *const usual[] = {
        ".condarc", ".mambarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc",
        ".netrc"};
    static const char *const lists[] = {"config_files", "populated config files"};
    AUTO_BUF output = {0};
    size_t index;
    json_t *value;

    TRY(ask(inquiry, inquiry->program, WORDS("info", "--json"), &output, err));
    AUTO_JSON *info = json_loads(buf_text(&output), 0, NULL);
    /* Each channel is listed once for each platform. */
    json_array_foreach (json_object_get(info, "channels"), index, value) {
        AUTO_FREE char *channel =
            path_parent(json_is_string(value) ? json_string_value(value) : "");

        note_registry(inquiry, channel, NULL);
    }
    for (size_t i = 0; i < COUNT(lists); i++)
        json_array_foreach (json_object_get(info, lists[i]), index, value)
            note_file(inquiry, "file", json_string_value(value));
    for (size_t i = 0; i < COUNT(usual); i++) {
        AUTO_FREE char *path = path_join(inquiry->home, usual[i]);

        note_file(inquiry, "file", path);
    }
    return 0;
}

static const struct manager {
    const char *preset;
    const char *const *programs;
    const char *const *variables; /* how the names start that it obeys, in any case */
    int (*ask)(struct inquiry *, struct error *);
} managers[] = {
    {"@npm", WORDS("npm"), WORDS("npm_config_", "PREFIX=", "HOME="), ask_npm},
    {"@apt", WORDS("apt-get"), WORDS("APT_CONFIG="), ask_apt},
    {"@conda", WORDS("conda", "mamba", "micromamba"),
     WORDS("CONDA", "MAMBA", "HOME=", "XDG_CONFIG_HOME="), ask_conda},
};

static const struct manager *manager_of(const char *preset)
{
    for (size_t i = 0; i < COUNT(managers); i++)
        if (text_equal(managers[i].preset, preset))
            return &managers[i];
    return NULL;
}

bool registries_have_manager(const char *preset)
{
    return manager_of(preset);
}

static void add_variables(const struct manager *manager, struct buf *text)
{
    for (char **entry = environ; *entry; entry++)
        for (const char *const *start = manager->variables; *start; start++)
            if (strncasecmp(*entry, *start, strlen(*start)) == 0)
                buf_printf(text, "%s\n",
                           *entry + (text_starts(*start, "npm") ? strlen(*start) : 0));
}

/* With a variable in an address, the answer depends on more than the files. */
static bool can_be_cached(const struct strv *files)
{
    AUTO_BUF settings = {0};
    AUTO_STRV lines = {0};

    read_settings(files, &settings);
    strv_split(&lines, buf_text(&settings), "\n");
    STRV_EACH (line, &lines)
        if (strstr(line, "${") && !strstr(line, ":_") && !strstr(line, ":username"))
            return false;
    return true;
}

static int inquire(const struct state *state, const char *workspace, const struct manager *manager,
                   struct inquiry *inquiry, struct error *err)
{
    AUTO_FREE char *search_path = environment_safe_path(state, workspace);
    AUTO_FREE char *path_entry = text_format("PATH=%s", search_path);
    AUTO_FREE char *program = NULL;
    AUTO_BUF variables = {0};
    AUTO_STRV files = {0};
    int64_t asked = clock_wall();

    for (const char *const *name = manager->programs; *name && !program; name++)
        program = process_find(*name, search_path);
    if (!program)
        return FAIL(err, "%s is not installed, and it is asked for the hosts",
                    manager->programs[0]);
    add_variables(manager, &variables);
    /* A hash, since a variable may hold a token. */
    AUTO_FREE char *digest = state_key(buf_text(&variables));
    if (cache_get(state, program, manager->preset + 1, digest, &inquiry->answer))
        return 0;
    inquiry->program = program;
    inquiry->variables = buf_text(&variables);
    strv_add_words(&inquiry->env, (const char *const *)environ);
    strv_set_variable(&inquiry->env, path_entry);
    TRY(manager->ask(inquiry, err));
    list_files(&inquiry->answer, &files);
    if (can_be_cached(&files)) {
        strv_add(&files, program);
        cache_put(state, program, manager->preset + 1, digest, asked, &files, &inquiry->answer);
    }
    return 0;
}

static void inquiry_free(struct inquiry *inquiry)
{
    strv_free(&inquiry->env);
    strv_free(&inquiry->answer);
}

static int add_registry(const struct manager *manager, const char *line, const char *settings,
                        struct registries *registries, struct error *err)
{
    AUTO_STRV words = {0};
    struct registry *registry = APPEND(registries);

    strv_split(&words, line, " ");
    registry->preset = manager->preset;
    text_replace(&registry->scope, words.count > 2 ? words.items[2] : NULL);
    TRY(url_parse(words.count > 1 ? words.items[1] : "", "", &registry->url, err));
    if (text_equal(registry->url.path, "/"))
        registry->url.path[0] = '\0';
    registry_find_credential(registry, settings);
    return 0;
}

int registries_find(const struct state *state, const char *workspace, const char *preset,
                    struct registries *registries, struct error *err)
{
    const struct manager *manager = manager_of(preset);
    AUTO(inquiry_free) struct inquiry inquiry = {.home = state->home};
    AUTO_FREE char *home = path_resolve(state->home);
    AUTO_STRV files = {0};
    AUTO_BUF settings = {0};
    size_t before = registries->count;

    TRY(inquire(state, workspace, manager, &inquiry, err));
    list_files(&inquiry.answer, &files);
    STRV_EACH (path, &files) {
        AUTO_FREE char *real = realpath(path, NULL);

        if (real && path_below(real, workspace) && !path_below(home, workspace))
            return FAIL(err, "%s lies in the workspace, which must not choose the hosts", real);
        TRY(environment_check_untouched(state, workspace, NULL, path, err));
    }
    read_settings(&files, &settings);
    add_variables(manager, &settings);
    STRV_EACH (line, &inquiry.answer) {
        if (text_starts(line, "registry "))
            TRY(add_registry(manager, line, buf_text(&settings), registries, err));
        else if (text_starts(line, "root ") && file_exists(AT_FDCWD, line + strlen("root ")))
            strv_add_once(&registries->roots, line + strlen("root "));
    }
    for (size_t i = before; i < registries->count; i++)
        STRV_EACH (path, &files)
            if (registries->items[i].credential && path_below(path, state->home))
                strv_add_once(&registries->credential_files, path);
    if (registries->count == before)
        return FAIL(err, "%s names no registry on HTTP or HTTPS", manager->programs[0]);
    return 0;
}

char *registry_address(const struct registry *registry)
{
    const struct url *url = &registry->url;
    bool usual = url->port == (text_equal(url->scheme, "https") ? 443 : 80);

    return text_format("%s://%s%.*s", url->scheme,
                       host_format(&url->host, usual ? 0 : url->port).text,
                       (int)strlen(url->path) - text_ends(url->path, "/"), url->path);
}

void registries_free(struct registries *registries)
{
    FOR_EACH (registry, registries) {
        free(registry->scope);
        url_free(&registry->url);
        free(registry->credential);
        free(registry->user);
        free(registry->credential_path);
        free(registry->placeholder);
    }
    free(registries->items);
    strv_free(&registries->roots);
    strv_free(&registries->credential_files);
    *registries = (struct registries){0};
}
