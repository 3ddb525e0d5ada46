/* Requests that go to every worker, and whose answers become one. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"
#include "router/router.h"
#include "server/e2b.h"
#include "server/tallies.h"

#define MISSING "Berm-Missing"

/* Says how many workers are left out that may have something. */
static int ask_all(struct worker_errand *errand, const char *target, struct answers *answers,
                   struct error *err)
{
    struct roster *roster = errand->router->roster;
    struct fields *reply = &errand->call->http->reply;
    AUTO_BUF request = {0};
    AUTO_CREW crew = {0};
    size_t missing = 0;
    size_t heard = 0;

    /* In one pass, or one that is given up just now would be neither asked nor counted. */
    FOR_EACH (worker, roster)
        if (worker_may_answer(worker))
            *APPEND(&crew) = worker;
        else
            missing += worker->is_listed && worker_is_missed(worker);
    errand_compose(errand, NULL, target, &request);
    links_ask(errand->router, &crew, &request, HTTP_PATIENCE, answers);
    FOR_EACH (answer, answers) {
        heard += answer_counts(answer);
        missing += !answer_counts(answer) && worker_is_missed(answer->worker);
    }
    AUTO_FREE char *number = text_format("%zu", missing);
    if (missing > 0)
        fields_set(reply, MISSING, number);
    fields_set(reply, "Cache-Control", "no-store");
    fields_set(reply, "X-Content-Type-Options", "nosniff");
    return heard > 0 ? 0 : errand_put_off(errand, NO_WORKER, err);
}

typedef int folder(const struct answer *answer, json_t *value, json_t *merged, struct error *err);

/* Returns 1 if it has passed on a worker's error, since a list without that one's would mislead. */
static int fold_all(struct worker_errand *errand, const char *target, folder *fold, json_t *merged,
                    struct error *err)
{
    AUTO_ANSWERS answers = {0};

    TRY(ask_all(errand, target, &answers, err));
    FOR_EACH (answer, &answers)
        if (answer_counts(answer) && answer->reply.status != 200)
            return errand_reply(errand, answer) + 1;
    FOR_EACH (answer, &answers) {
        AUTO_JSON *value = answer_counts(answer) ? answer_json(answer) : NULL;

        if (answer_counts(answer) && fold(answer, value, merged, err) < 0)
            return HTTP_FAIL(err, 502, "the worker %s has answered in another form",
                             answer->worker->name);
    }
    return 0;
}

/* Several workers may know of one thing. Of a template, the oldest copy stands for all. */
static int fold_list(const struct answer *answer, json_t *list, json_t *merged, struct error *err)
{
    json_t *entry;
    size_t index;

    (void)answer;
    json_array_foreach (list, index, entry) {
        const char *name = NULL;

        for (const char *const *key = WORDS("sandboxID", "templateID", "id", "name"); *key && !name;
             key++)
            name = text_at(entry, *key);
        if (!name)
            return FAIL(err, "an entry has no name");
        const json_t *known = json_object_get(merged, name);
        if (!known ||
            strcmp(text_at(entry, "createdAt") ?: "", text_at(known, "createdAt") ?: "") < 0)
            json_object_set(merged, name, entry);
    }
    return json_is_array(list) ? 0 : FAIL(err, "it is no list");
}

int merge_lists(struct worker_errand *errand, struct error *err)
{
    AUTO_JSON *merged = json_object();
    int done = fold_all(errand, NULL, fold_list, merged, err);
    const char *name;
    json_t *entry;

    if (done != 0)
        return LESSER(done, 0);
    json_t *list = json_array();
    json_object_foreach (merged, name, entry)
        json_array_append(list, entry);
    http_reply_json(errand->call->http, 200, list);
    return 0;
}

/* A template's time differs between workers, so their pages would not fit together. */
int merge_template_pages(struct worker_errand *errand, struct error *err)
{
    AUTO_JSON *merged = json_object();
    AUTO_JSON *entries = json_array();
    int done = fold_all(errand, "/templates", fold_list, merged, err);
    const char *name;
    json_t *entry;

    if (done != 0)
        return LESSER(done, 0);
    json_object_foreach (merged, name, entry)
        json_array_append_new(
            entries,
            json_pack("[IsO]", (json_int_t)units_parse_iso_time(text_at(entry, "createdAt") ?: ""),
                      name, entry));
    return e2b_reply_page(errand->call, entries, err);
}

