/*
 * What a worker reads from a cluster's store. The parts are a record, and the pieces of a parcel.
 * A record that is taken can be written and read again. Unpacking touches nothing beside its
 * directory, makes no device but a whiteout, and leaks no descriptor.
 *
 * This file stands in for store/s3.c, with a store in which every checksum is empty.
 */
#include "base/path.h"
#include "parts.h"
#include "scratch.h"
#include "server/moving_record.h"
#include "store/parcel.h"

#define ID "aaaaaaaaaaaaaaaaaaaa"

static struct parts objects;

char *s3_checksum(const struct buf *content)
{
    (void)content;
    return text_copy("");
}

int s3_get(struct s3 *s3, const char *name, struct buf *content, char **etag, struct error *err)
{
    const struct buf *object =
        &objects.part[text_starts(name, "records/") ? 0 : 1 + *path_name(name) - '0'];

    (void)s3, (void)etag, (void)err;
    buf_free(content);
    buf_add(content, object->data, object->len);
    return 0;
}

int s3_put(struct s3 *s3, const char *name, const struct buf *content, const char *condition,
           struct error *err)
{
    (void)s3, (void)name, (void)condition, (void)err;
    buf_free(&objects.part[0]);
    buf_add(&objects.part[0], content->data, content->len);
    return 0;
}

int s3_open(struct s3 *s3, const char *url, struct error *err)
{
    (void)s3, (void)url, (void)err;
    abort();
}

int s3_delete(struct s3 *s3, const char *name, struct error *err)
{
    (void)s3, (void)name, (void)err;
    abort();
}

int s3_list(struct s3 *s3, const char *start, struct strv *rests, struct error *err)
{
    (void)s3, (void)start, (void)rests, (void)err;
    abort();
}

static void check_record(void)
{
    struct server server = {.store = &(struct store){0}};
    AUTO_RECORD record = {0};
    AUTO_RECORD again = {0};
    struct error err;

    if (record_read(&server, ID, &record, &err) < 0)
        return;
    REQUIRE(record_write(&server, &record, &err) == 0);
    REQUIRE(record_read(&server, ID, &again, &err) == 0);
    REQUIRE(again.busy == record.busy && text_equal(again.lease.key, record.lease.key));
}

static enum walk_step require_no_device(const struct walk_entry *entry, void *context)
{
    (void)context;
    REQUIRE(entry->st.st_rdev == 0 && !S_ISBLK(entry->st.st_mode));
    return WALK_ON;
}

static void check_parcel(void)
{
    AUTO_FD top = scratch_begin();
    struct parcel parcel = {.name = "files"};

    strv_add_words(&parcel.checksums, WORDS("", "", ""));
    parcel_fetch(&parcel, top, &(struct error){0});
    REQUIRE(dir_walk(top, require_no_device, NULL) >= 0);
    strv_free(&parcel.checksums);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors = count_descriptors();

    objects = parts_split(data, size);
    check_record();
    check_parcel();
    parts_free(&objects);
    REQUIRE(count_descriptors() == descriptors);
    scratch_end();
    return 0;
}
