/* Moves lines between the client and the server, and never waits for either. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "guard/guard.h"
#include "wire/protocol.h"

#define QUEUE_MAX (4 * MIB) /* beyond which the side that fills it is not read */

/* For a server whose input has ended: with answers still owed, and without. */
#define PARTING_OWING (60 * NS_PER_SECOND)
#define PARTING (2 * NS_PER_SECOND)
#define EXCUSE_MILLISECONDS 1000

void side_pass(struct side *side, const char *text, size_t len)
{
    if (side->out < 0)
        return;
    buf_add(&side->queue, text, len);
    buf_add_char(&side->queue, '\n');
}

void side_send(struct side *side, json_t *message)
{
    if (side->out >= 0 && message)
        rpc_frame(message, &side->queue);
    json_decref(message);
}

static void flush(struct side *side)
{
    size_t left = side->queue.len - side->sent;
    ssize_t wrote = left ? write(side->out, side->queue.data + side->sent, left) : 0;

    if (wrote < 0 && errno != EAGAIN && errno != EINTR)
        fd_close(&side->out);
    side->sent += (size_t)GREATER(wrote, 0);
    if (side->out < 0 || (left && side->sent == side->queue.len)) {
        side->sent = 0;
        buf_free(&side->queue);
    }
}

void guard_note(struct guard *guard, uint32_t ticket, json_t *event)
{
    AUTO_MESSAGE message = {.type = MSG_TOOL_EVENT, .id = ticket};
    AUTO_FREE char *text = event ? json_dumps(event, JSON_COMPACT) : NULL;

    message_put_text(&message, text ? text : "");
    message_send(guard->session.control, &message, &(struct error){0});
    json_decref(event);
}

static bool has_room(const struct guard *guard, const struct side *from)
{
    /* A server that is stuck on its output may not be reading, so its own queue does not count. */
    return guard->client.queue.len < QUEUE_MAX &&
           (from == &guard->client
                ? guard->inner.queue.len < QUEUE_MAX && guard->held.count < GUARD_HELD_MAX &&
                      guard->held_weight < GUARD_HELD_WEIGHT
                : guard->inner.queue.len < QUEUE_MAX + 2 * RPC_MESSAGE_MAX);
}

/* Whoever waits for the answer to a message that is dropped would wait for good. */
static void turn_back(struct guard *guard, struct side *from, const struct rpc *message,
                      const char *text, const struct error *why)
{
    AUTO_FREE char *key =
        message->id && message->kind == RPC_RESPONSE ? rpc_id_key(message->id) : NULL;

    if (from == &guard->client) {
        side_send(from, rpc_error(key ? NULL : message->id, why->code, why->text));
        return;
    }
    say("%s: %s%s%.200s", guard->server->name, why->text, *text ? ": " : "", text);
    if (key && json_object_del(guard->open, key) == 0)
        side_send(&guard->client, rpc_error(message->id, RPC_INTERNAL_ERROR, why->text));
}

/* Returns whether it has got through all that was read. */
static bool take_lines(struct guard *guard, struct side *from)
{
    while (has_room(guard, from)) {
        AUTO_RPC message = {0};
        struct error err;
        char *text = NULL;
        size_t len = 0;
        int got = rpc_next_line(&from->reader, &text, &len, &err);

        if (got == 0)
            return true;
        if (got < 0 || rpc_parse(text, len, &message, &err) < 0)
            turn_back(guard, from, &message, got < 0 ? "" : text, &err);
        else
            (from == &guard->client ? calls_from_client : calls_from_server)(guard, &message, text,
                                                                             len);
    }
    return false;
}

/* Clients show this in terminals. */
static bool pass_complaints(struct guard *guard)
{
    char chunk[16 * KIB];
    ssize_t got = read(guard->complaints, chunk, sizeof(chunk));
    AUTO_BUF shown = {0};

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        fd_close(&guard->complaints);
    text_escape(&shown, chunk, (size_t)GREATER(got, 0), "\n\t");
    fd_write_all(STDERR_FILENO, shown.data, shown.len);
    return got > 0;
}

static int hear_supervisor(struct guard *guard, struct error *err)
{
    AUTO_MESSAGE message = {0};
    struct error notice;

    if (message_receive(guard->session.control, &message, err) <= 0)
        return FAIL(err, "the supervisor of %s has died", guard->sandbox.name);
    if (message.type == MSG_VERDICT) {
        calls_take_verdict(guard, message.id, message_text(&message));
    } else if (message.type == MSG_EXITED) {
        guard->status = process_status((int)(message_number(&message) & 0xffff));
    } else if (message.type == MSG_ENDED) {
        session_note_end(&guard->session, &message);
    } else if (message.type == MSG_NOTICE || message.type == MSG_WAITING ||
               message.type == MSG_FAILED) {
        message_error(&message, &notice);
        say_error(&notice);
    }
    return 0;
}

