/*
 * The first part has events, a line each, which are logged and then read as `log` and `why` do.
 * The second says where to damage the log or its seal, and the third with what. The log verifies
 * before that, and never afterwards. A log that was found tampered with stays so when it goes on.
 */
#include "audit/event.h"
#include "audit/verify.h"
#include "cli/digest.h"
#include "parts.h"
#include "scratch.h"

enum damage {
    OVERWRITE,
    INSERT,
    REMOVE,
    CUT_OFF,
    DAMAGES
};

#define IN_SEAL 0x80

static void write_events(const struct log *log, const char *text)
{
    AUTO_STRV lines = {0};
    struct error err;

    strv_split(&lines, text, "\n");
    REQUIRE(log_write(log, json_pack("{ss}", "event", "snapshot"), false, &err) == 0);
    STRV_EACH (line, &lines) {
        AUTO_JSON *event = json_loads(line, 0, NULL);

        if (*event_text(event, "event"))
            REQUIRE(log_write(log, TAKE(event), false, &err) == 0);
    }
}

static void read_events(const struct log *log)
{
    AUTO_LOG_READER reader = {log->file};
    AUTO_DIGEST digest = {0};
    AUTO_STRV lines = {0};

    for (json_t *event; (event = log_next_event(&reader)); json_decref(event)) {
        free(event_describe(event));
        digest_clock(event, true);
    }
    digest_read(log, &digest);
    digest_summarise(&digest, &lines);
}

/* Returns whether that changed what the file says. */
static bool damage(int file, enum damage kind, size_t at, const struct buf *with)
{
    AUTO_BUF before = {0};
    AUTO_BUF after = {0};

    REQUIRE(lseek(file, 0, SEEK_SET) == 0 && fd_read_all(file, SIZE_MAX, &before) == 0);
    at %= before.len;
    size_t rest = kind == CUT_OFF ? before.len : at + (kind == INSERT ? 0 : with->len);
    buf_add(&after, before.data, at);
    buf_add(&after, with->data, kind == REMOVE ? 0 : with->len);
    if (rest < before.len)
        buf_add(&after, before.data + rest, before.len - rest);
    REQUIRE(ftruncate(file, 0) == 0 && lseek(file, 0, SEEK_SET) == 0);
    REQUIRE(fd_write_all(file, after.data, after.len) == 0);
    /* A last newline is put back by the next write, and what lies behind a seal is never read. */
    if (after.len + 1 == before.len)
        buf_add_char(&after, '\n');
    return after.len < before.len || memcmp(before.data, after.data, before.len) != 0;
}

static void check_log(struct log *log, const struct parts *parts)
{
    uint8_t how[3] = {0};
    struct error err;

    memcpy(how, parts->part[1].data, LESSER(parts->part[1].len, sizeof(how)));
    write_events(log, parts->part[0].data);
    REQUIRE(log_verify(log, true).state != LOG_TAMPERED);
    bool changed = damage(how[0] & IN_SEAL ? log->seal : log->file, how[0] % DAMAGES,
                          (size_t)how[1] << 8 | how[2], &parts->part[2]);
    read_events(log);
    if (!changed)
        return;
    REQUIRE(log_verify(log, true).state == LOG_TAMPERED);
    REQUIRE(log_write(log, json_pack("{ss}", "event", "stop"), false, &err) == 0);
    REQUIRE(log_verify(log, true).state == LOG_TAMPERED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    AUTO_FD top = scratch_begin();
    AUTO_FD dir = dir_make(top, LOG_DIR, 0700);
    AUTO_LOG log = LOG_INIT;
    struct error err;

    REQUIRE(file_create(dir, "key", (char[LOG_KEY_SIZE]){0}, LOG_KEY_SIZE, 0600) == 0);
    REQUIRE(log_open(top, "workspace/1-box", true, &log, &err) == 0);
    check_log(&log, &parts);
    scratch_end();
    return 0;
}
