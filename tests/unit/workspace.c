#include <stdlib.h>

#include "base/dir.h"
#include "unit.h"
#include "workspace/content.h"
#include "workspace/secrets.h"
#include "workspace/table.h"

TEST(credentials_are_scrubbed_and_nothing_else)
{
    static const char *const cases[][3] = {
        {"config", "url = https://u:p@ss@h.test/a@b\n", "url = https://h.test/a@b\n"},
        {"config", "url = ssh://u:p@h.test/r\nurl = git@h.test:r\n",
         "url = ssh://h.test/r\nurl = git@h.test:r\n"},
        {"config", "[http] extraHeader = A: \\\r\n b\r\n[core]\r\nbare = false",
         "[http]\n[core]\r\nbare = false"},
        {"config", "[Credential \"a]\"]\n\thelper = x\n[a]\n\tb = c\n",
         "[Credential \"a]\"]\n[a]\n\tb = c\n"},
        {"config", "[branch \"fix-token\"]\n\tremote = origin\n",
         "[branch \"fix-token\"]\n\tremote = origin\n"},
        {".npmrc", "_auth=a\n; _password = b\nkey=c\nfund=false\n", "fund=false\n"},
        {".npmrc", "registry=https://t@r.test/\n", "registry=https://r.test/\n"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_BUF text = {0};
        AUTO_BUF clean = {0};

        buf_add_text(&text, cases[i][1]);
        secrets_scrub(cases[i][0], &text, &clean);
        assert_string_equal(buf_text(&clean), cases[i][2]);
    }
}

TEST(a_hash_does_not_depend_on_where_the_holes_are)
{
    AUTO_FD tmp = dir_open(getenv("TMPDIR"));
    AUTO_CONTENT dense = CONTENT_INIT;
    AUTO_CONTENT sparse = {.fd = file_open_beneath(tmp, "sparse", O_RDWR | O_CREAT, 0600),
                           .size = 1 << 20};
    struct entry hashes[3] = {0};

    dense.bytes = (struct buf){memory_zeroed(sparse.size, 1), sparse.size, sparse.size};
    dense.size = sparse.size;
    dense.bytes.data[500000] = 'x';
    assert_int_equal(pwrite(sparse.fd, "x", 1, 500000), 1);
    assert_int_equal(ftruncate(sparse.fd, (off_t)sparse.size), 0);
    assert_int_equal(content_hash(&dense, &hashes[0]), 0);
    assert_int_equal(content_hash(&sparse, &hashes[1]), 0);
    dense.bytes.data[500000] = '\0';
    dense.bytes.data[500000 + 65536] = 'x';
    assert_int_equal(content_hash(&dense, &hashes[2]), 0);
    assert_true(content_same_hash(&hashes[0], &hashes[1]));
    assert_false(content_same_hash(&hashes[0], &hashes[2]));
}

TEST(a_table_finds_the_latest_entry_and_refuses_damage)
{
    AUTO_FD tmp = dir_open(getenv("TMPDIR"));
    AUTO_DRAFT draft = {0};
    AUTO_TABLE table = TABLE_INIT;
    struct error err;

    table_draft_add(&draft, "b", &(struct entry){.size = 1});
    table_draft_add(&draft, "a/\xff", &(struct entry){.size = 2});
    table_draft_add(&draft, "b", &(struct entry){.size = 3});
    assert_int_equal(table_draft_write(&draft, tmp, "table", false, &err), 0);
    assert_int_equal(table_open(tmp, "table", &table, &err), 0);
    assert_int_equal(table.count, 2);
    assert_int_equal(table_find(&table, "b")->size, 3);
    assert_null(table_find(&table, "a"));

    AUTO_FD file = file_open_beneath(tmp, "table", O_WRONLY, 0);
    assert_int_equal(ftruncate(file, 100), 0);
    assert_int_equal(table_open(tmp, "table", &table, &err), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credentials_are_scrubbed_and_nothing_else),
        cmocka_unit_test(a_hash_does_not_depend_on_where_the_holes_are),
        cmocka_unit_test(a_table_finds_the_latest_entry_and_refuses_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
