/* Keeps the roster. Each worker has a process that watches it, so one that hangs delays no other.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/text_at.h"
#include "router/router.h"
#include "server/tallies.h"

#define SCOUT_PAUSE_US 1000000

/* One that the engine no longer lists is watched until it has been silent for so long. */
#define FAREWELL (30 * NS_PER_SECOND)

static void tell(const struct worker *worker, const char *state, const char *why)
{
    server_log("worker",
               json_pack("{ssssss*}", "worker", worker->name, "state", state, "error", why));
}

/* Returns NULL, or why it does not count as an answer. */
static const char *take_status(struct roster *roster, struct worker *worker,
                               const struct answer *answer)
{
    AUTO_JSON *status = answer->reply.status == 200 ? answer_json(answer) : NULL;
    const char *tag = text_at(status, "tag");

    if (!answer->reply.status)
        return answer->problem == EPROTO ? "it is no worker with this cluster's key"
                                         : strerror(answer->problem);
    if (!tag || json_stored_number(status, "version") != WORKER_VERSION)
        return "it is of another version";
    /* Another worker has come to the same address. */
    if (worker->tag != roster_tag(tag) && worker_is_missed(worker))
        roster->doubts_until = clock_steady() + ROSTER_DOUBT;
    worker->tag = roster_tag(tag);
    worker->stage = (int)json_stored_number(status, "stage");
    worker->sandboxes = json_stored_number(status, "sandboxes");
    worker->room = json_stored_number(status, "room");
    worker->has_store = json_is_true(json_object_get(status, "store"));
    worker->heard = clock_steady();
    return NULL;
}

static void watch(struct router *router, struct worker *worker)
{
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};
    const char *told = NULL;

    link_compose(ASK_STATUS, NULL, NULL, &request);
    while (worker->is_listed || clock_steady() < worker->heard + FAREWELL) {
        const struct answer *answer = link_ask(router, worker, &request, ASK_BRIEF, &answers);

        /* A worker closes its idle connections when it begins to drain. */
        if (answer->problem == ECONNRESET && worker->is_up)
            answer = link_ask(router, worker, &request, ASK_BRIEF, &answers);
        const char *why = take_status(router->roster, worker, answer);
        const char *state = worker->stage == WORKER_DRAINED ? "drained"
                            : why                           ? "down"
                            : worker->stage == WORKER_READY ? "ready"
                                                            : "draining";
        if (why && worker->is_up && worker_is_missed(worker))
            router->roster->doubts_until = clock_steady() + ROSTER_DOUBT;
        worker->is_up = !why;
        if (!text_equal(state, told))
            tell(worker, told = state, why);
        usleep(WORKER_BEAT / 1000);
    }
}

static struct worker *enter(struct roster *roster, struct endpoint endpoint)
{
    struct worker *vacant = NULL;
    bool is_v4 = address_is_v4(endpoint.address);

    FOR_EACH (worker, roster) {
        if (!worker->is_used)
            vacant = vacant ?: worker;
        else if (worker->endpoint.port == endpoint.port &&
                 address_equal(worker->endpoint.address, endpoint.address))
            return worker;
    }
    if (!vacant && roster->count == ROSTER_MAX)
        return NULL;
    vacant = vacant ?: &roster->items[roster->count++];
    vacant->endpoint = endpoint;
    snprintf(vacant->name, sizeof(vacant->name), "%s%s%s:%u", is_v4 ? "" : "[",
             address_format(endpoint.address).text, is_v4 ? "" : "]", endpoint.port);
    vacant->tag = 0;
    vacant->stage = WORKER_READY;
    vacant->heard = clock_steady();
    vacant->is_used = true;
    return vacant;
}

/* While the engine cannot be asked, the last list stands. */
static int survey(struct router *router, struct error *err)
{
    struct roster *roster = router->roster;
    struct endpoints found = {0};
    bool listed[ROSTER_MAX] = {0};
    int result = discovery_find(&router->discovery, &found, err);

    FOR_EACH (endpoint, &found) {
        struct worker *worker = enter(roster, *endpoint);

        if (worker)
            listed[worker - roster->items] = true;
        else
            result = FAIL(err, "a router takes %d workers at most", ROSTER_MAX);
    }
    FOR_EACH (worker, roster)
        worker->is_listed = listed[worker - roster->items] || (result < 0 && worker->is_listed);
    free(found.items);
    return result;
}

static pid_t start_watcher(struct router *router, struct worker *worker)
{
    pid_t scout = getpid();
    pid_t pid = fork();

    if (pid != 0)
        return pid;
    prctl(PR_SET_NAME, "berm-watcher", 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0);
    if (getppid() == scout)
        watch(router, worker);
    _exit(0);
}

void scout_run(const struct server *server)
{
    struct router *router = server->front->context;
    AUTO_FREE char *complaint = NULL;
    pid_t watchers[ROSTER_MAX] = {0};

    prctl(PR_SET_NAME, "berm-scout", 0, 0, 0);
    while (server->tallies->stage == WORKER_READY) {
        struct error err;
        const char *why = survey(router, &err) < 0 ? err.text : NULL;

        if (!text_equal(why, complaint))
            server_log("discovery",
                       json_pack("{so*}", "error", why ? json_report_text(why) : NULL));
        text_replace(&complaint, why);
        FOR_EACH (worker, router->roster) {
            pid_t *watcher = &watchers[worker - router->roster->items];

            if (*watcher > 0 && waitpid(*watcher, NULL, WNOHANG) == 0)
                continue;
            *watcher = worker->is_used && (worker->is_listed || worker->is_up)
                           ? start_watcher(router, worker)
                           : 0;
            /* It is remembered for a while, so that an error can name it. */
            if (*watcher == 0 && clock_steady() > worker->heard + ROSTER_DOUBT)
                worker->is_used = false;
        }
        usleep(SCOUT_PAUSE_US);
    }
}