/* `merged` has "entries" by their ids, as e2b_reply_page takes them, and any worker's "token". */
static int fold_page(const struct answer *answer, json_t *page, json_t *merged, struct error *err)
{
    const char *token = fields_get(&answer->reply.fields, "X-Next-Token");
    AUTO_STRV places = {0};

    strv_split(&places, fields_get(&answer->reply.fields, WORKER_PLACES) ?: "", " ");
    if (!json_is_array(page) || json_array_size(page) != places.count)
        return FAIL(err, "it is no page");
    for (size_t i = 0; i < places.count; i++) {
        char *id;
        json_int_t time = strtoll(places.items[i], &id, 10);

        id += *id == '-';
        json_object_set_new(json_object_get(merged, "entries"), id,
                            json_pack("[IsO]", time, id, json_array_get(page, i)));
    }
    return token ? json_object_set_new(merged, "token", json_report_text(token)) : 0;
}

/* A token is a place in time, so each worker takes the same one, and the page is among theirs. */
int merge_pages(struct worker_errand *errand, struct error *err)
{
    AUTO_JSON *merged = json_pack("{s{}}", "entries");
    AUTO_JSON *entries = json_array();
    int done = fold_all(errand, NULL, fold_page, merged, err);
    const char *id;
    json_t *entry;

    if (done != 0)
        return LESSER(done, 0);
    json_object_foreach (json_object_get(merged, "entries"), id, entry)
        json_array_append(entries, entry);
    /* This stays only if that worker's page is the whole of ours. */
    if (text_at(merged, "token"))
        fields_set(&errand->call->http->reply, "X-Next-Token", text_at(merged, "token"));
    return e2b_reply_page(errand->call, entries, err);
}

static int fold_samples(const struct answer *answer, json_t *value, json_t *merged,
                        struct error *err)
{
    (void)answer;
    return json_object_update(merged, json_object_get(value, "sandboxes")) == 0
               ? 0
               : FAIL(err, "it has no samples");
}

int merge_samples(struct worker_errand *errand, struct error *err)
{
    AUTO_JSON *merged = json_object();
    int done = fold_all(errand, NULL, fold_samples, merged, err);

    if (done == 0)
        http_reply_json(errand->call->http, 200, json_pack("{sO}", "sandboxes", merged));
    return LESSER(done, 0);
}

/* A success comes before an error, and any error before a 404. */
int merge_first(struct worker_errand *errand, struct error *err)
{
    AUTO_ANSWERS answers = {0};
    struct answer *best = NULL;

    TRY(ask_all(errand, NULL, &answers, err));
    FOR_EACH (answer, &answers)
        if (answer_counts(answer) && (!best || best->reply.status == 404 ||
                                      (best->reply.status >= 300 && answer->reply.status < 300)))
            best = answer;
    return best ? errand_reply(errand, best) : errand_put_off(errand, NO_WORKER, err);
}

static void print_workers(struct roster *roster, struct buf *out)
{
    tallies_describe(out, "worker_up", "gauge", "Whether a worker answers this router.");
    FOR_EACH (worker, roster)
        if (worker->is_used && (worker->is_listed || worker->is_up))
            buf_printf(out, "berm_worker_up{worker=\"%s\"} %d\n", worker->name, worker->is_up);
    tallies_describe(out, "worker_sandboxes", "gauge", "A worker's running sandboxes.");
    FOR_EACH (worker, roster)
        if (worker->is_used && worker->is_up)
            buf_printf(out, "berm_worker_sandboxes{worker=\"%s\"} %lld\n", worker->name,
                       (long long)worker->sandboxes);
}

/* Its own, or those of the worker that the query names. Without keys, a worker judges the caller.
 */
int merge_metrics(struct worker_errand *errand, struct error *err)
{
    struct call *call = errand->call;
    AUTO_FREE char *wanted = http_query(call->http, "worker");
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};
    AUTO_BUF text = {0};
    AUTO_CREW crew = {0};
    bool may = call->key.monitors && !wanted;

    roster_gather(errand->router->roster, &crew);
    errand_compose(errand, NULL, NULL, &request);
    for (size_t i = 0; i < crew.count && !may; i++) {
        if (wanted && !text_equal(wanted, crew.items[i]->name))
            continue;
        struct answer *answer =
            link_ask(errand->router, crew.items[i], &request, HTTP_PATIENCE, &answers);
        may = answer->reply.status == 200;
        if (answer_counts(answer) && (wanted || !may))
            return errand_reply(errand, answer);
    }
    if (!may)
        return errand_put_off(errand, wanted ? "no worker of that name answers" : NO_WORKER, err);
    tallies_print_traffic(call->server->tallies, &text);
    print_workers(errand->router->roster, &text);
    http_reply(call->http, 200, "text/plain; version=0.0.4", text.data, text.len);
    return 0;
}
