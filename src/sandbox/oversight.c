#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "audit/event.h"
#include "audit/sinks.h"
#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "limits/usage.h"
#include "sandbox/announce.h"
#include "sandbox/record.h"
#include "sandbox/supervisor.h"

/* What nothing waits for is written in batches. */
#define FLUSH_DELAY (20 * NS_PER_MS)
#define FLUSH_SIZE (256 * KIB)
#define FLUSH_RETRY NS_PER_SECOND

#define SHIP_PERIOD NS_PER_SECOND
#define SHIP_RETRY (10 * NS_PER_SECOND)
#define SHIP_MILLISECONDS_IF_KILLED 300

#define ANNOUNCEMENTS_PER_MINUTE 20

static const struct policy *policy_of(const struct supervisor *supervisor)
{
    return supervisor->watchdog.policy;
}

void oversight_announce(struct supervisor *supervisor, struct ration *ration, const char *title,
                        const char *text, const json_t *event)
{
    if (ration && clock_steady() >= ration->renewed_at)
        *ration = (struct ration){clock_steady() + 60 * NS_PER_SECOND};
    if (!ration || ration->used++ < ANNOUNCEMENTS_PER_MINUTE)
        announce(supervisor->sandbox, policy_of(supervisor), title, text, event);
}

/* What is ending cannot be paused, and what has ended cannot be killed. */
static enum alert_response possible_response(const struct supervisor *supervisor,
                                             enum alert_response wanted)
{
    bool too_late =
        supervisor->end_due == 0 || (wanted == RESPONSE_PAUSE && supervisor->watchdog.status != 0);

    return too_late ? LESSER(wanted, RESPONSE_NOTIFY) : wanted;
}

static void respond(struct supervisor *supervisor, const struct alert *alert)
{
    const char *name = supervisor->sandbox->name;
    enum alert_response response = possible_response(supervisor, alert->response);
    AUTO_JSON *event =
        json_pack("{sssssoss}", "event", "alert", "detector", alert_kinds[alert->detector].name,
                  "text", json_report_text(alert->text), "response", alert_responses[response]);
    bool pauses = response == RESPONSE_PAUSE;
    bool kills = response == RESPONSE_KILL;
    AUTO_FREE char *title = text_format("%s %s", name,
                                        kills    ? "was killed"
                                        : pauses ? "is paused"
                                                 : "raised an alert");

    if (pauses && supervisor->paused)
        return;
    oversight_note(supervisor, json_incref(event));
    if (kills)
        supervisor_kill(supervisor);
    supervisor->paused |= pauses;
    if (pauses || kills)
        strv_printf(&supervisor->watchdog.notices, "%s: %s%s%s", title, alert->text,
                    pauses ? "; to go on: berm resume " : "", pauses ? name : "");
    else if (alert->response >= RESPONSE_NOTIFY)
        blocked_add_alert(&supervisor->oversight.blocked, alert->text);
    if (alert->response >= RESPONSE_NOTIFY)
        oversight_announce(supervisor, pauses || kills ? NULL : &supervisor->oversight.alerts_told,
                           title, alert->text, event);
}

static void respond_to_alerts(struct supervisor *supervisor)
{
    struct detectors *detectors = &supervisor->oversight.detectors;

    for (size_t i = 0; i < detectors->alerts.count; i++)
        respond(supervisor, &detectors->alerts.items[i]);
    detectors_clear_alerts(detectors);
}

static void judge_event(struct oversight *oversight, const json_t *event)
{
    bool is_network =
        event_is(event, "dns") || event_is(event, "connect") || event_is(event, "request");
    bool stopped = event_was_stopped(event) && !json_object_get(event, "routine");
    bool reaches = event_is(event, "connect") && text_equal(event_text(event, "decision"), "allow");
    bool protected = json_is_true(json_object_get(event, "protected"));

    if (!stopped && !reaches && !protected && !event_is(event, "unreachable"))
        return;
    AUTO_FREE char *subject = event_subject(event);
    if (reaches)
        history_reach(&oversight->history, subject, &oversight->detectors);
    if (protected)
        detectors_count(&oversight->detectors, DETECTOR_PROTECTED, 1, subject);
    if (stopped && is_network)
        detectors_count(&oversight->detectors, DETECTOR_BLOCKED, 1, subject);
    if (event_is(event, "unreachable") ||
        (stopped && (is_network || event_is(event, "command") || event_is(event, "tool") ||
                     event_is(event, "approval"))))
        blocked_add(&oversight->blocked, !stopped, subject,
                    event_text(event, stopped ? "rule" : "reason"), event_text(event, "remedy"));
}

