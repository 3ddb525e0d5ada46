/* What the supervisor does about each request of a client. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "gateway/redirect.h"
#include "jail/mount.h"
#include "limits/usage.h"
#include "policy/decide.h"
#include "sandbox/supervisor.h"

#define FIRST_CLIENT 1
#define OBSERVED_SPAWN_MAX (128 * KIB)

void supervisor_send_to_init(struct supervisor *supervisor, const struct message *message)
{
    struct error ignored;

    supervisor->init_lost |= message_send(supervisor->jail.channel, message, &ignored) < 0;
}

void supervisor_tell_init(struct supervisor *supervisor, enum message_type type, uint64_t number)
{
    AUTO_MESSAGE message = {.type = type};

    message_put_number(&message, number);
    supervisor_send_to_init(supervisor, &message);
}

void supervisor_add_client(struct supervisor *supervisor, int channel)
{
    AUTO_FD taken = channel;
    struct error err;

    if (channel < 0 || message_set_patience(channel, SUPERVISOR_PATIENCE) < 0)
        return;
    for (size_t i = 1; i < SUPERVISOR_CLIENTS; i++) {
        if (supervisor->clients[i].channel < 0) {
            supervisor->clients[i] = (struct client){fd_take(&taken), ++supervisor->last_id};
            supervisor->client_count = GREATER(supervisor->client_count, i + 1);
            return;
        }
    }
    error_set(&err, 0, "%s has too many clients at once", supervisor->sandbox->name);
    message_send_error(channel, MSG_FAILED, 0, &err);
}

void supervisor_tell_users(struct supervisor *supervisor, enum message_type type,
                           const struct error *notice)
{
    for (size_t i = 0; i < supervisor->client_count; i++) {
        const struct client *client = &supervisor->clients[i];

        if (client->channel >= 0 && (supervisor->task->lasting ? client->joined : i == 0))
            message_send_error(client->channel, type, 0, notice);
    }
}

void supervisor_pass_notices(struct supervisor *supervisor)
{
    struct error notice;

    /* They wait for the log, which is opened when the command starts. */
    if (!supervisor->oversight.begun && supervisor->end_due > 0)
        return;
    AUTO_STRV notices = supervisor->watchdog.notices;
    supervisor->watchdog.notices = (struct strv){0};
    STRV_EACH (text, &notices) {
        /* An alert's starts with the sandbox's name, and may go on with any text of its choice. */
        bool is_limit = text_starts(text, "the ") && strstr(text, " was reached (limits.");

        if (!supervisor->oversight.ended)
            oversight_note(supervisor, json_pack("{ssso}", "event", is_limit ? "limit" : "notice",
                                                 "text", json_report_text(text)));
        error_set(&notice, 0, "%s", text);
        supervisor_tell_users(supervisor, MSG_NOTICE, &notice);
    }
}

static void forward(struct supervisor *supervisor, struct client *client, struct message *message)
{
    if (message->type == MSG_THAW && client->freezes == 0)
        return;
    client->freezes += message->type == MSG_FREEZE;
    client->freezes -= message->type == MSG_THAW;
    message->id = client->id;
    supervisor_send_to_init(supervisor, message);
}

static void answer(const struct client *client, int result, struct error *err)
{
    if (result < 0)
        message_send_error(client->channel, MSG_FAILED, 0, err);
    else
        message_send_number(client->channel, MSG_DONE, 0, 0, err);
}

static int rewrite_spawn(const struct supervision *task, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    uint32_t type = message->type;

    TRY(spawn_request_decode(message, &request, err));
    TRY(task->tier->rewrite(&task->terms, &request, err));
    message_free(message);
    spawn_request_encode(&request, message);
    message->type = type;
    return 0;
}

