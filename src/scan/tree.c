#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "scan/scanner.h"

#define HEAD_SIZE 8192
#define LINKED_DIRS_MAX 256
#define LINK_DEPTH_MAX 4

struct tree {
    struct scanner *scanner;
    int top;
    const char *shown; /* the top, as findings name it */
    bool only_loaded;
    struct strv linked; /* directories that links have led to */
};

/* A walk starts at the top, and again at each link to a directory. */
struct walk {
    struct tree *tree;
    const char *start;
    unsigned links;
    int skill_depth; /* of the outermost skill's own entries, or -1 outside any */
};

static void walk_from(struct tree *tree, int dir, const char *start, unsigned links, bool in_skill);

static bool holds_skill(int dir, const char *name)
{
    AUTO_FREE char *path = path_join(name, "SKILL.md");

    return file_exists(dir, path);
}

static void read_open_file(struct scanner *scanner, int file, const char *shown, bool in_skill)
{
    AUTO_FREE char *place = scanner_place(scanner, shown);
    enum file_kind kind = kind_by_name(place, in_skill);
    enum severity weight = in_skill || kind_is_loaded(place) ? SEVERITY_HIGH : SEVERITY_LOW;
    AUTO_BUF bytes = {0};
    char head[HEAD_SIZE];
    struct stat st;

    ssize_t got = file < 0 || fstat(file, &st) < 0 ? -1 : pread(file, head, sizeof(head), 0);
    if (got >= 0 && kind_is_binary(shown, kind, head, (size_t)got))
        return;
    if (got >= 0 && (uint64_t)st.st_size > SCAN_FILE_MAX)
        scanner_note_unread(scanner, shown, weight, "it is larger than 16M");
    else if (got < 0 || fd_read_all(file, SCAN_FILE_MAX, &bytes) < 0)
        scanner_note_unread(scanner, shown, weight, strerror(errno));
    else
        scanner_read(scanner, shown, kind, buf_text(&bytes), bytes.len);
}

/* Opens a regular file that `handle`, which is only a path, stands for. */
static void read_handle(struct scanner *scanner, int handle, const char *shown, bool in_skill)
{
    AUTO_FD file = open(fd_name(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    read_open_file(scanner, file, shown, in_skill);
}

/* Two links to one directory have the same files read in the same way only if this is the same. */
static const char *role_of(const char *link, bool in_skill)
{
    AUTO_FREE char *inside = path_join(link, "any");

    return in_skill ? "/skill" : kind_is_loaded(inside) ? "/loaded" : path_name(link);
}

/* An agent would follow it, so it is read under the link's name, if it stays within the top. */
static void follow(const struct walk *walk, const char *path, const char *shown, bool in_skill)
{
    struct tree *tree = walk->tree;
    struct open_how how = {O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    AUTO_FD target = (int)syscall(SYS_openat2, tree->top, path, &how, sizeof(how));
    struct stat st;

    if (target < 0 || fstat(target, &st) < 0) {
        if (errno != ENOENT)
            scanner_note_unread(tree->scanner, shown, SEVERITY_HIGH,
                                errno == EXDEV ? "it is a link that leads elsewhere"
                                               : strerror(errno));
        return;
    }
    if (S_ISREG(st.st_mode))
        read_handle(tree->scanner, target, shown, in_skill);
    AUTO_FREE char *identity = text_format("%ju %ju %s", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino,
                                           role_of(path, in_skill));
    if (!S_ISDIR(st.st_mode) || strv_has(&tree->linked, identity))
        return;
    if (tree->linked.count == LINKED_DIRS_MAX || walk->links == LINK_DEPTH_MAX) {
        scanner_note_unread(tree->scanner, shown, SEVERITY_HIGH, "there are too many links");
        return;
    }
    strv_add(&tree->linked, identity);
    AUTO_FD dir = dir_open_beneath(target, "");
    walk_from(tree, dir, path, walk->links + 1, in_skill);
}

static enum walk_step visit(const struct walk_entry *entry, void *context)
{
    struct walk *walk = context;
    struct scanner *scanner = walk->tree->scanner;
    AUTO_FREE char *path = path_join(walk->start, entry->path);
    AUTO_FREE char *shown = path_join(walk->tree->shown, path);
    AUTO_FREE char *place = scanner_place(scanner, shown);

    if ((int)entry->depth < walk->skill_depth)
        walk->skill_depth = -1;
    bool in_skill = walk->skill_depth >= 0;
    if (text_equal(entry->name, ".git") || scanner_suppresses(scanner, "*", place))
        return WALK_SKIP;
    if (S_ISDIR(entry->st.st_mode)) {
        if (!in_skill && holds_skill(entry->dir, entry->name))
            walk->skill_depth = (int)entry->depth + 1;
        return WALK_ON;
    }
    bool is_loaded = in_skill || kind_is_loaded(place);
    if (S_ISLNK(entry->st.st_mode) &&
        (is_loaded || words_have(WORDS(".github", ".vscode"), entry->name))) {
        follow(walk, path, shown, in_skill);
    } else if (S_ISREG(entry->st.st_mode) && (is_loaded || !walk->tree->only_loaded)) {
        AUTO_FD file = file_open_regular(entry->dir, entry->name);

        read_open_file(scanner, file, shown, in_skill);
    }
    return WALK_ON;
}

static void walk_from(struct tree *tree, int dir, const char *start, unsigned links, bool in_skill)
{
    struct walk walk = {tree, start, links, in_skill || holds_skill(dir, "") ? 0 : -1};
    AUTO_FREE char *shown = path_join(tree->shown, start);

    if (dir < 0 || dir_walk(dir, visit, &walk) != 0)
        scanner_note_unread(tree->scanner, *shown ? shown : ".", SEVERITY_MEDIUM,
                            "some directories in it cannot be entered");
}

static int read_tree(struct scanner *scanner, const char *path, const char *shown, bool only_loaded,
                     struct error *err)
{
    AUTO_FD top = dir_open(path);
    struct tree tree = {scanner, top, shown, only_loaded};

    if (top < 0)
        return FAIL_ERRNO(err, "cannot scan %s", path);
    walk_from(&tree, top, "", 0, false);
    strv_free(&tree.linked);
    return 0;
}

int scanner_read_path(struct scanner *scanner, const char *path, struct error *err)
{
    AUTO_FD handle = open(path, O_PATH | O_CLOEXEC);
    AUTO_FREE char *parent = path_parent(path);
    struct stat st;

    if (handle < 0 || fstat(handle, &st) < 0)
        return FAIL_ERRNO(err, "cannot scan %s", path);
    if (S_ISDIR(st.st_mode))
        return read_tree(scanner, path, text_equal(path, ".") ? "" : path, false, err);
    if (!S_ISREG(st.st_mode))
        return FAIL(err, "cannot scan %s: it is neither a file nor a directory", path);
    read_handle(scanner, handle, path, holds_skill(AT_FDCWD, parent));
    return 0;
}

int scanner_read_workspace(struct scanner *scanner, const char *workspace, struct error *err)
{
    return read_tree(scanner, workspace, "", true, err);
}
