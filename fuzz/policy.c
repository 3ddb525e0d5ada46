/*
 * The parts are the user's policy, an untrusted berm.yaml, a command, and a URL. What `policy show`
 * gives reads back as the same policy, and the untrusted file neither grants nor loosens anything.
 */
#include "policy/policy.h"

#include "base/text.h"
#include "parts.h"
#include "policy/command.h"
#include "policy/tool.h"

static const struct policy_places places = {"/nonexistent/home", "/nonexistent/project"};

static void require_same_when_shown(const struct policy *policy)
{
    AUTO_JSON *shown = policy_to_json(policy);
    AUTO_LAYER layer = {0};
    struct error err;

    json_object_del(shown, "origins");
    json_object_del(shown, "not_in_force");
    if (policy_number(policy, KEY_TIER) == TIER_STRONGEST)
        json_object_del(shown, "tier");
    REQUIRE(policy_layer_read(&layer, "shown", shown, &places, &err) == 0);
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct setting *again = &layer.settings[id];
        uint64_t number = policy_number(policy, id);
        /* Sizes are shown to four figures. */
        uint64_t slack = policy_keys[id].unit == UNIT_BYTES ? number / 1000 : 0;

        REQUIRE(!again->origin ||
                (again->number + slack >= number && again->number <= number + slack));
        REQUIRE(again->list.count == policy_list(policy, id)->count);
        STRV_EACH (item, &again->list)
            REQUIRE(strv_has(policy_list(policy, id), item));
    }
}

static void require_no_looser(const struct policy *with, const struct policy *without)
{
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];

        if (!key_is_list(key))
            REQUIRE(!policy_is_looser(id, policy_number(with, id), policy_number(without, id)));
        if (!key_is_grant(key) || id == KEY_ALERTS)
            continue;
        STRV_EACH (item, policy_list(with, id))
            REQUIRE(strv_has(policy_list(without, id), item));
    }
}

static enum ruling judge_command(const struct policy *policy, const char *line)
{
    AUTO_STRV argv = {0};

    strv_split(&argv, line, " ");
    return decide_command(policy, "/usr/bin/git", &argv).ruling;
}

/* Presets are spelt out elsewhere, and are passed over here. */
static enum ruling judge_request(const struct policy *policy, const struct url *url)
{
    static const enum key_id keys[] = {
        [LIST_ALLOW] = KEY_ALLOW, [LIST_ASK] = KEY_ASK, [LIST_DENY] = KEY_DENY};
    struct request request = {url->host, url->port, "POST", url->path, url->query};
    AUTO_EGRESS egress = {0};
    struct error err;

    for (size_t list = 0; list < COUNT(keys); list++)
        STRV_EACH (rule, policy_list(policy, keys[list]))
            REQUIRE(rule[0] == '@' || rules_add(&egress.lists[list], rule, NULL, &err) == 0 ||
                    strlen(rule) > RULE_TEXT_MAX);
    request.graphql = graphql_classify(url->query, NULL, NULL);
    return decide(&egress, &request).ruling;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    AUTO(policy_layers_free)
    struct policy_layers layers = {.host_memory = 8 * GIB, .free_disk = 8 * GIB};
    AUTO(tool_rules_free) struct tool_rules tools = {0};
    AUTO_POLICY without = {0};
    AUTO_POLICY with = {0};
    AUTO_JSON *mapping = NULL;
    AUTO_URL url = {0};
    struct error err;

    policy_yaml_to_json("a", &parts.part[0], &mapping, &err);
    if (policy_layer_parse(&layers.user, "a", &parts.part[0], &places, &err) < 0) {
        REQUIRE(text_starts(err.text, "a"));
        return 0;
    }
    policy_merge(&layers, &without);
    require_same_when_shown(&without);
    REQUIRE(tool_rules_load(&without, &tools, &err) == 0);
    if (policy_layer_parse(&layers.workspace, "b", &parts.part[1], &places, &err) < 0)
        return 0;
    policy_merge(&layers, &with);
    require_no_looser(&with, &without);
    REQUIRE(judge_command(&with, parts.part[2].data) <=
            judge_command(&without, parts.part[2].data));
    if (url_parse(parts.part[3].data, "https", &url, &err) == 0)
        REQUIRE(judge_request(&with, &url) <= judge_request(&without, &url));
    return 0;
}
