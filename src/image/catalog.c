#include "image/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_at.h"

#if defined(__x86_64__)
#define NATIVE "linux/amd64"
#elif defined(__aarch64__)
#define NATIVE "linux/arm64"
#else
#error "name this architecture as OCI does"
#endif

/* Builders file their attestations under this. */
#define NO_PLATFORM "unknown/unknown"

struct catalog {
    struct choice {
        json_t *entry;
        char *tag, *platform, *digest; /* each may be NULL */
    } * items;
    size_t count;
    size_t entries;
};

static void catalog_free(struct catalog *catalog)
{
    FOR_EACH (choice, catalog) {
        json_decref(choice->entry);
        free(choice->tag);
        free(choice->platform);
        free(choice->digest);
    }
    free(catalog->items);
}

bool catalog_is_native(const char *platform)
{
    return !platform || path_below(platform, NATIVE);
}

/* As `docker images` shows it, so that both forms of its archives give one name. */
static const char *familiar(const char *tag)
{
    for (const char *const *prefix = WORDS("docker.io/library/", "docker.io/"); tag && *prefix;
         prefix++)
        if (text_starts(tag, *prefix))
            return tag + strlen(*prefix);
    return tag;
}

static int count_entry(struct catalog *catalog, struct error *err)
{
    if (++catalog->entries > CATALOG_ENTRIES_MAX)
        return FAIL(err, "it lists more than %d images", CATALOG_ENTRIES_MAX);
    return 0;
}

static void add_choice(const struct bundle *bundle, json_t *entry, const char *tag,
                       struct catalog *catalog)
{
    struct choice choice = {.platform = manifest_platform(json_object_get(entry, "platform"))};
    AUTO_MANIFEST manifest = {0};
    struct error ignored;

    /* What is wrong with an image matters only if it is chosen, and is found again then. */
    if (!choice.platform) {
        manifest_read(bundle, entry, &manifest, &ignored);
        choice.platform = TAKE(manifest.platform);
    }
    if (text_equal(choice.platform, NO_PLATFORM)) {
        free(choice.platform);
        return;
    }
    choice.entry = json_incref(entry);
    text_replace(&choice.tag, familiar(tag));
    text_replace(&choice.digest, manifest.digest.text[0] && !text_at(entry, "digest")
                                     ? manifest.digest.text
                                     : text_at(entry, "digest"));
    *APPEND(catalog) = choice;
}

static const char *tag_of(const json_t *descriptor)
{
    const json_t *notes = json_object_get(descriptor, "annotations");
    const char *whole = text_at(notes, "io.containerd.image.name");

    return whole ? whole : text_at(notes, "org.opencontainers.image.ref.name");
}

static int add_index(const struct bundle *bundle, const json_t *index, const char *outer_tag,
                     int depth, struct catalog *catalog, struct error *err)
{
    const json_t *entries = json_object_get(index, "manifests");

    if (depth == CATALOG_DEPTH_MAX)
        return FAIL(err, "its indexes lie more than %d deep", CATALOG_DEPTH_MAX);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const char *type = text_at(entry, "mediaType");
        const char *tag = outer_tag ? outer_tag : tag_of(entry);
        AUTO_JSON *inner = NULL;

        TRY(count_entry(catalog, err));
        if (!text_equal(type, "application/vnd.oci.image.index.v1+json") &&
            !text_equal(type, "application/vnd.docker.distribution.manifest.list.v2+json")) {
            add_choice(bundle, entry, tag, catalog);
            continue;
        }
        if (manifest_follow(bundle, entry, &inner, err) < 0)
            return WRAP(err, "an index");
        TRY(add_index(bundle, inner, tag, depth + 1, catalog, err));
    }
    return 0;
}

static int add_saved(const struct bundle *bundle, const json_t *entries, struct catalog *catalog,
                     struct error *err)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const json_t *tags = json_object_get(entry, "RepoTags");

        for (size_t j = 0; j == 0 || j < json_array_size(tags); j++) {
            TRY(count_entry(catalog, err));
            add_choice(bundle, entry, json_string_value(json_array_get(tags, j)), catalog);
        }
    }
    return 0;
}

static int read_file(const struct bundle *bundle, const char *name, json_t **value,
                     struct error *err)
{
    AUTO_BLOB blob = BLOB_INIT;

    TRY(bundle_get(bundle, name, &blob, err));
    return blob_read_json(&blob, value, err) < 0 ? WRAP(err, "%s", name) : 0;
}

static int catalog_read(const struct bundle *bundle, struct catalog *catalog, struct error *err)
{
    AUTO_JSON *index = NULL;
    AUTO_JSON *saved = NULL;

    if (bundle->kind == BUNDLE_LAYOUT) {
        TRY(read_file(bundle, "index.json", &index, err));
        TRY(add_index(bundle, index, NULL, 0, catalog, err));
    }
    /* Where it has both, an image without a tag may be in Docker's own list alone. */
    if (catalog->count == 0 && bundle_has(bundle, "manifest.json")) {
        TRY(read_file(bundle, "manifest.json", &saved, err));
        TRY(add_saved(bundle, saved, catalog, err));
    }
    return catalog->count > 0 ? 0 : FAIL(err, "it lists no image");
}

static bool answers_to(const struct choice *choice, const char *word)
{
    const char *colon = choice->tag ? strrchr(choice->tag, ':') : NULL;

    return text_equal(choice->tag, familiar(word)) || (colon && text_equal(colon + 1, word)) ||
           (choice->platform && *word && path_below(choice->platform, word)) ||
           text_equal(choice->digest, word);
}

/* One image under two tags is no choice to make, nor are variants of this machine's platform. */
static bool will_do_for(const struct choice *a, const struct choice *b, bool native)
{
    return (a->digest && text_equal(a->digest, b->digest)) ||
           (native && text_equal(a->tag, b->tag) && !text_equal(a->platform, b->platform));
}

/* NULL unless exactly one fits. */
static const struct choice *find(const struct catalog *catalog, const struct strv *wanted,
                                 bool native)
{
    const struct choice *found = NULL;

    FOR_EACH (choice, catalog) {
        bool fits = !native || catalog_is_native(choice->platform);

        STRV_EACH (word, wanted)
            fits = fits && answers_to(choice, word);
        if (fits && found && !will_do_for(found, choice, native))
            return NULL;
        if (fits && !found)
            found = choice;
    }
    return found;
}

int catalog_choose(const struct bundle *bundle, const struct strv *wanted,
                   struct manifest *manifest, char **tag, struct strv *choices, struct error *err)
{
    AUTO(catalog_free) struct catalog catalog = {0};

    TRY(catalog_read(bundle, &catalog, err));
    const struct choice *chosen = find(&catalog, wanted, true);
    if (!chosen)
        chosen = find(&catalog, wanted, false);
    if (chosen) {
        text_replace(tag, chosen->tag);
        return manifest_read(bundle, chosen->entry, manifest, err);
    }
    FOR_EACH (choice, &catalog)
        strv_printf(choices, "%-24.240s %-14s %.80s", choice->tag ? choice->tag : "-",
                    choice->platform ? choice->platform : "-",
                    choice->digest ? choice->digest : "-");
    error_set(err, 0, "%s",
              wanted->count > 0 ? "--select does not pick exactly one of its images"
                                : "it has several images to choose from");
    return HINT(err, "name one by its tag, platform or digest: --select TAG");
}
