#include "rpc/rpc.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define READ_SIZE (64 * KIB)
#define VALUE_WEIGHT 128

static void drop_used(struct rpc_reader *reader)
{
    if (reader->start == 0)
        return;
    memmove(reader->input.data, reader->input.data + reader->start,
            reader->input.len - reader->start);
    buf_set_len(&reader->input, reader->input.len - reader->start);
    reader->searched -= reader->start;
    reader->start = 0;
}

void rpc_fill(struct rpc_reader *reader, int fd)
{
    drop_used(reader);
    ssize_t got = read(fd, buf_reserve(&reader->input, READ_SIZE), READ_SIZE);

    reader->ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    buf_set_len(&reader->input, reader->input.len + (size_t)GREATER(got, 0));
}

void rpc_feed(struct rpc_reader *reader, const void *bytes, size_t len)
{
    drop_used(reader);
    buf_add(&reader->input, bytes, len);
}

int rpc_next_line(struct rpc_reader *reader, char **line, size_t *len, struct error *err)
{
    struct buf *input = &reader->input;

    while (reader->start < input->len) {
        char *newline = memchr(input->data + reader->searched, '\n', input->len - reader->searched);
        size_t end = newline ? (size_t)(newline - input->data) : input->len;
        bool skipped = reader->skipping;

        *line = input->data + reader->start;
        *len = end - reader->start;
        reader->searched = end + (newline != NULL);
        if (!newline && !reader->ended && !skipped && *len <= RPC_MESSAGE_MAX)
            return 0;
        reader->start = reader->searched;
        reader->skipping = !newline;
        input->data[end] = '\0';
        if (!skipped && *len > RPC_MESSAGE_MAX)
            return RPC_FAIL(err, RPC_INVALID_REQUEST, "a message is larger than %s",
                            units_format(UNIT_BYTES, RPC_MESSAGE_MAX).text);
        if (!skipped && strspn(*line, " \t\r") < *len)
            return 1;
    }
    return 0;
}

void rpc_reader_free(struct rpc_reader *reader)
{
    buf_free(&reader->input);
    *reader = (struct rpc_reader){0};
}

/* Whether `at` is \uDXYZ, with one of `digits` for X. */
static bool is_surrogate(const char *at, const char *end, const char *digits)
{
    return end - at >= 6 && at[0] == '\\' && at[1] == 'u' && (at[2] | 0x20) == 'd' && at[3] &&
           strchr(digits, at[3]) && memchr(at + 4, '"', 2) == NULL;
}

