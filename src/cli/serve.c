/* `serve` and `ui`. */
#include "cli/serve.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "router/router.h"
#include "server/keys_file.h"
#include "server/moving.h"
#include "server/tls.h"
#include "server/worker.h"
#include "tiers/tier.h"

#define SERVE_ADDRESS "127.0.0.1:7878"
#define UI_ADDRESS "127.0.0.1:0"

void serve_free(struct server *server)
{
    free(server->berm);
    free(server->tier);
    free(server->domain);
    free(server->host);
    free(server->token);
    free(server->tag);
    fd_close(&server->lock);
}

int cli_amount(struct invocation *call, const char *flag, enum unit_kind unit, uint64_t least,
               uint64_t most, uint64_t *value, struct error *err)
{
    if (!cli_has(call, flag))
        return 0;
    if (units_parse(unit, cli_value(call, flag), value, err) == 0) {
        if (*value >= least && *value <= most)
            return 0;
        error_set(err, 0, "it must be from %s to %s", units_format(unit, least).text,
                  units_format(unit, most).text);
    }
    error_wrap(err, "--%s", flag);
    return cli_usage_error(call, err);
}

int serve_parse_address(struct invocation *call, const char *usual, struct server *server,
                        struct error *err)
{
    const char *text = cli_has(call, "listen") ? cli_value(call, "listen") : usual;
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : text;
    size_t bracket = *text == '[' && colon && colon[-1] == ']';

    if (!*port || strspn(port, "0123456789") != strlen(port) ||
        strtoul(port, NULL, 10) > UINT16_MAX || colon == text) {
        error_set(err, 0, "--listen takes HOST:PORT or PORT, such as " SERVE_ADDRESS);
        return cli_usage_error(call, err);
    }
    server->host = colon ? text_slice(text + bracket, (size_t)(colon - text) - 2 * bracket)
                         : text_copy("127.0.0.1");
    server->port = (uint16_t)strtoul(port, NULL, 10);
    return 0;
}

/* This is a helper, in libexec/berm or beside berm in a build tree. */
static int prepare(struct invocation *call, const char *address, struct server *server,
                   struct error *err)
{
    TRY(serve_parse_address(call, address, server, err));
    server->domain = text_copy(cli_has(call, "domain") ? cli_value(call, "domain") : "localhost");
    for (char *at = server->domain; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!text_is_name(server->domain, "-.", 200)) {
        error_set(err, 0, "--domain takes a host's name, without a scheme or a port");
        return cli_usage_error(call, err);
    }
    TRY(state_open(&call->state, err));
    server->state = &call->state;
    if (sodium_init() < 0)
        return FAIL(err, "cannot start libsodium");
    return process_find_berm(&server->berm, err);
}

static int choose_tier(struct invocation *call, struct server *server, struct error *err)
{
    const char *named = cli_value(call, "tier");
    const struct tier *tier = text_equal(named, "process")   ? &process_tier
                              : text_equal(named, "gvisor")  ? &gvisor_tier
                              : text_equal(named, "microvm") ? &microvm_tier
                                                             : NULL;
    AUTO_FREE char *found = NULL;

    if (named && !tier) {
        error_set(err, 0, "--tier takes process, gvisor or microvm here");
        return cli_usage_error(call, err);
    }
    if (!tier && tier_find_strongest(call->state.path, "the server", &tier, err) < 0)
        return HINT(err, "pass --tier process");
    if (tier->probe && tier->probe(call->state.path, &found, err) < 0)
        return WRAP(err, "the %s tier does not work here", tier_name(tier));
    server->tier = text_copy(tier_name(tier));
    return 0;
}

static int read_limits(struct invocation *call, struct server *server, struct error *err)
{
    uint64_t pool = 2;
    uint64_t sandboxes = 2000;
    uint64_t connections = 1024;
    uint64_t drain = 30000;

    TRY(cli_amount(call, "pool", UNIT_COUNT, 0, 1000, &pool, err));
    TRY(cli_amount(call, "sandboxes", UNIT_COUNT, 1, 1000000, &sandboxes, err));
    TRY(cli_amount(call, "connections", UNIT_COUNT, 1, 100000, &connections, err));
    TRY(cli_amount(call, "drain", UNIT_MILLISECONDS, 0, 86400000, &drain, err));
    server->pool = (unsigned)pool;
    server->sandboxes_max = (unsigned)sandboxes;
    server->connections_max = (size_t)connections;
    server->drain = (int64_t)drain * NS_PER_MS;
    return 0;
}

