/* `key create`, `key ls` and `key revoke`. */
#include <sodium.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/serve.h"
#include "server/keys_file.h"

static int read_policy(const struct invocation *call, struct buf *text, struct error *err)
{
    const char *path = cli_value(call, "policy");

    if (!path)
        return 0;
    if (file_read(AT_FDCWD, path, POLICY_FILE_MAX, text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    return api_key_check_policy(path, text, err);
}

static int read_quotas(struct invocation *call, struct api_key *key, struct error *err)
{
    for (const struct key_quota *quota = key_quotas; quota < key_quotas + KEY_QUOTAS; quota++) {
        if (api_key_set_quota(key, quota, cli_value(call, quota->name), err) < 0) {
            error_wrap(err, "--%s", quota->name);
            return cli_usage_error(call, err);
        }
    }
    return 0;
}

static int read_workspace(const struct invocation *call, struct api_key *key, struct error *err)
{
    const char *path = cli_value(call, "workspace");
    struct stat st;

    if (path && (!(key->workspace = realpath(path, NULL)) || stat(key->workspace, &st) < 0))
        return FAIL_ERRNO(err, "--workspace %s", path);
    return path && !S_ISDIR(st.st_mode) ? FAIL(err, "--workspace %s: it is no directory", path) : 0;
}

static json_t *describe(const struct api_key *key)
{
    return json_pack("{sssosssosbsbsIsIsIsI}", "id", key->id, "label", json_report_text(key->label),
                     "created", units_iso_time(key->created).text, "workspace",
                     json_report_text(key->workspace), "oversees", key->oversees, "monitors",
                     key->monitors, "sandboxes", (json_int_t)key->sandboxes, "stored",
                     (json_int_t)key->stored, "rate", (json_int_t)key->rate, "lifetime_seconds",
                     (json_int_t)key->lifetime / 1000);
}

int key_create_command(struct invocation *call, struct error *err)
{
    AUTO_API_KEY key = {.oversees = cli_has(call, "oversee"), .monitors = cli_has(call, "monitor")};
    AUTO_FREE char *secret = NULL;
    AUTO_BUF policy = {0};

    if (call->names.count == 0) {
        error_set(err, 0, "key create needs a label");
        return cli_usage_error(call, err);
    }
    key.label = text_copy(call->names.items[0]);
    TRY(read_quotas(call, &key, err));
    TRY(read_policy(call, &policy, err));
    TRY(read_workspace(call, &key, err));
    if (sodium_init() < 0)
        return FAIL(err, "cannot start libsodium");
    if (cli_has(call, "keys")) {
        TRY(keys_file_add(cli_value(call, "keys"), &key, &policy, &secret, err));
    } else {
        TRY(state_open(&call->state, err));
        TRY(api_key_create(&call->state, &key, &policy, &secret, err));
    }
    AUTO_JSON *report = describe(&key);
    json_object_set_new(report, "key", json_string(secret));
    if (cli_has(call, "json"))
        json_print(report);
    else
        print_line("%s", secret);
    return 0;
}

int key_ls_command(struct invocation *call, struct error *err)
{
    AUTO_JSON *list = json_array();
    AUTO_STRV ids = {0};
    bool json = cli_has(call, "json");

    TRY(state_open(&call->state, err));
    api_keys_list(&call->state, &ids);
    if (!json && ids.count > 0)
        print_line("%-12s  %-20s  %-16s  %9s  %s", "ID", "LABEL", "CREATED", "SANDBOXES", "MAY");
    STRV_EACH (id, &ids) {
        AUTO_API_KEY key = {0};

        if (!api_key_read(&call->state, id, &key))
            continue;
        json_array_append_new(list, describe(&key));
        if (!json)
            print_line("%-12s  %-20s  %-16s  %9llu  run%s%s", id, key.label ? key.label : "",
                       units_age(key.created).text, (unsigned long long)key.sandboxes,
                       key.oversees ? ", oversee" : "", key.monitors ? ", monitor" : "");
    }
    if (json)
        json_print(list);
    else if (ids.count == 0)
        say("there is no key; to make one: berm key create LABEL");
    return 0;
}

int key_revoke_command(struct invocation *call, struct error *err)
{
    const char *wanted = strv_words(&call->names)[0];
    AUTO_STRV ids = {0};

    if (!wanted) {
        error_set(err, 0, "key revoke needs a label or an id");
        return cli_usage_error(call, err);
    }
    TRY(state_open(&call->state, err));
    api_keys_list(&call->state, &ids);
    STRV_EACH (id, &ids) {
        AUTO_API_KEY key = {0};

        if (!api_key_read(&call->state, id, &key) || !words_have(WORDS(id, key.label), wanted))
            continue;
        if (key.is_listed)
            return FAIL(err, "%s comes from the server's --keys; remove it from that file", wanted);
        TRY(api_key_revoke(&call->state, id, err));
        AUTO_JSON *report = describe(&key);
        if (cli_has(call, "json"))
            json_print(report);
        else
            say("revoked %s; the server ends its sandboxes", wanted);
        return 0;
    }
    error_set(err, 0, "no key has that label or id");
    return HINT(err, "`berm key ls` lists them");
}
