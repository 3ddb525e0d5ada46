#include <stdio.h>
#include <string.h>

#include "share/server.h"

static int add_entry(const struct request *in, const struct node *node, const struct site *site,
                     struct buf *out)
{
    struct fuse_entry_out entry = site_entry(in->node, node, site);

    buf_add(out, &entry, sizeof(entry));
    return 0;
}

int share_lookup(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE dir = SITE_INIT;
    AUTO_SITE site = SITE_INIT;

    TRY(site_of_dir(share, in->node, &dir));
    if (site_in_dir(&dir, in->names[0], &site) < 0) {
        /* Unlike ENOENT, an entry without a node is remembered. */
        struct fuse_entry_out absent = {.entry_valid = site_seconds(in->node)};

        if (errno != ENOENT)
            return -1;
        buf_add(out, &absent, sizeof(absent));
        return 0;
    }
    struct node *node = site_enter(share, in->node, in->names[0], &site);
    return node ? add_entry(in, node, &site, out) : -1;
}

/* Room is checked first, so that no file is made of which the guest cannot be told. */
static int prepare_dir(struct share *share, const struct request *in, struct site *dir)
{
    return nodes_have_room(&share->nodes) ? site_of_dir(share, in->node, dir) : REFUSE(ENFILE);
}

/*
 * Gives a file that has just been made its owner and its mode, which this process's umask may have
 * narrowed. Some file systems have neither, and the file is no less made.
 */
static struct node *finish_new(struct share *share, const struct request *in,
                               const struct site *dir, mode_t mode, struct site *site)
{
    gid_t gid = dir->st.stx_mode & S_ISGID ? (gid_t)-1 : in->header.gid;

    /* A node that had the name is of a file that the host has removed. */
    name_remove(&share->nodes, name_find(&share->nodes, in->node, in->names[0]));
    struct node *node = site_enter(share, in->node, in->names[0], site);
    if (!node)
        return NULL;

    bool changed = share->chowns && fchownat(site->fd, "", in->header.uid, gid, AT_EMPTY_PATH) == 0;
    if (node->type == S_IFDIR)
        mode |= site->st.stx_mode & S_ISGID;
    mode = site_allowed_mode(share, node, mode);
    if (node->type != S_IFLNK && mode != (site->st.stx_mode & ALLPERMS))
        changed |= chmod(fd_name(site->fd).text, mode) == 0;
    if (changed)
        site_stat(site);
    return node;
}

static int answer_new(struct share *share, const struct request *in, const struct site *dir,
                      mode_t mode, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;

    TRY(site_in_dir(dir, in->names[0], &site));
    struct node *node = finish_new(share, in, dir, mode, &site);
    return node ? add_entry(in, node, &site, out) : -1;
}

int share_create(struct share *share, const struct request *in, struct buf *out)
{
    struct fuse_open_out opened = {.open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH};
    AUTO_SITE dir = SITE_INIT;
    AUTO_SITE site = SITE_INIT;

    TRY(prepare_dir(share, in, &dir));
    site.fd = file_open_beneath(dir.fd, in->names[0], O_RDWR | O_CREAT | O_EXCL,
                                in->create.mode & ACCESSPERMS);
    /* The host was first. ESTALE has the guest look again, and open it with the usual checks. */
    if (site.fd < 0 && errno == EEXIST && !(in->create.flags & O_EXCL))
        return REFUSE(ESTALE);
    TRY(site.fd);
    TRY(site_stat(&site));

    struct node *node = finish_new(share, in, &dir, in->create.mode, &site);
    if (!node)
        return -1;
    add_entry(in, node, &site, out);
    buf_add(out, &opened, sizeof(opened));
    contents_keep(share, node, &site, fd_take(&site.fd), O_RDWR);
    return 0;
}

int share_mknod(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE dir = SITE_INIT;
    mode_t mode = in->mknod.mode;

    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
        return REFUSE(EPERM);
    TRY(prepare_dir(share, in, &dir));
    TRY(mknodat(dir.fd, in->names[0], mode & (S_IFMT | ACCESSPERMS), 0));
    return answer_new(share, in, &dir, mode, out);
}