/* Returns false once there is nothing more to wait for. */
static bool settle(struct guard *guard, struct pollfd *client_in, struct pollfd *inner_in,
                   int64_t *client_gone)
{
    struct side *client = &guard->client;
    struct side *inner = &guard->inner;

    flush(client);
    flush(inner);
    bool inner_taken = take_lines(guard, inner);
    bool client_taken = guard->session.ended || take_lines(guard, client);
    flush(inner);
    flush(client);
    client_in->fd =
        client_taken && !client->reader.ended && !guard->session.ended ? client->in : -1;
    inner_in->fd = inner_taken && !inner->reader.ended ? inner->in : -1;
    if (client->reader.ended && client_taken && guard->held.count == 0 && inner->queue.len == 0 &&
        !*client_gone) {
        fd_close(&inner->out);
        *client_gone = clock_steady();
    }
    return client->out >= 0 &&
           !(guard->session.ended && inner->reader.ended && inner_taken && client->queue.len == 0);
}

static int milliseconds_left(const struct guard *guard, int64_t client_gone, int64_t ended)
{
    int64_t due = ended ? ended + (guard->client.queue.len ? PARTING_OWING : PARTING)
                  : client_gone
                      ? client_gone + (json_object_size(guard->open) ? PARTING_OWING : PARTING)
                      : 0;

    return due ? (int)(GREATER(due - clock_steady(), 0) / NS_PER_MS) : -1;
}

int guard_relay(struct guard *guard, struct error *err)
{
    enum {
        CLIENT_IN,
        INNER_IN,
        CLIENT_OUT,
        INNER_OUT,
        COMPLAINTS,
        CONTROL,
        WATCHED
    };
    struct pollfd watched[WATCHED] = {[CLIENT_IN].events = POLLIN, [INNER_IN].events = POLLIN};
    int64_t client_gone = 0;
    int64_t ended = 0;

    signal(SIGPIPE, SIG_IGN);
    guard->open = json_object();
    guard->offered = json_object();
    guard->client = (struct side){fd_copy(STDIN_FILENO), fd_copy(STDOUT_FILENO)};
    /* A terminal's flags are shared with the shell. */
    if (!isatty(guard->client.out))
        fcntl(guard->client.out, F_SETFL, fcntl(guard->client.out, F_GETFL) | O_NONBLOCK);
    while (settle(guard, &watched[CLIENT_IN], &watched[INNER_IN], &client_gone)) {
        ended = guard->session.ended && !ended ? clock_steady() : ended;
        int left = milliseconds_left(guard, client_gone, ended);
        bool is_behind = (watched[INNER_IN].fd < 0 && !guard->inner.reader.ended &&
                          has_room(guard, &guard->inner)) ||
                         (watched[CLIENT_IN].fd < 0 && !guard->client.reader.ended && !ended &&
                          has_room(guard, &guard->client));

        watched[CLIENT_OUT] =
            (struct pollfd){guard->client.out, guard->client.queue.len ? POLLOUT : 0};
        watched[INNER_OUT] =
            (struct pollfd){guard->inner.queue.len ? guard->inner.out : -1, POLLOUT};
        watched[COMPLAINTS] = (struct pollfd){guard->complaints, POLLIN};
        watched[CONTROL] = (struct pollfd){ended ? -1 : guard->session.control, POLLIN};
        if (left == 0)
            break;
        if (poll(watched, WATCHED, is_behind ? 0 : left) <= 0)
            continue;
        if (watched[CLIENT_OUT].revents & (POLLHUP | POLLERR))
            break;
        if (watched[CLIENT_IN].revents)
            rpc_fill(&guard->client.reader, guard->client.in);
        if (watched[INNER_IN].revents)
            rpc_fill(&guard->inner.reader, guard->inner.in);
        if (watched[COMPLAINTS].revents)
            pass_complaints(guard);
        if (watched[CONTROL].revents)
            TRY(hear_supervisor(guard, err));
    }
    TRY(session_end(&guard->session, err));
    while (guard->complaints >= 0 && pass_complaints(guard))
        continue;
    return 0;
}

void guard_excuse(const struct error *failure)
{
    AUTO(rpc_reader_free) struct rpc_reader reader = {0};
    AUTO_FREE char *text = text_format("berm: %s%s%s", failure->text,
                                       *failure->hints[0] ? "; " : "", failure->hints[0]);
    AUTO_RPC request = {0};
    AUTO_BUF out = {0};
    struct error ignored;
    char *line = NULL;
    size_t len = 0;

    if (isatty(STDIN_FILENO) ||
        poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, EXCUSE_MILLISECONDS) <= 0)
        return;
    rpc_fill(&reader, STDIN_FILENO);
    if (rpc_next_line(&reader, &line, &len, &ignored) <= 0 ||
        rpc_parse(line, len, &request, &ignored) < 0 || request.kind != RPC_REQUEST)
        return;
    AUTO_JSON *answer = rpc_error(request.id, RPC_INTERNAL_ERROR, text);
    rpc_frame(answer, &out);
    signal(SIGPIPE, SIG_IGN);
    fd_write_all(STDOUT_FILENO, out.data, out.len);
}
