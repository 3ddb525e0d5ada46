/* Holds what a server is and offers against its pin. What is seen first is pinned. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "guard/guard.h"
#include "sandbox/pins.h"
#include "sandbox/screening.h"

#define TOOLS_MAX 4096
#define PIN_MAX (32 * MIB)

/* A pin that is being looked at, and that nobody else changes meanwhile. */
struct turn {
    int lock;
    json_t *pin, *withheld;
    bool changed;
};

static void turn_end(struct turn *turn)
{
    fd_close(&turn->lock);
    json_decref(turn->pin);
}

#define AUTO_TURN AUTO(turn_end) struct turn

static json_t *object_in(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

static int turn_begin(const struct guard *guard, struct turn *turn, struct error *err)
{
    turn->lock = pin_take(guard->state, guard->server->name, &turn->pin, err);
    turn->withheld = turn->lock < 0 ? NULL : object_in(turn->pin, "withheld");
    return turn->lock;
}

/* A server must not be able to write a pin that cannot be read again. */
static int turn_save(const struct guard *guard, struct turn *turn, struct error *err)
{
    if (!turn->changed)
        return 0;
    if (!json_object_get(turn->pin, "pinned"))
        json_object_set_new(turn->pin, "pinned", json_string(units_iso_time(clock_wall()).text));
    AUTO_FREE char *text = json_dumps(turn->pin, JSON_INDENT(1));
    AUTO_JSON *again = text && strlen(text) <= PIN_MAX ? json_loads(text, 0, NULL) : NULL;
    if (!again)
        return FAIL(err, "what %s offers is too large or too deep to pin, or holds a NUL",
                    guard->server->name);
    return pin_write(guard->state, guard->server->name, turn->pin, err);
}

/* Returns whether `now` may pass. If not, `withheld` has it afterwards. */
static bool compare(struct turn *turn, json_t *pinned, json_t *withheld, const char *key,
                    json_t *now, bool learns)
{
    if (learns && !json_object_get(pinned, key) && !json_object_get(withheld, key))
        turn->changed |= json_object_set(pinned, key, now) == 0;
    if (json_equal(json_object_get(pinned, key), now)) {
        turn->changed |= json_object_del(withheld, key) == 0;
        return true;
    }
    if (!json_equal(json_object_get(withheld, key), now))
        turn->changed |= json_object_set(withheld, key, now) == 0;
    return false;
}

static void report(struct guard *guard, const char *what, const char *fault)
{
    const char *name = guard->server->name;
    AUTO_FREE char *text = text_format("%s: %.200s %s", name, what, fault);

    say("%s, and is withheld; to review that: berm mcp pin %s", text, name);
    guard_note(
        guard, 0,
        json_pack("{ssssso}", "event", "withheld", "server", name, "text", json_report_text(text)));
}

int offers_check_package(struct guard *guard, json_t *record, struct error *err)
{
    const char *name = guard->server->name;
    AUTO_TURN turn = {-1};

    TRY(turn_begin(guard, &turn, err));
    bool passes = compare(&turn, turn.pin, turn.withheld, "package", record, true);
    TRY(turn_save(guard, &turn, err));
    guard->used = json_object();
    AUTO_STRV used = {0};
    json_stored_list(turn.pin, "used", &used);
    STRV_EACH (tool, &used)
        json_object_set_new(guard->used, tool, json_true());
    if (passes)
        return 0;
    error_set(err, 0, "the server %s has changed since it was pinned, so it was not started", name);
    return HINT(err, "to see the difference and accept it: berm mcp pin %s", name);
}

int offers_check_instructions(struct guard *guard, json_t *result, struct error *err)
{
    json_t *instructions = json_object_get(result, "instructions");
    AUTO_TURN turn = {-1};

    if (guard_has_twin(result, "instructions"))
        return FAIL(err, "the server's answer is ambiguous");
    TRY(turn_begin(guard, &turn, err));
    bool passes =
        compare(&turn, turn.pin, turn.withheld, "instructions", instructions ?: json_null(), true);
    TRY(turn_save(guard, &turn, err));
    if (!passes && json_object_del(result, "instructions") == 0)
        report(guard, "the text of its instructions", "has changed");
    return 0;
}

/* Trust on first use would pin a poisoned tool too, so under a gate a finding needs a person. */
static bool passes_gate(struct guard *guard, json_t *tool)
{
    const struct policy *policy = &guard->project.policy;
    AUTO_JSON *alone = json_pack("[O]", tool);

    return screening_check_tools(guard->state, policy, alone, &(struct error){0}) == 0;
}

/* Returns NULL, or what is wrong with it. */
static const char *check_tool(struct guard *guard, struct turn *turn, const char *name,
                              json_t *tool)
{
    json_t *pinned = object_in(turn->pin, "tools");
    bool is_new = !json_object_get(pinned, name);
    bool learns = guard->learning && is_new && passes_gate(guard, tool);

    if (compare(turn, pinned, object_in(turn->withheld, "tools"), name, tool, learns))
        return NULL;
    return !is_new ? "has changed" : guard->learning ? "has a finding of the scanner's" : "is new";
}

int offers_check_tools(struct guard *guard, json_t *result, bool is_first_page, struct error *err)
{
    json_t *listed = json_object_get(result, "tools");
    AUTO_JSON *passed = json_array();
    AUTO_JSON *offers = json_object();
    AUTO_TURN turn = {-1};
    size_t index;
    json_t *tool;

    if (!json_is_array(listed) || guard_has_twin(result, "tools"))
        return FAIL(err, "the server's answer is no list of tools");
    if (json_array_size(listed) + (is_first_page ? 0 : json_object_size(guard->offered)) >
        TOOLS_MAX)
        return FAIL(err, "the server lists more than %d tools", TOOLS_MAX);
    TRY(turn_begin(guard, &turn, err));
    if (is_first_page)
        turn.changed = guard->learning = !json_object_get(turn.pin, "tools");
    object_in(turn.pin, "tools");
    json_array_foreach (listed, index, tool) {
        const char *name = guard_has_twin(tool, "name") ? NULL : rpc_text(tool, "name");
        const char *fault = name ? check_tool(guard, &turn, name, tool) : NULL;

        if (name && !fault && !tool_is_barred(&guard->rules, name))
            json_array_append(passed, tool);
        if (name && !json_is_string(json_object_get(offers, name)))
            json_object_set_new(
                offers, name,
                fault ? json_sprintf(
                            "the tool %s, and is withheld until the user runs `berm mcp pin %s`",
                            fault, guard->server->name)
                      : json_true());
        AUTO_FREE char *what = fault && !json_is_string(json_object_get(guard->offered, name))
                                   ? text_format("the tool %s", name)
                                   : NULL;
        if (what)
            report(guard, what, fault);
    }
    guard->learning &= json_is_string(json_object_get(result, "nextCursor"));
    if (is_first_page)
        json_object_clear(guard->offered);
    TRY(turn_save(guard, &turn, err));
    json_object_update(guard->offered, offers);
    return json_object_set(result, "tools", passed);
}

bool offers_note_use(struct guard *guard, const char *tool)
{
    AUTO_TURN turn = {-1};
    AUTO_STRV used = {0};
    struct error err;

    if (json_object_get(guard->used, tool))
        return false;
    json_object_set_new(guard->used, tool, json_true());
    if (turn_begin(guard, &turn, &err) < 0)
        return true;
    json_stored_list(turn.pin, "used", &used);
    if (strv_has(&used, tool))
        return false;
    strv_add(&used, tool);
    turn.changed = json_object_set_new(turn.pin, "used", json_store_list(&used)) == 0;
    if (turn_save(guard, &turn, &err) < 0)
        say_error(&err);
    return true;
}
