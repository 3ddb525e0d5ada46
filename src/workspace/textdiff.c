#include "workspace/textdiff.h"

#include <git2.h>
#include <git2/sys/hashsig.h>
#include <string.h>

/* Starting the library takes longer than most reviews, so it waits until there is work for it. */
static void start_library(void)
{
    static bool started;

    if (!started)
        git_libgit2_init();
    started = true;
}

static int library_error(struct error *err)
{
    const git_error *last = git_error_last();

    return FAIL(err, "libgit2: %s", last ? last->message : "unknown error");
}

bool textdiff_is_binary(const struct buf *bytes)
{
    return memchr(buf_text(bytes), '\0', LESSER(bytes->len, 8000)) != NULL;
}

static int add_line(const git_diff_delta *delta, const git_diff_hunk *hunk,
                    const git_diff_line *line, void *out)
{
    (void)delta;
    (void)hunk;
    if (line->origin == GIT_DIFF_LINE_FILE_HDR)
        return 0;
    if (strchr(" +-", line->origin))
        buf_add_char(out, line->origin);
    buf_add(out, line->content, line->content_len);
    return 0;
}

int textdiff_hunks(const struct buf *before, const struct buf *after, struct buf *out,
                   struct error *err)
{
    git_diff_options options;
    git_patch *patch = NULL;

    start_library();
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = textdiff_is_binary(before) || textdiff_is_binary(after)
                        ? GIT_DIFF_FORCE_BINARY | GIT_DIFF_SHOW_BINARY
                        : GIT_DIFF_FORCE_TEXT;
    int result = git_patch_from_buffers(&patch, buf_text(before), before->len, NULL,
                                        buf_text(after), after->len, NULL, &options);
    if (result == 0)
        result = git_patch_print(patch, add_line, out);
    git_patch_free(patch);
    return result < 0 ? library_error(err) : 0;
}

void textdiff_blob_id(const struct buf *bytes, struct buf *out)
{
    git_oid id = {0};

    start_library();
    git_odb_hash(&id, buf_text(bytes), bytes->len, GIT_OBJECT_BLOB);
    buf_add_text(out, git_oid_tostr_s(&id));
}

static git_merge_file_input merge_input(const struct buf *bytes)
{
    return (git_merge_file_input){GIT_MERGE_FILE_INPUT_VERSION, buf_text(bytes), bytes->len, "file",
                                  0};
}

int textdiff_merge(const struct buf *base, const struct buf *host, const struct buf *sandbox,
                   struct buf *merged, struct error *err)
{
    const git_merge_file_input inputs[] = {merge_input(base), merge_input(sandbox),
                                           merge_input(host)};
    git_merge_file_options options;
    git_merge_file_result result = {0};

    start_library();
    git_merge_file_options_init(&options, GIT_MERGE_FILE_OPTIONS_VERSION);
    options.our_label = "sandbox";
    options.their_label = "host";
    if (git_merge_file(&result, &inputs[0], &inputs[1], &inputs[2], &options) < 0)
        return library_error(err);
    buf_add(merged, result.ptr, result.len);
    bool clean = result.automergeable;
    git_merge_file_result_free(&result);
    return clean;
}

struct likeness *textdiff_likeness(const struct buf *bytes)
{
    git_hashsig *signature = NULL;

    start_library();
    git_hashsig_create(&signature, buf_text(bytes), bytes->len, GIT_HASHSIG_SMART_WHITESPACE);
    return (struct likeness *)signature;
}

unsigned textdiff_similarity(const struct likeness *a, const struct likeness *b)
{
    int score = a && b ? git_hashsig_compare((const git_hashsig *)a, (const git_hashsig *)b) : 0;

    return (unsigned)GREATER(score, 0);
}

void textdiff_likeness_free(struct likeness *likeness)
{
    git_hashsig_free((git_hashsig *)likeness);
}
