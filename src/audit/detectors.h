/* Counts what a run does, and says when a threshold is reached. Nothing here has a clock or a file.
 */
#pragma once

#include "policy/alerts.h"

#define DETECTORS_UPLOAD_WINDOW (600 * NS_PER_SECOND)

struct alert {
    enum detector detector;
    enum alert_response response;
    char *text;
};

struct detectors {
    struct alert_setting settings[DETECTOR_COUNT];
    uint64_t counts[DETECTOR_COUNT];
    unsigned raised[DETECTOR_COUNT];
    struct {
        struct alert *items;
        size_t count;
    } alerts; /* for the caller to act on and empty */

    uint64_t uploads[10]; /* in each tenth of the window */
    int64_t upload_tenth;
    int64_t calls_since;
    int64_t cpu_looked, cpu_time, cpu_busy;
};

/* `settings` are the policy's NAME=RESPONSE THRESHOLD. */
void detectors_begin(struct detectors *detectors, const struct strv *settings);

/* For those that count: something of their kind has happened `amount` times more. */
void detectors_count(struct detectors *detectors, enum detector detector, uint64_t amount,
                     const char *what);

void detectors_raise(struct detectors *detectors, enum detector detector, const char *format, ...)
    PRINTF(3, 4);

void detectors_call(struct detectors *detectors, int64_t now, const char *what);
void detectors_upload(struct detectors *detectors, int64_t now, uint64_t bytes);

/* How much more can be sent before the sandbox may have to be stopped. */
uint64_t detectors_upload_allowance(const struct detectors *detectors);

/* `cpu_time` is the total so far, and `thousandths` the policy's limit or 0. */
void detectors_cpu(struct detectors *detectors, int64_t now, int64_t cpu_time,
                   uint64_t thousandths);

void detectors_clear_alerts(struct detectors *detectors);
