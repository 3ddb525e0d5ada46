#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "server/server.h"

void server_log(const char *event, json_t *fields)
{
    AUTO_JSON *line =
        json_pack("{ssss}", "time", units_iso_time(clock_wall()).text, "event", event);

    json_object_update_new(line, fields);
    AUTO_FREE char *text =
        json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    AUTO_FREE char *whole = text_format("%s\n", text ? text : "{}");
    /* In one write, so that those of several processes do not mix. */
    fd_write_all(STDERR_FILENO, whole, strlen(whole));
}

void server_log_error(const char *event, const char *field, const char *subject,
                      const struct error *err)
{
    json_t *fields = field ? json_pack("{ss}", field, subject) : json_object();

    json_object_set_new(fields, "error", json_report_text(err->text));
    server_log(event, fields);
}
