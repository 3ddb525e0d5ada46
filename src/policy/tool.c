#include "policy/tool.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"

#define SPACES " \t\r\n"

static const enum key_id list_keys[] = {
    [RULING_DENY] = KEY_TOOLS_DENY, [RULING_ASK] = KEY_TOOLS_ASK, [RULING_ALLOW] = KEY_TOOLS_ALLOW};

/* A word, or a JSON string. */
static int take_pattern(const char **at, char **pattern, struct error *err)
{
    json_error_t end;
    size_t len = strcspn(*at, SPACES);
    AUTO_JSON *quoted =
        **at == '"' ? json_loads(*at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end) : NULL;

    if (**at == '\'' || (**at == '"' && (!quoted || !strchr(SPACES, (*at)[end.position]))))
        return FAIL(err, "a pattern with spaces stands between double quotes: .sql=\"DROP *\"");
    *pattern = quoted ? text_copy(json_string_value(quoted)) : text_slice(*at, len);
    *at += quoted ? (size_t)end.position : len;
    return 0;
}

static int take_clause(const char **at, struct tool_rule *rule, struct error *err)
{
    AUTO_FREE char *key = text_slice(*at, strcspn(*at, "=" SPACES));
    bool is_budget = words_have(WORDS("calls", "rate"), key);
    AUTO_FREE char *value = NULL;

    *at += strlen(key);
    if (**at != '=' || (!is_budget && key[0] != '.'))
        return FAIL(err, "\"%.40s\" is none of .ARGUMENT=PATTERN, calls=N and rate=N", key);
    ++*at;
    TRY(take_pattern(at, &value, err));
    if (is_budget) {
        uint64_t *budget = key[0] == 'c' ? &rule->calls : &rule->rate;

        TRY(units_parse(UNIT_COUNT, value, budget, err));
        return *budget > 0 ? 0 : FAIL(err, "%s is at least 1; for none, deny the tool", key);
    }
    struct tool_condition *condition = APPEND(&rule->conditions);
    condition->negated = text_ends(key, "!");
    condition->pattern = TAKE(value);
    key[strlen(key) - condition->negated] = '\0';
    strv_split(&condition->path, key, ".");
    return 0;
}

int tool_rule_parse(const char *text, struct tool_rule *rule, struct error *err)
{
    AUTO_FREE char *copy = text_copy(text);
    const char *at = text_trim(copy);

    if (strlen(at) > TOOL_RULE_MAX)
        return FAIL(err, "a rule is longer than %d bytes", TOOL_RULE_MAX);
    rule->text = text_copy(at);
    rule->name = text_slice(at, strcspn(at, SPACES));
    if (!*rule->name || strpbrk(rule->name, "=,()"))
        return FAIL(err, "\"%.60s\" does not start with the name of one tool", at);
    for (at += strlen(rule->name); *(at += strspn(at, SPACES));)
        TRY(take_clause(&at, rule, err));
    return 0;
}

void tool_rule_free(struct tool_rule *rule)
{
    FOR_EACH (condition, &rule->conditions) {
        strv_free(&condition->path);
        free(condition->pattern);
    }
    free(rule->conditions.items);
    free(rule->text);
    free(rule->name);
    *rule = (struct tool_rule){0};
}

int tool_rules_load(const struct policy *policy, struct tool_rules *rules, struct error *err)
{
    rules->allows_all = !policy->settings[KEY_TOOLS_ALLOW].origin;
    for (enum ruling ruling = 0; ruling < COUNT(list_keys); ruling++)
        STRV_EACH (text, policy_list(policy, list_keys[ruling]))
            TRY(tool_rule_parse(text, APPEND(&rules->lists[ruling]), err));
    return 0;
}

void tool_rules_free(struct tool_rules *rules)
{
    for (size_t i = 0; i < COUNT(rules->lists); i++) {
        FOR_EACH (rule, &rules->lists[i])
            tool_rule_free(rule);
        free(rules->lists[i].items);
    }
    *rules = (struct tool_rules){0};
}

/*
 * A match that lets a call through is read strictly: letter case counts, and one `*` stops where a
 * list could go on to its next item. A match that stops a call is read loosely.
 */
static bool matches(const char *pattern, const char *text, size_t len, bool strict)
{
    size_t size = strlen(pattern);
    bool reached[TOOL_RULE_MAX + 1] = {true};

    for (size_t at = 0;; at++) {
        bool alive = false;

        for (size_t i = 0; i < size; i++)
            reached[i + 1] |= reached[i] && pattern[i] == '*';
        if (at == len)
            return reached[size];
        unsigned char c = (unsigned char)text[at];
        bool separates = strict && (c <= ' ' || strchr(",;\"<>", c));
        reached[size] = false;
        for (size_t i = size; i-- > 0;) {
            unsigned char wanted = (unsigned char)pattern[i];

            alive |= reached[i];
            if (wanted != '*')
                reached[i + 1] |=
                    reached[i] && (strict ? wanted == c : tolower(wanted) == tolower(c));
            reached[i] &= wanted == '*' && (!separates || pattern[i + 1] == '*');
        }
        if (!alive)
            return false;
    }
}

