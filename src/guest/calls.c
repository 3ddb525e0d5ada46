/* The commands' trapped calls. Only one that needs a decision waits for the host. */
#include "guest/agent.h"

static void resume(const struct agent *agent, const struct trapped_call *call, int refusal)
{
    if (agent->is_machine)
        trap_resume(agent->traps, call->id, refusal);
    else
        tracer_resume(call, refusal);
}

static bool is_news(const struct agent *agent, const struct sighting *seen)
{
    if (sighting_is_refused(seen))
        return true;
    if (seen->pid == agent->init)
        return false;
    return agent->plan.observation == OBSERVE_ALL || sighting_waits(seen) ||
           seen->kind == TRAP_OPEN ||
           (seen->kind == TRAP_CONNECT && address_kind(seen->address) != ADDRESS_LOOPBACK);
}

void calls_take(struct agent *agent, const struct trapped_call *call)
{
    AUTO_MESSAGE report = {.type = MSG_SIGHTED};
    struct sighting seen;

    sighting_take(&agent->witness, call, &seen);
    if (is_news(agent, &seen)) {
        sighting_encode(&seen, &report);
        tunnel_send(&agent->tunnel, &report);
    }
    if (sighting_waits(&seen) || (seen.kind == TRAP_CONNECT && !passages_admit(agent, &seen))) {
        *APPEND(&agent->held) = (struct held_call){*call, seen};
        return;
    }
    resume(agent, call, seen.refusal);
    sighting_free(&seen);
}

void calls_serve(struct agent *agent)
{
    struct trapped_call call;

    if (!agent->is_machine) {
        tracer_serve(agent);
    } else if (trap_receive(agent->traps, &call) == 0) {
        call.proc = ".";
        calls_take(agent, &call);
    }
}

static void forget(struct agent *agent, struct held_call *held)
{
    sighting_free(&held->seen);
    *held = agent->held.items[--agent->held.count];
}

static struct held_call *find(const struct agent *agent, uint64_t id)
{
    FOR_EACH (held, &agent->held)
        if (held->call.id == id)
            return held;
    return NULL;
}

void calls_release(struct agent *agent, uint64_t id, int refusal)
{
    struct held_call *held = find(agent, id);

    if (!held)
        return;
    resume(agent, &held->call, refusal);
    forget(agent, held);
}

void calls_obey(struct agent *agent, struct message *verdict)
{
    uint64_t id = message_number(verdict);
    int refusal = (int)message_number(verdict);
    const struct held_call *held = find(agent, id);

    /* An approval covers only what was shown. */
    if (held && !refusal && message_number(verdict) && !sighting_holds(&held->seen, &held->call))
        refusal = EPERM;
    calls_release(agent, id, refusal);
}

void calls_refuse_all(struct agent *agent)
{
    while (agent->held.count > 0)
        calls_release(agent, agent->held.items[0].call.id, EPERM);
}

void calls_forget_gone(struct agent *agent)
{
    for (size_t i = agent->held.count; i-- > 0;) {
        struct held_call *held = &agent->held.items[i];

        if (agent->is_machine ? trap_still_waits(agent->traps, held->call.id)
                              : tracer_still_waits(&held->call))
            continue;
        tunnel_send_number(&agent->tunnel, MSG_GIVEN_UP, 0, held->call.id);
        forget(agent, held);
    }
}
