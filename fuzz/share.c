/*
 * Any run of requests, and any saved share, gets well-formed replies, leaks no descriptor, makes no
 * device or set-id file, and neither reads nor touches what lies beside the top.
 *
 * An input is a list of steps. The only slashes are those in `texts`, so even without the guards it
 * could not name anything but this program's own files.
 */
#include "share/share.h"

#include <limits.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/mman.h>

#include "scratch.h"

#define STEPS_MAX 96

/* Opcodes of this file's own. */
enum {
    RAW = 100,
    RELOAD,
    DAMAGE,
    REFRESH,
    HOST_REMOVES,
    HOST_LINKS_OUT
};

static const uint8_t opcodes[] = {
    FUSE_LOOKUP,
    FUSE_GETATTR,
    FUSE_READDIRPLUS,
    FUSE_CREATE,
    FUSE_WRITE,
    FUSE_READ,
    FUSE_MKDIR,
    FUSE_MKNOD,
    FUSE_SYMLINK,
    FUSE_READLINK,
    FUSE_LINK,
    FUSE_SETATTR,
    FUSE_RENAME2,
    FUSE_UNLINK,
    FUSE_RMDIR,
    RELOAD,
    FUSE_FALLOCATE,
    FUSE_LSEEK,
    FUSE_FSYNC,
    FUSE_COPY_FILE_RANGE,
    FUSE_STATFS,
    FUSE_OPENDIR,
    FUSE_READDIR,
    REFRESH,
    HOST_REMOVES,
    FUSE_FORGET,
    FUSE_BATCH_FORGET,
    FUSE_INIT,
    FUSE_LOOKUP,
    HOST_LINKS_OUT,
    DAMAGE,
    RAW,
};

/* The host uses only the first PLAIN_TEXTS. */
#define PLAIN_TEXTS 8
static const char *const texts[] = {
    "file",
    "dir",
    "out",
    "leak",
    "fifo",
    "a",
    "b",
    "twin",
    "",
    ".",
    "..",
    "../outside",
    "../outside/secret",
    "out/secret",
    "out/new",
    "dir/file",
};

static const uint64_t sizes[] = {0, 1, 2, 200, 4096, 1U << 20, 1U << 29, INT64_MAX, UINT64_MAX};
static const uint32_t types[] = {S_IFREG, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK, S_IFDIR, 0};

struct step {
    uint8_t opcode, node, text, other_node, other_text, offset, size, flags;
};

static int saved;

static int make_top(void)
{
    int top = scratch_begin();

    REQUIRE(file_create(top, "file", "text", 4, 0644) == 0 && mkdirat(top, "dir", 0755) == 0 &&
            linkat(top, "file", top, "twin", 0) == 0 && mkfifoat(top, "fifo", 0644) == 0 &&
            symlinkat("../outside", top, "out") == 0 &&
            symlinkat("../outside/secret", top, "leak") == 0);
    return top;
}

static void add_name(struct buf *body, uint8_t choice)
{
    const char *text = texts[choice % COUNT(texts)];

    for (int i = 0; choice >= 250 && i < NAME_MAX - 1; i++)
        buf_add_char(body, 'n');
    buf_add(body, text, strlen(text) + 1);
}

#define ADD(type, ...) buf_add(body, &(struct type){__VA_ARGS__}, sizeof(struct type))

static void add_body(struct buf *body, uint32_t opcode, const struct step *step)
{
    uint64_t offset = sizes[step->offset % COUNT(sizes)];
    uint64_t size = sizes[step->size % COUNT(sizes)];
    uint32_t mode = (uint32_t)step->flags << 4;

    switch (opcode) {
    case FUSE_INIT:
        ADD(fuse_init_in, step->size, step->offset);
        return;
    case FUSE_FORGET:
        ADD(fuse_forget_in, size);
        return;
    case FUSE_BATCH_FORGET:
        ADD(fuse_batch_forget_in, step->flags);
        ADD(fuse_forget_one, step->node, size);
        ADD(fuse_forget_one, step->other_node, offset);
        return;
    case FUSE_SETATTR:
        ADD(fuse_setattr_in, .valid = step->other_text, .size = size, .mode = mode,
            .mtime = offset);
        return;
    case FUSE_READ:
    case FUSE_READDIR:
    case FUSE_READDIRPLUS:
        ADD(fuse_read_in, .offset = offset, .size = (uint32_t)size);
        return;
    case FUSE_WRITE:
        ADD(fuse_write_in, .offset = offset, .size = (uint32_t)size, .flags = mode);
        for (size_t i = 0; i < LESSER(size, 200); i++)
            buf_add_char(body, 'w');
        return;
    case FUSE_FALLOCATE:
        ADD(fuse_fallocate_in, .offset = offset, .length = size, .mode = step->flags);
        return;
    case FUSE_LSEEK:
        ADD(fuse_lseek_in, .offset = offset, .whence = step->flags);
        return;
    case FUSE_FSYNC:
        ADD(fuse_fsync_in, .fsync_flags = step->flags);
        return;
    case FUSE_COPY_FILE_RANGE:
        ADD(fuse_copy_file_range_in, .nodeid_out = step->other_node, .off_out = offset,
            .len = size);
        return;
    case FUSE_CREATE:
        ADD(fuse_create_in, .flags = step->offset, .mode = S_IFREG | mode);
        break;
    case FUSE_MKDIR:
        ADD(fuse_mkdir_in, mode);
        break;
    case FUSE_MKNOD:
        ADD(fuse_mknod_in, types[step->size % COUNT(types)] | mode);
        break;
    case FUSE_LINK:
        ADD(fuse_link_in, step->other_node);
        break;
    case FUSE_RENAME2:
        ADD(fuse_rename2_in, step->other_node, step->flags);
        break;
    default:
        break;
    }
    add_name(body, step->text);
    add_name(body, step->other_text);
}

