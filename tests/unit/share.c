/* Plays the guest's kernel. It runs in namespaces of its own, as the server does, to have mounts.
 */
#include "share/share.h"
#include "base/ids.h"

#include <limits.h>
#include <linux/fuse.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "share/server.h"
#include "unit.h"

#define ROOT FUSE_ROOT_ID
#define OK(call) assert_int_equal(call, 0)
#define BODY(type)                                                                                 \
    ((const struct type *)(const void *)(reply.data + sizeof(struct fuse_out_header)))
#define WITH(type, ...) &(struct type){__VA_ARGS__}, sizeof(struct type)

static struct share *share;
static struct buf reply;

/* Returns the errno of the reply. */
static int ask_bytes(uint32_t opcode, uint64_t node, const void *fixed, size_t fixed_len,
                     const void *rest, size_t rest_len)
{
    struct fuse_in_header in = {(uint32_t)(sizeof(in) + fixed_len + rest_len), opcode, 1, node};
    AUTO_BUF request = {0};
    struct fuse_out_header out;

    buf_add(&request, &in, sizeof(in));
    buf_add(&request, fixed, fixed_len);
    buf_add(&request, rest, rest_len);
    share_answer(share, request.data, request.len, &reply);
    if (reply.len == 0)
        return -1;
    memcpy(&out, reply.data, sizeof(out));
    assert_int_equal(out.len, reply.len);
    return -out.error;
}

static int ask(uint32_t opcode, uint64_t node, const void *fixed, size_t len, const char *name)
{
    return ask_bytes(opcode, node, fixed, len, name, name ? strlen(name) + 1 : 0);
}

/* The node of the entry that a request was answered with. */
static uint64_t entry(int code)
{
    OK(code);
    return BODY(fuse_entry_out)->nodeid;
}

static uint64_t look(uint64_t dir, const char *name)
{
    return entry(ask(FUSE_LOOKUP, dir, NULL, 0, name));
}

static uint64_t create(uint64_t dir, const char *name, mode_t mode)
{
    return entry(ask(FUSE_CREATE, dir, WITH(fuse_create_in, O_EXCL, S_IFREG | mode), name));
}

static int move(uint64_t dir, const char *from, uint64_t to_dir, const char *to, uint32_t flags)
{
    AUTO_FREE char *names = text_format("%s%c%s", from, 0, to);

    return ask_bytes(FUSE_RENAME2, dir, WITH(fuse_rename2_in, to_dir, flags), names,
                     strlen(from) + strlen(to) + 2);
}

static void forget(uint64_t node, uint64_t lookups)
{
    assert_int_equal(ask(FUSE_FORGET, node, WITH(fuse_forget_in, lookups), NULL), -1);
}

static int getattr(uint64_t node)
{
    return ask(FUSE_GETATTR, node, NULL, 0, NULL);
}

static struct fuse_attr attr_of(uint64_t node)
{
    OK(getattr(node));
    return BODY(fuse_attr_out)->attr;
}

static int set_mode(uint64_t node, mode_t mode)
{
    return ask(FUSE_SETATTR, node, WITH(fuse_setattr_in, .valid = FATTR_MODE, .mode = mode), NULL);
}

static int set_size(uint64_t node, uint64_t size)
{
    return ask(FUSE_SETATTR, node, WITH(fuse_setattr_in, .valid = FATTR_SIZE, .size = size), NULL);
}

static int put(uint64_t node, uint64_t offset, const char *text, uint32_t flags)
{
    uint32_t len = (uint32_t)strlen(text);

    return ask_bytes(FUSE_WRITE, node,
                     WITH(fuse_write_in, .offset = offset, .size = len, .flags = flags), text, len);
}

static int get(uint64_t node)
{
    return ask(FUSE_READ, node, WITH(fuse_read_in, .size = 4096), NULL);
}

static const char *text_of(uint64_t node)
{
    OK(get(node));
    return reply.data + sizeof(struct fuse_out_header);
}

