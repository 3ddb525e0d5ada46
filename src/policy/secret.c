#include "policy/secret.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define TTL_MIN_MS 1000

const char *const secret_keys[] = {"from",   "env",        "file",   "command", "ttl",
                                   "revoke", "hosts",      "header", "query",   "basic",
                                   "sigv4",  "path_token", NULL};

static const char *const place_keys[] = {
    [PLACE_HEADER] = "header", [PLACE_QUERY] = "query",           [PLACE_BASIC] = "basic",
    [PLACE_SIGV4] = "sigv4",   [PLACE_PATH_TOKEN] = "path_token",
};

static int read_text(json_t *mapping, const char *key, char **text, struct error *err)
{
    json_t *value = json_object_get(mapping, key);

    if (value && json_string_length(value) == 0)
        return FAIL(err, "%s takes one value", key);
    if (value)
        text_replace(text, json_string_value(value));
    return 0;
}

static int read_words(json_t *mapping, const char *key, struct strv *words, struct error *err)
{
    json_t *list = json_object_get(mapping, key);
    size_t index;
    json_t *word;

    json_array_foreach (list, index, word)
        if (json_is_string(word))
            strv_add(words, json_string_value(word));
    if (list && (words->count == 0 || words->count != json_array_size(list)))
        return FAIL(err, "%s takes a list of words, since no shell runs it: [gh, auth, token]",
                    key);
    return 0;
}

static int read_source(json_t *mapping, struct secret *secret, struct error *err)
{
    json_t *from = json_object_get(mapping, "from");
    AUTO_JSON *all = json_copy(mapping);
    AUTO_FREE char *ttl = NULL;

    if (json_is_object(from)) {
        TRY(json_check_keys(from, WORDS("env", "file", "command", "ttl", "revoke"), err));
        json_object_update(all, from);
    } else if (from && text_equal(json_string_value(from), "env")) {
        secret->variable = text_copy(secret->name);
    } else if (from && !(json_is_string(from) && json_object_get(all, json_string_value(from)))) {
        return FAIL(err, "from is env, {file: PATH} or {command: [WORDS]}");
    }
    TRY(read_text(all, "env", &secret->variable, err));
    TRY(read_text(all, "file", &secret->file, err));
    TRY(read_words(all, "command", &secret->command, err));
    TRY(read_words(all, "revoke", &secret->revoke, err));
    TRY(read_text(all, "ttl", &ttl, err));
    if (ttl)
        TRY(units_parse(UNIT_MILLISECONDS, ttl, &secret->ttl, err));
    int sources = !!secret->variable + !!secret->file + (secret->command.count > 0);
    if (sources > 1)
        return FAIL(err, "it can come from only one of env, file and command");
    if (sources == 0)
        secret->variable = text_copy(secret->name);
    if (ttl && (secret->ttl < TTL_MIN_MS || secret->variable))
        return FAIL(err, "ttl is at least a second, and is for a file or a command");
    return 0;
}

static int read_hosts(json_t *mapping, struct secret *secret, struct error *err)
{
    json_t *hosts = json_object_get(mapping, "hosts");

    for (size_t i = 0; i < GREATER(json_array_size(hosts), 1); i++) {
        const char *text =
            json_string_value(json_is_array(hosts) ? json_array_get(hosts, i) : hosts);

        if (!text)
            return FAIL(err, "it needs the hosts that may get it: hosts: [api.example.com]");
        TRY(rules_add(&secret->hosts, text, NULL, err));
        const struct rule *rule = &secret->hosts.items[i];
        TRY(rule_check_narrow(rule, err));
        if (rule_names_method(rule) || rule->target == TARGET_RANGE || strchr(rule->text, '='))
            return FAIL(err, "\"%.60s\" is more than a host with its port and path", text);
    }
    return 0;
}

