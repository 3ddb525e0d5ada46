#include "rpc/events.h"

#include <string.h>

#include "base/text.h"
#include "rpc/rpc.h"

#define ID_MAX 1024

static void take_line(struct events *events, event_taker *take, void *context)
{
    const char *line = buf_text(&events->line);
    size_t name_len = strcspn(line, ":");
    size_t start = name_len + (line[name_len] == ':');

    start += line[start] == ' ';
    if (events->line.len == 0 && events->data.len > 0) {
        take(&events->data, context);
        buf_free(&events->data);
    } else if (name_len == strlen("data") && text_starts(line, "data") &&
               start < events->line.len) {
        buf_add(&events->data, line + start, events->line.len - start);
        buf_add_char(&events->data, '\n');
    } else if (name_len == strlen("id") && text_starts(line, "id") && events->line.len < ID_MAX) {
        buf_free(&events->id);
        buf_add_text(&events->id, line + start);
    }
    buf_free(&events->line);
}

bool events_feed(struct events *events, const char *bytes, size_t len, event_taker *take,
                 void *context)
{
    for (size_t at = 0; at < len;) {
        size_t end = at;

        while (end < len && bytes[end] != '\n' && bytes[end] != '\r')
            end++;
        buf_add(&events->line, bytes + at, end - at);
        if (events->line.len + events->data.len > RPC_MESSAGE_MAX)
            return false;
        if (end < len && !(end == at && events->after_return && bytes[end] == '\n'))
            take_line(events, take, context);
        events->after_return = end < len && bytes[end] == '\r';
        at = end + 1;
    }
    return true;
}

void events_free(struct events *events)
{
    buf_free(&events->line);
    buf_free(&events->data);
    buf_free(&events->id);
}
