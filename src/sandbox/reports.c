/* What the supervisor does about each message from init, none of which it trusts. */
#include <poll.h>

#include "base/process.h"
#include "base/text.h"
#include "sandbox/supervisor.h"

/* A lasting sandbox has no end at which the user would hear of this. */
static void tell_of_blocked(struct supervisor *supervisor, const struct client *client)
{
    AUTO_MESSAGE summary = {.type = MSG_BLOCKED};
    AUTO_STRV lines = {0};
    struct error ignored;

    blocked_summarise(&supervisor->oversight.blocked, &lines);
    blocked_free(&supervisor->oversight.blocked);
    message_put_words(&summary, strv_words(&lines));
    if (lines.count > 0)
        message_send(client->channel, &summary, &ignored);
}

static void relay(struct supervisor *supervisor, struct message *message)
{
    struct error ignored;

    for (size_t i = 0; i < supervisor->client_count; i++) {
        struct client *client = &supervisor->clients[i];
        /* A failure of init's own has no id, and concerns the owner. */
        bool addressed = client->id == message->id ||
                         (i == 0 && message->id == 0 && message->type == MSG_FAILED);

        if (client->channel < 0 || !addressed)
            continue;
        bool concludes = message->type != MSG_DONE && message->type != MSG_STOPPED &&
                         (client->starting || (client->running && message->type != MSG_STARTED));
        /* A guest could send the others without end, to a client that it has made stop. */
        if (!concludes && poll(&(struct pollfd){client->channel, POLLOUT, 0}, 1, 0) == 0)
            continue;
        if (message->type == MSG_EXITED && supervisor->task->lasting && client->joined)
            tell_of_blocked(supervisor, client);
        if (concludes) {
            client->starting = false;
            client->running = message->type == MSG_STARTED;
        }
        message_send(client->channel, message, &ignored);
    }
}

static void note_exit(struct supervisor *supervisor, struct message *message)
{
    relay(supervisor, message);
    if (message->id != supervisor->clients[0].id || supervisor->task->keep_base)
        return;
    /* Were init to lie about this, the rest would only die a moment later, with the jail. */
    supervisor->oversight.exit_status = process_status((int)(message_number(message) & 0xffff));
    supervisor->emptied = message_number(message);
    supervisor->end_due = 0;
}

static void note_given_up(struct supervisor *supervisor, struct message *message)
{
    approvals_withdraw_call(supervisor, message_number(message));
}

static void note_struck(struct supervisor *supervisor, struct message *message)
{
    watchdog_strike(&supervisor->watchdog, message_number(message) ? KEY_MEMORY : KEY_PROCESSES);
}

/* A bridge says why it gives up, and ends. */
static void note_last_words(struct supervisor *supervisor, struct message *message)
{
    struct error told;

    message_error(message, &told);
    text_replace(&supervisor->last_words, told.text);
    supervisor->init_lost = true;
}

/* All that init may say. Anything else ends the sandbox. */
static const struct {
    enum message_type type;
    unsigned fds_max;
    void (*handle)(struct supervisor *, struct message *);
    bool from_guests_only;
} init_reports[] = {
    {MSG_STARTED, 1, relay},
    {MSG_STOPPED, 0, relay},
    {MSG_EXITED, 0, note_exit},
    {MSG_DONE, 0, relay},
    {MSG_FAILED, 0, relay},
    {MSG_HOISTED, 0, calls_advance_renames},
    {MSG_VACANT, 0, lasting_note_vacant},
    {MSG_SIGHTED, 0, calls_serve_sighting, true},
    {MSG_GIVEN_UP, 0, note_given_up, true},
    {MSG_STRUCK, 0, note_struck, true},
    {MSG_NOTICE, 0, note_last_words, true},
};

void supervisor_serve_init(struct supervisor *supervisor)
{
    AUTO_MESSAGE message = {0};
    struct error ignored;
    bool received = message_receive(supervisor->jail.channel, &message, &ignored) > 0;

    for (size_t i = 0; received && i < COUNT(init_reports); i++) {
        if (init_reports[i].type == message.type && message.fd_count <= init_reports[i].fds_max &&
            (!init_reports[i].from_guests_only || supervisor_has_guest(supervisor))) {
            init_reports[i].handle(supervisor, &message);
            return;
        }
    }
    supervisor->init_lost = true;
}
