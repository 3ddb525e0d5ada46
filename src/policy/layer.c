#include "policy/layer.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/alerts.h"
#include "policy/egress.h"
#include "policy/server.h"
#include "policy/tool.h"

static int parse_choice(const struct key *key, const char *value, uint64_t *number,
                        struct error *err)
{
    static const char *const other_spellings[2][2] = {{"yes", "on"}, {"no", "off"}};
    AUTO_STRV choices = {0};

    for (size_t i = 0; key->choices[i]; i++) {
        bool other = key->type == TYPE_SWITCH && i < COUNT(other_spellings) &&
                     (strcasecmp(value, other_spellings[i][0]) == 0 ||
                      strcasecmp(value, other_spellings[i][1]) == 0);

        /* Tools that read YAML 1.1 write `off` back as this. */
        other |= text_equal(key->choices[i], "off") && strcasecmp(value, "false") == 0;
        if (other || strcasecmp(value, key->choices[i]) == 0) {
            *number = i;
            return 0;
        }
    }
    const char *closest = text_closest(value, key->choices);
    if (closest)
        return FAIL(err, "unknown value \"%.40s\"; did you mean \"%s\"?", value, closest);
    strv_add_words(&choices, key->choices);
    AUTO_FREE char *all = strv_join(&choices, ", ");
    return FAIL(err, "unknown value \"%.40s\"; it is one of %s", value, all);
}

static int parse_limit(const struct key *key, const char *value, uint64_t *number,
                       struct error *err)
{
    if (strcasecmp(value, "none") == 0) {
        *number = 0;
        return 0;
    }
    TRY(units_parse(key->unit, value, number, err));
    if (*number < key->least)
        return FAIL(err, "\"%.40s\" is below the least that can work, %s; for no limit, say none",
                    value, units_format(key->unit, key->least).text);
    return 0;
}

/* Returns what follows a leading "~", or NULL if there is none. */
static const char *after_tilde(const char *value)
{
    return value[0] == '~' && (value[1] == '/' || !value[1]) ? value + 1 : NULL;
}

static int check_path(const char *value, struct error *err)
{
    if (strlen(value) >= PATH_MAX)
        return FAIL(err, "a path is longer than %d bytes", PATH_MAX - 1);
    if ((value[0] == '~' && !after_tilde(value)) || value[0] == '$')
        return FAIL(err, "\"%.80s\" is not expanded; write ~/ for your home, or the full path",
                    value);
    return 0;
}

static int parse_path(const struct key *key, const char *value, const struct policy_places *places,
                      char **item, struct error *err)
{
    const char *rest = after_tilde(value);

    TRY(check_path(value, err));
    if (key->type == TYPE_KEYS && text_starts(value, "SHA256:"))
        *item = text_copy(value);
    else
        *item = rest ? path_absolute(places->home, rest + strspn(rest, "/"))
                     : path_absolute(places->dir, value);
    return 0;
}

static int parse_glob(const struct key *key, const char *value, const struct policy_places *places,
                      char **item, struct error *err)
{
    const char *rest = after_tilde(value);
    AUTO_FREE char *home = glob_quote(places->home);
    AUTO_FREE char *pattern = rest ? text_format("%s%s", home, rest) : text_copy(value);

    TRY(check_path(value, err));
    if (strchr(value, '{') && strchr(strchr(value, '{'), ','))
        return FAIL(err, "\"%.80s\": braces are not expanded; write each pattern by itself", value);
    if (value[0] == '!')
        return FAIL(err, "\"%.80s\": patterns cannot be negated", value);
    if (key == &policy_keys[KEY_HIDE] && pattern[0] == '/') {
        *item = path_absolute("/", pattern);
        return 0;
    }
    AUTO_FREE char *anchored = glob_anchor(pattern);
    if (rest || !path_is_plain(anchored))
        return FAIL(err, "\"%.80s\" must lie within the workspace, without \".\" or \"..\"", value);
    /* "./" keeps a pattern at the top when it is shown and read again. */
    *item = text_format("%s%s", strchr(anchored, '/') ? "" : "./", anchored);
    return 0;
}

