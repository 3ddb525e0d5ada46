#include "remote/headers.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"

const char *headers_revision(const struct rpc *message)
{
    return rpc_text(json_object_get(message->params, "_meta"),
                    "io.modelcontextprotocol/protocolVersion");
}

static bool is_plain(const char *value, size_t len)
{
    for (size_t i = 0; i < len; i++)
        if (value[i] < ' ' || value[i] > '~')
            return false;
    return len > 0 && value[0] != ' ' && value[len - 1] != ' ';
}

void headers_add(struct strv *fields, const char *name, const char *value)
{
    if (value && is_plain(value, strlen(value)))
        strv_printf(fields, "%s: %s", name, value);
}

static void add_encoded(struct strv *fields, const char *name, const json_t *value)
{
    if (!json_is_string(value) && !json_is_integer(value) && !json_is_boolean(value))
        return;
    AUTO_FREE char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    const char *text = dumped ? dumped : json_string_value(value);
    size_t len = dumped ? strlen(dumped) : json_string_length(value);

    if (is_plain(text, len) && !(text_starts(text, "=?base64?") && text_ends(text, "?="))) {
        headers_add(fields, name, text);
        return;
    }
    AUTO_FREE char *encoded = base64_encode(text, len);
    strv_printf(fields, "%s: =?base64?%s?=", name, encoded);
}

static void add_parameters(json_t *schema, const json_t *arguments, struct strv *fields)
{
    const char *key;
    json_t *property;

    json_object_foreach (json_object_get(schema, "properties"), key, property) {
        const char *name = rpc_text(property, "x-mcp-header");
        AUTO_FREE char *field = name ? text_format("Mcp-Param-%s", name) : NULL;

        if (field && text_is_name(field, "!#$%&'*+-.^_`|~", 200))
            add_encoded(fields, field, json_object_get(arguments, key));
        add_parameters(property, json_object_get(arguments, key), fields);
    }
}

void headers_mirror(const struct rpc *message, json_t *schemas, struct strv *fields)
{
    const char *method = message->method;
    const char *key =
        words_have(WORDS("tools/call", "prompts/get"), method) || text_starts(method, "events/")
            ? "name"
        : text_equal(method, "resources/read") ? "uri"
        : text_starts(method, "tasks/")        ? "taskId"
                                               : NULL;

    headers_add(fields, "Mcp-Method", method);
    if (key)
        add_encoded(fields, "Mcp-Name", json_object_get(message->params, key));
    if (text_equal(method, "tools/call"))
        add_parameters(json_object_get(schemas, rpc_text(message->params, "name") ?: ""),
                       json_object_get(message->params, "arguments"), fields);
}
