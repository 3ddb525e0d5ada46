/* Writes a policy out for people and for programs, and describes the format for editors. */
#include <string.h>

#include "base/say.h"
#include "base/text.h"
#include "policy/policy.h"
#include "policy/secret.h"

static const char *last_part(const struct key *key)
{
    const char *dot = strchr(key->name, '.');

    return dot ? dot + 1 : key->name;
}

/* The name of the section that holds `key`, or NULL at the top. */
static char *section_name(const struct key *key)
{
    return strchr(key->name, '.') ? text_slice(key->name, strcspn(key->name, ".")) : NULL;
}

static json_t *value_to_json(const struct policy *policy, enum key_id id)
{
    const struct key *key = &policy_keys[id];
    uint64_t number = policy_number(policy, id);

    if (key_is_mapping(key)) {
        json_t *variables = json_object();

        STRV_EACH (entry, policy_list(policy, id)) {
            AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));
            const char *value = entry + strlen(name) + 1;

            json_object_set_new(variables, name,
                                key->type == TYPE_SECRETS || key->type == TYPE_SERVERS
                                    ? json_loads(value, 0, NULL)
                                    : json_report_text(value));
        }
        return variables;
    }
    if (key->type == TYPE_WORD)
        return json_report_text(policy_word(policy, id));
    /* Here an empty list would allow nothing. */
    if (id == KEY_TOOLS_ALLOW && !policy->settings[id].origin)
        return json_null();
    if (key_is_list(key))
        return json_report_list(policy_list(policy, id));
    if (key->type == TYPE_SWITCH)
        return json_boolean(number == 0);
    if (key->type == TYPE_LIMIT && number > 0 && key->unit == UNIT_COUNT)
        return json_integer((json_int_t)number);
    if (key->type == TYPE_LIMIT && number > 0 && key->unit == UNIT_THOUSANDTHS)
        return number % 1000 ? json_real((double)number / 1000)
                             : json_integer((json_int_t)number / 1000);
    return json_string(policy_format_number(id, number).text);
}

json_t *policy_to_json(const struct policy *policy)
{
    json_t *root = json_pack("{si}", "version", POLICY_VERSION);
    json_t *origins = json_object();

    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];
        AUTO_FREE char *section = section_name(key);

        if (section && !json_object_get(root, section))
            json_object_set_new(root, section, json_object());
        json_object_set_new(section ? json_object_get(root, section) : root, last_part(key),
                            value_to_json(policy, id));
        json_object_set_new(origins, key->name, json_report_text(policy->settings[id].origin));
    }
    json_object_set_new(root, "origins", origins);
    json_object_set_new(root, "not_in_force", json_report_list(&policy->in_vain));
    return root;
}

void policy_print(const struct policy *policy)
{
    AUTO_FREE char *open_section = NULL;

    print_line("version: %d", POLICY_VERSION);
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];
        const char *origin = policy->settings[id].origin;
        AUTO_FREE char *section = section_name(key);
        AUTO_JSON *value = value_to_json(policy, id);
        /* JSON is also YAML, and quotes whatever needs it. */
        AUTO_FREE char *spelled =
            key_is_list(key) ? json_dumps(value, JSON_ENCODE_ANY)
                             : text_copy(policy_format_number(id, policy_number(policy, id)).text);
        bool implied = id == KEY_TIER && policy_number(policy, id) == TIER_STRONGEST;
        AUTO_FREE char *line = text_format("%s%s: %s",
                                           section   ? "  "
                                           : implied ? "# "
                                                     : "",
                                           last_part(key), spelled);

        if (section && !text_equal(section, open_section))
            print_line("%s:", section);
        text_replace(&open_section, section);
        if (origin)
            print_line("%-30s # %s", line, origin);
        else
            print_line("%s", line);
    }
}

