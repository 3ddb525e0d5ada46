#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "image/tar.h"
#include "store/parcel.h"

struct sending {
    struct parcel *parcel;
    struct archive *disk, *tar;
    struct archive_entry_linkresolver *links;
    struct buf piece;
    bool has_failed; /* and `err` says why, of which libarchive knows nothing */
    struct error *err;
};

static int refuse(struct sending *sending, const char *what)
{
    error_set(sending->err, 0, "it has %s", what);
    sending->err->code = EFBIG;
    return -1;
}

static int send_piece(struct sending *sending)
{
    struct parcel *parcel = sending->parcel;
    AUTO_FREE char *name = text_format("%s/%zu", parcel->name, parcel->checksums.count);

    if (parcel->checksums.count == PARCEL_PIECES_MAX)
        return refuse(sending, "more than 64G of compressed files");
    TRY(s3_put(parcel->s3, name, &sending->piece, NULL, sending->err));
    strv_add_owned(&parcel->checksums, s3_checksum(&sending->piece));
    buf_set_len(&sending->piece, 0);
    return 0;
}

static la_ssize_t take_bytes(struct archive *tar, void *context, const void *bytes, size_t len)
{
    struct sending *sending = context;

    (void)tar;
    if (sending->has_failed)
        return -1;
    len = LESSER(len, PARCEL_PIECE - sending->piece.len);
    buf_add(&sending->piece, bytes, len);
    sending->has_failed = sending->piece.len == PARCEL_PIECE && send_piece(sending) < 0;
    return sending->has_failed ? -1 : (la_ssize_t)len;
}

static int fail(const struct sending *sending, struct archive *archive)
{
    const char *cause = archive_error_string(archive);

    return sending->has_failed ? -1 : FAIL(sending->err, "cannot pack it: %s", cause ? cause : "");
}

/* libarchive wants to be handed the bytes of a hole, but does not look at them. */
static int add_content(struct sending *sending, la_int64_t size)
{
    static char zeros[MIB];

    for (la_int64_t at = 0; at < size;) {
        const void *block = zeros;
        size_t len = 0;
        la_int64_t offset = 0;
        int status = archive_read_data_block(sending->disk, &block, &len, &offset);

        if (status != ARCHIVE_OK && status != ARCHIVE_EOF)
            return fail(sending, sending->disk);
        for (la_int64_t end = status == ARCHIVE_EOF ? size : offset, step; at < end; at += step)
            if ((step = archive_write_data(sending->tar, zeros,
                                           LESSER(sizeof(zeros), (size_t)(end - at)))) <= 0)
                return fail(sending, sending->tar);
        if (len > 0 && archive_write_data(sending->tar, block, len) != (la_ssize_t)len)
            return fail(sending, sending->tar);
        at += (la_int64_t)len;
    }
    return 0;
}

/* What parcel_fetch would refuse is refused now, while the files are still here. */
static int add_all(struct sending *sending)
{
    struct archive_entry *entry;
    struct archive_entry *unused;

    for (size_t count = 1;; count++) {
        int status = archive_read_next_header(sending->disk, &entry);

        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK)
            return fail(sending, sending->disk);
        if (count >= TAR_ENTRIES_MAX)
            return refuse(sending, "four million files or more");
        if (strlen(archive_entry_pathname(entry)) >= PATH_MAX - 1)
            return refuse(sending, "a path that is longer than the kernel takes");
        if (archive_entry_filetype(entry) == AE_IFSOCK)
            continue;
        archive_read_disk_descend(sending->disk);
        archive_entry_linkify(sending->links, &entry, &unused);
        if (archive_write_header(sending->tar, entry) < ARCHIVE_WARN)
            return fail(sending, sending->tar);
        if (archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry))
            TRY(add_content(sending, archive_entry_size(entry)));
    }
}

static int send_all(struct sending *sending)
{
    struct archive *tar = sending->tar;

    archive_read_disk_set_symlink_physical(sending->disk);
    archive_read_disk_set_behavior(sending->disk,
                                   ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS);
    archive_write_set_format_pax(tar);
    archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=LIBARCHIVE");
    archive_write_set_bytes_in_last_block(tar, 1);
    archive_entry_linkresolver_set_strategy(sending->links, archive_format(tar));
    if (archive_write_add_filter_zstd(tar) != ARCHIVE_OK ||
        archive_write_open(tar, sending, NULL, take_bytes, NULL) != ARCHIVE_OK)
        return fail(sending, tar);
    if (archive_read_disk_open(sending->disk, ".") != ARCHIVE_OK)
        return fail(sending, sending->disk);
    TRY(add_all(sending));
    if (archive_write_close(tar) != ARCHIVE_OK || sending->has_failed)
        return fail(sending, tar);
    return sending->piece.len > 0 ? send_piece(sending) : 0;
}

int parcel_send(struct parcel *parcel, int dir, struct error *err)
{
    if (fchdir(dir) < 0)
        return FAIL_ERRNO(err, "cannot enter a layer");
    struct sending sending = {parcel, archive_read_disk_new(), archive_write_new(),
                              archive_entry_linkresolver_new(), .err = err};
    int result = send_all(&sending);

    /* Freeing would write out the rest. */
    sending.has_failed = true;
    archive_free(sending.tar);
    archive_free(sending.disk);
    archive_entry_linkresolver_free(sending.links);
    buf_free(&sending.piece);
    return result;
}
