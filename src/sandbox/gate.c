#include "sandbox/gate.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "audit/event.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/amend.h"

#define GATEWAY_PATIENCE 10
#define CASSETTE_PATIENCE 600 /* for reading one */
#define KEEPER_PATIENCE 60

static void stop(struct gate *gate)
{
    if (gate->pid > 0 && kill(gate->pid, SIGKILL) == 0)
        process_wait(gate->pid);
    gate->pid = 0;
    fd_close(&gate->channel);
}

static void take_events(struct gate *gate, struct message *message)
{
    gate->uploaded += message_number(message);
    uint64_t dropped = message_number(message);
    gate->wants_allowance |= message_number(message) != 0;

    while (message->read_at < message->body.len && message_is_valid(message)) {
        char *text = NULL;
        uint32_t ticket = (uint32_t)strtoul(message_text(message), &text, 10);
        json_t *event = json_loads(text, 0, NULL);

        /* The gateway reads hostile bytes, so it cannot write the log's other events. */
        if (!words_have(WORDS("dns", "connect", "connection", "request", "response", "unreachable",
                              "secret"),
                        event_text(event, "event")))
            json_decref(TAKE(event));
        json_object_del(event, "answered");
        if (event || ticket)
            *APPEND(&gate->reports) = (struct gate_report){ticket, event};
    }
    if (dropped > 0)
        APPEND(&gate->reports)->event = json_pack("{sssssI}", "event", "overflow", "of", "network",
                                                  "count", (json_int_t)dropped);
}

void gate_tell(struct gate *gate, enum message_type type, uint32_t id, const char *text)
{
    AUTO_MESSAGE message = {.type = type, .id = id};
    struct error ignored;

    message_put_text(&message, text);
    /* The next read then finds it gone. */
    if (gate->channel >= 0 && message_send(gate->channel, &message, &ignored) < 0 && gate->pid > 0)
        kill(gate->pid, SIGKILL);
}

/* Takes in one message. Returns 1 if it was an answer and a good one, and 0 if it was none. */
static int hear(struct gate *gate, struct error *err)
{
    AUTO_MESSAGE message = {0};

    if (message_receive(gate->channel, &message, err) <= 0) {
        stop(gate);
        return FAIL(err, "the gateway has died");
    }
    if (message.type == MSG_FAILED) {
        message_error(&message, err);
        return -1;
    }
    if (message.type == MSG_NOTICE) {
        message_error(&message, err);
        strv_add(gate->notices, err->text);
    }
    if (message.type == MSG_EVENTS)
        take_events(gate, &message);
    return message.type == MSG_READY || message.type == MSG_DONE;
}

static int ask(struct gate *gate, const struct message *request, struct error *err)
{
    int heard = 0;

    if (message_send(gate->channel, request, err) < 0) {
        stop(gate);
        return FAIL(err, "the gateway has died");
    }
    while (heard == 0)
        heard = hear(gate, err);
    return heard < 0 ? -1 : 0;
}

static int spawn(struct gate *gate, struct error *err)
{
    AUTO_FREE char *helper = NULL;
    int ends[2];

    TRY(process_find_helper("berm-gateway", &helper, err));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start the gateway");
    AUTO_FD theirs = ends[1];
    gate->channel = ends[0];
    message_set_patience(gate->channel,
                         gate->uplink->setup.tape.mode ? CASSETTE_PATIENCE : GATEWAY_PATIENCE);
    return process_start(
        &(struct program){WORDS(helper), process_bare_env(), "/", {theirs, -1, -1}}, &gate->pid,
        err);
}

static int start(struct gate *gate, struct error *err)
{
    struct gateway_setup *setup = &gate->uplink->setup;
    AUTO_MESSAGE message = {.type = MSG_SETUP};

    gate->started = true;
    gateway_setup_encode(setup, &message);
    /* With no copy left here, a look-up fails at once if the gateway dies. */
    fd_close(&setup->resolver);
    fd_close(&setup->agent);
    fd_close(&setup->authority);
    tape_setup_free(&setup->tape);
    if (spawn(gate, err) == 0 && ask(gate, &message, err) == 0) {
        message_set_patience(gate->channel, GATEWAY_PATIENCE);
        return 0;
    }
    stop(gate);
    return -1;
}

