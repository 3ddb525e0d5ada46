#include "sandbox/outfit.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "limits/usage.h"
#include "sandbox/cache.h"
#include "sandbox/homes.h"
#include "sandbox/hosted.h"
#include "sandbox/snapshots.h"
#include "workspace/delta.h"
#include "workspace/identity.h"

static int attach_image(struct sandbox *sandbox, const char *name, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_IMAGE image = {0};

    TRY(layers_open(sandbox->state, &layers, err));
    TRY(text_equal(name, HOSTED_NAME) ? hosted_find(sandbox->state, sandbox->tenant, &image, err)
                                      : image_find(sandbox->state, name, &image, err));
    if (sandbox->tenant &&
        (!image.hosted || (image.ids.first_uid && image.ids.tenant != sandbox->tenant)))
        return FAIL(err,
                    "--tenant %u: %s is neither " HOSTED_NAME
                    " nor saved from a sandbox of that tenant",
                    sandbox->tenant, name);
    text_replace(&sandbox->image, name);
    return layers_set_reference(sandbox->dir, SANDBOX_IMAGE, image.layer, false, err);
}

/* A policy file may have changed since, and only a flag is meant for this very sandbox. */
static int check_same(const struct sandbox *sandbox, const struct policy *policy, enum key_id id,
                      const char *own, struct error *err)
{
    const char *asked = policy_word(policy, id);

    if (!asked || text_equal(asked, own) || !text_starts(policy->settings[id].origin, "--"))
        return 0;
    return FAIL(err, "%s was made with %s %s%s%s, and cannot change that", sandbox->name,
                own ? "the" : "no", policy_keys[id].name, own ? " " : "", own ? own : "");
}

int outfit_choose(struct sandbox *sandbox, const struct policy *policy, bool fresh,
                  struct error *err)
{
    const char *image = policy_word(policy, KEY_IMAGE);
    const char *home = policy_word(policy, KEY_HOME);
    bool strict = policy_number(policy, KEY_PROFILE) == PROFILE_STRICT;

    if (!fresh && strict && sandbox->home)
        return FAIL(err, "%s has the home %s, and the strict profile allows no lasting home",
                    sandbox->name, sandbox->home);
    if (!fresh) {
        TRY(check_same(sandbox, policy, KEY_IMAGE, sandbox->image, err));
        return strict ? 0 : check_same(sandbox, policy, KEY_HOME, sandbox->home, err);
    }
    if (sandbox->tenant && !image)
        return FAIL(err, "--tenant needs --image " HOSTED_NAME);
    if (image && !sandbox->image)
        TRY(attach_image(sandbox, image, err));
    if (home && strict)
        say("%s: the home %s is not used: the strict profile allows no lasting home",
            policy->settings[KEY_HOME].origin, home);
    return home && !strict ? homes_attach(sandbox, home, err) : 0;
}

int outfit_share_image(const struct sandbox *from, struct sandbox *to, struct error *err)
{
    text_replace(&to->image, from->image);
    if (from->image && linkat(from->dir, SANDBOX_IMAGE, to->dir, SANDBOX_IMAGE, 0) < 0)
        return FAIL_ERRNO(err, "cannot share the image %s", from->image);
    return 0;
}

int outfit_read_image(const struct sandbox *sandbox, struct image *image, struct error *err)
{
    AUTO_FREE char *layer = layers_read_reference(sandbox->dir, SANDBOX_IMAGE);

    if (!layer)
        return FAIL_ERRNO(err, "cannot find the image of %s", sandbox->name);
    return image_read(sandbox->state, layer, image, err);
}

int outfit_save_template(const struct sandbox *sandbox, const char *label, const char *name,
                         struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_IMAGE image = {0};
    AUTO_STACK root = {0};
    AUTO_FREE char *files = NULL;
    uint64_t size = 0;

    TRY(layers_open(sandbox->state, &layers, err));
    TRY(outfit_read_image(sandbox, &image, err));
    TRY(snapshot_open(sandbox, &layers, label, LAYER_ROOT, &root, err));
    TRY(layers_shorten(&layers, &image.layer, LAYERS_MAX - SNAPSHOTS_CHAIN_MAX, err));
    AUTO_FD dir = layers_make(&layers, image.layer, &files, err);
    TRY(dir);
    TRY(delta_make(&(struct delta){.link = true}, &root, dir, LAYER_ROOT, err));
    TRY(layers_flush(&layers, files, err));
    usage_of_tree(dir, &size);
    free(TAKE(image.digest));
    free(image.source);
    image.source = text_format("snapshot %s of %s, on %s", label, sandbox->name, sandbox->image);
    image.created = clock_wall();
    image.size += size;
    return image_store(&layers, name, files, &image, err);
}

/* Gives the text of the sandbox's .gitconfig and of its ignore file, unless the user has neither.
 */
static void find_git_settings(const struct layout *layout, struct strv *texts)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_GIT_SETTINGS git = {0};
    AUTO_STRV files = {0};
    int64_t asked = clock_wall();

    if (!git_settings_places(sandbox->state->home, &files))
        return;
    /* An include can depend on the branch. */
    AUTO_FREE char *places = strv_join(&files, "\n");
    AUTO_FREE char *question =
        text_format("%s\n%s", places, sandbox->branch ? sandbox->branch : "");
    if (cache_get(sandbox->state, sandbox->workspace, "git", question, texts))
        return;
    git_settings_read(layout->repo, sandbox->state->home, &git);
    strv_add_words(texts, WORDS(buf_text(&git.config), buf_text(&git.ignore)));
    strv_merge(&files, &git.files);
    strv_add(&files, git.ignore_file);
    cache_put(sandbox->state, sandbox->workspace, "git", question, asked, &files, texts);
}

/* git reads ~/.gitconfig after these, so what the home has there still holds. */
void outfit_mask_git_settings(struct layout *layout)
{
    static const char *const names[] = {".config/git/config", ".config/git/ignore"};
    AUTO_STRV texts = {0};

    if (layout->image ? !layout->image->hosted : layout->sandbox->home != NULL)
        find_git_settings(layout, &texts);
    for (size_t i = 0; i < COUNT(names) && texts.count == COUNT(names); i++) {
        AUTO_FREE char *path = path_join(layout->inner_home, names[i]);

        if (*texts.items[i])
            buf_add_text(&jail_plan_mask(&layout->plan, MASK_REPLACE, path)->content,
                         texts.items[i]);
    }
}

void outfit_write_git_settings(const struct layout *layout)
{
    const struct jail_mount *mount = jail_plan_holder(&layout->plan, layout->inner_home);
    AUTO_FD home = mount && mount->kind == MOUNT_OWN
                       ? dir_open_beneath(layout->sandbox->dir, SANDBOX_HOME_LAYER)
                       : -1;
    AUTO_STRV texts = {0};

    if (home >= 0 && !mount->moved_from && !file_exists(home, ".gitconfig"))
        find_git_settings(layout, &texts);
    if (texts.count != 2)
        return;
    file_create(home, ".gitconfig", texts.items[0], strlen(texts.items[0]), 0644);
    AUTO_FD config = *texts.items[1] ? dir_make(home, ".config/git", 0755) : -1;
    if (config >= 0)
        file_create(config, "ignore", texts.items[1], strlen(texts.items[1]), 0644);
}
