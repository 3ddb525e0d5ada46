/*
 * The state directory, which no sandbox can see. Format 1:
 *
 *   version           "1"
 *   sandboxes/NAME/   see sandbox.h
 *   applies/          a journal for each apply, see workspace/journal.h
 *   unfinished        names the journal of an apply or undo that is under way
 *   audit/            see audit/log.h
 *   approved/         see standing.h
 *   trust/            a copy of each trusted berm.yaml
 *   written           every tree that a sandbox has had a write grant for
 *   surveys/          caches, see workspace/survey.h and cache.h
 *   layers/           see layers.h
 *   images/           see images.h
 *   homes/            see homes.h
 *   databases/        see databases.h
 *   spares/           see spares.h
 *   machines/, pool/  caches, see machine/cache.h and machine/pool.h
 *   runsc-flags       a cache, see tiers/runsc.c
 *   mcp/              see pins.h
 *   installs/         see assess/install.h
 *   compiled-rules/   a cache, see scan/ruleset.h
 *   keys/             see server/keys.h
 *   served/           see server/lease.h
 *   subordinate       says that files of the user's subordinate ids may be here
 *   trash/            what is being removed
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/ids.h"
#include "base/strv.h"

#define STATE_SANDBOXES "sandboxes"
#define STATE_APPLIES "applies"
#define STATE_UNFINISHED "unfinished"
#define STATE_SURVEYS "surveys"
#define STATE_TRASH "trash"
#define STATE_LAYERS "layers"
#define STATE_IMAGES "images"
#define STATE_HOMES "homes"
#define STATE_DATABASES "databases"
#define STATE_SPARES "spares"
#define STATE_PINS "mcp"
#define STATE_SERVED "served"
#define STATE_LEASES STATE_SERVED "/leases"

struct state {
    int dir;
    char *path;       /* free of links */
    char *named_path; /* as the environment spells it; so are the next two */
    char *home;
    char *config_dir;
};

#define STATE_INIT                                                                                 \
    {                                                                                              \
        .dir = -1                                                                                  \
    }

/* Opens it, making it on first use, and checks its owner, mode and version. */
int state_open(struct state *state, struct error *err);
void state_close(struct state *state);

int state_subdir(const struct state *state, const char *name, struct error *err);

/* Waits for the lock of that name, which is held until the descriptor is closed. */
int state_take_turn(const struct state *state, const char *name, struct error *err);

/* Before the first file of a subordinate id is made here. */
int state_note_ranges(const struct state *state, const struct id_map *map, struct error *err);

/* Enters a user namespace in which neither the modes nor the owners of its files are an obstacle.
 */
int state_override_modes(const struct state *state, struct error *err);

/* As dir_remove, whoever owns the files. */
int state_remove(const struct state *state, int dir, const char *name);

/* Links and programs in these trees may be a sandbox's work, whatever the policy is now. */
void state_written(const struct state *state, struct strv *trees);
int state_note_written(const struct state *state, const struct strv *trees, struct error *err);

/* A file name that stands for a workspace. */
char *state_key(const char *workspace);

/* Whether `content` is what the user trusted as the workspace's berm.yaml. */
bool state_trusts(const struct state *state, const char *workspace, const struct buf *content);

/* NULL takes the trust back. */
int state_set_trust(const struct state *state, const char *workspace, const struct buf *content,
                    struct error *err);
