#include "workspace/repo.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define POINTER_MAX (8 * KIB)

static char *read_line(const char *dir, const char *name, const char *prefix)
{
    AUTO_FREE char *path = path_join(dir, name);
    AUTO_BUF text = {0};

    if (file_read(AT_FDCWD, path, POINTER_MAX, &text) < 0 || !text_starts(buf_text(&text), prefix))
        return NULL;
    return text_copy(text_trim(text.data + strlen(prefix)));
}

static char *resolve_from(const char *dir, const char *path)
{
    AUTO_FREE char *joined = path[0] == '/' ? text_copy(path) : path_join(dir, path);

    return path_real(joined);
}

/* Where the file `name` in `dir` points. */
static char *follow_pointer(const char *dir, const char *name, const char *prefix)
{
    AUTO_FREE char *line = read_line(dir, name, prefix);

    return line ? resolve_from(dir, line) : NULL;
}

static bool has(const char *dir, const char *name)
{
    AUTO_FREE char *path = path_join(dir, name);

    return file_exists(AT_FDCWD, path);
}

char *repo_find_top(const char *dir)
{
    struct stat start;
    struct stat st;

    if (file_stat(AT_FDCWD, dir, &start, 0) < 0)
        return NULL;
    for (AUTO_FREE char *top = text_copy(dir); file_stat(AT_FDCWD, top, &st, 0) == 0;) {
        AUTO_FREE char *pointer = read_line(top, ".git", "gitdir:");
        AUTO_FREE char *parent = path_parent(top);

        /* As git does, stop at another file system; and do not wander into another user's. */
        if (st.st_dev != start.st_dev || st.st_uid != start.st_uid)
            break;
        if (pointer || has(top, ".git/HEAD"))
            return TAKE(top);
        if (text_equal(parent, top))
            break;
        text_replace(&top, parent);
    }
    return NULL;
}

static bool points_back(const struct repo *repo)
{
    AUTO_FREE char *dot_git = path_join(repo->top, ".git");
    AUTO_FREE char *back = follow_pointer(repo->git_dir, "gitdir", "");
    AUTO_FREE char *worktrees = path_join(repo->common_dir, "worktrees");
    AUTO_BUF work_tree = {0};
    struct error ignored;

    if (!text_equal(repo->git_dir, repo->common_dir))
        return text_equal(back, dot_git) && path_below(repo->git_dir, worktrees);
    /* A submodule's directory names its work tree in its configuration. */
    if (repo_git_at(repo->git_dir, repo->top, NULL, WORDS("config", "core.worktree"), NULL,
                    &work_tree, &ignored) != 0)
        return false;
    AUTO_FREE char *named = resolve_from(repo->git_dir, text_trim(work_tree.data));
    return text_equal(named, repo->top);
}

static char *find_git_dir(const char *top)
{
    return has(top, ".git/HEAD") ? resolve_from(top, ".git")
                                 : follow_pointer(top, ".git", "gitdir:");
}

bool repo_open(const char *top, struct repo *repo)
{
    repo->top = text_copy(top);
    repo->git_dir = find_git_dir(top);
    if (!repo->git_dir)
        return true;
    repo->common_dir = follow_pointer(repo->git_dir, "commondir", "");
    if (!repo->common_dir)
        repo->common_dir = text_copy(repo->git_dir);
    if (path_below(repo->git_dir, repo->common_dir) &&
        (!repo_is_outside(repo) || points_back(repo)))
        return true;
    text_replace(&repo->git_dir, NULL);
    text_replace(&repo->common_dir, NULL);
    return false;
}

bool repo_open_nested(const char *workspace, const char *prefix, struct repo *repo)
{
    repo->top = path_join(workspace, prefix);
    AUTO_FREE char *git_dir = find_git_dir(repo->top);

    if (!git_dir || !path_below(git_dir, workspace) || has(git_dir, "commondir"))
        return false;
    repo->common_dir = text_copy(git_dir);
    repo->git_dir = TAKE(git_dir);
    return true;
}

bool repo_is_outside(const struct repo *repo)
{
    return repo->common_dir && !path_below(repo->common_dir, repo->top);
}

bool repo_uses_reftable(const struct repo *repo)
{
    return has(repo->common_dir, "reftable");
}

