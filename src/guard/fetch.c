#include "guard/fetch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "guard/package.h"
#include "sandbox/control.h"
#include "sandbox/launch.h"

#define FETCH_SECONDS 900
#define FETCHED "package-"
#define FETCHING "fetching"

struct npx {
    const char *spec;
    const char *program; /* NULL for the package's own */
    const char *const *arguments;
    bool yes;
};

/* Returns 0 for any other command. */
static int parse_npx(const struct strv *command, struct npx *npx, struct error *err)
{
    const char *const *word = strv_words(command);

    if (!text_equal(path_name(*word++), "npx"))
        return 0;
    for (; *word && (*word)[0] == '-'; word++) {
        bool names_package = words_have(WORDS("-p", "--package"), *word) && word[1];

        npx->yes |= words_have(WORDS("-y", "--yes"), *word);
        if (!npx->spec && (names_package || text_starts(*word, "--package=")))
            npx->spec = names_package ? *++word : strchr(*word, '=') + 1;
        else if (!words_have(WORDS("-y", "--yes", "-q", "--quiet", "-s", "--silent", "--no-install",
                                   "--prefer-offline", "--"),
                             *word)) {
            error_set(err, 0, "berm fetches the package itself, and cannot follow npx's %.40s",
                      *word);
            return HINT(err, "leave that out; or install the package, and name its program");
        }
    }
    if (!*word)
        return FAIL(err, "npx needs the name of a package");
    *(npx->spec ? &npx->program : &npx->spec) = *word;
    npx->arguments = word + 1;
    return 1;
}

int fetch_find_den(const struct state *state, const char *name, char **den, struct error *err)
{
    const char *data = getenv("XDG_DATA_HOME");
    bool is_set = data && data[0] == '/';
    AUTO_FREE char *named = text_format("%s%s/berm/mcp/%s", is_set ? data : state->home,
                                        is_set ? "" : "/.local/share", name);
    AUTO_FD root = dir_open("/");

    *den = path_resolve(named);
    AUTO_FREE char *files = path_join(*den, "files");
    AUTO_FD made = dir_make(root, files + 1, 0700);
    return made < 0 ? FAIL_ERRNO(err, "cannot make %s", files) : 0;
}

/* Install scripts run, so they get the server's network, and none of its files or secrets. */
static int load_policy(const struct state *state, const struct project *of_server,
                       const char *target, struct project *project, struct error *err)
{
    static const enum key_id kept[] = {KEY_ALLOW, KEY_DENY, KEY_HOSTS, KEY_CA};
    const struct policy_places places = {state->home, "/"};
    AUTO_LAYER layer = {0};

    for (size_t i = 0; i < COUNT(kept); i++)
        STRV_EACH (item, policy_list(&of_server->policy, kept[i]))
            TRY(policy_layer_add(&layer, kept[i], item, "the server's policy", &places, err));
    TRY(policy_layer_add(&layer, KEY_ALLOW, "@npm", "npx", &places, err));
    TRY(policy_layer_add(&layer, KEY_WRITE, target, "npx", &places, err));
    return project_load_guarded_policy(project, state, NULL, NULL, &layer, err);
}

static int install(const struct state *state, const struct project *of_server, const char *den,
                   const char *spec, struct error *err)
{
    AUTO_FREE char *target = path_join(den, FETCHING);
    AUTO_PROJECT project = {text_copy(den), path_join(den, "files")};
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SESSION session = SESSION_INIT;

    TRY(load_policy(state, of_server, target, &project, err));
    TRY(sandbox_create(state, NULL, project.workspace, &sandbox, err));
    strv_add_words(&sandbox.command,
                   WORDS("npm", "install", "--prefix", target, "--no-audit", "--no-fund",
                         "--no-update-notifier", "--loglevel=error", "--", spec));
    TRY(launch_start(
        &(struct launch){&sandbox, &project, project.workspace, .fresh = true, .temporary = true},
        &session, err));
    int status =
        control_run(session.control,
                    &(struct errand){strv_words(&sandbox.command), strv_words(&session.env),
                                     session.dir, .seconds = FETCH_SECONDS},
                    err);
    /* Nothing that it started may still be writing when the checksum is taken. */
    TRY(session_end(&session, status == 0 ? err : &(struct error){0}));
    session_say_blocked(&session);
    return status == 0 ? 0 : -1;
}

