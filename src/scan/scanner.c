#include "scan/scanner.h"

#include <string.h>

#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "scan/decode.h"

#define COMMENT "berm-scan: ignore "
#define COMMENT_MAX 200

char *scanner_place(const struct scanner *scanner, const char *path)
{
    AUTO_FREE char *absolute = scanner->cwd ? path_absolute(scanner->cwd, path) : NULL;

    return text_copy(absolute ? path_below(absolute, scanner->workspace) ?: absolute + 1 : path);
}

bool scanner_suppresses(const struct scanner *scanner, const char *rule, const char *place)
{
    STRV_EACH (entry, &scanner->suppress) {
        size_t len = strcspn(entry, " \t");
        AUTO_FREE char *named = text_slice(entry, len);
        const char *glob = entry + len + strspn(entry + len, " \t");

        if (!text_equal(named, rule) && !text_equal(named, "*"))
            continue;
        AUTO_FREE char *anchored = glob_anchor(glob);
        const char *pattern = anchored + (text_starts(anchored, "./") ? 2 : 0);
        if (!*glob || glob_match(pattern, place, GLOB_AND_BELOW))
            return true;
    }
    return false;
}

/* Adds "LINE RULE" for what each comment names. One that has a line to itself means the next. */
static void read_comments(const struct buf *text, struct strv *ignored)
{
    const char *end = buf_text(text) + text->len;
    size_t number = 1;

    for (const char *line = buf_text(text), *next; line < end; line = next + 1, number++) {
        next = memchr(line, '\n', (size_t)(end - line)) ?: end;
        const char *comment = memmem(line, (size_t)(next - line), COMMENT, strlen(COMMENT));
        AUTO_STRV rules = {0};

        if (!comment)
            continue;
        bool is_alone = line + strspn(line, " \t#/*<!-;") == comment;
        comment += strlen(COMMENT);
        AUTO_FREE char *rest = text_slice(comment, LESSER((size_t)(next - comment), COMMENT_MAX));
        strv_split(&rules, rest, " \t\r,\"");
        STRV_EACH (rule, &rules)
            strv_printf(ignored, "%zu %s", number + is_alone, rule);
    }
    strv_sort(ignored);
}

static void keep(struct scanner *scanner, const char *path, const struct buf *text,
                 const struct findings *found)
{
    AUTO_FREE char *place = found->count ? scanner_place(scanner, path) : NULL;
    AUTO_FREE char *shown = text_copy(path);
    AUTO_STRV ignored = {0};

    if (found->count > 0 && scanner->obeys_comments)
        read_comments(text, &ignored);
    FOR_EACH (each, found) {
        AUTO_FREE char *key = text_format("%zu %s", each->line, each->rule);
        struct finding finding = *each;

        finding.path = shown;
        finding.piece = scanner->piece;
        if (strv_search(&ignored, key) || scanner_suppresses(scanner, finding.rule, place))
            scanner->suppressed++;
        else if (scanner->findings.count < SCAN_FINDINGS_MAX)
            findings_add(&scanner->findings, &finding);
        else
            scanner->overflowed = true;
    }
}

void scanner_note_unread(struct scanner *scanner, const char *path, enum severity severity,
                         const char *why)
{
    AUTO_FREE char *reason = text_format("it was not scanned: %s", why);
    struct finding finding = {"not-scanned", reason, .severity = severity, 1, SCAN_TO_THE_END};

    keep(scanner, path, &(struct buf){0}, &(struct findings){&finding, 1});
}

static void read_text(struct scanner *scanner, const char *path, enum file_kind kind,
                      const struct buf *text)
{
    AUTO_FINDINGS found = {0};
    AUTO_BUF plain = {0};
    bool has_escapes = kind_has_escapes(path, kind);

    if (has_escapes) {
        decode_escapes(text, &plain);
        kind = kind_by_content(kind, &plain);
    }
    const char *why = match_text(scanner, kind, has_escapes ? &plain : text, &found);
    if (why)
        scanner_note_unread(scanner, path, SEVERITY_HIGH, why);
    if (kind == KIND_MCP && scanner->read_settings)
        scanner->read_settings(path, text, &found);
    keep(scanner, path, text, &found);
}

void scanner_read(struct scanner *scanner, const char *path, enum file_kind kind, const char *bytes,
                  size_t len)
{
    AUTO_BUF text = {0};

    if (len > SCAN_FILE_MAX) {
        scanner_note_unread(scanner, path, SEVERITY_HIGH, "it is larger than 16M");
        return;
    }
    scanner->files++;
    decode_encoding(bytes, len, &text);
    read_text(scanner, path, kind, &text);
    /* A shell would read past the mark of UTF-16, and take the bytes as they are. */
    if (decode_is_utf16(bytes, len)) {
        buf_set_len(&text, 0);
        buf_add(&text, bytes, len);
        read_text(scanner, path, kind, &text);
    }
}

void scanner_read_file(struct scanner *scanner, const char *path, bool in_skill, const char *bytes,
                       size_t len)
{
    AUTO_FREE char *place = scanner_place(scanner, path);
    enum file_kind kind = kind_by_name(place, in_skill);

    if (!kind_is_binary(path, kind, bytes, len))
        scanner_read(scanner, path, kind, bytes, len);
}

int scanner_finish(struct scanner *scanner, struct error *err)
{
    findings_sort(&scanner->findings);
    return scanner->overflowed ? FAIL(err, "there are more than %d findings", SCAN_FINDINGS_MAX)
                               : 0;
}

void scanner_free(struct scanner *scanner)
{
    match_close(scanner);
    ruleset_free(&scanner->rules);
    strv_free(&scanner->suppress);
    findings_free(&scanner->findings);
}