static void add_without_slashes(struct buf *out, const uint8_t *bytes, size_t len)
{
    for (size_t i = 0; i < len; i++)
        buf_add_char(out, (char)(bytes[i] == '/' ? '-' : bytes[i]));
}

static void ask(struct share *share, uint32_t opcode, uint64_t node, const struct buf *body)
{
    struct fuse_in_header in = {(uint32_t)(sizeof(in) + body->len), opcode, 7, node};
    AUTO_FREE char *request = memory_zeroed(in.len, 1);
    AUTO_BUF reply = {0};
    struct fuse_out_header out;

    memcpy(request, &in, sizeof(in));
    memcpy(request + sizeof(in), buf_text(body), body->len);
    share_answer(share, request, in.len, &reply);
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_INTERRUPT) {
        REQUIRE(reply.len == 0);
        return;
    }
    REQUIRE(reply.len >= sizeof(out) && reply.len <= SHARE_MESSAGE_MAX);
    memcpy(&out, reply.data, sizeof(out));
    REQUIRE(out.len == reply.len && out.unique == 7 && out.error <= 0 && out.error > -512);
    REQUIRE(out.error == 0 || out.len == sizeof(out));
    REQUIRE(!memmem(reply.data, reply.len, SECRET, strlen(SECRET)));
}

/* What was saved loads, unless `damage` was written over it. */
static void reload(struct share **share, int top, const struct buf *damage, off_t at)
{
    struct error err;

    if (share_save(*share, saved, &err) < 0) {
        REQUIRE(strstr(err.text, "removed files"));
        return;
    }
    REQUIRE(pwrite(saved, buf_text(damage), damage->len, at) >= 0);
    share_close(*share);
    *share = share_open(fd_copy(top), false);
    REQUIRE(share_load(*share, saved, &err) == 0 || damage->len > 0);
}

/* Returns how many of the bytes after the step it used. */
static size_t take_step(struct share **share, int top, const uint8_t *data, size_t size)
{
    const struct step *step = (const void *)data;
    uint32_t opcode = opcodes[step->opcode % COUNT(opcodes)];
    size_t extra = opcode == RAW || opcode == DAMAGE ? LESSER(step->size, size - sizeof(*step)) : 0;
    const char *text = texts[step->text % PLAIN_TEXTS];
    AUTO_BUF body = {0};

    add_without_slashes(&body, data + sizeof(*step), extra);
    if (opcode == RAW) {
        ask(*share, step->text, step->node, &body);
    } else if (opcode == RELOAD || opcode == DAMAGE) {
        reload(share, top, &body, step->offset * 8 + step->flags % 8);
    } else if (opcode == REFRESH) {
        share_refresh(*share);
    } else if (opcode == HOST_REMOVES || opcode == HOST_LINKS_OUT) {
        REQUIRE(dir_remove(top, text) == 0);
        if (opcode == HOST_LINKS_OUT)
            REQUIRE(symlinkat(step->flags & 1 ? "../outside" : "../outside/secret", top, text) ==
                    0);
    } else {
        add_body(&body, opcode, step);
        ask(*share, opcode, step->node, &body);
    }
    return extra;
}

/* A share's own seed is random, and decides which node of a listing gets which id. */
static struct share *open_repeatable(int top)
{
    const struct {
        char magic[8];
        uint64_t format, seed, last_id, counts[3];
    } empty = {"berm-fs", 1, 1, FUSE_ROOT_ID};
    struct share *share = share_open(fd_copy(top), false);
    struct error err;

    REQUIRE(ftruncate(saved, 0) == 0 && pwrite(saved, &empty, sizeof(empty), 0) > 0);
    REQUIRE(share_load(share, saved, &err) == 0);
    return share;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    saved = saved ? saved : memfd_create("saved", MFD_CLOEXEC);
    AUTO_FD top = make_top();
    int descriptors = count_descriptors();
    struct share *share = open_repeatable(top);

    for (size_t at = 0, steps = 0; size - at >= sizeof(struct step) && steps < STEPS_MAX; steps++)
        at += sizeof(struct step) + take_step(&share, top, data + at, size - at);
    share_close(share);

    REQUIRE(count_descriptors() == descriptors);
    REQUIRE(dir_walk(top, require_harmless, NULL) >= 0);
    scratch_end();
    return 0;
}
