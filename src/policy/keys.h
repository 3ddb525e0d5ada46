/* The policy's keys. One table feeds the parser, the flags, the help, `policy show` and the schema.
 */
#pragma once

#include "base/units.h"

#define POLICY_VERSION 1
#define POLICY_READ_ONLY ":ro"

enum key_id {
    KEY_PROFILE,
    KEY_PRESET,
    KEY_TIER,
    KEY_IMAGE,
    KEY_HOME,
    KEY_CACHES,
    KEY_DATABASES,
    KEY_READ,
    KEY_WRITE,
    KEY_HIDE,
    KEY_PROTECT,
    KEY_ENV_PASS,
    KEY_ENV_SET,
    KEY_ALLOW,
    KEY_ASK,
    KEY_DENY,
    KEY_UNLISTED,
    KEY_HOSTS,
    KEY_CA,
    KEY_PUBLISH,
    KEY_TPROXY,
    KEY_SECRETS,
    KEY_SSH_KEYS,
    KEY_COMMANDS_ASK,
    KEY_COMMANDS_DENY,
    KEY_MCP,
    KEY_TOOLS_ALLOW,
    KEY_TOOLS_ASK,
    KEY_TOOLS_DENY,
    KEY_SCAN_GATE,
    KEY_SCAN_RULES,
    KEY_SCAN_SUPPRESS,
    KEY_DEVICES,
    KEY_SOCKETS,
    KEY_NESTING,
    KEY_LANDLOCK,
    KEY_CPUS,
    KEY_MEMORY,
    KEY_PROCESSES,
    KEY_DISK,
    KEY_TIME,
    KEY_IDLE,
    KEY_UPLOAD, /* these three are in the order of enum budget_kind */
    KEY_DOWNLOAD,
    KEY_REQUESTS,
    KEY_CALLS,
    KEY_ENFORCE,
    KEY_TIMEOUT,
    KEY_LEVEL,
    KEY_RETAIN,
    KEY_SINKS,
    KEY_ALERTS,
    KEY_DESKTOP,
    KEY_WEBHOOKS,
    KEY_NORMALISE,
    KEY_COUNT
};

/* The choices of a key are numbered from the loosest to the tightest. */
enum {
    PROFILE_DEV,
    PROFILE_STRICT
};
enum {
    TIER_PROCESS,
    TIER_GVISOR,
    TIER_MICROVM,
    TIER_WASM,
    TIER_JS,
    TIER_STRONGEST
};
enum {
    NESTING_ALLOWED,
    NESTING_REFUSED
};
enum {
    UNLISTED_ASK,
    UNLISTED_DENY
};
enum {
    LEVEL_COMMANDS,
    LEVEL_FILES,
    LEVEL_SYSCALLS
};
enum {
    DESKTOP_NEVER,
    DESKTOP_AUTO
};
enum {
    TPROXY_TRIED,
    TPROXY_OFF
};
enum {
    CACHES_SHOWN,
    CACHES_OFF
};
enum {
    SCAN_OFF,
    SCAN_HIGH,
    SCAN_MEDIUM,
    SCAN_LOW
};
enum {
    BEST_EFFORT,
    REQUIRED
};

enum key_type {
    TYPE_CHOICE,
    TYPE_SWITCH, /* a choice between true and false */
    TYPE_LIMIT,  /* an amount, where 0 is no limit */
    TYPE_GLOBS,  /* from here on they are lists, and these four take something away */
    TYPE_CHECKS,
    TYPE_COMMANDS,
    TYPE_TOOL_CHECKS,
    TYPE_PATHS, /* from here on they grant something */
    TYPE_WORD,  /* a list of one at most */
    TYPE_NAMES,
    TYPE_DATABASES, /* each may end in POLICY_READ_ONLY */
    TYPE_RULES,
    TYPE_TOOLS,
    TYPE_SUPPRESSIONS,
    TYPE_PATTERNS, /* which the gateway compiles, and so checks */
    TYPE_PORTS,
    TYPE_KEYS,
    TYPE_URLS,      /* where berm itself sends to; no later layer clears these */
    TYPE_VARIABLES, /* from here on they are mappings, held as NAME=VALUE */
    TYPE_PINS,
    TYPE_SECRETS,
    TYPE_SERVERS,
    TYPE_ALERTS, /* this one grants nothing */
};

struct key {
    const char *name; /* with its section: "limits.memory" */
    const char *flag; /* or NULL */
    const char *placeholder;
    const char *help;
    const char *const *choices;
    enum key_type type;
    enum unit_kind unit;
    uint64_t least;
};

extern const struct key policy_keys[KEY_COUNT];

bool key_is_list(const struct key *key);
bool key_is_grant(const struct key *key);
bool key_is_mapping(const struct key *key);
