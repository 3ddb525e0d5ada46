/* The detectors' names and settings, as a policy has them: NAME=RESPONSE THRESHOLD. */
#pragma once

#include "base/strv.h"
#include "base/units.h"

enum detector {
    DETECTOR_SYSCALL,
    DETECTOR_MOUNT,
    DETECTOR_BLOCKED,
    DETECTOR_PROTECTED,
    DETECTOR_DELETION,
    DETECTOR_CPU,
    DETECTOR_UPLOAD,
    DETECTOR_TIME,
    DETECTOR_ENDPOINT,
    DETECTOR_CREEP,
    DETECTOR_TOOL,
    DETECTOR_PIN,
    DETECTOR_CALLS,
    DETECTOR_COUNT
};

/* From the mildest on. Each also does what those before it do, but kill does not pause. */
enum alert_response {
    RESPONSE_OFF,
    RESPONSE_LOG,
    RESPONSE_NOTIFY,
    RESPONSE_PAUSE,
    RESPONSE_KILL,
};

extern const char *const alert_responses[];

struct alert_setting {
    enum alert_response response;
    uint64_t threshold;
};

extern const struct alert_kind {
    const char *name;
    enum unit_kind unit;
    struct alert_setting usual;
    const char *one, *many; /* what it counts */
} alert_kinds[DETECTOR_COUNT];

/* Checks an entry, in which either half may be missing, and spells it out in full. */
int alert_parse(const char *entry, char **spelt, struct error *err);

struct alert_setting alert_setting_of(const struct strv *entries, enum detector detector);

/* An entry for the same detector that is at least as alert as both `entry` and what `entries` has.
 */
char *alert_tighten(const struct strv *entries, const char *entry);
