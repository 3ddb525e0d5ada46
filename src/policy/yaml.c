/* Reads a policy file into a layer. */
#include <string.h>
#include <yaml.h>

#include "base/text.h"
#include "policy/layer.h"
#include "policy/rule.h"

/* Aliases can make a small file stand for a huge one, so a rule or a secret has a size of its own.
 */
#define ENTRY_SIZE_MAX (16 * KIB)
#define ENTRY_DEPTH_MAX 6

struct reader {
    const char *name;
    const struct policy_places *places;
    struct policy_layer *layer;
    yaml_document_t document;
    struct strv seen;
    bool keeps_nulls; /* in what copy_entry copies */
    bool has_no_lines;
};

static char *position(const struct reader *reader, yaml_mark_t mark)
{
    if (reader->has_no_lines)
        return text_copy(reader->name);
    return text_format("%s:%zu:%zu", reader->name, mark.line + 1, mark.column + 1);
}

static int fail_at(const struct reader *reader, yaml_mark_t mark, struct error *err)
{
    AUTO_FREE char *where = position(reader, mark);

    return WRAP(err, "%s", where);
}

#define FAIL_AT(reader, mark, err, ...) (error_set(err, 0, __VA_ARGS__), fail_at(reader, mark, err))

static int syntax_error(const struct reader *reader, const yaml_parser_t *parser,
                        const struct buf *text, struct error *err)
{
    const char *problem = parser->problem ? parser->problem : "out of memory";
    yaml_mark_t mark = parser->problem_mark;

    /* For bytes that are not text, libyaml gives an offset and no mark. */
    for (size_t at = 0; parser->error == YAML_READER_ERROR && at < parser->problem_offset; at++) {
        bool newline = at < text->len && text->data[at] == '\n';

        mark.line += newline;
        mark.column = newline ? 0 : mark.column + 1;
    }
    if (parser->context)
        error_set(err, 0, "%s (%s, from line %zu)", problem, parser->context,
                  parser->context_mark.line + 1);
    else
        error_set(err, 0, "%s", problem);
    if (parser->error == YAML_READER_ERROR)
        error_hint(err, "save the file as UTF-8");
    else if (strchr(buf_text(text), '\t') && parser->error == YAML_SCANNER_ERROR)
        error_hint(err, "YAML is indented with spaces, never with tabs");
    else if (strstr(buf_text(text), "\xc2\xa0"))
        error_hint(err,
                   "the file has a no-break space, as pasting from a web page leaves; retype it");
    else if (strstr(problem, "alias") || strstr(problem, "cannot start any token") ||
             (parser->context && strstr(parser->context, "alias")))
        error_hint(err, "put a value that starts with * or @ in quotes: \"*.pem\"");
    return fail_at(reader, mark, err);
}

/* Goes through the events first, since libyaml takes quadratic time over deep nesting. */
static int check_shape(const struct reader *reader, const struct buf *text, struct error *err)
{
    AUTO(yaml_parser_delete) yaml_parser_t parser;
    int depth = 0;
    int documents = 0;

    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(text), text->len);
    for (;;) {
        AUTO(yaml_event_delete) yaml_event_t event = {0};

        if (!yaml_parser_parse(&parser, &event))
            return syntax_error(reader, &parser, text, err);
        if (event.type == YAML_STREAM_END_EVENT)
            return 0;
        depth += event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT;
        depth -= event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT;
        documents += event.type == YAML_DOCUMENT_START_EVENT;
        if (depth > POLICY_DEPTH_MAX)
            return FAIL_AT(reader, event.start_mark, err, "nested more than %d deep",
                           POLICY_DEPTH_MAX);
        if (documents > 1)
            return FAIL_AT(reader, event.start_mark, err,
                           "a second document starts here; a policy is one, so remove the \"---\"");
    }
}

static yaml_node_t *node_at(struct reader *reader, int index)
{
    return yaml_document_get_node(&reader->document, index);
}

static bool is_null(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           words_have(WORDS("", "null", "Null", "NULL"), (const char *)node->data.scalar.value);
}

