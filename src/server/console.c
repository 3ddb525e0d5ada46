/* The table of berm's own routes, the console's files, and what the routes share. */
#include "server/console.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "server/lease.h"
#include "server/terms.h"

#define ASSET_MAX MIB

/* Trusted Types without any policy: no string can become markup or code. */
#define CONTENT_POLICY                                                                             \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static void guard(struct http *http)
{
    static const char *const fields[][2] = {
        {"Content-Security-Policy", CONTENT_POLICY},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "no-referrer"},
        {"Cross-Origin-Opener-Policy", "same-origin"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Cache-Control", "no-store"},
    };

    for (size_t i = 0; i < COUNT(fields); i++)
        fields_set(&http->reply, fields[i][0], fields[i][1]);
}

int console_reply(struct call *call, int status, json_t *value)
{
    guard(call->http);
    http_reply_json(call->http, status, value);
    return 0;
}

void console_reply_text(struct call *call, const char *type, const struct buf *text)
{
    guard(call->http);
    http_reply(call->http, 200, type, buf_text(text), text->len);
}

int console_choose(const struct call *call, struct sandbox *sandbox, struct error *err)
{
    const char *name = call->words.items[0];
    AUTO_LEASE lease = {0};

    /* No such name starts with a dash, so berm cannot take it for a flag. */
    if (sandbox_check_name(name, err) < 0)
        return HTTP_FAIL(err, 404, "no sandbox can have that name");
    if (!call->server->is_local)
        TRY(lease_open(call, name, &lease, err));
    if (sandbox_open(call->server->state, name, sandbox, err) == 0)
        return 0;
    return err->code == ENOENT ? HTTP_FAIL(err, 404, "there is no sandbox named %s", name) : -1;
}

/* Keeps berm's last message, without the name of the program and the lines indented under it. */
static void trim_complaint(struct error *err)
{
    static const char prefix[] = "berm: ";
    AUTO_FREE char *whole = text_copy(err->text);
    char *indent = strstr(whole, "       ");
    const char *start = whole;

    if (indent)
        *indent = '\0';
    for (const char *next; (next = strstr(start, prefix));)
        start = next + strlen(prefix);
    error_set(err, 0, "%s", start);
}

int console_run(const struct call *call, const char *const *words, struct buf *output,
                struct error *err)
{
    const struct server *server = call->server;
    AUTO_STRV argv = {0};

    strv_add(&argv, server->berm);
    strv_add_words(&argv, words);
    struct program berm = {strv_words(&argv), .dir = "/", .output_max = SERVER_REPORT_MAX};
    int status = server->is_local ? process_capture(berm, NULL, output, err)
                                  : terms_capture(server, call->key.id, words, output, err);
    if (status < 0 && err->code == EFBIG)
        return HTTP_FAIL(err, 422, "the answer would be larger than %s; use `berm %s` on the host",
                         units_format(UNIT_BYTES, SERVER_REPORT_MAX).text, words[0]);
    if (status > 0)
        trim_complaint(err);
    return status;
}

int console_refused(const struct call *call, struct error *err)
{
    err->code = call->server->is_local ? 409 : 0;
    return -1;
}

int console_report(const struct call *call, const char *const *words, json_t **report,
                   struct error *err)
{
    AUTO_BUF output = {0};
    int status = console_run(call, words, &output, err);

    TRY(status);
    if (status > 0)
        return console_refused(call, err);
    if (report && !(*report = json_loadb(buf_text(&output), output.len, 0, NULL)))
        return FAIL(err, "`berm %s` gave no report", words[0]);
    return 0;
}

static void conceal_path(json_t *string, const char *path, const char *instead)
{
    const char *text = json_string_value(string);
    AUTO_BUF out = {0};

    if (!path || strlen(path) < 2 || !strstr(text, path))
        return;
    for (const char *found; (found = strstr(text, path)); text = found + strlen(path))
        buf_printf(&out, "%.*s%s", (int)(found - text), text, instead);
    buf_add_text(&out, text);
    json_string_set(string, buf_text(&out));
}

