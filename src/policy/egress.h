/* What may leave a sandbox: the network part of a policy, parsed, with its presets spelt out. */
#pragma once

#include "policy/secret.h"
#include "wire/message.h"

enum rule_list {
    LIST_ALLOW,
    LIST_ASK,
    LIST_DENY,
    LIST_CEILING, /* the ceiling's own allow list, which bounds the first two */
    LIST_COUNT
};

struct pin {
    struct host host;
    struct address address;
};

struct egress {
    struct rules lists[LIST_COUNT];
    bool has_ceiling;
    bool asks_unlisted;
    struct {
        struct pin *items;
        size_t count;
    } pins;
    struct secrets secrets;
    uint64_t budgets[BUDGET_KINDS]; /* of the whole sandbox; 0 for none */
};

#define AUTO_EGRESS AUTO(egress_free) struct egress

/* Parses NAME=ADDRESS. */
int egress_parse_pin(const char *entry, struct pin *pin, struct error *err);
const struct pin *egress_find_pin(const struct egress *egress, const struct host *host);

/* Whether it lets anything out. */
bool egress_is_open(const struct egress *egress);

/* Whether a rule or a secret could need to see inside TLS. */
bool egress_inspects(const struct egress *egress);

/* Whether a rule of `list` can let a connection be made. */
bool egress_rule_opens(enum rule_list list, const struct rule *rule);

/* Whether something can be reached without asking for its name first. */
bool egress_has_addresses(const struct egress *egress);

/*
 * A client of `berm serve` can take away from what the policy allows. `narrowing` replaces any
 * earlier one, and has words: -TARGET is denied, except where a +TARGET names it. Neither allows
 * anything. Both are kept among the deny rules, with these in place of a preset's name.
 */
#define NARROWING_BARS "denyOut"
#define NARROWING_SPARES "allowOut"
int egress_narrow(struct egress *egress, const char *narrowing, struct error *err);

void egress_encode(const struct egress *egress, struct message *message);

/* Adds to what `egress` has. */
int egress_decode(struct message *message, struct egress *egress, struct error *err);
void egress_free(struct egress *egress);
