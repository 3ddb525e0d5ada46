#include "policy/policy.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/alerts.h"
#include "policy/secret.h"

static void make_profile(uint64_t profile, const struct policy_layers *layers,
                         struct policy_layer *layer)
{
    static const uint64_t both[KEY_COUNT] = {
        [KEY_UNLISTED] = UNLISTED_DENY, [KEY_IDLE] = 1800000,
        [KEY_TIMEOUT] = 120000,         [KEY_RETAIN] = 90 * (NS_PER_DAY / NS_PER_MS),
        [KEY_DESKTOP] = DESKTOP_AUTO,
    };
    const uint64_t dev[KEY_COUNT] = {
        [KEY_NESTING] = NESTING_REFUSED,
        [KEY_LANDLOCK] = REQUIRED,
        [KEY_MEMORY] = layers->host_memory / 4 * 3 / MIB * MIB,
        [KEY_PROCESSES] = 8192,
        [KEY_DISK] = GREATER(LESSER(layers->free_disk / 5 * 4, 100 * GIB) / MIB, 1) * MIB,
    };
    static const uint64_t strict[KEY_COUNT] = {
        [KEY_PROFILE] = PROFILE_STRICT,
        [KEY_TIER] = TIER_STRONGEST,
        [KEY_CACHES] = CACHES_OFF,
        [KEY_NESTING] = NESTING_REFUSED,
        [KEY_LANDLOCK] = REQUIRED,
        [KEY_CPUS] = 2000,
        [KEY_MEMORY] = 512 * MIB,
        [KEY_PROCESSES] = 256,
        [KEY_DISK] = GIB,
        [KEY_TIME] = 60000,
        [KEY_ENFORCE] = REQUIRED,
        [KEY_LEVEL] = LEVEL_FILES,
    };

    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        if (key_is_list(&policy_keys[id]))
            continue;
        layer->settings[id].number = both[id]                    ? both[id]
                                     : profile == PROFILE_STRICT ? strict[id]
                                                                 : dev[id];
        layer->settings[id].origin =
            text_format("profile %s", policy_keys[KEY_PROFILE].choices[profile]);
    }
}

/* A language runtime shares the host's kernel, so it does not stand in for a guest, or the reverse.
 */
static bool tier_suffices(uint64_t tier, uint64_t least)
{
    return tier == least || least == TIER_PROCESS ||
           (least == TIER_GVISOR && (tier == TIER_MICROVM || tier == TIER_STRONGEST));
}

bool policy_is_looser(enum key_id id, uint64_t a, uint64_t b)
{
    if (id == KEY_TIER)
        return !tier_suffices(a, b);
    if (id == KEY_RETAIN)
        return a != 0 && (b == 0 || a < b);
    if (policy_keys[id].type == TYPE_LIMIT)
        return b != 0 && (a == 0 || a > b);
    return a < b;
}

static void adopt(struct policy *policy, enum key_id id, const struct setting *from)
{
    const struct key *key = &policy_keys[id];
    struct setting *to = &policy->settings[id];

    if (key_is_grant(key) && key->type != TYPE_VARIABLES && key->type != TYPE_URLS &&
        (from->list.count == 0 || key->type == TYPE_WORD))
        strv_free(&to->list);
    STRV_EACH (item, &from->list) {
        AUTO_FREE char *widened = id == KEY_SECRETS && text_starts(from->origin, "--")
                                      ? secret_add_hosts(&to->list, item)
                                      : NULL;

        if (key_is_mapping(key))
            strv_set_variable(&to->list, widened ? widened : item);
        else
            strv_add_once(&to->list, item);
    }
    to->number = from->number;
    text_replace(&to->origin, from->origin);
    policy->chosen[id] = true;
}

static void refuse(struct policy *policy, enum key_id id, const struct setting *asked,
                   const struct strv *items, const char *reason)
{
    AUTO_STRV shown = {0};
    struct amount_text amount = {""};

    STRV_EACH (item, items)
        strv_add_owned(
            &shown, text_slice(item, strcspn(item, id == KEY_SECRETS || id == KEY_MCP ? "=" : "")));
    AUTO_FREE char *listed = strv_join(&shown, ", ");
    if (!key_is_list(&policy_keys[id]))
        amount = policy_format_number(id, asked->number);
    strv_printf(&policy->in_vain, "%s: %s: %.200s%s is not in force: %s", asked->origin,
                policy_keys[id].name, listed, amount.text, reason);
}

