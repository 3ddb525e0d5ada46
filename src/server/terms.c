#include "server/terms.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "policy/egress.h"
#include "sandbox/hosted.h"

/* Below the operator's home, since no workspace can lie in the state directory. */
#define PLACES ".local/share/berm-serve"

#define RUN_SECONDS 600

/* berm itself obeys these. None gets into a sandbox unless the key's policy passes it. */
static const char *const for_berm[] = {"BERM_ACCEL",
                                       "BERM_KERNEL",
                                       "BERM_POOL",
                                       "BERM_BOOT",
                                       "BERM_POSTGRES_BIN",
                                       "http_proxy",
                                       "https_proxy",
                                       "all_proxy",
                                       "no_proxy",
                                       "HTTP_PROXY",
                                       "HTTPS_PROXY",
                                       "ALL_PROXY",
                                       "NO_PROXY",
                                       "SSL_CERT_FILE",
                                       "SSH_AUTH_SOCK",
                                       "AWS_ACCESS_KEY_ID",
                                       "AWS_SESSION_TOKEN",
                                       "OTEL_EXPORTER_OTLP_HEADERS",
                                       "XDG_RUNTIME_DIR",
                                       "DBUS_SESSION_BUS_ADDRESS",
                                       "ASAN_OPTIONS",
                                       "UBSAN_OPTIONS",
                                       NULL};

static int make_place(const struct terms *terms, const char *name, char **path, struct error *err)
{
    AUTO_FREE char *named =
        text_format("%s/" PLACES "/%s/%s", terms->server->state->home, terms->key.id, name);

    *path = realpath(named, NULL);
    if (*path)
        return 0;
    *path = path_resolve(named);
    AUTO_FD root = dir_open("/");
    AUTO_FD dir = dir_make(root, *path + 1, 0755);
    return dir < 0 ? FAIL_ERRNO(err, "cannot make %s", *path) : 0;
}

int terms_read(const struct server *server, const char *key, struct terms *terms, struct error *err)
{
    struct state state = *server->state;

    terms->server = server;
    if (!api_key_read(server->state, key, &terms->key))
        return HTTP_FAIL(err, 401, "the key has been revoked");
    TRY(make_place(terms, "home", &terms->home, err));
    if (terms->key.workspace)
        terms->project.workspace = text_copy(terms->key.workspace);
    else
        TRY(make_place(terms, "workspace", &terms->project.workspace, err));
    terms->project.cwd = text_copy("/");
    state.home = terms->home;
    AUTO_FREE char *policy = path_join(terms->key.dir, KEY_POLICY);
    return project_load_served_policy(&terms->project, &state, policy, NULL, err);
}

void terms_free(struct terms *terms)
{
    api_key_free(&terms->key);
    free(TAKE(terms->home));
    project_free(&terms->project);
}

bool terms_is_default_template(const char *template)
{
    return words_have(WORDS(TEMPLATE_DEFAULT, "code-interpreter-v1"), template);
}

/* `*layer` changes whenever the image does. */
static int find_image(const struct terms *terms, const char *template, char **name, char **layer,
                      struct error *err)
{
    const char *only = policy_word(&terms->project.policy, KEY_IMAGE);
    AUTO_IMAGE image = {0};

    text_replace(name, !terms_is_default_template(template) ? template : only ? only : HOSTED_NAME);
    if (text_equal(*name, HOSTED_NAME) && (!only || text_equal(only, *name)))
        return 0;
    if ((only && !text_equal(only, *name)) || image_check_name(*name, err) < 0 ||
        image_find(terms->server->state, *name, &image, err) < 0)
        return HTTP_FAIL(err, 404, "template '%.80s' not found", template);
    *layer = TAKE(image.layer);
    return 0;
}

int terms_find_image(const struct terms *terms, const char *template, char **image,
                     struct error *err)
{
    AUTO_FREE char *layer = NULL;

    return find_image(terms, template, image, &layer, err);
}

static uint64_t tier_number(const char *name)
{
    const char *const *names = policy_keys[KEY_TIER].choices;
    uint64_t number = 0;

    while (names[number] && !text_equal(names[number], name))
        number++;
    return number;
}

int terms_check_tier(const struct terms *terms, const char *tier, struct error *err)
{
    if (!policy_is_looser(KEY_TIER, tier_number(tier), tier_number(terms->server->tier)))
        return 0;
    return HTTP_FAIL(err, 409, "it was made in the %s tier, and this server starts none below %s",
                     tier, terms->server->tier);
}