bool repo_ref_is_older(const struct repo *repo, const char *ref, int64_t time)
{
    if (!ref)
        return true;
    AUTO_FD dir = dir_open(text_equal(ref, "HEAD") ? repo->git_dir : repo->common_dir);
    AUTO_FD file = file_open_beneath(dir, repo_uses_reftable(repo) ? "reftable" : ref, O_PATH, 0);
    struct stat st;

    if (file < 0 && errno == ENOENT)
        file = file_open_beneath(dir, "packed-refs", O_PATH, 0);
    return file >= 0 && fd_stat(file, &st) == 0 && clock_from_timespec(st.st_ctim) < time;
}

bool repo_is_ancestor(const struct repo *repo, const char *ancestor, const char *commit)
{
    struct error ignored;

    return ancestor && commit &&
           repo_git(repo, WORDS("merge-base", "--is-ancestor", ancestor, commit), NULL, NULL,
                    &ignored) == 0;
}

bool repo_has(const struct repo *repo, const char *id)
{
    struct error ignored;

    return id && repo_git(repo, WORDS("cat-file", "-e", id), NULL, NULL, &ignored) == 0;
}

void repo_alternates(const struct repo *repo, struct strv *dirs)
{
    if (!repo->common_dir)
        return;
    AUTO_FREE char *objects = path_join(repo->common_dir, "objects");
    AUTO_FREE char *text = read_line(objects, "info/alternates", "");
    AUTO_STRV lines = {0};
    strv_split(&lines, text ? text : "", "\n");
    STRV_EACH (line, &lines) {
        char *dir = line[0] == '#' ? NULL : resolve_from(objects, line);

        if (dir)
            strv_add_owned(dirs, dir);
    }
}

bool repo_is_object_id(const char *text)
{
    size_t len = text ? strspn(text, "0123456789abcdef") : 0;

    return (len == 40 || len == 64) && !text[len];
}

static char *packed_ref(const struct repo *repo, const char *name)
{
    AUTO_FREE char *path = path_join(repo->common_dir, "packed-refs");
    AUTO_FREE char *ending = text_format(" %s\n", name);
    AUTO_BUF text = {0};

    file_read(AT_FDCWD, path, 256 * MIB, &text);
    const char *end = strstr(buf_text(&text), ending);
    const char *start = end;
    while (end && start > text.data && start[-1] != '\n')
        start--;
    return end ? text_slice(start, (size_t)(end - start)) : NULL;
}

char *repo_git_line(const struct repo *repo, const char *const *args)
{
    AUTO_BUF output = {0};
    struct error ignored;

    return repo_git(repo, args, NULL, &output, &ignored) == 0 ? text_copy(text_trim(output.data))
                                                              : NULL;
}

bool repo_head_from_files(const struct repo *repo, char **commit, char **branch)
{
    *branch = read_line(repo->git_dir, "HEAD", "ref:");
    *commit =
        *branch ? read_line(repo->common_dir, *branch, "") : read_line(repo->git_dir, "HEAD", "");
    if (*branch && !*commit)
        *commit = packed_ref(repo, *branch);
    return *commit ? repo_is_object_id(*commit) : !repo_uses_reftable(repo);
}

void repo_head(const struct repo *repo, char **commit, char **branch)
{
    *commit = *branch = NULL;
    /* Every launch asks this, so git is started only for the layouts that are not plain files. */
    if (!repo->git_dir || repo_head_from_files(repo, commit, branch))
        return;
    free(*commit);
    free(*branch);
    *commit = repo_git_line(repo, WORDS("rev-parse", "--quiet", "--verify", "HEAD"));
    *branch = repo_git_line(repo, WORDS("symbolic-ref", "--quiet", "HEAD"));
}

static int run_git(const char *git_dir, const char *work_tree, struct strv *env,
                   const char *const *args, const struct buf *input, struct buf *output,
                   struct error *err)
{
    AUTO_STRV argv = {0};

    strv_add_words(&argv, WORDS("git", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null",
                                "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"));
    strv_add_words(&argv, args);
    strv_add_words(env, WORDS(SYSTEM_PATH_VARIABLE, "LC_ALL=C", "GIT_NO_LAZY_FETCH=1",
                              "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0"));
    strv_printf(env, "GIT_DIR=%s", git_dir);
    strv_printf(env, "GIT_WORK_TREE=%s", work_tree);
    if (output)
        buf_reserve(output, 0);
    struct program git = {.argv = strv_words(&argv), .env = strv_words(env), .dir = work_tree};
    return process_capture(git, input, output, err);
}

