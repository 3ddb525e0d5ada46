#include "gateway/connection.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "gateway/tape.h"
#include "gateway/tls.h"

#define GREETING_PATIENCE (60 * NS_PER_SECOND)
#define LINGER (2 * NS_PER_SECOND)
#define BANNER_PATIENCE (3 * NS_PER_SECOND)

/* After so many rounds the others get their turn. */
#define ROUNDS_PER_TURN 16

#define ROOMY_CONNECTIONS 32
#define ROOM_LARGE (128 * KIB)
#define ROOM_SMALL (8 * KIB)

static void report_end(struct connection *connection)
{
    json_t *event = report_event("connection", &connection->place, NULL);

    json_object_update_new(
        event, json_pack("{sssssIsIsI}", "decision", "allow", "rule", connection->rule, "sent",
                         (json_int_t)connection->moved[BUDGET_UPLOAD], "received",
                         (json_int_t)connection->moved[BUDGET_DOWNLOAD], "milliseconds",
                         (json_int_t)((clock_steady() - connection->opened) / NS_PER_MS)));
    if (connection->route.has_address)
        json_object_set_new(event, "address",
                            json_string(address_format(connection->route.address).text));
    if (connection->inward)
        json_object_set_new(event, "published", json_true());
    if (connection->inspected || connection->scrutiny.by_rule)
        json_object_set_new(event, "inspected", json_true());
    report_note(&connection->gateway->reports, event);
}

void connection_spend(struct connection *connection, const struct meters *charged,
                      enum budget_kind kind, uint64_t amount)
{
    budget_spend(charged, kind, amount);
    if (kind != BUDGET_REQUESTS)
        connection->moved[kind] += amount;
    if (kind == BUDGET_UPLOAD && !connection->inward)
        report_upload(&connection->gateway->reports, amount);
}

static void connection_free(struct connection *connection, bool reset)
{
    struct gateway *gateway = connection->gateway;

    if (connection->free_session)
        connection->free_session(connection);
    /* No request has come that could be told of it. */
    if (connection->failure_untold && !connection->inspected)
        report_failure(&gateway->reports, &connection->place, &connection->route.failure);
    if (connection->opened)
        report_end(connection);
    report_free_ticket(&gateway->reports, &connection->ticket);
    free(connection->rule);
    dial_free(connection->dial);
    stream_close(&connection->client, reset);
    stream_close(&connection->server, reset);
    event_free(connection->turn);
    LIST_REMOVE(connection, link);
    gateway->roomy_count -= connection->roomy;
    free(connection);
    if (--gateway->connection_count == 0 && gateway->ending)
        event_base_loopbreak(gateway->events);
}

enum outcome connection_refuse(struct connection *connection, struct decision decision)
{
    report_failure(&connection->gateway->reports, &connection->place, &decision);
    return OUTCOME_RESET;
}

size_t connection_room(const struct connection *connection)
{
    return connection->roomy ? ROOM_LARGE : ROOM_SMALL;
}

void connection_drop_server(struct connection *connection)
{
    dial_free(TAKE(connection->dial));
    stream_close(&connection->server, false);
    connection->server_ready = false;
}

static enum progress dial(struct connection *connection)
{
    bool plain_http = connection->inspected && !connection->secure && !connection->http2;

    if (!connection->dial && connection->server.fd >= 0)
        return PROGRESS_DONE;
    if (!connection->inward && tape_forbids_network(connection->gateway)) {
        connection->route.failure = dial_failure("a replay has no network");
        return PROGRESS_FAILED;
    }
    if (!connection->dial)
        connection->dial = dial_start(connection->gateway, &connection->place,
                                      connection->inward ? DIAL_INWARD
                                      : plain_http       ? DIAL_PLAIN_HTTP
                                                         : DIAL_TUNNEL,
                                      connection->turn);
    enum progress progress =
        dial_step(connection->dial, &connection->server, &connection->route, &connection->due);
    if (progress != PROGRESS_WAIT)
        dial_free(TAKE(connection->dial));
    return progress;
}

