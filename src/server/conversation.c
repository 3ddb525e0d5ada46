/* The process of one connection. */
#include <signal.h>
#include <sys/socket.h>

#include "server/server.h"
#include "server/tls.h"

static volatile sig_atomic_t conversation = -1;

static void stop_hearing(int number)
{
    (void)number;
    shutdown(conversation, SHUT_RD); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe */
    conversation = -1;
}

/*
 * SIGTERM ends it between two requests, and not during one. A worker then closes its session in
 * good order, which tells the router that a request under way was not read.
 */
void server_converse(struct server *server, const struct tls_server *tls, int client)
{
    const struct server_front *front = server->front;
    struct http http;
    sigset_t ending;

    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    http_open(&http, client);
    conversation = client;
    if (server->tag) {
        server->is_stranger = !tls_is_offered(&http);
        /* A router sends its request before the handshake has ended on this side. */
        sigprocmask(SIG_BLOCK, &ending, NULL);
        signal(SIGTERM, stop_hearing);
    }
    bool is_open = !tls || server->is_stranger || tls_server_accept(tls, &http) == 0;
    sigprocmask(SIG_UNBLOCK, &ending, NULL);
    while (is_open && conversation >= 0 && http_next(&http)) {
        sigprocmask(SIG_BLOCK, &ending, NULL);
        /* The rest of its body might not be heard. */
        if (conversation < 0)
            break;
        (front ? front->dispatch : server_dispatch)(server, &http);
        sigprocmask(SIG_UNBLOCK, &ending, NULL);
    }
    tls_server_part(&http);
    http_close(&http);
}
