/* `mcp serve`. */
#include "cli/mcp_serve.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/serve.h"
#include "mcp/family.h"
#include "mcp/web.h"
#include "server/tls.h"
#include "tiers/script.h"

#define CONNECTIONS_MAX 256
#define DRAIN (5 * NS_PER_SECOND)

static const char *const issuer_flags[] = {"jwks", "audience", "scope", NULL};
static const char *const http_flags[] = {"issuer",      "no-auth",     "url",   "origin",
                                         "certificate", "private-key", "plain", NULL};

static void service_free(struct mcp_service *service)
{
    strv_free(&service->flags);
    free(service->name);
    free(service->digest);
}

static void web_free(struct web *web)
{
    strv_free(&web->scopes);
    strv_free(&web->origins);
    keyset_close(&web->keys);
}

static int check_flags(const struct invocation *call, const struct server *server,
                       struct error *err)
{
    const char *name = cli_value(call, "name");
    bool listens = cli_has(call, "listen");
    bool has_issuer = cli_has(call, "issuer");

    FOR_EACH (given, &call->flags) {
        if (!listens && words_have(http_flags, given->name))
            return FAIL(err, "--%s needs --listen", given->name);
        if (!has_issuer && words_have(issuer_flags, given->name))
            return FAIL(err, "--%s needs --issuer", given->name);
    }
    if (name && !text_is_name(name, "-_", FAMILY_NAME_MAX))
        return FAIL(err, "--name takes up to %d letters, digits, \"-\" and \"_\"", FAMILY_NAME_MAX);
    if (!listens)
        return 0;
    if (has_issuer && cli_has(call, "no-auth"))
        return FAIL(err, "--issuer and --no-auth exclude each other");
    if (!has_issuer && !cli_has(call, "no-auth")) {
        error_set(err, 0, "without --issuer, anyone who can connect could run commands here");
        return HINT(err,
                    "name your OAuth issuer, or on a machine that only you use pass --no-auth");
    }
    if (!has_issuer && (!mcp_host_is_loopback(server->host) || server->may_be_plain))
        return FAIL(err, "--no-auth is only for a loopback address, with no proxy before it");
    if (!mcp_host_is_loopback(server->host) && !cli_has(call, "url"))
        return FAIL(err,
                    "beyond loopback, --url must say by which address clients know the server");
    return 0;
}

static int read_limits(struct invocation *call, struct mcp_service *service, struct error *err)
{
    uint64_t output = 32 * KIB;
    uint64_t sandboxes = 100;

    service->timeout = 600000;
    TRY(cli_amount(call, "timeout", UNIT_MILLISECONDS, 1, 86400000, &service->timeout, err));
    TRY(cli_amount(call, "output", UNIT_BYTES, 256, MIB, &output, err));
    TRY(cli_amount(call, "sandboxes", UNIT_COUNT, 1, 1000000, &sandboxes, err));
    service->output_max = (size_t)output;
    service->sandboxes_max = (size_t)sandboxes;
    return 0;
}

static void pass_on_flags(const struct invocation *call, struct strv *words)
{
    struct flags known = {0};

    command_flags(command_find("create"), &known);
    FOR_EACH (given, &call->flags)
        FOR_EACH (flag, &known)
            if (text_equal(flag->name, given->name))
                strv_printf(words, "--%s%s%s", flag->name, flag->placeholder ? "=" : "",
                            flag->placeholder ? given->value : "");
    free(known.items);
}

static char *choose_name(const struct invocation *call)
{
    if (cli_has(call, "name") || cli_has(call, "issuer"))
        return text_copy(cli_has(call, "name") ? cli_value(call, "name") : "mcp");
    /* The sandbox is made only at the first call, so until then nothing holds its name. */
    AUTO_FREE char *invented = sandbox_invent_name(0);
    return text_format("%s-%06x", invented, randombytes_uniform(1 << 24));
}

/* A sandbox keeps its flags, so a server with others, which may be tighter, must not take it over.
 */