/* Reads one page of a directory. Returns false at its end. */
static bool list_more(uint64_t dir, uint64_t *offset, struct strv *names)
{
    size_t at = sizeof(struct fuse_out_header);

    OK(ask(FUSE_READDIRPLUS, dir, WITH(fuse_read_in, .offset = *offset, .size = 4096), NULL));
    while (at < reply.len) {
        const struct fuse_direntplus *item = (const void *)(reply.data + at);

        if (item->entry_out.nodeid) {
            assert_int_equal(item->dirent.ino, item->entry_out.attr.ino);
            strv_add_owned(names, text_slice(item->dirent.name, item->dirent.namelen));
        }
        *offset = item->dirent.off;
        at += FUSE_DIRENTPLUS_SIZE(item);
    }
    return at > sizeof(struct fuse_out_header);
}

static void host_write(const char *path, const char *text)
{
    OK(file_replace(AT_FDCWD, path, text, strlen(text), false));
}

static void assert_host_has(const char *path, const char *text)
{
    AUTO_BUF found = {0};

    OK(file_read(AT_FDCWD, path, MIB, &found));
    assert_string_equal(buf_text(&found), text);
}

static void serve(const char *top, bool chowns)
{
    share_close(share);
    share = share_open(dir_open(top), chowns);
}

static void mount_overlay(const char *target)
{
    OK(mkdir("upper", 0755) || mkdir("work", 0755));
    OK(mount("overlay", target, "overlay", 0,
             "lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile"));
}

static int save(void)
{
    int file = memfd_create("saved", MFD_CLOEXEC);
    struct error err;

    OK(share_save(share, file, &err));
    return file;
}

static enum walk_step copy_entry(const struct walk_entry *found, void *context)
{
    int to = *(int *)context;

    OK(S_ISDIR(found->st.st_mode) ? mkdirat(to, found->path, 0755)
                                  : file_copy(found->dir, found->name, to, found->path));
    return WALK_ON;
}

/* Saves the share, puts a copy in the place of "top", and loads a new share over that. */
static void carry_on_in_a_copy(void)
{
    AUTO_FD file = save();
    AUTO_FD from = dir_open("top");
    struct error err;

    OK(mkdir("copy", 0755));
    AUTO_FD to = dir_open("copy");
    OK(dir_walk(from, copy_entry, &to));
    OK(dir_remove(AT_FDCWD, "top") || rename("copy", "top"));
    serve("top", false);
    OK(share_load(share, file, &err));
}

static size_t count_descriptors(void)
{
    AUTO_FD dir = dir_open("/proc/self/fd");
    AUTO_STRV names = {0};

    OK(dir_list(dir, SIZE_MAX, &names));
    return names.count;
}

TEST(a_file_is_made_written_and_read)
{
    uint64_t file = create(ROOT, "a", 0444);

    share_refresh(share);
    OK(put(file, 0, "hello", 0));
    assert_host_has("top/a", "hello");
    OK(set_size(file, 2));
    assert_string_equal(text_of(file), "he");
    assert_int_equal(attr_of(file).mode, S_IFREG | 0444);
    assert_int_equal(attr_of(create(ROOT, "wide", 0666)).mode, S_IFREG | 0666);

    OK(ask(FUSE_SETATTR, file, WITH(fuse_setattr_in, .valid = FATTR_MTIME, .mtime = 99), NULL));
    assert_int_equal(attr_of(file).mtime, 99);
    assert_int_equal(ask(FUSE_CREATE, ROOT, WITH(fuse_create_in, O_EXCL), "a"), EEXIST);
    assert_int_equal(ask(FUSE_CREATE, ROOT, WITH(fuse_create_in, O_TRUNC), "a"), ESTALE);
}

TEST(the_hosts_edits_show_and_are_not_overwritten)
{
    uint64_t file = create(ROOT, "a", 0644);

    host_write("top/a", "host ");
    OK(put(file, 0, "guest", O_APPEND));
    assert_string_equal(text_of(file), "host guest");

    OK(symlink("one", "top/link"));
    uint64_t link = look(ROOT, "link");
    OK(unlink("top/link") || symlink("two", "top/link"));
    assert_int_not_equal(look(ROOT, "link"), link);
}

