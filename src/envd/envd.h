/*
 * berm-envd answers for E2B's envd inside a sandbox. It serves the one request on its standard
 * input, which the server has authenticated, and ends. What outlives a request is held by a process
 * of its own, which later requests find at an abstract socket:
 *
 *     init ── minder ── berm-envd ─┬─ a holder ── the command
 *                                  └─ a watcher
 *
 * It has no privilege that sudo does not give to everything in the sandbox.
 */
#pragma once

#include <sys/stat.h>

#include "base/units.h"
#include "http/http.h"

struct account {
    char *name, *home;
    uid_t uid;
    gid_t gid;
};

struct request {
    struct http *http;
    uid_t own_uid; /* of the sandbox's own user */
    struct account user;
    json_t *input;    /* a call's message */
    json_t *output;   /* a unary call's answer, which starts empty */
    int64_t deadline; /* on the steady clock, or INT64_MAX */
    int64_t quiet;    /* how long a stream may go without a message */
};

/* A failure leaves an HTTP status in `err->code`, which also stands for one of Connect's codes. */
typedef int envd_handler(struct request *request, struct error *err);

envd_handler process_start_call, process_connect_call, process_list_call, process_update_call,
    process_input_call, process_stream_input_call, process_signal_call, process_close_call;
envd_handler files_stat_call, files_make_dir_call, files_move_call, files_list_call,
    files_remove_call;
envd_handler watch_stream_call, watch_create_call, watch_events_call, watch_remove_call;
envd_handler files_upload, files_download, metrics_report;

/* `name` is NULL or empty for the sandbox's own user. */
int account_find(const char *name, uid_t own_uid, struct account *account, struct error *err);

/* The name of an id in /etc/passwd or /etc/group, or else its number. */
json_t *account_name(bool of_group, unsigned id);
void account_free(struct account *account);

/* Makes a client's path absolute. It is relative to the user's home, for which "~" stands too. */
int files_resolve(const struct request *request, const char *path, char **resolved,
                  struct error *err);

/* Makes the missing directories of `path`, for the user. */
int files_make_dirs(const struct request *request, const char *path, struct error *err);

/* Fails with the status that suits errno. */
int files_fail(const char *action, const char *path, struct error *err);

#define METADATA_PREFIX "user.e2b."

/* An EntryInfo, or NULL with errno set. */
json_t *files_describe(const char *path);
json_t *files_metadata(const char *path);