static int make_digest(const struct invocation *call, struct mcp_service *service,
                       struct error *err)
{
    const char *path = cli_value(call, "policy");
    const char *issuer = cli_value(call, "issuer");
    AUTO_STRV words = {0};
    AUTO_BUF policy = {0};

    if (path && file_read(AT_FDCWD, path, POLICY_FILE_MAX, &policy) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    strv_add_words(&words, WORDS(service->name, call->project.workspace, issuer ? issuer : "",
                                 buf_text(&policy)));
    STRV_EACH (flag, &service->flags)
        if (!text_starts(flag, "--workspace="))
            strv_add(&words, flag);
    service->digest = family_digest(strv_words(&words));
    return 0;
}

static int prepare(struct invocation *call, struct mcp_service *service, struct error *err)
{
    TRY(read_limits(call, service, err));
    TRY(cli_open(call, err));
    TRY(project_check_workspace(&call->project, &call->state, cli_has(call, "workspace"), err));
    TRY(cli_load_policy(call, false, err));
    project_report_policy(&call->project);
    TRY(script_refuse_commands(&call->project.policy, "`mcp serve`", err));
    if (sodium_init() < 0)
        return FAIL(err, "cannot start libsodium");
    pass_on_flags(call, &service->flags);
    service->name = choose_name(call);
    service->comes_back = cli_has(call, "name") || cli_has(call, "issuer");
    return make_digest(call, service, err);
}

static int read_web_flag(const struct given_flag *given, struct web *web, struct error *err)
{
    AUTO_MCP_URL url = {0};

    if (text_equal(given->name, "scope")) {
        for (const char *at = given->value; *at; at++)
            if (*at < ' ' || *at > '~' || strchr("\"\\", *at))
                return FAIL(err, "a scope is ASCII, without quotes or backslashes");
        strv_split(&web->scopes, given->value, " ");
    }
    if (!words_have(WORDS("url", "origin", "issuer"), given->name))
        return 0;
    TRY(mcp_url_parse(given->value, &url, err));
    if (text_equal(given->name, "origin"))
        strv_add(&web->origins, url.origin);
    return 0;
}

static int serve_http(struct invocation *call, const struct mcp_service *service,
                      struct server *server, struct error *err)
{
    AUTO(web_free)
    struct web web = {service, cli_value(call, "url"), cli_value(call, "issuer"),
                      cli_value(call, "audience"), .keys.shared = -1};
    AUTO(tls_server_close) struct tls_server *tls = NULL;
    const char *certificate = cli_value(call, "certificate");
    const char *key = cli_value(call, "private-key");

    FOR_EACH (given, &call->flags) {
        if (read_web_flag(given, &web, err) == 0)
            continue;
        error_wrap(err, "--%s", given->name);
        return cli_usage_error(call, err);
    }
    server->secure = certificate || key;
    if (server->secure)
        TRY(tls_server_open(certificate ? certificate : key, key ? key : certificate, &tls, err));
    if (web.issuer)
        TRY(keyset_open(&web.keys, web.issuer, cli_value(call, "jwks"), err));
    return mcp_serve_http(&web, server, tls, err);
}

int mcp_serve_command(struct invocation *call, struct error *err)
{
    AUTO(service_free) struct mcp_service service = {&call->state, &call->project};
    AUTO(serve_free)
    struct server server = {&call->state, .lock = -1, .drain = DRAIN,
                            .may_be_plain = cli_has(call, "plain"),
                            .connections_max = CONNECTIONS_MAX};
    bool listens = cli_has(call, "listen");

    if (listens)
        TRY(serve_parse_address(call, NULL, &server, err));
    if (check_flags(call, &server, err) < 0)
        return cli_usage_error(call, err);
    TRY(prepare(call, &service, err));
    TRY(process_find_berm(&server.berm, err));
    service.berm = server.berm;
    if (!listens && isatty(STDIN_FILENO))
        say("this waits for an MCP client on standard input; Ctrl-D ends it");
    TRY(listens ? serve_http(call, &service, &server, err) : mcp_serve_stdio(&service, err));
    families_part(&service);
    return 0;
}
