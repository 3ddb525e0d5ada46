#include <ctype.h>
#include <yara.h>

#include "base/text.h"
#include "scan/scanner.h"

#define EXCERPT_MAX 100
#define SECRET_SHOWN 4
#define TOKEN_MIN 16

enum mark {
    MARK_SECRET = 1,
    MARK_EXCUSED = 2, /* for the rule at hand */
};

struct span {
    size_t start, end;
};

struct spans {
    struct span *items;
    size_t count;
};

struct matching {
    const struct buf *text;
    unsigned char *marks; /* one for each byte */
    struct {
        size_t *items;
        size_t count;
    } line_ends;
    struct {
        const YR_RULE **items;
        size_t count;
    } rules;
    bool is_cut;
};

static void matching_free(struct matching *matching)
{
    free(matching->marks);
    free(matching->line_ends.items);
    free((void *)matching->rules.items);
}

static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;

    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->end < b->end) - (a->end > b->end);
}

/* The matches of a rule's $unless strings, or of its others, in order. YARA does not align them. */
__attribute__((no_sanitize("alignment"))) static void
gather(YR_SCAN_CONTEXT *context, const YR_RULE *rule, bool excuses, struct spans *spans)
{
    const YR_STRING *string;
    const YR_MATCH *match;

    yr_rule_strings_foreach(rule, string)
    {
        if (text_starts(string->identifier, "$unless") != excuses)
            continue;
        yr_string_matches_foreach(context, string, match)
        {
            *APPEND(spans) =
                (struct span){(size_t)match->offset, (size_t)(match->offset + match->match_length)};
        }
    }
    memory_sort(spans->items, spans->count, sizeof(struct span), compare_spans);
}

static void set_marks(struct matching *matching, const struct spans *spans, unsigned char mark,
                      bool on)
{
    size_t at = 0;

    FOR_EACH (span, spans)
        for (at = GREATER(at, span->start); at < span->end; at++)
            matching->marks[at] =
                (unsigned char)(on ? matching->marks[at] | mark : matching->marks[at] & ~mark);
}

