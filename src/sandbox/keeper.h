/*
 * Gets the values of secrets. Where one must be renewed or revoked, a process of its own does that:
 * the keeper. It revokes when its channel closes, so also after a failed launch or a killed berm.
 */
#pragma once

#include "policy/secret.h"
#include "sandbox/sandbox.h"

/*
 * Adds a value for each of `secrets`. `*channel` is the keeper's, or -1 if none is needed. On it
 * come MSG_SECRET and MSG_NOTICE.
 */
int keeper_start(const struct sandbox *sandbox, const struct secrets *secrets, struct strv *values,
                 int *channel, struct error *err);

/*
 * For a replay, which sends no secret. It runs no command, and makes up a value where there is
 * none. One that is at hand is still read, so that it is hidden as it was when recording.
 */
void keeper_stand_in(const struct sandbox *sandbox, const struct secrets *secrets,
                     struct strv *values);

/* Refuses a value that could not go into a header, or that is too short to be masked. */
int keeper_check_value(const char *value, struct error *err);
