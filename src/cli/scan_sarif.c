#include <string.h>

#include "base/text.h"
#include "cli/scan.h"
#include "policy/url.h"

static const char *const levels[] = {
    [SEVERITY_LOW] = "note", [SEVERITY_MEDIUM] = "warning", [SEVERITY_HIGH] = "error"};

/* GitHub's code scanning sorts by these. */
static const char *const scores[] = {
    [SEVERITY_LOW] = "2.0", [SEVERITY_MEDIUM] = "5.0", [SEVERITY_HIGH] = "8.0"};

static json_t *make_uri(const char *path)
{
    AUTO_BUF uri = {0};

    buf_add_text(&uri, *path == '/' ? "file://" : "");
    url_encode(&uri, path + (text_starts(path, "./") ? 2 : 0), "/");
    return json_string(buf_text(&uri));
}

/* In a message, brackets would make a link and braces a placeholder. */
static json_t *make_message(const struct finding *finding)
{
    AUTO_FREE char *raw =
        text_format("%s%s%s", finding->reason, *finding->excerpt ? ": " : "", finding->excerpt);
    AUTO_BUF text = {0};

    for (const char *at = raw; *at; at++) {
        if (strchr("[]\\{}", *at))
            buf_add(&text, strchr("{}", *at) ? at : "\\", 1);
        buf_add_char(&text, *at);
    }
    return json_pack("{so}", "text", json_report_text(buf_text(&text)));
}

json_t *scan_sarif(const struct findings *findings)
{
    json_t *rules = json_array();
    json_t *results = json_array();
    AUTO_STRV described = {0};

    FOR_EACH (finding, findings) {
        const char *level = levels[finding->severity];

        if (!strv_has(&described, finding->rule))
            json_array_append_new(
                rules,
                json_pack("{sss{so}s{ss}s{ss}}", "id", finding->rule, "shortDescription", "text",
                          json_report_text(finding->reason), "defaultConfiguration", "level", level,
                          "properties", "security-severity", scores[finding->severity]));
        strv_add_once(&described, finding->rule);
        json_array_append_new(results,
                              json_pack("{sssssos[{s{s{so}s{sI}}}]}", "ruleId", finding->rule,
                                        "level", level, "message", make_message(finding),
                                        "locations", "physicalLocation", "artifactLocation", "uri",
                                        make_uri(finding->path), "region", "startLine",
                                        (json_int_t)finding->line));
    }
    return json_pack("{sss[{s{s{ssssso}}so}]}", "version", "2.1.0", "runs", "tool", "driver",
                     "name", "berm", "version", BERM_VERSION, "rules", rules, "results", results);
}
