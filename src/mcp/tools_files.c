/*
 * read_file, write_file and list_files. Each is a script that runs inside, so a path or a link can
 * lead only where a command could go. They keep to what BusyBox has too.
 */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/text.h"
#include "mcp/command.h"
#include "mcp/tools.h"

#define PATIENCE_MS 60000
#define COMPLAINT_MAX 512
#define SIZE_LINE_MAX 32

/* Sets $p to the path, spelled so that it is no option. */
#define TAKE_PATH                                                                                  \
    "case $1 in /*) p=$1;; '~'|'~/'*) p=$HOME${1#?};; *) p=./$1;; esac\n"                          \
    "fail() { echo \"$1\" >&2; exit 1; }\n"

static const char read_script[] =
    TAKE_PATH "[ -e \"$p\" ] || fail 'there is no such file'\n"
              "[ -f \"$p\" ] || fail 'it is not a regular file'\n"
              "wc -c <\"$p\" && tail -c \"+$2\" <\"$p\" | head -c \"$3\"";

static const char write_script[] =
    TAKE_PATH "[ ! -e \"$p\" ] || [ -f \"$p\" ] || fail 'it is not a regular file'\n"
              "[ -d \"${p%/*}/\" ] || mkdir -p \"${p%/*}\" || exit\n"
              "if [ \"$2\" = append ]; then cat >>\"$p\"; else cat >\"$p\"; fi";

/* Each field is a letter for the type, "./" and the path. */
static const char list_script[] =
    TAKE_PATH "[ -d \"$p\" ] || fail 'there is no such directory'\n"
              "[ -r \"$p\" ] || fail 'it cannot be read'\n"
              "cd -P \"$p\" || exit\n"
              "find . -mindepth 1 -maxdepth \"$2\" -exec sh -c 'for f; do\n"
              "  if [ -L \"$f\" ]; then t=l; elif [ -d \"$f\" ]; then t=d\n"
              "  elif [ -f \"$f\" ]; then t=f; else t=o; fi\n"
              "  printf \"%s%s\\0\" $t \"$f\"\n"
              "done' sh {} + -name .git -prune | head -c \"$3\"";

/* The script gets the path, and then two more words. */
static int run_script(struct tool_call *call, const char *script, const char *second,
                      const char *third, struct mcp_command *command, struct error *err)
{
    const char *path = tool_text(call, "path") ? tool_text(call, "path") : ".";
    const char *argv[] = {"sh", "-c", script, "sh", path, second, third, NULL};

    if (strlen(path) >= PATH_MAX)
        return FAIL(err, "the path is longer than %d bytes", PATH_MAX - 1);
    command->argv = argv;
    command->timeout = PATIENCE_MS;
    command->cancel = call->cancel;
    command->errors.limit = COMPLAINT_MAX;
    int result = mcp_command_run(call->family, &call->sandbox, command, err);
    command->argv = NULL;
    if (result < 0 || command->status == 0)
        return result;
    AUTO_FREE char *complaint = text_copy(buf_text(&command->errors.head));
    AUTO_FREE char *notes = strv_join(&command->notes, "; ");
    return FAIL(err, "%.300s: %s%s%s", path, text_trim(complaint), *complaint && *notes ? "; " : "",
                notes);
}