static int check_variable(const struct key *key, const char *value, struct error *err)
{
    size_t len = key_is_mapping(key) ? strcspn(value, "=") : strlen(value);
    bool valid = len > 0 && !isdigit((unsigned char)value[0]);

    for (size_t i = 0; i < len; i++) {
        bool is_prefix = key->type == TYPE_NAMES && value[i] == '*' && i > 0 && i == len - 1;

        valid = valid && (isalnum((unsigned char)value[i]) || value[i] == '_' || is_prefix);
    }
    if (!valid)
        return FAIL(err, "\"%.*s\" is not the name of an environment variable",
                    (int)LESSER(len, 60), value);
    return 0;
}

static int parse_rule(const struct key *key, const char *value, char **item, struct error *err)
{
    AUTO_FREE char *copy = text_copy(value);
    char *text = text_trim(copy);
    AUTO_RULE rule = {0};

    if (text[0] == '@') {
        for (char *c = text; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (key->type != TYPE_RULES)
            return FAIL(err, "a preset belongs in network.allow; name the hosts here");
        if (!text[1] || text[1 + strspn(text + 1, "abcdefghijklmnopqrstuvwxyz0123456789-_")])
            return FAIL(err, "\"%.60s\" is not the name of one preset", text);
        *item = text_copy(text);
        return 0;
    }
    TRY(rule_parse(text, &rule, err));
    if (key != &policy_keys[KEY_DENY] && !rule.if_allowed)
        TRY(rule_check_narrow(&rule, err));
    if (key != &policy_keys[KEY_ASK] && (rule.if_allowed || rule.unless_named))
        return FAIL(err, "if-allowed and unless-named belong in network.ask");
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++)
        if (key->type != TYPE_RULES && rule.budgets[kind])
            return FAIL(err, "%s is a budget, and belongs in network.allow", budget_names[kind]);
    *item = TAKE(rule.text);
    return 0;
}

int policy_parse_ports(const char *value, uint16_t *outer, uint16_t *inner, struct error *err)
{
    const char *second = strchr(value, ':') ? strchr(value, ':') + 1 : value;

    if (strchr(second, ':'))
        return FAIL(err, "write PORT or PORT:INNER; it is offered on the loopback only");
    TRY(host_parse_port(value, strcspn(value, ":"), outer, err));
    return host_parse_port(second, strlen(second), inner, err);
}

/* --secret VAR@HOST,... */
static int parse_secret_flag(const char *value, struct secret *secret, struct error *err)
{
    AUTO_FREE char *name = text_slice(value, strcspn(value, "@"));
    AUTO_FREE char *listed = text_copy(value + strlen(name));
    AUTO_STRV hosts = {0};

    /* It may be the secret itself, so it is not quoted. */
    if (!*listed || strchr(name, '='))
        return FAIL(err, "write VAR@HOST: the name of a variable, and never its value");
    /* A comma before a number is one between ports. */
    for (char *comma = listed; (comma = strchr(comma, ',')); comma++)
        *comma = strchr(",-", comma[1 + strspn(comma + 1, "0123456789")]) ? ',' : '\n';
    strv_split(&hosts, listed + 1, "\n");
    AUTO_JSON *mapping = json_pack("{so}", "hosts", json_report_list(&hosts));
    return secret_parse(name, mapping, secret, err);
}

static int expand_path(char **slot, const struct policy_places *places, struct error *err)
{
    char *expanded = NULL;

    TRY(parse_path(&policy_keys[KEY_SECRETS], *slot, places, &expanded, err));
    free(*slot);
    *slot = expanded;
    return 0;
}

