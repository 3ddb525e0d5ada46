#include <stdlib.h>
#include <string.h>

#include "assess/rubric.h"
#include "base/say.h"
#include "base/text.h"
#include "base/text_at.h"
#include "cli/implementations.h"

#define CHANGES_SHOWN 3

static const char *const leg_names[LEG_COUNT][2] = {
    {"private_data", "private data"},
    {"untrusted_input", "untrusted input"},
    {"way_out", "a way out"},
};

static int number_at(const json_t *object, const char *key)
{
    return (int)json_stored_number(object, key);
}

static void add_to(json_t *object, const char *key, unsigned more)
{
    json_object_set_new(object, key, json_integer(number_at(object, key) + (int)more));
}

static json_t *grade(const struct exposure *exposure)
{
    json_t *areas = json_object(), *criteria = json_array(), *changes = json_array();
    unsigned score = 0;

    for (const struct criterion *criterion = rubric; criterion->id; criterion++) {
        AUTO_STRV faults = {0};
        bool met = criterion_check(criterion, exposure, &faults);
        json_t *row = json_pack("{sssssisssssbso}", "area", criterion->area, "id", criterion->id,
                                "points", criterion->points, "text", criterion->text, "change",
                                criterion->cure, "met", met, "faults", json_report_list(&faults));
        size_t at = 0;

        if (!json_object_get(areas, criterion->area))
            json_object_set_new(areas, criterion->area, json_object());
        add_to(json_object_get(areas, criterion->area), "score", met ? criterion->points : 0);
        add_to(json_object_get(areas, criterion->area), "of", criterion->points);
        score += met ? criterion->points : 0;
        json_array_append_new(criteria, row);
        while (number_at(json_array_get(changes, at), "points") >= (int)criterion->points)
            at++;
        if (!met)
            json_array_insert(changes, at, row);
        json_array_remove(changes, CHANGES_SHOWN);
    }
    return json_pack("{siss#sosososo}", "score", score, "grade", &(char){rubric_grade(score)}, 1,
                     "areas", areas, "criteria", criteria, "changes", changes, "refusals",
                     json_report_list(&exposure->refusals));
}

static json_t *find_trifecta(const struct exposure *exposure)
{
    struct strv legs[LEG_COUNT] = {0};
    json_t *report = json_object();
    bool present = true;

    exposure_trifecta(exposure, legs);
    for (enum leg leg = 0; leg < LEG_COUNT; leg++) {
        present = present && legs[leg].count;
        json_object_set_new(report, leg_names[leg][0], json_report_list(&legs[leg]));
        strv_free(&legs[leg]);
    }
    json_object_set_new(report, "present", json_boolean(present));
    return report;
}

static char *some_of(const json_t *list)
{
    size_t count = json_array_size(list), shown = LESSER(count, 4);
    AUTO_BUF text = {0};

    for (size_t i = 0; i < shown; i++)
        buf_printf(&text, "%s%s", i ? "; " : "", json_string_value(json_array_get(list, i)));
    if (count > shown)
        buf_printf(&text, "; and %zu more", count - shown);
    return buf_take(&text);
}

static void show(const json_t *report)
{
    const json_t *trifecta = json_object_get(report, "trifecta");
    json_t *area, *row;
    const char *name;
    size_t index;

    print_line("%d of 100, grade %s", number_at(report, "score"), text_at(report, "grade"));
    json_object_foreach (json_object_get(report, "areas"), name, area) {
        print_line("  %-10s %2d of %2d", name, number_at(area, "score"), number_at(area, "of"));
        json_array_foreach (json_object_get(report, "criteria"), index, row) {
            AUTO_FREE char *faults = some_of(json_object_get(row, "faults"));

            if (*faults && text_equal(text_at(row, "area"), name))
                print_line("%13s-%d %s: %s", "", number_at(row, "points"), text_at(row, "id"),
                           faults);
        }
    }
    if (json_is_true(json_object_get(trifecta, "present"))) {
        print_line("The lethal trifecta: what the agent reads could make it send your data away.");
        for (enum leg leg = 0; leg < LEG_COUNT; leg++) {
            AUTO_FREE char *causes = some_of(json_object_get(trifecta, leg_names[leg][0]));

            print_line("  %-16s %s", leg_names[leg][1], causes);
        }
    }
    json_array_foreach (json_object_get(report, "changes"), index, row) {
        if (index == 0)
            print_line("What would help most:");
        print_line("  +%d %s: %s", number_at(row, "points"), text_at(row, "id"),
                   text_at(row, "change"));
    }
}

int score_command(struct invocation *call, struct error *err)
{
    AUTO_EXPOSURE exposure = {&call->state, &call->project};
    const char *given = cli_has(call, "min") ? cli_value(call, "min") : "0";
    long least = strtol(given, NULL, 10);

    if (!*given || given[strspn(given, "0123456789")] || least > 100) {
        error_set(err, 0, "--min takes a number from 0 to 100");
        return cli_usage_error(call, err);
    }
    TRY(cli_open(call, err));
    TRY(cli_load_policy(call, false, err));
    project_report_policy(&call->project);
    TRY(exposure_read(&exposure, err));
    exposure_probe(&exposure);

    AUTO_JSON *report = grade(&exposure);
    json_object_set_new(report, "trifecta", find_trifecta(&exposure));
    STRV_EACH (refusal, &exposure.refusals)
        say("a run would be refused here: %s", refusal);
    (cli_has(call, "json") ? json_print : show)(report);
    if (number_at(report, "score") < least)
        return FAIL(err, "the score is %d, below the least of %ld", number_at(report, "score"),
                    least);
    return least && exposure.refusals.count ? FAIL(err, "this host cannot enforce the policy") : 0;
}
