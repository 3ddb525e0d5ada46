/* What becomes of each message: passed on, held for a verdict, or refused. */
#include <stdlib.h>
#include <string.h>

#include "base/say.h"
#include "base/text.h"
#include "guard/guard.h"

#define LOGGED_MAX (4 * KIB) /* of a call's arguments */
#define SHOWN_MAX (64 * KIB) /* of those that a person is asked about */
#define PAGES_MAX 100

#define OWN_ID "berm-listing"
#define REVISION_KEY "io.modelcontextprotocol/protocolVersion"

/* In `open`, in place of a method. */
#define OWN_LISTING "berm/listing"
#define NEXT_PAGE "berm/page"

/* These only set a connection up, or list. They pass unrecorded, unless a rule stops them. */
static const char *const plumbing[] = {"initialize",
                                       "server/discover",
                                       "ping",
                                       "tools/list",
                                       "prompts/list",
                                       "resources/list",
                                       "resources/templates/list",
                                       "logging/setLevel",
                                       "subscriptions/listen",
                                       "resources/unsubscribe",
                                       "tasks/get",
                                       "tasks/list",
                                       "tasks/result",
                                       "tasks/cancel",
                                       NULL};

static const char *const known[] = {"resources/read",         "resources/subscribe", "prompts/get",
                                    "completion/complete",    "tasks/update",        "roots/list",
                                    "sampling/createMessage", "elicitation/create",  NULL};

bool guard_has_twin(json_t *object, const char *key)
{
    const char *other;
    json_t *value;

    json_object_foreach (object, other, value)
        if (text_equal_folded(other, key) && !text_equal(other, key))
            return true;
    return false;
}

void held_free(struct held *held)
{
    rpc_free(&held->message);
    buf_free(&held->text);
}

static struct held take_held(struct guard *guard, struct held *held)
{
    struct held taken = *held;
    struct held *end = guard->held.items + --guard->held.count;

    guard->held_weight -= taken.message.weight;
    memmove(held, held + 1, (size_t)(end - held) * sizeof(*held));
    return taken;
}

static void hold(struct guard *guard, uint32_t ticket, struct side *from, struct rpc *message,
                 const char *text, size_t len)
{
    struct held *held = APPEND(&guard->held);

    *held = (struct held){ticket, from, *message};
    guard->held_weight += message->weight;
    buf_add(&held->text, text, len);
    *message = (struct rpc){0};
}

static void close_request(struct guard *guard, const json_t *id)
{
    AUTO_FREE char *key = rpc_id_key(id);

    json_object_del(guard->open, key);
}

/* A tool's refusal is a result, so that the model reads it. */
static void refuse(struct guard *guard, struct side *from, const struct rpc *message,
                   const char *why)
{
    AUTO_FREE char *text = text_format("berm refused this: %s", why);
    bool is_modern = json_object_get(json_object_get(message->params, "_meta"), REVISION_KEY);

    if (!message->id)
        return;
    if (from == &guard->client)
        close_request(guard, message->id);
    if (from == &guard->client && text_equal(message->method, "tools/call"))
        side_send(from,
                  rpc_result(message->id, json_pack("{s[{ssso}]sbss*}", "content", "type", "text",
                                                    "text", json_report_text(text), "isError", true,
                                                    "resultType", is_modern ? "complete" : NULL)));
    else
        side_send(message->kind == RPC_RESPONSE ? &guard->client : from,
                  rpc_error(message->id, RPC_INVALID_REQUEST, text));
}

static json_t *start_of(const char *text, size_t len)
{
    AUTO_FREE char *start = text_slice(text, strnlen(text, len));

    return json_report_text(start);
}