void oversight_note(struct supervisor *supervisor, json_t *event)
{
    struct oversight *oversight = &supervisor->oversight;
    struct error ignored;

    if (oversight->begun && event) {
        recorder_note(&oversight->recorder, event);
        judge_event(oversight, event);
        oversight->flush_due = LESSER(oversight->flush_due, clock_steady() + FLUSH_DELAY);
        if (oversight->recorder.pending.len > FLUSH_SIZE && !oversight->failing)
            oversight_commit(supervisor, false, &ignored);
    }
    json_decref(event);
}

int oversight_commit(struct supervisor *supervisor, bool durable, struct error *err)
{
    struct oversight *oversight = &supervisor->oversight;
    bool failed_before = oversight->failing;

    if (!oversight->begun)
        return FAIL(err, "the run has not begun");
    oversight->unshipped |= oversight->recorder.pending.len > 0;
    oversight->sync_due = LESSER(oversight->sync_due, clock_steady() + RECORD_SYNC_PERIOD);
    oversight->failing = recorder_flush(&oversight->recorder, durable, err) < 0;
    oversight->flush_due = oversight->failing ? clock_steady() + FLUSH_RETRY : INT64_MAX;
    if (oversight->failing && !failed_before) {
        strv_printf(&supervisor->watchdog.notices,
                    "%s; until that works, no request leaves and no approval counts", err->text);
        gate_tell(&supervisor->gate, MSG_ABORT, 0, "");
    }
    return oversight->failing ? -1 : 0;
}

/* Withheld from a sandbox that is stopped, or what it has left in its sockets would go on out. */
static void renew_allowance(struct supervisor *supervisor)
{
    if (!supervisor->gate.wants_allowance || supervisor->paused || supervisor->killed)
        return;
    AUTO_FREE char *bytes = text_format(
        "%llu", (unsigned long long)detectors_upload_allowance(&supervisor->oversight.detectors));
    supervisor->gate.wants_allowance = false;
    gate_tell(&supervisor->gate, MSG_VERDICT, 0, bytes);
}

const char *oversight_clear_to_leave(struct supervisor *supervisor)
{
    respond_to_alerts(supervisor);
    if (oversight_commit(supervisor, false, &(struct error){0}) < 0)
        return "the audit log cannot be written";
    return supervisor->watchdog.status == EXIT_KILLED ? "the sandbox was killed" : "";
}

/* Those that need only the record are granted together, after one write. */
static void take_reports(struct supervisor *supervisor)
{
    struct gate *gate = &supervisor->gate;
    struct oversight *oversight = &supervisor->oversight;
    bool any_ticket = false;

    if (gate->uploaded > 0)
        detectors_upload(&oversight->detectors, clock_steady(), gate->uploaded);
    gate->uploaded = 0;
    FOR_EACH (report, &gate->reports) {
        bool asks = text_equal(event_text(report->event, "decision"), "ask");

        if (!report->event)
            approvals_withdraw_ticket(supervisor, report->ticket);
        else if (asks && report->ticket)
            approvals_ask(supervisor, report->event, report->ticket, NULL, NULL);
        else
            oversight_note(supervisor, report->event);
        report->ticket = report->event && !asks ? report->ticket : 0;
        any_ticket |= report->ticket != 0;
    }
    /* A request that makes a detector kill the sandbox does not leave first. */
    respond_to_alerts(supervisor);
    renew_allowance(supervisor);
    const char *refusal = any_ticket ? oversight_clear_to_leave(supervisor) : "";
    FOR_EACH (report, &gate->reports)
        if (report->ticket)
            gate_tell(gate, MSG_VERDICT, report->ticket, refusal);
    gate->reports.count = 0;
}

