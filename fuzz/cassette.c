/*
 * Any bytes are read as a cassette or refused, and each request in one finds an exchange. The same
 * bytes serve as a header, a body and a reply, where cutting a reply never changes its renaming.
 */
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "cassette/coding.h"
#include "cassette/index.h"
#include "cassette/scrub.h"
#include "fuzz.h"

static void ask_for_each(struct cassette_index *index)
{
    FOR_EACH (recorded, index) {
        AUTO_JSON *request = cassette_read_at(index->fd, recorded->request);
        AUTO_NORMAL sent = {0};
        AUTO_STRV lines = {0};
        AUTO_BUF body = {0};

        REQUIRE(request && cassette_body(request, &body));
        normal_make(index->rules, request, &body, &sent);
        bool unused = !recorded->used;
        struct recorded *found = index_find(index, &sent);
        REQUIRE(found || !unused);
        if (found && (found->settled || index_tries_are_harmless(index, found)))
            index_use(index, found, &sent);
        buf_set_len(&sent.text, sent.text.len / 2);
        index_explain(index, &sent, &lines);
        STRV_EACH (line, &lines)
            REQUIRE(*line);
    }
}

static void read_as_cassette(const uint8_t *data, size_t size)
{
    static struct normal_rules rules;
    AUTO_FD fd = memfd_create("cassette", MFD_CLOEXEC);
    AUTO(index_free) struct cassette_index index = {fd, &rules};
    struct error err;

    REQUIRE(fd_write_all(fd, data, size) == 0);
    if (rules.count == 0)
        REQUIRE(normal_add_rule(&rules, "id-key call_id", &err) == 0 &&
                normal_add_rule(&rules, "id [a-f0-9]{7}", &err) == 0 &&
                normal_add_rule(&rules, "ignore \\d*s?", &err) == 0);
    for (int check_sums = 0; check_sums < 2; check_sums++) {
        AUTO(cassette_survey_free) struct cassette_survey survey = {0};

        REQUIRE(cassette_survey(fd, check_sums, &survey, &err) < 0 || survey.whole <= size);
    }
    if (index_load(&index, &err) == 0)
        ask_for_each(&index);
}

static void rename_in_pieces(const struct buf *text)
{
    AUTO(aliases_free) struct aliases aliases = {0};
    struct renaming at_once = {0};
    struct renaming by_bytes = {0};
    AUTO_BUF whole = {0};
    AUTO_BUF pieced = {0};

    aliases_add(&aliases, "abcdef1", "longer-than-that");
    aliases_add(&aliases, "abcdef1-2", "x");
    aliases_rename(&aliases, &at_once, text->data, text->len, true, &whole);
    for (size_t i = 0; i < text->len; i++)
        aliases_rename(&aliases, &by_bytes, text->data + i, 1, i + 1 == text->len, &pieced);
    REQUIRE(buf_equal(&whole, &pieced));
    buf_free(&at_once.held);
    buf_free(&by_bytes.held);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"Authorization", "Cookie", "Location"};
    AUTO(scrub_free) struct scrubber scrubber = {0};
    AUTO_BUF body = {0};

    read_as_cassette(data, size);
    buf_add(&body, data, size);
    if (coding_undo("gzip", 4096, &body) || coding_undo("zstd", 4096, &body))
        REQUIRE(body.len <= 4096);
    rename_in_pieces(&body);
    for (size_t i = 0; i < COUNT(names); i++)
        free(scrub_header(&scrubber, names[i], buf_text(&body)));
    scrub_document(&scrubber, "application/x-www-form-urlencoded", &body);
    scrub_mask(&scrubber, body.data, body.len);
    return 0;
}
