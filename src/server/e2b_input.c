/* What a client asks for, checked. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "sandbox/presets.h"
#include "server/e2b.h"

/* For metadata and for variables, with their names. */
#define PAIRS_MAX 1024
#define PAIRS_SIZE_MAX (96 * KIB)

#define TARGETS_MAX 256
#define ALL_TRAFFIC "0.0.0.0/0"

static json_t *given(const json_t *body, const char *key)
{
    json_t *value = json_object_get(body, key);

    return json_is_null(value) ? NULL : value;
}

int e2b_read_switch(const json_t *body, const char *key, bool *value, struct error *err)
{
    const json_t *found = given(body, key);

    if (found && !json_is_boolean(found))
        return HTTP_FAIL(err, 400, "%s must be true or false", key);
    *value = found ? json_is_true(found) : *value;
    return 0;
}

static int out_of_range(const char *key, int64_t least, int64_t most, struct error *err)
{
    return HTTP_FAIL(err, 400, "%s must be a whole number from %lld to %lld", key, (long long)least,
                     (long long)most);
}

int e2b_read_number(const json_t *body, const char *key, int64_t least, int64_t most,
                    int64_t *value, struct error *err)
{
    const json_t *found = given(body, key);
    int64_t number = json_integer_value(found);

    if (found && (!json_is_integer(found) || number < least || number > most))
        return out_of_range(key, least, most, err);
    *value = found ? number : *value;
    return 0;
}

int e2b_query_number(const struct call *call, const char *key, int64_t least, int64_t most,
                     int64_t *value, struct error *err)
{
    AUTO_FREE char *text = http_query(call->http, key);
    char *end = NULL;

    if (!text)
        return 0;
    *value = strtoll(text, &end, 10);
    return *end || !*text || *value < least || *value > most ? out_of_range(key, least, most, err)
                                                             : 0;
}

int e2b_read_timeout(const struct call *call, const json_t *body, const char *key, int64_t usual,
                     int64_t *timeout, struct error *err)
{
    int64_t longest = (int64_t)call->key.lifetime / 1000;
    int64_t seconds = LESSER(usual, longest);

    TRY(e2b_read_number(body, key, 0, INT32_MAX, &seconds, err));
    if (seconds > longest)
        return HTTP_FAIL(err, 400, "Timeout cannot be greater than %s, the limit of this key",
                         units_format(UNIT_MILLISECONDS, call->key.lifetime).text);
    *timeout = seconds * NS_PER_SECOND;
    return 0;
}

static int read_pairs(const json_t *body, const char *key, bool are_variables, json_t **pairs,
                      struct error *err)
{
    json_t *object = given(body, key);
    const char *name;
    json_t *value;
    size_t size = 0;

    if (object && !json_is_object(object))
        return HTTP_FAIL(err, 400, "%s must be an object of strings", key);
    json_object_foreach (object, name, value) {
        if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
            return HTTP_FAIL(err, 400, "%s: the value of \"%.60s\" must be a string", key, name);
        if (are_variables && (!*name || strchr(name, '=')))
            return HTTP_FAIL(err, 400, "%s: \"%.60s\" cannot be a variable's name", key, name);
        size += strlen(name) + json_string_length(value);
    }
    if (size > PAIRS_SIZE_MAX || json_object_size(object) > PAIRS_MAX)
        return HTTP_FAIL(err, 400, "%s may have %d entries and %s", key, PAIRS_MAX,
                         units_format(UNIT_BYTES, PAIRS_SIZE_MAX).text);
    *pairs = object ? json_incref(object) : json_object();
    return 0;
}

/* Passing over one of these would leave the client with less than it believes it has. */
static int refuse_absent(const json_t *body, const char *const *keys, struct error *err)
{
    for (; *keys; keys++) {
        const json_t *value = given(body, *keys);

        if (json_object_size(value) + json_array_size(value) + json_string_length(value) > 0)
            return HTTP_FAIL(err, 501, "berm does not implement %s", *keys);
    }
    return 0;
}