static enum progress shake_hands_with_server(struct connection *connection)
{
    if (!connection->server.tls) {
        connection->server_deadline = clock_steady() + GREETING_PATIENCE / 2;
        if (!tls_toward_server(connection))
            return PROGRESS_FAILED;
    }
    enum progress progress = stream_handshake(&connection->server);
    if (progress == PROGRESS_WAIT && clock_steady() < connection->server_deadline) {
        connection->due = LESSER(connection->due, connection->server_deadline);
        return PROGRESS_WAIT;
    }
    if (progress != PROGRESS_DONE)
        connection->route.failure = tls_failure(&connection->server);
    return progress == PROGRESS_DONE ? PROGRESS_DONE : PROGRESS_FAILED;
}

enum progress connection_reach(struct connection *connection)
{
    if (connection->server_ready)
        return PROGRESS_DONE;
    if (connection->failure_untold) {
        connection->failure_untold = false;
        return PROGRESS_FAILED;
    }
    enum progress progress = dial(connection);
    if (progress == PROGRESS_DONE && connection->secure)
        progress = shake_hands_with_server(connection);
    if (progress == PROGRESS_FAILED)
        connection_drop_server(connection);
    connection->server_ready = progress == PROGRESS_DONE;
    return progress;
}

enum progress connection_sniff(struct connection *connection)
{
    static uint8_t bytes[SNIFF_MAX];
    ssize_t got = stream_receive(&connection->client, bytes, sizeof(bytes), MSG_PEEK);

    if (got <= 0)
        return got == PROGRESS_WAIT ? PROGRESS_WAIT : PROGRESS_FAILED;
    connection->greeting = sniff(bytes, (size_t)got);
    if (connection->greeting.kind != GREETING_PARTIAL)
        return PROGRESS_DONE;
    /* The next edge brings more. */
    connection->client.readable = false;
    return connection->client.hung_up ? PROGRESS_FAILED : PROGRESS_WAIT;
}

bool connection_check_greeting(struct connection *connection, bool needs_name)
{
    const struct greeting *greeting = &connection->greeting;
    const struct host *host = &connection->place.host;
    /* A rule for an address says nothing about names, unless requests are to be judged by one. */
    bool by_address = host->is_address || host_is_localhost(host);
    bool name_matters = greeting->kind == GREETING_TLS && (!by_address || connection->inspected);

    if (greeting->kind == GREETING_MALFORMED)
        connection_refuse(connection, decision_deny("its TLS hello is malformed"));
    else if (!name_matters ||
             (greeting->has_name ? host_equal(&greeting->name, host) : by_address || !needs_name))
        return true;
    else if (greeting->has_name)
        connection_refuse(connection, decision_deny("its TLS hello names another server, %s",
                                                    greeting->name.name));
    else
        connection_refuse(connection, decision_deny("its TLS hello names no server"));
    return false;
}

/* Closing with something unread would be a reset, which destroys what the kernel has yet to send.
 */
static enum outcome linger(struct connection *connection)
{
    static char unwanted[16384];
    bool finished = stream_finish(&connection->client) == PROGRESS_DONE;
    ssize_t got = stream_receive(&connection->client, unwanted, sizeof(unwanted), 0);
    int64_t now = clock_steady();
    int unsent = 0;

    if (got == PROGRESS_FAILED || (got == PROGRESS_DONE && finished))
        return OUTCOME_CLOSE;
    if (!finished || (ioctl(connection->client.fd, SIOCOUTQ, &unsent) == 0 && unsent > 0) ||
        !connection->lingers_until)
        connection->lingers_until = now + LINGER;
    connection->due = connection->lingers_until;
    return now >= connection->lingers_until ? OUTCOME_CLOSE
           : got > 0                        ? OUTCOME_MOVED
                                            : OUTCOME_IDLE;
}

enum outcome connection_wind_down(struct connection *connection)
{
    connection_drop_server(connection);
    connection->phase = linger;
    connection->deadline = 0;
    return OUTCOME_MOVED;
}

static enum outcome begin_http(struct connection *connection)
{
    connection->deadline = 0;
    (connection->http2 ? http2_begin : http1_begin)(connection);
    return OUTCOME_MOVED;
}

static enum outcome shake_hands_with_client(struct connection *connection)
{
    enum progress progress = stream_handshake(&connection->client);

