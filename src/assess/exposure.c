#include "assess/exposure.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/text.h"
#include "jail/landlock.h"
#include "limits/cgroup.h"
#include "machine/machine.h"
#include "sandbox/presets.h"
#include "tiers/tier.h"

int exposure_read(struct exposure *exposure, struct error *err)
{
    const struct project *project = exposure->project;
    struct policy_places places = {exposure->state->home, project->workspace};
    AUTO_REGISTRIES registries = {0};

    TRY(presets_make_egress(exposure->state, project, &exposure->egress, &registries, err));
    STRV_EACH (entry, policy_list(&project->policy, KEY_MCP))
        TRY(mcp_server_parse(entry, &places, APPEND(&exposure->servers), err));
    configs_read(exposure->state, project->workspace, &exposure->configs);
    return 0;
}

void exposure_probe(struct exposure *exposure)
{
    const struct policy *policy = &exposure->project->policy;
    AUTO_CGROUP cgroup = CGROUP_INIT;
    const struct tier *tier = NULL;
    struct error why;

    exposure->has_jail = jail_probe(&why) == 0;
    if (!exposure->has_jail)
        strv_add(&exposure->refusals, why.text);
    if (tier_select(exposure->state->path, policy, NULL, &tier, &why) < 0) {
        strv_add(&exposure->refusals, why.text);
        tier = &process_tier;
    }
    exposure->shares_kernel =
        tier == &process_tier || (tier == &microvm_tier && machine_is_emulated());

    /* The first version's rules would break renames, so the jail does without them. */
    exposure->has_landlock = landlock_version() > 1;
    if (landlock_version() == 0 && policy_number(policy, KEY_LANDLOCK) == REQUIRED)
        strv_add(&exposure->refusals, "the policy requires Landlock, which is not turned on");

    cgroup_create(&cgroup, (const uint64_t[]){GIB, 100, 1000});
    exposure->has_cgroup =
        cgroup_holds(&cgroup, CONTROL_MEMORY) && cgroup_holds(&cgroup, CONTROL_TASKS);
    if (!exposure->has_cgroup && policy_number(policy, KEY_ENFORCE) == REQUIRED)
        strv_add(&exposure->refusals,
                 "the policy requires hard limits, and you can make no cgroup");
}

void exposure_free(struct exposure *exposure)
{
    egress_free(&exposure->egress);
    configs_free(&exposure->configs);
    FOR_EACH (server, &exposure->servers)
        mcp_server_free(server);
    free(exposure->servers.items);
    strv_free(&exposure->refusals);
}

static const char *maker_of(const char *preset)
{
    static const char *const makers[][2] = {{"@anthropic", "Anthropic"},
                                            {"@openai", "OpenAI"},
                                            {"@gemini", "Google"},
                                            {"@mistral", "Mistral"},
                                            {"@openrouter", "OpenRouter"}};

    for (size_t i = 0; i < COUNT(makers); i++)
        if (text_equal(preset, makers[i][0]))
            return makers[i][1];
    return NULL;
}

const char *exposure_model_maker(const struct rule *rule)
{
    return maker_of(rule->preset);
}

void exposure_plain_secrets(const struct setting *settings, struct strv *names)
{
    const char *const *passed = strv_words(&settings[KEY_ENV_PASS].list);
    AUTO_STRV entries = {0};

    strv_merge(&entries, &settings[KEY_ENV_PASS].list);
    strv_merge(&entries, &settings[KEY_ENV_SET].list);
    for (char **entry = environ; *entry; entry++)
        if (policy_names_variable(passed, *entry))
            strv_add(&entries, *entry);
    STRV_EACH (entry, &entries) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));

        if (client_name_is_secret(name))
            strv_add_once(names, name);
    }
}

static void add_legs(const struct setting *settings, const char *whose, struct strv *legs)
{
    static const enum key_id private[] = {KEY_READ,    KEY_WRITE,    KEY_DATABASES,
                                          KEY_SECRETS, KEY_SSH_KEYS, KEY_SOCKETS};
    AUTO_STRV plain = {0};

    for (size_t i = 0; i < COUNT(private); i++)
        if (settings[private[i]].list.count)
            strv_printf(&legs[LEG_PRIVATE], "%s%s", whose, policy_keys[private[i]].name);
    exposure_plain_secrets(settings, &plain);
    STRV_EACH (name, &plain)
        strv_printf(&legs[LEG_PRIVATE], "%s%s", whose, name);
    if (settings[KEY_PUBLISH].list.count)
        strv_printf(&legs[LEG_UNTRUSTED], "%snetwork.publish", whose);
    if (settings[KEY_SOCKETS].list.count)
        strv_printf(&legs[LEG_WAY_OUT], "%ssockets", whose);
    STRV_EACH (rule, &settings[KEY_ALLOW].list)
        if (!maker_of(rule))
            strv_printf(&legs[LEG_UNTRUSTED], "%s%s", whose, rule);
    /* Even a GET carries data in its URL. The presets that berm ships only read from big services.
     */
    STRV_EACH (rule, &settings[KEY_ALLOW].list)
        if (!maker_of(rule) && !words_have(WORDS("@npm", "@pypi", "@crates", "@go", "@maven",
                                                 "@apt", "@conda", "@github"),
                                           rule))
            strv_printf(&legs[LEG_WAY_OUT], "%s%s", whose, rule);
}

void exposure_trifecta(const struct exposure *exposure, struct strv legs[LEG_COUNT])
{
    AUTO_FD workspace = dir_open(exposure->project->workspace);

    if (!dir_is_empty(workspace, ""))
        strv_add(&legs[LEG_PRIVATE], "the workspace");
    add_legs(exposure->project->policy.settings, "", legs);
    FOR_EACH (server, &exposure->servers) {
        AUTO_FREE char *whose = text_format("mcp.%s: ", server->name);

        add_legs(server->policy.settings, whose, legs);
        if (server->workspace || server->token || server->headers.count)
            strv_printf(&legs[LEG_PRIVATE], "%s%s", whose,
                        server->workspace ? "its workspace" : "its account");
        for (enum leg leg = LEG_UNTRUSTED; server->url && leg < LEG_COUNT; leg++)
            strv_printf(&legs[leg], "%sit is remote", whose);
    }
}