static uint64_t ship(void *context)
{
    const struct supervisor *supervisor = context;
    struct error ignored;

    return record_ship(supervisor->sandbox->state, supervisor->oversight.recorder.log.path,
                       supervisor->end_due == 0, &ignored) == 0;
}

static void start_shipping(struct supervisor *supervisor)
{
    struct oversight *oversight = &supervisor->oversight;

    sinks_mark(&oversight->recorder.log);
    chore_start(&supervisor->chores[CHORE_SHIP], ship, supervisor, &supervisor->sandbox->state->dir,
                1);
    oversight->unshipped = false;
    oversight->ship_due = INT64_MAX;
    if (supervisor->chores[CHORE_SHIP].pid == 0)
        oversight_finish_shipping(supervisor);
}

void oversight_finish_shipping(struct supervisor *supervisor)
{
    bool shipped = chore_finish(&supervisor->chores[CHORE_SHIP]) == 1;

    supervisor->oversight.unshipped |= !shipped;
    supervisor->oversight.ship_due = clock_steady() + (shipped ? SHIP_PERIOD : SHIP_RETRY);
}

static void start_sync(struct supervisor *supervisor)
{
    const struct state *state = supervisor->sandbox->state;

    supervisor->oversight.sync_due = INT64_MAX;
    if (!process_detach(&state->dir, 1))
        return;
    record_sync(state, supervisor->oversight.recorder.log.path);
    _exit(0);
}

static int64_t cpu_period(const struct oversight *oversight)
{
    uint64_t milliseconds = oversight->detectors.settings[DETECTOR_CPU].threshold / 10;

    return (int64_t)LESSER(GREATER(milliseconds, 500), 30000) * NS_PER_MS;
}

static void look_at_cpu(struct supervisor *supervisor, int64_t now)
{
    struct oversight *oversight = &supervisor->oversight;
    struct usage usage;

    watchdog_measure(&supervisor->jail, &usage);
    detectors_cpu(&oversight->detectors, now, usage.cpu_time,
                  policy_number(policy_of(supervisor), KEY_CPUS));
    oversight->cpu_due = now + cpu_period(oversight);
}

int64_t oversight_work(struct supervisor *supervisor, int64_t now)
{
    struct oversight *oversight = &supervisor->oversight;
    struct recorder *recorder = &oversight->recorder;
    struct error ignored;

    if (!oversight->begun)
        return INT64_MAX;
    if (now >= oversight->cpu_due)
        look_at_cpu(supervisor, now);
    if (now >= oversight->nearing_due) {
        oversight->nearing_due = INT64_MAX;
        detectors_raise(
            &oversight->detectors, DETECTOR_TIME, "%u%% of the time limit of %s has passed",
            (unsigned)oversight->detectors.settings[DETECTOR_TIME].threshold,
            policy_format_number(KEY_TIME, policy_number(policy_of(supervisor), KEY_TIME)).text);
    }
    if (now >= oversight->search_due)
        oversight_start_search(supervisor);
    take_reports(supervisor);
    int64_t next = approvals_expire(supervisor, now);
    recorder_settle(recorder, false);
    if (now >= oversight->flush_due ||
        (recorder->pending.len > 0 && oversight->flush_due == INT64_MAX))
        oversight_commit(supervisor, false, &ignored);
    if (now >= oversight->sync_due)
        start_sync(supervisor);
    if (oversight->has_sinks && oversight->unshipped && now >= oversight->ship_due)
        start_shipping(supervisor);
    const int64_t dues[] = {oversight->cpu_due,
                            oversight->nearing_due,
                            oversight->search_due,
                            oversight->flush_due,
                            oversight->sync_due,
                            recorder->window_end ? recorder->window_end : INT64_MAX,
                            oversight->has_sinks && oversight->unshipped ? oversight->ship_due
                                                                         : INT64_MAX};
    for (size_t i = 0; i < COUNT(dues); i++)
        next = LESSER(next, dues[i]);
    return next;
}

