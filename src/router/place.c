/* Requests that are for no worker in particular. */
#include "router/router.h"

/* Another worker may have the template, the tier or the room. */
static bool is_local_trouble(int status)
{
    return status == 404 || status == 409 || status == 429 || (status >= 500 && status != 501);
}

/* A worker that is full tells more than one that has failed, and that one more than a 404. */
static int weight_of(int status)
{
    return status == 429 ? 3 : status == 404 ? 1 : 2;
}

int place_sandbox(struct worker_errand *errand, struct error *err)
{
    AUTO_ANSWERS best = {0};
    AUTO_BUF request = {0};
    AUTO_CREW crew = {0};

    errand_compose(errand, NULL, NULL, &request);
    roster_rank(errand->router->roster, &crew);
    FOR_EACH (each, &crew) {
        AUTO_ANSWERS answers = {0};

        (*each)->making++;
        struct answer *answer = link_ask(errand->router, *each, &request, ASK_LONG, &answers);
        (*each)->sandboxes += answer->reply.status == 201;
        (*each)->making--;
        if (!answer_counts(answer))
            continue;
        if (!is_local_trouble(answer->reply.status))
            return errand_reply(errand, answer);
        if (best.count == 0 ||
            weight_of(answer->reply.status) > weight_of(best.items->reply.status)) {
            answers_free(&best);
            best = answers;
            answers = (struct answers){0};
        }
    }
    return best.count > 0 ? errand_reply(errand, best.items)
                          : errand_put_off(errand, NO_WORKER, err);
}

int place_anywhere(struct worker_errand *errand, struct error *err)
{
    AUTO_CREW crew = {0};

    roster_rank(errand->router->roster, &crew);
    FOR_EACH (each, &crew) {
        int done = errand_relay(errand, *each, NULL, err);

        if (done != 0)
            return done < 0 ? -1 : 0;
    }
    return errand_put_off(errand, NO_WORKER, err);
}