int tool_read_file(struct tool_call *call, struct error *err)
{
    int64_t most = (int64_t)call->family->service->output_max;
    int64_t offset = tool_number(call, "offset", 0);
    size_t wanted = (size_t)LESSER(tool_number(call, "length", most), most);
    /* Three more show whether the part ends inside a character. */
    AUTO_FREE char *count = text_format("%zu", wanted + 3);
    AUTO_FREE char *from = text_format("%" PRId64, offset + 1);
    AUTO_COMMAND command = {.out.limit = wanted + 3 + SIZE_LINE_MAX};

    TRY(run_script(call, read_script, from, count, &command, err));
    const char *line = buf_text(&command.out.head);
    const char *bytes = strchr(line, '\n');
    if (!bytes++)
        return FAIL(err, "the sandbox's wc did not give the file's size");
    size_t got = command.out.head.len - (size_t)(bytes - line);
    size_t len = LESSER(got, wanted);
    size_t whole = excerpt_clean_len(bytes, len);
    bool is_text = excerpt_clean_len(bytes, got) >= len && (whole > 0 || len == 0);
    len = is_text ? whole : len;
    AUTO_FREE char *content = is_text ? text_slice(bytes, len) : base64_encode(bytes, len);
    json_int_t size = strtoll(line, NULL, 10);
    json_int_t next = offset + (json_int_t)len;

    if (!is_text)
        buf_add_text(&call->text, "[berm: not text, so in base64]\n");
    buf_add_text(&call->text, content);
    if (got > len)
        buf_printf(&call->text,
                   "\n[berm: truncated; the file has %lld bytes, go on at offset %lld]", size,
                   next);
    call->result =
        json_pack("{sssssIsbsI}", "content", content, "encoding", is_text ? "utf-8" : "base64",
                  "size", size, "truncated", got > len, "next_offset", next);
    return 0;
}

static bool decode(const char *text, size_t len, struct buf *bytes)
{
    AUTO_BUF joined = {0};

    /* base64(1) breaks its lines. */
    for (size_t i = 0; i < len; i++)
        if (text[i] != '\n' && text[i] != '\r')
            buf_add_char(&joined, text[i]);
    return strlen(text) == len && base64_decode(buf_text(&joined), bytes);
}

int tool_write_file(struct tool_call *call, struct error *err)
{
    AUTO_BUF decoded = {0};
    AUTO_COMMAND command = {.input = tool_text(call, "content"),
                            .input_len =
                                json_string_length(json_object_get(call->arguments, "content")),
                            .out.limit = COMPLAINT_MAX};

    if (text_equal(tool_text(call, "encoding"), "base64")) {
        if (!decode(command.input, command.input_len, &decoded))
            return FAIL(err, "the content is not base64");
        command.input = buf_text(&decoded);
        command.input_len = decoded.len;
    }
    TRY(run_script(call, write_script, tool_switch(call, "append") ? "append" : "replace", NULL,
                   &command, err));
    call->result = json_pack("{sI}", "bytes", (json_int_t)command.input_len);
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a + 1, *(char *const *)b + 1);
}

int tool_list_files(struct tool_call *call, struct error *err)
{
    int64_t levels = tool_number(call, "depth", 1);
    AUTO_FREE char *depth = text_format("%d", (int)LESSER(GREATER(levels, 1), DIR_DEPTH_MAX));
    /* As JSON, an entry is several times the size of its field. */
    AUTO_COMMAND command = {.out.limit = call->family->service->output_max / 2};
    AUTO_FREE char *count = text_format("%zu", command.out.limit + 1);
    const struct buf *listing = &command.out.head;
    AUTO_STRV fields = {0};
    size_t at = 0;

    TRY(run_script(call, list_script, depth, count, &command, err));
    for (const char *field; (field = buf_next_field(listing, &at));)
        if (strlen(field) > 3 && field + strlen(field) < listing->data + listing->len)
            strv_add(&fields, field);
    memory_sort(fields.items, fields.count, sizeof(*fields.items), compare_paths);
    json_t *entries = json_array();
    STRV_EACH (field, &fields) {
        const char *type = *field == 'f'   ? "file"
                           : *field == 'd' ? "directory"
                           : *field == 'l' ? "link"
                                           : "other";

        json_array_append_new(
            entries, json_pack("{soss}", "path", json_report_text(field + 3), "type", type));
        text_escape(&call->text, field + 3, strlen(field + 3), "");
        buf_add_text(&call->text, *field == 'd' ? "/\n" : "\n");
    }
    if (excerpt_is_cut(&command.out))
        buf_add_text(&call->text, "[berm: truncated; list a smaller part]");
    call->result =
        json_pack("{sosb}", "entries", entries, "truncated", excerpt_is_cut(&command.out));
    return 0;
}
