#include "sandbox/import.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "image/accounts.h"
#include "image/progress.h"
#include "image/unpack.h"

#define LAYER_FILE "layer.json"
#define FORMAT_VERSION 1

struct job {
    const struct import *import;
    const struct layers *layers;
    struct id_map ids;
    pid_t caller;
};

static struct checksum extend_chain(const struct checksum *chain, const struct changeset *layer)
{
    /* An archive gives other files as a plain root than as a layer, so it needs another name. */
    const char *below = layer->is_root ? "root" : chain->text;
    AUTO_FREE char *both = text_format("%s %s", below, layer->diff_id.text);

    return *below ? checksum_of(both, strlen(both)) : layer->diff_id;
}

/* Without ranges all files are the user's, whoever that is inside. */
static char *layer_id(const struct checksum *chain, const struct id_map *ids)
{
    if (!ids->first_uid)
        return text_format("%s-0", checksum_digits(chain));
    return text_format("%s-%x-%x-%x-%x", checksum_digits(chain), ids->first_uid, ids->first_gid,
                       ids->uid, ids->gid);
}

/* Unlike layers_paths this keeps the empty ones, whose tops have a mode to pass on. */
static int list_roots(const struct state *state, const char *top, struct strv *paths,
                      struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(layers_chain(state, top, &ids, err));
    STRV_EACH (id, &ids)
        strv_printf(paths, "%s/" STATE_LAYERS "/%s/" LAYER_ROOT, state->path, id);
    return 0;
}

static int fill_layer(const struct job *job, const struct changeset *changeset, const char *parent,
                      int dir, struct error *err)
{
    AUTO_FD root = dir_make(dir, LAYER_ROOT, 0700);
    AUTO_STRV below = {0};
    struct unpacked unpacked;

    if (root < 0)
        return FAIL_ERRNO(err, "cannot make a layer");
    TRY(list_roots(job->layers->state, parent, &below, err));
    TRY(unpack_layer(changeset, root, &below, &job->ids, &unpacked, err));
    if (unpacked.hides_all && parent && unlinkat(dir, LAYER_PARENT, 0) < 0)
        return FAIL_ERRNO(err, "cannot part the layer from those below");
    AUTO_JSON *record =
        json_pack("{sisI}", "version", FORMAT_VERSION, "size", (json_int_t)unpacked.size);
    return json_write_file(dir, LAYER_FILE, record, false, err);
}

/* A layer gets its lasting name only when it is whole, so whatever has that name can be trusted. */
static int make_layer(const struct job *job, const struct changeset *changeset, const char *parent,
                      const char *id, struct error *err)
{
    const struct layers *layers = job->layers;
    AUTO_FREE char *draft = NULL;
    AUTO_FD dir = layers_make(layers, parent, &draft, err);

    TRY(dir);
    int result = fill_layer(job, changeset, parent, dir, err);
    if (result == 0)
        result = layers_flush(layers, draft, err);
    /* If another import was faster, its layer is the same. */
    if (result == 0 && renameat(layers->dir, draft, layers->dir, id) < 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        result = FAIL_ERRNO(err, "cannot name the layer");
    dir_remove(layers->dir, draft);
    return result;
}

static int add_layers(const struct job *job, char **top, struct error *err)
{
    const struct manifest *manifest = job->import->manifest;
    struct checksum chain = {0};

    for (size_t i = 0; i < manifest->layers.count; i++) {
        const struct changeset *changeset = &manifest->layers.items[i];

        chain = extend_chain(&chain, changeset);
        AUTO_FREE char *id = layer_id(&chain, &job->ids);
        bool stored = file_exists(job->layers->dir, id);
        progress_begin("%s layer %zu of %zu", stored ? "verifying" : "unpacking", i + 1,
                       manifest->layers.count);
        /* Naming the digest of a stored layer must not be enough to get at its files. */
        if ((stored ? changeset_read(changeset, NULL, NULL, err)
                    : make_layer(job, changeset, *top, id, err)) < 0)
            return changeset->is_root ? -1 : WRAP(err, "layer %zu", i + 1);
        text_replace(top, id);
    }
    return 0;
}

static int add_up_size(const struct layers *layers, const char *top, uint64_t *size,
                       struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(layers_chain(layers->state, top, &ids, err));
    STRV_EACH (id, &ids) {
        AUTO_FREE char *path = path_join(id, LAYER_FILE);
        AUTO_JSON *record = NULL;

        TRY(json_read_file(layers->dir, path, FORMAT_VERSION, &record, err));
        *size += (uint64_t)json_stored_number(record, "size");
    }
    return 0;
}

static int publish(const struct job *job, const char *top, struct error *err)
{
    const struct manifest *manifest = job->import->manifest;
    AUTO_IMAGE image = {
        .digest = manifest->digest.text[0] ? text_copy(manifest->digest.text) : NULL,
        .source = text_copy(job->import->source),
        .created = clock_wall(),
        .ids = job->ids,
        .dir = manifest->dir ? path_absolute("/", manifest->dir) : NULL,
    };
    AUTO_STRV roots = {0};

    STRV_EACH (entry, &manifest->env)
        if (entry[0] != '=' && strchr(entry, '='))
            strv_add(&image.env, entry);
    strv_add_words(&image.entrypoint, strv_words(&manifest->entrypoint));
    strv_add_words(&image.command, strv_words(&manifest->command));
    TRY(list_roots(job->layers->state, top, &roots, err));
    accounts_describe(manifest, &roots, &image.user, &image.home);
    TRY(add_up_size(job->layers, top, &image.size, err));
    return image_store(job->layers, job->import->name, top, &image, err);
}

/* Runs in a child, because collecting afterwards may need another map than this image's. */
static int store(void *context, struct error *err)
{
    const struct job *job = context;
    AUTO_FREE char *top = NULL;

    TRY(ids_enter(&job->ids, err));
    /* An import that was killed must not go on, and publish an image later. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != job->caller)
        return FAIL(err, "the import was ended");
    /* Each directory at hand takes a descriptor for each layer. */
    fd_raise_limit();
    int result = add_layers(job, &top, err);
    progress_end();
    return result < 0 ? -1 : publish(job, top, err);
}

int import_image(const struct state *state, const struct import *import, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    struct job job = {import, &layers, .caller = getpid()};
    struct error ignored;

    TRY(image_check_name(import->name, err));
    TRY(accounts_find_ids(import->manifest, &job.ids, err));
    if (!import->single_id && ids_find_ranges(&job.ids))
        TRY(state_note_ranges(state, &job.ids, err));
    TRY(layers_open(state, &layers, err));
    int result = process_in_child(store, &job, err);
    layers_close(&layers);
    /* Those of the image that was replaced, or of this one if it failed. */
    layers_collect(state, false, false, &(struct layer_count){0}, &ignored);
    return result;
}
