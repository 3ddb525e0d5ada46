/* `image import` and `image pull`. */
#include "sandbox/import.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/image.h"
#include "cli/implementations.h"
#include "image/catalog.h"
#include "image/progress.h"
#include "image/skopeo.h"

struct source {
    int fd;
    const char *words;
    const char *name; /* that the image is to have, or NULL */
    const char *stem; /* of its file, or NULL */
};

static const char *given_name(const struct invocation *call)
{
    return call->names.count > 1 ? call->names.items[1] : cli_value(call, "name");
}

static int check_usage(const struct invocation *call, const char *operand, struct error *err)
{
    const char *dir = cli_value(call, "dir");
    AUTO_STRV env = {0};

    if (call->names.count == 0)
        return FAIL(err, "%s needs a %s", call->command->name, operand);
    if (call->names.count > 1 && cli_has(call, "name"))
        return FAIL(err, "the name is given twice");
    if (dir && dir[0] != '/')
        return FAIL(err, "--dir takes an absolute path");
    cli_values(call, "env", &env);
    STRV_EACH (entry, &env)
        if (entry[0] == '=' || !strchr(entry, '='))
            return FAIL(err, "--env takes NAME=VALUE, and \"%.80s\" is not that", entry);
    return given_name(call) ? image_check_name(given_name(call), err) : 0;
}

static void configure(const struct invocation *call, struct manifest *manifest)
{
    FOR_EACH (given, &call->flags) {
        if (text_equal(given->name, "user"))
            text_replace(&manifest->user, given->value);
        else if (text_equal(given->name, "dir"))
            text_replace(&manifest->dir, given->value);
        else if (text_equal(given->name, "env"))
            strv_set_variable(&manifest->env, given->value);
    }
}

static char *stem_of(const char *path)
{
    char *stem = text_copy(path_name(path));

    for (const char *const *end = WORDS(".gz", ".zst", ".xz", ".tgz", ".tar"); *end; end++)
        if (text_ends(stem, *end))
            stem[strlen(stem) - strlen(*end)] = '\0';
    return stem;
}

static int choose_name(const struct source *source, const char *tag, char **name, struct error *err)
{
    /* A layout often has only what follows the colon, and "latest" is no name for an image. */
    if (!source->name && tag && source->stem && !strpbrk(tag, ":/"))
        *name = text_format("%s:%s", source->stem, tag);
    else
        text_replace(name, source->name ? source->name : tag ? tag : source->stem);
    if (!*name)
        error_set(err, 0, "it has no tag to name the image after");
    else if (image_check_name(*name, err) == 0)
        return 0;
    return HINT(err, "give it a name: --name NAME");
}

static int read_manifest(struct invocation *call, int source, struct manifest *manifest, char **tag,
                         struct error *err)
{
    AUTO_FD scratch = state_subdir(&call->state, STATE_TRASH, err);
    AUTO_BUNDLE bundle = BUNDLE_INIT;
    AUTO_STRV wanted = {0};

    TRY(scratch);
    TRY(bundle_open(source, scratch, &bundle, err));
    cli_values(call, "select", &wanted);
    if (bundle.kind != BUNDLE_ROOT)
        return catalog_choose(&bundle, &wanted, manifest, tag, &call->details, err);
    if (wanted.count > 0)
        return FAIL(err, "it is a plain root, with nothing to --select from");
    return manifest_of_root(&bundle, scratch, manifest, err);
}

static int report(const struct invocation *call, const char *name, const struct manifest *manifest,
                  struct error *err)
{
    AUTO_IMAGE image = {0};

    TRY(image_find(&call->state, name, &image, err));
    AUTO_JSON *object = image_report(name, &image);
    if (cli_has(call, "json"))
        json_print(object);
    else
        say("imported %s: %zu layer%s, %s", name, manifest->layers.count,
            text_plural(manifest->layers.count), units_format(UNIT_BYTES, image.size).text);
    if (!catalog_is_native(manifest->platform))
        say("%s is for %s, whose programs this machine may not run", name, manifest->platform);
    if (!image.ids.first_uid && !cli_has(call, "single-id") && !cli_has(call, "json"))
        say_more("all its files have one owner, since you have no subordinate ids or no newuidmap");
    return 0;
}

