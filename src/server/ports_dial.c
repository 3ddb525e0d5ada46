/* Every socket is made inside and handed out, so none of the host's enters a sandbox. */
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/control.h"
#include "sandbox/upkeep.h"
#include "server/moving.h"
#include "server/ports.h"
#include "server/tenancy.h"

#define INTERPRETER_START "/run/berm-interpreter/start"

/* The least time that one gets which traffic has woken. */
#define WOKEN_TIME (300 * NS_PER_SECOND)

static int revive(const struct server *server, const char *id, struct error *err)
{
    AUTO_LEASE_LOCK lock = lease_lock(server, id, true, err);
    AUTO_LEASE lease = {0};
    AUTO_TERMS terms = {0};

    TRY(lock);
    TRY(lease_read(server, id, &lease, err));
    TRY(moving_rouse(server, &lease, lock, err));
    if (lease.paused && !lease.auto_resume)
        return HTTP_FAIL(err, 502, "sandbox %s is paused", id);
    if (lease.paused)
        return moving_resume(server, &lease, lock, GREATER(lease.timeout, WOKEN_TIME), false, err);
    if (lease_is_dead(server, &lease))
        return HTTP_FAIL(err, 502, "The sandbox was not found");
    AUTO_FREE char *boot = upkeep_boot_id();
    if (text_equal(lease.boot, boot))
        return 0;
    TRY(terms_read(server, lease.key, &terms, err));
    TRY(tenancy_start(&terms, &lease, lock, err));
    tenancy_note_boot(&lease);
    return lease_save(server, &lease, false, err);
}

static int join(const struct server *server, const struct lease *lease, struct session *session,
                struct error *err)
{
    int64_t deadline = clock_steady() + CONTROL_ENDING_PATIENCE;
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_STRV variables = {0};
    const char *name;
    json_t *value;
    int joined;

    json_object_foreach (lease->env, name, value)
        strv_printf(&variables, "%s=%s", name, json_string_value(value));
    if (lease->paused)
        TRY(revive(server, lease->id, err));
    TRY(sandbox_open(server->state, lease->id, &sandbox, err));
    while ((joined = session_join(&sandbox, &variables, session, err)) == 0) {
        if (clock_steady() > deadline)
            return FAIL(err, "it neither takes commands nor ends");
        usleep(2000);
        TRY(revive(server, lease->id, err));
    }
    TRY(joined);
    if (!session->dir && sandbox.workspace)
        session->dir = text_copy(sandbox.workspace);
    return 0;
}

/*
 * Becomes a guest of its sandbox, with the lease's variables in `session->env`. It starts that if
 * a reboot has stopped it, and resumes it if it is paused and may be woken by traffic. Else it
 * fails with 502.
 */
static int visit(const struct server *server, const struct lease *lease, struct session *session,
                 struct error *err)
{
    if (join(server, lease, session, err) == 0)
        return 0;
    if (err->code >= 400) {
        err->code = 502;
        return -1;
    }
    /* The cause may name paths of the host. */
    server_log_error("unreachable", "sandbox", lease->id, err);
    return HTTP_FAIL(err, 502, "sandbox %s is not running", lease->id);
}

static int spawn(const struct session *session, struct spawn_request *request, const char *program,
                 struct message *started, struct error *err)
{
    AUTO_MESSAGE message = {0};

    strv_add(&request->argv, program);
    if (!request->dials)
        strv_add_words(&request->env, strv_words(&session->env));
    request->dir = text_copy("/");
    spawn_request_encode(request, &message);
    message.type = MSG_SPAWN_DETACHED;
    TRY(message_send(session->control, &message, err));
    return control_await(session->control, MSG_STARTED, HTTP_PATIENCE, started, err);
}

static int ask_for_socket(const struct session *session, struct spawn_request *request,
                          const char *program, struct error *err)
{
    AUTO_MESSAGE started = {0};
    struct stat st;

    TRY(spawn(session, request, program, &started, err));
    AUTO_FD fd = message_fd(&started);
    if (fd < 0 || fstat(fd, &st) < 0 || !S_ISSOCK(st.st_mode))
        return FAIL(err, "it gave no socket; an older berm may have started it");
    return fd_take(&fd);
}

static int dial(const struct session *session, uint16_t port, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;

    request.dials = port;
    return ask_for_socket(session, &request, PROTOCOL_DIAL, err);
}

static int start_interpreter(const struct session *session, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    TRY(spawn(session, &request, INTERPRETER_START, &message, err));
    return control_await(session->control, MSG_EXITED, HTTP_PATIENCE, &message, err);
}

/*
 * As E2B's, berm-envd is root. But where there is one id, root is a pretence that no child can
 * shed, so a command of the sandbox's own user must be started as that user.
 */
static bool starts_own_command(const struct http *http, const struct session *session)
{
    const char *given = fields_get(&http->fields, "authorization");
    AUTO_BUF name = {0};

    if (!text_equal(http->path, "/process.Process/Start"))
        return false;
    if (!given || !text_starts(given, "Basic ") || !base64_decode(given + strlen("Basic "), &name))
        return true;
    AUTO_FREE char *entry =
        text_format("USER=%.*s", (int)strcspn(buf_text(&name), ":"), buf_text(&name));
    return text_equal(entry, "USER=") ||
           (!text_equal(entry, "USER=root") && strv_has(&session->env, entry));
}

static int start_envd(const struct http *http, const struct session *session, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;

    request.converses = true;
    request.as_user = !starts_own_command(http, session);
    return ask_for_socket(session, &request, PROTOCOL_ENVD, err);
}

int ports_dial(const struct call *call, const struct lease *lease, uint16_t port, struct error *err)
{
    AUTO_SESSION session = SESSION_INIT;
    struct error cause;

    TRY(visit(call->server, lease, &session, err));
    int fd =
        port == PORT_ENVD ? start_envd(call->http, &session, &cause) : dial(&session, port, &cause);
    if (fd < 0 && port == PORT_INTERPRETER && start_interpreter(&session, &cause) == 0)
        fd = dial(&session, port, &cause);
    if (fd >= 0)
        return fd;
    if (port == PORT_ENVD)
        return HTTP_FAIL(err, 502, "cannot reach the sandbox: %.300s", cause.text);
    return HTTP_FAIL(err, 502, "The sandbox is running but port is not open");
}
