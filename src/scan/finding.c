#include "scan/finding.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

const char *const severity_names[] = {"low", "medium", "high", NULL};

bool severity_parse(const char *name, enum severity *severity)
{
    for (enum severity each = SEVERITY_LOW; each <= SEVERITY_HIGH; each++)
        if (text_equal(severity_names[each], name)) {
            *severity = each;
            return true;
        }
    return false;
}

void findings_add(struct findings *findings, const struct finding *finding)
{
    *APPEND(findings) = (struct finding){text_copy(finding->rule),
                                         text_copy(finding->reason),
                                         text_copy(finding->path),
                                         text_copy(finding->excerpt ?: ""),
                                         finding->severity,
                                         finding->line,
                                         GREATER(finding->line, finding->end_line),
                                         finding->piece};
}

static int compare(const void *left, const void *right)
{
    const struct finding *a = left;
    const struct finding *b = right;

    if (a->piece != b->piece)
        return a->piece < b->piece ? -1 : 1;
    int order = strcmp(a->path, b->path);
    if (order == 0 && a->line != b->line)
        return a->line < b->line ? -1 : 1;
    return order ?: strcmp(a->rule, b->rule);
}

void findings_sort(struct findings *findings)
{
    memory_sort(findings->items, findings->count, sizeof(struct finding), compare);
}

void finding_free(struct finding *finding)
{
    free(finding->rule);
    free(finding->reason);
    free(finding->path);
    free(finding->excerpt);
}

void findings_free(struct findings *findings)
{
    FOR_EACH (finding, findings)
        finding_free(finding);
    free(findings->items);
    *findings = (struct findings){0};
}

char *finding_describe(const struct finding *finding)
{
    AUTO_FREE char *raw = text_format(
        "%s:%zu: %s: %s [%s]%s%s", finding->path, finding->line, severity_names[finding->severity],
        finding->reason, finding->rule, *finding->excerpt ? ": " : "", finding->excerpt);
    struct buf line = {0};

    text_escape(&line, raw, strlen(raw), "");
    return buf_take(&line);
}

json_t *finding_to_json(const struct finding *finding)
{
    json_t *object = json_object();

    json_report_path(object, "path", finding->path);
    json_object_update_new(object, json_pack("{sIsosssoso}", "line", (json_int_t)finding->line,
                                             "rule", json_report_text(finding->rule), "severity",
                                             severity_names[finding->severity], "reason",
                                             json_report_text(finding->reason), "excerpt",
                                             json_report_text(finding->excerpt)));
    return object;
}

json_t *findings_store(const struct findings *findings)
{
    json_t *stored = json_array();

    FOR_EACH (finding, findings) {
        json_t *object = finding_to_json(finding);

        json_object_set_new(object, "path", json_store_text(finding->path));
        json_object_set_new(object, "end_line", json_integer((json_int_t)finding->end_line));
        json_object_set_new(object, "piece", json_integer((json_int_t)finding->piece));
        json_array_append_new(stored, object);
    }
    return stored;
}

int findings_load(const json_t *stored, struct findings *findings, struct error *err)
{
    size_t index;
    json_t *object;

    if (!json_is_array(stored))
        return FAIL(err, "its answer is no list of findings");
    json_array_foreach (stored, index, object) {
        AUTO_FREE char *path = json_stored_text(object, "path");
        struct finding finding = {.path = path,
                                  .line = (size_t)json_stored_number(object, "line"),
                                  .end_line = (size_t)json_stored_number(object, "end_line"),
                                  .piece = (size_t)json_stored_number(object, "piece")};
        const char *severity = NULL;

        if (json_unpack(object, "{ssssssss}", "rule", &finding.rule, "reason", &finding.reason,
                        "excerpt", &finding.excerpt, "severity", &severity) < 0 ||
            !path || !severity_parse(severity, &finding.severity))
            return FAIL(err, "its answer has a malformed finding");
        findings_add(findings, &finding);
    }
    return 0;
}