static int parse_secret(const struct strv *earlier, const char *value,
                        const struct policy_places *places, char **item, struct error *err)
{
    const struct key *key = &policy_keys[KEY_SECRETS];
    AUTO_SECRET secret = {0};

    bool is_flag = !text_starts(value + strcspn(value, "=@"), "={");
    TRY((is_flag ? parse_secret_flag : secret_parse_entry)(value, &secret, err));
    TRY(check_variable(key, secret.name, err));
    if (secret.file)
        TRY(expand_path(&secret.file, places, err));
    /* A program without a slash is looked for on the PATH. */
    const struct strv *const commands[] = {&secret.command, &secret.revoke};
    for (size_t i = 0; i < COUNT(commands); i++)
        for (size_t word = 0; word < commands[i]->count; word++)
            if (word == 0 ? strchr(commands[i]->items[0], '/') != NULL
                          : text_starts(commands[i]->items[word], "~/"))
                TRY(expand_path(&commands[i]->items[word], places, err));
    AUTO_FREE char *entry = secret_entry(&secret);
    *item = is_flag ? secret_add_hosts(earlier, entry) : NULL;
    *item = *item ? *item : TAKE(entry);
    return 0;
}

static int parse_address(const struct key *key, const char *value, char **item, struct error *err)
{
    bool is_sink = key == &policy_keys[KEY_SINKS];
    AUTO_URL url = {0};

    *item = text_copy(value);
    if (is_sink && (words_have(WORDS("syslog", "journald"), value) ||
                    text_starts(value, "syslog:///") || text_starts(value, "journald:///")))
        return 0;
    TRY(url_parse(value, "", &url, err));
    if (!words_have(WORDS("http", "https", is_sink ? "syslog" : NULL), url.scheme) ||
        !text_starts(value, url.scheme))
        return FAIL(
            err, is_sink
                     ? "a sink is syslog, journald, syslog://HOST:PORT, or an OTLP collector's URL"
                     : "a webhook starts with http:// or https://");
    /* A sink's address is written in the log. */
    if (is_sink && (url.user || url.query))
        return FAIL(err, "a sink's credentials belong in OTEL_EXPORTER_OTLP_HEADERS");
    if (is_sink && text_starts(url.scheme, "http") && text_equal(url.path, "/")) {
        AUTO_FREE char *base = text_slice(value, strcspn(value, "#"));

        free(*item);
        *item = text_format("%s%sv1/logs", base, text_ends(base, "/") ? "" : "/");
    }
    return 0;
}

static int parse_command(const char *value, char **item, struct error *err)
{
    AUTO_STRV words = {0};

    strv_split(&words, value, " \t\r\n");
    *item = strv_join(&words, " ");
    return words.count > 0 && strlen(*item) <= RULE_TEXT_MAX
               ? 0
               : FAIL(err, "a pattern is empty or too long");
}

static int parse_tool_rule(const struct key *key, const char *value, char **item, struct error *err)
{
    AUTO_TOOL_RULE rule = {0};

    TRY(tool_rule_parse(value, &rule, err));
    if (key->type != TYPE_TOOLS && (rule.calls || rule.rate))
        return FAIL(err, "calls and rate are budgets, and belong in tools.allow");
    *item = TAKE(rule.text);
    return 0;
}

static int parse_word(const struct key *key, const char *value, char **item, struct error *err)
{
    const char *marks = key == &policy_keys[KEY_IMAGE] ? "-_./:@" : "-_.";

    *item = text_copy(value);
    if ((key == &policy_keys[KEY_IMAGE] && text_equal(value, "@host")) ||
        text_is_name(value, marks, key == &policy_keys[KEY_IMAGE] ? 240 : 64))
        return 0;
    return FAIL(err, "\"%.60s\" is not a name: that has letters, digits and %s, and is short",
                value, marks);
}

static int parse_database(const struct key *key, const char *value, char **item, struct error *err)
{
    bool read_only = text_ends(value, POLICY_READ_ONLY);
    AUTO_FREE char *name = text_slice(value, strlen(value) - read_only * strlen(POLICY_READ_ONLY));

    /* A URL may hold a password, and is not repeated. */
    if (strstr(value, "://"))
        return FAIL(err, "this takes the name that `berm db add` gave a database, and no URL");
    TRY(parse_word(key, name, item, err));
    text_replace(item, value);
    return 0;
}

