#include "audit/detectors.h"

#include <stdlib.h>
#include <string.h>

/* After so many, a detector that only tells is quiet. One that stops the sandbox never is. */
#define TOLD_MAX 10

#define BUSY_PERCENT 90

void detectors_begin(struct detectors *detectors, const struct strv *settings)
{
    for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
        detectors->settings[detector] = alert_setting_of(settings, detector);
}

void detectors_raise(struct detectors *detectors, enum detector detector, const char *format, ...)
{
    enum alert_response response = detectors->settings[detector].response;
    struct buf text = {0};
    va_list args;

    if (response == RESPONSE_OFF ||
        (++detectors->raised[detector] > TOLD_MAX && response < RESPONSE_PAUSE))
        return;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    *APPEND(&detectors->alerts) = (struct alert){detector, response, buf_take(&text)};
}

void detectors_count(struct detectors *detectors, enum detector detector, uint64_t amount,
                     const char *what)
{
    uint64_t count = detectors->counts[detector] += amount;

    if (count < detectors->settings[detector].threshold)
        return;
    detectors->counts[detector] = 0;
    if (count == 1)
        detectors_raise(detectors, detector, "%s: %.300s", alert_kinds[detector].one, what);
    else
        detectors_raise(detectors, detector, "%llu %s, such as %.300s", (unsigned long long)count,
                        alert_kinds[detector].many, what);
}

void detectors_call(struct detectors *detectors, int64_t now, const char *what)
{
    if (now - detectors->calls_since > 60 * NS_PER_SECOND) {
        detectors->calls_since = now;
        detectors->counts[DETECTOR_CALLS] = 0;
    }
    detectors_count(detectors, DETECTOR_CALLS, 1, what);
}

static uint64_t upload_total(const struct detectors *detectors)
{
    uint64_t total = 0;

    for (size_t i = 0; i < COUNT(detectors->uploads); i++)
        total += detectors->uploads[i];
    return total;
}

uint64_t detectors_upload_allowance(const struct detectors *detectors)
{
    const struct alert_setting *setting = &detectors->settings[DETECTOR_UPLOAD];

    return setting->response < RESPONSE_PAUSE ? UINT64_MAX
                                              : setting->threshold - upload_total(detectors);
}

void detectors_upload(struct detectors *detectors, int64_t now, uint64_t bytes)
{
    const int64_t parts = COUNT(detectors->uploads);
    int64_t tenth = now / (DETECTORS_UPLOAD_WINDOW / parts);

    for (int64_t old = GREATER(detectors->upload_tenth, tenth - parts); old < tenth;)
        detectors->uploads[++old % parts] = 0;
    detectors->upload_tenth = tenth;
    detectors->uploads[tenth % parts] += bytes;
    uint64_t total = upload_total(detectors);
    if (total < detectors->settings[DETECTOR_UPLOAD].threshold)
        return;
    memset(detectors->uploads, 0, sizeof(detectors->uploads));
    detectors_raise(detectors, DETECTOR_UPLOAD, "%s were sent within ten minutes",
                    units_format(UNIT_BYTES, total).text);
}

void detectors_cpu(struct detectors *detectors, int64_t now, int64_t cpu_time, uint64_t thousandths)
{
    int64_t full = thousandths ? (int64_t)LESSER(thousandths, 1000) : 1000;
    int64_t elapsed = now - detectors->cpu_looked;
    bool busy = detectors->cpu_looked &&
                cpu_time - detectors->cpu_time >= elapsed / 100000 * full * BUSY_PERCENT;
    uint64_t threshold = detectors->settings[DETECTOR_CPU].threshold;

    detectors->cpu_looked = now;
    detectors->cpu_time = cpu_time;
    detectors->cpu_busy = busy ? detectors->cpu_busy + elapsed : 0;
    if ((uint64_t)(detectors->cpu_busy / NS_PER_MS) < threshold)
        return;
    detectors->cpu_busy = 0;
    detectors_raise(detectors, DETECTOR_CPU, "a CPU has been kept busy for %s",
                    units_format(UNIT_MILLISECONDS, threshold).text);
}

void detectors_clear_alerts(struct detectors *detectors)
{
    FOR_EACH (alert, &detectors->alerts)
        free(alert->text);
    free(TAKE(detectors->alerts.items));
    detectors->alerts.count = 0;
}
