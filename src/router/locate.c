/* Finds a sandbox's worker: where it was, then by asking all, then by having one adopt it. */
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/text_at.h"
#include "router/router.h"

/* How long a request waits for a sandbox that is moving, and for one that only the store says runs.
 */
#define MOVE_PATIENCE (50 * NS_PER_SECOND)
#define CLAIM_PATIENCE NS_PER_SECOND
#define PAUSE_LEAST_US 10000
#define PAUSE_MOST_US 320000

enum whereabouts {
    HELD,
    MOVING,
    CLAIMED, /* by a worker that has not said so */
    UNHELD,
};

struct search {
    struct worker_errand *errand;
    const char *id;
    struct worker *home, *holder;
    bool home_has_answered;
};

static enum whereabouts ask_around(struct search *search, const struct crew *crew)
{
    enum whereabouts found = UNHELD;
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};

    link_compose(ASK_HOLDS, search->id, NULL, &request);
    links_ask(search->errand->router, crew, &request, ASK_BRIEF, &answers);
    search->home_has_answered = false;
    FOR_EACH (answer, &answers) {
        if (answer->reply.status == 204) {
            search->holder = answer->worker;
            return HELD;
        }
        search->home_has_answered |= answer->worker == search->home && answer->reply.status;
        if (text_equal(answer_refusal(answer), REFUSAL_LATER))
            found = MOVING;
    }
    return found;
}

static enum whereabouts ask_all(struct search *search)
{
    AUTO_CREW crew = {0};

    roster_gather(search->errand->router->roster, &crew);
    return ask_around(search, &crew);
}

/* One worker may lack the sandbox's image or tier, so each is tried. */
static int have_adopted(struct search *search, struct error *err)
{
    struct router *router = search->errand->router;
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};
    AUTO_CREW crew = {0};
    int result = UNHELD;

    roster_rank(router->roster, &crew);
    if (crew.count == 0)
        return errand_put_off(search->errand, NO_WORKER, err);
    link_compose(ASK_ADOPT, search->id, NULL, &request);
    FOR_EACH (each, &crew) {
        if (!(*each)->has_store)
            continue;
        (*each)->making++;
        struct answer *answer = link_ask(router, *each, &request, ASK_LONG, &answers);
        (*each)->making--;
        if (answer->reply.status == 204) {
            search->holder = *each;
            (*each)->sandboxes++;
            return HELD;
        }
        /* Another may have taken it from the store meanwhile. */
        if (answer->reply.status == 404)
            return (int)ask_all(search);
        if (answer->reply.status == 409)
            return CLAIMED;
        AUTO_JSON *body = answer_json(answer);
        result = HTTP_FAIL(err, 503, "no worker can take sandbox %s over: %.500s", search->id,
                           text_at(body, "message") ?: "none answers");
    }
    return result;
}

/* Whether it may still be on a worker that cannot be asked. */
static bool is_in_doubt(const struct search *search)
{
    if (search->home_has_answered)
        return false;
    if (search->home && worker_is_missed(search->home))
        return true;
    return *search->id == WORKER_TAG_MARK &&
           clock_steady() < search->errand->router->roster->doubts_until;
}

static int give_up(const struct search *search, struct error *err)
{
    bool is_named = search->home && !search->home_has_answered && worker_is_missed(search->home);

    if (is_named)
        return HTTP_FAIL(err, 502, "the worker of sandbox %s, %s, does not answer", search->id,
                         search->home->name);
    return HTTP_FAIL(err, 502,
                     "no worker that answers has sandbox %s; it has ended, or its worker is lost",
                     search->id);
}

/* A body that streams cannot be sent twice, so the worker is asked before it is. */
static int try_home(struct search *search, struct error *err)
{
    if (!search->home || !worker_may_answer(search->home) ||
        (!search->errand->is_whole && ask_around(search, &(struct crew){&search->home, 1}) != HELD))
        return 0;
    return errand_relay(search->errand, search->home, search->id, err);
}

int locate_sandbox(struct worker_errand *errand, const char *id, struct error *err)
{
    struct roster *roster = errand->router->roster;
    int64_t began = clock_steady();
    int64_t claim_due = INT64_MAX;

    if (strlen(id) != LEASE_ID_LEN || !text_is_name(id, "", LEASE_ID_LEN))
        return place_anywhere(errand, err);
    struct search search = {errand, id, roster_home(roster, id)};
    int done = try_home(&search, err);
    for (unsigned pause = PAUSE_LEAST_US; done == 0; pause = LESSER(2 * pause, PAUSE_MOST_US)) {
        int64_t asked = clock_steady();
        int found = (int)ask_all(&search);

        if (found == UNHELD)
            TRY(found = have_adopted(&search, err));
        /* Any worker words the answer to a sandbox that is not there, after it has seen the key. */
        if (found == UNHELD)
            return is_in_doubt(&search) ? give_up(&search, err) : place_anywhere(errand, err);
        if (found == HELD) {
            roster_note_move(roster, id, search.home = search.holder);
            if ((done = errand_relay(errand, search.holder, id, err)) != 0)
                break;
        }
        /* Only a round that began after the wait counts, since losing a race for it takes time. */
        if (found == CLAIMED && asked > claim_due)
            return give_up(&search, err);
        int64_t due = clock_steady() + CLAIM_PATIENCE;
        claim_due = found == CLAIMED ? LESSER(claim_due, due) : INT64_MAX;
        if (clock_steady() > began + MOVE_PATIENCE)
            return errand_put_off(errand, "the sandbox is still moving to another worker", err);
        usleep(pause);
    }
    return done < 0 ? -1 : 0;
}

int locate_signer(struct worker_errand *errand, struct error *err)
{
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};
    AUTO_CREW crew = {0};

    roster_gather(errand->router->roster, &crew);
    link_compose(ASK_SIGNER, NULL, errand->call->http, &request);
    links_ask(errand->router, &crew, &request, HTTP_PATIENCE, &answers);
    FOR_EACH (answer, &answers)
        if (answer->reply.status == 200)
            return locate_sandbox(errand, buf_text(&answer->reply.body), err);
    return place_anywhere(errand, err);
}