int terms_spell(const struct terms *terms, const char *template, struct strv *flags, char **pool,
                struct error *err)
{
    const struct policy *policy = &terms->project.policy;
    uint64_t tier = policy_number(policy, KEY_TIER);
    AUTO_FREE char *image = NULL;
    AUTO_FREE char *layer = NULL;

    TRY(find_image(terms, template, &image, &layer, err));
    strv_add_words(flags, WORDS("--workspace", terms->project.workspace, "--idle", "none"));
    strv_add_words(flags, WORDS("--image", image));
    /* Beyond the last tenant, `create` refuses, unless there are no ids to keep apart anyway. */
    if (text_equal(image, HOSTED_NAME) &&
        (terms->key.number <= IDS_TENANTS_MAX || ids_find_ranges(&(struct id_map){0})))
        strv_printf(flags, "--tenant=%u", terms->key.number);
    if (tier == TIER_PROCESS || policy_is_looser(KEY_TIER, tier, tier_number(terms->server->tier)))
        strv_add_words(flags, WORDS("--tier", terms->server->tier));
    /* A warm one would use its time up before anyone has it. */
    if (terms->server->pool == 0 || policy_number(policy, KEY_TIME) > 0)
        return 0;
    AUTO_JSON *all = json_pack("[oos?]", policy_to_json(policy), json_store_list(flags), layer);
    AUTO_FREE char *text = json_dumps(all, JSON_COMPACT);
    *pool = text ? state_key(text) : NULL;
    return 0;
}

static void make_env(const struct terms *terms, struct strv *env)
{
    const struct policy *policy = &terms->project.policy;
    AUTO_STRV names = {0};

    strv_add_words(&names, for_berm);
    strv_merge(&names, policy_list(policy, KEY_ENV_PASS));
    STRV_EACH (entry, policy_list(policy, KEY_SECRETS)) {
        AUTO_SECRET secret = {0};

        if (secret_parse_entry(entry, &secret, &(struct error){0}) == 0 && secret.variable)
            strv_add(&names, secret.variable);
    }
    AUTO_STRV own = {0};
    strv_add_words(&own, WORDS(SYSTEM_PATH_VARIABLE, "LANG=C.UTF-8"));
    strv_printf(&own, "HOME=%s", terms->home);
    strv_printf(&own, "XDG_CONFIG_HOME=%s/.config", terms->home);
    strv_printf(&own, "BERM_HOME=%s", terms->server->state->path);
    strv_printf(&own, SERVED_VARIABLE "=%s/" KEY_POLICY, terms->key.dir);
    for (char **entry = environ; *entry; entry++)
        if (strchr(*entry, '=') && policy_names_variable(strv_words(&names), *entry))
            strv_set_variable(env, *entry);
    STRV_EACH (entry, &own)
        strv_set_variable(env, entry);
}

int terms_run(const struct terms *terms, const struct lease *lease, int lock,
              const char *const *words, struct error *err)
{
    AUTO_FD complaint = memfd_create("errors", MFD_CLOEXEC);
    AUTO_FREE char *narrowing =
        text_format(NARROWING_VARIABLE "=%s", lease->narrowing ? lease->narrowing : "");
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};
    pid_t pid;

    if (complaint < 0)
        return FAIL_ERRNO(err, "cannot run berm");
    strv_add(&argv, terms->server->berm);
    strv_add_words(&argv, words);
    make_env(terms, &env);
    strv_set_variable(&env, narrowing);
    TRY(process_start(
        &(struct program){strv_words(&argv), strv_words(&env), "/", {lock, -1, complaint}}, &pid,
        err));
    int status = process_wait(pid);
    if (status != 0)
        process_complaint(words[0], complaint, err);
    return status;
}

int terms_capture(const struct server *server, const char *key, const char *const *words,
                  struct buf *output, struct error *err)
{
    AUTO_TERMS terms = {0};
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};

    TRY(terms_read(server, key, &terms, err));
    strv_add(&argv, server->berm);
    strv_add_words(&argv, words);
    make_env(&terms, &env);
    return process_capture((struct program){strv_words(&argv), strv_words(&env), "/",
                                            .seconds = RUN_SECONDS,
                                            .output_max = SERVER_REPORT_MAX},
                           NULL, output, err);
}