int oversight_begin(struct supervisor *supervisor, struct error *err)
{
    struct oversight *oversight = &supervisor->oversight;
    const struct policy *policy = policy_of(supervisor);
    AUTO_FREE char *path = record_path(supervisor->sandbox);
    int64_t time = watchdog_duration(&supervisor->watchdog, KEY_TIME);
    int64_t now = clock_steady();

    TRY(log_open(supervisor->sandbox->state->dir, path, true, &oversight->recorder.log, err));
    /*
     * For a `kill` that gets no answer: a client's peer is whoever listened last, and connecting
     * must not block behind all the others who have given up.
     */
    listen(supervisor->listener, SOMAXCONN);
    oversight->begun = oversight->unshipped = true;
    oversight->recorder.secrets = &supervisor->task->uplink->setup.values;
    oversight->has_sinks = policy_list(policy, KEY_SINKS)->count > 0;
    oversight->flush_due = INT64_MAX;
    oversight->sync_due = now + RECORD_SYNC_PERIOD;
    oversight->ship_due = now + SHIP_PERIOD;
    oversight_begin_searching(supervisor);
    detectors_begin(&oversight->detectors, policy_list(policy, KEY_ALERTS));
    oversight->cpu_due = now + cpu_period(oversight);
    oversight->nearing_due =
        time ? supervisor->watchdog.started +
                   time / 100 * (int64_t)oversight->detectors.settings[DETECTOR_TIME].threshold
             : INT64_MAX;
    history_begin(&oversight->history, &oversight->recorder.log, policy, &oversight->detectors);
    respond_to_alerts(supervisor);
    return 0;
}

/* Nobody who kills a sandbox should wait for a sink that hangs. oversight_close does that. */
static void ship_the_rest(struct supervisor *supervisor)
{
    const struct chore *chore = &supervisor->chores[CHORE_SHIP];
    struct oversight *oversight = &supervisor->oversight;
    struct error err;

    if (!supervisor->killed) {
        if (record_ship(supervisor->sandbox->state, oversight->recorder.log.path, true, &err) < 0)
            strv_add(&supervisor->watchdog.notices, err.text);
        return;
    }
    start_shipping(supervisor);
    if (poll(&(struct pollfd){chore->answer, POLLIN, 0}, 1, SHIP_MILLISECONDS_IF_KILLED) > 0)
        oversight_finish_shipping(supervisor);
    if (chore->pid > 0 || oversight->unshipped)
        strv_add(&supervisor->watchdog.notices,
                 "the log is kept for a sink that is slow or down, and sent later");
}

void oversight_end(struct supervisor *supervisor, struct strv *summary)
{
    struct oversight *oversight = &supervisor->oversight;
    int status = supervisor->watchdog.status ? supervisor->watchdog.status : oversight->exit_status;
    uint64_t milliseconds = (uint64_t)((clock_steady() - supervisor->watchdog.started) / NS_PER_MS);
    struct error err;

    if (!oversight->begun)
        return;
    supervisor->end_due = 0;
    take_reports(supervisor);
    approvals_withdraw_all(supervisor, false);
    if (oversight_start_search(supervisor))
        oversight_finish_search(supervisor);
    respond_to_alerts(supervisor);
    recorder_settle(&oversight->recorder, true);
    AUTO_FREE char *text = status < 0 ? text_copy("the command did not end by itself")
                                      : text_format("exit status %d", status);
    oversight_note(supervisor, json_pack("{ssso?sIss}", "event", "end", "status",
                                         status < 0 ? NULL : json_integer(status), "milliseconds",
                                         (json_int_t)milliseconds, "text", text));
    oversight_commit(supervisor, false, &err);
    history_end(&oversight->history, &oversight->recorder.log);
    if (sinks_mark(&oversight->recorder.log))
        ship_the_rest(supervisor);
    blocked_summarise(&oversight->blocked, summary);
}

void oversight_close(struct supervisor *supervisor)
{
    struct error ignored;

    /* A sync after each of many short runs would slow the next. */
    if (supervisor->oversight.begun &&
        clock_steady() - supervisor->watchdog.started > NS_PER_SECOND)
        recorder_flush(&supervisor->oversight.recorder, true, &ignored);
    if (supervisor->oversight.begun)
        record_sweep(supervisor->sandbox->state, supervisor->sandbox->workspace);
    if (supervisor->chores[CHORE_SHIP].pid > 0)
        oversight_finish_shipping(supervisor);
    recorder_free(&supervisor->oversight.recorder);
    blocked_free(&supervisor->oversight.blocked);
}