TEST(a_name_is_one_component)
{
    char too_long[NAME_MAX + 2] = "";

    create(ROOT, "a", 0644);
    for (const char *const *name = WORDS("", ".", "..", "../lower", "a/b"); *name; name++) {
        assert_int_equal(ask(FUSE_LOOKUP, ROOT, NULL, 0, *name), EINVAL);
        assert_int_equal(ask(FUSE_RMDIR, ROOT, NULL, 0, *name), EINVAL);
        assert_int_equal(move(ROOT, "a", ROOT, *name, 0), EINVAL);
    }
    memset(too_long, 'n', NAME_MAX + 1);
    assert_int_equal(ask(FUSE_LOOKUP, ROOT, NULL, 0, too_long), ENAMETOOLONG);
    assert_int_equal(ask_bytes(FUSE_LOOKUP, ROOT, NULL, 0, "a", 1), EINVAL);
}

TEST(a_malformed_request_is_refused)
{
    uint64_t file = create(ROOT, "a", 0644);

    share_answer(share, "x", 1, &reply);
    assert_int_equal(reply.len, sizeof(struct fuse_out_header));
    assert_int_equal(ask(FUSE_READ, file, "short", 5, NULL), EINVAL);
    assert_int_equal(ask(FUSE_READ, file, WITH(fuse_read_in, .size = MIB + 1), NULL), EINVAL);
    assert_int_equal(ask(FUSE_WRITE, file, WITH(fuse_write_in, .size = 99), "a"), EINVAL);
    assert_int_equal(put(file, UINT64_MAX, "a", 0), EINVAL);
    assert_int_equal(ask(UINT32_MAX, ROOT, NULL, 0, NULL), ENOSYS);
    assert_int_equal(ask(FUSE_FORGET, file, NULL, 0, NULL), -1);
    assert_int_equal(getattr(file + 1), ESTALE);
    forget(file, 99);
    assert_int_equal(getattr(file), ESTALE);
    forget(ROOT, 99);
    OK(getattr(ROOT));
}

TEST(serving_ends_at_a_request_that_is_too_long)
{
    struct fuse_in_header requests[] = {{sizeof(requests[0]), FUSE_GETATTR, 1, ROOT},
                                        {SHARE_MESSAGE_MAX + 1, FUSE_GETATTR, 2, ROOT}};
    char answer[512];
    int ends[2];

    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    OK(fd_write_all(ends[0], requests, sizeof(requests)));
    share_serve(share, ends[1]);
    assert_int_equal(read(ends[0], answer, sizeof(answer)),
                     sizeof(struct fuse_out_header) + sizeof(struct fuse_attr_out));
    OK(close(ends[0]) || close(ends[1]));
}

TEST(no_link_is_followed)
{
    host_write("lower/a", "outside");
    OK(mkdir("top/dir", 0755));
    host_write("top/dir/a", "inside");
    uint64_t dir = look(ROOT, "dir");
    uint64_t file = look(dir, "a");

    OK(dir_remove(AT_FDCWD, "top/dir") || symlink("../lower", "top/dir"));
    assert_int_equal(get(file), ESTALE);
    assert_int_equal(ask(FUSE_UNLINK, dir, NULL, 0, "a"), ESTALE);
    assert_int_equal(ask(FUSE_LOOKUP, look(ROOT, "dir"), NULL, 0, "a"), ENOTDIR);

    uint64_t link = entry(ask(FUSE_SYMLINK, ROOT, "link", 5, "../lower/a"));
    assert_int_equal(put(link, 0, "x", 0), EINVAL);
    assert_int_equal(set_mode(link, 0777), EOPNOTSUPP);
    assert_true(S_ISLNK(attr_of(entry(ask(FUSE_LINK, ROOT, WITH(fuse_link_in, link), "b"))).mode));
    assert_host_has("lower/a", "outside");
}

