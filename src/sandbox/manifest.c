#include "sandbox/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/manifest_entries.h"
#include "sandbox/outfit.h"

/* They differ between two runs that are the same. TZ has an entry of its own. */
static const char *const passed_over[] = {"BERM_SANDBOX", "BERM_ATTEMPT", "TERM",
                                          "COLORTERM",    "TERM_PROGRAM", "COLUMNS",
                                          "LINES",        "TZ",           NULL};
static const char *const of_locale[] = {"LANG",     "LANGUAGE",    "LC_ALL",      "LC_COLLATE",
                                        "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC",
                                        "LC_TIME",  NULL};

/* Any other value could be a credential, whatever its name, unless it is one of `harmless`. */
static const char *const in_clear[] = {"PATH",    "HOME",     "PWD",       "SHELL",       "USER",
                                       "LOGNAME", "NODE_ENV", "JAVA_HOME", "VIRTUAL_ENV", NULL};
static const char *const harmless[] = {"", "0", "1", "true", "false", "(placeholder)", NULL};

static void add_variables(const struct sandbox *sandbox, const struct session *session,
                          json_t *manifest)
{
    STRV_EACH (entry, &session->env) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));
        bool is_locale = words_have(of_locale, name);

        if (!strchr(entry, '=') || words_have(passed_over, name))
            continue;
        AUTO_FREE char *value = entries_normalise(sandbox, strchr(entry, '=') + 1);
        entries_set(json_object_get(manifest, is_locale ? "locale" : "variables"), name,
                    is_locale || words_have(in_clear, name) || words_have(harmless, value)
                        ? text_copy(value)
                        : entries_hash_text(value));
    }
}

static char *time_zone(const struct sandbox *sandbox, const struct session *session)
{
    const char *chosen = entries_variable(session, "TZ");
    AUTO_FREE char *file = realpath("/etc/localtime", NULL);
    const char *name = file ? strstr(file, "/zoneinfo/") : NULL;
    AUTO_FD root = dir_open("/");

    if (chosen || sandbox->image)
        return text_copy(chosen ?: "the image's");
    if (name || !file)
        return text_copy(name ? name + strlen("/zoneinfo/") : "UTC");
    return entries_describe_file(sandbox->state, root, file + 1, NULL);
}

/* People put tokens on command lines, so only the program's name is in clear. */
static char *describe_command(const struct sandbox *sandbox)
{
    AUTO_BUF all = {0};

    STRV_EACH (word, &sandbox->command) {
        AUTO_FREE char *normal = entries_normalise(sandbox, word);

        buf_printf(&all, "%zu:%s", strlen(normal), normal);
    }
    AUTO_FREE char *hash = entries_hash_text(buf_text(&all));
    return text_format("%.200s %s", path_name(strv_words(&sandbox->command)[0] ?: ""), hash);
}

static int add_run(const struct sandbox *sandbox, const struct session *session, json_t *run,
                   struct error *err)
{
    AUTO_IMAGE image = {0};

    entries_set(run, "berm", text_copy(BERM_VERSION));
    entries_set(run, "tier", text_copy(sandbox->tier ?: ""));
    entries_set(run, "command", describe_command(sandbox));
    entries_set(run, "time zone", time_zone(sandbox, session));
    if (!sandbox->image)
        return 0;
    TRY(outfit_read_image(sandbox, &image, err));
    entries_set(run, "image",
                image.digest ? text_copy(image.digest) : text_format("layer %s", image.layer));
    return 0;
}

/* Other entries cover the first three. The rest say who is told of a run, not what it may do. */
static bool is_pinned(const struct policy *policy, enum key_id id)
{
    static const enum key_id left_out[] = {KEY_TIER,  KEY_IMAGE,   KEY_ENV_SET, KEY_RETAIN,
                                           KEY_SINKS, KEY_DESKTOP, KEY_WEBHOOKS};

    for (size_t i = 0; i < COUNT(left_out); i++)
        if (id == left_out[i])
            return false;
    /* Unless they were asked for, these follow the host's size. */
    return policy->chosen[id] || (id != KEY_MEMORY && id != KEY_DISK && id != KEY_PROCESSES);
}

static char *describe_item(const struct sandbox *sandbox, enum key_id id, const char *item)
{
    AUTO_FREE char *normal = entries_normalise(sandbox, item);
    int name_len = (int)strcspn(normal, "=");
    const char *value = normal + name_len + (normal[name_len] != '\0');

    if (policy_keys[id].type == TYPE_SERVERS) {
        AUTO_FREE char *hash = entries_hash_text(value);

        return text_format("%.*s %s", name_len, normal, hash);
    }
    if (policy_keys[id].type != TYPE_SECRETS)
        return TAKE(normal);
    /* Where its value comes from makes no difference inside, and a command may hold a token. */
    AUTO_JSON *secret = json_loads(value, 0, NULL);
    AUTO_FREE char *hosts = json_dumps(json_object_get(secret, "hosts"), JSON_ENCODE_ANY);
    return text_format("%.*s for %s", name_len, normal, hosts ?: "");
}

static void add_policy(const struct sandbox *sandbox, const struct policy *policy, json_t *section)
{
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];
        AUTO_STRV items = {0};

        if (!is_pinned(policy, id))
            continue;
        if (!key_is_list(key))
            entries_set(section, key->name,
                        text_copy(policy_format_number(id, policy_number(policy, id)).text));
        STRV_EACH (item, policy_list(policy, id))
            strv_add_owned(&items, describe_item(sandbox, id, item));
        strv_sort(&items);
        if (items.count > 0)
            json_object_set_new(section, key->name, json_report_list(&items));
    }
}

int manifest_take(const struct sandbox *sandbox, const struct project *project,
                  const struct session *session, const char *const *cassettes, json_t **manifest,
                  struct error *err)
{
    AUTO_JSON *made = json_pack("{sis{}s{}s{}s{}s{}s{}}", "version", MANIFEST_VERSION, "run",
                                "policy", "workspace", "dirty", "variables", "locale");

    TRY(add_run(sandbox, session, json_object_get(made, "run"), err));
    add_policy(sandbox, &project->policy, json_object_get(made, "policy"));
    add_variables(sandbox, session, made);
    if (entries_of_workspace(sandbox, cassettes, made, err) < 0)
        return WRAP(err, "cannot list the workspace's files for the manifest");
    *manifest = TAKE(made);
    return 0;
}