static size_t line_at(const struct matching *matching, size_t offset)
{
    size_t low = 0;

    for (size_t high = matching->line_ends.count; low < high;) {
        size_t middle = (low + high) / 2;

        if (matching->line_ends.items[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low + 1;
}

/* The length of what starts at `at` and may be a secret, even one that no rule knows. Else 0. */
static size_t secret_len(const struct matching *matching, size_t at, size_t end)
{
    const char *text = matching->text->data;
    size_t len = 0;
    bool has_digit = false;

    while (at + len < end && matching->marks[at + len] & MARK_SECRET)
        len++;
    if (len > 0)
        return len;
    for (; at + len < end && (isalnum((unsigned char)text[at + len]) || text[at + len] == '_');
         len++)
        has_digit |= isdigit((unsigned char)text[at + len]) != 0;
    return has_digit && len >= TOKEN_MIN ? len : 0;
}

static char *make_excerpt(const struct matching *matching, struct span span)
{
    AUTO_BUF raw = {0};
    struct buf excerpt = {0};
    size_t at = span.start;

    while (at < span.end && raw.len < EXCERPT_MAX) {
        const char *here = matching->text->data + at;
        size_t hidden = secret_len(matching, at, span.end);
        uint32_t c = 0;
        size_t len = GREATER(text_utf8_char(here, span.end - at, &c), 1);

        if (hidden) {
            buf_add(&raw, here, LESSER(hidden / 4, SECRET_SHOWN));
            buf_add_text(&raw, "****");
        } else if (c >= 0xe0020 && c < 0xe007f) {
            /* A tag character spells the letter that a model reads in it. */
            buf_add_char(&raw, (char)(c - 0xe0000));
        } else if (c > 0x7f) {
            buf_printf(&raw, "<U+%04X>", c);
        } else if (!isspace((int)c)) {
            buf_add(&raw, here, 1);
        } else if (raw.len > 0 && raw.data[raw.len - 1] != ' ') {
            buf_add_char(&raw, ' ');
        }
        at += hidden ?: len;
    }
    text_escape(&excerpt, buf_text(&raw), raw.len, "");
    buf_add_text(&excerpt, at < span.end ? "..." : "");
    return buf_take(&excerpt);
}

static void add_findings(struct matching *matching, const struct rule_facts *facts,
                         const struct spans *spans, struct findings *findings)
{
    AUTO_FREE char *reason = text_copy(facts->reason);
    struct finding finding = {facts->id, reason, "", .severity = facts->severity};
    size_t count = 0;

    FOR_EACH (span, spans) {
        size_t line = line_at(matching, span->start);
        size_t last = line_at(matching, GREATER(span->start + 1, span->end) - 1);

        if (span->start < span->end &&
            matching->marks[span->start] & matching->marks[span->end - 1] & MARK_EXCUSED)
            continue;
        /* diff must see the lines of a match that gets no finding of its own. */
        if (count > 0 && (line == finding.line || count == SCAN_LINES_MAX)) {
            size_t *end_line = &findings->items[findings->count - 1].end_line;

            *end_line = GREATER(*end_line, last);
            continue;
        }
        AUTO_FREE char *excerpt = make_excerpt(matching, *span);
        finding.line = line;
        finding.end_line = last;
        finding.excerpt = excerpt;
        findings_add(findings, &finding);
        count++;
    }
}

static void report_rule(struct scanner *scanner, struct matching *matching, const YR_RULE *rule,
                        const struct rule_facts *facts, struct findings *findings)
{
    struct spans spans = {0};
    struct spans excuses = {0};

    gather(scanner->context, rule, false, &spans);
    gather(scanner->context, rule, true, &excuses);
    /* A condition can hold without any string. That is about the whole file. */
    bool is_whole = spans.count + excuses.count == 0;
    if (is_whole)
        APPEND(&spans)->end = 0;
    set_marks(matching, &excuses, MARK_EXCUSED, true);
    add_findings(matching, facts, &spans, findings);
    set_marks(matching, &excuses, MARK_EXCUSED, false);
    if (is_whole)
        findings->items[findings->count - 1].end_line = matching->line_ends.count + 1;
    free(spans.items);
    free(excuses.items);
}

static const struct rule_facts *facts_of(const struct scanner *scanner, const YR_RULE *rule)
{
    return &scanner->rules.items[rule - scanner->rules.compiled->rules_table];
}

/* It runs before YARA forgets the matches. */
static void report(struct scanner *scanner, struct matching *matching, enum file_kind kind,
                   struct findings *findings)
{
    const char *start = buf_text(matching->text);
    const char *end = start + matching->text->len;

    matching->marks = memory_zeroed(matching->text->len + 1, 1);
    for (const char *at = start; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        *APPEND(&matching->line_ends) = (size_t)(at - start);
    FOR_EACH (rule, &matching->rules) {
        struct spans spans = {0};

        if (facts_of(scanner, *rule)->is_secret)
            gather(scanner->context, *rule, false, &spans);
        set_marks(matching, &spans, MARK_SECRET, true);
        free(spans.items);
    }
    FOR_EACH (rule, &matching->rules)
        if (facts_of(scanner, *rule)->kinds & kind)
            report_rule(scanner, matching, *rule, facts_of(scanner, *rule), findings);
}

struct job {
    struct scanner *scanner;
    struct matching *matching;
    enum file_kind kind;
    struct findings *findings;
};

static int on_message(YR_SCAN_CONTEXT *context, int message, void *data, void *user)
{
    struct job *job = user;

    (void)context;
    if (message == CALLBACK_MSG_RULE_MATCHING)
        *APPEND(&job->matching->rules) = data;
    job->matching->is_cut |= message == CALLBACK_MSG_TOO_MANY_MATCHES;
    if (message == CALLBACK_MSG_SCAN_FINISHED && job->matching->rules.count > 0)
        report(job->scanner, job->matching, job->kind, job->findings);
    return CALLBACK_CONTINUE;
}

const char *match_text(struct scanner *scanner, enum file_kind kind, const struct buf *text,
                       struct findings *findings)
{
    AUTO(matching_free) struct matching matching = {text};
    struct job job = {scanner, &matching, kind, findings};

    if (!scanner->context &&
        yr_scanner_create(scanner->rules.compiled, &scanner->context) != ERROR_SUCCESS)
        return "YARA cannot start";
    yr_scanner_set_callback(scanner->context, on_message, &job);
    yr_scanner_set_flags(scanner->context,
                         SCAN_FLAGS_REPORT_RULES_MATCHING | SCAN_FLAGS_NO_TRYCATCH);
    yr_scanner_set_timeout(scanner->context, SCAN_SECONDS);
    int result = yr_scanner_scan_mem(scanner->context, (const uint8_t *)buf_text(text), text->len);
    if (result == ERROR_SUCCESS && !matching.is_cut)
        return NULL;
    /* It would remember which strings it had given up on. */
    match_close(scanner);
    return result == ERROR_SCAN_TIMEOUT ? "it takes too long"
                                        : "it has more matches than YARA can follow";
}

void match_close(struct scanner *scanner)
{
    if (scanner->context)
        yr_scanner_destroy(TAKE(scanner->context));
}
