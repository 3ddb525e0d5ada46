/* The workspace's part of a manifest: its commit, and the files that the commit does not pin. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/heads.h"
#include "sandbox/manifest_entries.h"

static int add_listed(const struct repo *repo, const char *const *args, struct strv *paths,
                      struct error *err)
{
    AUTO_BUF listing = {0};

    TRY(repo_git_unfiltered(repo, NULL, args, NULL, &listing, err));
    strv_add_fields(paths, &listing);
    return 0;
}

/* `git status` would start git in each submodule, with the filters that are configured there. */
static int list_dirty(const struct repo *repo, const char *commit, struct strv *paths,
                      struct error *err)
{
    TRY(add_listed(repo, WORDS("ls-files", "-z", "--modified", "--others", "--exclude-standard"),
                   paths, err));
    return add_listed(repo,
                      commit ? WORDS("diff-index", "--cached", "-z", "--name-only", commit, "--")
                             : WORDS("ls-files", "-z"),
                      paths, err);
}

static enum walk_step add_walked(const struct walk_entry *entry, void *paths)
{
    if (text_equal(entry->name, ".git"))
        return WALK_SKIP;
    if (!S_ISDIR(entry->st.st_mode))
        strv_add(paths, entry->path);
    return WALK_ON;
}

static char *describe(const struct sandbox *sandbox, int top, const char *path)
{
    AUTO_FREE char *absolute = path_join(sandbox->workspace, path);
    char *state = entries_describe_file(sandbox->state, top, path, absolute);
    AUTO_REPO nested = {0};
    AUTO_HEAD head = {0};

    if (text_equal(state, "directory") && heads_read_host(sandbox, path, &nested, &head) &&
        head.commit) {
        free(state);
        return text_format("repository %s", head.commit);
    }
    return state;
}

static void add_dirty(const struct sandbox *sandbox, int top, const struct strv *paths,
                      const struct strv *cassettes, json_t *dirty)
{
    size_t more = 0;

    STRV_EACH (listed, paths) {
        AUTO_FREE char *path = text_slice(listed, strlen(listed) - text_ends(listed, "/"));
        AUTO_FREE char *absolute = path_join(sandbox->workspace, path);

        /* The sandbox does not see these, and the hash of a short secret gives it away. */
        if (strv_has(cassettes, absolute) || secrecy_covers(&sandbox->secrecy, path, false) ||
            path_below(absolute, sandbox->state->path))
            continue;
        if (json_object_size(dirty) == MANIFEST_ENTRIES_MAX)
            more++;
        else
            entries_set(dirty, path,
                        strv_has(&sandbox->secrecy.scrubbed, path) ? text_copy("with credentials")
                                                                   : describe(sandbox, top, path));
    }
    if (more > 0)
        entries_set(dirty, ENTRIES_REST, text_format("%zu files", more));
}

int entries_of_workspace(const struct sandbox *sandbox, const char *const *cassettes,
                         json_t *manifest, struct error *err)
{
    json_t *section = json_object_get(manifest, "workspace");
    AUTO_FD top = dir_open(sandbox->workspace);
    AUTO_FREE char *cwd = get_current_dir_name();
    AUTO_REPO repo = {0};
    AUTO_HEAD head = {0};
    AUTO_STRV paths = {0};
    AUTO_STRV own = {0};

    if (top < 0)
        return FAIL_ERRNO(err, "cannot open %s", sandbox->workspace);
    for (; cassettes && *cassettes; cassettes++) {
        AUTO_FREE char *absolute = path_absolute(cwd ?: "/", *cassettes);

        strv_add_owned(&own, path_resolve(absolute));
    }
    if (repo_open(sandbox->workspace, &repo) && repo.git_dir) {
        repo_head(&repo, &head.commit, &head.branch);
        entries_set(section, "commit", text_copy(head.commit ?: "none yet"));
        entries_set(section, "branch", text_copy(repo_branch_name(head.branch)));
        TRY(list_dirty(&repo, head.commit, &paths, err));
    } else {
        dir_walk(top, add_walked, &paths);
    }
    strv_sort(&paths);
    add_dirty(sandbox, top, &paths, &own, json_object_get(manifest, "dirty"));
    return 0;
}
