/* E2B's control routes. e2b.c has their table, and docs/e2b.md what they do. */
#pragma once

#include "server/moving.h"
#include "server/tenancy.h"

/* Clients choose features by this. */
#define E2B_ENVD_VERSION "0.6.4"

#define E2B_PAGE_MAX 100

/* In e2b_input.c. Each of these fails with 400, and leaves what is absent or null as it is. */
int e2b_read_switch(const json_t *body, const char *key, bool *value, struct error *err);
int e2b_read_number(const json_t *body, const char *key, int64_t least, int64_t most,
                    int64_t *value, struct error *err);
int e2b_query_number(const struct call *call, const char *key, int64_t least, int64_t most,
                     int64_t *value, struct error *err);

/* In nanoseconds. `usual` is in seconds, and is cut to the key's lifetime. */
int e2b_read_timeout(const struct call *call, const json_t *body, const char *key, int64_t usual,
                     int64_t *timeout, struct error *err);

/* All of a request to create one, but its template and its time-out. */
int e2b_read_wishes(const struct terms *terms, json_t *body, struct lease *lease,
                    struct error *err);

/* Sets the lease's network and its narrowing. `internet` is allow_internet_access, or NULL. */
int e2b_read_network(const struct terms *terms, json_t *network, json_t *internet,
                     struct lease *lease, struct error *err);

/* Evaluates to -1, and has a failure with 429 say when to come back. */
int e2b_refuse(struct call *call, struct error *err);

/* A sandbox as a listing has it. */
json_t *e2b_describe(const struct lease *lease);

/*
 * Answers with one page of `entries`, each of which is [time, id, value], by the query's limit,
 * order and nextToken.
 */
int e2b_reply_page(struct call *call, json_t *entries, struct error *err);

/* Fails with 404 unless the caller has a snapshot of that id or name, here or in the store. */
int e2b_find_snapshot(const struct call *call, const char *name, struct lease *lease,
                      struct error *err);

handler e2b_list, e2b_list_pages;
handler e2b_metrics, e2b_metrics_of_many, e2b_logs, e2b_log_entries;
handler e2b_snapshot, e2b_snapshots, e2b_templates, e2b_template, e2b_delete_template;