/* On these ports it is berm that listens inside, and they lead to the host or to a database. */
static bool leads_out(const struct supervision *task, uint16_t port)
{
    static const char *const names[] = {"localhost", "127.0.0.1", "[::1]"};

    FOR_EACH (steward, task->stewards)
        if (steward->port == port)
            return true;
    for (size_t i = 0; task->uplink && i < COUNT(names); i++) {
        struct request connection = {.port = port};

        if (host_parse(names[i], strlen(names[i]), &connection.host, &(struct error){0}) < 0 ||
            decide(&task->uplink->setup.egress, &connection).ruling != RULING_DENY)
            return true;
    }
    return port == REDIRECT_PORT;
}

/* A dialled port may be open to strangers, who are not to have what was granted to the sandbox. */
static int check_dial(const struct supervision *task, const struct message *message,
                      struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE copy = {0};

    if (message->fd_count > 0)
        return 0;
    buf_add(&copy.body, message->body.data, message->body.len);
    TRY(spawn_request_decode(&copy, &request, err));
    if (request.dials && leads_out(task, request.dials))
        return FAIL(err, "port %u leads out of the sandbox", request.dials);
    return 0;
}

static int prepare_spawn(struct supervisor *supervisor, const struct message *request,
                         struct error *err)
{
    /* Init could not take a larger one in without the supervisor, which would be busy sending it.
     */
    if (supervisor->task->layout->plan.observation == OBSERVE_ALL &&
        request->body.len > OBSERVED_SPAWN_MAX)
        return FAIL(err, "with `audit: syscalls`, a command and its environment may have 128K");
    if (supervisor->task->lasting)
        TRY(check_dial(supervisor->task, request, err));
    if (!supervisor->task->keep_base && !supervisor->oversight.begun)
        TRY(oversight_begin(supervisor, err));
    supervisor_pass_notices(supervisor);
    return 0;
}

static bool is_frozen_by_another(const struct supervisor *supervisor, const struct client *client)
{
    for (size_t i = 0; i < supervisor->client_count; i++)
        if (&supervisor->clients[i] != client && supervisor->clients[i].freezes > 0)
            return true;
    return false;
}

static void spawn(struct supervisor *supervisor, struct client *client, struct message *request)
{
    bool is_owner = client == supervisor->clients;
    struct error err;

    if (client->starting || client->running || client->held || supervisor->end_due == 0)
        return;
    bool waits = is_frozen_by_another(supervisor, client);
    if (prepare_spawn(supervisor, request, &err) < 0 ||
        (!waits && supervisor->task->tier->rewrite &&
         rewrite_spawn(supervisor->task, request, &err) < 0)) {
        answer(client, -1, &err);
    } else if (waits) {
        client->held = memory_zeroed(1, sizeof(*request));
        *client->held = *request;
        *request = (struct message){0};
    } else {
        client->detached = request->type == MSG_SPAWN_DETACHED;
        client->starting = true;
        request->type = is_owner ? MSG_SPAWN : MSG_SPAWN_APART;
        forward(supervisor, client, request);
        if (!is_owner)
            lasting_wake(supervisor, client->id);
    }
}

static void release_held(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->client_count; i++) {
        AUTO_FREE struct message *held = TAKE(supervisor->clients[i].held);

        if (held && supervisor->clients[i].channel >= 0)
            spawn(supervisor, &supervisor->clients[i], held);
        if (held)
            message_free(held);
    }
}

static void thaw(struct supervisor *supervisor, struct client *client, struct message *request)
{
    forward(supervisor, client, request);
    release_held(supervisor);
}

/* While a command waits for approval, so does its parent, which would not pass on a Ctrl-C. */
static void signal_command(struct supervisor *supervisor, struct client *client,
                           struct message *request)
{
    uint64_t number = message_number(request);

    if (client->starting &&
        (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT))
        approvals_withdraw_all(supervisor, true);
    forward(supervisor, client, request);
}

