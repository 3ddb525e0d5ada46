#include "gateway/gateway.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "gateway/agent.h"
#include "gateway/connection.h"
#include "gateway/dns.h"
#include "gateway/entrance.h"
#include "gateway/tape.h"
#include "wire/protocol.h"

/* For what a command wrote just before it ended, and that is still on its way out. */
#define GRACE_SECONDS 1

/* Besides two for each connection: listeners, pipes, racing dials and the like. */
#define SPARE_DESCRIPTORS 256

#define SHED_SECONDS 2

char *gateway_describe(const struct request *request)
{
    bool usual = request->method && (request->port == 80 || request->port == 443);

    return text_format("%s%s%s%.200s", request->method ? request->method : "",
                       request->method ? " " : "",
                       host_format(&request->host, usual ? 0 : request->port).text,
                       request->method ? request->path : "");
}

static void change_rules(struct gateway *gateway, struct message *message)
{
    AUTO_EGRESS egress = {0};
    struct error err;

    /* Going on under the old rules would keep open what has just been revoked. */
    if (egress_decode(message, &egress, &err) < 0 ||
        egress.secrets.count != gateway->egress->secrets.count) {
        event_base_loopbreak(gateway->events);
        return;
    }
    struct egress before = gateway->setup.egress;
    gateway->setup.egress = egress;
    egress = before;
    connections_review(gateway);
    AUTO_MESSAGE answer = {.type =
                               entrances_follow_rules(gateway, &err) < 0 ? MSG_FAILED : MSG_DONE};
    if (answer.type == MSG_FAILED)
        message_put_error(&answer, &err);
    reports_send(&gateway->reports, &answer);
}

static void on_channel(evutil_socket_t channel, short what, void *context)
{
    struct gateway *gateway = context;
    AUTO_MESSAGE message = {0};
    struct error ignored;

    (void)what;
    if (message_receive(channel, &message, &ignored) <= 0) {
        event_base_loopbreak(gateway->events);
    } else if (message.type == MSG_RULES) {
        change_rules(gateway, &message);
    } else if (message.type == MSG_SECRET) {
        size_t index = message_number(&message);

        vault_set(&gateway->vault, gateway->egress, index, message_text(&message));
    } else if (message.type == MSG_VERDICT) {
        reports_take_verdict(&gateway->reports, &message);
        if (message.id == 0)
            connections_wake(gateway);
    } else if (message.type == MSG_ABORT) {
        memset(gateway->recent, 0, sizeof(gateway->recent));
        connections_abort(gateway);
    } else if (message.type == MSG_END) {
        gateway->ending = true;
        event_base_loopexit(gateway->events, &(struct timeval){GRACE_SECONDS, 0});
        connections_review(gateway);
    }
}

static void shed_memory(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    (void)context;
    process_shed_memory();
}

static size_t raise_descriptor_limit(void)
{
    size_t limit = fd_raise_limit();
    size_t usable = GREATER(limit, SPARE_DESCRIPTORS + 16) - SPARE_DESCRIPTORS;

    return LESSER(usable / 2, GATEWAY_CONNECTIONS_MAX);
}

int gateway_open(struct gateway *gateway, int channel, struct error *err)
{
    struct gateway_setup *setup = &gateway->setup;
    AUTO_MESSAGE message = {0};

    *gateway = (struct gateway){GATEWAY_SETUP_INIT, .egress = &setup->egress};
    if (message_receive(channel, &message, err) <= 0 || message.type != MSG_SETUP)
        return FAIL(err, "this is a helper; run berm itself");
    TRY(gateway_setup_decode(&message, setup, err));
    TRY(porter_start(&gateway->porter, setup->resolver, setup->ssh_agent, err));
    TRY(proxies_parse(&setup->proxy, &gateway->proxies, err));
    gateway->connection_limit = raise_descriptor_limit();
    for (size_t i = 0; i < setup->values.count; i++)
        vault_add(&gateway->vault, gateway->egress, setup->placeholders.items[i],
                  setup->values.items[i]);

    gateway->events = event_base_new();
    if (!gateway->events)
        return FAIL_ERRNO(err, "cannot make an event loop");
    reports_open(&gateway->reports, gateway->events, channel);
    event_add(event_new(gateway->events, channel, EV_READ | EV_PERSIST, on_channel, gateway), NULL);
    event_base_once(gateway->events, -1, EV_TIMEOUT, shed_memory, NULL,
                    &(struct timeval){SHED_SECONDS, 0});
    dns_listen(gateway);
    agent_listen(gateway);
    return entrances_open(gateway, err);
}

void gateway_serve(struct gateway *gateway)
{
    event_base_dispatch(gateway->events);
    connections_abort(gateway);
    tape_close(gateway);
    reports_drain(&gateway->reports);
}
