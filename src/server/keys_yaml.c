/* YAML as JSON, for a document that is larger than a policy and whose lines must be known. */
#include <string.h>
#include <yaml.h>

#include "base/text.h"
#include "policy/layer.h"
#include "server/keys_file.h"

#define NOTED_DEPTH 3

/* With each alias counted as what it stands for. */
#define EXPANDED_MAX (4 * KEYS_FILE_MAX)

struct reader {
    const char *name;
    const struct buf *text;
    yaml_parser_t parser;
    json_t *lines;
    json_t *anchors; /* each is [value, size] */
    size_t size, line;
};

#define AUTO_EVENT AUTO(yaml_event_delete) yaml_event_t
#define FAULT(reader, err, ...)                                                                    \
    (error_set(err, 0, __VA_ARGS__), WRAP(err, "%s:%zu", (reader)->name, (reader)->line))

static int next(struct reader *reader, yaml_event_t *event, struct error *err)
{
    AUTO_JSON *ignored = NULL;

    if (yaml_parser_parse(&reader->parser, event)) {
        reader->line = event->start_mark.line + 1;
        return 0;
    }
    /* The reader of policies meets the same fault, and knows its usual causes. */
    if (policy_yaml_to_json(reader->name, reader->text, &ignored, err) == 0)
        return FAULT(reader, err, "this is not YAML");
    return -1;
}

static int read_node(struct reader *reader, const yaml_event_t *event, const char *path, int depth,
                     json_t **value, struct error *err);

static int read_member(struct reader *reader, const yaml_event_t *key, const char *path, int depth,
                       json_t *mapping, struct error *err)
{
    const char *name = key->type == YAML_SCALAR_EVENT ? (const char *)key->data.scalar.value : NULL;
    AUTO_EVENT event = {0};
    AUTO_JSON *value = NULL;

    if (!name || strlen(name) != key->data.scalar.length)
        return FAULT(reader, err, "a name is expected here");
    if (json_object_get(mapping, name))
        return FAULT(reader, err, "\"%.60s\" appears twice; keep one", name);
    AUTO_FREE char *below = text_format("%s%s%.80s", path, *path ? " " : "", name);
    if (depth < NOTED_DEPTH)
        json_object_set_new(reader->lines, below, json_integer((json_int_t)reader->line));
    reader->size += strlen(name);
    TRY(next(reader, &event, err));
    TRY(read_node(reader, &event, below, depth + 1, &value, err));
    return json_object_set(mapping, name, value) == 0 ? 0 : FAULT(reader, err, "this is not text");
}

static int read_items(struct reader *reader, const char *path, int depth, json_t *whole,
                      struct error *err)
{
    for (;;) {
        AUTO_EVENT event = {0};
        AUTO_JSON *item = NULL;

        TRY(next(reader, &event, err));
        if (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        TRY(json_is_object(whole) ? read_member(reader, &event, path, depth, whole, err)
                                  : read_node(reader, &event, path, depth + 1, &item, err));
        if (item)
            json_array_append(whole, item);
    }
}

static int read_node(struct reader *reader, const yaml_event_t *event, const char *path, int depth,
                     json_t **value, struct error *err)
{
    size_t before = reader->size++;
    const yaml_char_t *anchor = NULL;

    if (depth > POLICY_DEPTH_MAX)
        return FAULT(reader, err, "nested more than %d deep", POLICY_DEPTH_MAX);
    if (event->type == YAML_ALIAS_EVENT) {
        json_t *known = json_object_get(reader->anchors, (const char *)event->data.alias.anchor);

        if (!known)
            return FAULT(reader, err, "no such anchor; put a value that starts with * in quotes");
        *value = json_incref(json_array_get(known, 0));
        reader->size += (size_t)json_integer_value(json_array_get(known, 1));
    } else if (event->type == YAML_SCALAR_EVENT) {
        const char *text = (const char *)event->data.scalar.value;

        if (strlen(text) != event->data.scalar.length)
            return FAULT(reader, err, "this holds a NUL character");
        *value = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                         words_have(WORDS("", "~", "null", "Null", "NULL"), text)
                     ? json_null()
                     : json_report_text(text);
        reader->size += strlen(text);
        anchor = event->data.scalar.anchor;
    } else {
        bool is_mapping = event->type == YAML_MAPPING_START_EVENT;

        *value = is_mapping ? json_object() : json_array();
        TRY(read_items(reader, path, depth, *value, err));
        anchor = is_mapping ? event->data.mapping_start.anchor : event->data.sequence_start.anchor;
    }
    if (anchor)
        json_object_set_new(reader->anchors, (const char *)anchor,
                            json_pack("[OI]", *value, (json_int_t)(reader->size - before)));
    return reader->size > EXPANDED_MAX ? FAULT(reader, err, "its aliases make it too large") : 0;
}

static int read_stream(struct reader *reader, json_t **document, struct error *err)
{
    for (;;) {
        AUTO_EVENT event = {0};

        TRY(next(reader, &event, err));
        if (event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (event.type == YAML_DOCUMENT_START_EVENT && *document)
            return FAULT(reader, err, "a second document starts here; remove the \"---\"");
        if (event.type > YAML_DOCUMENT_END_EVENT)
            TRY(read_node(reader, &event, "", 0, document, err));
    }
}

int keys_yaml_read(const char *name, const struct buf *text, json_t **document, json_t *lines,
                   struct error *err)
{
    AUTO_JSON *anchors = json_object();
    struct reader reader = {name, text, .lines = lines, .anchors = anchors};

    yaml_parser_initialize(&reader.parser);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)buf_text(text), text->len);
    int result = read_stream(&reader, document, err);
    yaml_parser_delete(&reader.parser);
    return result;
}
