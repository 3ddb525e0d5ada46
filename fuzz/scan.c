/* The scanner's decoders, its batches, and the shipped rules with what is made of their matches. */
#include <string.h>

#include "base/path.h"
#include "base/process.h"
#include "cli/scan.h"
#include "fuzz.h"
#include "scan/batch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct scanner scanner = {.obeys_comments = true, .read_settings = scan_servers};
    AUTO_BUF batch = {0};
    struct piece piece;
    struct error err;

    if (!scanner.rules.compiled) {
        AUTO_STRV dirs = {0};
        AUTO_STRV paths = {0};

        process_own_dirs(&dirs);
        strv_add_owned(&paths, path_join(dirs.items[0], "rules"));
        REQUIRE(ruleset_load(&paths, -1, &scanner.rules, &err) == 0);
    }
    buf_add(&batch, data, size);
    for (size_t offset = 0; batch_next(&batch, &offset, &piece, &err) > 0;)
        REQUIRE(piece.bytes + piece.len <= batch.data + size);
    scanner_read(&scanner, "a", size % 2 ? KIND_TOOLS : KIND_SKILL, buf_text(&batch), size);
    FOR_EACH (finding, &scanner.findings) {
        AUTO_FREE char *line = finding_describe(finding);

        REQUIRE(finding->line >= 1 && !strpbrk(line, "\n\r\033"));
    }
    findings_free(&scanner.findings);
    return 0;
}
