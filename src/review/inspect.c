/* The second jail of commits.h, which works in the quarantine. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "review/commits.h"
#include "review/gitjail.h"

#define QUARANTINE "/berm/quarantine"
#define LINKS_MAX 1000

struct inspector {
    struct git_jail git;
    const struct branch *branch;
    struct incoming *incoming;
    size_t links;
    struct error *err;
};

/* One line of `git diff-tree --raw`. For a merge there is a colon, a mode and an id per parent. */
struct raw_change {
    struct strv fields;
    const char *modes[2], *ids[2];
};

static void raw_change_free(struct raw_change *raw)
{
    strv_free(&raw->fields);
}

static int enter_quarantine(const struct incoming *incoming, struct git_jail *git,
                            struct error *err)
{
    git_jail_plan(git, &incoming->repo, QUARANTINE, NULL);
    jail_plan_mount(&git->plan, MOUNT_OWN, QUARANTINE, incoming->quarantine);
    return git_jail_start(git, err);
}

static int parse_raw(const char *line, const char *path, struct raw_change *raw, struct error *err)
{
    size_t parents = strspn(line, ":");

    strv_split(&raw->fields, line + parents, " ");
    if (!path || parents == 0 || raw->fields.count != 2 * parents + 3 || !path_is_plain(path))
        return FAIL(err, "a commit has a path that is not valid");
    raw->modes[0] = raw->fields.items[0];
    raw->modes[1] = raw->fields.items[parents];
    raw->ids[0] = raw->fields.items[parents + 1];
    raw->ids[1] = raw->fields.items[2 * parents + 1];
    return 0;
}

/* Returns 1 if the path is protected, and then also lists it. */
static int judge(struct inspector *inspector, const char *path, const struct raw_change *raw)
{
    const struct branch *branch = inspector->branch;
    bool hidden = secrecy_withholds(branch->secrecy, path, false);
    bool protected = hidden || protection_covers(&branch->protection, path) ||
                     changes_is_repo_setting(branch, path) ||
                     (strchr(path, '/') && strcasecmp(path_name(path), "HEAD") == 0);
    AUTO_BUF target = {0};

    if (!protected && text_equal(raw->modes[1], "120000")) {
        if (++inspector->links <= LINKS_MAX &&
            git_jail_run(&inspector->git, WORDS("cat-file", "blob", raw->ids[1]),
                         (struct errand){.output = &target}, inspector->err) != 0)
            return -1;
        protected =
            target.len == 0 || protection_covers_link(&branch->protection, path, target.data);
    }
    if (hidden && file_exists(branch->host, path))
        strv_add_once(&inspector->incoming->hidden_paths, path);
    if (protected)
        strv_add(&inspector->incoming->protected_paths, path);
    return protected;
}

static int add_commit(struct incoming *incoming, const char *header, struct error *err)
{
    const char *tree = strchr(header, '\n');
    const char *author = tree ? strchr(tree + 1, '\n') : NULL;
    const char *subject = author ? strchr(author + 1, '\n') : NULL;
    const char *body = subject ? strchr(subject + 1, '\n') : NULL;

    if (!body)
        return FAIL(err, "git listed a commit in a form that is not known");
    if (incoming->commits.count == COMMITS_MAX)
        return FAIL(err, "there are more than %d", COMMITS_MAX);
    *APPEND(&incoming->commits) = (struct commit){
        .id = text_slice(header, (size_t)(tree - header)),
        .tree = text_slice(tree + 1, (size_t)(author - tree - 1)),
        .author = text_slice(author + 1, LESSER((size_t)(subject - author - 1), 200)),
        .subject = text_slice(subject + 1, LESSER((size_t)(body - subject - 1), 200)),
        .body = text_format("%.10000s", body + 1),
    };
    return 0;
}

/* In both listings a field that starts with a colon is followed by a path, so nothing is ambiguous.
 */
static int list_commits(struct inspector *inspector, const struct buf *range)
{
    struct incoming *incoming = inspector->incoming;
    AUTO_BUF log = {0};
    const char *field;

    if (git_jail_run(&inspector->git,
                     WORDS("log", "--stdin", "-z", "--reverse", "--topo-order", "--raw",
                           "--no-abbrev", "--no-renames", "-c", "--root",
                           "--ignore-submodules=none", "--format=%H%n%T%n%an <%ae>%n%s%n%b"),
                     (struct errand){.input = range, .output = &log}, inspector->err) != 0)
        return -1;
    for (size_t at = 0; (field = buf_next_field(&log, &at));) {
        AUTO(raw_change_free) struct raw_change raw = {0};

        field += *field == '\n';
        if (*field != ':' || incoming->commits.count == 0) {
            TRY(*field ? add_commit(incoming, field, inspector->err) : 0);
            continue;
        }
        const char *name = buf_next_field(&log, &at);
        struct commit *commit = &incoming->commits.items[incoming->commits.count - 1];
        TRY(parse_raw(field, name, &raw, inspector->err));
        strv_add_owned(&commit->paths, path_join(incoming->prefix, name));
        int protected = judge(inspector, commit->paths.items[commit->paths.count - 1], &raw);
        TRY(protected);
        commit->protected |= protected;
    }
    return 0;
}