/* Two wardens would each take the other's warm sandboxes for leftovers. */
static int take_lock(struct server *server, struct error *err)
{
    server->lock = file_open_beneath(server->state->dir, "serve.lock", O_RDWR | O_CREAT, 0600);
    if (server->lock >= 0 && flock(server->lock, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return FAIL_ERRNO(err, "cannot lock %s", server->state->path);
    error_set(err, 0, "a server is running on %s already", server->state->path);
    return HINT(err, "give another one its own BERM_HOME");
}

/* A flag that another role would ignore is a mistake. */
static int check_role(struct invocation *call, struct error *err)
{
    static const struct {
        const char *flag, *other;
        bool is_needed;
    } rules[] = {
        {"router", "workers", true}, {"router", "cluster-key", true},
        {"workers", "router", true}, {"store", "cluster-key", true},
        {"router", "store"},         {"router", "tier"},
        {"router", "pool"},          {"router", "sandboxes"},
    };

    for (size_t i = 0; i < COUNT(rules); i++) {
        if (cli_has(call, rules[i].flag) && cli_has(call, rules[i].other) != rules[i].is_needed) {
            error_set(err, 0, "--%s %s --%s", rules[i].flag,
                      rules[i].is_needed ? "needs" : "does not go with", rules[i].other);
            return cli_usage_error(call, err);
        }
    }
    if (cli_has(call, "cluster-key") && !cli_has(call, "router") &&
        (cli_has(call, "certificate") || cli_has(call, "private-key") || cli_has(call, "plain"))) {
        error_set(
            err, 0,
            "a worker speaks TLS with the cluster's key; --certificate, --private-key and --plain are for the router");
        return cli_usage_error(call, err);
    }
    return 0;
}

static int route(struct invocation *call, struct server *server, struct tls_server *tls,
                 struct error *err)
{
    AUTO(router_close) struct router router = {0};

    if (discovery_parse(cli_value(call, "workers"), &router.discovery, err) < 0) {
        error_wrap(err, "--workers");
        return cli_usage_error(call, err);
    }
    TRY(tls_cluster_open(cli_value(call, "cluster-key"), true, &router.tls, err));
    return router_run(&router, server, tls, err);
}

/* Whoever reads the key can pass for a router, and sandboxes are shown the system's files. */
static int check_hidden(const char *path, struct error *err)
{
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat st;

    if (!real || stat(real, &st) < 0)
        return 0;
    if (path_below(real, "/usr") || path_below(real, "/opt") || path_below(real, "/nix/store") ||
        (path_below(real, "/etc") && st.st_mode & S_IROTH)) {
        error_set(err, 0, "--cluster-key: a sandbox could read %s", real);
        return HINT(err, "keep it under /run or /var, or under /etc with mode 0640");
    }
    return 0;
}

static int join_cluster(struct invocation *call, struct server *server, struct tls_server **tls,
                        struct error *err)
{
    TRY(check_hidden(cli_value(call, "cluster-key"), err));
    TRY(tls_cluster_open(cli_value(call, "cluster-key"), false, tls, err));
    server->secure = true;
    TRY(worker_take_tag(server, err));
    return cli_has(call, "store") ? moving_open(server, cli_value(call, "store"), err) : 0;
}

int serve_command(struct invocation *call, struct error *err)
{
    AUTO(serve_free) struct server server = {.lock = -1, .may_be_plain = cli_has(call, "plain")};
    AUTO(tls_server_close) struct tls_server *tls = NULL;
    const char *certificate = cli_value(call, "certificate");
    const char *key = cli_value(call, "private-key");
    AUTO_STRV keys = {0};

    TRY(check_role(call, err));
    TRY(read_limits(call, &server, err));
    TRY(prepare(call, SERVE_ADDRESS, &server, err));
    if (!cli_has(call, "router"))
        TRY(choose_tier(call, &server, err));
    server.secure = certificate || key;
    if (server.secure)
        TRY(tls_server_open(certificate ? certificate : key, key ? key : certificate, &tls, err));
    if (!cli_has(call, "router"))
        TRY(take_lock(&server, err));
    server.keys_file = cli_value(call, "keys");
    if (server.keys_file)
        TRY(keys_file_load(server.state, server.keys_file, err));
    if (cli_has(call, "router"))
        return route(call, &server, tls, err);
    if (cli_has(call, "cluster-key"))
        TRY(join_cluster(call, &server, &tls, err));
    api_keys_list(&call->state, &keys);
    if (keys.count == 0)
        server_log("notice",
                   json_pack("{ss}", "text", "there is no key yet: berm key create LABEL"));
    return server_listen(&server, tls, err);
}

int ui_command(struct invocation *call, struct error *err)
{
    AUTO(serve_free)
    struct server server = {
        .lock = -1, .is_local = true, .connections_max = 64, .drain = NS_PER_SECOND};
    uint8_t random[20];

    TRY(prepare(call, UI_ADDRESS, &server, err));
    randombytes_buf(random, sizeof(random));
    server.token = hex_encode(random, sizeof(random));
    if (isatty(STDERR_FILENO))
        say("open this address in a browser; Ctrl-C ends the console");
    return server_listen(&server, NULL, err);
}