static void drop_client(struct supervisor *supervisor, struct client *client)
{
    AUTO_MESSAGE hang_up = {.type = MSG_SIGNAL};

    for (; client->freezes > 0; client->freezes--)
        supervisor_tell_init(supervisor, MSG_THAW, 0);
    fd_close(&client->channel);
    release_held(supervisor);
    if (client->joined)
        supervisor->life.used = clock_steady();
    message_put_number(&hang_up, SIGHUP);
    message_put_number(&hang_up, true);
    /* Whoever starts a lasting one joins it next, unless they have died on the way. */
    if (client == supervisor->clients ||
        (client->id == FIRST_CLIENT && !supervisor->oversight.begun))
        supervisor->end_due = 0;
    else if (client->starting || (client->running && !client->detached))
        signal_command(supervisor, client, &hang_up);
}

static void give_status(struct supervisor *supervisor, struct client *client,
                        struct message *request)
{
    AUTO_MESSAGE reply = {.type = MSG_DONE};
    struct usage usage = {0};
    struct error ignored;

    if (message_number(request))
        watchdog_measure(&supervisor->jail, &usage);
    AUTO_JSON *status =
        json_pack("{sbsbsosIsIsI}", "paused", supervisor->paused, "idle", supervisor->life.vacant,
                  "approvals", approvals_list(supervisor), "memory", (json_int_t)usage.memory,
                  "processes", (json_int_t)usage.tasks - 1, "cpu_time", (json_int_t)usage.cpu_time);
    AUTO_FREE char *text = json_dumps(status, JSON_COMPACT);
    message_put_text(&reply, text ? text : "{}");
    message_send(client->channel, &reply, &ignored);
}

static void take_answer(struct supervisor *supervisor, struct client *client,
                        struct message *request)
{
    const char *id = message_text(request);
    uint64_t number = message_number(request);
    enum approval_scope scope = number < SCOPE_COUNT ? (enum approval_scope)number : SCOPE_DENIED;
    struct error err;

    answer(client, approvals_answer(supervisor, id, scope, &err), &err);
}

void supervisor_show_pause(struct supervisor *supervisor)
{
    if (supervisor->paused && !supervisor->shown_paused)
        sandbox_lock(supervisor->sandbox, LOCK_PAUSED, false);
    else if (!supervisor->paused && supervisor->shown_paused)
        sandbox_unlock(supervisor->sandbox, LOCK_PAUSED);
    supervisor->shown_paused = supervisor->paused;
}

static void pause_or_resume(struct supervisor *supervisor, struct client *client,
                            struct message *request)
{
    bool paused = message_number(request);
    struct error err;

    if (paused != supervisor->paused)
        oversight_note(supervisor, json_pack("{ss}", "event", paused ? "pause" : "resume"));
    supervisor->paused = paused;
    supervisor->life.used = clock_steady();
    supervisor_show_pause(supervisor);
    /* Init answers once all have stopped. A guest could take its time, and run on meanwhile. */
    if (paused && !supervisor_has_guest(supervisor)) {
        request->type = MSG_FREEZE;
        forward(supervisor, client, request);
    } else {
        answer(client, 0, &err);
    }
}

void supervisor_kill(struct supervisor *supervisor)
{
    if (supervisor->watchdog.status == 0)
        supervisor->watchdog.status = EXIT_KILLED;
    supervisor->killed = true;
    supervisor->end_due = 0;
    if (supervisor->jail.pid > 0 && supervisor->renames.count == 0)
        kill(supervisor->jail.pid, SIGKILL);
    gate_tell(&supervisor->gate, MSG_ABORT, 0, "");
}

static void give_view(struct supervisor *supervisor, struct client *client, struct message *request)
{
    AUTO_MESSAGE answer = {.type = MSG_DONE};
    struct error ignored;

    if (request->type == MSG_VIEW)
        message_put_fd(&answer, supervisor->jail.view);
    for (size_t i = 0; request->type == MSG_REFRESH && i < COUNT(supervisor->jail.branches); i++)
        mount_refresh(supervisor->jail.branches[i]);
    if (request->type == MSG_REFRESH && supervisor_has_guest(supervisor))
        forward(supervisor, client, request);
    else
        message_send(client->channel, &answer, &ignored);
}

