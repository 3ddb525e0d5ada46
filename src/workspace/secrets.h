/* Where a workspace keeps credentials, and how to show its files without them. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "workspace/repo.h"

#define SECRETS_FILE_MAX ((size_t)16 << 20)
#define SECRETS_CONFIGS_MAX 10000

/* Hidden even while the host lacks them, since it may make one while the sandbox runs. */
extern const char *const secrets_usual_names[];

/* Whether a name at the top of a workspace is ".env" or ".env.*", and not an example. */
bool secrets_is_env_file(const char *name);

/* Whether a file of this name, wherever it lies, is likely to hold a secret. */
bool secrets_is_likely(const char *name);

/* Adds the absolute paths of the files that secrets_scrub knows: .npmrc and git's configuration. */
void secrets_find_configs(const struct repo *repo, struct strv *paths);

/* Adds the files that git's configuration `text`, from `path`, includes. */
void secrets_find_includes(const char *path, const struct buf *text, struct strv *paths);

/* Writes `text`, the content of the file at `path`, without its credentials. True if it had any. */
bool secrets_scrub(const char *path, const struct buf *text, struct buf *clean);

struct config_file {
    const char *real;   /* for a link, its target */
    const char *inside; /* the same, relative to the workspace, or NULL */
    struct buf text, clean;
    bool has_credentials;
};

struct config_reading {
    const char *workspace, *git_dir; /* no file outside them is read; the second may be NULL */
    const struct strv *exempt;       /* nor are these, by the name in `paths`; may be NULL */
    void (*visit)(const struct config_file *file, void *context);
    void *context;
};

/* Scrubs and visits each of `paths`, which grow by the files that they include. */
int secrets_read_configs(struct strv *paths, const struct config_reading *how, struct error *err);

/* What was kept from the sandbox. All paths are relative to the workspace. */
struct secrecy {
    struct strv hidden;   /* sorted */
    struct strv patterns; /* from `hide` */
    struct strv revealed; /* files named like .env that it was shown all the same */
    struct strv scrubbed; /* shown without their credentials */
};

bool secrecy_covers(const struct secrecy *secrecy, const char *path, bool is_dir);

/* The same, or else whether the sandbox got it without its credentials. */
bool secrecy_withholds(const struct secrecy *secrecy, const char *path, bool is_dir);
