#include "sandbox/homes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/delta.h"

#define CHAIN_MAX 12

/* What agents write as they go, in directories that also hold what they obey. */
/* clang-format off */
static const char *const history[] = {
    "**/*.jsonl", "**/*.log", "**/*.sqlite*", "**/*.lock", ".*/sessions", ".*/todos", ".*/debug",
    ".*/log", ".*/logs", ".*/statsig", ".*/cache", ".*/tmp", ".*/backups", ".*/shell-snapshots",
    ".*/file-history", ".cache", ".npm", "**/node_modules", "**/site-packages",
    "**/site-packages/*", "**/.git/objects",
    ".codex/tui-thread-*", ".gemini/state.json*", ".codex/version.json", ".codex/models_cache.json",
    /* The tokens of a log-in, which no diff is to print. */
    ".claude/.credentials.json", ".codex/auth.json", ".gemini/*cred*.json",
};
/* clang-format on */

/* Beyond what apply protects in a workspace. */
static const char *const also_obeyed[] = {
    ".config/opencode", ".config/pip", ".pip",    ".condarc", ".gradle/init.*",
    ".m2/settings.xml", ".curlrc",     ".wgetrc", "bin",      ".cargo/config*",
};

/* Every Python that starts runs these, though they lie among packages. */
static const char *const python_start[] = {
    ".local/lib*/py*/site-packages/*.pth",
    ".local/lib*/py*/site-packages/sitecustomize*",
    ".local/lib*/py*/site-packages/usercustomize*",
    ".local/lib*/py*/site-packages/__pycache__/sitecustomize*",
    ".local/lib*/py*/site-packages/__pycache__/usercustomize*",
};

bool homes_is_obeyed(const char *path, bool is_dir)
{
    /* A link in the place of a directory decides what is obeyed below it. */
    unsigned flags = GLOB_AND_BELOW | GLOB_LEADS_TO;

    for (size_t i = 0; i < COUNT(python_start); i++)
        if (glob_match(python_start[i], path, flags))
            return true;
    for (size_t i = 0; i < COUNT(history); i++)
        if (glob_match(history[i], path, 0))
            return false;
    for (size_t i = 0; i < COUNT(also_obeyed); i++)
        if (glob_match(also_obeyed[i], path, flags))
            return true;
    return is_dir || protection_covers(&(struct protection){0}, path);
}

static char *path_of(const char *workspace, const char *name)
{
    AUTO_FREE char *key = state_key(workspace);

    return text_format(STATE_HOMES "/%s%s%s", key, *name ? "/" : "", name);
}

void homes_list(const struct state *state, const char *workspace, struct strv *names)
{
    AUTO_FREE char *path = path_of(workspace, "");
    AUTO_FD dir = dir_open_beneath(state->dir, path);

    dir_list(dir, SIZE_MAX, names);
    strv_sort(names);
}

static void add_version(struct home *home, const char *reference)
{
    struct home_version version = {text_copy(reference),
                                   layers_read_reference(home->dir, reference)};
    struct stat st = {0};
    char *rest;

    fstatat(home->dir, reference, &st, AT_SYMLINK_NOFOLLOW);
    version.time = clock_from_timespec(st.st_mtim);
    version.number = (unsigned)strtoul(version.reference, &rest, 10);
    version.sandbox_created = strtoll(rest + (*rest == '-'), &rest, 16);
    version.sandbox = rest + (*rest == '-');
    *APPEND(home) = version;
}

int home_open(const struct state *state, const char *workspace, const char *name, bool make,
              struct home *home, struct error *err)
{
    AUTO_FREE char *path = path_of(workspace, text_is_name(name, "-_.", 64) ? name : "?");
    AUTO_STRV references = {0};

    home->state = state;
    home->dir = make ? dir_make(state->dir, path, 0700) : dir_open_beneath(state->dir, path);
    if (home->dir < 0 && errno == ENOENT) {
        error_set(err, 0, "%s has no home named %.80s", workspace, name);
        return HINT(err, "`berm home ls` lists them");
    }
    if (home->dir < 0 || flock(home->dir, LOCK_EX) < 0 ||
        dir_list(home->dir, SIZE_MAX, &references) < 0)
        return FAIL_ERRNO(err, "cannot open the home %s", name);
    strv_sort(&references);
    STRV_EACH (reference, &references)
        add_version(home, reference);
    return 0;
}

void home_close(struct home *home)
{
    FOR_EACH (version, home) {
        free(version->reference);
        free(version->layer);
    }
    free(home->items);
    fd_close(&home->dir);
    *home = (struct home)HOME_INIT;
}

static const struct home_version *newest(const struct home *home)
{
    return home->count > 0 ? &home->items[home->count - 1] : NULL;
}