static bool is_empty(struct reader *reader, const yaml_node_t *node, bool look_inside)
{
    if (node->type == YAML_SEQUENCE_NODE)
        return node->data.sequence.items.start == node->data.sequence.items.top;
    if (node->type != YAML_MAPPING_NODE)
        return is_null(node);
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        if (!look_inside || !is_empty(reader, node_at(reader, pair->value), false))
            return false;
    return true;
}

static int scalar(const struct reader *reader, const yaml_node_t *node, const char *what,
                  const char **text, struct error *err)
{
    if (node->type != YAML_SCALAR_NODE)
        return FAIL_AT(reader, node->start_mark, err, "%s takes a single value here, not a %s",
                       what, node->type == YAML_MAPPING_NODE ? "mapping" : "list");
    *text = (const char *)node->data.scalar.value;
    if (strlen(*text) != node->data.scalar.length)
        return FAIL_AT(reader, node->start_mark, err, "%s holds a NUL character", what);
    return 0;
}

static int add_value(struct reader *reader, enum key_id id, const yaml_node_t *node,
                     const char *value, struct error *err)
{
    AUTO_FREE char *where = position(reader, node->start_mark);

    if (policy_layer_add(reader->layer, id, value, where, reader->places, err) < 0)
        return WRAP(err, "%s: %s", where, policy_keys[id].name);
    return 0;
}

static int add_scalar(struct reader *reader, enum key_id id, const yaml_node_t *node,
                      struct error *err)
{
    const char *value = NULL;

    TRY(scalar(reader, node, policy_keys[id].name, &value, err));
    if (policy_keys[id].type == TYPE_PATHS && text_equal(value, "~") &&
        node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        return FAIL_AT(reader, node->start_mark, err,
                       "a bare ~ means nothing in YAML; for your home, write \"~\"");
    return add_value(reader, id, node, value, err);
}

/* Copies a rule or a secret into JSON, with every scalar as a string. */
static int copy_entry(struct reader *reader, const yaml_node_t *node, int depth, size_t *size,
                      json_t **copy, struct error *err)
{
    bool is_mapping = node->type == YAML_MAPPING_NODE;
    const char *text = NULL;

    *size += 1 + (node->type == YAML_SCALAR_NODE ? node->data.scalar.length : 0);
    if (depth > ENTRY_DEPTH_MAX || *size > ENTRY_SIZE_MAX)
        return FAIL_AT(reader, node->start_mark, err,
                       "this entry is too large, or nested too deep");
    if (node->type == YAML_SCALAR_NODE) {
        TRY(scalar(reader, node, "a value", &text, err));
        *copy = depth > 0 && reader->keeps_nulls && is_null(node) ? json_null()
                                                                  : json_report_text(text);
        return 0;
    }
    *copy = is_mapping ? json_object() : json_array();
    ptrdiff_t count = is_mapping ? node->data.mapping.pairs.top - node->data.mapping.pairs.start
                                 : node->data.sequence.items.top - node->data.sequence.items.start;
    for (ptrdiff_t i = 0; i < count; i++) {
        const yaml_node_pair_t *pair = is_mapping ? &node->data.mapping.pairs.start[i] : NULL;
        AUTO_JSON *item = NULL;

        TRY(copy_entry(reader,
                       node_at(reader, pair ? pair->value : node->data.sequence.items.start[i]),
                       depth + 1, size, &item, err));
        if (!pair) {
            json_array_append(*copy, item);
            continue;
        }
        const yaml_node_t *key = node_at(reader, pair->key);
        TRY(scalar(reader, key, "a key", &text, err));
        *size += strlen(text);
        if (json_object_get(*copy, text))
            return FAIL_AT(reader, key->start_mark, err, "\"%.60s\" appears twice; keep one", text);
        json_object_set(*copy, text, item);
    }
    return 0;
}

static int add_entry(struct reader *reader, enum key_id id, const yaml_node_t *node,
                     struct error *err)
{
    enum key_type type = policy_keys[id].type;
    AUTO_JSON *mapping = NULL;
    AUTO_BUF text = {0};

