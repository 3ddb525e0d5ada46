/* However a stream is cut, it has the same messages, and each is one line that means the same
 * again. */
#include "rpc/rpc.h"

#include <string.h>

#include "base/text.h"
#include "fuzz.h"
#include "policy/tool.h"
#include "rpc/events.h"

static void try_rule(const struct rpc *message)
{
    AUTO(tool_rules_free) struct tool_rules rules = {0};
    struct tool_call call = {CALL_TOOL, message->method, message->params};
    const char *text = rpc_text(message->params, "rule");
    struct error err;

    if (!text || tool_rule_parse(text, APPEND(&rules.lists[RULING_ALLOW]), &err) < 0)
        return;
    bool allowed = decide_tool(&rules, &call).ruling == RULING_ALLOW;
    bool is_plain = !strstr(text, "!=");
    tool_rule_parse(text, APPEND(&rules.lists[RULING_DENY]), &err);
    /* What a rule would allow, the same rule denies. */
    struct decision decision = decide_tool(&rules, &call);
    REQUIRE(!allowed || !is_plain || decision.ruling == RULING_DENY);
}

static void take(char *text, size_t len, struct buf *seen)
{
    AUTO_RPC message = {0};
    AUTO_RPC again = {0};
    struct error err;

    if (rpc_parse(text, len, &message, &err) < 0)
        return;
    REQUIRE(!memchr(text, '\n', len) && !memchr(text, '\r', len));
    REQUIRE(rpc_parse(text, len, &again, &err) == 0 && json_equal(message.whole, again.whole));
    REQUIRE((message.kind == RPC_RESPONSE) == !message.method);
    rpc_frame(message.whole, seen);
    try_rule(&message);
}

static void take_event(struct buf *data, void *seen)
{
    take(data->data, data->len, seen);
}

static void read_in_steps(const char *data, size_t size, size_t step, struct buf *seen)
{
    AUTO(rpc_reader_free) struct rpc_reader reader = {0};
    AUTO(events_free) struct events events = {0};
    AUTO_BUF from_events = {0};
    struct error err;
    char *line;
    size_t len;

    for (size_t at = 0; at < size; at += step) {
        rpc_feed(&reader, data + at, LESSER(step, size - at));
        reader.ended = at + step >= size;
        while (rpc_next_line(&reader, &line, &len, &err) > 0)
            take(line, len, seen);
        REQUIRE(events_feed(&events, data + at, LESSER(step, size - at), take_event, &from_events));
    }
    buf_add(seen, from_events.data, from_events.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF whole = {0};
    AUTO_BUF cut = {0};

    read_in_steps((const char *)data, size, size, &whole);
    read_in_steps((const char *)data, size, 1 + size % 7, &cut);
    REQUIRE(buf_equal(&whole, &cut));
    return 0;
}