/* Checks one entry of a list or a mapping, and spells it the one way in which it is kept. */
static int parse_item(const struct key *key, const struct strv *earlier, const char *value,
                      const struct policy_places *places, char **item, struct error *err)
{
    uint16_t outer;
    uint16_t inner;
    struct pin pin;

    switch (key->type) {
    case TYPE_PATHS:
    case TYPE_KEYS:
        return parse_path(key, value, places, item, err);
    case TYPE_GLOBS:
        return parse_glob(key, value, places, item, err);
    case TYPE_RULES:
    case TYPE_CHECKS:
        return parse_rule(key, value, item, err);
    case TYPE_COMMANDS:
    case TYPE_SUPPRESSIONS:
        return parse_command(value, item, err);
    case TYPE_TOOLS:
    case TYPE_TOOL_CHECKS:
        return parse_tool_rule(key, value, item, err);
    case TYPE_PATTERNS:
        *item = text_copy(value);
        return strlen(value) <= RULE_TEXT_MAX ? 0 : FAIL(err, "a rule is too long");
    case TYPE_SERVERS:
        return mcp_server_spell(value, places, item, err);
    case TYPE_URLS:
        return parse_address(key, value, item, err);
    case TYPE_ALERTS:
        return alert_parse(value, item, err);
    case TYPE_WORD:
        return parse_word(key, value, item, err);
    case TYPE_DATABASES:
        return parse_database(key, value, item, err);
    case TYPE_SECRETS:
        return parse_secret(earlier, value, places, item, err);
    case TYPE_PORTS:
        TRY(policy_parse_ports(value, &outer, &inner, err));
        *item = text_format("%u:%u", outer, inner);
        return 0;
    case TYPE_PINS:
        TRY(egress_parse_pin(value, &pin, err));
        *item = text_format("%s=%s", pin.host.name, address_format(pin.address).text);
        return 0;
    default:
        *item = text_copy(value);
        return check_variable(key, value, err);
    }
}

static int add_item(struct strv *list, const struct key *key, const char *value,
                    const struct policy_places *places, struct error *err)
{
    AUTO_FREE char *item = NULL;

    if (!*value)
        return FAIL(err, "an entry is empty");
    if (list->count == POLICY_LIST_MAX)
        return FAIL(err, "there are more than %d entries", POLICY_LIST_MAX);
    TRY(parse_item(key, list, value, places, &item, err));
    if (key->type == TYPE_WORD)
        strv_free(list);
    if (key_is_mapping(key))
        strv_set_variable(list, item);
    else
        strv_add_once(list, item);
    return 0;
}

int policy_layer_add(struct policy_layer *layer, enum key_id id, const char *value,
                     const char *origin, const struct policy_places *places, struct error *err)
{
    const struct key *key = &policy_keys[id];
    struct setting *setting = &layer->settings[id];

    if (key_is_list(key))
        TRY(add_item(&setting->list, key, value, places, err));
    else if (key->type == TYPE_LIMIT)
        TRY(parse_limit(key, value, &setting->number, err));
    else
        TRY(parse_choice(key, value, &setting->number, err));
    if (!setting->origin)
        setting->origin = text_copy(origin);
    return 0;
}

void policy_layer_free(struct policy_layer *layer)
{
    for (size_t id = 0; id < KEY_COUNT; id++) {
        free(layer->settings[id].origin);
        strv_free(&layer->settings[id].list);
    }
    *layer = (struct policy_layer){0};
}

struct amount_text policy_format_number(enum key_id id, uint64_t number)
{
    const struct key *key = &policy_keys[id];
    struct amount_text out = {"none"};

    if (id == KEY_TIER && number == TIER_STRONGEST)
        return (struct amount_text){"strongest"};
    if (key->type != TYPE_LIMIT)
        snprintf(out.text, sizeof(out.text), "%s", key->choices[number]);
    else if (number > 0)
        out = units_format(key->unit, number);
    return out;
}