/* Only a host or a range, and none of the rest of a rule's grammar. */
static int read_target(const json_t *entry, const char *list, struct rule *rule, struct error *err)
{
    const char *text = json_string_value(entry);
    struct address address;

    if (!text || !*text || strlen(text) > HOST_NAME_LIMIT ||
        text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_*:/")])
        return HTTP_FAIL(err, 400, "%s takes names, addresses and CIDR blocks", list);
    AUTO_FREE char *base = text_slice(text, strcspn(text, "/"));
    AUTO_FREE char *spelt = text_equal(text, ALL_TRAFFIC) ? text_copy("*")
                            : strchr(base, ':') && address_parse(base, &address)
                                ? text_format("[%s]%s", base, text + strlen(base))
                                : text_copy(text);
    if (rule_parse(spelt, rule, err) < 0 || rule->ports.count > 0 || rule_sees_requests(rule))
        return HTTP_FAIL(err, 400, "%s: %s is no name, address or CIDR block", list, text);
    return 0;
}

static bool is_everything(const struct rule *rule)
{
    return rule->target == TARGET_BELOW && !*rule->host.name;
}

static bool covers(const struct rule *wide, const struct rule *narrow)
{
    if (narrow->target == TARGET_BELOW)
        return wide->target == TARGET_BELOW && (text_equal(wide->host.name, narrow->host.name) ||
                                                rule_has_host(wide, &narrow->host));
    return rule_has_host(wide, &narrow->host) &&
           (narrow->target == TARGET_HOST ||
            (wide->host.is_address && wide->range.bits <= narrow->range.bits));
}

static int check_allowed(const struct terms *terms, const struct rules *wanted, struct error *err)
{
    struct state state = *terms->server->state;
    AUTO_FREE char *config = text_format("%s/.config/berm", terms->home);
    AUTO_REGISTRIES registries = {0};
    AUTO_EGRESS egress = {0};

    state.home = terms->home;
    state.config_dir = config;
    TRY(presets_make_egress(&state, &terms->project, &egress, &registries, err));
    FOR_EACH (target, wanted) {
        bool found = is_everything(target) || egress.asks_unlisted;

        for (enum rule_list list = LIST_ALLOW; list <= LIST_ASK; list++)
            FOR_EACH (rule, &egress.lists[list])
                found |= !rule->if_allowed && covers(rule, target);
        if (!found)
            return HTTP_FAIL(err, 403, "allowOut: the policy of this key does not allow %s",
                             target->text);
    }
    return 0;
}

static int read_targets(const json_t *network, const char *list, struct rules *rules,
                        struct error *err)
{
    json_t *entries = given(network, list);
    json_t *entry;
    size_t index;

    if (entries && (!json_is_array(entries) || json_array_size(entries) > TARGETS_MAX))
        return HTTP_FAIL(err, 400, "%s must be a list of at most %d", list, TARGETS_MAX);
    json_array_foreach (entries, index, entry)
        TRY(read_target(entry, list, APPEND(rules), err));
    return 0;
}

int e2b_read_network(const struct terms *terms, json_t *network, json_t *internet,
                     struct lease *lease, struct error *err)
{
    AUTO(rules_free) struct rules allowed = {0};
    AUTO(rules_free) struct rules denied = {0};
    AUTO_STRV words = {0};
    bool closed = json_is_false(internet);

    if (internet && !json_is_null(internet) && !json_is_boolean(internet))
        return HTTP_FAIL(err, 400, "allow_internet_access must be true or false");
    TRY(refuse_absent(network, WORDS("rules", "egressProxy", "maskRequestHost", "httpsPorts"),
                      err));
    TRY(read_targets(network, "allowOut", &allowed, err));
    TRY(read_targets(network, "denyOut", &denied, err));
    if (closed)
        strv_add(&words, "-*");
    FOR_EACH (rule, &denied) {
        if (!rule->host.is_address && !is_everything(rule))
            return HTTP_FAIL(err, 400, "denyOut takes addresses and CIDR blocks, and %s is a name",
                             rule->text);
        closed |= is_everything(rule);
        strv_printf(&words, "-%s", rule->text);
    }
    FOR_EACH (rule, &allowed) {
        if (!closed && !rule->host.is_address && !is_everything(rule))
            return HTTP_FAIL(err, 400, "with names in allowOut, denyOut must have ALL_TRAFFIC");
        strv_printf(&words, "+%s", rule->text);
    }
    if (allowed.count > 0)
        TRY(check_allowed(terms, &allowed, err));
    free(lease->narrowing);
    lease->narrowing = words.count > 0 ? strv_join(&words, " ") : NULL;
    json_t *kept = json_pack("{sO*sO*sO*sO*}", "allowOut", given(network, "allowOut"), "denyOut",
                             given(network, "denyOut"), "allowPublicTraffic",
                             given(lease->network, "allowPublicTraffic"), "allowInternetAccess",
                             json_is_boolean(internet) ? internet : NULL);
    json_decref(lease->network);
    lease->network = kept;
    return 0;
}

int e2b_read_wishes(const struct terms *terms, json_t *body, struct lease *lease, struct error *err)
{
    json_t *network = given(body, "network");
    json_t *resume = given(body, "autoResume");
    bool keeps_memory = true;
    bool is_public = true;

    if ((network && !json_is_object(network)) || (resume && !json_is_object(resume)))
        return HTTP_FAIL(err, 400, "network and autoResume must be objects");
    TRY(refuse_absent(body, WORDS("volumeMounts", "iam", "mcp"), err));
    TRY(read_pairs(body, "metadata", false, &lease->metadata, err));
    TRY(read_pairs(body, "envVars", true, &lease->env, err));
    TRY(e2b_read_switch(body, "autoPause", &lease->auto_pause, err));
    TRY(e2b_read_switch(body, "autoPauseMemory", &keeps_memory, err));
    TRY(e2b_read_switch(resume, "enabled", &lease->auto_resume, err));
    TRY(e2b_read_switch(network, "allowPublicTraffic", &is_public, err));
    if (lease->auto_resume && !keeps_memory)
        return HTTP_FAIL(err, 400, "autoResume needs autoPauseMemory");
    lease->pause_stops = !keeps_memory;
    lease->network = json_pack("{sO*}", "allowPublicTraffic", given(network, "allowPublicTraffic"));
    return e2b_read_network(terms, network, json_object_get(body, "allow_internet_access"), lease,
                            err);
}