static int import_source(struct invocation *call, const struct source *source, struct error *err)
{
    AUTO_MANIFEST manifest = {0};
    AUTO_FREE char *tag = NULL;
    AUTO_FREE char *name = NULL;
    int result = read_manifest(call, source->fd, &manifest, &tag, err);

    if (result == 0)
        result = choose_name(source, tag, &name, err);
    if (result == 0) {
        struct import import = {&manifest, name, source->words, cli_has(call, "single-id")};

        configure(call, &manifest);
        result = import_image(&call->state, &import, err);
    }
    progress_end();
    return result < 0 ? WRAP(err, "cannot import %s", source->words)
                      : report(call, name, &manifest, err);
}

static int import_input(struct invocation *call, struct error *err)
{
    if (isatty(STDIN_FILENO)) {
        error_set(err, 0, "standard input is a terminal, and not an archive");
        return cli_usage_error(call, err);
    }
    return import_source(call, &(struct source){STDIN_FILENO, "standard input", given_name(call)},
                         err);
}

int image_import_command(struct invocation *call, struct error *err)
{
    if (check_usage(call, "SOURCE", err) < 0)
        return cli_usage_error(call, err);
    TRY(state_open(&call->state, err));

    const char *given = call->names.items[0];
    if (text_equal(given, "-"))
        return import_input(call, err);
    AUTO_FD fd = open(given, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        error_set(err, errno, "cannot open %s", given);
        return err->code == ENOENT ? HINT(err, "`berm image pull` fetches from a registry") : -1;
    }
    /* A pipe from the shell has no real path. */
    AUTO_FREE char *real = realpath(given, NULL);
    const char *path = real ? real : given;
    if (path_below(call->state.path, path))
        return FAIL(err, "%s holds berm's own state, which no sandbox may see", path);
    AUTO_FREE char *stem = stem_of(path);
    return import_source(call, &(struct source){fd, path, given_name(call), stem}, err);
}

static int pull_into(struct invocation *call, int dir, struct source source, struct error *err)
{
    if (skopeo_copy(source.words, cli_has(call, "insecure"), dir, err) < 0)
        return WRAP(err, "cannot pull %s", source.words);
    AUTO_FD layout = dir_open_beneath(dir, SKOPEO_LAYOUT);
    if (layout < 0)
        return FAIL_ERRNO(err, "cannot open what skopeo fetched");
    source.fd = layout;
    return import_source(call, &source, err);
}

int image_pull_command(struct invocation *call, struct error *err)
{
    AUTO_FREE char *name = NULL;

    if (check_usage(call, "REFERENCE", err) < 0)
        return cli_usage_error(call, err);
    AUTO_FREE char *reference = skopeo_reference(call->names.items[0]);
    struct source source = {-1, reference, given_name(call), skopeo_name(reference)};
    /* Before the download, which a bad name would waste. */
    TRY(choose_name(&source, NULL, &name, err));
    source.name = name;

    TRY(state_open(&call->state, err));
    AUTO_FD trash = state_subdir(&call->state, STATE_TRASH, err);
    TRY(trash);
    AUTO_FREE char *scratch =
        text_format("pull-%d-%llx", getpid(), (unsigned long long)clock_wall());
    AUTO_FD dir = dir_make(trash, scratch, 0700);
    /* The lock keeps `gc` from it. */
    if (dir < 0 || flock(dir, LOCK_SH) < 0)
        return FAIL_ERRNO(err, "cannot make a directory in %s", call->state.path);
    int result = pull_into(call, dir, source, err);
    dir_remove(trash, scratch);
    return result;
}
