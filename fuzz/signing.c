/*
 * The parts are what a sandbox sends to the ssh-agent, what the agent answers, a request that
 * is signed for AWS, and a proxy's answer to CONNECT. Only a named key is used or listed, and the
 * new signature's header is one line without the secret.
 */
#include <signal.h>
#include <sys/socket.h>

/* Their parsers are private, and could otherwise be reached only by listening or dialling. */
#include "gateway/agent.c" /* NOLINT(bugprone-suspicious-include) */
#include "gateway/dial.c"  /* NOLINT(bugprone-suspicious-include) */
#include "gateway/sigv4.h"
#include "parts.h"

#define NAMED "the-named-key"
#define SECRET "the-real-secret"
#define INPUT_MAX 32768

static struct gateway *make_gateway(void)
{
    static struct gateway gateway = {GATEWAY_SETUP_INIT};

    if (!gateway.events) {
        signal(SIGPIPE, SIG_IGN);
        gateway.events = event_base_new();
        strv_add_owned(&gateway.setup.ssh_keys, base64_encode(NAMED, strlen(NAMED)));
    }
    return &gateway;
}

static int open_peer(struct stream *stream, struct event *turn, const struct buf *says)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(fd_write_all(ends[1], says->data, LESSER(says->len, INPUT_MAX)) == 0);
    stream_open(stream, ends[0], turn);
    stream->readable = true;
    return ends[1];
}

static void check_packet(struct cursor packet, bool to_agent)
{
    uint64_t type = cursor_number(&packet, 1);

    if (to_agent)
        REQUIRE(type == AGENT_LIST || type == AGENT_EXTENSION ||
                (type == AGENT_SIGN && cursor_is(cursor_vector(&packet, 4), NAMED)));
    if (to_agent || type != AGENT_KEYS)
        return;
    for (uint64_t left = cursor_number(&packet, 4); left > 0; left--)
        REQUIRE(cursor_is(cursor_vector(&packet, 4), NAMED) && !cursor_vector(&packet, 4).failed);
    REQUIRE(packet.left == 0);
}

static void check_packets(int peer, bool to_agent)
{
    AUTO_BUF bytes = {0};

    fd_read_all(peer, SIZE_MAX, &bytes);
    for (struct cursor all = {(const uint8_t *)buf_text(&bytes), bytes.len}; all.left > 0;) {
        struct cursor packet = cursor_vector(&all, 4);

        REQUIRE(!packet.failed);
        check_packet(packet, to_agent);
    }
}

static void check_agent(const struct buf *requests, const struct buf *answers)
{
    struct client client = {.gateway = make_gateway()};

    client.turn = evtimer_new(client.gateway->events, take_turn, &client);
    AUTO_FD sandbox = open_peer(&client.inside, client.turn, requests);
    AUTO_FD agent = open_peer(&client.outside, client.turn, answers);
    /* Few enough for the sockets to hold what is sent. */
    for (int round = 0; round < 64 && step(&client) == PROGRESS_DONE; round++)
        continue;
    stream_flush(&client.inside);
    stream_flush(&client.outside);
    check_packets(agent, true);
    check_packets(sandbox, false);
    stream_close(&client.inside, false);
    stream_close(&client.outside, false);
    event_free(client.turn);
    buf_free(&client.packet);
}

/* The first line is the target, and the others are fields. */
static void check_sigv4(const char *request)
{
    struct exchange exchange = {.method = "PUT", .authority = "s3.test"};
    AUTO_STRV lines = {0};
    struct error err;

    strv_split(&lines, request, "\r\n");
    for (size_t i = 1; i < lines.count; i++) {
        const char *value = strchrnul(lines.items[i], ':');

        if (*value)
            fields_receive(&exchange.fields, lines.items[i], (size_t)(value - lines.items[i]),
                           value + 1, strlen(value + 1));
    }
    exchange.target = lines.count > 0 ? lines.items[0] : NULL;
    exchange.upload.bytes = evbuffer_new();
    if (sigv4_is_signed(&exchange) && sigv4_sign_again(&exchange, "id\n" SECRET, &err) == 0) {
        AUTO_FREE char *first = text_copy(fields_get(&exchange.fields, "authorization"));

        REQUIRE(fields_count(&exchange.fields, "authorization") == 1 && !strpbrk(first, "\r\n"));
        REQUIRE(text_starts(first, "AWS4-HMAC-SHA256 Credential=id/"));
        REQUIRE(!strstr(first, SECRET) || strstr(request, SECRET));
    }
    evbuffer_free(exchange.upload.bytes);
    fields_free(&exchange.fields);
}

/* What follows the proxy's head is left for the client. */
static void check_tunnel(const struct buf *answer)
{
    struct event *turn = evtimer_new(make_gateway()->events, take_turn, NULL);
    struct stream stream = {0};
    struct route route = {0};
    AUTO_FD proxy = open_peer(&stream, turn, answer);
    AUTO_BUF rest = {0};

    if (await_tunnel(&stream, &route) == PROGRESS_DONE) {
        size_t head = (size_t)(strstr(answer->data, "\r\n\r\n") + 4 - answer->data);

        shutdown(proxy, SHUT_WR);
        REQUIRE(answer->data[strlen("HTTP/1.1 ")] == '2');
        REQUIRE(fd_read_all(stream.fd, SIZE_MAX, &rest) == 0);
        REQUIRE(head + rest.len == LESSER(answer->len, INPUT_MAX));
    }
    stream_close(&stream, false);
    event_free(turn);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);

    check_agent(&parts.part[0], &parts.part[1]);
    check_sigv4(parts.part[2].data);
    check_tunnel(&parts.part[3]);
    return 0;
}
