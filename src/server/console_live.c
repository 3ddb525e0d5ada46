/* The routes that talk to supervisors: the list, approvals and kill. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/standing.h"
#include "server/console.h"
#include "server/lease.h"

/* So many supervisors are asked before any is waited for, and together they get this long. */
#define BATCH 32
#define BATCH_PATIENCE NS_PER_SECOND

#define ANSWER_SECONDS 60
#define COMMAND_SHOWN 400

struct inquiry {
    struct sandbox sandbox;
    json_t *entry; /* the list's */
    int channel;
};

static json_t *describe(const struct call *call, const struct sandbox *sandbox,
                        const struct lease *lease)
{
    bool counted = sandbox->standing != STANDING_UNSETTLED && sandbox->standing != STANDING_DAMAGED;
    AUTO_FREE char *command = strv_join(&sandbox->command, " ");
    AUTO_FREE char *shown = text_format("%.*s", COMMAND_SHOWN, lease->id ? "" : command);

    return json_pack("{sssssssosososososns[]}", "name", sandbox->name, "state",
                     lease->paused ? "paused" : sandbox_state_name(sandbox), "created",
                     units_iso_time(lease->id ? lease->started : sandbox->created).text, "tier",
                     json_report_text(sandbox->tier), "command", json_report_text(shown),
                     "template", json_report_text(lease->template), "workspace",
                     json_report_text(call->server->is_local ? sandbox->workspace : NULL), "files",
                     counted ? json_integer((json_int_t)sandbox->files) : json_null(), "use",
                     "approvals");
}

/* Unlike control_connect, it does not wait for a supervisor that has stopped accepting. */
static int ask_status(const struct sandbox *sandbox, bool measured)
{
    struct sockaddr_un address = {AF_UNIX};
    AUTO_FD channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_MESSAGE request = {.type = MSG_STATUS};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SANDBOX_CONTROL,
             fd_name(sandbox->dir).text);
    message_put_number(&request, measured);
    if (channel < 0 || connect(channel, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fcntl(channel, F_SETFL, 0) < 0 || message_send(channel, &request, &(struct error){0}) < 0)
        return -1;
    return fd_take(&channel);
}

static void take_status(const struct call *call, struct inquiry *inquiry, int64_t deadline)
{
    int64_t left = GREATER(deadline - clock_steady(), 0);
    AUTO_MESSAGE reply = {0};
    json_t *approval;
    size_t index;

    if (inquiry->channel < 0 ||
        poll(&(struct pollfd){inquiry->channel, POLLIN, 0}, 1, (int)(left / NS_PER_MS)) <= 0 ||
        control_await(inquiry->channel, MSG_DONE, 1, &reply, &(struct error){0}) < 0)
        return;
    AUTO_JSON *status = json_loads(message_text(&reply), 0, NULL);
    json_t *approvals = json_object_get(status, "approvals");
    /* The rest is what the sandbox asks for, which must be shown as it is. */
    json_array_foreach (approvals, index, approval) {
        console_conceal(call, &inquiry->sandbox, json_object_get(approval, "rule"));
        console_conceal(call, &inquiry->sandbox, json_object_get(approval, "remedy"));
    }
    json_array_extend(json_object_get(inquiry->entry, "approvals"), approvals);
    json_object_set_new(
        inquiry->entry, "use",
        json_pack("{sIsIsIsI}", "time", (json_int_t)(clock_wall() / NS_PER_MS), "cpu_time",
                  (json_int_t)(json_stored_number(status, "cpu_time") / NS_PER_MS), "memory",
                  (json_int_t)json_stored_number(status, "memory"), "processes",
                  (json_int_t)GREATER(json_stored_number(status, "processes"), 0)));
}

/* One that goes away meanwhile is left out. */
static void begin_inquiry(const struct call *call, const char *name, bool measured,
                          struct inquiry *inquiry, json_t *list)
{
    AUTO_LEASE lease = {0};
    struct error ignored;

    *inquiry = (struct inquiry){SANDBOX_INIT, NULL, -1};
    if ((!call->server->is_local && lease_open(call, name, &lease, &ignored) < 0) ||
        sandbox_open(call->server->state, name, &inquiry->sandbox, &ignored) < 0)
        return;
    inquiry->entry = describe(call, &inquiry->sandbox, &lease);
    if (json_array_append_new(list, inquiry->entry) == 0 && sandbox_is_running(&inquiry->sandbox))
        inquiry->channel = ask_status(&inquiry->sandbox, measured);
}

