#include "mcp/job.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/process.h"
#include "mcp/protocol.h"
#include "mcp/tools.h"

static void work(const struct family *family, const struct rpc *request, int channel)
{
    json_t *arguments = json_object_get(request->params, "arguments");
    int kept[] = {channel, family->service->state->dir};
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_BUF line = {0};

    /* Apart from the terminal's group, so that a Ctrl-C cuts no snapshot short. */
    setpgid(0, 0);
    prctl(PR_SET_NAME, "berm-tool", 0, 0, 0);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    fd_close_others(kept, COUNT(kept));
    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    AUTO_JSON *response =
        protocol_result(request, tools_call(family, rpc_text(request->params, "name"),
                                            json_is_object(arguments) ? arguments : NULL, channel));
    rpc_frame(response, &line);
    fd_write_all(channel, line.data, line.len);
}

int job_start(struct job *job, const struct family *family, const struct rpc *request,
              struct error *err)
{
    json_t *token = json_object_get(json_object_get(request->params, "_meta"), "progressToken");
    int ends[2];

    *job = (struct job){.channel = -1, .started = clock_steady()};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start the call");
    AUTO_FD near = ends[0];
    AUTO_FD far = ends[1];
    if ((job->pid = fork()) < 0)
        return FAIL_ERRNO(err, "cannot start the call");
    if (job->pid == 0) {
        work(family, request, far);
        _exit(0);
    }
    job->channel = fd_take(&near);
    job->id = json_incref(request->id);
    job->progress_token =
        json_is_string(token) || json_is_number(token) ? json_incref(token) : NULL;
    job->beat_due = job->started + JOB_BEAT;
    return 0;
}

bool job_read(struct job *job)
{
    struct buf *response = &job->response;
    size_t room = 64 * KIB;
    ssize_t got = read(job->channel, buf_reserve(response, room), room);

    buf_set_len(response, response->len + (size_t)GREATER(got, 0));
    if (got > 0 || (got < 0 && errno == EINTR))
        return false;
    fd_close(&job->channel);
    process_wait(job->pid);
    if (job->cancelled) {
        buf_free(response);
    } else if (response->len == 0 || response->data[response->len - 1] != '\n') {
        AUTO_JSON *failure = rpc_error(job->id, RPC_INTERNAL_ERROR, "the call's process died");

        buf_free(response);
        rpc_frame(failure, response);
    }
    return true;
}

void job_beat(struct job *job, struct buf *out)
{
    int64_t now = clock_steady();

    job->beat_due = now + JOB_BEAT;
    if (!job->progress_token || job->cancelled)
        return;
    AUTO_JSON *notice =
        rpc_request(NULL, "notifications/progress",
                    json_pack("{sOsI}", "progressToken", job->progress_token, "progress",
                              (json_int_t)((now - job->started) / NS_PER_SECOND)));
    rpc_frame(notice, out);
}

void job_cancel(struct job *job)
{
    job->cancelled = true;
    shutdown(job->channel, SHUT_WR);
}

void job_free(struct job *job)
{
    fd_close(&job->channel);
    json_release(&job->id);
    json_release(&job->progress_token);
    buf_free(&job->response);
}