TEST(only_regular_files_are_opened)
{
    uint64_t fifo = entry(ask(FUSE_MKNOD, ROOT, WITH(fuse_mknod_in, S_IFIFO | 0644), "fifo"));
    uint64_t file = create(ROOT, "a", 0644);

    assert_int_equal(get(fifo), EINVAL);
    assert_int_equal(set_size(fifo, 0), EINVAL);
    OK(rename("top/fifo", "top/a"));
    assert_int_equal(get(file), ESTALE);
    assert_int_equal(getattr(file), ESTALE);
}

TEST(no_device_and_no_set_id_file_is_made)
{
    uint64_t file = create(ROOT, "a", 06755);

    /* Any user may make this one, which is an overlay's whiteout. */
    assert_int_equal(ask(FUSE_MKNOD, ROOT, WITH(fuse_mknod_in, S_IFCHR), "device"), EPERM);
    assert_int_equal(move(ROOT, "a", ROOT, "b", RENAME_WHITEOUT), EINVAL);
    assert_int_equal(attr_of(file).mode, S_IFREG | 0755);
    OK(set_mode(file, 06711));
    assert_int_equal(attr_of(file).mode, S_IFREG | 0711);
}

TEST(set_id_files_are_for_the_root_of_an_image)
{
    OK(mkdir("lower/host", 0755) || mkdir("host", 0755));
    mount_overlay("top");
    OK(mount("host", "top/host", NULL, MS_BIND, NULL));
    serve("top", true);
    assert_int_equal(attr_of(create(ROOT, "a", 04755)).mode, S_IFREG | 04755);
    assert_int_equal(attr_of(create(look(ROOT, "host"), "a", 04755)).mode, S_IFREG | 0755);
}

TEST(each_mount_has_its_own_rights_numbers_and_timeouts)
{
    OK(mount("tmpfs", "top", "tmpfs", 0, NULL) || mkdir("top/below", 0755));
    OK(mount("tmpfs", "top/below", "tmpfs", 0, NULL));
    OK(mount(NULL, "top", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
    serve("top", false);

    assert_int_equal(look(ROOT, "absent"), 0);
    assert_int_equal(BODY(fuse_entry_out)->entry_valid, 60);
    assert_int_equal(ask(FUSE_MKDIR, ROOT, WITH(fuse_mkdir_in, 0755), "a"), EROFS);
    uint64_t below = look(ROOT, "below");
    assert_int_equal(BODY(fuse_entry_out)->attr_valid, 1);
    uint64_t file = create(below, "a", 0644);
    assert_int_equal(BODY(fuse_entry_out)->entry_valid, 1);
    assert_int_not_equal(attr_of(file).ino, attr_of(below).ino);
    assert_int_not_equal(attr_of(ROOT).ino, attr_of(below).ino);
}

TEST(hard_links_are_one_node)
{
    host_write("top/a", "text");
    OK(link("top/a", "top/b"));
    uint64_t file = look(ROOT, "a");

    assert_int_equal(look(ROOT, "b"), file);
    assert_int_equal(entry(ask(FUSE_LINK, ROOT, WITH(fuse_link_in, file), "c")), file);
    OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "a"));
    host_write("top/c", "another");
    assert_string_equal(text_of(file), "text");
    assert_int_not_equal(look(ROOT, "c"), file);
}

