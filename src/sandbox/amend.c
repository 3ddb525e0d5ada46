#include "sandbox/amend.h"

#include "base/text.h"
#include "policy/policy.h"

/* Stands in the place of a preset's name, on a deny rule that `revoke` has added. */
#define REVOKED "revoked"

static size_t remove_rules(struct rules *rules, const char *preset, const char *text)
{
    size_t before = rules->count;

    rules->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct rule *rule = &rules->items[i];

        if ((!preset || text_equal(rule->preset, preset)) &&
            (!text || text_equal(rule->text, text)))
            rule_free(rule);
        else
            rules->items[rules->count++] = *rule;
    }
    return before - rules->count;
}

/* Without ports of its own, a rule that `grants` has only the web's, and any other has all. */
static bool share_a_port(const struct rule *allowed, const struct rule *other, bool grants)
{
    for (unsigned port = 1; port <= UINT16_MAX; port++)
        if (rule_has_port(allowed, (uint16_t)port, true) &&
            rule_has_port(other, (uint16_t)port, grants))
            return true;
    return false;
}

static bool is_in_the_way(const struct rule *denied, const struct rule *allowed)
{
    return !rule_sees_requests(allowed) && denied->target == allowed->target &&
           host_equal(&denied->host, &allowed->host) && allowed->range.bits <= denied->range.bits &&
           share_a_port(allowed, denied, false);
}

/* A revocation's other ports stay revoked, or a wider rule would open them again. */
static int lift_revocations(struct rules *denied, const struct rule *allowed, struct error *err)
{
    AUTO_STRV lifted = {0};
    AUTO_STRV kept = {0};

    remove_rules(denied, REVOKED, allowed->text);
    FOR_EACH (rule, denied) {
        if (!text_equal(rule->preset, REVOKED) || !is_in_the_way(rule, allowed))
            continue;
        char *rest = rule_spell_other_ports(rule, allowed);

        strv_add(&lifted, rule->text);
        if (rest)
            strv_add_owned(&kept, rest);
    }
    STRV_EACH (text, &lifted)
        remove_rules(denied, REVOKED, text);
    STRV_EACH (text, &kept)
        TRY(rules_add(denied, text, REVOKED, err));
    return 0;
}

int amend_allow(struct egress *egress, struct message *request, struct error *err)
{
    AUTO_EGRESS added = {0};

    TRY(egress_decode(request, &added, err));
    for (enum rule_list list = 0; list < LIST_CEILING; list++) {
        FOR_EACH (rule, &added.lists[list]) {
            if (list == LIST_ALLOW)
                TRY(lift_revocations(&egress->lists[LIST_DENY], rule, err));
            remove_rules(&egress->lists[list], rule->preset, rule->text);
            if (egress->lists[list].count >= 2 * (size_t)POLICY_LIST_MAX)
                return FAIL(err, "the sandbox has too many rules");
            TRY(rules_add(&egress->lists[list], rule->text, rule->preset, err));
        }
    }
    return 0;
}

static int revoke_preset(struct egress *egress, const char *preset, struct error *err)
{
    /* What it asked about stays asked about, wherever another rule allows its hosts. */
    FOR_EACH (rule, &egress->lists[LIST_ASK]) {
        AUTO_FREE char *narrowed = text_equal(rule->preset, preset) && !rule->if_allowed
                                       ? text_format("%s if-allowed", rule->text)
                                       : NULL;

        if (narrowed)
            text_replace(&rule->text, narrowed);
        rule->if_allowed |= narrowed != NULL;
    }
    return remove_rules(&egress->lists[LIST_ALLOW], preset, NULL)
               ? 0
               : FAIL(err, "%s is not in force", preset);
}

int amend_revoke(struct egress *egress, const char *text, struct error *err)
{
    struct rules *allowed = &egress->lists[LIST_ALLOW];
    AUTO_RULE revoked = {0};

    if (text[0] == '@')
        return revoke_preset(egress, text, err);
    TRY(rule_parse(text, &revoked, err));
    bool was_there = remove_rules(allowed, NULL, text) > 0;
    FOR_EACH (rule, allowed)
        if (was_there ? rule_has_host(rule, &revoked.host) && share_a_port(rule, &revoked, true)
                      : rule_has_host(rule, &revoked.host) || rule_has_host(&revoked, &rule->host))
            return rules_add(&egress->lists[LIST_DENY], text, REVOKED, err);
    if (egress->asks_unlisted && !was_there)
        return rules_add(&egress->lists[LIST_DENY], text, REVOKED, err);
    return was_there ? 0 : FAIL(err, "no rule allows %s", revoked.host.name);
}
