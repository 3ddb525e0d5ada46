#include "policy/rule.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

const char *const budget_names[BUDGET_KINDS] = {"upload", "download", "requests"};

const char *const rule_keys[] = {"host",     "port",     "ports",   "method", "methods",
                                 "path",     "paths",    "graphql", "git",    "upload",
                                 "download", "requests", "private", NULL};

static const char *const switches[] = {"private", "if-allowed", "unless-named", NULL};
static const char *const graphql_names[] = {"", "query", "mutation"};
static const char *const git_names[] = {"", "fetch", "push"};

enum unit_kind budget_unit(enum budget_kind kind)
{
    return kind == BUDGET_REQUESTS ? UNIT_COUNT : UNIT_BYTES;
}

static int parse_methods(const char *word, struct rule *rule, struct error *err)
{
    static const char *const usual[] = {"GET",    "HEAD",    "POST",      "PUT", "PATCH",
                                        "DELETE", "OPTIONS", "WEBSOCKET", NULL};
    static const char *const rare[] = {
        "TRACE",  "COPY",     "LOCK", "MKCOL",  "MOVE",   "PURGE",  "MERGE",     "QUERY",
        "REPORT", "PROPFIND", "LINK", "UNLINK", "UNLOCK", "SEARCH", "PROPPATCH", NULL};
    AUTO_STRV methods = {0};

    strv_split(&methods, word, ",");
    STRV_EACH (method, &methods) {
        for (char *c = method; *c; c++)
            *c = (char)toupper((unsigned char)*c);
        /* A misspelt method in a deny rule would deny nothing. */
        if (words_have(usual, method) || words_have(rare, method)) {
            strv_add_once(&rule->methods, method);
            continue;
        }
        const char *closest = text_closest(method, usual);
        return closest ? FAIL(err, "unknown method \"%.20s\"; did you mean %s?", method, closest)
                       : FAIL(err, "unknown method \"%.20s\"", method);
    }
    return methods.count > 0 ? 0 : FAIL(err, "a method is missing");
}

static int parse_ports(const char *text, struct rule *rule, struct error *err)
{
    AUTO_STRV parts = {0};

    strv_split(&parts, text_equal(text, "*") ? "1-65535" : text, ",");
    STRV_EACH (part, &parts) {
        struct port_range *ports = APPEND(&rule->ports);
        const char *last = strchr(part, '-') ? strchr(part, '-') + 1 : part;

        TRY(host_parse_port(part, strcspn(part, "-"), &ports->first, err));
        TRY(host_parse_port(last, strlen(last), &ports->last, err));
        if (ports->first > ports->last)
            return FAIL(err, "the ports %s are in the wrong order", part);
    }
    return parts.count > 0 ? 0 : FAIL(err, "a port is missing after the colon");
}

static int parse_path(const char *word, struct rule *rule, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *query = NULL;

    if (url_parse_target(word, &path, &query, err) < 0)
        return WRAP(err, "\"%.60s\"", word);
    if (query)
        return FAIL(err, "\"%.60s\": rules match paths, and not what follows a \"?\"", word);
    if (strpbrk(path, "{}") || strstr(path, "/:"))
        return FAIL(err, "\"%.60s\": write * for one segment of a path, and ** for any number",
                    word);
    AUTO_FREE char *written = TAKE(path);
    path = text_format("%s%s", written, strlen(written) > 1 && text_ends(written, "/") ? "**" : "");
    strv_add(&rule->paths, path);
    for (enum url_reading reading = 0; reading < URL_READINGS; reading++)
        strv_add_owned(&rule->patterns[reading], url_read(path, reading, true));
    return 0;
}

static int parse_host(const char *text, size_t len, struct rule *rule, struct error *err)
{
    size_t star = text[0] != '*' ? 0 : len == 1 ? 1 : text[1] == '.' ? 2 : 0;

    rule->target = star ? TARGET_BELOW : TARGET_HOST;
    if (star == 1)
        return 0;
    if (text[0] == '.' || memchr(text + star, '*', len - star))
        return FAIL(err, "\"%.*s\": a wildcard is written *.example.com", (int)len, text);
    if (memchr(text, ',', len))
        return FAIL(err, "\"%.*s\": each host needs a rule of its own", (int)len, text);
    TRY(host_parse(text + star, len - star, &rule->host, err));
    rule->range = (struct range){rule->host.address, ADDRESS_BITS};
    if (!star && words_have(switches, rule->host.name))
        return FAIL(err, "\"%.*s\" is an option of rules, and no host", (int)len, text);
    /* In [DELETE,PUT host], YAML takes the comma for its own. */
    if (words_have(WORDS("get", "head", "post", "put", "patch", "delete", "options", "websocket"),
                   rule->host.name))
        return FAIL(err,
                    "\"%.*s\" is a method without a host; put a rule that has a comma in quotes",
                    (int)len, text);
    if (rule->host.is_address && (star || strspn(text, DIGITS) >= len))
        return FAIL(err,
                    star ? "\"%.*s\": write a range of addresses as 192.0.2.0/24"
                         : "\"%.*s\" is a bare number; a port of this machine is localhost:PORT",
                    (int)len, text);
    return 0;
}