    if (node->type != YAML_MAPPING_NODE || (type != TYPE_RULES && type != TYPE_CHECKS))
        return add_scalar(reader, id, node, err);
    TRY(copy_entry(reader, node, 0, &(size_t){0}, &mapping, err));
    if (rule_spell_mapping(mapping, &text, err) < 0) {
        error_wrap(err, "%s", policy_keys[id].name);
        return fail_at(reader, node->start_mark, err);
    }
    return add_value(reader, id, node, buf_text(&text), err);
}

static int read_mapped_value(struct reader *reader, enum key_id id, const yaml_node_t *node,
                             char **value, struct error *err)
{
    AUTO_JSON *mapping = NULL;
    const char *text = NULL;

    reader->keeps_nulls = policy_keys[id].type == TYPE_SERVERS;
    if (policy_keys[id].type != TYPE_SECRETS && policy_keys[id].type != TYPE_SERVERS) {
        TRY(scalar(reader, node, policy_keys[id].name, &text, err));
        *value = text_copy(text);
        return 0;
    }
    /* What stands here may be the secret itself, so it is not quoted. */
    if (node->type != YAML_MAPPING_NODE && policy_keys[id].type == TYPE_SECRETS)
        return FAIL_AT(reader, node->start_mark, err,
                       "a secret takes a mapping, never its value: {from: env, hosts: [HOST]}");
    TRY(copy_entry(reader, node, 0, &(size_t){0}, &mapping, err));
    *value = json_dumps(mapping, JSON_ENCODE_ANY);
    reader->keeps_nulls = false;
    return 0;
}

static int read_mapping(struct reader *reader, enum key_id id, const yaml_node_t *node,
                        struct error *err)
{
    if (node->type != YAML_MAPPING_NODE)
        return FAIL_AT(reader, node->start_mark, err, "%s takes a mapping: {NAME: value}",
                       policy_keys[id].name);
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = node_at(reader, pair->key);
        const char *name = NULL;
        AUTO_FREE char *value = NULL;

        TRY(scalar(reader, key, policy_keys[id].name, &name, err));
        TRY(read_mapped_value(reader, id, node_at(reader, pair->value), &value, err));
        if (strchr(name, '='))
            return FAIL_AT(reader, key->start_mark, err, "write NAME: value, not NAME=value");
        AUTO_FREE char *entry = text_format("%s=%s", name, value);
        TRY(add_value(reader, id, key, entry, err));
    }
    return 0;
}

static int read_setting(struct reader *reader, enum key_id id, const yaml_node_t *node,
                        struct error *err)
{
    const struct key *key = &policy_keys[id];

    if (key_is_list(key) && is_empty(reader, node, false)) {
        /* "key:" with every entry commented out says nothing; "key: []" says none. */
        if (!is_null(node))
            reader->layer->settings[id].origin = position(reader, node->start_mark);
        return 0;
    }
    if (key_is_mapping(key))
        return read_mapping(reader, id, node, err);
    if (!key_is_list(key) || key->type == TYPE_WORD || node->type != YAML_SEQUENCE_NODE)
        return add_entry(reader, id, node, err);
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        TRY(add_entry(reader, id, node_at(reader, *item), err));
    return 0;
}

static int read_version(const struct reader *reader, const yaml_node_t *node, struct error *err)
{
    const char *version = NULL;

    TRY(scalar(reader, node, "version", &version, err));
    if (!text_equal(version, "1"))
        return FAIL_AT(reader, node->start_mark, err,
                       "version \"%.20s\" is not known; this berm reads version %d", version,
                       POLICY_VERSION);
    return 0;
}

static int unknown_key(const struct reader *reader, const yaml_node_t *node, const char *prefix,
                       const char *name, struct error *err)
{
    AUTO_STRV all = {0};
    AUTO_STRV here = {0};

    strv_add(&all, "version");
    for (size_t id = 0; id < KEY_COUNT; id++)
        strv_add(&all, policy_keys[id].name);
    STRV_EACH (full, &all) {
        const char *dot = strchr(full, '.');

        if (text_equal(dot ? dot + 1 : full, name))
            return FAIL_AT(reader, node->start_mark, err, "\"%s\" belongs %s%.*s%s", name,
                           dot ? "under \"" : "at the top level", dot ? (int)(dot - full) : 0, full,
                           dot ? "\"" : "");
        if (text_starts(full, prefix)) {
            const char *rest = full + strlen(prefix);
            AUTO_FREE char *word = text_slice(rest, strcspn(rest, "."));

            strv_add_once(&here, word);
        }
    }
    const char *closest = text_closest(name, strv_words(&here));
    if (closest)
        return FAIL_AT(reader, node->start_mark, err, "unknown key \"%.60s\"; did you mean \"%s\"?",
                       name, closest);
    AUTO_FREE char *known = strv_join(&here, ", ");
    return FAIL_AT(reader, node->start_mark, err, "unknown key \"%.60s\"; the keys here are %s",
                   name, known);
}

