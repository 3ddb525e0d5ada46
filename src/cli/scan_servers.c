/* Findings about MCP servers. The judgements are those of clients/, which `score` shares. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/scan.h"
#include "clients/clients.h"

/* An entry reaches to the next, so that diff marks a change to any of its lines. */
static size_t last_line(const struct client_servers *servers, const struct client_server *server)
{
    size_t last = SCAN_TO_THE_END;

    FOR_EACH (other, servers)
        if (other->line > server->line)
            last = LESSER(last, other->line - 1);
    return last;
}

/* Only its name is shown, since a command or a URL may hold a secret. */
static void judge(const struct client_servers *servers, const struct client_server *server,
                  struct findings *findings)
{
    struct client_package package = server->command ? client_package(server->command, &server->args)
                                                    : (struct client_package){0};
    AUTO_FREE char *name = text_format("%.60s", server->name);
    struct finding finding = {.path = "", .excerpt = name, .line = GREATER(server->line, 1)};

    free(package.spec);
    if (package.pinning == PINNING_FLOATING) {
        finding.rule = "unpinned-server";
        finding.reason =
            "the server's package has no exact version, so each start may run new code";
        finding.severity = server->guarded ? SEVERITY_LOW : SEVERITY_MEDIUM;
    } else if (server->url && !client_server_authenticates(server)) {
        finding.rule = "unauthenticated-server";
        finding.reason = "the server's entry shows no authentication";
        /* Over TLS it may yet ask for OAuth. */
        finding.severity = strncasecmp(server->url, "https:", strlen("https:")) == 0
                               ? SEVERITY_LOW
                               : SEVERITY_MEDIUM;
    } else {
        return;
    }
    finding.end_line = last_line(servers, server);
    findings_add(findings, &finding);
}

void scan_servers(const char *path, const struct buf *text, struct findings *findings)
{
    AUTO_CLIENT_SERVERS servers = {0};
    struct error err;

    if (client_servers_read(&servers, document_format_of(path), buf_text(text), text->len, &err) <
        0) {
        AUTO_FREE char *reason = text_format("its servers were not scanned: %.200s", err.text);

        findings_add(findings, &(struct finding){"not-scanned", reason, "",
                                                 .severity = SEVERITY_MEDIUM, 1, SCAN_TO_THE_END});
    }
    FOR_EACH (server, &servers)
        judge(&servers, server, findings);
}
