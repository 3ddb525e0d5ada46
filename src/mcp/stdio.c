/* The transport over standard input and output. It waits only in poll. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>

#include "base/file.h"
#include "base/text.h"
#include "mcp/job.h"
#include "mcp/protocol.h"

#define JOBS_MAX 64

/* A client that has left this much unread is not listened to. */
#define BACKLOG_MAX (16 * MIB)

struct conversation {
    struct family family;
    struct rpc_reader reader;
    struct buf output;
    size_t sent;
    struct job jobs[JOBS_MAX];
    size_t count;
    int signals;
    bool is_over; /* nothing more is read or written */
};

/* Takes `message`. */
static void send_message(struct conversation *talk, json_t *message)
{
    rpc_frame(message, &talk->output);
    json_decref(message);
}

static void cancel(struct conversation *talk, const json_t *id)
{
    AUTO_FREE char *wanted = rpc_id_key(id);

    for (struct job *job = talk->jobs; job < talk->jobs + talk->count; job++) {
        AUTO_FREE char *key = rpc_id_key(job->id);

        if (text_equal(key, wanted))
            job_cancel(job);
    }
}

static void take_request(struct conversation *talk, const struct rpc *request)
{
    struct error err;
    int status;
    json_t *response = protocol_answer(request, NULL, &status);

    if (response)
        send_message(talk, response);
    else if (talk->count == JOBS_MAX)
        send_message(talk,
                     rpc_error(request->id, RPC_INTERNAL_ERROR, "too many calls are under way"));
    else if (job_start(&talk->jobs[talk->count], &talk->family, request, &err) < 0)
        send_message(talk, rpc_error(request->id, RPC_INTERNAL_ERROR, err.text));
    else
        talk->count++;
}

static void take_input(struct conversation *talk)
{
    struct error err;
    char *line = NULL;
    size_t len = 0;

    rpc_fill(&talk->reader, STDIN_FILENO);
    for (int got; (got = rpc_next_line(&talk->reader, &line, &len, &err)) != 0;) {
        AUTO_RPC message = {0};

        if (got < 0 || rpc_parse(line, len, &message, &err) < 0)
            send_message(talk, rpc_error(message.id, err.code, err.text));
        else if (message.kind == RPC_REQUEST)
            take_request(talk, &message);
        else if (protocol_cancelled(&message))
            cancel(talk, protocol_cancelled(&message));
    }
}

static void end(struct conversation *talk)
{
    talk->is_over = true;
    for (size_t i = 0; i < talk->count; i++)
        job_cancel(&talk->jobs[i]);
}

/* No more than cannot block, since the descriptor's mode is shared with the client. */
static void give_output(struct conversation *talk, int events)
{
    ssize_t put = events == POLLOUT ? write(STDOUT_FILENO, talk->output.data + talk->sent,
                                            LESSER(talk->output.len - talk->sent, PIPE_BUF))
                                    : 0;

    if (put == 0 || (put < 0 && errno != EAGAIN))
        end(talk);
    talk->sent += (size_t)GREATER(put, 0);
    if (talk->sent == talk->output.len) {
        buf_free(&talk->output);
        talk->sent = 0;
    }
}

static void tend_jobs(struct conversation *talk, const struct pollfd *watched)
{
    for (size_t i = talk->count; i-- > 0;) {
        struct job *job = &talk->jobs[i];

        if (watched[i].revents && job_read(job)) {
            buf_add_text(&talk->output, buf_text(&job->response));
            job_free(job);
            *job = talk->jobs[--talk->count];
        } else if (clock_steady() >= job->beat_due) {
            job_beat(job, &talk->output);
        }
    }
}

/* Calls that came before the end of the input are still answered. A second signal waits for none.
 */
static void converse(struct conversation *talk)
{
    enum {
        INPUT,
        OUTPUT,
        SIGNALS,
        JOBS
    };

    while (talk->count > 0 || (!talk->is_over && (!talk->reader.ended || talk->output.len > 0))) {
        bool listens = !talk->is_over && !talk->reader.ended && talk->output.len < BACKLOG_MAX;
        struct pollfd watched[JOBS + JOBS_MAX] = {
            {listens ? STDIN_FILENO : -1, POLLIN, 0},
            {talk->is_over ? -1 : STDOUT_FILENO, talk->output.len > 0 ? POLLOUT : 0, 0},
            {talk->signals, POLLIN, 0}};
        struct signalfd_siginfo info;
        int64_t due = INT64_MAX;

        for (size_t i = 0; i < talk->count; i++) {
            watched[JOBS + i] = (struct pollfd){talk->jobs[i].channel, POLLIN, 0};
            due = LESSER(due, talk->jobs[i].beat_due);
        }
        poll(watched, JOBS + talk->count,
             talk->count ? (int)(GREATER(due - clock_steady(), 0) / NS_PER_MS + 1) : -1);
        if (watched[SIGNALS].revents && read(talk->signals, &info, sizeof(info)) > 0) {
            if (talk->is_over)
                return;
            end(talk);
            continue;
        }
        tend_jobs(talk, watched + JOBS);
        if (watched[OUTPUT].revents)
            give_output(talk, watched[OUTPUT].revents);
        if (watched[INPUT].revents && !talk->is_over)
            take_input(talk);
    }
}

int mcp_serve_stdio(const struct mcp_service *service, struct error *err)
{
    struct conversation talk = {.family = {service}};
    sigset_t ending;

    TRY(family_check_name(&talk.family, err));
    sigemptyset(&ending);
    for (const int *number = (int[]){SIGTERM, SIGINT, SIGHUP, 0}; *number; number++)
        sigaddset(&ending, *number);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    signal(SIGPIPE, SIG_IGN);
    if ((talk.signals = signalfd(-1, &ending, SFD_CLOEXEC)) < 0)
        return FAIL_ERRNO(err, "cannot catch signals");
    converse(&talk);
    while (talk.count > 0)
        job_free(&talk.jobs[--talk.count]);
    rpc_reader_free(&talk.reader);
    buf_free(&talk.output);
    fd_close(&talk.signals);
    return 0;
}