static int check_field(const struct secret *secret, struct error *err)
{
    /* The gateway writes these itself, or servers repeat them in logs and answers. */
    static const char *const unfit[] = {"host",       "content-length", "transfer-encoding",
                                        "connection", "upgrade",        "te"};
    static const char token[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~";
    bool fit = secret->place != PLACE_HEADER || !secret->field[strspn(secret->field, token)];

    for (size_t i = 0; i < COUNT(unfit) && secret->place == PLACE_HEADER; i++)
        fit = fit && strcasecmp(secret->field, unfit[i]) != 0;
    if (!fit || (secret->place == PLACE_BASIC && strchr(secret->field, ':')))
        return FAIL(err, "%s cannot be \"%.40s\"", place_keys[secret->place], secret->field);
    return 0;
}

static int read_place(json_t *mapping, struct secret *secret, struct error *err)
{
    for (enum secret_place place = PLACE_HEADER; place < COUNT(place_keys); place++) {
        bool chosen = json_object_get(mapping, place_keys[place]);

        if (place < PLACE_SIGV4)
            TRY(read_text(mapping, place_keys[place], &secret->field, err));
        else
            TRY(json_read_switch(mapping, place_keys[place], &chosen, err));
        if (chosen && secret->place != PLACE_USUAL)
            return FAIL(err, "it goes in one place: %s or %s", place_keys[secret->place],
                        place_keys[place]);
        secret->place = chosen ? place : secret->place;
    }
    if (secret->place == PLACE_USUAL && text_equal(secret->name, "AWS_SECRET_ACCESS_KEY"))
        secret->place = PLACE_SIGV4;
    return secret->field ? check_field(secret, err) : 0;
}

int secret_parse(const char *name, json_t *mapping, struct secret *secret, struct error *err)
{
    secret->name = text_copy(name);
    /* What stands here may be the secret itself, so it is not quoted. */
    if (!json_is_object(mapping))
        return FAIL(err, "%s takes a mapping, never the value: {from: env, hosts: [HOST]}", name);
    if (json_check_keys(mapping, secret_keys, err) < 0 || read_source(mapping, secret, err) < 0 ||
        read_hosts(mapping, secret, err) < 0 || read_place(mapping, secret, err) < 0)
        return WRAP(err, "%s", name);
    return 0;
}

static json_t *to_json(const struct secret *secret)
{
    json_t *mapping = json_object();
    AUTO_STRV hosts = {0};

    if (secret->variable)
        json_object_set_new(mapping, "env", json_report_text(secret->variable));
    if (secret->file)
        json_object_set_new(mapping, "file", json_report_text(secret->file));
    if (secret->command.count > 0)
        json_object_set_new(mapping, "command", json_report_list(&secret->command));
    if (secret->ttl)
        json_object_set_new(mapping, "ttl",
                            json_string(units_format(UNIT_MILLISECONDS, secret->ttl).text));
    if (secret->revoke.count > 0)
        json_object_set_new(mapping, "revoke", json_report_list(&secret->revoke));
    FOR_EACH (rule, &secret->hosts)
        strv_add_once(&hosts, rule->text);
    json_object_set_new(mapping, "hosts", json_report_list(&hosts));
    if (secret->place != PLACE_USUAL)
        json_object_set_new(mapping, place_keys[secret->place],
                            secret->field ? json_report_text(secret->field) : json_true());
    return mapping;
}

int secret_parse_entry(const char *entry, struct secret *secret, struct error *err)
{
    AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));
    AUTO_JSON *mapping = strchr(entry, '=') ? json_loads(strchr(entry, '=') + 1, 0, NULL) : NULL;

    return secret_parse(name, mapping, secret, err);
}

char *secret_entry(const struct secret *secret)
{
    AUTO_JSON *mapping = to_json(secret);
    AUTO_FREE char *text = json_dumps(mapping, 0);

    return text_format("%s=%s", secret->name, text);
}

char *secret_add_hosts(const struct strv *earlier, const char *entry)
{
    AUTO_SECRET added = {0};
    AUTO_SECRET secret = {0};
    struct error ignored;

    STRV_EACH (other, earlier) {
        if (strncmp(other, entry, strcspn(entry, "=") + 1) != 0 ||
            secret_parse_entry(other, &secret, &ignored) < 0 ||
            secret_parse_entry(entry, &added, &ignored) < 0)
            continue;
        FOR_EACH (rule, &added.hosts)
            rules_add(&secret.hosts, rule->text, NULL, &ignored);
        return secret_entry(&secret);
    }
    return NULL;
}

void secret_free(struct secret *secret)
{
    free(secret->name);
    free(secret->variable);
    free(secret->file);
    free(secret->field);
    strv_free(&secret->command);
    strv_free(&secret->revoke);
    rules_free(&secret->hosts);
    *secret = (struct secret){0};
}
