/* Every socket is made inside and handed out, so none of the host's enters a sandbox. */
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "server/ports.h"

#define INTERPRETER_START "/run/berm-interpreter/start"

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

    TRY(lease_join(call->server, lease, &session, err));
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
