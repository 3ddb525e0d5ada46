#include <stdlib.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "unit.h"

TEST(globs_match_by_component)
{
    static const struct {
        const char *pattern, *path;
        unsigned flags;
        bool matches;
    } cases[] = {
        {"*.c", "a.c", 0, true},
        {"*.c", "d/a.c", 0, false},
        {"**/a", "a", 0, true},
        {"**/a/b", "a/a/b", 0, true},
        {"a/**", "a", 0, false},
        {"a/**", "a/b/c", 0, true},
        {"a/**/z", "a/z", 0, true},
        {"a\\*", "ab", 0, false},
        {"a", "a/b", 0, false},
        {"a", "a/b", GLOB_AND_BELOW, true},
        {"a/b", "a", GLOB_LEADS_TO, true},
        {"a/b", "b", GLOB_LEADS_TO, false},
        {"A?", "ab", GLOB_ANY_CASE, true},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        if (glob_match(cases[i].pattern, cases[i].path, cases[i].flags) != cases[i].matches)
            fail_msg("%s against %s", cases[i].pattern, cases[i].path);
}

TEST(many_wildcards_do_not_take_exponential_time)
{
    AUTO_BUF pattern = {0};
    AUTO_BUF path = {0};

    for (int i = 0; i < 200; i++) {
        buf_add_text(&pattern, "**/*a*a*a*/");
        buf_add_text(&path, "aaaaaaaaaaaaaaaa/aaaaaaaaaaaaaaaa/");
    }
    buf_add_text(&pattern, "b");
    buf_add_text(&path, "a");
    assert_false(glob_match(pattern.data, path.data, 0));
}

TEST(paths_are_compared_by_component)
{
    AUTO_FREE char *absolute = path_absolute("/a/b", "../../../c//./d/");

    assert_string_equal(absolute, "/c/d");
    assert_string_equal(path_below("/a/b", "/a"), "b");
    assert_string_equal(path_below("/a", "/"), "a");
    assert_null(path_below("/ab", "/a"));
    assert_true(path_is_plain("a/..b/c."));
    for (const char *const *bad = WORDS("", "/a", "a/", "a//b", "./a", "a/.."); *bad; bad++)
        assert_false(path_is_plain(*bad));
}

TEST(escaping_leaves_text_and_nothing_else)
{
    static const char hostile[] = "na\xc3\xafve\x1b[2J\n\xc2\x9b\xe2\x80\xae\xff\xc0\xaf\0.";
    AUTO_BUF out = {0};

    text_escape(&out, hostile, sizeof(hostile) - 1, "");
    assert_string_equal(out.data,
                        "na\xc3\xafve\\x1b[2J\\x0a\\xc2\\x9b\\xe2\\x80\\xae\\xff\\xc0\\xaf\\x00.");
}

TEST(suggested_commands_are_safe_to_paste)
{
    AUTO_FREE char *plain = text_shell_word("/a/b-c");
    AUTO_FREE char *odd = text_shell_word("it's $(x)");

    assert_string_equal(plain, "/a/b-c");
    assert_string_equal(odd, "'it'\\''s $(x)'");
}

TEST(amounts_are_read_and_written)
{
    static const struct {
        enum unit_kind kind;
        const char *text, *written; /* NULL if it is refused */
    } cases[] = {
        {UNIT_BYTES, "1536 MiB", "1.5G"},
        {UNIT_BYTES, "2gb", "2G"},
        {UNIT_BYTES, "1G1M", NULL},
        {UNIT_BYTES, "1e9", NULL},
        {UNIT_BYTES, "1,5G", NULL},
        {UNIT_MILLISECONDS, "1h 30m", "90m"},
        {UNIT_MILLISECONDS, "0.25", "250ms"},
        {UNIT_MILLISECONDS, "1m30", NULL},
        {UNIT_THOUSANDTHS, "0.3", "0.3"},
        {UNIT_COUNT, "1.5", NULL},
        {UNIT_COUNT, "", NULL},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error err;
        uint64_t value = 0;

        assert_int_equal(units_parse(cases[i].kind, cases[i].text, &value, &err),
                         cases[i].written ? 0 : -1);
        if (cases[i].written)
            assert_string_equal(units_format(cases[i].kind, value).text, cases[i].written);
    }
}

TEST(only_a_regular_file_beneath_the_directory_is_opened)
{
    AUTO_FREE char *top = path_join(getenv("TMPDIR") ?: "/tmp", "beneath-XXXXXX");
    AUTO_FD outer = dir_open(mkdtemp(top));
    AUTO_FD dir = dir_make(outer, "dir", 0700);

    assert_int_equal(file_create(dir, "file", "", 0, 0600), 0);
    assert_int_equal(symlinkat("file", dir, "link"), 0);
    assert_int_equal(mkfifoat(dir, "fifo", 0600), 0);
    for (const char *const *name = WORDS("link", "fifo", "../dir/file"); *name; name++)
        assert_int_equal(file_open_regular(dir, *name), -1);
    AUTO_FD file = file_open_regular(dir, "file");
    assert_true(file >= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_by_component),
        cmocka_unit_test(many_wildcards_do_not_take_exponential_time),
        cmocka_unit_test(paths_are_compared_by_component),
        cmocka_unit_test(escaping_leaves_text_and_nothing_else),
        cmocka_unit_test(suggested_commands_are_safe_to_paste),
        cmocka_unit_test(amounts_are_read_and_written),
        cmocka_unit_test(only_a_regular_file_beneath_the_directory_is_opened),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