TEST(an_overlay_copies_up_the_file_that_was_meant)
{
    host_write("lower/a", "old");
    host_write("lower/alone", "old");
    host_write("lower/gone", "old");
    OK(link("lower/a", "lower/b") || mkdir("lower/dir", 0755));
    mount_overlay("top");
    serve("top", false);

    uint64_t a = look(ROOT, "a");
    uint64_t b = look(ROOT, "b");
    assert_int_equal(attr_of(a).ino, attr_of(b).ino);
    OK(put(a, 0, "new", 0));
    assert_host_has("top/a", "new");
    assert_string_equal(text_of(b), "old");
    assert_int_not_equal(attr_of(a).ino, attr_of(b).ino);

    uint64_t alone = look(ROOT, "alone");
    uint64_t number = attr_of(alone).ino;
    OK(ask(FUSE_LINK, ROOT, WITH(fuse_link_in, alone), "second"));
    assert_int_equal(look(ROOT, "second"), alone);
    assert_int_equal(look(ROOT, "alone"), alone);
    assert_int_equal(attr_of(alone).ino, number);

    uint64_t gone = look(ROOT, "gone");
    OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "gone"));
    OK(set_mode(gone, 0640));
    OK(put(gone, 0, "b", 0));
    assert_string_equal(text_of(gone), "bld");
    assert_false(file_exists(AT_FDCWD, "top/gone"));
    assert_int_equal(move(ROOT, "dir", ROOT, "moved", 0), EXDEV);
}

TEST(a_removed_file_lasts_until_it_is_forgotten)
{
    uint64_t file = create(ROOT, "a", 0640);
    uint64_t fifo = entry(ask(FUSE_MKNOD, ROOT, WITH(fuse_mknod_in, S_IFIFO | 0600), "fifo"));

    OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "a"));
    OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "fifo"));
    OK(put(file, 0, "one", 0));
    carry_on_in_a_copy();
    OK(put(file, 3, "two", 0));
    assert_string_equal(text_of(file), "onetwo");
    assert_int_equal(attr_of(file).mode, S_IFREG | 0640);
    assert_int_equal(attr_of(file).nlink, 0);
    assert_int_equal(attr_of(fifo).mode, S_IFIFO | 0600);
    assert_int_equal(put(file, GIB, "x", 0), ENOSPC);

    size_t before = count_descriptors();
    forget(file, 1);
    assert_int_equal(count_descriptors(), before - 1);
}

TEST(too_much_in_removed_files_stops_a_save)
{
    AUTO_FD saved = memfd_create("saved", MFD_CLOEXEC);
    uint64_t file = create(ROOT, "a", 0644);
    struct error err;

    OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "a"));
    OK(set_size(file, GIB));
    assert_int_equal(share_save(share, saved, &err), -1);
    assert_non_null(strstr(err.text, "removed files"));
}

TEST(descriptors_do_not_run_out)
{
    for (int i = 0; i < 1100; i++) {
        create(ROOT, "a", 0644);
        OK(ask(FUSE_UNLINK, ROOT, NULL, 0, "a"));
    }
    assert_in_range(count_descriptors(), 512, 600);
}

TEST(a_full_table_takes_no_node_until_one_is_forgotten)
{
    share->nodes.bytes = NODES_BYTES_MAX - 1;
    uint64_t last = create(ROOT, "a", 0644);

    host_write("top/b", "");
    assert_int_equal(ask(FUSE_LOOKUP, ROOT, NULL, 0, "b"), ENFILE);
    assert_int_equal(ask(FUSE_MKDIR, ROOT, WITH(fuse_mkdir_in, 0755), "c"), ENFILE);
    assert_false(file_exists(AT_FDCWD, "top/c"));
    forget(last, 1);
    assert_int_not_equal(look(ROOT, "b"), 0);
}

TEST(a_path_may_be_longer_than_the_hosts_limit)
{
    char name[NAME_MAX + 1] = "";
    uint64_t dir = ROOT;

    memset(name, 'n', NAME_MAX);
    for (int depth = 0; depth < 40; depth++)
        dir = entry(ask(FUSE_MKDIR, dir, WITH(fuse_mkdir_in, 0755), name));
    OK(put(create(dir, "a", 0644), 0, "deep", 0));
}

TEST(a_listing_goes_on_over_removals_and_in_a_copy)
{
    enum {
        FILES = 600
    };
    AUTO_STRV names = {0};
    uint64_t offset = 0;

    for (int i = 0; i < FILES; i++) {
        AUTO_FREE char *path = text_format("top/%d", i);

        OK(mknod(path, S_IFREG | 0644, 0));
    }
    for (size_t removed = 0, page = 0; list_more(ROOT, &offset, &names); page++) {
        for (; removed < names.count; removed += 2)
            OK(ask(FUSE_UNLINK, ROOT, NULL, 0, names.items[removed]));
        if (page == 9)
            carry_on_in_a_copy();
    }
    assert_int_equal(names.count, FILES);
    strv_sort(&names);
    assert_int_equal(names.count, FILES);
}