/* A rule or a secret: a mapping with these keys, or else a value of the `other` type. */
static json_t *entry_schema(const char *const *keys, const char *required, const char *other)
{
    AUTO_STRV names = {0};

    strv_add_words(&names, keys);
    return json_pack("{s[ss*]s{so}s[s]}", "type", "object", other, "propertyNames", "enum",
                     json_report_list(&names), "required", required);
}

static json_t *value_schema(const struct key *key)
{
    static const char *const amounts[] = {
        [UNIT_COUNT] = "^([0-9]+|none)$",
        [UNIT_THOUSANDTHS] = "^([0-9.]+|none)$",
        [UNIT_BYTES] = "^([0-9.]+ *([KMGTkmgt]i?)?[Bb]?|none)$",
        [UNIT_MILLISECONDS] = "^(([0-9.]+ *[a-z]* *)+|none)$",
    };
    AUTO_STRV choices = {0};

    switch (key->type) {
    case TYPE_CHOICE:
        strv_add_words(&choices, key->choices);
        json_t *allowed = json_report_list(&choices);
        if (strv_has(&choices, "off"))
            json_array_append_new(allowed, json_false());
        return json_pack("{so}", "enum", allowed);
    case TYPE_SWITCH:
        return json_pack("{ss}", "type", "boolean");
    case TYPE_LIMIT:
        return json_pack("{s[ss]sssi}", "type", key->unit == UNIT_COUNT ? "integer" : "number",
                         "string", "pattern", amounts[key->unit], "exclusiveMinimum", 0);
    case TYPE_RULES:
    case TYPE_CHECKS:
        return json_pack("{s[ssss]sosi}", "type", "array", "object", "string", "null", "items",
                         entry_schema(rule_keys, "host", "string"), "maxItems", POLICY_LIST_MAX);
    case TYPE_SECRETS:
        return json_pack("{s[ss]so}", "type", "object", "null", "additionalProperties",
                         entry_schema(secret_keys, "hosts", NULL));
    case TYPE_SERVERS:
        return json_pack("{s[ss]s{sss[{s[s]}{s[s]}]}}", "type", "object", "null",
                         "additionalProperties", "type", "object", "oneOf", "required", "command",
                         "required", "url");
    case TYPE_WORD:
        return json_pack("{s[sss]si}", "type", "string", "null", "array", "maxItems", 0);
    case TYPE_PORTS:
        return json_pack("{s[ssss]s{s[ss]}si}", "type", "array", "string", "integer", "null",
                         "items", "type", "string", "integer", "maxItems", POLICY_LIST_MAX);
    case TYPE_ALERTS:
    case TYPE_PINS:
    case TYPE_VARIABLES:
        return json_pack("{s[ss]s{s[sss]}}", "type", "object", "null", "additionalProperties",
                         "type", "string", "number", "boolean");
    default:
        return json_pack("{s[sss]s{ss}si}", "type", "array", "string", "null", "items", "type",
                         "string", "maxItems", POLICY_LIST_MAX);
    }
}

static json_t *section_schema(void)
{
    return json_pack("{s[ss]sbs{}}", "type", "object", "null", "additionalProperties", false,
                     "properties");
}

json_t *policy_schema(void)
{
    json_t *root = json_pack("{ssss}", "$schema", "http://json-schema.org/draft-07/schema#",
                             "title", "berm policy");

    json_object_update_new(root, section_schema());
    json_t *top = json_object_get(root, "properties");
    json_object_set_new(top, "version", json_pack("{si}", "const", POLICY_VERSION));
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];
        AUTO_FREE char *section = section_name(key);
        json_t *schema = value_schema(key);

        if (section && !json_object_get(top, section))
            json_object_set_new(top, section, section_schema());
        json_object_set_new(schema, "description", json_string(key->help));
        json_object_set_new(section ? json_object_get(json_object_get(top, section), "properties")
                                    : top,
                            last_part(key), schema);
    }
    /* `audit: files` is short for its level. */
    json_array_append_new(json_object_get(json_object_get(top, "audit"), "type"),
                          json_string("string"));
    return root;
}
