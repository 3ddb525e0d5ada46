#include "policy/alerts.h"

#include <string.h>

#include "base/text.h"

const char *const alert_responses[] = {"off", "log", "notify", "pause", "kill", NULL};

const struct alert_kind alert_kinds[DETECTOR_COUNT] = {
    [DETECTOR_SYSCALL] = {"syscall",
                          UNIT_COUNT,
                          {RESPONSE_LOG, 1},
                          "an unexpected system call",
                          "unexpected system calls"},
    [DETECTOR_MOUNT] =
        {"mount", UNIT_COUNT, {RESPONSE_NOTIFY, 1}, "an attempt to mount", "attempts to mount"},
    [DETECTOR_BLOCKED] =
        {"blocked", UNIT_COUNT, {RESPONSE_LOG, 1}, "a blocked destination", "blocked destinations"},
    [DETECTOR_PROTECTED] = {"protected",
                            UNIT_COUNT,
                            {RESPONSE_LOG, 1},
                            "a protected path was changed",
                            "protected paths were changed"},
    [DETECTOR_DELETION] =
        {"deletion", UNIT_COUNT, {RESPONSE_NOTIFY, 50}, "a file was deleted", "files were deleted"},
    [DETECTOR_CPU] = {"cpu", UNIT_MILLISECONDS, {RESPONSE_NOTIFY, 1800000}},
    [DETECTOR_UPLOAD] = {"upload", UNIT_BYTES, {RESPONSE_NOTIFY, 100 * MIB}},
    [DETECTOR_TIME] = {"time", UNIT_COUNT, {RESPONSE_NOTIFY, 90}},
    [DETECTOR_ENDPOINT] = {"endpoint", UNIT_COUNT, {RESPONSE_LOG, 3}},
    [DETECTOR_CREEP] = {"creep", UNIT_COUNT, {RESPONSE_NOTIFY, 5}},
    [DETECTOR_TOOL] = {"tool",
                       UNIT_COUNT,
                       {RESPONSE_LOG, 1},
                       "a tool was called for the first time",
                       "tools were called for the first time"},
    [DETECTOR_PIN] = {"pin",
                      UNIT_COUNT,
                      {RESPONSE_NOTIFY, 1},
                      "a server differs from its pin",
                      "changes of a server were withheld"},
    [DETECTOR_CALLS] = {"calls",
                        UNIT_COUNT,
                        {RESPONSE_NOTIFY, 120},
                        "a call within a minute",
                        "calls within a minute"},
};

static int parse(const char *entry, enum detector *detector, struct alert_setting *setting,
                 struct error *err)
{
    AUTO_STRV words = {0};
    AUTO_STRV names = {0};

    strv_split(&words, entry, "=:, \t");
    const char *const *word = strv_words(&words);
    for (*detector = 0; *detector < DETECTOR_COUNT; ++*detector) {
        if (*word && strcasecmp(*word, alert_kinds[*detector].name) == 0)
            break;
        strv_add(&names, alert_kinds[*detector].name);
    }
    AUTO_FREE char *all = strv_join(&names, ", ");
    if (*detector == DETECTOR_COUNT)
        return FAIL(err, "unknown detector \"%.40s\"; they are %s", *word ? *word : "", all);
    *setting = alert_kinds[*detector].usual;
    if (!*++word)
        return FAIL(err, "%1$s needs a response, a threshold or both: %1$s=pause",
                    alert_kinds[*detector].name);
    for (enum alert_response response = 0; alert_responses[response] && *word; response++) {
        if (strcasecmp(*word, alert_responses[response]) == 0) {
            setting->response = response;
            word++;
            break;
        }
    }
    AUTO_FREE char *rest = strv_join(
        &(struct strv){(char **)word, words.count - (size_t)(word - strv_words(&words))}, " ");
    if (*rest && (rest[0] < '0' || rest[0] > '9'))
        return FAIL(err, "unknown response \"%.40s\"; it is off, log, notify, pause or kill", rest);
    rest[strcspn(rest, *detector == DETECTOR_TIME ? "%" : "")] = '\0';
    if (*rest)
        TRY(units_parse(alert_kinds[*detector].unit, rest, &setting->threshold, err));
    if (setting->threshold == 0 || (*detector == DETECTOR_TIME && setting->threshold > 99))
        return FAIL(err, "the threshold of %s is above 0, and for time a percentage below 100",
                    alert_kinds[*detector].name);
    return 0;
}

static char *spell(enum detector detector, struct alert_setting setting)
{
    return text_format("%s=%s %s", alert_kinds[detector].name, alert_responses[setting.response],
                       units_format_exactly(alert_kinds[detector].unit, setting.threshold).text);
}

int alert_parse(const char *entry, char **spelt, struct error *err)
{
    enum detector detector = 0;
    struct alert_setting setting = {0};

    TRY(parse(entry, &detector, &setting, err));
    *spelt = spell(detector, setting);
    return 0;
}

struct alert_setting alert_setting_of(const struct strv *entries, enum detector detector)
{
    STRV_EACH (entry, entries) {
        enum detector named = 0;
        struct alert_setting setting = {0};
        struct error ignored;

        if (parse(entry, &named, &setting, &ignored) == 0 && named == detector)
            return setting;
    }
    return alert_kinds[detector].usual;
}

char *alert_tighten(const struct strv *entries, const char *entry)
{
    enum detector detector = 0;
    struct alert_setting asked = {0};
    struct error ignored;

    if (parse(entry, &detector, &asked, &ignored) < 0)
        return text_copy(entry);
    struct alert_setting now = alert_setting_of(entries, detector);
    return spell(detector, (struct alert_setting){GREATER(now.response, asked.response),
                                                  LESSER(now.threshold, asked.threshold)});
}
