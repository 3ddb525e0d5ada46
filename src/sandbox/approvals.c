/* Actions that wait for a person. They live only in the supervisor, so there is no file to forge.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "audit/event.h"
#include "base/text.h"
#include "sandbox/supervisor.h"

#define APPROVALS_MAX 32
#define CHECK_PERIOD NS_PER_SECOND

/* Only a prompt shows these. The event of the request has been recorded without them. */
static const char *const details[] = {"query", "headers", "body", "length", "body_is_whole"};

static char *covers_of(const json_t *asked)
{
    AUTO_FREE char *subject = event_subject(asked);
    AUTO_FREE char *program = text_shell_word(event_text(asked, "program"));
    AUTO_FREE char *dir = text_shell_word(event_text(asked, "dir"));
    struct buf out = {0};

    buf_printf(&out, "%s %s", event_text(asked, "event"), subject);
    if (event_is(asked, "command"))
        buf_printf(&out, " (%s, in %s)", program, dir);
    if (event_is(asked, "request"))
        buf_printf(&out, " (port %lld)", (long long)json_stored_number(asked, "port"));
    if (event_is(asked, "tool"))
        buf_printf(&out, " (%s)", event_text(asked, "rule"));
    if (*event_text(asked, "graphql"))
        buf_printf(&out, " graphql=%s", event_text(asked, "graphql"));
    if (*event_text(asked, "also_as"))
        buf_printf(&out, " as %s", event_text(asked, "also_as"));
    return buf_take(&out);
}

static json_t *describe(const struct approval *approval, const char *state)
{
    AUTO_FREE char *action = event_subject(approval->asked);
    json_t *event =
        json_pack("{sssssssssoso}", "event", "approval", "id", approval->id, "state", state, "kind",
                  event_text(approval->asked, "event"), "action", json_report_text(action),
                  "covers", json_report_text(approval->covers));

    json_object_update_missing(event, approval->asked);
    json_object_del(event, "decision");
    json_object_del(event, "argv");
    return event;
}

static void note_outcome(struct supervisor *supervisor, const struct approval *approval,
                         const char *state, const char *scope, const char *refusal, bool by_person)
{
    json_t *event = describe(approval, state);

    for (size_t i = 0; i < COUNT(details); i++)
        json_object_del(event, details[i]);
    json_object_set_new(event, "decision", json_string(refusal ? "deny" : "allow"));
    if (refusal)
        json_object_set_new(event, "rule", json_report_text(refusal));
    else
        json_object_set_new(event, "scope", json_string(scope));
    if (by_person)
        json_object_set_new(event, "answered", json_true());
    oversight_note(supervisor, event);
}

/* Lets it go on, or with a `refusal` fails it, and forgets it. */
static void release(struct supervisor *supervisor, struct approval *approval, const char *refusal)
{
    struct oversight *oversight = &supervisor->oversight;

    if (approval->ticket & TICKET_OF_GUARD)
        tools_tell(supervisor, (uint32_t)approval->ticket, refusal ? refusal : "");
    else if (approval->ticket)
        gate_tell(&supervisor->gate, MSG_VERDICT, (uint32_t)approval->ticket,
                  refusal ? refusal : "");
    else
        calls_resume(supervisor, approval->seen.id, refusal ? EPERM : 0, true);
    if (refusal && !approval->ticket) {
        oversight->refused_pid = approval->seen.pid;
        free(oversight->refused_command);
        oversight->refused_command = event_subject(approval->asked);
    }
    json_decref(approval->asked);
    free(approval->covers);
    sighting_free(&approval->seen);
    struct approval *end = oversight->approvals.items + --oversight->approvals.count;
    memmove(approval, approval + 1, (size_t)(end - approval) * sizeof(*approval));
}

static void refuse_as(struct supervisor *supervisor, struct approval *approval, const char *state,
                      const char *why, bool by_person)
{
    AUTO_FREE char *refusal =
        text_format("it needs approval, and %s (%s)", why, event_text(approval->asked, "rule"));

    note_outcome(supervisor, approval, state, NULL, refusal, by_person);
    release(supervisor, approval, refusal);
}

static void refuse(struct supervisor *supervisor, struct approval *approval, const char *state,
                   const char *why)
{
    refuse_as(supervisor, approval, state, why, false);
}

static int grant(struct supervisor *supervisor, struct approval *approval,
                 enum approval_scope scope, bool by_person, struct error *err)
{
    struct buf *pending = &supervisor->oversight.recorder.pending;
    size_t before = pending->len;

    /* In a guest, the agent looks again. */
    if (approval->call.pid && !sighting_holds(&approval->seen, &approval->call)) {
        refuse(supervisor, approval, "withdrawn", "it changed while it waited");
        return FAIL(err, "the command has ended or changed since it was shown, so it was refused");
    }
    note_outcome(supervisor, approval, by_person ? "approved" : "standing", approval_scopes[scope],
                 NULL, by_person);
    if (oversight_commit(supervisor, by_person, err) < 0 ||
        (by_person && scope > SCOPE_ONCE &&
         standing_add(supervisor->sandbox, scope, approval->covers, err) < 0)) {
        buf_set_len(pending, LESSER(before, pending->len));
        refuse(supervisor, approval, "denied", "the approval could not be recorded");
        return WRAP(err, "the approval does not count");
    }
    release(supervisor, approval, NULL);
    return 0;
}