/* A merge can bring back an old version of a file without any one commit showing it. */
static int list_difference(struct inspector *inspector)
{
    struct incoming *incoming = inspector->incoming;
    AUTO_FREE char *from = incoming->host_head ? text_copy(incoming->host_head) : NULL;
    AUTO_BUF listing = {0};
    const char *field;

    if (!from)
        TRY(git_jail_id(&inspector->git, WORDS("mktree"), &from, inspector->err));
    if (!from || git_jail_run(&inspector->git,
                              WORDS("diff-tree", "-r", "-z", "--raw", "--no-renames",
                                    "--ignore-submodules=none", from, incoming->tip),
                              (struct errand){.output = &listing}, inspector->err) != 0)
        return -1;
    for (size_t at = 0; (field = buf_next_field(&listing, &at));) {
        AUTO(raw_change_free) struct raw_change raw = {0};
        const char *name = buf_next_field(&listing, &at);

        TRY(parse_raw(field, name, &raw, inspector->err));
        AUTO_FREE char *path = path_join(incoming->prefix, name);
        TRY(judge(inspector, path, &raw));
        for (size_t side = 0; side < 2; side++)
            strv_printf(&incoming->entries[side], "%s %s\t%s", raw.modes[side], raw.ids[side],
                        name);
    }
    return 0;
}

static int inspect(struct inspector *inspector, int pack)
{
    struct incoming *incoming = inspector->incoming;
    const struct git_jail *git = &inspector->git;
    struct error *err = inspector->err;
    AUTO_BUF range = {0};

    buf_printf(&range, "%s\n", incoming->tip);
    STRV_EACH (known, &incoming->known)
        buf_printf(&range, "%s\n", known);
    TRY(enter_quarantine(incoming, &inspector->git, err));
    /* The first computes every id anew and checks each object. The second finds any that is
     * missing. */
    if (git_jail_run(git, WORDS("index-pack", "--stdin", "--fsck-objects"),
                     (struct errand){.input_fd = pack}, err) ||
        git_jail_run(git, WORDS("rev-list", "--stdin", "--objects", "--quiet"),
                     (struct errand){.input = &range}, err))
        return -1;
    TRY(list_commits(inspector, &range));
    int unrelated =
        incoming->host_head
            ? git_jail_run(git,
                           WORDS("merge-base", "--is-ancestor", incoming->host_head, incoming->tip),
                           (struct errand){0}, err)
            : 0;
    TRY(unrelated);
    incoming->fast_forward = !unrelated;
    if (incoming->fast_forward)
        TRY(list_difference(inspector));
    strv_sort(&incoming->protected_paths);
    return 0;
}

int commits_inspect(const struct branch *branch, struct incoming *incoming, int pack,
                    struct error *err)
{
    struct inspector inspector = {
        .git = GIT_JAIL_INIT, .branch = branch, .incoming = incoming, .err = err};
    int result = inspect(&inspector, pack);

    git_jail_end(&inspector.git);
    return result;
}

int incoming_add_commit(struct incoming *incoming, int stream, struct error *err)
{
    AUTO_GIT_JAIL git = GIT_JAIL_INIT;
    AUTO_FREE char *id = NULL;

    TRY(enter_quarantine(incoming, &git, err));
    if (git_jail_run(&git,
                     WORDS("-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", "--force"),
                     (struct errand){.input_fd = stream}, err) != 0)
        return -1;
    TRY(git_jail_id(&git, WORDS("rev-parse", "--quiet", "--verify", "HEAD"), &id, err));
    if (!id)
        return FAIL(err, "git made no commit");
    int differs = incoming->tip
                      ? git_jail_run(&git, WORDS("diff-tree", "--quiet", incoming->tip, id),
                                     (struct errand){0}, err)
                      : 1;
    if (differs == 1)
        text_replace(&incoming->tip, id);
    return differs == 0 || differs == 1 ? differs : -1;
}