static int load_bytes(const struct buf *bytes, size_t len)
{
    AUTO_FD file = memfd_create("saved", MFD_CLOEXEC);
    struct error err;

    OK(fd_write_all(file, bytes->data, len));
    serve("top", false);
    return share_load(share, file, &err);
}

TEST(a_damaged_save_is_refused_whole)
{
    uint64_t file = create(ROOT, "12345678", 0644);
    AUTO_FD saved = save();
    AUTO_BUF bytes = {0};

    OK(file_read(AT_FDCWD, fd_name(saved).text, MIB, &bytes));
    OK(load_bytes(&bytes, bytes.len));
    for (size_t len = 0; len < bytes.len; len++) {
        assert_int_equal(load_bytes(&bytes, len), -1);
        assert_int_equal(getattr(file), ESTALE);
    }
    memcpy(memmem(bytes.data, bytes.len, "12345678", 8), "../lower", 8);
    assert_int_equal(load_bytes(&bytes, bytes.len), -1);
}

/* The model: three directories that move about, with files that keep their text by any name. */
enum {
    DIRS = 3,
    NAMES = 4,
    FILES_MAX = 400
};

struct model {
    uint64_t dirs[DIRS];
    struct model_file {
        uint64_t node; /* 0 once it is forgotten */
        char text[64];
    } files[FILES_MAX], *at[DIRS][NAMES];
    size_t count;
    uint64_t random;
};

static const char *const model_names[NAMES] = {"a", "b", "c", "d"};

static size_t pick(struct model *model, size_t choices)
{
    model->random = model->random * 6364136223846793005 + 1442695040888963407;
    return (model->random >> 33) % choices;
}

static size_t count_links(const struct model *model, const struct model_file *file)
{
    size_t count = 0;

    for (size_t i = 0; i < (size_t)DIRS * NAMES; i++)
        count += model->at[i / NAMES][i % NAMES] == file;
    return count;
}

static void change_names(struct model *model, bool links)
{
    size_t d = pick(model, DIRS), n = pick(model, NAMES);
    size_t to_d = pick(model, DIRS), to_n = pick(model, NAMES);
    struct model_file **from = &model->at[d][n], **to = &model->at[to_d][to_n];
    struct model_file *moved = *from, *other = *to;
    uint32_t flags = (uint32_t)pick(model, 3);
    size_t choice = pick(model, 4);

    if (!moved) {
        *from = &model->files[model->count++];
        (*from)->node = create(model->dirs[d], model_names[n], 0644);
    } else if (choice == 0) {
        OK(ask(FUSE_UNLINK, model->dirs[d], NULL, 0, model_names[n]));
        *from = NULL;
    } else if (choice == 1 && links) {
        assert_int_equal(
            ask(FUSE_LINK, model->dirs[to_d], WITH(fuse_link_in, moved->node), model_names[to_n]),
            other ? EEXIST : 0);
        *to = other ? other : moved;
    } else {
        int code =
            move(model->dirs[d], model_names[n], model->dirs[to_d], model_names[to_n], flags);

        if (flags == (other ? RENAME_NOREPLACE : RENAME_EXCHANGE)) {
            assert_int_equal(code, other ? EEXIST : ENOENT);
            return;
        }
        OK(code);
        *from = flags == RENAME_EXCHANGE || other == moved ? other : NULL;
        *to = moved;
    }
}

static void change_file(struct model *model)
{
    struct model_file *file = &model->files[pick(model, model->count)];
    char letter[] = {(char)('a' + pick(model, 26)), '\0'};
    size_t len = strlen(file->text);

    if (!file->node)
        return;
    if (count_links(model, file) == 0 && pick(model, 2)) {
        forget(file->node, UINT64_MAX);
        file->node = 0;
    } else if (len + 1 < sizeof(file->text)) {
        OK(put(file->node, len, letter, 0));
        file->text[len] = letter[0];
    }
}