int gate_open(struct gate *gate, int resolver, struct error *err)
{
    struct gateway_setup *setup = &gate->uplink->setup;

    setup->resolver = resolver;
    gate->has_authority = setup->authority >= 0;
    return setup->published.count > 0 || setup->tape.mode || egress_has_addresses(&setup->egress)
               ? start(gate, err)
               : 0;
}

void gate_watch(const struct gate *gate, struct pollfd watched[GATE_WATCHED])
{
    watched[GATE_RESOLVER].fd = gate->uplink->setup.resolver;
    watched[GATE_AGENT].fd = gate->uplink->setup.agent;
    watched[GATE_CHANNEL].fd = gate->channel;
    watched[GATE_KEEPER].fd = gate->uplink->keeper;
}

static void hear_keeper(struct gate *gate)
{
    struct strv *values = &gate->uplink->setup.values;
    AUTO_MESSAGE message = {0};
    struct error notice;

    if (message_receive(gate->uplink->keeper, &message, &notice) <= 0) {
        fd_close(&gate->uplink->keeper);
    } else if (message.type == MSG_NOTICE) {
        message_error(&message, &notice);
        strv_printf(gate->notices, "%s%s%s", notice.text, *notice.hints[0] ? "; " : "",
                    notice.hints[0]);
    } else if (message.type == MSG_SECRET) {
        size_t index = message_number(&message);

        if (index < values->count)
            text_replace(&values->items[index], message_text(&message));
        if (gate->channel >= 0)
            message_send(gate->channel, &message, &notice);
    }
}

void gate_serve(struct gate *gate, const struct pollfd watched[GATE_WATCHED])
{
    bool wanted = !gate->started && (watched[GATE_RESOLVER].revents || watched[GATE_AGENT].revents);
    struct error err;

    if (watched[GATE_KEEPER].revents)
        hear_keeper(gate);
    if (wanted ? start(gate, &err) < 0 : watched[GATE_CHANNEL].revents && hear(gate, &err) < 0)
        strv_printf(gate->notices, "%s, so the network is closed for the rest of this run",
                    err.text);
}

static int put_in_force(struct gate *gate, const struct egress *egress, struct error *err)
{
    AUTO_MESSAGE rules = {.type = MSG_RULES};

    egress_encode(egress, &rules);
    return ask(gate, &rules, err);
}

int gate_change_rules(struct gate *gate, const char *rule, struct message *request,
                      struct error *err)
{
    struct egress *in_force = &gate->uplink->setup.egress;
    AUTO_MESSAGE copy = {0};
    AUTO_EGRESS changed = {0};
    struct error ignored;

    egress_encode(in_force, &copy);
    TRY(egress_decode(&copy, &changed, err));
    TRY(request->type == MSG_ALLOW    ? amend_allow(&changed, request, err)
        : request->type == MSG_NARROW ? egress_narrow(&changed, rule, err)
                                      : amend_revoke(&changed, rule, err));
    if (egress_inspects(&changed) && !gate->has_authority) {
        error_set(err, 0,
                  "that needs to see inside TLS, and this run started without a CA to trust");
        return HINT(err, "name whole hosts, or start again with the rule");
    }
    /* What only takes away needs no gateway before there is one. */
    if (!gate->started && request->type != MSG_NARROW)
        TRY(start(gate, err));
    if (gate->started && put_in_force(gate, &changed, err) < 0) {
        put_in_force(gate, in_force, &ignored);
        return -1;
    }
    egress_free(in_force);
    *in_force = changed;
    changed = (struct egress){0};
    return 0;
}

void gate_close(struct gate *gate)
{
    struct uplink *uplink = gate->uplink;
    struct error ignored;

    if (gate->channel >= 0 && message_send_number(gate->channel, MSG_END, 0, 0, &ignored) == 0)
        while (hear(gate, &ignored) >= 0)
            continue;
    stop(gate);
    if (uplink->keeper >= 0 && message_set_patience(uplink->keeper, KEEPER_PATIENCE) == 0 &&
        shutdown(uplink->keeper, SHUT_WR) == 0)
        while (uplink->keeper >= 0)
            hear_keeper(gate);
}
