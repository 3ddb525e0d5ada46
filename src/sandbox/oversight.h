/*
 * The supervisor as a witness. Every event of a run passes through here, on its way to the log, the
 * detectors and the summary.
 *
 *     trapped calls ── observe.c ─┐            ┌─ the log
 *     the gateway ────────────────┼─ oversight ┼─ detectors ── announce, pause, kill
 *     the layer ──── searching.c ─┘            └─ approvals.c
 */
#pragma once

#include "audit/history.h"
#include "audit/recorder.h"
#include "jail/sighting.h"
#include "sandbox/blocked.h"
#include "sandbox/standing.h"

struct supervisor;

/* Marks a ticket as an MCP guard's. Any other is the gateway's. */
#define TICKET_OF_GUARD ((uint64_t)1 << 32)

/* An action that waits for a person: a ticket, or else a trapped call. */
struct approval {
    char id[9];
    json_t *asked; /* its event */
    char *covers;  /* what a standing approval of it would */
    uint64_t ticket;
    struct trapped_call call; /* unless it is a guest's */
    struct sighting seen;
    int64_t expires;
};

/* The announcements of one kind in the present minute. */
struct ration {
    int64_t renewed_at;
    unsigned used;
};

struct oversight {
    bool begun, ended;
    struct recorder recorder;
    struct detectors detectors;
    struct history history;
    struct blocked blocked;
    bool failing; /* the last write to the log did */
    bool has_sinks, unshipped;
    int64_t flush_due, sync_due, ship_due, cpu_due, nearing_due;
    int exit_status; /* of the command, or -1 */

    struct {
        struct approval *items;
        size_t count;
    } approvals;
    pid_t refused_pid; /* with `refused_command`, since a shell tries again along its PATH */
    char *refused_command;
    struct ration approvals_told, alerts_told;

    /* Files in memory. Each has what a search found, and then its news; see touched.h. */
    int listing; /* of the search for changed files that is under way, or -1 */
    int known;   /* of the last one, without the news, or -1 */
    int64_t since, search_began, search_due, search_pause; /* `since` is 0 before the run */
    int64_t deleted, most_deleted;                         /* less those added */
};

#define OVERSIGHT_INIT                                                                             \
    {                                                                                              \
        .recorder = {LOG_INIT}, .exit_status = -1, .listing = -1, .known = -1                      \
    }

/* Just before the command starts. By then, berm has written the run's first event. */
int oversight_begin(struct supervisor *supervisor, struct error *err);

/* Takes the event. */
void oversight_note(struct supervisor *supervisor, json_t *event);

/* Writes all that has been noted. Unless this succeeds, no request may leave and no approval count.
 */
int oversight_commit(struct supervisor *supervisor, bool durable, struct error *err);

/* Responds to alerts, and commits. Returns "" if what has been noted may happen, or else why not.
 */
const char *oversight_clear_to_leave(struct supervisor *supervisor);

/* Does what has come due and what the gateway has reported. Returns when there is more to do. */
int64_t oversight_work(struct supervisor *supervisor, int64_t now);
void oversight_finish_shipping(struct supervisor *supervisor);

/* Once no process is left. Afterwards the sinks have the whole log, unless they are down. */
void oversight_end(struct supervisor *supervisor, struct strv *summary);

/* After the owner has heard of the end. */
void oversight_close(struct supervisor *supervisor);

/* In searching.c. A search is a chore, and is not started while there can be nothing to find. */
void oversight_begin_searching(struct supervisor *supervisor);
bool oversight_start_search(struct supervisor *supervisor);
void oversight_finish_search(struct supervisor *supervisor);
void oversight_expect_changes(struct oversight *oversight);

/* Records a sighting. If it is a command, answers it too, at once or by way of an approval. `call`
 * is NULL for a guest's. */
void observe(struct supervisor *supervisor, const struct trapped_call *call, struct sighting *seen);

/* In approvals.c. The first takes the event, and `seen`, which is NULL for a ticket. */
void approvals_ask(struct supervisor *supervisor, json_t *asked, uint64_t ticket,
                   const struct trapped_call *call, struct sighting *seen);
int approvals_answer(struct supervisor *supervisor, const char *id, enum approval_scope scope,
                     struct error *err);
json_t *approvals_list(struct supervisor *supervisor);
void approvals_withdraw_ticket(struct supervisor *supervisor, uint64_t ticket);
void approvals_withdraw_call(struct supervisor *supervisor, uint64_t id);
void approvals_withdraw_all(struct supervisor *supervisor, bool only_first_command);

/* Denies those whose time is up, and returns when the next one's is. */
int64_t approvals_expire(struct supervisor *supervisor, int64_t now);

/* `ration` is NULL for what a sandbox cannot repeat at will. */
void oversight_announce(struct supervisor *supervisor, struct ration *ration, const char *title,
                        const char *text, const json_t *event);