    if (progress == PROGRESS_FAILED && tls_was_distrusted())
        return connection_refuse(
            connection,
            dial_failure(
                "the program does not trust the sandbox's CA, which is in "
                "$SSL_CERT_FILE, and a rule, a secret or a recording needs to see inside"));
    if (progress != PROGRESS_DONE)
        return progress == PROGRESS_WAIT ? OUTCOME_IDLE : OUTCOME_RESET;
    /* Nothing follows the handshake from here, and many clients hold their request until it is
     * acknowledged. */
    setsockopt(connection->client.fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    return begin_http(connection);
}

/*
 * The server goes first, so that both sides speak the same version of HTTP. If it cannot be
 * reached, the client still gets its handshake: the answer to its request will say why.
 */
static enum outcome agree_on_protocol(struct connection *connection)
{
    const struct greeting *greeting = &connection->greeting;
    bool dials_later = connection->scrutiny.ask_only || tape_plays(connection->gateway);
    enum progress progress = dials_later ? PROGRESS_FAILED : connection_reach(connection);

    if (progress == PROGRESS_WAIT)
        return OUTCOME_IDLE;
    connection->http2 = progress == PROGRESS_DONE
                            ? tls_chose_http2(&connection->server)
                            : greeting->offers_http2 && (!greeting->offers_http1 ||
                                                         tape_http_version(connection, true) == 2);
    connection->failure_untold = progress == PROGRESS_FAILED && !dials_later;
    connection->greeting.offers_http2 = connection->http2;
    connection->greeting.offers_http1 &= !connection->http2;
    if (!tls_toward_client(connection))
        return connection_refuse(connection, connection->route.failure);
    connection->phase = shake_hands_with_client;
    return OUTCOME_MOVED;
}

static enum outcome pass_through(struct connection *connection, bool greeting_checked)
{
    if (connection->gateway->tape && !connection->inward && !tape_admit_other(connection))
        return connection_refuse(connection,
                                 dial_failure("it is not HTTP, and cannot be replayed"));
    connection->deadline = 0;
    relay_begin(connection, greeting_checked);
    return OUTCOME_MOVED;
}

static bool awaits_client(struct connection *connection, int64_t patience)
{
    if (connection->greeting.kind != GREETING_PARTIAL ||
        clock_steady() >= connection->opened + patience)
        return false;
    connection->due = connection->opened + patience;
    return true;
}

static bool cassette_may_answer(const struct connection *connection)
{
    return tape_http_version(connection, false) || tape_http_version(connection, true) ||
           (tape_forbids_network(connection->gateway) && !tape_had_other(connection));
}

/*
 * A host that gets a secret may also serve SSH or a database. That is let through, without the
 * secret, once it is clear that no web server listens there: one never speaks first, but for the
 * settings of HTTP/2. What is recorded or replayed must not depend on how soon a client begins.
 */
static enum outcome await_other_protocol(struct connection *connection)
{
    uint8_t first[4];

    if (cassette_may_answer(connection) && awaits_client(connection, GREETING_PATIENCE / 4))
        return OUTCOME_IDLE;
    if (connection->greeting.kind == GREETING_POSTGRES ||
        (connection->greeting.kind == GREETING_OTHER && !connection->scrutiny.secret) ||
        tape_had_other(connection) || tape_forbids_network(connection->gateway))
        return pass_through(connection, false);
    enum progress progress = connection->failure_untold ? PROGRESS_FAILED : dial(connection);
    connection->failure_untold = progress == PROGRESS_FAILED;
    if (connection->failure_untold &&
        !(connection->gateway->tape && awaits_client(connection, BANNER_PATIENCE)))
        return OUTCOME_RESET;
    if (progress != PROGRESS_DONE)
        return OUTCOME_IDLE;
    ssize_t got = stream_receive(&connection->server, first, sizeof(first), MSG_PEEK);
    if (got == sizeof(first) && first[0] != 0 && memcmp(first, "HTTP", sizeof(first)) != 0)
        return pass_through(connection, false);
    if (got != PROGRESS_WAIT && got <= 0)
        return OUTCOME_RESET;
    if (connection->greeting.kind != GREETING_OTHER)
        return OUTCOME_IDLE;
    connection->due = connection->opened + BANNER_PATIENCE;
    if (clock_steady() < connection->due)
        return OUTCOME_IDLE;
    return connection_refuse(
        connection,
        decision_deny(
            "this host gets a secret on every port, and this is not HTTP; give the secret's host a port"));
}

static bool must_be_http(const struct connection *connection)
{
    return connection->scrutiny.by_rule || connection->place.port == 80;
}

static bool wants_to_see(const struct connection *connection)
{
    return connection->scrutiny.secret || connection->gateway->tape;
}

static enum outcome await_greeting(struct connection *connection)
{
    bool may_be_other = !must_be_http(connection) && connection->place.port != 443;
    enum progress progress = connection_sniff(connection);
    enum greeting_kind kind = connection->greeting.kind;