static int fetch_once(const struct state *state, const struct project *project, const char *den,
                      const char *spec, const char *name, struct error *err)
{
    AUTO_FD dir = dir_open(den);

    if (file_exists(dir, name))
        return 0;
    if (flock(dir, LOCK_EX) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", den);
    if (file_exists(dir, name))
        return 0;
    say("fetching %s, once", spec);
    if (dir_remove(dir, FETCHING) < 0 || mkdirat(dir, FETCHING, 0700) < 0)
        return FAIL_ERRNO(err, "cannot make %s/" FETCHING, den);
    TRY(install(state, project, den, spec, err));
    return renameat(dir, FETCHING, dir, name) < 0 ? FAIL_ERRNO(err, "cannot keep it in %s", den)
                                                  : 0;
}

/* As npx chooses: the only program, or the one that has the package's name. */
static const char *choose_bin(json_t *bin, const char *package, const char *wanted)
{
    if (json_is_string(bin))
        return json_string_value(bin);
    if (!wanted && json_object_size(bin) == 1)
        return json_string_value(json_object_iter_value(json_object_iter(bin)));
    return json_string_value(json_object_get(bin, wanted ? wanted : path_name(package)));
}

static int find_program(const char *top, const char *wanted, char **program, struct error *err)
{
    AUTO_JSON *outer = package_read_manifest(top);
    const char *name =
        json_object_iter_key(json_object_iter(json_object_get(outer, "dependencies")));
    AUTO_FREE char *dir = text_format("%s/node_modules/%s", top, name ? name : "");
    AUTO_JSON *manifest = package_read_manifest(dir);
    const char *bin = name ? choose_bin(json_object_get(manifest, "bin"), name, wanted) : NULL;

    if (!bin)
        return FAIL(err, "it has no program%s%s", wanted ? " named " : " of its own name",
                    wanted ?: "");
    *program = path_absolute(dir, bin);
    AUTO_FREE char *modules = path_join(top, "node_modules");
    AUTO_FD below = dir_open(top);
    AUTO_FD file =
        path_below(*program, modules) ? file_open_regular(below, path_below(*program, top)) : -1;
    if (file < 0 || fchmod(file, 0755) < 0)
        return FAIL(err, "its program %.100s is not a file of its own", bin);
    return 0;
}

int fetch_command(const struct state *state, const struct mcp_server *server,
                  const struct project *project, struct strv *command, struct error *err)
{
    AUTO_FREE char *den = NULL;
    struct npx npx = {0};
    int is_npx = parse_npx(&server->command, &npx, err);

    if (is_npx <= 0) {
        strv_add_words(command, strv_words(&server->command));
        return is_npx;
    }
    /* npx prefers the project's copy. With -y berm does not, or any repository could plant one. */
    AUTO_FREE char *program =
        text_format("%s/node_modules/.bin/%s", server->dir, npx.program ?: npx.spec);
    if (npx.yes || access(program, X_OK) < 0 || strchr(npx.spec, '/')) {
        AUTO_FREE char *key = state_key(npx.spec);
        AUTO_FREE char *name = text_format(FETCHED "%s", key);

        free(TAKE(program));
        TRY(fetch_find_den(state, server->name, &den, err));
        AUTO_FREE char *top = path_join(den, name);
        if (fetch_once(state, project, den, npx.spec, name, err) < 0 ||
            find_program(top, npx.program, &program, err) < 0)
            return WRAP(err, "cannot fetch %s", npx.spec);
    }
    strv_add(command, program);
    strv_add_words(command, npx.arguments);
    return 0;
}

size_t fetch_forget(const struct state *state, const char *name)
{
    AUTO_FREE char *den = NULL;
    AUTO_FD dir = fetch_find_den(state, name, &den, &(struct error){0}) < 0 ? -1 : dir_open(den);
    AUTO_STRV names = {0};
    size_t count = 0;

    flock(dir, LOCK_EX);
    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (entry, &names)
        count += text_starts(entry, FETCHED) && dir_remove(dir, entry) == 0;
    return count;
}