static int append(const struct home *home, const char *layer, const struct sandbox *sandbox,
                  struct error *err)
{
    AUTO_FREE char *reference = text_format(
        "%08u-%llx-%s", newest(home) ? newest(home)->number + 1 : 1,
        sandbox ? (unsigned long long)sandbox->created : 0, sandbox ? sandbox->name : "");

    TRY(layers_set_reference(home->dir, reference, layer, true, err));
    for (size_t i = 0; home->items && i + HOMES_VERSIONS_KEPT <= home->count; i++)
        unlinkat(home->dir, home->items[i].reference, 0);
    return 0;
}

static int make_empty(const struct layers *layers, char **layer, struct error *err)
{
    AUTO_FD dir = layers_make(layers, NULL, layer, err);

    TRY(dir);
    return layers_flush(layers, *layer, err);
}

int home_rewind(struct home *home, const struct home_version *version, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_FREE char *empty = NULL;

    TRY(layers_open(home->state, &layers, err));
    if (version)
        return append(home, version->layer, NULL, err);
    TRY(make_empty(&layers, &empty, err));
    return append(home, empty, NULL, err);
}

int home_remove(const struct state *state, const char *workspace, const char *name,
                struct error *err)
{
    AUTO_HOME home = HOME_INIT;
    AUTO_FREE char *path = path_of(workspace, name);

    TRY(home_open(state, workspace, name, false, &home, err));
    /* Oldest first, so that the newest holds until it is gone. */
    FOR_EACH (version, &home)
        unlinkat(home.dir, version->reference, 0);
    if (unlinkat(state->dir, path, AT_REMOVEDIR) < 0)
        return FAIL_ERRNO(err, "cannot remove the home %s", name);
    layers_collect_if_free(state);
    return 0;
}

int home_compare(const struct home *home, const struct home_version *before,
                 const struct home_version *after, struct difference *difference, struct error *err)
{
    TRY(layers_stack(home->state, before ? before->layer : NULL, LAYER_HOME, &difference->before,
                     err));
    TRY(layers_stack(home->state, after ? after->layer : NULL, LAYER_HOME, &difference->after,
                     err));
    return difference_find(difference, NULL, homes_is_obeyed, err);
}

int homes_lower_paths(const struct sandbox *sandbox, struct strv *paths, struct error *err)
{
    AUTO_FREE char *layer = layers_read_reference(sandbox->dir, SANDBOX_HOME);

    return layers_paths(sandbox->state, layer, LAYER_HOME, paths, err);
}

int homes_find_changes(const struct sandbox *sandbox, struct difference *difference,
                       struct error *err)
{
    AUTO_FREE char *layer = layers_read_reference(sandbox->dir, SANDBOX_HOME);

    if (!sandbox->home)
        return 0;
    TRY(layers_stack(sandbox->state, layer, LAYER_HOME, &difference->before, err));
    TRY(sandbox_open_stack(sandbox, LAYER_HOME, &difference->after, err));
    TRY(layers_stack(sandbox->state, layer, LAYER_HOME, &difference->after, err));
    return difference_find(difference, NULL, homes_is_obeyed, err);
}

static int attach(struct sandbox *sandbox, const char *name, const struct home_version *version,
                  struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;

    TRY(layers_open(sandbox->state, &layers, err));
    text_replace(&sandbox->home, name);
    return version ? layers_set_reference(sandbox->dir, SANDBOX_HOME, version->layer, false, err)
                   : 0;
}

int homes_attach(struct sandbox *sandbox, const char *name, struct error *err)
{
    AUTO_HOME home = HOME_INIT;

    if (sandbox->home)
        return 0;
    TRY(home_open(sandbox->state, sandbox->workspace, name, true, &home, err));
    return attach(sandbox, name, newest(&home), err);
}

int homes_attach_earlier(struct sandbox *sandbox, const char *name, const char *layer,
                         struct error *err)
{
    AUTO_HOME home = HOME_INIT;
    const struct home_version *found = NULL;

    TRY(home_open(sandbox->state, sandbox->workspace, name, true, &home, err));
    FOR_EACH (version, &home)
        if (text_equal(version->layer, layer))
            found = version;
    if (*layer && !found)
        return 0;
    TRY(attach(sandbox, name, found, err));
    return 1;
}

/* Unlike layers_shorten this drops whiteouts, which an overlay lists where they hide nothing. */
static int shorten(const struct layers *layers, char **top, struct error *err)
{
    AUTO_STRV ids = {0};
    AUTO_STACK stack = {.opaque = true};

    TRY(layers_chain(layers->state, *top, &ids, err));
    if (ids.count < CHAIN_MAX)
        return 0;
    TRY(layers_stack(layers->state, *top, LAYER_HOME, &stack, err));
    AUTO_FD dir = layers_make(layers, NULL, top, err);
    TRY(dir);
    TRY(delta_make(&(struct delta){.link = true}, &stack, dir, LAYER_HOME, err));
    return layers_flush(layers, *top, err);
}

