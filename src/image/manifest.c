#include "image/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_at.h"

#define BLOBS "blobs/sha256/"

static int open_described(const struct bundle *bundle, const json_t *descriptor, struct blob *blob,
                          struct error *err)
{
    const json_t *size = json_object_get(descriptor, "size");
    struct checksum sum;

    TRY(checksum_parse(text_at(descriptor, "digest"), &sum, err));
    AUTO_FREE char *path = text_format(BLOBS "%s", checksum_digits(&sum));
    TRY(bundle_get(bundle, path, blob, err));
    blob->sum = sum;
    if (!json_is_integer(size) || (uint64_t)json_integer_value(size) != blob->size)
        return FAIL(err, "%s has %llu bytes, and its size is given as %lld", path,
                    (unsigned long long)blob->size, (long long)json_integer_value(size));
    return 0;
}

/* Docker's manifest has only names. Those of the configuration and of blobs spell a digest. */
static int open_named(const struct bundle *bundle, const json_t *name, bool is_config,
                      struct blob *blob, struct error *err)
{
    const char *path = json_string_value(name);

    TRY(bundle_get(bundle, path, blob, err));
    if (!is_config && !text_starts(path, BLOBS))
        return 0;
    const char *digits = path_name(path);
    if (text_starts(digits, CHECKSUM_PREFIX))
        digits += strlen(CHECKSUM_PREFIX);
    AUTO_FREE char *sum = text_format(CHECKSUM_PREFIX "%.*s", (int)strcspn(digits, "."), digits);
    return checksum_parse(sum, &blob->sum, err);
}

static int open_part(const struct bundle *bundle, const json_t *part, bool is_config,
                     struct blob *blob, struct error *err)
{
    return json_is_string(part) ? open_named(bundle, part, is_config, blob, err)
                                : open_described(bundle, part, blob, err);
}

int manifest_follow(const struct bundle *bundle, const json_t *descriptor, json_t **value,
                    struct error *err)
{
    AUTO_BLOB blob = BLOB_INIT;

    TRY(open_described(bundle, descriptor, &blob, err));
    return blob_read_json(&blob, value, err);
}

char *manifest_platform(const json_t *object)
{
    const char *os = text_at(object, "os");
    const char *architecture = text_at(object, "architecture");
    const char *variant = text_at(object, "variant");

    if (!os || !architecture)
        return NULL;
    return text_format("%.20s/%.20s%s%.20s", os, architecture, variant && *variant ? "/" : "",
                       variant ? variant : "");
}

/* For these two, null is the same as missing. */
static int read_text(const json_t *settings, const char *key, char **text, struct error *err)
{
    const json_t *value = json_object_get(settings, key);

    if (value && !json_is_null(value) && !json_is_string(value))
        return FAIL(err, "%s is not a string", key);
    text_replace(text, json_string_length(value) > 0 ? json_string_value(value) : NULL);
    return 0;
}

static int read_list(const json_t *settings, const char *key, struct strv *list, struct error *err)
{
    const json_t *value = json_object_get(settings, key);

    if (value && !json_is_null(value) && !json_is_array(value))
        return FAIL(err, "%s is not a list", key);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *text = json_string_value(json_array_get(value, i));

        if (!text)
            return FAIL(err, "%s has something other than strings", key);
        strv_add(list, text);
    }
    return 0;
}

static int read_config(const struct bundle *bundle, const json_t *part, struct manifest *manifest,
                       struct strv *diff_ids, struct error *err)
{
    AUTO_BLOB blob = BLOB_INIT;
    AUTO_JSON *config = NULL;

    TRY(open_part(bundle, part, true, &blob, err));
    TRY(blob_read_json(&blob, &config, err));
    manifest->digest = blob.sum;
    manifest->platform = manifest_platform(config);

    const json_t *rootfs = json_object_get(config, "rootfs");
    const json_t *settings = json_object_get(config, "config");
    if (!text_equal(text_at(rootfs, "type"), "layers"))
        return FAIL(err, "it does not describe a root file system");
    TRY(read_list(rootfs, "diff_ids", diff_ids, err));
    TRY(read_text(settings, "User", &manifest->user, err));
    TRY(read_text(settings, "WorkingDir", &manifest->dir, err));
    TRY(read_list(settings, "Env", &manifest->env, err));
    TRY(read_list(settings, "Entrypoint", &manifest->entrypoint, err));
    return read_list(settings, "Cmd", &manifest->command, err);
}

static int read_parts(const struct bundle *bundle, const json_t *config, const json_t *layers,
                      struct manifest *manifest, struct error *err)
{
    size_t count = json_array_size(layers);
    AUTO_STRV diff_ids = {0};

    if (count == 0 || count > MANIFEST_LAYERS_MAX)
        return FAIL(err, "the image has %zu layers, and berm takes 1 to %d", count,
                    MANIFEST_LAYERS_MAX);
    if (read_config(bundle, config, manifest, &diff_ids, err) < 0)
        return WRAP(err, "the configuration");
    if (diff_ids.count != count)
        return FAIL(err, "the image has %zu layer%s, and its configuration lists %zu", count,
                    text_plural(count), diff_ids.count);
    for (size_t i = 0; i < count; i++) {
        struct changeset *layer = APPEND(&manifest->layers);

        layer->blob.fd = -1;
        if (checksum_parse(diff_ids.items[i], &layer->diff_id, err) < 0 ||
            open_part(bundle, json_array_get(layers, i), false, &layer->blob, err) < 0)
            return WRAP(err, "layer %zu", i + 1);
    }
    return 0;
}

int manifest_read(const struct bundle *bundle, const json_t *entry, struct manifest *manifest,
                  struct error *err)
{
    AUTO_JSON *oci = NULL;

    if (json_object_get(entry, "Config"))
        return read_parts(bundle, json_object_get(entry, "Config"),
                          json_object_get(entry, "Layers"), manifest, err);
    if (manifest_follow(bundle, entry, &oci, err) < 0)
        return WRAP(err, "the manifest");
    return read_parts(bundle, json_object_get(oci, "config"), json_object_get(oci, "layers"),
                      manifest, err);
}

int manifest_of_root(const struct bundle *bundle, int scratch, struct manifest *manifest,
                     struct error *err)
{
    struct changeset *layer = APPEND(&manifest->layers);

    *layer = (struct changeset){.blob = BLOB_INIT, .is_root = true};
    TRY(bundle_get_root(bundle, scratch, &layer->blob, err));
    layer->diff_id = layer->blob.sum;
    return 0;
}

void manifest_free(struct manifest *manifest)
{
    FOR_EACH (layer, &manifest->layers)
        blob_close(&layer->blob);
    free(manifest->layers.items);
    free(manifest->platform);
    free(manifest->user);
    free(manifest->dir);
    strv_free(&manifest->env);
    strv_free(&manifest->entrypoint);
    strv_free(&manifest->command);
    *manifest = (struct manifest){0};
}
