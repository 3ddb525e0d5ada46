#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "envd/connect.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

static int report_health(struct request *request, struct error *err)
{
    (void)err;
    fields_set(&request->http->reply, "Cache-Control", "no-store");
    http_reply_json(request->http, 204, NULL);
    return 0;
}

static int report_variables(struct request *request, struct error *err)
{
    json_t *variables = json_object();

    (void)err;
    for (char **entry = environ; *entry; entry++) {
        AUTO_FREE char *name = text_slice(*entry, strcspn(*entry, "="));

        json_object_set_new(variables, name, json_report_text(getenv(name) ?: ""));
    }
    fields_set(&request->http->reply, "Cache-Control", "no-store");
    http_reply_json(request->http, 200, variables);
    return 0;
}

static const struct route {
    const char *method, *path;
    enum call_kind kind;
    envd_handler *handle;
} routes[] = {
    {"GET", "/health", CALL_PLAIN, report_health},
    {"GET", "/envs", CALL_PLAIN, report_variables},
    {"GET", "/metrics", CALL_PLAIN, metrics_report},
    {"GET", "/files", CALL_PLAIN, files_download},
    {"POST", "/files", CALL_PLAIN, files_upload},
    {"POST", PROCESS "Start", CALL_STREAMS_OUT, process_start_call},
    {"POST", PROCESS "Connect", CALL_STREAMS_OUT, process_connect_call},
    {"POST", PROCESS "List", CALL_UNARY, process_list_call},
    {"POST", PROCESS "Update", CALL_UNARY, process_update_call},
    {"POST", PROCESS "SendInput", CALL_UNARY, process_input_call},
    {"POST", PROCESS "StreamInput", CALL_STREAMS_IN, process_stream_input_call},
    {"POST", PROCESS "SendSignal", CALL_UNARY, process_signal_call},
    {"POST", PROCESS "CloseStdin", CALL_UNARY, process_close_call},
    {"POST", FILESYSTEM "Stat", CALL_UNARY, files_stat_call},
    {"POST", FILESYSTEM "MakeDir", CALL_UNARY, files_make_dir_call},
    {"POST", FILESYSTEM "Move", CALL_UNARY, files_move_call},
    {"POST", FILESYSTEM "ListDir", CALL_UNARY, files_list_call},
    {"POST", FILESYSTEM "Remove", CALL_UNARY, files_remove_call},
    {"POST", FILESYSTEM "WatchDir", CALL_STREAMS_OUT, watch_stream_call},
    {"POST", FILESYSTEM "CreateWatcher", CALL_UNARY, watch_create_call},
    {"POST", FILESYSTEM "GetWatcherEvents", CALL_UNARY, watch_events_call},
    {"POST", FILESYSTEM "RemoveWatcher", CALL_UNARY, watch_remove_call},
};

static const struct route *find_route(const struct http *http, struct error *err)
{
    const char *method = text_equal(http->method, "HEAD") ? "GET" : http->method;
    int status = 404;

    for (const struct route *route = routes; route < routes + COUNT(routes); route++) {
        if (!text_equal(http->path, route->path))
            continue;
        if (text_equal(method, route->method))
            return route;
        status = 405;
    }
    (void)HTTP_FAIL(err, status, "envd has no such %s", status == 404 ? "route" : "method there");
    return NULL;
}

static int identify(struct request *request, enum call_kind kind, struct error *err)
{
    const char *given = fields_get(&request->http->fields, "authorization");
    AUTO_FREE char *name = kind == CALL_PLAIN ? http_query(request->http, "username") : NULL;
    AUTO_BUF pair = {0};

    if (!name && given && text_starts(given, "Basic ") &&
        base64_decode(given + strlen("Basic "), &pair))
        name = text_slice(buf_text(&pair), strcspn(buf_text(&pair), ":"));
    return account_find(name, request->own_uid, &request->user, err);
}

static int identify_and_handle(struct request *request, struct error *err)
{
    const struct route *route = find_route(request->http, err);

    TRY(route ? identify(request, route->kind, err) : -1);
    return route->handle(request, err);
}

static void serve(struct request *request)
{
    struct error err;
    const struct route *route = find_route(request->http, &err);
    char rest[4096];

    if (route && route->kind != CALL_PLAIN) {
        connect_serve(request, route->kind, identify_and_handle);
    } else if (identify_and_handle(request, &err) < 0) {
        /* A client that is still sending would see a broken connection, and not the reason. */
        while (http_read(request->http, rest, sizeof(rest)) > 0)
            continue;
        http_reply_error(request->http, err.code >= 400 ? err.code : 500, err.text);
    }
}

int main(int argc, char **argv)
{
    struct http http;
    struct request request = {&http, argc > 1 ? (uid_t)strtoul(argv[1], NULL, 10) : getuid(),
                              .output = json_object()};

    signal(SIGPIPE, SIG_IGN);
    umask(022);
    http_open(&http, STDIN_FILENO);
    if (http_next(&http))
        serve(&request);
    json_release(&request.input);
    json_release(&request.output);
    account_free(&request.user);
    http_close(&http);
    return 0;
}
