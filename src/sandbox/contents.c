/* What a stored sandbox holds, in its own layer and in those below. */
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/sandbox.h"

int sandbox_lower_paths(const struct sandbox *sandbox, const char *part, struct strv *paths,
                        struct error *err)
{
    AUTO_FREE char *parent = layers_read_reference(sandbox->dir, SANDBOX_LAYER "/" LAYER_PARENT);

    if (!parent && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot read the layers of %s", sandbox->name);
    return layers_paths(sandbox->state, parent, part, paths, err);
}

bool sandbox_is_whole_copy(const struct sandbox *sandbox, const char *part)
{
    return sandbox->copy && words_have(WORDS(LAYER_WORKSPACE, LAYER_GIT), part);
}

int sandbox_open_own(const struct sandbox *sandbox, const char *part, struct stack *stack,
                     struct error *err)
{
    AUTO_FREE char *path = path_join(SANDBOX_LAYER, part);
    int dir = dir_open_beneath(sandbox->dir, path);

    stack->opaque = sandbox_is_whole_copy(sandbox, part);
    if (dir >= 0)
        *APPEND(stack) = (struct stack_dir){dir, dir};
    else if (errno != ENOENT || text_equal(part, LAYER_WORKSPACE))
        return FAIL_ERRNO(err, "cannot open the layers of %s", sandbox->name);
    return 0;
}

int sandbox_open_stack(const struct sandbox *sandbox, const char *part, struct stack *stack,
                       struct error *err)
{
    AUTO_STRV paths = {0};

    TRY(sandbox_open_own(sandbox, part, stack, err));
    TRY(sandbox_lower_paths(sandbox, part, &paths, err));
    if (stack_open(&paths, stack) < 0)
        return FAIL_ERRNO(err, "cannot open the layers of %s", sandbox->name);
    return 0;
}

int sandbox_enter_stack(const struct sandbox *sandbox, const char *absolute, struct stack *top,
                        struct stack *dir, struct error *err)
{
    const char *inside = path_below(absolute, sandbox->workspace);
    const char *outside = sandbox->git_dir ? path_below(absolute, sandbox->git_dir) : NULL;

    if (!inside && !outside)
        return FAIL(err, "the repository has moved");
    TRY(sandbox_open_stack(sandbox, inside ? LAYER_WORKSPACE : LAYER_GIT, top, err));
    if (stack_enter(top, inside ? inside : outside, dir) < 0)
        return FAIL_ERRNO(err, "cannot read %s in %s", absolute, sandbox->name);
    return 0;
}

bool sandbox_is_untouched(const struct sandbox *sandbox, const char *part)
{
    AUTO_FREE char *own = path_join(SANDBOX_LAYER, part);
    AUTO_STRV lower = {0};
    struct error ignored;

    return dir_is_empty(sandbox->dir, own) &&
           sandbox_lower_paths(sandbox, part, &lower, &ignored) == 0 && lower.count == 0;
}

bool sandbox_has_snapshots(const struct sandbox *sandbox)
{
    AUTO_FREE char *path = path_join(sandbox->path, SANDBOX_SNAPSHOTS);
    AUTO_FD dir = dir_open(path);

    return dir < 0 ? errno != ENOENT : !dir_is_empty(dir, "");
}

bool sandbox_is_kept(const struct sandbox *sandbox)
{
    return sandbox->lasting || sandbox_has_snapshots(sandbox);
}

static enum walk_step find_own_file(const struct walk_entry *entry, void *unused)
{
    (void)unused;
    /* Mount points are directories and empty files. */
    bool own = S_ISREG(entry->st.st_mode) && entry->st.st_size > 0 &&
               !words_have(WORDS(".gitconfig", ".config/git/ignore"), entry->path);
    return own ? WALK_FAIL : WALK_ON;
}

static bool has_own_file(const struct sandbox *sandbox, const char *part)
{
    AUTO_STACK layers = {0};
    struct error ignored;

    if (sandbox_open_stack(sandbox, part, &layers, &ignored) < 0)
        return true;
    FOR_EACH (layer, &layers)
        if (dir_walk(layer->dir, find_own_file, NULL) != 0)
            return true;
    return false;
}

bool sandbox_keeps_more(const struct sandbox *sandbox)
{
    return sandbox_is_kept(sandbox) ||
           (sandbox->named && !sandbox->strict &&
            (has_own_file(sandbox, LAYER_HOME) || has_own_file(sandbox, LAYER_ROOT)));
}