    if (progress == PROGRESS_FAILED)
        return OUTCOME_CLOSE;
    if (may_be_other &&
        (kind == GREETING_PARTIAL || kind == GREETING_OTHER || kind == GREETING_POSTGRES))
        return await_other_protocol(connection);
    if (progress == PROGRESS_WAIT)
        return OUTCOME_IDLE;
    connection->inspected = must_be_http(connection) || wants_to_see(connection);
    if (!connection_check_greeting(connection, true))
        return OUTCOME_RESET;
    if (kind != GREETING_TLS && connection->place.port == 443)
        return connection_refuse(connection, decision_deny("port 443 is for TLS only"));
    if (kind == GREETING_TLS && !connection->scrutiny.by_rule && !wants_to_see(connection)) {
        connection->inspected = false;
        return pass_through(connection, true);
    }
    connection->roomy = connection->gateway->roomy_count < ROOMY_CONNECTIONS;
    connection->gateway->roomy_count += connection->roomy;
    /* Whatever else it is, it gets no further than the parser. */
    connection->secure = kind == GREETING_TLS;
    connection->http2 = kind == GREETING_HTTP2;
    if (!connection->secure)
        return begin_http(connection);
    connection->phase = agree_on_protocol;
    return OUTCOME_MOVED;
}

static enum outcome open_up(struct connection *connection)
{
    connection->opened = clock_steady();
    if (connection->inward)
        return pass_through(connection, true);
    connection->scrutiny = decide_scrutiny(connection->gateway->egress, &connection->place);
    connection->scrutiny.ask_only &= !connection->place.approved;
    if (!must_be_http(connection) && !wants_to_see(connection) && connection->place.port != 443)
        return pass_through(connection, false);
    connection->deadline = clock_steady() + GREETING_PATIENCE;
    connection->phase = await_greeting;
    return OUTCOME_MOVED;
}

/* The entry for the connection's host and port, or else the stalest. */
static struct recent *find_recent(const struct connection *connection)
{
    struct gateway *gateway = connection->gateway;
    struct recent *stalest = gateway->recent;

    for (struct recent *recent = gateway->recent; recent < gateway->recent + COUNT(gateway->recent);
         recent++) {
        if (recent->port == connection->place.port &&
            host_equal(&recent->host, &connection->place.host))
            return recent;
        stalest = recent->until < stalest->until ? recent : stalest;
    }
    *stalest = (struct recent){connection->place.host, connection->place.port};
    return stalest;
}

static enum outcome await_ticket(struct connection *connection)
{
    char byte;

