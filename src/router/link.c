/* Connections to workers, and requests whose answers are read whole. */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "http/socket.h"
#include "router/router.h"

#define CONNECT_PATIENCE (ASK_BRIEF * NS_PER_SECOND)
#define IDLE_MAX ((HTTP_IDLE_SECONDS - 5) * NS_PER_SECOND)
#define PIECE (64 * KIB)

/* So many are asked at once, which bounds the descriptors. */
#define BATCH 64

void link_close(struct link *link)
{
    int saved = errno;

    if (link->worker) {
        tls_server_part(&link->wire);
        fd_close(&link->wire.fd);
    }
    link->worker = NULL;
    errno = saved;
}

static int dial(const struct router *router, struct link *link)
{
    int64_t deadline = clock_steady() + CONNECT_PATIENCE;
    union socket_address to;
    socklen_t len = address_to_socket(link->endpoint.address, link->endpoint.port, &to);
    int fd = link->wire.fd =
        socket(to.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int problem = 0;

    TRY(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    if (connect(fd, &to.any, len) < 0 && errno != EINPROGRESS)
        return -1;
    TRY(http_await(&link->wire, POLLOUT, deadline));
    TRY(getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof(problem)}));
    errno = problem;
    return problem ? -1 : tls_cluster_connect(router->tls, &link->wire, deadline);
}

/* A worker says nothing unasked, so one that can be read has closed. */
static bool is_sound(const struct link *link)
{
    return clock_steady() < link->used + IDLE_MAX &&
           link->endpoint.port == link->worker->endpoint.port &&
           address_equal(link->endpoint.address, link->worker->endpoint.address) &&
           poll(&(struct pollfd){link->wire.fd, POLLIN, 0}, 1, 0) == 0;
}

int link_open(struct router *router, struct worker *worker, struct link *link)
{
    for (struct link *idle = router->idle; idle < router->idle + LINKS_KEPT; idle++) {
        if (!idle->worker || idle->worker != worker)
            continue;
        if (is_sound(idle)) {
            *link = *idle;
            idle->worker = NULL;
            return 0;
        }
        link_close(idle);
    }
    *link = (struct link){worker, worker->endpoint, {.fd = -1}};
    if (dial(router, link) == 0)
        return 0;
    link_close(link);
    return -1;
}

void link_keep(struct router *router, struct link *link)
{
    struct link *oldest = router->idle;

    for (struct link *idle = router->idle; idle < router->idle + LINKS_KEPT; idle++)
        if (!idle->worker || (oldest->worker && idle->used < oldest->used))
            oldest = idle;
    link_close(oldest);
    *oldest = *link;
    oldest->used = clock_steady();
    link->worker = NULL;
}

static int hear(struct link *link, struct reply *reply, int64_t deadline)
{
    char piece[PIECE];

    while (!reply->complete) {
        ssize_t got = http_pull(&link->wire, piece, sizeof(piece));

        if (got < 0 && errno == EAGAIN) {
            int64_t soon = clock_steady() + NS_PER_SECOND;

            if (http_await(&link->wire, POLLIN, LESSER(deadline, soon)) < 0 &&
                (clock_steady() >= deadline || (link->worker->tag && worker_is_lost(link->worker))))
                return -1;
        } else if (got <= 0 || !reply_feed(reply, piece, (size_t)got) ||
                   reply->body.len > SERVER_REPORT_MAX) {
            errno = got > 0 ? EBADMSG : ECONNRESET;
            return -1;
        }
    }
    return 0;
}

static void ask_batch(struct router *router, const struct buf *request, int seconds,
                      struct answer *answers, size_t count)
{
    AUTO_FREE struct link *links = memory_zeroed(count, sizeof(*links));

    for (size_t i = 0; i < count; i++) {
        reply_open(&answers[i].reply, false);
        if (link_open(router, answers[i].worker, &links[i]) < 0 ||
            http_send(&links[i].wire, request->data, request->len) < 0) {
            answers[i].problem = errno;
            link_close(&links[i]);
        }
    }
    int64_t deadline = clock_steady() + seconds * NS_PER_SECOND;
    for (size_t i = 0; i < count; i++) {
        struct reply *reply = &answers[i].reply;

        if (links[i].worker && hear(&links[i], reply, deadline) < 0) {
            answers[i].problem = errno;
            reply->status = 0;
        }
        if (reply->status && !fields_have_token(&reply->fields, "connection", "close"))
            link_keep(router, &links[i]);
        link_close(&links[i]);
    }
}

void links_ask(struct router *router, const struct crew *crew, const struct buf *request,
               int seconds, struct answers *answers)
{
    answers_free(answers);
    *answers =
        (struct answers){memory_zeroed(crew->count + 1, sizeof(*answers->items)), crew->count};
    for (size_t i = 0; i < crew->count; i++)
        answers->items[i].worker = crew->items[i];
    for (size_t first = 0; first < crew->count; first += BATCH)
        ask_batch(router, request, seconds, answers->items + first,
                  LESSER(crew->count - first, BATCH));
}

struct answer *link_ask(struct router *router, struct worker *worker, const struct buf *request,
                        int seconds, struct answers *answers)
{
    links_ask(router, &(struct crew){&worker, 1}, request, seconds, answers);
    return answers->items;
}

void link_compose(const char *ask, const char *id, const struct http *like, struct buf *request)
{
    AUTO(fields_free) struct fields fields = {0};
    bool is_like = like && !text_equal(like->method, "HEAD");

    fields_set(&fields, "Host", "worker");
    fields_set(&fields, WORKER_ASK, ask);
    if (id)
        fields_set(&fields, WORKER_SANDBOX, id);
    relay_write_head(is_like ? like->method : "GET", like ? like->target : "/", &fields, request);
}

const char *answer_refusal(const struct answer *answer)
{
    return answer->reply.status ? fields_get(&answer->reply.fields, WORKER_REFUSAL) : NULL;
}

bool answer_counts(const struct answer *answer)
{
    return answer->reply.status && !answer_refusal(answer);
}

json_t *answer_json(const struct answer *answer)
{
    return json_loadb(buf_text(&answer->reply.body), answer->reply.body.len, JSON_ALLOW_NUL, NULL);
}

void answers_free(struct answers *answers)
{
    FOR_EACH (answer, answers)
        reply_free(&answer->reply);
    free(answers->items);
    *answers = (struct answers){0};
}