/* Steps over "/BITS". */
static int parse_bits(const char **at, struct rule *rule, struct error *err)
{
    size_t len = strspn(*at + 1, DIGITS);
    unsigned long bits = len > 3 ? ADDRESS_BITS + 1 : strtoul(*at + 1, NULL, 10);

    bits += address_is_v4(rule->range.base) ? ADDRESS_V4_PREFIX : 0;
    if (bits > ADDRESS_BITS)
        return FAIL(err, "a range cannot have %.*s bits", (int)len, *at + 1);
    for (size_t bit = bits; bit < ADDRESS_BITS; bit++)
        rule->range.base.bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    rule->range.bits = (unsigned)bits;
    rule->host = host_from_address(rule->range.base);
    rule->target = bits < ADDRESS_BITS ? TARGET_RANGE : TARGET_HOST;
    *at += 1 + len;
    return 0;
}

static int parse_target(const char *word, struct rule *rule, struct error *err)
{
    const char *usual_port = strncasecmp(word, "https://", 8) == 0  ? "443"
                             : strncasecmp(word, "http://", 7) == 0 ? "80"
                                                                    : NULL;
    const char *at = usual_port ? strstr(word, "://") + 3 : word;
    size_t len = strcspn(at, "/");
    const char *colon = memrchr(at, ':', len);

    if (strstr(at, "://") || memchr(at, '@', len))
        return FAIL(err, "write a host and a port, such as db.example.com:5432, and no user");
    if (colon && (colon == strchr(at, ':') || colon[-1] == ']'))
        len = (size_t)(colon - at);
    TRY(parse_host(at, len, rule, err));
    at += len;
    if (rule->host.is_address && !usual_port && at[0] == '/' && isdigit((unsigned char)at[1]) &&
        strchr(":", at[1 + strspn(at + 1, DIGITS)]))
        TRY(parse_bits(&at, rule, err));
    AUTO_FREE char *ports = *at == ':' ? text_slice(at + 1, strcspn(at + 1, "/")) : NULL;
    if (ports || usual_port)
        TRY(parse_ports(ports ? ports : usual_port, rule, err));
    at += strcspn(at, "/");
    return *at && !text_equal(at, "/") ? parse_path(at, rule, err) : 0;
}

/* Returns the position of `value` among `names`, the first of which is for none. */
static int parse_choice(const char *option, const char *value, const char *const names[3],
                        struct error *err)
{
    for (int i = 1; i < 3; i++)
        if (strcasecmp(value, names[i]) == 0)
            return i;
    return FAIL(err, "%s is %s or %s, not \"%.20s\"", option, names[1], names[2], value);
}

static int parse_option(const char *word, struct rule *rule, struct error *err)
{
    bool *const flags[] = {&rule->private, &rule->if_allowed, &rule->unless_named};
    AUTO_FREE char *name = text_slice(word, strcspn(word, "="));
    const char *value = word + strlen(name) + (strchr(word, '=') != NULL);
    int choice = 0;

    for (size_t i = 0; i < COUNT(flags); i++) {
        if (text_equal(word, switches[i])) {
            *flags[i] = true;
            return 0;
        }
    }
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++) {
        if (!text_equal(name, budget_names[kind]))
            continue;
        TRY(units_parse(budget_unit(kind), value, &rule->budgets[kind], err));
        return rule->budgets[kind] ? 0 : FAIL(err, "%s is 0; for no limit, leave it out", name);
    }
    if (text_equal(name, "graphql")) {
        TRY(choice = parse_choice(name, value, graphql_names, err));
        rule->graphql = (enum graphql_kind)choice;
    } else if (text_equal(name, "git")) {
        TRY(choice = parse_choice(name, value, git_names, err));
        rule->git = (enum git_kind)choice;
    }
    return choice ? 0 : FAIL(err, "\"%.40s\" is no path and no option; a rule has one host", word);
}

