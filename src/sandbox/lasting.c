/* The supervisor's part in `exec` and `stop`, and its sleep while no process is there to watch. */
#include <signal.h>

#include "base/process.h"
#include "base/text.h"
#include "sandbox/supervisor.h"

/* Between SIGTERM and SIGKILL. */
#define STOP_GRACE (5 * NS_PER_SECOND)

/* Commands that follow one another closely do not each pay for a last look. */
#define SLEEP_DELAY NS_PER_SECOND

void lasting_join(struct supervisor *supervisor, struct client *client, struct message *request)
{
    const struct supervision *task = supervisor->task;
    const char *name = supervisor->sandbox->name;
    AUTO_MESSAGE reply = {.type = MSG_DONE};
    AUTO_STRV given = {0};
    AUTO_STRV env = {0};
    struct error err;

    /* The client starts it again once it has ended. */
    if (supervisor->end_due != INT64_MAX || task->keep_base)
        return;
    if (supervisor->paused) {
        error_set(&err, 0, "%s is paused", name);
        error_hint(&err, "to let it go on: berm resume %s", name);
    }
    if (supervisor->paused ||
        (!supervisor->oversight.begun && oversight_begin(supervisor, &err) < 0)) {
        message_send_error(client->channel, MSG_FAILED, 0, &err);
        return;
    }
    client->joined = true;
    supervisor_pass_notices(supervisor);
    message_words(request, &given);
    uplink_hide_values(task->uplink, &given);
    strv_add_words(&env, strv_words(task->env));
    STRV_EACH (entry, &given)
        strv_set_variable(&env, entry);
    message_put_words(&reply, strv_words(&env));
    const struct image *image = task->layout->image;
    message_put_text(&reply, image && image->dir ? image->dir : "");
    message_send(client->channel, &reply, &err);
}

static void stop(struct supervisor *supervisor, const char *reason)
{
    if (supervisor->end_due != INT64_MAX)
        return;
    oversight_note(supervisor,
                   json_pack("{ssssss}", "event", "stop", "reason", reason, "text", reason));
    supervisor->paused = false;
    supervisor->end_due = supervisor->life.vacant ? 0 : clock_steady() + STOP_GRACE;
    if (!supervisor->life.vacant)
        supervisor_tell_init(supervisor, MSG_SIGNAL_ALL, SIGTERM);
}

void lasting_stop(struct supervisor *supervisor, struct client *client, struct message *request)
{
    (void)client;
    (void)request;
    stop(supervisor, "it was told to stop");
}

void lasting_wake(struct supervisor *supervisor, uint32_t id)
{
    struct life *life = &supervisor->life;
    int64_t now = clock_steady();

    life->last_started = id;
    life->vacant = false;
    watchdog_wake(&supervisor->watchdog);
    if (!life->asleep)
        return;
    life->asleep = false;
    supervisor->oversight.cpu_due = now + SLEEP_DELAY;
    if (supervisor->chores[CHORE_SEARCH].pid == 0)
        supervisor->oversight.search_due = now + SLEEP_DELAY / 2;
    supervisor->flush_due = now + SUPERVISOR_FLUSH_PERIOD;
}

/* A report from before the last command was started is out of date. */
void lasting_note_vacant(struct supervisor *supervisor, struct message *report)
{
    if (!supervisor->task->lasting || report->id != supervisor->life.last_started)
        return;
    supervisor->life.vacant = true;
    supervisor->life.used = clock_steady();
    if (supervisor->end_due != INT64_MAX)
        supervisor->end_due = 0;
}

static bool is_busy(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < CHORE_COUNT; i++)
        if (supervisor->chores[i].pid > 0)
            return true;
    return supervisor->capture_due != INT64_MAX;
}

/* It looks, searches and syncs once more, and from then on sets no timer for any of that. */
static int64_t fall_asleep(struct supervisor *supervisor, int64_t now)
{
    struct life *life = &supervisor->life;

    if (life->asleep) {
        supervisor->oversight.cpu_due = supervisor->oversight.search_due = INT64_MAX;
        supervisor->flush_due = INT64_MAX;
        watchdog_sleep(&supervisor->watchdog);
        return INT64_MAX;
    }
    if (now < life->used + SLEEP_DELAY)
        return life->used + SLEEP_DELAY;
    if (is_busy(supervisor))
        return INT64_MAX;
    life->asleep = true;
    process_shed_memory();
    supervisor->watchdog.next_look = supervisor->oversight.search_due = supervisor->flush_due = now;
    return now;
}

int64_t lasting_work(struct supervisor *supervisor, int64_t now)
{
    struct life *life = &supervisor->life;
    int64_t idle = watchdog_duration(&supervisor->watchdog, KEY_IDLE);

    if (!life->vacant)
        return INT64_MAX;
    int64_t next = fall_asleep(supervisor, now);
    for (size_t i = 0; i < supervisor->client_count; i++)
        if (supervisor->clients[i].channel >= 0 &&
            (supervisor->clients[i].joined || supervisor->clients[i].freezes > 0))
            return next;
    if (idle == 0 || supervisor->paused)
        return next;
    int64_t due = life->used + idle;
    if (now >= due)
        stop(supervisor, "it was idle (limits.idle)");
    return LESSER(next, due);
}
