/* Has code scanned on its way into a sandbox, where the key's policy sets scan.gate. */
#include <endian.h>
#include <string.h>

#include "base/text.h"
#include "sandbox/screening.h"
#include "server/ports.h"
#include "server/terms.h"

/* Connect puts a byte of flags and a length before each message. */
#define ENVELOPE_SIZE 5
#define ENVELOPE_END 2

static void add_string(struct buf *code, const json_t *string, char after)
{
    buf_add(code, json_string_value(string) ?: "", json_string_length(string));
    buf_add_char(code, after);
}

/* What the reader inside could take in another way is refused. */
static int find_code(const struct buf *body, bool is_command, struct buf *code, struct error *err)
{
    size_t skipped = is_command ? ENVELOPE_SIZE : 0;
    AUTO_JSON *message = body->len > skipped
                             ? json_loadb(body->data + skipped, body->len - skipped,
                                          JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL)
                             : NULL;
    const json_t *process = json_object_get(message, "process");
    size_t index;
    json_t *word;

    if (!json_is_object(message))
        return HTTP_FAIL(err, 400, "scan.gate is on, and the body is not one plain JSON object");
    add_string(
        code, is_command ? json_object_get(process, "cmd") : json_object_get(message, "code"), ' ');
    json_array_foreach (is_command ? json_object_get(process, "args") : NULL, index, word)
        add_string(code, word, ' ');
    return code->len <= SCAN_FILE_MAX ? 0 : HTTP_FAIL(err, 413, "the code is too large to scan");
}

/* A client of Connect looks for a stream's error in its last message. */
static void refuse_command(struct http *http, const char *why)
{
    AUTO_JSON *end = json_pack("{s{ssso}}", "error", "code", "permission_denied", "message",
                               json_report_text(why));
    AUTO_FREE char *text = json_dumps(end, JSON_COMPACT);
    uint32_t len = htobe32((uint32_t)strlen(text ?: ""));
    AUTO_BUF reply = {0};

    buf_add_char(&reply, ENVELOPE_END);
    buf_add(&reply, &len, sizeof(len));
    buf_add_text(&reply, text ?: "");
    http_reply(http, 200, "application/connect+json", reply.data, reply.len);
}

int ports_screen(const struct call *call, const struct lease *lease, uint16_t port,
                 struct buf *body, struct error *err)
{
    const struct state *state = call->server->state;
    struct http *http = call->http;
    bool is_command = port == PORT_ENVD && text_equal(http->path, "/process.Process/Start");
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_TERMS terms = {0};
    AUTO_BUF code = {0};
    struct error unopened;

    /* The interpreter knows its route by several spellings, so each body for it is read. */
    if (!is_command && (port != PORT_INTERPRETER || http->upgrades))
        return 0;
    TRY(terms_read(call->server, lease->key, &terms, err));
    if (!screening_is_on(&terms.project.policy))
        return 0;
    TRY(http_read_all(http, SCAN_FILE_MAX, body, err));
    if (body->len == 0)
        return 0;
    TRY(find_code(body, is_command, &code, err));
    if (code.len <= 1 ||
        screening_check_code(state, &terms.project.policy, is_command ? "command" : "code",
                             code.data, code.len, err) == 0)
        return 0;
    if (err->code != SCREENING_REFUSED)
        return -1;
    if (sandbox_open(state, lease->id, &sandbox, &unopened) == 0)
        screening_record(&sandbox, err);
    err->code = 403;
    if (!is_command)
        return -1;
    refuse_command(http, err->text);
    return 0;
}