#define UNTRUSTED "an untrusted file can only tighten"

/* Takes of each entry what is more alert than the policy is so far. Returns whether that was all.
 */
static bool adopt_alerts(struct policy *policy, const struct setting *asked)
{
    AUTO_STRV taken = {0};
    bool all = true;

    STRV_EACH (entry, &asked->list) {
        strv_add_owned(&taken, alert_tighten(policy_list(policy, KEY_ALERTS), entry));
        all = all && strv_has(&taken, entry);
    }
    adopt(policy, KEY_ALERTS, &(struct setting){asked->origin, 0, taken});
    return all;
}

static void adopt_if_tighter(struct policy *policy, enum key_id id, const struct setting *asked)
{
    const struct setting *now = &policy->settings[id];
    AUTO_STRV added = {0};

    if (id == KEY_ALERTS) {
        if (!adopt_alerts(policy, asked))
            refuse(policy, id, asked, &asked->list, UNTRUSTED);
        return;
    }
    /* Without a secret its host takes writes unasked, and without a pin a name leads elsewhere. */
    if (key_is_mapping(&policy_keys[id]) && asked->list.count == 0)
        return;
    /* Asking about what was denied would be a way to get it, one careless yes later. */
    if (id == KEY_ASK) {
        STRV_EACH (rule, &asked->list)
            strv_printf(&added, "%s%s", rule, text_ends(rule, " if-allowed") ? "" : " if-allowed");
        adopt(policy, id, &(struct setting){asked->origin, 0, added});
        return;
    }
    STRV_EACH (item, &asked->list)
        if (key_is_grant(&policy_keys[id]) && !strv_has(&now->list, item))
            strv_add(&added, item);
    if (added.count == 0 && !policy_is_looser(id, asked->number, now->number)) {
        adopt(policy, id, asked);
        return;
    }
    refuse(policy, id, asked, &added, UNTRUSTED);
    policy->wants_trust = true;
}

static void lay_over(struct policy *policy, const struct policy_layer *layer, bool trusted)
{
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        if (layer->settings[id].origin)
            (trusted ? adopt : adopt_if_tighter)(policy, id, &layer->settings[id]);
    }
}

bool policy_names_variable(const char *const *names, const char *entry)
{
    for (; *names; names++) {
        size_t len = strcspn(*names, "*");

        if (strncmp(*names, entry, len) == 0 && ((*names)[len] || strchr("=", entry[len])))
            return true;
    }
    return false;
}

static bool within_bound(const struct key *key, const char *item, const struct strv *bound)
{
    if (key->type == TYPE_NAMES)
        return policy_names_variable(strv_words(bound), item);
    AUTO_FREE char *database =
        key->type == TYPE_DATABASES ? text_slice(item, strcspn(item, ":")) : NULL;
    if (key->type != TYPE_PATHS)
        return strv_has(bound, item) || (database && strv_has(bound, database));
    AUTO_FREE char *real = path_resolve(item);
    STRV_EACH (dir, bound) {
        AUTO_FREE char *real_dir = path_resolve(dir);

        if (path_below(real, real_dir))
            return true;
    }
    return false;
}

static void hold_under(struct policy *policy, enum key_id id, const struct setting *bound)
{
    const struct key *key = &policy_keys[id];
    struct setting *now = &policy->settings[id];
    AUTO_STRV dropped = {0};

    if (id == KEY_ALERTS) {
        adopt_alerts(policy, bound);
        return;
    }
    /* Without a list, every tool would be allowed. */
    if (id == KEY_TOOLS_ALLOW && !now->origin)
        adopt(policy, id, bound);
    if (id == KEY_ALLOW) {
        policy->ceiling_allow.origin = text_copy(bound->origin);
        strv_merge(&policy->ceiling_allow.list, &bound->list);
        return;
    }
    if (key_is_grant(key) && key->type != TYPE_VARIABLES && key->type != TYPE_URLS) {
        AUTO_STRV asked = now->list;

        now->list = (struct strv){0};
        STRV_EACH (item, &asked)
            strv_add(within_bound(key, item, &bound->list) ? &now->list : &dropped, item);
    }
    bool looser = policy_is_looser(id, now->number, bound->number);
    if (dropped.count > 0 || (looser && policy->chosen[id]))
        refuse(policy, id, now, &dropped, POLICY_CEILING " forbids it");
    if (looser || (key_is_list(key) && !key_is_grant(key)) || key->type == TYPE_VARIABLES ||
        key->type == TYPE_PINS || key->type == TYPE_URLS)
        adopt(policy, id, bound);
}

