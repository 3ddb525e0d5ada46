#include "policy/layer.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"

static int parse_choice(const struct key *key, const char *value, uint64_t *number,
                        struct error *err)
{
    static const char *const other_spellings[2][2] = {{"yes", "on"}, {"no", "off"}};
    AUTO_STRV choices = {0};

    for (size_t i = 0; key->choices[i]; i++) {
        bool other = key->type == TYPE_SWITCH && (strcasecmp(value, other_spellings[i][0]) == 0 ||
                                                  strcasecmp(value, other_spellings[i][1]) == 0);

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

static int parse_glob(enum key_id id, const char *value, const struct policy_places *places,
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
    if (id == KEY_HIDE && pattern[0] == '/') {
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
    size_t len = key->type == TYPE_VARIABLES ? strcspn(value, "=") : strlen(value);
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

static int add_item(struct strv *list, enum key_id id, const char *value,
                    const struct policy_places *places, struct error *err)
{
    const struct key *key = &policy_keys[id];
    const char *rest = after_tilde(value);
    AUTO_FREE char *item = NULL;

    if (!*value)
        return FAIL(err, "an entry is empty");
    if (list->count == POLICY_LIST_MAX)
        return FAIL(err, "there are more than %d entries", POLICY_LIST_MAX);
    if (key->type == TYPE_PATHS) {
        TRY(check_path(value, err));
        item = rest ? path_absolute(places->home, rest + strspn(rest, "/"))
                    : path_absolute(places->dir, value);
    } else if (key->type == TYPE_GLOBS) {
        TRY(parse_glob(id, value, places, &item, err));
    } else {
        TRY(check_variable(key, value, err));
        item = text_copy(value);
    }
    if (key->type == TYPE_VARIABLES)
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
        TRY(add_item(&setting->list, id, value, places, err));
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
    strv_free(&layer->unavailable);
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