int repo_git_at(const char *git_dir, const char *work_tree, const char *const *env,
                const char *const *args, const struct buf *input, struct buf *output,
                struct error *err)
{
    AUTO_STRV all = {0};

    strv_add_words(&all, WORDS("GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null"));
    if (env)
        strv_add_words(&all, env);
    return run_git(git_dir, work_tree, &all, args, input, output, err);
}

int repo_git(const struct repo *repo, const char *const *args, const struct buf *input,
             struct buf *output, struct error *err)
{
    return repo_git_at(repo->git_dir, repo->top, NULL, args, input, output, err);
}

const char *repo_branch_name(const char *ref)
{
    return !ref ? "no branch" : text_starts(ref, "refs/heads/") ? ref + strlen("refs/heads/") : ref;
}

int repo_git_unfiltered(const struct repo *repo, const char *index, const char *const *args,
                        const struct buf *input, struct buf *output, struct error *err)
{
    AUTO_STRV env = {0};
    AUTO_BUF filters = {0};
    size_t count = 0;
    const char *key;

    repo_git(repo, WORDS("config", "-z", "--name-only", "--get-regexp", "^filter\\."), NULL,
             &filters, err);
    for (size_t at = 0; (key = buf_next_field(&filters, &at)); count++) {
        strv_printf(&env, "GIT_CONFIG_KEY_%zu=%s", count, key);
        strv_printf(&env, "GIT_CONFIG_VALUE_%zu=", count);
    }
    strv_printf(&env, "GIT_CONFIG_COUNT=%zu", count);
    if (index)
        strv_printf(&env, "GIT_INDEX_FILE=%s", index);

    return repo_git_at(repo->git_dir, repo->top, strv_words(&env), args, input, output, err) ? -1
                                                                                             : 0;
}

int repo_ask(const struct repo *repo, const char *const *args, struct buf *output,
             struct error *err)
{
    static const char *const passed[] = {"HOME",
                                         "XDG_CONFIG_HOME",
                                         "GIT_CONFIG_GLOBAL",
                                         "GIT_CONFIG_NOSYSTEM",
                                         "EMAIL",
                                         "GIT_AUTHOR_NAME",
                                         "GIT_AUTHOR_EMAIL",
                                         "GIT_COMMITTER_NAME",
                                         "GIT_COMMITTER_EMAIL"};
    AUTO_STRV env = {0};

    for (size_t i = 0; i < COUNT(passed); i++)
        if (getenv(passed[i]))
            strv_printf(&env, "%s=%s", passed[i], getenv(passed[i]));
    return run_git(repo->git_dir ? repo->git_dir : "/dev/null", repo->top, &env, args, NULL, output,
                   err);
}

int repo_tracked(const struct repo *repo, const struct strv *paths, struct strv *tracked,
                 struct error *err)
{
    AUTO_STRV args = {0};
    AUTO_STRV wanted = {0};
    AUTO_BUF output = {0};
    size_t offset = 0;

    if (!repo->git_dir || (paths && paths->count == 0))
        return 0;
    strv_add_words(&args, WORDS("ls-files", "-z", "--recurse-submodules", "--"));
    if (paths) {
        strv_add_words(&wanted, strv_words(paths));
        strv_sort(&wanted);
    }
    /* git tries every name on every file, so many names are sifted here instead. */
    if (wanted.count <= 16)
        strv_add_words(&args, strv_words(&wanted));
    if (repo_git(repo, strv_words(&args), NULL, &output, err) != 0)
        return -1;
    for (char *path; (path = (char *)buf_next_field(&output, &offset));) {
        bool found = !paths || strv_search(&wanted, path);

        for (char *slash = path; !found && (slash = strchr(slash, '/')); *slash++ = '/') {
            *slash = '\0';
            found = strv_search(&wanted, path);
        }
        if (found)
            strv_add(tracked, path);
    }
    strv_sort(tracked);
    return 0;
}

void repo_free(struct repo *repo)
{
    free(repo->top);
    free(repo->git_dir);
    free(repo->common_dir);
    *repo = (struct repo){0};
}
