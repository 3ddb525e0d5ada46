/*
 * One network rule. Its text is also how it is stored, shown and sent:
 *
 *     [METHOD,...] TARGET[:PORT,...] [/PATH...] [OPTION...]
 *
 * where a target is a name, *.name, an address or a range. man/berm.yaml.5.scd has the rest.
 */
#pragma once

#include "base/json.h"
#include "policy/graphql.h"
#include "policy/url.h"

#define RULE_TEXT_MAX 4096

enum rule_target {
    TARGET_HOST,
    TARGET_BELOW, /* every name below `host`, and with an empty one, everything */
    TARGET_RANGE,
};

enum git_kind {
    GIT_KIND_NONE,
    GIT_KIND_FETCH,
    GIT_KIND_PUSH,
};

/* The first two are bytes, and the third is per minute. */
enum budget_kind {
    BUDGET_UPLOAD,
    BUDGET_DOWNLOAD,
    BUDGET_REQUESTS,
    BUDGET_KINDS
};

extern const char *const budget_names[BUDGET_KINDS];
enum unit_kind budget_unit(enum budget_kind kind);

struct port_range {
    uint16_t first, last;
};

struct rule {
    char *text;
    char *preset; /* "@npm" if it came from there, or NULL */
    enum rule_target target;
    struct host host;
    struct range range; /* also for a host that is an address */
    struct {
        struct port_range *items;
        size_t count;
    } ports;
    struct strv methods;
    struct strv paths;
    struct strv patterns[URL_READINGS]; /* the paths, as url_match takes them */
    enum graphql_kind graphql;
    enum git_kind git;
    bool private;      /* the name may resolve into the private ranges */
    bool if_allowed;   /* an ask rule that opens nothing by itself */
    bool unless_named; /* an ask rule that yields to an allow rule which names the method */
    uint64_t budgets[BUDGET_KINDS];
};

#define AUTO_RULE AUTO(rule_free) struct rule

struct rules {
    struct rule *items;
    size_t count;
};

int rule_parse(const char *text, struct rule *rule, struct error *err);

/* Refuses a target that strangers could be part of, for rules that let something out. */
int rule_check_narrow(const struct rule *rule, struct error *err);

/* Spells the mapping form of a policy file, which has these keys, as text. */
extern const char *const rule_keys[];
int rule_spell_mapping(json_t *mapping, struct buf *text, struct error *err);

int rules_add(struct rules *rules, const char *text, const char *preset, struct error *err);
void rule_free(struct rule *rule);
void rules_free(struct rules *rules);

bool rule_has_host(const struct rule *rule, const struct host *host);

/* A rule that names no port has 80 and 443 if it `grants`, and else every port. */
bool rule_has_port(const struct rule *rule, uint16_t port, bool grants);

/* The text of `denied` without the ports that `allowed` grants, or NULL if it has no others. */
char *rule_spell_other_ports(const struct rule *denied, const struct rule *allowed);

/* Whether it says anything about what is inside a connection. */
bool rule_sees_requests(const struct rule *rule);
bool rule_names_method(const struct rule *rule);
bool rule_has_budget(const struct rule *rule);
