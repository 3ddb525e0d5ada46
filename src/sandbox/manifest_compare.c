/* Checks and compares manifests and outcomes. A recorded one may have been written by anyone. */
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "sandbox/manifest_entries.h"

#define LINES_MAX 50 /* for one section */

struct section {
    const char *name;
    const char *label;  /* what comes before a key */
    const char *absent; /* what it means to have no entry */
};

static const struct section of_manifest[] = {
    {"run", "", "none"},
    {"policy", "policy ", "not set"},
    {"workspace", "the workspace's ", "none"},
    {"dirty", "the workspace's file ", "as committed, or absent"},
    {"variables", "variable ", "not set"},
    {"locale", "locale ", "not set"},
};

static const struct section of_outcome[] = {
    {"end", "", "none"},
    {"files", "", "unchanged"},
    {"commits", "commit ", "none"},
    {"databases", "database ", "unchanged"},
};

static const struct section of_programs = {"programs", "program ", "not run"};

static bool is_value(json_t *value)
{
    size_t index;
    json_t *item;

    json_array_foreach (value, index, item)
        if (!json_is_string(item) || index > MANIFEST_ENTRIES_MAX)
            return false;
    return json_is_array(value) || json_is_string(value);
}

static int check_section(json_t *recorded, const char *what, const char *name, struct error *err)
{
    json_t *section = json_object_get(recorded, name);
    const char *key;
    json_t *value;

    if (!json_is_object(section))
        return FAIL(err, "the recorded %s is damaged: it has no object \"%s\"", what, name);
    if (json_object_size(section) > MANIFEST_ENTRIES_MAX + 1)
        return FAIL(err, "the recorded %s has more than %d entries in \"%s\"", what,
                    MANIFEST_ENTRIES_MAX, name);
    json_object_foreach (section, key, value)
        if (!is_value(value))
            return FAIL(err, "the recorded %s is damaged: \"%.200s\" in \"%s\" is not text", what,
                        key, name);
    return 0;
}

static int check(json_t *recorded, const char *what, const struct section *sections, size_t count,
                 struct error *err)
{
    json_int_t version = json_integer_value(json_object_get(recorded, "version"));

    if (version < 1)
        return FAIL(err, "the recorded %s is damaged: it has no version", what);
    if (version > MANIFEST_VERSION)
        return FAIL(err, "the recorded %s has format %lld, which needs a newer berm", what,
                    (long long)version);
    for (size_t i = 0; i < count; i++)
        TRY(check_section(recorded, what, sections[i].name, err));
    return 0;
}

int manifest_check(json_t *recorded, struct error *err)
{
    return check(recorded, "manifest", of_manifest, COUNT(of_manifest), err);
}

int outcome_check(json_t *recorded, struct error *err)
{
    TRY(check(recorded, "outcome", of_outcome, COUNT(of_outcome), err));
    return check_section(recorded, "outcome", of_programs.name, err);
}

/* A hash tells a person nothing. */
static char *without_hash(const json_t *value, const char *absent)
{
    const char *text = json_string_value(value) ?: absent;
    size_t len = strlen(text);
    size_t mark = strlen(ENTRIES_HASH_MARK);
    const char *digits = text + len - LESSER(len, ENTRIES_HASH_LEN);

    if (strspn(digits, "0123456789abcdef") != ENTRIES_HASH_LEN || digits == text)
        return text_format("%.300s", text);
    len = (size_t)(digits - text);
    if (len >= mark && text_starts(digits - mark, ENTRIES_HASH_MARK))
        return len == mark ? text_copy("set") : text_slice(text, LESSER(len - mark - 1, 300));
    return digits[-1] == ' ' ? text_slice(text, LESSER(len - 1, 300)) : text_format("%.300s", text);
}

static void to_sorted(json_t *array, struct strv *list)
{
    size_t index;
    json_t *item;

    json_array_foreach (array, index, item)
        strv_add(list, json_string_value(item));
    if (json_is_string(array))
        strv_add(list, json_string_value(array));
    strv_sort(list);
}

static void compare_lists(const char *subject, json_t *then, json_t *now, struct strv *lines)
{
    AUTO_STRV before = {0};
    AUTO_STRV after = {0};

    to_sorted(then, &before);
    to_sorted(now, &after);
    STRV_EACH (item, &before)
        if (!strv_search(&after, item))
            strv_printf(lines, "%s: no longer has %.300s", subject, item);
    STRV_EACH (item, &after)
        if (!strv_search(&before, item))
            strv_printf(lines, "%s: now has %.300s", subject, item);
}

static void compare_entry(const struct section *section, const char *key, json_t *then, json_t *now,
                          struct strv *lines)
{
    if (json_equal(then, now))
        return;
    AUTO_JSON *holder = json_pack("{ss}", "key", key);
    AUTO_FREE char *name = json_stored_text(holder, "key");
    AUTO_FREE char *subject = text_equal(key, ENTRIES_REST)
                                  ? text_format("what lies beyond %d paths", MANIFEST_ENTRIES_MAX)
                                  : text_format("%s%.1000s", section->label, name ?: "");
    AUTO_FREE char *before = without_hash(then, section->absent);
    AUTO_FREE char *after = without_hash(now, section->absent);

    if (json_is_array(then) || json_is_array(now))
        compare_lists(subject, then, now, lines);
    else if (text_equal(before, after))
        strv_printf(lines, "%s: differs", subject);
    else
        strv_printf(lines, "%s: was %s, is now %s", subject, before, after);
}

/* Unless `one_sided`, what only one of them has is passed over. */
static void compare_section(const struct section *section, json_t *recorded, json_t *present,
                            bool one_sided, struct strv *lines)
{
    json_t *then = json_object_get(recorded, section->name);
    json_t *now = json_object_get(present, section->name);
    AUTO_STRV found = {0};
    const char *key;
    json_t *value;

    json_object_foreach (then, key, value)
        if (one_sided || json_object_get(now, key))
            compare_entry(section, key, value, json_object_get(now, key), &found);
    json_object_foreach (now, key, value)
        if (one_sided && !json_object_get(then, key))
            compare_entry(section, key, NULL, value, &found);
    for (size_t i = 0; i < LESSER(found.count, LINES_MAX); i++)
        strv_add(lines, found.items[i]);
    if (found.count > LINES_MAX)
        strv_printf(lines, "and %zu more of that kind", found.count - LINES_MAX);
}

int manifest_compare(json_t *recorded, json_t *present, struct strv *drift, struct error *err)
{
    TRY(manifest_check(recorded, err));
    for (size_t i = 0; i < COUNT(of_manifest); i++)
        compare_section(&of_manifest[i], recorded, present, true, drift);
    return 0;
}

int outcome_compare(json_t *recorded, json_t *present, struct strv *drift, struct strv *differences,
                    struct error *err)
{
    size_t earlier = differences->count;

    TRY(outcome_check(recorded, err));
    for (size_t i = 0; i < COUNT(of_outcome); i++)
        compare_section(&of_outcome[i], recorded, present, true, differences);
    /* Which helpers a program starts depends on its caches. That matters only as an explanation. */
    compare_section(&of_programs, recorded, present, differences->count > earlier, drift);
    return 0;
}