static json_t *describe(const struct guard *guard, const struct tool_call *call,
                        const struct decision *decision)
{
    AUTO_FREE char *dumped =
        call->arguments ? json_dumps(call->arguments, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    AUTO_FREE char *action = text_format("%s: %.*s", guard->server->name, RPC_NAME_MAX, call->name);
    const char *text = dumped ? dumped : "{}";
    size_t len = strlen(text);
    json_t *event =
        json_pack("{sssssosososssoso*}", "event", "tool", "server", guard->server->name,
                  call->kind == CALL_TOOL ? "tool" : "method", start_of(call->name, RPC_NAME_MAX),
                  "action", json_report_text(action), "arguments", start_of(text, LOGGED_MAX),
                  "decision", ruling_name(decision->ruling), "rule",
                  json_report_text(decision->rule), "cut", len > LOGGED_MAX ? json_true() : NULL);

    if (decision->ruling == RULING_ASK)
        json_object_update_new(event, json_pack("{sosbsI}", "body", start_of(text, SHOWN_MAX),
                                                "body_is_whole", len <= SHOWN_MAX, "length",
                                                (json_int_t)len));
    return event;
}

/* Nothing goes on before the supervisor has it in the log. */
static void carry_out(struct guard *guard, struct side *from, struct rpc *message, const char *text,
                      size_t len, const struct tool_call *call, struct decision decision)
{
    bool is_heavy = guard->held_weight + message->weight >= GUARD_HELD_WEIGHT;

    /* The client is not read while so much waits, but the server must be. A person takes long. */
    if ((from != &guard->client && (is_heavy || guard->held.count >= GUARD_HELD_MAX)) ||
        (is_heavy && decision.ruling == RULING_ASK))
        decision = decision_deny("too many messages are waiting already");
    ledger_charge(&guard->ledger, &guard->rules, call, &decision);
    json_t *event = describe(guard, call, &decision);
    if (decision.ruling == RULING_DENY) {
        guard_note(guard, 0, event);
        refuse(guard, from, message, decision.rule);
        return;
    }
    if (call->kind == CALL_TOOL && offers_note_use(guard, call->name))
        json_object_set_new(event, "first", json_true());
    guard->last_ticket = guard->last_ticket % UINT32_MAX + 1;
    guard_note(guard, guard->last_ticket, event);
    hold(guard, guard->last_ticket, from, message, text, len);
}

void calls_take_verdict(struct guard *guard, uint32_t ticket, const char *refusal)
{
    FOR_EACH (waiting, &guard->held) {
        if (waiting->ticket != ticket)
            continue;
        AUTO(held_free) struct held held = take_held(guard, waiting);
        bool is_call = held.from == &guard->client && text_equal(held.message.method, "tools/call");
        const json_t *offer =
            is_call ? json_object_get(guard->offered, rpc_text(held.message.params, "name")) : NULL;

        /* It may have changed while a person was thinking. */
        if (*refusal || json_is_string(offer))
            refuse(guard, held.from, &held.message, *refusal ? refusal : json_string_value(offer));
        else
            side_pass(held.from == &guard->client ? &guard->inner : &guard->client, held.text.data,
                      held.text.len);
        return;
    }
}

static struct tool_call call_of_method(const char *method, json_t *params)
{
    return (struct tool_call){words_have(known, method) ? CALL_KNOWN_METHOD : CALL_OTHER_METHOD,
                              method, params};
}

static void judge_method(struct guard *guard, struct side *from, struct rpc *message,
                         const char *text, size_t len)
{
    struct tool_call call = call_of_method(message->method, message->params);
    bool is_plumbing = message->kind == RPC_REQUEST
                           ? words_have(plumbing, message->method)
                           : text_starts(message->method, "notifications/");

    call.kind = is_plumbing ? CALL_KNOWN_METHOD : call.kind;
    struct decision decision = decide_tool(&guard->rules, &call);
    if (is_plumbing && decision.ruling == RULING_ALLOW)
        side_pass(from == &guard->client ? &guard->inner : &guard->client, text, len);
    else
        carry_out(guard, from, message, text, len, &call, decision);
}

/* The newer revision has no handshake, so this says of itself what the call that waits did. */
static void ask_for_listing(struct guard *guard, const struct rpc *call, json_t *cursor)
{
    json_t *meta = json_deep_copy(json_object_get(call->params, "_meta"));
    AUTO_JSON *id = json_string(OWN_ID);
    AUTO_FREE char *key = rpc_id_key(id);

    json_object_del(meta, "progressToken");
    guard->pages++;
    json_object_set_new(guard->open, key, json_string(OWN_LISTING));
    side_send(&guard->inner, rpc_request(id, "tools/list",
                                         json_pack("{so*sO*}", "_meta", meta, "cursor", cursor)));
}

/* `unlisted` is NULL if the server is yet to be asked what it has. */
static void judge_call(struct guard *guard, struct rpc *message, const char *text, size_t len,
                       const char *unlisted)
{
    json_t *params = message->params;
    struct tool_call call = {CALL_TOOL, rpc_text(params, "name"),
                             json_object_get(params, "arguments")};

    if (!call.name || !message->id || guard_has_twin(params, "name") ||
        guard_has_twin(params, "arguments") ||
        (call.arguments && !json_is_object(call.arguments) && !json_is_null(call.arguments))) {
        call.name = call.name ? call.name : "";
        carry_out(guard, &guard->client, message, text, len, &call,
                  decision_deny("a call has an id, one name, and one object of arguments"));
        return;
    }
    const json_t *offer = json_object_get(guard->offered, call.name);
    struct decision decision = decide_tool(&guard->rules, &call);
    if (!json_is_true(offer) && !unlisted && decision.ruling != RULING_DENY) {
        if (guard->pages == 0)
            ask_for_listing(guard, message, NULL);
        hold(guard, 0, &guard->client, message, text, len);
        return;
    }
    if (!json_is_true(offer) && unlisted)
        decision = decision_deny("%s", offer ? json_string_value(offer) : unlisted);
    carry_out(guard, &guard->client, message, text, len, &call, decision);
}

static struct held *find_unlisted(const struct guard *guard)
{
    FOR_EACH (held, &guard->held)
        if (held->ticket == 0)
            return held;
    return NULL;
}

static void take_own_listing(struct guard *guard, const struct rpc *answer)
{
    json_t *cursor = json_object_get(answer->result, "nextCursor");
    struct held *waiting = find_unlisted(guard);
    struct error err = {.text = "the server does not list its tools"};
    bool listed =
        answer->result && offers_check_tools(guard, answer->result, guard->pages == 1, &err) == 0;

    if (listed && waiting && json_is_string(cursor) && guard->pages < PAGES_MAX) {
        ask_for_listing(guard, &waiting->message, cursor);
        return;
    }
    guard->pages = 0;
    while ((waiting = find_unlisted(guard))) {
        AUTO(held_free) struct held held = take_held(guard, waiting);

        judge_call(guard, &held.message, held.text.data, held.text.len,
                   listed ? "the server does not list such a tool" : err.text);
    }
}

/* Returns whether the server has yet to see the request. */
static bool cancel(struct guard *guard, const json_t *id)
{
    if (!json_is_number(id) && !json_is_string(id))
        return false;
    if (!text_equal(json_string_value(id), OWN_ID))
        close_request(guard, id);
    FOR_EACH (waiting, &guard->held) {
        if (waiting->from != &guard->client || !json_equal(waiting->message.id, id))
            continue;
        AUTO(held_free) struct held held = take_held(guard, waiting);
        if (held.ticket)
            guard_note(guard, held.ticket, NULL);
        return true;
    }
    return false;
}

/* An answer is checked as what its request was, so two requests must never share an id. */
static bool open_request(struct guard *guard, const struct rpc *request)
{
    AUTO_FREE char *key = rpc_id_key(request->id);
    bool is_page = text_equal(request->method, "tools/list") &&
                   json_is_string(json_object_get(request->params, "cursor"));
    const char *fault =
        json_object_get(guard->open, key) || text_equal(key + 1, OWN_ID) ? "this id is in use"
        : json_object_size(guard->open) >= GUARD_OPEN_MAX ? "too many requests wait for an answer"
        : text_starts(request->method, "berm/")           ? "there is no such method"
                                                          : NULL;

    if (fault)
        side_send(&guard->client, rpc_error(request->id, RPC_INVALID_REQUEST, fault));
    else
        json_object_set_new(guard->open, key, json_string(is_page ? NEXT_PAGE : request->method));
    return !fault;
}

void calls_from_client(struct guard *guard, struct rpc *message, const char *text, size_t len)
{
    if (message->kind == RPC_RESPONSE)
        side_pass(&guard->inner, text, len);
    else if ((message->kind == RPC_REQUEST && !open_request(guard, message)) ||
             (text_equal(message->method, "notifications/cancelled") &&
              cancel(guard, json_object_get(message->params, "requestId"))))
        return;
    else if (text_equal(message->method, "tools/call"))
        judge_call(guard, message, text, len, NULL);
    else
        judge_method(guard, &guard->client, message, text, len);
}

/* In the newer revision a server's requests come inside its answers. One verdict covers them all.
 */
static void judge_embedded(struct guard *guard, struct rpc *answer, const char *text, size_t len)
{
    json_t *requests = json_object_get(answer->result, "inputRequests");
    struct decision worst = {RULING_ALLOW};
    struct tool_call deciding = {0};
    const char *key;
    json_t *request;

    json_object_foreach (requests, key, request) {
        struct tool_call call = call_of_method(
            guard_has_twin(request, "method") || guard_has_twin(request, "params") ? "" : rpc_text(request, "method") ?: "",
            json_object_get(request, "params"));
        struct decision decision = decide_tool(&guard->rules, &call);

        if (decision.ruling <= worst.ruling) {
            worst = decision;
            deciding = call;
        }
    }
    if (json_object_size(requests) > 1)
        deciding.arguments = requests;
    carry_out(guard, &guard->inner, answer, text, len, &deciding, worst);
}

static void take_answer(struct guard *guard, struct rpc *answer, const char *text, size_t len)
{
    AUTO_FREE char *key = answer->id ? rpc_id_key(answer->id) : text_copy("");
    AUTO_JSON *asked = json_incref(json_object_get(guard->open, key));
    const char *method = json_string_value(asked);
    bool lists = text_equal(method, "tools/list");
    struct error err;

    /* A client may take "1" for 1, and would then get a listing that nothing has checked. */
    if (!method)
        return;
    FOR_EACH (held, &guard->held)
        if (held->from == &guard->client && json_equal(held->message.id, answer->id))
            return;
    json_object_del(guard->open, key);
    if (text_equal(method, OWN_LISTING))
        take_own_listing(guard, answer);
    else if (guard_has_twin(answer->result, "inputRequests"))
        refuse(guard, &guard->inner, answer, "the server's answer is ambiguous");
    else if (answer->result &&
             (lists || words_have(WORDS(NEXT_PAGE, "initialize", "server/discover"), method))) {
        json_object_del(answer->result, "inputRequests");
        if ((lists || text_equal(method, NEXT_PAGE)
                 ? offers_check_tools(guard, answer->result, lists, &err)
                 : offers_check_instructions(guard, answer->result, &err)) < 0)
            refuse(guard, &guard->inner, answer, err.text);
        else
            side_send(&guard->client, json_incref(answer->whole));
    } else if (json_object_size(json_object_get(answer->result, "inputRequests")) > 0)
        judge_embedded(guard, answer, text, len);
    else
        side_pass(&guard->client, text, len);
}

void calls_from_server(struct guard *guard, struct rpc *message, const char *text, size_t len)
{
    if (text_equal(message->method, "notifications/tools/list_changed"))
        json_object_clear(guard->offered);
    if (message->kind == RPC_RESPONSE)
        take_answer(guard, message, text, len);
    else
        judge_method(guard, &guard->inner, message, text, len);
}