/*
 * Lays what differs between the first two sides on `*top`, which may be NULL, and puts the new
 * layer in its place. Returns 1, or 0 if that would change nothing. New directories alone are no
 * change, since every start makes some to mount on.
 */
static int lay_on(const struct layers *layers, struct delta_sides *sides, bool link, char **top,
                  struct error *err)
{
    AUTO_FREE char *layer = NULL;
    struct delta delta = {.link = link};

    TRY(layers_stack(layers->state, *top, LAYER_HOME, &sides->onto, err));
    AUTO_FD dir = layers_make(layers, NULL, &layer, err);
    TRY(dir);
    TRY(delta_carry(&delta, sides, dir, LAYER_HOME, err));
    if (delta.files == 0) {
        dir_remove(layers->dir, layer);
        return 0;
    }
    TRY(shorten(layers, top, err));
    if (*top)
        TRY(layers_set_reference(dir, LAYER_PARENT, *top, false, err));
    TRY(layers_flush(layers, layer, err));
    text_replace(top, layer);
    return 1;
}

/* Brings `*view` up to the sandbox's present, and returns as lay_on does. */
static int update_view(const struct sandbox *sandbox, const struct layers *layers, char **view,
                       struct error *err)
{
    AUTO_FREE char *base = layers_read_reference(sandbox->dir, SANDBOX_HOME);
    AUTO_SIDES sides = {0};

    TRY(layers_stack(sandbox->state, *view, LAYER_HOME, &sides.before, err));
    TRY(sandbox_open_stack(sandbox, LAYER_HOME, &sides.after, err));
    TRY(layers_stack(sandbox->state, base, LAYER_HOME, &sides.after, err));
    return lay_on(layers, &sides, false, view, err);
}

/* Of a sandbox that has no record of what it wrote back, the top layers of its versions tell. */
static int open_own_versions(const struct sandbox *sandbox, const struct home *home,
                             struct stack *stack, struct error *err)
{
    AUTO_STRV paths = {0};

    for (size_t i = home->count; i-- > 0;) {
        const struct home_version *version = &home->items[i];
        AUTO_FREE char *part =
            text_format(STATE_LAYERS "/%s/" LAYER_HOME, version->layer ? version->layer : "");

        if (version->sandbox_created == sandbox->created && file_exists(home->state->dir, part))
            strv_add_owned(&paths, path_join(home->state->path, part));
    }
    return stack_open(&paths, stack) < 0 ? FAIL_ERRNO(err, "cannot open its versions") : 0;
}

static int publish(const struct sandbox *sandbox, const struct home *home, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_SIDES sides = {0};
    AUTO_FREE char *view = layers_read_reference(sandbox->dir, SANDBOX_PUBLISHED);
    AUTO_FREE char *top = NULL;

    if (!view && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot read what it wrote back before");
    TRY(layers_open(sandbox->state, &layers, err));
    if (!view) {
        view = layers_read_reference(sandbox->dir, SANDBOX_HOME);
        TRY(open_own_versions(sandbox, home, &sides.before, err));
    }
    text_replace(&top, newest(home) ? newest(home)->layer : NULL);
    bool unrecorded = sides.before.count > 0;
    bool alone = !unrecorded && text_equal(view, top);
    TRY(layers_stack(sandbox->state, view, LAYER_HOME, &sides.before, err));
    int changed = update_view(sandbox, &layers, &view, err);
    if (changed < 0 || (!changed && !unrecorded))
        return changed;
    /* If nobody else has changed the home, the view is its next version too. */
    if (!alone) {
        TRY(layers_stack(sandbox->state, view, LAYER_HOME, &sides.after, err));
        TRY(changed = lay_on(&layers, &sides, true, &top, err));
    }
    if (changed)
        TRY(append(home, alone ? view : top, sandbox, err));
    /* This comes last, so that after a crash the changes are written again and not lost. */
    if (!view)
        TRY(make_empty(&layers, &view, err));
    return layers_set_reference(sandbox->dir, SANDBOX_PUBLISHED, view, true, err);
}

int homes_publish(const struct sandbox *sandbox, struct error *err)
{
    AUTO_HOME home = HOME_INIT;

    if (!sandbox->home || sandbox->origin)
        return 0;
    TRY(home_open(sandbox->state, sandbox->workspace, sandbox->home, true, &home, err));
    if (publish(sandbox, &home, err) == 0)
        return 0;
    layers_collect_if_free(sandbox->state);
    return WRAP(err, "the home %s did not get the changes of %s", sandbox->home, sandbox->name);
}