static void compare(const struct model *model)
{
    for (const struct model_file *file = model->files; file < model->files + model->count; file++)
        if (file->node) {
            assert_string_equal(text_of(file->node), file->text);
            assert_int_equal(attr_of(file->node).nlink, count_links(model, file));
        }
    for (size_t i = 0; i < (size_t)DIRS * NAMES; i++) {
        const struct model_file *file = model->at[i / NAMES][i % NAMES];

        assert_int_equal(look(model->dirs[i / NAMES], model_names[i % NAMES]),
                         file ? file->node : 0);
    }
}

/* The copy that this file makes does not keep hard links, so a run has either the one or the other.
 */
static void run_model(uint64_t seed, bool links)
{
    struct model model = {.random = seed};
    const char *const dir_names[DIRS] = {"x", "y", "z"};

    for (size_t i = 0; i < DIRS; i++)
        model.dirs[i] = entry(ask(FUSE_MKDIR, ROOT, WITH(fuse_mkdir_in, 0755), dir_names[i]));
    for (int step = 1; step <= FILES_MAX; step++) {
        change_names(&model, links);
        change_file(&model);
        OK(move(ROOT, dir_names[pick(&model, DIRS)], ROOT, "x", RENAME_EXCHANGE));
        if (step % 80 == 0 && !links)
            carry_on_in_a_copy();
        if (step % 10 == 0)
            compare(&model);
    }
}

TEST(random_changes_with_hard_links_match_a_model)
{
    run_model(1, true);
}

TEST(random_changes_over_copies_match_a_model)
{
    run_model(2, false);
}

static int set_up(void **state)
{
    const char *temporary = getenv("TMPDIR");
    char *dir = path_join(temporary ? temporary : "/tmp", "share-XXXXXX");

    *state = dir;
    if (!mkdtemp(dir) || chdir(dir) < 0 || mkdir("top", 0755) < 0 || mkdir("lower", 0755) < 0)
        return -1;
    serve("top", false);
    return 0;
}

static int tear_down(void **state)
{
    AUTO_FREE char *dir = *state;

    share_close(TAKE(share));
    buf_free(&reply);
    umount2("top", MNT_DETACH);
    return chdir("..") < 0 ? -1 : dir_remove(AT_FDCWD, path_name(dir));
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_file_is_made_written_and_read),
        CASE(the_hosts_edits_show_and_are_not_overwritten),
        CASE(a_name_is_one_component),
        CASE(a_malformed_request_is_refused),
        CASE(serving_ends_at_a_request_that_is_too_long),
        CASE(no_link_is_followed),
        CASE(only_regular_files_are_opened),
        CASE(no_device_and_no_set_id_file_is_made),
        CASE(set_id_files_are_for_the_root_of_an_image),
        CASE(each_mount_has_its_own_rights_numbers_and_timeouts),
        CASE(hard_links_are_one_node),
        CASE(an_overlay_copies_up_the_file_that_was_meant),
        CASE(a_removed_file_lasts_until_it_is_forgotten),
        CASE(too_much_in_removed_files_stops_a_save),
        CASE(descriptors_do_not_run_out),
        CASE(a_full_table_takes_no_node_until_one_is_forgotten),
        CASE(a_path_may_be_longer_than_the_hosts_limit),
        CASE(a_listing_goes_on_over_removals_and_in_a_copy),
        CASE(a_damaged_save_is_refused_whole),
        CASE(random_changes_with_hard_links_match_a_model),
        CASE(random_changes_over_copies_match_a_model),
    };
    uid_t uid = geteuid();
    gid_t gid = getegid();

    umask(022);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}) < 0 ||
        unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 || ids_map_self(uid, uid, gid) < 0) {
        perror("cannot enter namespaces");
        return 1;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
