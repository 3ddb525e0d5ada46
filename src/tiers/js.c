/* A script in QuickJS, or in a bare V8 context under Node. TypeScript always takes the second. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "tiers/script.h"

#define CHOICE "BERM_JS_RUNTIME"

/* As runtimes/typescript.cjs expects it. */
#define COMPILER "/.typescript.cjs"

static int choose_runtime(struct script *script, struct error *err)
{
    static const char *const order[] = {"qjs", "node", NULL};

    if (script_choose_runtime(script, CHOICE, order, err) == 0)
        return 0;
    error_hint(err, "to install Node.js: sudo apt install nodejs");
    return HINT(err, "to install QuickJS: " SCRIPT_CONDA " quickjs, with DIR/bin on your PATH");
}

static int probe(const char *state, char **found, struct error *err)
{
    AUTO(script_free) struct script script = {0};
    AUTO_FREE char *runtimes = NULL;

    (void)state;
    TRY(process_find_helper("runtimes", &runtimes, err));
    TRY(choose_runtime(&script, err));
    *found = TAKE(script.program);
    return 0;
}

static const char *objection(const struct policy *policy, enum key_id id)
{
    bool given = policy_list(policy, id)->count > 0;

    if (given && (id == KEY_READ || id == KEY_WRITE))
        return "a script has no files";
    if (given && (id == KEY_ENV_PASS || id == KEY_ENV_SET))
        return "a script has no environment";
    return script_objection(policy, id);
}

/* The engines would report these as a stray character on the first line. */
static int check_text(const struct script *script, struct error *err)
{
    AUTO_FD file = script_open(script, err);
    char head[4] = {1, 1, 1, 1};

    TRY(file);
    if (read(file, head, sizeof(head)) < 0)
        return FAIL_ERRNO(err, "cannot read %s", script->path);
    if (memcmp(head, "\0asm", sizeof(head)) == 0)
        return FAIL(err, "%s is a WebAssembly module; use --tier wasm", script->path);
    if (memchr(head, 0, sizeof(head)) || head[0] == '\xff' || head[0] == '\xfe' || head[0] == 0x7f)
        return FAIL(err, "%s is not text in UTF-8", script->path);
    return 0;
}

/* Whether Node can do without the compiler shows only once it runs. */
static int prepare_for_typescript(const struct tier_launch *launch, struct error *err)
{
    static const char *const node[] = {"node", NULL};
    AUTO_FREE char *tsc = script_find_program(launch->script, "tsc", false);
    AUTO_FREE char *library = tsc ? path_absolute(tsc, "../../lib/typescript.js") : NULL;

    if (script_choose_runtime(launch->script, NULL, node, err) < 0) {
        error_wrap(err, "TypeScript needs Node.js");
        return HINT(err, "to install it: sudo apt install nodejs node-typescript");
    }
    if (library)
        jail_plan_mount(launch->plan, MOUNT_READ, COMPILER, library)->optional = true;
    return 0;
}

static bool is_typescript(const char *path)
{
    return text_ends(path, ".ts") || text_ends(path, ".mts") || text_ends(path, ".cts");
}

static int prepare(const struct tier_launch *launch, struct error *err)
{
    struct script *script = launch->script;

    TRY(check_text(script, err));
    TRY(is_typescript(script->path) ? prepare_for_typescript(launch, err)
                                    : choose_runtime(script, err));
    return script_show_runtime(launch, err);
}

static void run_on_node(const struct tier_launch *launch, struct strv *words)
{
    unsigned long long memory = policy_number(launch->policy, KEY_MEMORY) / MIB;

    /* An object of Node's that did reach the script could then neither compile nor be altered. */
    strv_add_words(words, WORDS("--no-warnings", "--disallow-code-generation-from-strings",
                                "--frozen-intrinsics"));
    /* V8 aborts at its own limit, so berm's must come first. */
    if (memory > 0)
        strv_printf(words, "--max-old-space-size=%llu", 2 * memory);
    strv_add_words(words, WORDS(SCRIPT_RUNTIMES "/v8.cjs",
                                is_typescript(launch->script->path) ? "typescript" : "javascript"));
}

static int rewrite(const struct tier_launch *launch, struct spawn_request *request,
                   struct error *err)
{
    const struct script *script = launch->script;
    AUTO_STRV words = {0};

    (void)err;
    strv_add(&words, script->program);
    if (text_equal(script->runtime, "qjs"))
        strv_add(&words, SCRIPT_RUNTIMES "/quickjs.mjs");
    else
        run_on_node(launch, &words);
    strv_add(&words, script->path);
    script_set_command(request, &words);
    strv_free(&request->env);
    text_replace(&request->dir, "/tmp");
    return 0;
}

const struct tier js_tier = {TIER_KIND_SCRIPT,   .probe = probe,     .objection = objection,
                             .prepare = prepare, .rewrite = rewrite, .start = tier_start_jail};