/* The client has it frozen. MSG_DONE says whether there was a memory to save. */
static void save(struct supervisor *supervisor, struct client *client, struct message *request)
{
    if (supervisor_has_guest(supervisor) && !supervisor->life.vacant && client->freezes > 0)
        forward(supervisor, client, request);
    else
        answer(client, 0, &(struct error){0});
}

static void end(struct supervisor *supervisor, struct client *client, struct message *request)
{
    (void)request;
    /* Only the owner knows that its command is over. From anyone else, this is a kill. */
    if (client != supervisor->clients) {
        supervisor_kill(supervisor);
        oversight_note(supervisor, json_pack("{ss}", "event", "kill"));
    }
    supervisor->end_due = 0;
}

static void change_rules(struct supervisor *supervisor, struct client *client,
                         struct message *request)
{
    struct error err;
    const char *rule = message_text(request);
    int result = gate_change_rules(&supervisor->gate, rule, request, &err);

    if (result == 0)
        oversight_note(supervisor, json_pack("{ssssso}", "event", "policy", "change",
                                             request->type == MSG_ALLOW    ? "allow"
                                             : request->type == MSG_NARROW ? "narrow"
                                                                           : "revoke",
                                             "rule", json_report_text(rule)));
    oversight_commit(supervisor, false, &(struct error){0});
    answer(client, result, &err);
}

static const struct {
    enum message_type type;
    void (*handle)(struct supervisor *, struct client *, struct message *);
} client_requests[] = {
    {MSG_SPAWN, spawn},
    {MSG_SIGNAL, signal_command},
    {MSG_FOREGROUND, forward},
    {MSG_RESIZE, forward},
    {MSG_SAVE, save},
    {MSG_FREEZE, forward},
    {MSG_THAW, thaw},
    {MSG_VIEW, give_view},
    {MSG_REFRESH, give_view},
    {MSG_END, end},
    {MSG_ALLOW, change_rules},
    {MSG_REVOKE, change_rules},
    {MSG_NARROW, change_rules},
    {MSG_STATUS, give_status},
    {MSG_ANSWER, take_answer},
    {MSG_PAUSE, pause_or_resume},
    {MSG_JOIN, lasting_join},
    {MSG_STOP, lasting_stop},
    {MSG_SPAWN_DETACHED, spawn},
    {MSG_TOOL_EVENT, tools_note},
};

/* What `exec`, `cp` and `sync` begin with. They need more processes than a runtime. */
static bool is_beyond_tier(const struct supervisor *supervisor, const struct client *client,
                           uint32_t type)
{
    return supervisor->task->tier->kind == TIER_KIND_SCRIPT && client != supervisor->clients &&
           (type == MSG_JOIN || type == MSG_VIEW || type == MSG_SPAWN ||
            type == MSG_SPAWN_DETACHED);
}

void supervisor_serve_client(struct supervisor *supervisor, struct client *client)
{
    AUTO_MESSAGE message = {0};
    struct error err;

    if (message_receive(client->channel, &message, &err) <= 0) {
        drop_client(supervisor, client);
        return;
    }
    if (is_beyond_tier(supervisor, client, message.type)) {
        answer(client,
               script_refuse_commands(supervisor->watchdog.policy, "`exec`, `cp` and `sync`", &err),
               &err);
        return;
    }
    for (size_t i = 0; i < COUNT(client_requests); i++) {
        if (client_requests[i].type == message.type) {
            client_requests[i].handle(supervisor, client, &message);
            return;
        }
    }
    error_set(&err, 0, "the supervisor of %s does not know request %u; it may be an older berm's",
              supervisor->sandbox->name, message.type);
    message_send_error(client->channel, MSG_FAILED, 0, &err);
}
