/*
 * The small parsers of text. What they write reads back as the same, and what is escaped cannot
 * drive a terminal or a shell.
 */
#include "base/text.h"

#include <limits.h>
#include <sodium.h>

#include "base/base64.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/path.h"
#include "base/units.h"
#include "mcp/excerpt.h"
#include "parts.h"
#include "policy/url.h"
#include "workspace/ignore.h"

/* jansson is the judge of what is UTF-8. */
static void require_printable(const struct buf *shown)
{
    AUTO_JSON *valid = json_stringn(buf_text(shown), shown->len);
    const uint8_t *at = (const uint8_t *)buf_text(shown);

    REQUIRE(valid && !buf_has(shown, "\xe2\x80\xae") && !buf_has(shown, "\xf3\xa0\x81"));
    for (size_t i = 0; i < shown->len; i++)
        REQUIRE(at[i] >= ' ' && at[i] != 0x7f && (at[i] != 0xc2 || at[i + 1] >= 0xa0));
}

/* Reads it as a shell does. */
static void require_one_word(const char *word, const char *meant)
{
    bool quoted = false;

    REQUIRE(*word);
    for (; *word; word++) {
        if (*word == '\'') {
            quoted = !quoted;
            continue;
        }
        if (!quoted && *word == '\\')
            word++;
        else if (!quoted)
            REQUIRE(*word > ' ' && !strchr("|&;<>()$`\"*?[#~{!", *word));
        REQUIRE(*meant && *word == *meant++);
    }
    REQUIRE(!quoted && !*meant);
}

static void check_escaping(const struct buf *bytes)
{
    AUTO_BUF shown = {0};
    AUTO_BUF again = {0};
    AUTO_BUF quoted = {0};
    AUTO_FREE char *word = text_shell_word(bytes->data);

    text_escape(&shown, bytes->data, bytes->len, "");
    require_printable(&shown);
    text_escape(&again, buf_text(&shown), shown.len, "");
    REQUIRE(buf_equal(&shown, &again));
    text_quote_path(&quoted, "a/", bytes->data);
    require_printable(&quoted);
    require_one_word(word, bytes->data);
    text_closest(bytes->data, WORDS("network", "limits"));
}

static void check_base64(const struct buf *bytes)
{
    AUTO_FREE char *encoded = base64_encode(bytes->data, bytes->len);
    size_t size = sodium_base64_encoded_len(bytes->len, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *expected = memory_zeroed(size, 1);
    AUTO_BUF decoded = {0};

    sodium_bin2base64(expected, size, (const uint8_t *)bytes->data, bytes->len,
                      sodium_base64_VARIANT_ORIGINAL);
    REQUIRE(text_equal(encoded, expected));
    REQUIRE(base64_decode(encoded, &decoded) && buf_equal(&decoded, bytes));
    base64_decode(bytes->data, &decoded);
}

static void check_units(const char *text)
{
    int64_t time = units_parse_iso_time(text);
    uint64_t value;
    uint64_t again;
    struct error err;

    for (enum unit_kind kind = UNIT_COUNT; kind <= UNIT_THOUSANDTHS; kind++)
        if (units_parse(kind, text, &value, &err) == 0)
            REQUIRE(units_parse(kind, units_format_exactly(kind, value).text, &again, &err) == 0 &&
                    again == value);
    REQUIRE(time < 0 || units_parse_iso_time(units_iso_time(time).text) == time);
    /* Digits past the third do not move it. */
    AUTO_FREE char *finer = text_format("%.23s987Z", units_iso_time(GREATER(time, 0)).text);
    REQUIRE(units_parse_iso_time(finer) == GREATER(time, 0));
}

static void check_json(const struct buf *bytes)
{
    AUTO_JSON *object = json_pack("{so}", "a", json_store_text(bytes->data));
    AUTO_FREE char *again = json_stored_text(object, "a");
    AUTO_JSON *report = json_report_text(bytes->data);
    AUTO_EXCERPT excerpt = {.limit = 16};

    REQUIRE(text_equal(again, bytes->data) && json_is_string(report));
    json_object_set_new(object, "a", json_incref(report));
    free(json_stored_text(object, "a"));
    excerpt_add(&excerpt, bytes->data, bytes->len / 3);
    excerpt_add(&excerpt, bytes->data + bytes->len / 3, bytes->len - bytes->len / 3);
    AUTO_JSON *shown = excerpt_text(&excerpt);
    REQUIRE(json_is_string(shown) && strlen(json_string_value(shown)) == json_string_length(shown));
}

static void check_url(const char *text, const char *pattern)
{
    AUTO_BUF encoded = {0};
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *query = NULL;
    struct error err;

    url_encode(&encoded, text, "");
    AUTO_FREE char *decoded = url_decode(buf_text(&encoded), encoded.len, true);
    REQUIRE(text_equal(decoded, text));
    if (url_parse_target(text, &path, &query, &err) < 0 || path[0] != '/')
        return;
    REQUIRE(!strstr(path, "/../") && !strstr(path, "/./") && !text_ends(path, "/.."));
    for (enum url_reading reading = 0; reading < URL_READINGS; reading++) {
        AUTO_FREE char *read = url_read(path, reading, false);

        REQUIRE(url_match("/**", read, false));
        if (pattern[0] == '/' && url_match(pattern, read, false))
            REQUIRE(url_match(pattern, read, true));
    }
}

static void check_paths(const char *text, const struct buf *pattern)
{
    AUTO_FREE char *absolute = path_absolute("/", text);
    AUTO_FREE char *again = path_absolute("/elsewhere", absolute);
    const char *path = absolute + 1;
    AUTO_FREE char *quoted = glob_quote(path);
    AUTO_FREE char *anchored = glob_anchor(pattern->data);
    AUTO_FREE char *below = path_join(path, "below");
    AUTO_FREE char *above = path_parent(path);
    AUTO_IGNORE ignore = {0};

    REQUIRE(text_equal(absolute, again) && (!*path || path_is_plain(path)));
    REQUIRE(glob_fixed_len(anchored) <= strlen(anchored));
    if (!*path || strlen(path) > NAME_MAX)
        return;
    REQUIRE(glob_match(quoted, path, 0));
    REQUIRE(!glob_match(quoted, pattern->data, 0) || !path_is_plain(pattern->data) ||
            text_equal(path, pattern->data));
    if (glob_match(anchored, path, 0))
        REQUIRE(glob_match(anchored, below, GLOB_AND_BELOW) &&
                glob_match(anchored, above, GLOB_LEADS_TO));
    ignore_begin(&ignore, &(struct repo){0}, pattern);
    REQUIRE(!ignore_matches(&ignore, path, false) || ignore.count > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    const struct buf *text = &parts.part[0];

    check_escaping(text);
    check_base64(text);
    check_units(text->data);
    check_json(text);
    check_url(text->data, parts.part[1].data);
    check_paths(text->data, &parts.part[1]);
    return 0;
}