static void tell_of(struct supervisor *supervisor, const struct approval *approval)
{
    AUTO_JSON *event = describe(approval, "asked");
    AUTO_FREE char *title =
        text_format("%s waits for approval %s", supervisor->sandbox->name, approval->id);
    struct error notice;

    oversight_note(supervisor, json_incref(event));
    oversight_commit(supervisor, false, &notice);
    for (size_t i = 0; i < COUNT(details); i++)
        json_object_del(event, details[i]);
    oversight_announce(supervisor, &supervisor->oversight.approvals_told, title,
                       event_text(event, "action"), event);
    error_set(&notice, 0, "something waits for approval; see `berm approvals` or `berm watch`");
    if (supervisor->oversight.approvals.count == 1)
        supervisor_tell_users(supervisor, MSG_WAITING, &notice);
}

void approvals_ask(struct supervisor *supervisor, json_t *asked, uint64_t ticket,
                   const struct trapped_call *call, struct sighting *seen)
{
    struct oversight *oversight = &supervisor->oversight;
    int64_t timeout = watchdog_duration(&supervisor->watchdog, KEY_TIMEOUT);
    struct approval *approval = APPEND(&oversight->approvals);
    json_t *brief = json_copy(asked);
    uint32_t random = 0;
    struct error ignored;

    if (getrandom(&random, sizeof(random), 0) < 0)
        abort();
    *approval = (struct approval){"",
                                  asked,
                                  covers_of(asked),
                                  ticket,
                                  call ? *call : (struct trapped_call){0},
                                  seen ? *seen : (struct sighting){0},
                                  timeout ? clock_steady() + timeout : INT64_MAX};
    if (seen)
        *seen = (struct sighting){0};
    snprintf(approval->id, sizeof(approval->id), "%08x", random);
    for (size_t i = 0; i < COUNT(details); i++)
        json_object_del(brief, details[i]);
    oversight_note(supervisor, brief);
    enum approval_scope scope = standing_find(supervisor->sandbox, approval->covers);
    if (scope != SCOPE_DENIED)
        grant(supervisor, approval, scope, false, &ignored);
    else if (oversight->approvals.count > APPROVALS_MAX)
        refuse(supervisor, approval, "denied", "too many are waiting already");
    else
        tell_of(supervisor, approval);
}

int approvals_answer(struct supervisor *supervisor, const char *id, enum approval_scope scope,
                     struct error *err)
{
    struct oversight *oversight = &supervisor->oversight;
    AUTO_FREE char *covers = NULL;
    struct error ignored;

    approvals_expire(supervisor, clock_steady());
    FOR_EACH (approval, &oversight->approvals) {
        if (!text_equal(approval->id, id))
            continue;
        covers = text_copy(approval->covers);
        if (scope == SCOPE_DENIED)
            refuse_as(supervisor, approval, "denied", "that was refused", true);
        else
            TRY(grant(supervisor, approval, scope, true, err));
        break;
    }
    if (!covers)
        return FAIL(err, "%.20s no longer waits for an answer", id);
    for (size_t i = oversight->approvals.count; scope > SCOPE_ONCE && i-- > 0;)
        if (text_equal(oversight->approvals.items[i].covers, covers))
            grant(supervisor, &oversight->approvals.items[i], scope, false, &ignored);
    oversight_commit(supervisor, false, &ignored);
    return 0;
}

json_t *approvals_list(struct supervisor *supervisor)
{
    json_t *list = json_array();

    approvals_expire(supervisor, clock_steady());
    FOR_EACH (approval, &supervisor->oversight.approvals) {
        json_t *entry = describe(approval, "waiting");
        int64_t left = (approval->expires - clock_steady()) / NS_PER_SECOND;

        json_object_del(entry, "event");
        json_object_set_new(entry, "sandbox", json_string(supervisor->sandbox->name));
        json_object_set_new(entry, "seconds_left",
                            approval->expires == INT64_MAX ? json_null() : json_integer(left));
        json_array_append_new(list, entry);
    }
    return list;
}

static void withdraw(struct supervisor *supervisor, struct approval *approval)
{
    refuse(supervisor, approval, "withdrawn", "it was given up before anyone answered");
}

void approvals_withdraw_ticket(struct supervisor *supervisor, uint64_t ticket)
{
    for (size_t i = supervisor->oversight.approvals.count; i-- > 0;)
        if (supervisor->oversight.approvals.items[i].ticket == ticket)
            withdraw(supervisor, &supervisor->oversight.approvals.items[i]);
}

void approvals_withdraw_call(struct supervisor *supervisor, uint64_t id)
{
    for (size_t i = supervisor->oversight.approvals.count; i-- > 0;) {
        struct approval *approval = &supervisor->oversight.approvals.items[i];

        if (!approval->ticket && approval->seen.id == id)
            withdraw(supervisor, approval);
    }
}

void approvals_withdraw_all(struct supervisor *supervisor, bool only_first_command)
{
    for (size_t i = supervisor->oversight.approvals.count; i-- > 0;) {
        struct approval *approval = &supervisor->oversight.approvals.items[i];

        if (!only_first_command ||
            (!approval->ticket && !json_object_get(approval->asked, "parent")))
            withdraw(supervisor, approval);
    }
}

int64_t approvals_expire(struct supervisor *supervisor, int64_t now)
{
    AUTO_FREE char *why = NULL;
    int64_t next = INT64_MAX;

    for (size_t i = supervisor->oversight.approvals.count; i-- > 0;) {
        struct approval *approval = &supervisor->oversight.approvals.items[i];

        if (now >= approval->expires) {
            why = why ? why
                      : text_format("nobody answered within %s",
                                    policy_format_number(
                                        KEY_TIMEOUT,
                                        policy_number(supervisor->watchdog.policy, KEY_TIMEOUT))
                                        .text);
            refuse(supervisor, approval, "expired", why);
        } else if (approval->call.pid &&
                   !trap_still_waits(supervisor->jail.listener, approval->call.id)) {
            withdraw(supervisor, approval);
        } else {
            next = LESSER(next, LESSER(approval->expires, now + CHECK_PERIOD));
        }
    }
    return next;
}
