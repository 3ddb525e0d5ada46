/*
 * A sandbox's files on their way between workers. What travels is one snapshot's layer, with all
 * below it merged in. The next worker makes a new sandbox and rewinds that to the layer, so no
 * policy, path or id of one host is taken to another.
 *
 * A record's `files` has the parcel's name and checksums, and what the layer must lie on.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/databases.h"
#include "sandbox/outfit.h"
#include "sandbox/snapshots.h"
#include "server/moving_record.h"
#include "store/parcel.h"
#include "workspace/delta.h"

#define LABEL "moved"
#define PARCEL_NAME_LEN 12

struct carriage {
    struct sandbox sandbox;
    struct image image;
    struct layers layers;
    char *layer, *name;
    int dir;    /* of that layer */
    int report; /* where a child leaves the checksums */
    struct parcel parcel;
};

static void carriage_free(struct carriage *carriage)
{
    fd_close(&carriage->dir);
    fd_close(&carriage->report);
    layers_close(&carriage->layers);
    sandbox_close(&carriage->sandbox);
    image_free(&carriage->image);
    free(carriage->layer);
    free(carriage->name);
    strv_free(&carriage->parcel.checksums);
}

#define AUTO_CARRIAGE(name)                                                                        \
    AUTO(carriage_free)                                                                            \
    struct carriage name = {SANDBOX_INIT, .layers = LAYERS_INIT, .dir = -1, .report = -1}

static int carriage_open(const struct server *server, const char *id, const char *parcel,
                         struct carriage *carriage, struct error *err)
{
    carriage->name = text_format("files/%s/%s", id, parcel);
    carriage->parcel = (struct parcel){&server->store->s3, carriage->name};
    TRY(sandbox_open(server->state, id, &carriage->sandbox, err));
    TRY(outfit_read_image(&carriage->sandbox, &carriage->image, err));
    TRY(layers_open(server->state, &carriage->layers, err));
    return carriage->dir = layers_make(&carriage->layers, NULL, &carriage->layer, err);
}

/* The host's programs may differ, as they do after an upgrade. */
static json_t *describe_ground(const struct carriage *carriage)
{
    const struct image *image = &carriage->image;

    return json_pack("{sososbsbsb}", "image", json_report_text(carriage->sandbox.image),
                     "image digest", json_report_text(image->digest), "use of subordinate ids",
                     image->ids.first_uid != 0, "use of tenants", image->ids.tenant != 0,
                     "kind of workspace", carriage->sandbox.copy);
}

static int gather(void *context, struct error *err)
{
    struct carriage *carriage = context;
    struct sandbox *sandbox = &carriage->sandbox;
    AUTO_FREE char *top = NULL;

    TRY(state_override_modes(sandbox->state, err));
    TRY(snapshots_lock(sandbox, err));
    sandbox->files_only = true;
    TRY(snapshot_capture(sandbox, &carriage->layers, &top, err));
    for (const char *const *part = LAYER_PARTS; *part; part++) {
        AUTO_STACK stack = {.opaque = sandbox_is_whole_copy(sandbox, *part)};

        TRY(layers_stack(sandbox->state, top, *part, &stack, err));
        TRY(delta_make(&(struct delta){.link = true}, &stack, carriage->dir, *part, err));
    }
    AUTO_FD from = dir_open_beneath(carriage->layers.dir, top);
    if (linkat(from, SANDBOX_FILE, carriage->dir, SANDBOX_FILE, 0) < 0)
        return FAIL_ERRNO(err, "cannot keep " SANDBOX_FILE);
    return snapshot_share_base(from, carriage->dir, err);
}

/* Owners travel as the sandbox sees them. Only a process that may be dumped can have a map. */
static int enter_ids(const struct carriage *carriage, struct error *err)
{
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    TRY(ids_enter(&carriage->image.ids, err));
    return prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ? FAIL_ERRNO(err, "cannot hide its memory") : 0;
}

static int send_parcel(void *context, struct error *err)
{
    struct carriage *carriage = context;

    TRY(enter_ids(carriage, err));
    TRY(parcel_send(&carriage->parcel, carriage->dir, err));
    AUTO_JSON *list = json_store_list(&carriage->parcel.checksums);
    return json_dumpfd(list, carriage->report, 0) < 0 ? FAIL_ERRNO(err, "cannot report") : 0;
}