static void apply_ceiling(struct policy *policy, const struct policy_layers *layers)
{
    AUTO_LAYER implied = {0};

    if (layers->ceiling.settings[KEY_PROFILE].number == PROFILE_STRICT)
        make_profile(PROFILE_STRICT, layers, &implied);
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        /* A pin could lead a name that the ceiling allows to any address. */
        if (layers->ceiling.settings[id].origin ||
            (id == KEY_HOSTS && layers->ceiling.settings[KEY_ALLOW].origin))
            hold_under(policy, id, &layers->ceiling.settings[id]);
        /* What can be written can be read. */
        else if (id == KEY_WRITE && layers->ceiling.settings[KEY_READ].origin)
            hold_under(policy, id, &layers->ceiling.settings[KEY_READ]);
        else if (implied.settings[id].origin)
            hold_under(policy, id, &implied.settings[id]);
    }
}

/* These lie under every file, so that an untrusted one can only lower them. */
static void limit_scripts(struct policy_layer *defaults)
{
    defaults->settings[KEY_TIME].number = 60000;
    defaults->settings[KEY_MEMORY].number = 512 * MIB;
    text_replace(&defaults->settings[KEY_TIME].origin, "the tier's default");
    text_replace(&defaults->settings[KEY_MEMORY].origin, "the tier's default");
}

static void merge_over_profile(const struct policy_layers *layers, uint64_t profile, bool script,
                               struct policy *policy)
{
    AUTO_LAYER defaults = {0};

    policy_free(policy);
    make_profile(profile, layers, &defaults);
    if (script && profile == PROFILE_DEV)
        limit_scripts(&defaults);
    lay_over(policy, &defaults, true);
    if (profile == PROFILE_DEV)
        memset(policy->chosen, 0, sizeof(policy->chosen));
    lay_over(policy, &layers->preset, true);
    lay_over(policy, &layers->user, true);
    /* Clearing the user's rules takes their budgets and approvals from what a later layer allows.
     */
    struct policy_layer workspace = layers->workspace;
    if (!layers->workspace_trusted && workspace.settings[KEY_ALLOW].list.count == 0 &&
        (layers->named.settings[KEY_ALLOW].origin ||
         (layers->flags && layers->flags->settings[KEY_ALLOW].origin)))
        workspace.settings[KEY_ALLOW].origin = NULL;
    lay_over(policy, &workspace, layers->workspace_trusted);
    lay_over(policy, &layers->named, true);
    if (layers->flags)
        lay_over(policy, layers->flags, true);
    apply_ceiling(policy, layers);
}

void policy_merge(const struct policy_layers *layers, struct policy *policy)
{
    /* Any layer can choose the profile, and yet its values lie under them all. */
    merge_over_profile(layers, PROFILE_DEV, false, policy);
    uint64_t profile = policy_number(policy, KEY_PROFILE);
    uint64_t tier = policy_number(policy, KEY_TIER);
    bool script = tier == TIER_WASM || tier == TIER_JS;
    if (profile != PROFILE_DEV || script)
        merge_over_profile(layers, profile, script, policy);
}

void policy_layers_free(struct policy_layers *layers)
{
    policy_layer_free(&layers->ceiling);
    policy_layer_free(&layers->preset);
    policy_layer_free(&layers->user);
    policy_layer_free(&layers->workspace);
    policy_layer_free(&layers->named);
}

void policy_free(struct policy *policy)
{
    for (size_t id = 0; id < KEY_COUNT; id++) {
        free(policy->settings[id].origin);
        strv_free(&policy->settings[id].list);
    }
    free(policy->ceiling_allow.origin);
    strv_free(&policy->ceiling_allow.list);
    strv_free(&policy->in_vain);
    *policy = (struct policy){0};
}
