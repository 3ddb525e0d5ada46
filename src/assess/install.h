/*
 * Plans and makes the edits of `berm mcp install`. What takes them back is in installs/KEY of the
 * state directory, one for each settings file. Format 1:
 *
 *   hash      of the file as it was left
 *   history   [[START, REMOVED, TEXT]], which gives the earlier bytes from that
 *   servers   {PATH OF THE ENTRY: {name, identity, old, moved, added}}; see wrap.h
 */
#pragma once

#include "assess/configs.h"

#define INSTALL_DIR "installs"

struct installer {
    const struct state *state;
    const char *workspace;
    const char *berm;
    bool undo;
    struct strv only; /* the servers to touch, or none for all */
    json_t *names;    /* {NAME: identity} of every guarded server */
};

struct install_plan {
    const struct config *config;
    struct document document; /* the file as it will be */
    json_t *record;

    /* [{name, line, project, status, guard_name, reason, notes, diff}], with secrets masked. */
    json_t *servers;
    size_t changed;
};

/* Learns which names are taken, here and in other workspaces. */
void installer_survey(struct installer *installer, const struct configs *configs);

int install_plan_make(struct installer *installer, struct install_plan *plan, struct error *err);
int install_plan_apply(const struct installer *installer, const struct install_plan *plan,
                       struct error *err);
void install_plan_free(struct install_plan *plan);
