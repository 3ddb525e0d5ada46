/* Lists of sandboxes, and pages of any list. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"
#include "server/e2b.h"
#include "server/worker.h"

/* A token is the place of a page's last entry, so entries may come and go between pages. */
#define TIME_DIGITS 19

struct placed {
    char *place;
    json_t *value;
};

static int by_place(const void *a, const void *b)
{
    return strcmp(((const struct placed *)a)->place, ((const struct placed *)b)->place);
}

int e2b_reply_page(struct call *call, json_t *entries, struct error *err)
{
    AUTO_FREE char *token = http_query(call->http, "nextToken");
    AUTO_FREE char *order = http_query(call->http, "order");
    size_t count = json_array_size(entries);
    AUTO_FREE struct placed *all = memory_zeroed(count + 1, sizeof(*all));
    AUTO_STRV places = {0};
    int64_t limit = E2B_PAGE_MAX;

    TRY(e2b_query_number(call, "limit", 1, E2B_PAGE_MAX, &limit, err));
    if (order && !words_have(WORDS("asc", "desc"), order))
        return HTTP_FAIL(err, 400, "order must be asc or desc");
    if (token && *token &&
        (strspn(token, "0123456789") != TIME_DIGITS || token[TIME_DIGITS] != '-'))
        return HTTP_FAIL(err, 400, "Invalid next token");
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(entries, i);

        strv_printf(&places, "%0*lld-%s", TIME_DIGITS, json_integer_value(json_array_get(entry, 0)),
                    json_string_value(json_array_get(entry, 1)));
        all[i] = (struct placed){places.items[i], json_array_get(entry, 2)};
    }
    memory_sort(all, count, sizeof(*all), by_place);
    bool rises = text_equal(order, "asc");
    json_t *page = json_array();
    AUTO_BUF listed = {0};
    const char *last = "";
    for (size_t i = 0; i < count; i++) {
        const struct placed *entry = &all[rises ? i : count - 1 - i];

        if (token && *token &&
            (rises ? strcmp(entry->place, token) : strcmp(token, entry->place)) <= 0)
            continue;
        if (json_array_size(page) == (size_t)limit) {
            fields_set(&call->http->reply, "X-Next-Token", last);
            break;
        }
        json_array_append(page, entry->value);
        last = entry->place;
        buf_printf(&listed, "%s%s", listed.len ? " " : "", last);
    }
    /* A router merges pages by these. */
    if (call->server->tag)
        fields_set(&call->http->reply, WORKER_PLACES, buf_text(&listed));
    http_reply_json(call->http, 200, page);
    return 0;
}

/* The JavaScript SDK encodes each name and value once more than the others do. */
static char *decode_twice(const char *text, size_t len, char **once)
{
    *once = http_decode(text, len, true);
    return *once ? http_decode(*once, strlen(*once), false) : NULL;
}

static bool has_pair(const struct lease *lease, const char *pair)
{
    size_t len = strcspn(pair, "=");
    AUTO_FREE char *name = NULL;
    AUTO_FREE char *value = NULL;
    AUTO_FREE char *plain_name = decode_twice(pair, len, &name);
    AUTO_FREE char *plain_value = decode_twice(pair + len + 1, strlen(pair + len + 1), &value);

    return (name && value && text_equal(text_at(lease->metadata, name), value)) ||
           (plain_name && plain_value &&
            text_equal(text_at(lease->metadata, plain_name), plain_value));
}

struct filter {
    struct strv pairs, states;
    char *template;
    int64_t since;
};

static void filter_free(struct filter *filter)
{
    strv_free(&filter->pairs);
    strv_free(&filter->states);
    free(filter->template);
}

static int read_filter(const struct call *call, struct filter *filter, struct error *err)
{
    AUTO_FREE char *metadata = http_query(call->http, "metadata");
    AUTO_FREE char *since = http_query(call->http, "startedAfter");
    AUTO_STRV states = {0};

    filter->template = http_query(call->http, "template");
    strv_split(&filter->pairs, metadata ? metadata : "", "&");
    STRV_EACH (pair, &filter->pairs)
        if (!strchr(pair, '='))
            return HTTP_FAIL(err, 400, "metadata takes NAME=VALUE pairs, joined by &");
    http_query_all(call->http, "state", &states);
    STRV_EACH (listed, &states)
        strv_split(&filter->states, listed, ",");
    STRV_EACH (state, &filter->states)
        if (!words_have(WORDS("running", "paused"), state))
            return HTTP_FAIL(err, 400, "state must be running or paused");
    AUTO_FREE char *exact = since && strlen(since) == strlen("2026-01-02T03:04:05Z")
                                ? text_format("%.19s.000%s", since, since + 19)
                                : NULL;
    if (since && !(filter->since = units_parse_iso_time(exact ? exact : since)))
        return HTTP_FAIL(err, 400,
                         "startedAfter must be a time in UTC, as 2026-01-02T03:04:05.678Z");
    return 0;
}

static bool passes(const struct filter *filter, const struct lease *lease)
{
    STRV_EACH (pair, &filter->pairs)
        if (!has_pair(lease, pair))
            return false;
    return lease->started >= filter->since &&
           (!filter->template || text_equal(filter->template, lease->template)) &&
           (filter->states.count == 0 ||
            strv_has(&filter->states, lease->paused ? "paused" : "running"));
}

/* What runs here comes first, then the store's word, and then what the store has yet to get. */
static bool find_listed(const struct call *call, const json_t *stored, const char *id,
                        struct lease *lease)
{
    struct error ignored;
    bool is_here = lease_load(call->server, id, lease, &ignored) == 0 && lease->phase == LEASE_HELD;

    if ((is_here && !lease->paused) || !json_object_get(stored, id))
        return is_here && lease_open_live(call, id, lease, &ignored) == 0;
    lease_from_json(json_object_get(stored, id), lease);
    return lease->phase == LEASE_HELD;
}

static int gather(const struct call *call, bool in_pages, json_t *entries, struct error *err)
{
    AUTO(filter_free) struct filter filter = {0};
    AUTO_STRV ids = {0};
    AUTO_JSON *stored = json_object();
    const char *stored_id;
    json_t *value;

    TRY(read_filter(call, &filter, err));
    leases_list(call->server, call->key.id, &ids);
    if (in_pages && (filter.states.count == 0 || strv_has(&filter.states, "paused")))
        TRY(moving_list(call->server, call->key.id, stored, err));
    json_object_foreach (stored, stored_id, value)
        strv_add(&ids, stored_id);
    strv_sort(&ids);
    STRV_EACH (id, &ids) {
        AUTO_LEASE lease = {0};

        if (!find_listed(call, stored, id, &lease) || !passes(&filter, &lease))
            continue;
        if (in_pages)
            json_array_append_new(
                entries, json_pack("[Iso]", (json_int_t)lease.started, id, e2b_describe(&lease)));
        else if (!lease.paused)
            json_array_append_new(entries, e2b_describe(&lease));
    }
    return 0;
}

int e2b_list(struct call *call, struct error *err)
{
    AUTO_JSON *entries = json_array();

    TRY(gather(call, false, entries, err));
    http_reply_json(call->http, 200, TAKE(entries));
    return 0;
}

int e2b_list_pages(struct call *call, struct error *err)
{
    AUTO_JSON *entries = json_array();

    TRY(gather(call, true, entries, err));
    return e2b_reply_page(call, entries, err);
}
