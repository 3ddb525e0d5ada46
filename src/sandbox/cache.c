#include "sandbox/cache.h"

#include "base/dir.h"
#include "base/doubt.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

#define CACHE_VERSION 1

/* Within the granularity of its clock, a file can change again and keep its time. */
#define SETTLED (100 * NS_PER_MS)

static char *file_name(const char *subject, const char *topic)
{
    AUTO_FREE char *key = state_key(subject);

    return text_format("%s.%s", key, topic);
}

/* Returns the newest modification time among the files. */
static int64_t fingerprint(const char *subject, const char *topic, const char *question,
                           const struct strv *files, struct buf *out)
{
    int64_t newest = 0;

    buf_printf(out, "%s\n%s\n", subject, question);
    STRV_EACH (path, files) {
        struct stat st = {0};

        stat(path, &st);
        /* The change time cannot be set back, but berm's own link to git's index moves it. */
        int64_t changed =
            clock_from_timespec(text_equal(topic, CACHE_CHECKSUM) ? st.st_ctim : st.st_mtim);
        buf_printf(out, "%llu %lld %lld\n", (unsigned long long)st.st_ino, (long long)st.st_size,
                   (long long)changed);
        newest = GREATER(newest, changed);
    }
    return newest;
}

bool cache_get(const struct state *state, const char *subject, const char *topic,
               const char *question, struct strv *answer)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_SURVEYS);
    AUTO_FREE char *name = file_name(subject, topic);
    AUTO_JSON *object = NULL;
    AUTO_STRV files = {0};
    AUTO_BUF now = {0};
    struct error ignored;

    if (json_read_file(dir, name, CACHE_VERSION, &object, &ignored) < 0)
        return false;
    json_stored_list(object, "files", &files);
    fingerprint(subject, topic, question, &files, &now);
    AUTO_FREE char *then = json_stored_text(object, "fingerprint");
    if (!text_equal(then, now.data))
        return false;
    json_stored_list(object, "answer", answer);
    return true;
}

void cache_put(const struct state *state, const char *subject, const char *topic,
               const char *question, int64_t asked, const struct strv *files,
               const struct strv *answer)
{
    AUTO_FD dir = dir_make(state->dir, STATE_SURVEYS, 0700);
    AUTO_FREE char *name = file_name(subject, topic);
    AUTO_BUF now = {0};
    struct error ignored;

    if (fingerprint(subject, topic, question, files, &now) > asked - SETTLED || doubt_exists())
        return;
    AUTO_JSON *object =
        json_pack("{sisososo}", "version", CACHE_VERSION, "files", json_store_list(files),
                  "fingerprint", json_store_text(now.data), "answer", json_store_list(answer));
    json_write_file(dir, name, object, false, &ignored);
}