    if (connection->ticket.state == TICKET_REFUSED)
        return OUTCOME_RESET;
    /* One that has said all and closed its side may still be waiting for the answer. */
    if (connection->ticket.state == TICKET_WAITING)
        return connection->client.hung_up && recv(connection->client.fd, &byte, 1, MSG_PEEK) <= 0
                   ? OUTCOME_CLOSE
                   : OUTCOME_IDLE;
    if (!connection->place.approved)
        find_recent(connection)->until = clock_steady() + NS_PER_SECOND;
    return open_up(connection);
}

static enum outcome begin(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;
    struct decision decision = connection->inward
                                   ? (struct decision){RULING_ALLOW, "network.publish"}
                                   : decide(gateway->egress, &connection->place);

    if (decision.ruling == RULING_DENY)
        return connection_refuse(connection, decision);
    connection->rule = text_copy(decision.rule);
    if (connection->inward ||
        (decision.ruling == RULING_ALLOW && find_recent(connection)->until > clock_steady()))
        return open_up(connection);
    json_t *event = report_event("connect", &connection->place, &decision);
    if (decide_scrutiny(gateway->egress, &connection->place).by_rule)
        json_object_set_new(event, "inspected", json_true());
    report_ticket(&gateway->reports, &connection->ticket, event, connection->turn);
    /* Nothing is done with this before the ticket is granted. */
    connection->place.approved = decision.ruling == RULING_ASK;
    connection->phase = await_ticket;
    return OUTCOME_MOVED;
}

static void take_turn(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    enum outcome outcome = OUTCOME_MOVED;

    (void)fd;
    (void)what;
    for (int round = 0; round < ROUNDS_PER_TURN && outcome == OUTCOME_MOVED; round++) {
        /* A supervisor that is ending gives no allowance, and only socket buffers are left. */
        if (connection->gateway->reports.held && !connection->gateway->ending)
            return;
        connection->due = INT64_MAX;
        outcome = connection->phase(connection);
    }
    int64_t now = clock_steady();
    if (connection->deadline && now >= connection->deadline && outcome != OUTCOME_CLOSE)
        outcome = OUTCOME_RESET;
    if (outcome >= OUTCOME_CLOSE) {
        connection_free(connection, outcome == OUTCOME_RESET);
        return;
    }
    int64_t due = outcome == OUTCOME_MOVED ? now : connection->due;
    due = connection->deadline ? LESSER(due, connection->deadline) : due;
    int64_t micros = (GREATER(due, now) - now + 999) / 1000;
    if (due != INT64_MAX)
        event_add(connection->turn, &(struct timeval){micros / 1000000, micros % 1000000});
}

void connection_start(struct gateway *gateway, int client, const struct request *place, bool inward)
{
    if (gateway->connection_count >= gateway->connection_limit) {
        struct decision decision = decision_deny("%zu connections are open, which is the limit",
                                                 gateway->connection_limit);

        report_failure(&gateway->reports, place, &decision);
        stream_reset_socket(client);
        return;
    }
    struct connection *connection = memory_zeroed(1, sizeof(*connection));
    connection->gateway = gateway;
    connection->place = *place;
    connection->inward = inward;
    connection->phase = begin;
    connection->turn = evtimer_new(gateway->events, take_turn, connection);
    connection->server.fd = -1;
    stream_open(&connection->client, client, connection->turn);
    LIST_INSERT_HEAD(&gateway->connections, connection, link);
    gateway->connection_count++;
    take_turn(-1, 0, connection);
}

static struct decision decide_again(struct connection *connection)
{
    const struct egress *egress = connection->gateway->egress;
    struct decision decision = decide(egress, &connection->place);
    struct address address = connection->route.address;
    struct scrutiny before = connection->scrutiny;

    if (decision.ruling == RULING_ALLOW && connection->route.has_address)
        decision = decide_address(egress, &connection->place, address, address_kind_here(address));
    connection->scrutiny = decide_scrutiny(egress, &connection->place);
    if (decision.ruling == RULING_ALLOW && connection->opened && connection->scrutiny.by_rule &&
        !before.by_rule && !connection->inspected)
        return decision_deny("the rules now need to see its requests");
    for (struct exchange *exchange = LIST_FIRST(&connection->exchanges);
         exchange && decision.ruling == RULING_ALLOW; exchange = LIST_NEXT(exchange, link))
        decision = exchange_decide_again(exchange);
    return decision;
}

void connections_review(struct gateway *gateway)
{
    struct connection *next = NULL;

    if (gateway->ending && gateway->connection_count == 0)
        event_base_loopbreak(gateway->events);
    for (struct connection *connection = LIST_FIRST(&gateway->connections); connection;
         connection = next) {
        struct decision decision = {RULING_ALLOW};

        next = LIST_NEXT(connection, link);
        /* A client that ends over our certificate has sent an alert, which may still be unread. */
        if (gateway->ending && connection->phase == shake_hands_with_client) {
            connection->client.readable = true;
            shake_hands_with_client(connection);
        }
        if (!gateway->ending && !connection->inward)
            decision = decide_again(connection);
        if (decision.ruling != RULING_ALLOW)
            connection_free(connection, connection_refuse(connection, decision) == OUTCOME_RESET);
        else if (gateway->ending &&
                 (connection->inspected ||
                  (connection->opened ? !connection->session : connection->place.approved)))
            connection_free(connection, false);
        else
            event_active(connection->turn, EV_READ, 0);
    }
}

void connections_wake(struct gateway *gateway)
{
    for (struct connection *connection = LIST_FIRST(&gateway->connections); connection;
         connection = LIST_NEXT(connection, link))
        event_active(connection->turn, EV_READ, 0);
}

void connections_abort(struct gateway *gateway)
{
    while (!LIST_EMPTY(&gateway->connections))
        connection_free(LIST_FIRST(&gateway->connections), true);
}
