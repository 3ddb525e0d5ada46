#include "sandbox/images.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/hosted.h"

#define IMAGE_FILE "image.json"
#define FORMAT_VERSION 1
#define NAME_LEN_MAX 240

int image_check_name(const char *name, struct error *err)
{
    if (text_is_name(name, "-_./:@", NAME_LEN_MAX))
        return 0;
    error_set(err, 0, "\"%.80s\" cannot be an image's name", name);
    return HINT(err, "use up to %d letters, digits and -_./:@, starting with a letter or digit",
                NAME_LEN_MAX);
}

static char *respell(const char *name, char from, char to)
{
    char *copy = text_copy(name);

    for (char *at = copy; (at = strchr(at, from));)
        *at = to;
    return copy;
}

/* The path of its reference, below the state directory. */
static int locate(const struct state *state, const char *name, char **path, struct error *err)
{
    AUTO_FREE char *spelled = respell(name, '/', '%');
    AUTO_STRV names = {0};

    TRY(image_check_name(name, err));
    for (const char *const *tag = WORDS("", ":latest"); *tag; tag++) {
        free(*path);
        *path = text_format(STATE_IMAGES "/%s%s", spelled, *tag);
        if (file_exists(state->dir, *path))
            return 0;
    }
    images_list(state, &names);
    const char *closest = text_closest(name, strv_words(&names));
    error_set(err, 0, "there is no image named %s", name);
    err->code = ENOENT;
    if (closest)
        error_hint(err, "did you mean %s?", closest);
    return HINT(err, "`berm image pull` and `berm image import` add one");
}

int image_read(const struct state *state, const char *layer, struct image *image, struct error *err)
{
    AUTO_FREE char *path = text_format(STATE_LAYERS "/%s/" IMAGE_FILE, layer);
    AUTO_JSON *object = NULL;

    TRY(json_read_file(state->dir, path, FORMAT_VERSION, &object, err));
    *image = (struct image){
        .layer = text_copy(layer),
        .digest = json_stored_text(object, "digest"),
        .source = json_stored_text(object, "source"),
        .created = json_stored_number(object, "created"),
        .size = (uint64_t)json_stored_number(object, "size"),
        .ids = {(uint32_t)json_stored_number(object, "uid"),
                (uint32_t)json_stored_number(object, "gid"),
                (uint32_t)json_stored_number(object, "first_uid"),
                (uint32_t)json_stored_number(object, "first_gid"),
                (uint32_t)json_stored_number(object, "tenant")},
        .hosted = json_is_true(json_object_get(object, "hosted")),
        .user = json_stored_text(object, "user"),
        .home = json_stored_text(object, "home"),
        .dir = json_stored_text(object, "dir"),
    };
    json_stored_list(object, "env", &image->env);
    json_stored_list(object, "entrypoint", &image->entrypoint);
    json_stored_list(object, "command", &image->command);
    return 0;
}

int image_find(const struct state *state, const char *name, struct image *image, struct error *err)
{
    AUTO_FREE char *path = NULL;

    if (text_equal(name, HOSTED_NAME))
        return hosted_find(state, 0, image, err);
    TRY(locate(state, name, &path, err));
    AUTO_FREE char *layer = layers_read_reference(state->dir, path);
    if (!layer)
        return FAIL_ERRNO(err, "cannot read %s/%s", state->path, path);
    return image_read(state, layer, image, err) < 0 ? WRAP(err, "image %s", name) : 0;
}

int image_store(const struct layers *layers, const char *name, const char *files,
                struct image *image, struct error *err)
{
    AUTO_FREE char *spelled = respell(name, '/', '%');

    TRY(image_check_name(name, err));
    return image_write(layers, spelled, files, image, err);
}

int image_write(const struct layers *layers, const char *reference, const char *files,
                struct image *image, struct error *err)
{
    const struct id_map *ids = &image->ids;
    AUTO_JSON *object =
        json_pack("{sisososIsIsIsIsIsIsosososososo}", "version", FORMAT_VERSION, "digest",
                  json_store_text(image->digest), "source", json_store_text(image->source),
                  "created", (json_int_t)image->created, "size", (json_int_t)image->size, "uid",
                  (json_int_t)ids->uid, "gid", (json_int_t)ids->gid, "first_uid",
                  (json_int_t)ids->first_uid, "first_gid", (json_int_t)ids->first_gid, "user",
                  json_store_text(image->user), "home", json_store_text(image->home), "dir",
                  json_store_text(image->dir), "env", json_store_list(&image->env), "entrypoint",
                  json_store_list(&image->entrypoint), "command", json_store_list(&image->command));

    json_object_set_new(object, "tenant", json_integer(ids->tenant));
    json_object_set_new(object, "hosted", json_boolean(image->hosted));
    AUTO_FD all = state_subdir(layers->state, STATE_IMAGES, err);
    TRY(all);
    AUTO_FD dir = layers_make(layers, files, &image->layer, err);
    TRY(dir);
    TRY(json_write_file(dir, IMAGE_FILE, object, false, err));
    TRY(layers_flush(layers, image->layer, err));
    return layers_set_reference(all, reference, image->layer, true, err);
}

int image_remove(const struct state *state, const char *name, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(locate(state, name, &path, err));
    return unlinkat(state->dir, path, 0) < 0 ? FAIL_ERRNO(err, "cannot remove %s", name) : 0;
}

void images_list(const struct state *state, struct strv *names)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_IMAGES);
    AUTO_STRV spelled = {0};

    dir_list(dir, SIZE_MAX, &spelled);
    STRV_EACH (name, &spelled)
        if (name[0] != '.')
            strv_add_owned(names, respell(name, '%', '/'));
    strv_sort(names);
}

void image_free(struct image *image)
{
    char *const texts[] = {image->layer, image->digest, image->source,
                           image->user,  image->home,   image->dir};

    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    strv_free(&image->env);
    strv_free(&image->entrypoint);
    strv_free(&image->command);
    *image = (struct image){0};
}
