/* What an MCP guard, as the owner of a server's sandbox, has its supervisor record and ask. */
#include "audit/event.h"
#include "base/text.h"
#include "sandbox/supervisor.h"

#define NO_ROOM "the audit log has no room for more calls; that comes back over a day"

void tools_tell(struct supervisor *supervisor, uint32_t ticket, const char *refusal)
{
    AUTO_MESSAGE verdict = {.type = MSG_VERDICT, .id = ticket};

    message_put_text(&verdict, refusal);
    message_send(supervisor->clients[0].channel, &verdict, &(struct error){0});
}

static void detect(struct detectors *detectors, const json_t *event)
{
    if (event_is(event, "withheld")) {
        detectors_count(detectors, DETECTOR_PIN, 1, event_text(event, "text"));
        return;
    }
    if (json_object_get(event, "first"))
        detectors_count(detectors, DETECTOR_TOOL, 1, event_text(event, "action"));
    detectors_call(detectors, clock_steady(), event_text(event, "action"));
}

void tools_note(struct supervisor *supervisor, struct client *client, struct message *request)
{
    AUTO_JSON *event = json_loads(message_text(request), 0, NULL);
    uint32_t ticket = request->id;

    if (client != supervisor->clients)
        return;
    if (!event) {
        approvals_withdraw_ticket(supervisor, TICKET_OF_GUARD | ticket);
        return;
    }
    detect(&supervisor->oversight.detectors, event);
    /* Or a flood of calls would hide the next one. */
    if (ticket && !recorder_has_room(&supervisor->oversight.recorder, "tool")) {
        json_object_update_new(event, json_pack("{ssss}", "decision", "deny", "rule", NO_ROOM));
        json_object_del(event, "body");
        oversight_note(supervisor, TAKE(event));
        tools_tell(supervisor, ticket, NO_ROOM);
        return;
    }
    if (ticket && text_equal(event_text(event, "decision"), "ask")) {
        approvals_ask(supervisor, TAKE(event), TICKET_OF_GUARD | ticket, NULL, NULL);
        return;
    }
    oversight_note(supervisor, TAKE(event));
    if (ticket)
        tools_tell(supervisor, ticket, oversight_clear_to_leave(supervisor));
}
