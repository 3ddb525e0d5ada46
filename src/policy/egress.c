#include "policy/egress.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

int egress_parse_pin(const char *entry, struct pin *pin, struct error *err)
{
    size_t len = strcspn(entry, "=");
    struct host target;

    if (!entry[len])
        return FAIL(err, "\"%.60s\" is not NAME=ADDRESS", entry);
    TRY(host_parse(entry, len, &pin->host, err));
    if (pin->host.is_address || host_is_localhost(&pin->host))
        return FAIL(err, "%s cannot be pinned; write the name first", pin->host.name);
    if (host_parse(entry + len + 1, strlen(entry + len + 1), &target, err) < 0 ||
        !target.is_address)
        return FAIL(err, "\"%.60s\" is not an address; ports belong in the rules", entry + len + 1);
    pin->address = target.address;
    return 0;
}

const struct pin *egress_find_pin(const struct egress *egress, const struct host *host)
{
    FOR_EACH (pin, &egress->pins)
        if (host_equal(&pin->host, host))
            return pin;
    return NULL;
}

bool egress_rule_opens(enum rule_list list, const struct rule *rule)
{
    return list == LIST_ALLOW || (list == LIST_ASK && !rule->if_allowed);
}

bool egress_is_open(const struct egress *egress)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (egress_rule_opens(list, rule))
                return true;
    return egress->asks_unlisted;
}

bool egress_inspects(const struct egress *egress)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (rule_sees_requests(rule))
                return true;
    return egress->secrets.count > 0;
}

bool egress_has_addresses(const struct egress *egress)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (egress_rule_opens(list, rule) &&
                (rule->host.is_address || host_is_localhost(&rule->host)))
                return true;
    return false;
}

int egress_narrow(struct egress *egress, const char *narrowing, struct error *err)
{
    struct rules *denied = &egress->lists[LIST_DENY];
    size_t before = denied->count;
    AUTO_STRV words = {0};

    denied->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct rule *rule = &denied->items[i];

        if (text_equal(rule->preset, NARROWING_BARS) || text_equal(rule->preset, NARROWING_SPARES))
            rule_free(rule);
        else
            denied->items[denied->count++] = *rule;
    }
    strv_split(&words, narrowing, " ");
    STRV_EACH (word, &words)
        TRY(rules_add(denied, word + 1, word[0] == '+' ? NARROWING_SPARES : NARROWING_BARS, err));
    return 0;
}

void egress_encode(const struct egress *egress, struct message *message)
{
    AUTO_STRV pins = {0};
    AUTO_STRV secrets = {0};

    for (enum rule_list list = 0; list < LIST_COUNT; list++) {
        message_put_number(message, egress->lists[list].count);
        FOR_EACH (rule, &egress->lists[list]) {
            message_put_text(message, rule->text);
            message_put_text(message, rule->preset ? rule->preset : "");
        }
    }
    message_put_number(message, egress->has_ceiling);
    message_put_number(message, egress->asks_unlisted);
    FOR_EACH (pin, &egress->pins)
        strv_printf(&pins, "%s=%s", pin->host.name, address_format(pin->address).text);
    FOR_EACH (secret, &egress->secrets)
        strv_add_owned(&secrets, secret_entry(secret));
    message_put_words(message, strv_words(&pins));
    message_put_words(message, strv_words(&secrets));
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++)
        message_put_number(message, egress->budgets[kind]);
}

int egress_decode(struct message *message, struct egress *egress, struct error *err)
{
    AUTO_STRV pins = {0};
    AUTO_STRV secrets = {0};

    for (enum rule_list list = 0; list < LIST_COUNT; list++) {
        for (uint64_t left = message_number(message); left > 0; left--) {
            const char *text = message_text(message);
            const char *preset = message_text(message);

            TRY(rules_add(&egress->lists[list], text, *preset ? preset : NULL, err));
        }
    }
    egress->has_ceiling |= message_number(message) != 0;
    egress->asks_unlisted |= message_number(message) != 0;
    message_words(message, &pins);
    message_words(message, &secrets);
    STRV_EACH (entry, &pins)
        TRY(egress_parse_pin(entry, APPEND(&egress->pins), err));
    STRV_EACH (entry, &secrets)
        TRY(secret_parse_entry(entry, APPEND(&egress->secrets), err));
    for (enum budget_kind kind = 0; kind < BUDGET_KINDS; kind++) {
        uint64_t budget = message_number(message);

        egress->budgets[kind] = budget ? budget : egress->budgets[kind];
    }
    return message_is_valid(message) ? 0 : FAIL(err, "a message with network rules is malformed");
}

void egress_free(struct egress *egress)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        rules_free(&egress->lists[list]);
    FOR_EACH (secret, &egress->secrets)
        secret_free(secret);
    free(egress->secrets.items);
    free(egress->pins.items);
    *egress = (struct egress){0};
}