static void spell_target(const struct rule *rule, struct buf *out)
{
    if (rule->target == TARGET_BELOW)
        buf_add_text(out, *rule->host.name ? "*." : "*");
    buf_add_text(out, host_format(&rule->host, 0).text);
    if (rule->target == TARGET_RANGE)
        buf_printf(out, "/%u",
                   rule->range.bits - (address_is_v4(rule->range.base) ? ADDRESS_V4_PREFIX : 0));
    FOR_EACH (ports, &rule->ports) {
        buf_printf(out, "%c%u", ports == rule->ports.items ? ':' : ',', ports->first);
        if (ports->last != ports->first)
            buf_printf(out, "-%u", ports->last);
    }
}

static char *spell(const struct rule *rule)
{
    const bool flags[] = {rule->private, rule->if_allowed, rule->unless_named};
    AUTO_FREE char *methods = strv_join(&rule->methods, ",");
    struct buf out = {0};

    buf_printf(&out, "%s%s", methods, *methods ? " " : "");
    spell_target(rule, &out);
    STRV_EACH (path, &rule->paths)
        buf_printf(&out, " %s", path);
    if (rule->graphql)
        buf_printf(&out, " graphql=%s", graphql_names[rule->graphql]);
    if (rule->git)
        buf_printf(&out, " git=%s", git_names[rule->git]);
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++)
        if (rule->budgets[kind])
            buf_printf(&out, " %s=%s", budget_names[kind],
                       units_format_exactly(budget_unit(kind), rule->budgets[kind]).text);
    for (size_t i = 0; i < COUNT(flags); i++)
        if (flags[i])
            buf_printf(&out, " %s", switches[i]);
    return buf_take(&out);
}

static bool is_target(const char *word)
{
    return word && word[0] != '/' && !strchr(word, '=') && !words_have(switches, word);
}

int rule_parse(const char *text, struct rule *rule, struct error *err)
{
    AUTO_STRV words = {0};
    AUTO_BUF methods = {0};

    if (strlen(text) > RULE_TEXT_MAX)
        return FAIL(err, "a rule is longer than %d bytes", RULE_TEXT_MAX);
    strv_split(&words, text, " \t\r\n");
    const char *const *word = strv_words(&words);
    for (; *word && !(*word)[strspn(*word, LETTERS ",")] && is_target(word[1]); word++)
        buf_printf(&methods, "%s,", *word);
    if (methods.len > 0)
        TRY(parse_methods(methods.data, rule, err));
    if (!is_target(*word) && !(*word && strchr(*word, '?')))
        return FAIL(err, "\"%.60s\" names no host", text);
    TRY(parse_target(*word, rule, err));
    while (*++word)
        TRY((**word == '/' ? parse_path : parse_option)(*word, rule, err));
    /* Any other endpoint would take a request that merely looks like a query. */
    if (rule->graphql && rule->paths.count == 0)
        return FAIL(err, "graphql needs the path of the endpoint, such as /graphql");
    rule->text = spell(rule);
    if (strlen(rule->text) > RULE_TEXT_MAX)
        return FAIL(err, "a rule is longer than %d bytes", RULE_TEXT_MAX);
    return 0;
}

int rule_check_narrow(const struct rule *rule, struct error *err)
{
    if (rule->target != TARGET_BELOW ||
        (*rule->host.name && !host_is_public_suffix(rule->host.name)))
        return 0;
    error_set(err, 0, "*%s%s is a wildcard over a public suffix, where anyone can have a name",
              *rule->host.name ? "." : "", rule->host.name);
    return HINT(err, "name the hosts, or a domain that has one owner");
}

