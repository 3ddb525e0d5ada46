/*
 * Two lines are read as two manifests and as two outcomes. One that is accepted never differs from
 * itself, and what is said about two is bounded.
 */
#include "sandbox/manifest.h"

#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_slice((const char *)data, size);
    AUTO_STRV lines = {0};
    AUTO_STRV said = {0};
    struct error err;

    strv_split(&lines, text, "\n");
    if (lines.count < 2)
        return 0;
    AUTO_JSON *recorded = json_loads(lines.items[0], 0, NULL);
    AUTO_JSON *present = json_loads(lines.items[1], 0, NULL);
    manifest_compare(recorded, recorded, &said, &err);
    outcome_compare(recorded, recorded, &said, &said, &err);
    REQUIRE(said.count == 0);
    if (manifest_check(present, &err) == 0)
        manifest_compare(recorded, present, &said, &err);
    if (outcome_check(present, &err) == 0)
        outcome_compare(recorded, present, &said, &said, &err);
    REQUIRE(said.count < 1000);
    return 0;
}