static int read_section(struct reader *reader, const char *prefix, const yaml_node_t *node,
                        struct error *err);

static int read_pair(struct reader *reader, const char *prefix, const yaml_node_pair_t *pair,
                     struct error *err)
{
    const yaml_node_t *key = node_at(reader, pair->key);
    const yaml_node_t *value = node_at(reader, pair->value);
    const char *name = NULL;

    TRY(scalar(reader, key, "a key", &name, err));
    AUTO_FREE char *full = text_format("%s%s", prefix, name);
    AUTO_FREE char *section = text_format("%s.", full);
    if (strv_has(&reader->seen, full))
        return FAIL_AT(reader, key->start_mark, err, "\"%s\" appears twice; keep one", full);
    strv_add(&reader->seen, full);
    if (text_equal(full, "version"))
        return read_version(reader, value, err);
    if (text_equal(full, "audit") && value->type == YAML_SCALAR_NODE && !is_null(value))
        return read_setting(reader, KEY_LEVEL, value, err);
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        if (text_equal(policy_keys[id].name, full))
            return read_setting(reader, id, value, err);
        if (text_starts(policy_keys[id].name, section))
            return read_section(reader, section, value, err);
    }
    return unknown_key(reader, key, prefix, name, err);
}

static int read_section(struct reader *reader, const char *prefix, const yaml_node_t *node,
                        struct error *err)
{
    if (!node || is_null(node))
        return 0;
    if (node->type != YAML_MAPPING_NODE)
        return FAIL_AT(reader, node->start_mark, err,
                       "expected \"key: value\" here, with a space after the colon");
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        TRY(read_pair(reader, prefix, pair, err));
    return 0;
}

static int load(struct reader *reader, const struct buf *text, struct error *err)
{
    AUTO(yaml_parser_delete) yaml_parser_t parser;

    yaml_parser_initialize(&parser);
    TRY(check_shape(reader, text, err));
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_text(text), text->len);
    return yaml_parser_load(&parser, &reader->document) ? 0
                                                        : syntax_error(reader, &parser, text, err);
}

static int read_document(struct reader *reader, const struct buf *text, struct error *err)
{
    TRY(load(reader, text, err));
    int result = read_section(reader, "", yaml_document_get_root_node(&reader->document), err);
    yaml_document_delete(&reader->document);
    strv_free(&reader->seen);
    return result;
}

int policy_yaml_to_json(const char *name, const struct buf *text, json_t **mapping,
                        struct error *err)
{
    struct reader reader = {name, .keeps_nulls = true};

    TRY(load(&reader, text, err));
    const yaml_node_t *root = yaml_document_get_root_node(&reader.document);
    int result = root && root->type == YAML_MAPPING_NODE
                     ? copy_entry(&reader, root, 0, &(size_t){0}, mapping, err)
                     : FAIL(err, "%s is no mapping", name);
    yaml_document_delete(&reader.document);
    return result;
}

int policy_layer_parse(struct policy_layer *layer, const char *name, const struct buf *text,
                       const struct policy_places *places, struct error *err)
{
    return read_document(&(struct reader){name, places, layer}, text, err);
}

int policy_layer_read(struct policy_layer *layer, const char *name, const json_t *mapping,
                      const struct policy_places *places, struct error *err)
{
    AUTO_FREE char *dumped = json_dumps(mapping, 0);
    struct buf text = {dumped, strlen(dumped)};

    /* JSON is also YAML. */
    return read_document(&(struct reader){name, places, layer, .has_no_lines = true}, &text, err);
}