/* JavaScript writes half a pair when it cuts a string short, and jansson refuses that. */
static void mend_surrogates(char *text, size_t len)
{
    static const char high[] = "89abAB";
    static const char low[] = "cdefCDEF";
    static const char replacement[4] = {'f', 'f', 'f', 'd'};
    const char *end = text + len;

    for (char *at = text; at < end && (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        if (is_surrogate(at, end, high) && is_surrogate(at + 6, end, low))
            at += 10;
        else if (is_surrogate(at, end, high) || is_surrogate(at, end, low))
            memcpy(at + 2, replacement, sizeof(replacement));
    }
}

static json_t *load(char *text, size_t len, json_error_t *problem)
{
    const size_t flags = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY;

    if (len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        memset(text, ' ', 3);
    mend_surrogates(text, len);
    json_t *whole = json_loadb(text, len, flags, problem);
    if (!whole && json_error_code(problem) == json_error_numeric_overflow)
        whole = json_loadb(text, len, flags | JSON_DECODE_INT_AS_REAL, problem);
    /* Python's readers end a line at a bare CR, and would find a second message there. */
    for (size_t i = 0; whole && i < len; i++)
        if (text[i] == '\r' || text[i] == '\n')
            text[i] = ' ';
    return whole;
}

const char *rpc_text(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    const char *text = json_string_value(value);

    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static const char *find_fault(struct rpc *message)
{
    const json_t *whole = message->whole;
    const json_t *id = json_object_get(whole, "id");
    const json_t *params = json_object_get(whole, "params");
    const json_t *outcome = message->result ? message->result : message->error;
    int members = 2 + (id != NULL) + (params && message->kind != RPC_RESPONSE);

    if (!json_is_object(whole))
        return json_is_array(whole) ? "MCP has no batches" : "a message is an object";
    if (!text_equal(rpc_text(whole, "jsonrpc"), "2.0"))
        return "\"jsonrpc\" must be \"2.0\"";
    if (message->kind == RPC_RESPONSE && !json_is_object(outcome))
        return "it has no method, and no result or error that is an object";
    if (json_object_size(whole) != (size_t)members)
        return "it has a member that does not belong in it";
    if (message->kind == RPC_RESPONSE)
        return message->id || (message->error && (!id || json_is_null(id)))
                   ? NULL
                   : "a response needs the id of its request";
    if (!message->method || strlen(message->method) > RPC_NAME_MAX)
        return "a method is a short string";
    if (id && !message->id)
        return "an id is a number or a short string";
    return params && !message->params && !json_is_null(params) ? "\"params\" is an object" : NULL;
}

/* Near enough, and without parsing. */
static size_t count_values(const char *text, size_t len)
{
    bool quoted = false;
    size_t count = 1;

    for (size_t i = 0; i < len; i++) {
        if (text[i] == '\\')
            i++;
        else if (text[i] == '"')
            quoted = !quoted;
        else if (!quoted)
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return count;
}

int rpc_parse(char *text, size_t len, struct rpc *message, struct error *err)
{
    json_error_t problem;
    size_t values = len <= RPC_MESSAGE_MAX ? count_values(text, len) : SIZE_MAX;
    json_t *whole = values <= RPC_VALUES_MAX ? load(text, len, &problem) : NULL;
    json_t *id = json_object_get(whole, "id");
    json_t *params = json_object_get(whole, "params");
    bool is_id =
        json_is_number(id) || (rpc_text(whole, "id") && json_string_length(id) <= RPC_NAME_MAX);

    *message = (struct rpc){
        .whole = whole,
        .kind = !json_object_get(whole, "method") ? RPC_RESPONSE
                : id                              ? RPC_REQUEST
                                                  : RPC_NOTIFICATION,
        .id = is_id ? id : NULL,
        .method = rpc_text(whole, "method"),
        .params = json_is_object(params) ? params : NULL,
        .result = json_object_get(whole, "result"),
        .error = json_object_get(whole, "error"),
        .weight = whole ? len + values * VALUE_WEIGHT : 0,
    };
    if (values > RPC_VALUES_MAX)
        return RPC_FAIL(err, RPC_INVALID_REQUEST, "a message is too large, or has over %d values",
                        RPC_VALUES_MAX);
    if (!whole)
        return RPC_FAIL(err, RPC_PARSE_ERROR, "this is not JSON: %s", problem.text);
    const char *fault = find_fault(message);
    return fault ? RPC_FAIL(err, RPC_INVALID_REQUEST, "this is not JSON-RPC: %s", fault) : 0;
}

void rpc_free(struct rpc *message)
{
    json_decref(message->whole);
    *message = (struct rpc){0};
}

char *rpc_id_key(const json_t *id)
{
    return json_is_string(id) ? text_format("s%s", json_string_value(id))
                              : text_format("n%.17g", json_number_value(id) + 0.0);
}

json_t *rpc_request(json_t *id, const char *method, json_t *params)
{
    return json_pack("{sssO*ssso*}", "jsonrpc", "2.0", "id", id, "method", method, "params",
                     params);
}

json_t *rpc_result(json_t *id, json_t *result)
{
    return json_pack("{sssO?so}", "jsonrpc", "2.0", "id", id, "result", result);
}

json_t *rpc_error(json_t *id, int code, const char *text)
{
    return json_pack("{sssO?s{siso}}", "jsonrpc", "2.0", "id", id, "error", "code", code, "message",
                     json_report_text(text));
}

static int add_dumped(const char *bytes, size_t len, void *out)
{
    buf_add(out, bytes, len);
    return 0;
}

void rpc_frame(const json_t *message, struct buf *out)
{
    json_dump_callback(message, add_dumped, out, JSON_COMPACT);
    buf_add_char(out, '\n');
}
