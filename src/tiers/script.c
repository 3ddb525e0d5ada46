#include "tiers/script.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

/* What a runtime needs from the directory above its bin/, if that has the first of the paths. */
static const char *const *const by_marker[] = {
    WORDS("conda-meta", "lib"),
    WORDS("share/nodejs", "share/nodejs"),                /* Debian keeps parts of Node.js there */
    WORDS("lib/node_modules/undici", "lib/node_modules"), /* and Fedora there */
    WORDS("../../../Cellar", "../../../Cellar", "../../../opt", "../../../lib"), /* Homebrew */
};

void script_free(struct script *script)
{
    free(script->path);
    free(script->source);
    strv_free(&script->dirs);
    free(script->search_path);
    strv_free(&script->written);
    free(script->program);
    *script = (struct script){0};
}

int script_refuse_commands(const struct policy *policy, const char *what, struct error *err)
{
    const struct setting *asked = &policy->settings[KEY_TIER];

    if (asked->number != TIER_WASM && asked->number != TIER_JS)
        return 0;
    error_set(err, 0, "%s: the %s tier runs one %s and no commands, so %s cannot use it",
              asked->origin, policy_keys[KEY_TIER].choices[asked->number],
              asked->number == TIER_WASM ? "module" : "script", what);
    return HINT(err, "`berm run --name NAME` runs more in a sandbox, on any tier");
}

static bool asks_to_allow(const struct strv *rules)
{
    STRV_EACH (rule, rules)
        if (!text_ends(rule, " if-allowed"))
            return true;
    return false;
}

/* A key that only takes network access away, such as `deny`, holds without any. */
const char *script_objection(const struct policy *policy, enum key_id id)
{
    static const char offline[] = "it has no network";
    const struct setting *setting = &policy->settings[id];
    bool given = setting->list.count > 0;

    switch (id) {
    case KEY_ALLOW:
    case KEY_HOSTS:
    case KEY_CA:
    case KEY_PUBLISH:
    case KEY_SECRETS:
    case KEY_SSH_KEYS:
        return given ? offline : NULL;
    case KEY_ASK:
        return asks_to_allow(&setting->list) ? offline : NULL;
    case KEY_UNLISTED:
        return setting->number == UNLISTED_ASK ? offline : NULL;
    case KEY_DATABASES:
    case KEY_MCP:
    case KEY_SOCKETS:
        return given ? "it has no sockets" : NULL;
    case KEY_DEVICES:
        return given ? "it has no devices" : NULL;
    case KEY_IMAGE:
        return given ? "it runs on the host's runtime" : NULL;
    case KEY_HOME:
        return given ? "it has no home" : NULL;
    case KEY_CACHES:
        return policy->chosen[id] && setting->number == CACHES_SHOWN ? "it has no home" : NULL;
    case KEY_NESTING:
        return setting->number == NESTING_ALLOWED ? "it starts no programs" : NULL;
    default:
        return NULL;
    }
}

int script_open(const struct script *script, struct error *err)
{
    AUTO_FD root = dir_open("/");
    int file = file_open_regular(root, script->source + 1);

    return file < 0 ? FAIL_ERRNO(err, "cannot read %s", script->path) : file;
}

/* A version manager's shim is a shell script or a link to the manager, and neither runs inside. */
static bool is_runtime(const char *real, const char *name)
{
    AUTO_FD file = open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char magic[SELFMAG];

    return text_starts(path_name(real), name) && read(file, magic, SELFMAG) == SELFMAG &&
           memcmp(magic, ELFMAG, SELFMAG) == 0;
}

char *script_find_program(const struct script *script, const char *name, bool native)
{
    AUTO_STRV dirs = {0};

    strv_split(&dirs, script->search_path ? script->search_path : getenv("PATH") ?: "", ":");
    strv_split(&dirs, SYSTEM_PATH, ":");
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *found = process_find(name, dir);
        AUTO_FREE char *real = found ? realpath(found, NULL) : NULL;

        if (real && !path_below_any(real, &script->written) && (!native || is_runtime(real, name)))
            return TAKE(real);
    }
    return NULL;
}

int script_choose_runtime(struct script *script, const char *variable, const char *const *names,
                          struct error *err)
{
    const char *named = variable ? getenv(variable) : NULL;
    bool forced = named && *named;
    AUTO_STRV all = {0};

    for (size_t i = 0; names[i]; i++) {
        strv_add(&all, names[i]);
        if (forced && !text_equal(named, names[i]))
            continue;
        script->program = script_find_program(script, names[i], true);
        script->runtime = names[i];
        if (script->program)
            return 0;
    }
    AUTO_FREE char *listed = strv_join(&all, " or ");
    if (forced && !strv_has(&all, named))
        return FAIL(err, "%s is %.60s, and can be %s", variable, named, listed);
    return FAIL(err, "there is no %s on your PATH, outside of what a sandbox could have written",
                forced ? named : listed);
}

static void show_libraries(const struct script *script, struct jail_plan *plan)
{
    AUTO_FREE char *prefix = path_absolute(script->program, "../..");

    for (size_t i = 0; i < COUNT(by_marker); i++) {
        for (size_t part = 0; by_marker[i][part]; part++) {
            AUTO_FREE char *path = path_absolute(prefix, by_marker[i][part]);
            AUTO_FREE char *real = realpath(path, NULL);

            if (!real && part == 0)
                break;
            if (real && part > 0 && !path_below_any(real, &script->written))
                jail_plan_mount(plan, MOUNT_READ, path, real);
        }
    }
}

int script_show_runtime(const struct tier_launch *launch, struct error *err)
{
    AUTO_FREE char *runtimes = NULL;

    TRY(process_find_helper("runtimes", &runtimes, err));
    AUTO_FREE char *real = path_resolve(runtimes);
    jail_plan_mount(launch->plan, MOUNT_READ, SCRIPT_RUNTIMES, real);
    jail_plan_mount(launch->plan, MOUNT_READ, launch->script->program, NULL);
    show_libraries(launch->script, launch->plan);
    jail_plan_finish(launch->plan);
    return 0;
}

void script_set_command(struct spawn_request *request, struct strv *before)
{
    strv_add_words(before, strv_words(&request->argv) + (request->argv.count > 0));
    strv_free(&request->argv);
    request->argv = *before;
    *before = (struct strv){0};
}