void console_conceal(const struct call *call, const struct sandbox *sandbox, json_t *value)
{
    const struct state *state = call->server->state;
    const char *key;
    json_t *member;
    size_t index;

    if (call->server->is_local)
        return;
    json_array_foreach (value, index, member)
        console_conceal(call, sandbox, member);
    json_object_foreach (value, key, member)
        console_conceal(call, sandbox, member);
    if (!json_is_string(value))
        return;
    /* One may lie in the next. */
    conceal_path(value, sandbox->workspace, "<workspace>");
    conceal_path(value, state->path, "<state>");
    conceal_path(value, state->named_path, "<state>");
    conceal_path(value, state->config_dir, "<settings>");
    conceal_path(value, state->home, "<home>");
}

int console_number(const struct call *call, const char *name, uint64_t least, uint64_t most,
                   uint64_t *value, struct error *err)
{
    AUTO_FREE char *text = http_query(call->http, name);

    if (!text)
        return 0;
    *value = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || *value < least || *value > most)
        return HTTP_FAIL(err, 400, "%s must be a number from %llu to %llu", name,
                         (unsigned long long)least, (unsigned long long)most);
    return 0;
}

bool console_may_apply(const struct call *call)
{
    return call->key.oversees && (call->server->is_local || call->key.workspace);
}

static int give_caller(struct call *call, struct error *err)
{
    (void)err;
    return console_reply(call, 200,
                         json_pack("{sssbsosbsb}", "version", BERM_VERSION, "local",
                                   call->server->is_local, "label",
                                   json_report_text(call->key.label), "may_answer",
                                   call->key.oversees, "may_apply", console_may_apply(call)));
}

static int send_file(struct call *call, const char *name, struct error *err)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"}, {".js", "text/javascript; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},   {".svg", "image/svg+xml"},
        {".yaml", "application/yaml"},
    };
    AUTO_FREE char *path = NULL;
    AUTO_BUF content = {0};
    const char *type = NULL;

    for (size_t i = 0; i < COUNT(types); i++)
        type = text_ends(name, types[i][0]) ? types[i][1] : type;
    if (!type || !text_is_name(name, "-.", 64))
        return HTTP_FAIL(err, 404, "the console has no such file");
    TRY(process_find_helper("console", &path, err));
    AUTO_FD dir = dir_open(path);
    if (dir < 0 || file_read(dir, name, ASSET_MAX, &content) < 0)
        return errno == ENOENT ? HTTP_FAIL(err, 404, "the console has no such file")
                               : FAIL_ERRNO(err, "cannot read %s/%s", path, name);
    console_reply_text(call, type, &content);
    return 0;
}

static int give_page(struct call *call, struct error *err)
{
    return send_file(call, "index.html", err);
}

static int give_asset(struct call *call, struct error *err)
{
    return send_file(call, call->words.items[0], err);
}

static int give_description(struct call *call, struct error *err)
{
    return send_file(call, "openapi.yaml", err);
}

const struct route console_routes[] = {
    {"GET", "/", give_page, true},
    {"GET", "/console/*", give_asset, true},
    {"GET", "/berm/v1/openapi.yaml", give_description, true},
    {"GET", "/berm/v1/caller", give_caller},
    {"GET", "/berm/v1/sandboxes", console_list},
    {"GET", "/berm/v1/sandboxes/*/diff", console_diff},
    {"GET", "/berm/v1/sandboxes/*/patch", console_patch},
    {"GET", "/berm/v1/sandboxes/*/log", console_log},
    {"POST", "/berm/v1/sandboxes/*/apply", console_apply},
    {"POST", "/berm/v1/sandboxes/*/discard", console_discard},
    {"POST", "/berm/v1/sandboxes/*/kill", console_kill},
    {"POST", "/berm/v1/sandboxes/*/approvals/*/approve", console_approve},
    {"POST", "/berm/v1/sandboxes/*/approvals/*/deny", console_deny},
    {"GET", "/berm/v1/approvals", console_approvals},
    {"GET", "/berm/v1/databases", console_databases},
    {0},
};