static bool climbs(const char *text)
{
    for (const char *at = text; (at = strstr(at, "..")); at++)
        if ((at == text || strchr("/\\", at[-1])) && strchr("/\\", at[2]))
            return true;
    return strcasestr(text, "%2e") != NULL;
}

static bool value_matches(const char *pattern, const json_t *value, bool strict)
{
    AUTO_FREE char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    const char *text = dumped ? dumped : json_string_value(value);
    size_t len = dumped ? strlen(dumped) : json_string_length(value);

    if (strict)
        return !(strchr(pattern, '/') && (climbs(text) || strlen(text) != len)) &&
               matches(pattern, text, len, true);
    AUTO_FREE char *copy = text_copy(text);
    const char *trimmed = text_trim(copy);
    AUTO_FREE char *plain = trimmed[0] == '/' ? path_absolute("/", trimmed) : text_copy(trimmed);
    return matches(pattern, text, len, false) || matches(pattern, plain, strlen(plain), false);
}

struct tally {
    size_t values, matching;
};

/* Looks at each value at the end of `path`, in every item of a list and under any spelling. */
static void look(const char *pattern, const char *const *path, json_t *value, bool strict,
                 struct tally *tally)
{
    const char *key;
    json_t *item;
    size_t index;

    json_array_foreach (value, index, item)
        look(pattern, path, item, strict, tally);
    json_object_foreach (value, key, item)
        if (!*path || text_equal_folded(key, *path))
            look(pattern, path + (*path != NULL), item, strict, tally);
    if (!value || *path || json_is_array(value) || json_is_object(value) || json_is_null(value))
        return;
    tally->values++;
    tally->matching += value_matches(pattern, value, strict);
}

static bool holds(const struct tool_condition *condition, json_t *arguments, bool allows)
{
    struct tally tally = {0};

    look(condition->pattern, strv_words(&condition->path), arguments, allows != condition->negated,
         &tally);
    if (allows)
        return condition->negated ? tally.matching == 0
                                  : tally.values > 0 && tally.matching == tally.values;
    return condition->negated ? tally.matching < tally.values : tally.matching > 0;
}

static bool names(const struct tool_rule *rule, const struct tool_call *call, bool allows)
{
    bool of_method = strchr(rule->name, '/');

    if (call->kind != CALL_TOOL && !of_method)
        return false;
    return matches(rule->name, call->name, strlen(call->name), allows);
}

static bool covers(const struct tool_rule *rule, const struct tool_call *call, bool allows)
{
    if (!names(rule, call, allows))
        return false;
    FOR_EACH (condition, &rule->conditions)
        if (!holds(condition, call->arguments, allows))
            return false;
    return true;
}

bool tool_rule_counts(const struct tool_rule *rule, const struct tool_call *call)
{
    return (rule->calls || rule->rate) && covers(rule, call, true);
}

struct decision decide_tool(const struct tool_rules *rules, const struct tool_call *call)
{
    for (enum ruling ruling = 0; ruling < COUNT(list_keys); ruling++) {
        FOR_EACH (rule, &rules->lists[ruling]) {
            if (!covers(rule, call, ruling == RULING_ALLOW))
                continue;
            struct decision decision =
                decision_deny("%s: %.300s", policy_keys[list_keys[ruling]].name, rule->text);
            decision.ruling = ruling;
            return decision;
        }
    }
    if (call->kind == CALL_OTHER_METHOD)
        return decision_deny("berm does not know this method, and no rule allows it");
    if (call->kind == CALL_TOOL && !rules->allows_all)
        return decision_deny("no rule of tools.allow covers it");
    return (struct decision){RULING_ALLOW, "no rule stops it"};
}

bool tool_is_barred(const struct tool_rules *rules, const char *name)
{
    struct tool_call call = {CALL_TOOL, name};
    bool reachable = rules->allows_all;

    for (enum ruling ruling = 0; ruling < COUNT(list_keys); ruling++) {
        FOR_EACH (rule, &rules->lists[ruling]) {
            if (!names(rule, &call, ruling == RULING_ALLOW))
                continue;
            if (ruling == RULING_DENY && rule->conditions.count == 0)
                return true;
            reachable |= ruling != RULING_DENY;
        }
    }
    return !reachable;
}
