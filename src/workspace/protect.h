/* Which paths would run on the host later, so that apply holds them back. */
#pragma once

#include "base/buf.h"
#include "workspace/identity.h"

struct protection {
    const char *top;
    struct strv patterns; /* beyond the built-in ones */
};

void protection_init(struct protection *protection, const char *top, const struct strv *patterns);

/*
 * Also protects what one of the host's repositories leads to within the workspace: its hooks
 * directory, included git configuration, and the targets of links among its protected files.
 */
void protection_add_repo(struct protection *protection, const struct repo *repo,
                         const struct git_settings *git);

bool protection_covers(const struct protection *protection, const char *path);

/* What git obeys in a directory that has a HEAD, whatever that directory is called. */
#define PROTECTION_REPO_SETTINGS WORDS("config", "config.worktree", "hooks", "commondir")

bool protection_is_repo_setting(const char *name);

/* Whether a link leads out of the workspace or to a protected path, or stands in for its parent. */
bool protection_covers_link(const struct protection *protection, const char *path,
                            const char *target);

/* Whether a file of this name can hold a script that a package manager runs on installing. */
bool protection_may_install(const char *path);

/* Whether going from `before` to `after` changes such a script. */
bool protection_changes_install(const char *path, const struct buf *before,
                                const struct buf *after);

void protection_free(struct protection *protection);