static json_t *survey(const struct call *call, bool measured)
{
    AUTO_FD dir = dir_open_beneath(call->server->state->dir, STATE_SANDBOXES);
    AUTO_FREE struct inquiry *batch = memory_zeroed(BATCH, sizeof(*batch));
    AUTO_STRV names = {0};
    json_t *list = json_array();

    if (call->server->is_local)
        dir_list(dir, SIZE_MAX, &names);
    else
        leases_list(call->server, call->key.id, &names);
    strv_sort(&names);
    for (size_t first = 0; first < names.count; first += BATCH) {
        size_t count = LESSER(names.count - first, BATCH);

        for (size_t i = 0; i < count; i++)
            begin_inquiry(call, names.items[first + i], measured, &batch[i], list);
        int64_t deadline = clock_steady() + BATCH_PATIENCE;
        for (size_t i = 0; i < count; i++) {
            take_status(call, &batch[i], deadline);
            fd_close(&batch[i].channel);
            sandbox_close(&batch[i].sandbox);
        }
    }
    return list;
}

int console_list(struct call *call, struct error *err)
{
    (void)err;
    return console_reply(call, 200, survey(call, true));
}

int console_approvals(struct call *call, struct error *err)
{
    AUTO_JSON *sandboxes = survey(call, false);
    json_t *all = json_array();
    json_t *entry;
    size_t index;

    (void)err;
    json_array_foreach (sandboxes, index, entry)
        json_array_extend(all, json_object_get(entry, "approvals"));
    return console_reply(call, 200, all);
}

/* Only the supervisor of the caller's sandbox hears the id, so it cannot answer for another. */
static int answer(struct call *call, enum approval_scope scope, struct error *err)
{
    const char *id = call->words.items[1];
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_MESSAGE request = {.type = MSG_ANSWER};
    AUTO_MESSAGE reply = {0};

    TRY(console_choose(call, &sandbox, err));
    if (!call->key.oversees)
        return HTTP_FAIL(err, 403, "this key may not answer approvals");
    if (scope == SCOPE_ALWAYS && !call->server->is_local)
        return HTTP_FAIL(err, 403, "a key cannot approve for a workspace, which others may share");
    if (!text_is_name(id, "", 32) || !sandbox_is_running(&sandbox))
        return HTTP_FAIL(err, 404, "nothing with that id waits for approval");
    AUTO_FD channel = control_connect(&sandbox, err);
    TRY(channel);
    message_put_text(&request, id);
    message_put_number(&request, scope);
    TRY(message_send(channel, &request, err));
    if (control_await(channel, MSG_DONE, ANSWER_SECONDS, &reply, err) == 0)
        return console_reply(call, 204, NULL);
    /* The supervisor starts only that refusal with the id. */
    return text_starts(err->text, id) || !sandbox_is_running(&sandbox)
               ? HTTP_FAIL(err, 404, "nothing with that id waits for approval")
               : console_refused(call, err);
}

int console_approve(struct call *call, struct error *err)
{
    static const char *const scopes[SCOPE_COUNT] = {
        [SCOPE_ONCE] = "once", [SCOPE_SANDBOX] = "sandbox", [SCOPE_ALWAYS] = "always"};
    AUTO_JSON *body = NULL;
    const char *asked = scopes[SCOPE_ONCE];

    TRY(http_read_object(call->http, KIB, &body, err));
    if (json_unpack(body, "{s?s!}", "scope", &asked) == 0)
        for (enum approval_scope scope = SCOPE_ONCE; scope < SCOPE_COUNT; scope++)
            if (text_equal(asked, scopes[scope]))
                return answer(call, scope, err);
    return HTTP_FAIL(err, 400, "the body may have only a scope: once, sandbox or always");
}

int console_deny(struct call *call, struct error *err)
{
    return answer(call, SCOPE_DENIED, err);
}

int console_kill(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(console_choose(call, &sandbox, err));
    if (!sandbox_is_running(&sandbox))
        return HTTP_FAIL(err, 409, "%s is not running", sandbox.name);
    TRY(console_report(call, WORDS("kill", sandbox.name, "--json"), NULL, err));
    return console_reply(call, 204, NULL);
}