int share_mkdir(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE dir = SITE_INIT;

    TRY(prepare_dir(share, in, &dir));
    TRY(mkdirat(dir.fd, in->names[0], in->mkdir.mode & (ACCESSPERMS | S_ISVTX)));
    return answer_new(share, in, &dir, in->mkdir.mode, out);
}

int share_symlink(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE dir = SITE_INIT;

    if (!memchr(in->rest, '\0', in->rest_len))
        return REFUSE(EINVAL);
    TRY(prepare_dir(share, in, &dir));
    TRY(symlinkat(in->rest, dir.fd, in->names[0]));
    return answer_new(share, in, &dir, 0, out);
}

int share_link(struct share *share, const struct request *in, struct buf *out)
{
    struct node *node = share_node(share, in->link.oldnodeid);
    AUTO_SITE dir = SITE_INIT;
    AUTO_SITE site = SITE_INIT;
    AUTO_SITE made = SITE_INIT;

    if (!node)
        return -1;
    if (node->type == S_IFDIR)
        return REFUSE(EPERM);
    if (node->remnant >= 0)
        return REFUSE(ENOENT);
    TRY(prepare_dir(share, in, &dir));
    TRY(site_of_node(share, node, &site));
    /* What is followed is the link in /proc. It ends at the file, even if that is a link too. */
    TRY(linkat(AT_FDCWD, fd_name(site.fd).text, dir.fd, in->names[0], AT_SYMLINK_FOLLOW));
    TRY(site_stat(&site));
    TRY(site_in_dir(&dir, in->names[0], &made));

    name_remove(&share->nodes, name_find(&share->nodes, in->node, in->names[0]));
    name_add(&share->nodes, in->node, in->names[0], node);
    site_link(share, node, &site, &made);
    node->lookups++;
    return add_entry(in, node, &made, out);
}

/* Takes hold of a file that is about to lose its name. Without that it only becomes stale. */
static void hold(const struct name *name, const struct site *dir, struct site *site)
{
    if (name && site_in_dir(dir, name->text, site) < 0)
        site_close(site);
}

int share_remove(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE dir = SITE_INIT;
    AUTO_SITE site = SITE_INIT;

    (void)out;
    TRY(site_of_dir(share, in->node, &dir));
    struct name *name = name_find(&share->nodes, in->node, in->names[0]);
    hold(name, &dir, &site);
    TRY(unlinkat(dir.fd, in->names[0], in->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0));
    if (name)
        contents_unname(share, name, &site);
    return 0;
}

int share_rename(struct share *share, const struct request *in, struct buf *out)
{
    struct nodes *nodes = &share->nodes;
    struct node *new_parent = share_node(share, in->rename.newdir);
    AUTO_SITE old_dir = SITE_INIT;
    AUTO_SITE new_dir = SITE_INIT;
    AUTO_SITE replaced = SITE_INIT;

    (void)out;
    if (!new_parent)
        return -1;
    /* The third flag, RENAME_WHITEOUT, makes a device. */
    if (in->rename.flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return REFUSE(EINVAL);
    TRY(prepare_dir(share, in, &old_dir));
    TRY(site_of_dir(share, new_parent, &new_dir));

    struct name *from = name_find(nodes, in->node, in->names[0]);
    struct name *to = name_find(nodes, new_parent, in->names[1]);
    struct node *moved = from ? from->node : NULL;
    struct node *other = to ? to->node : NULL;
    hold(to, &new_dir, &replaced);
    TRY(renameat2(old_dir.fd, in->names[0], new_dir.fd, in->names[1], in->rename.flags));
    if (moved == other)
        return 0;

    name_remove(nodes, from);
    if (other && (in->rename.flags & RENAME_EXCHANGE)) {
        name_remove(nodes, to);
        name_add(nodes, in->node, in->names[0], other);
    } else if (other) {
        contents_unname(share, to, &replaced);
    }
    if (moved)
        name_add(nodes, new_parent, in->names[1], moved);
    return 0;
}
