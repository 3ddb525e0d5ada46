/*
 * berm's own routes, which schema/openapi.yaml describes. Under `berm ui` they reach all of the
 * user's sandboxes, and under `berm serve` those of the caller's key.
 */
#pragma once

#include "sandbox/sandbox.h"
#include "server/server.h"

/* Opens the sandbox that the route's first star names. Fails with 404 unless it is the caller's. */
int console_choose(const struct call *call, struct sandbox *sandbox, struct error *err);

/*
 * Runs berm for the caller, and returns its status. If that is not 0, `err` has its complaint,
 * which may name the host's paths. Too much output fails with 422.
 */
int console_run(const struct call *call, const char *const *words, struct buf *output,
                struct error *err);

/* The same for a report that must succeed. `report` may be NULL. */
int console_report(const struct call *call, const char *const *words, json_t **report,
                   struct error *err);

/* Gives a failure of berm's the status that shows its cause to the local user, and to no key. */
int console_refused(const struct call *call, struct error *err);

/* Under a key, takes the host's paths out of every string in `value`. */
void console_conceal(const struct call *call, const struct sandbox *sandbox, json_t *value);

/* A parameter that is absent leaves `*value` as it is. */
int console_number(const struct call *call, const char *name, uint64_t least, uint64_t most,
                   uint64_t *value, struct error *err);

bool console_may_apply(const struct call *call);

/* Takes `value`. */
int console_reply(struct call *call, int status, json_t *value);
void console_reply_text(struct call *call, const char *type, const struct buf *text);

/* console_live.c */
handler console_list, console_approvals, console_approve, console_deny, console_kill;

/* console_review.c */
handler console_diff, console_patch, console_apply, console_discard, console_databases;

/* console_log.c */
handler console_log;