int record_send_files(const struct server *server, struct record *record, struct error *err)
{
    AUTO_FREE char *parcel = lease_random_word(PARCEL_NAME_LEN);
    AUTO_STRV databases = {0};
    AUTO_CARRIAGE(carriage);

    TRY(carriage_open(server, record->lease.id, parcel, &carriage, err));
    offshoots_list(carriage.sandbox.dir, SANDBOX_LAYER, &databases);
    if (databases.count > 0)
        return HTTP_FAIL(err, 501, "it has a branch of a database, which cannot leave its worker");
    carriage.report = memfd_create("checksums", MFD_CLOEXEC);
    int result = process_in_child(gather, &carriage, err);
    if (result == 0 && (result = process_in_child(send_parcel, &carriage, err)) < 0)
        err->code = err->code == EFBIG ? 501 : 503;
    state_remove(server->state, carriage.layers.dir, carriage.layer);
    TRY(result);
    lseek(carriage.report, 0, SEEK_SET);
    json_decref(record->files);
    record->files =
        json_pack("{sssososo}", "parcel", parcel, "checksums",
                  json_loadfd(carriage.report, 0, NULL), "ground", describe_ground(&carriage),
                  "image", json_store_text(carriage.image.hosted ? NULL : carriage.sandbox.image));
    return record->files ? 0 : FAIL(err, "cannot read the checksums");
}

static int fetch_parcel(void *context, struct error *err)
{
    struct carriage *carriage = context;

    TRY(enter_ids(carriage, err));
    if (parcel_fetch(&carriage->parcel, carriage->dir, err) < 0) {
        err->code = 503;
        return -1;
    }
    /* Beside its parts, a layer has links that berm follows. */
    AUTO_STRV names = {0};
    dir_list(carriage->dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD dir = dir_open_beneath(carriage->dir, name);
        AUTO_FD file = file_open_regular(carriage->dir, name);

        if (text_equal(name, SANDBOX_FILE)
                ? file < 0
                : dir < 0 || !(words_have(LAYER_PARTS, name) || text_equal(name, SANDBOX_BASE)))
            return HTTP_FAIL(err, 503, "%s in the store is no sandbox's layer", carriage->name);
    }
    return layers_flush(&carriage->layers, carriage->layer, err);
}

static int rewind_to_parcel(void *context, struct error *err)
{
    struct carriage *carriage = context;
    struct sandbox *sandbox = &carriage->sandbox;
    AUTO_FREE char *kept_as = NULL;

    TRY(state_override_modes(sandbox->state, err));
    TRY(snapshots_lock(sandbox, err));
    if (sandbox_lock(sandbox, LOCK_MOUNTED, true) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    AUTO_FD labels = dir_make(sandbox->dir, SANDBOX_SNAPSHOTS, 0700);
    TRY(layers_set_reference(labels, LABEL, carriage->layer, false, err));
    TRY(snapshot_rewind(sandbox, LABEL, &kept_as, err));
    unlinkat(labels, kept_as, 0);
    unlinkat(labels, LABEL, 0);
    return 0;
}

static int make_empty(const struct terms *terms, const struct record *record, int lock,
                      struct error *err)
{
    const struct lease *lease = &record->lease;
    AUTO_FREE char *image = json_stored_text(record->files, "image");
    AUTO_FREE char *pool = NULL;
    AUTO_STRV words = {0};

    strv_add_words(&words, WORDS("create", lease->id, "--quiet"));
    if (terms_spell(terms, image ? image : TEMPLATE_DEFAULT, &words, &pool, err) < 0)
        return HTTP_FAIL(err, 503, "%s needs the image %.200s, which this worker lacks", lease->id,
                         image ? image : TEMPLATE_DEFAULT);
    return terms_run(terms, lease, lock, strv_words(&words), err) == 0 &&
                   terms_run(terms, lease, lock, WORDS("stop", lease->id, "--quiet"), err) == 0
               ? 0
               : -1;
}

int record_fetch_files(const struct terms *terms, const struct record *record, int lock,
                       struct error *err)
{
    AUTO_FREE char *parcel = json_stored_text(record->files, "parcel");
    const char *id = record->lease.id;
    AUTO_CARRIAGE(carriage);
    const char *what;
    json_t *here;

    if (!parcel)
        return HTTP_FAIL(err, 503, "the record of %s in the store names no files", id);
    TRY(make_empty(terms, record, lock, err));
    TRY(carriage_open(terms->server, id, parcel, &carriage, err));
    AUTO_JSON *ground = describe_ground(&carriage);
    json_object_foreach (ground, what, here)
        if (!json_equal(here, json_object_get(json_object_get(record->files, "ground"), what)))
            return HTTP_FAIL(err, 503, "%s was stored by a worker with another %s", id, what);
    json_stored_list(record->files, "checksums", &carriage.parcel.checksums);
    TRY(process_in_child(fetch_parcel, &carriage, err));
    return process_in_child(rewind_to_parcel, &carriage, err);
}