/* Joins a value, or a list of them, into one word for each `separator`. */
static int spell_values(json_t *mapping, const char *key, const char *separator, struct buf *text,
                        struct error *err)
{
    json_t *value = json_object_get(mapping, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;

    if (value && count == 0)
        return FAIL(err, "%s is empty, so the rule would match nothing; remove either", key);
    for (size_t i = 0; i < count; i++) {
        const char *item =
            json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        bool is_path = text_starts(key, "path");

        if (!item || !*item || (i > 0 && !separator))
            return FAIL(err, "%s takes %s", key, separator ? "a value or a list" : "one value");
        if (is_path && item[0] != '/')
            return FAIL(err, "the path \"%.60s\" must start with a slash", item);
        buf_add_text(text, i > 0 ? separator : "");
        for (const char *c = item; *c; c++) {
            if (!isspace((unsigned char)*c))
                buf_add_char(text, *c);
            else if (is_path)
                buf_printf(text, "%%%02X", (unsigned)*c);
            else if (c > item && c[1] && !separator && text_equal(key, "host"))
                return FAIL(err, "host takes one host, without spaces");
            else if (c > item && c[1] && separator)
                buf_add_text(text, separator);
        }
    }
    return 0;
}

int rule_spell_mapping(json_t *mapping, struct buf *text, struct error *err)
{
    static const struct {
        const char *key, *other, *before, *separator;
    } parts[] = {
        {"methods", "method", "", ","},   {"host", NULL, " ", NULL},
        {"ports", "port", ":", ","},      {"paths", "path", " ", " "},
        {"graphql", NULL, " graphql="},   {"git", NULL, " git="},
        {"upload", NULL, " upload="},     {"download", NULL, " download="},
        {"requests", NULL, " requests="},
    };
    const char *host = json_string_value(json_object_get(mapping, "host"));
    bool private = false;

    TRY(json_check_keys(mapping, rule_keys, err));
    TRY(json_read_switch(mapping, "private", &private, err));
    if (!json_object_get(mapping, "host"))
        return FAIL(err, "a rule needs a host");
    for (size_t i = 0; i < COUNT(parts); i++) {
        bool other = parts[i].other && json_object_get(mapping, parts[i].other);
        const char *key = other ? parts[i].other : parts[i].key;
        struct address address;

        if (other && json_object_get(mapping, parts[i].key))
            return FAIL(err, "a rule has %s or %s, not both", parts[i].key, key);
        if (!json_object_get(mapping, key))
            continue;
        buf_add_text(text, parts[i].before);
        if (text_equal(key, "host") && host && strchr(host, ':') && address_parse(host, &address))
            buf_printf(text, "[%s]", host);
        else
            TRY(spell_values(mapping, key, parts[i].separator, text, err));
    }
    buf_add_text(text, private ? " private" : "");
    return 0;
}

int rules_add(struct rules *rules, const char *text, const char *preset, struct error *err)
{
    AUTO_RULE rule = {0};

    TRY(rule_parse(text, &rule, err));
    text_replace(&rule.preset, preset);
    *APPEND(rules) = rule;
    rule = (struct rule){0};
    return 0;
}

void rule_free(struct rule *rule)
{
    free(rule->text);
    free(rule->preset);
    free(rule->ports.items);
    strv_free(&rule->methods);
    strv_free(&rule->paths);
    for (size_t i = 0; i < URL_READINGS; i++)
        strv_free(&rule->patterns[i]);
    *rule = (struct rule){0};
}

void rules_free(struct rules *rules)
{
    FOR_EACH (rule, rules)
        rule_free(rule);
    free(rules->items);
    *rules = (struct rules){0};
}

bool rule_has_host(const struct rule *rule, const struct host *host)
{
    size_t len = strlen(rule->host.name);

    if (rule->target == TARGET_HOST)
        return host_equal(&rule->host, host);
    if (rule->target == TARGET_RANGE)
        return host->is_address && address_in(host->address, rule->range);
    return len == 0 || (!host->is_address && strlen(host->name) > len &&
                        text_ends(host->name, rule->host.name) &&
                        host->name[strlen(host->name) - len - 1] == '.');
}

bool rule_has_port(const struct rule *rule, uint16_t port, bool grants)
{
    FOR_EACH (ports, &rule->ports)
        if (port >= ports->first && port <= ports->last)
            return true;
    return rule->ports.count == 0 && (!grants || port == 80 || port == 443);
}

char *rule_spell_other_ports(const struct rule *denied, const struct rule *allowed)
{
    struct rule rest = *denied;

    rest.ports = (typeof(rest.ports)){0};
    for (unsigned number = 1; number <= UINT16_MAX; number++) {
        uint16_t port = (uint16_t)number;

        if (!rule_has_port(denied, port, false) || rule_has_port(allowed, port, true))
            continue;
        if (rest.ports.count > 0 && rest.ports.items[rest.ports.count - 1].last == port - 1)
            rest.ports.items[rest.ports.count - 1].last = port;
        else
            *APPEND(&rest.ports) = (struct port_range){port, port};
    }
    char *text = rest.ports.count > 0 ? spell(&rest) : NULL;
    free(rest.ports.items);
    return text;
}

bool rule_sees_requests(const struct rule *rule)
{
    return rule_names_method(rule) || rule->paths.count > 0 || rule->unless_named;
}

bool rule_names_method(const struct rule *rule)
{
    return rule->methods.count > 0 || rule->graphql || rule->git;
}

bool rule_has_budget(const struct rule *rule)
{
    return rule->budgets[BUDGET_UPLOAD] || rule->budgets[BUDGET_DOWNLOAD] ||
           rule->budgets[BUDGET_REQUESTS];
}
