/* A WebAssembly module, on wasmer or on Node's WASI. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "tiers/script.h"

#define CHOICE "BERM_WASM_RUNTIME"

#define SECTION_IMPORTS 2
#define SECTIONS_MAX 64 /* before that one */
#define IMPORTS_MAX MIB

/* As runtimes/wasi.cjs expects it. */
#define VARIABLE_PREFIX "MODULE_"

/* Wasmer or its loader would obey these, so they reach the module by its command line. */
static const char *const obeyed_by_wasmer[] = {"ADDR",     "GLIBC_*", "LD_*",   "LOG_*",
                                               "MALLOC_*", "RAYON_*", "RUST_*", "TOKIO_*",
                                               "WASMER_*", NULL};

/*
 * Wasmer's start directory is a copy in memory, where changes are lost without an error, and it
 * cannot open a file on a read-only mount. So a module with files gets it only on request.
 */
static int choose_runtime(struct script *script, struct error *err)
{
    static const char *const order[] = {"wasmer", "node", NULL};
    bool needs_node = script->uses_files && !*(getenv(CHOICE) ?: "");

    if (script_choose_runtime(script, CHOICE, order + needs_node, err) == 0)
        return 0;
    error_hint(err, "to install Node.js: sudo apt install nodejs");
    if (!needs_node)
        return HINT(err, "to install wasmer: " SCRIPT_CONDA " wasmer, with DIR/bin on your PATH");
    error_wrap(err, "%s works with files, which needs Node.js", script->path);
    return HINT(err, "or, if absolute paths and no --read will do: " CHOICE "=wasmer");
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

/* Returns the section's id, and moves `at` to its content. */
static int read_section_header(int file, off_t *at, uint32_t *size)
{
    unsigned char header[6];
    ssize_t got = pread(file, header, sizeof(header), *at);

    *size = 0;
    for (ssize_t i = 1; i < got; i++) {
        *size |= (header[i] & 0x7fU) << (7 * (i - 1));
        if (!(header[i] & 0x80)) {
            *at += i + 1;
            return header[0];
        }
    }
    return -1;
}

/* This only chooses a runtime, which then validates the module. In doubt it uses files. */
static bool imports_file_calls(int file, off_t at)
{
    AUTO_BUF imports = {0};
    uint32_t size = 0;
    int id = 0;

    for (int i = 0; i < SECTIONS_MAX && id >= 0 && id < SECTION_IMPORTS; i++) {
        at += size;
        id = read_section_header(file, &at, &size);
    }
    if (id != SECTION_IMPORTS)
        return id == 0;
    if (size > IMPORTS_MAX || pread(file, buf_reserve(&imports, size), size, at) != size)
        return true;
    return memmem(imports.data, size, "path_", strlen("path_")) ||
           memmem(imports.data, size, "fd_readdir", strlen("fd_readdir"));
}

/* Wasmer would take anything else for a package, and look for what that depends on. */
static int examine_module(struct script *script, struct error *err)
{
    static const char magic[] = {0, 'a', 's', 'm'};
    static const char version[] = {1, 0, 0, 0};
    AUTO_FD file = script_open(script, err);
    char head[sizeof(magic) + sizeof(version)];

    TRY(file);
    if (read(file, head, sizeof(head)) != sizeof(head) || memcmp(head, magic, sizeof(magic)) != 0)
        return FAIL(err, "%s is not a WebAssembly module", script->path);
    if (memcmp(head + sizeof(magic), version, sizeof(version)) != 0) {
        error_set(err, 0, "%s is a component, or of an unknown version of WebAssembly",
                  script->path);
        return HINT(err, "build it for wasm32-wasip1");
    }
    script->uses_files = imports_file_calls(file, sizeof(head));
    return 0;
}

static int prepare(const struct tier_launch *launch, struct error *err)
{
    struct script *script = launch->script;

    TRY(examine_module(script, err));
    TRY(choose_runtime(script, err));
    if (script->uses_files && text_equal(script->runtime, "wasmer"))
        say("wasmer can lose changes made by relative paths, and cannot open read-only grants");
    return script_show_runtime(launch, err);
}

/* Wasmer refuses one volume within another. */
static bool is_outermost(const struct strv *dirs, const char *dir)
{
    STRV_EACH (other, dirs)
        if (other != dir && path_below(dir, other))
            return false;
    return true;
}

static int add_volume(struct strv *words, const char *dir, const char *inside, struct error *err)
{
    if (strchr(dir, ':'))
        return FAIL(err, "wasmer cannot be given %s, which has a colon in it", dir);
    strv_printf(words, "--volume=%s:%s", dir, inside);
    return 0;
}

/* Without --net and --http-client, it gives the module no network. */
static int run_on_wasmer(const struct script *script, const struct spawn_request *request,
                         struct strv *words, struct strv *env, struct error *err)
{
    strv_add_words(words, WORDS("run", "--quiet", "--disable-cache", "--wasmer-dir=/tmp/.wasmer",
                                "--cache-dir=/tmp/.wasmer", "--forward-host-env"));
    if (script->uses_files) {
        STRV_EACH (dir, &script->dirs)
            if (is_outermost(&script->dirs, dir))
                TRY(add_volume(words, dir, dir, err));
        TRY(add_volume(words, request->dir, "/", err));
    }
    /* It does not start without one. */
    strv_add(env, "HOME=/tmp");
    STRV_EACH (entry, &request->env) {
        if (policy_names_variable(obeyed_by_wasmer, entry))
            strv_printf(words, "--env=%s", entry);
        else
            strv_set_variable(env, entry);
    }
    strv_add_words(words, WORDS(script->path, "--"));
    return 0;
}

static void run_on_node(const struct script *script, const struct spawn_request *request,
                        struct strv *words, struct strv *env)
{
    strv_add_words(words, WORDS("--no-warnings", SCRIPT_RUNTIMES "/wasi.cjs"));
    strv_add_words(words, strv_words(&script->dirs));
    strv_add_words(words, WORDS("--", script->path));
    STRV_EACH (entry, &request->env)
        strv_printf(env, VARIABLE_PREFIX "%s", entry);
}

static int rewrite(const struct tier_launch *launch, struct spawn_request *request,
                   struct error *err)
{
    const struct script *script = launch->script;
    AUTO_STRV words = {0};
    AUTO_STRV env = {0};

    strv_add(&words, script->program);
    if (text_equal(script->runtime, "wasmer"))
        TRY(run_on_wasmer(script, request, &words, &env, err));
    else
        run_on_node(script, request, &words, &env);
    script_set_command(request, &words);
    strv_free(&request->env);
    strv_add_words(&request->env, strv_words(&env));
    return 0;
}

const struct tier wasm_tier = {
    TIER_KIND_SCRIPT,   .probe = probe,     .objection = script_objection,
    .prepare = prepare, .rewrite = rewrite, .start = tier_start_jail};
