#include "policy/decide.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/policy.h"

/* A request, with its path read once for all the rules. */
struct subject {
    const struct request *request;
    char *paths[URL_READINGS];
};

static void subject_free(struct subject *subject)
{
    for (size_t i = 0; i < URL_READINGS; i++)
        free(subject->paths[i]);
}

#define AUTO_SUBJECT AUTO(subject_free) struct subject

static struct subject subject_of(const struct request *request)
{
    struct subject subject = {request};

    for (enum url_reading reading = 0; reading < URL_READINGS && request->method; reading++)
        subject.paths[reading] = url_read(request->path, reading, false);
    return subject;
}

const char *ruling_name(enum ruling ruling)
{
    return ruling == RULING_ALLOW ? "allow" : ruling == RULING_ASK ? "ask" : "deny";
}

struct decision decision_deny(const char *format, ...)
{
    struct decision decision = {RULING_DENY};
    va_list args;

    va_start(args, format);
    vsnprintf(decision.rule, sizeof(decision.rule), format, args);
    va_end(args);
    return decision;
}

static struct decision by_rule(enum ruling ruling, const struct rule *rule)
{
    struct decision decision = decision_deny(
        "network.%s: %.300s%s%s%s", ruling_name(ruling), rule->text, rule->preset ? " (" : "",
        rule->preset ? rule->preset : "", rule->preset ? ")" : "");

    decision.ruling = ruling;
    return decision;
}

enum git_kind decide_git_kind(const struct request *request)
{
    bool get = text_equal(request->method, "GET") && text_ends(request->path, "/info/refs");
    bool post = text_equal(request->method, "POST") && !request->query;

    if ((get && text_equal(request->query, "service=git-upload-pack")) ||
        (post && text_ends(request->path, "/git-upload-pack")))
        return GIT_KIND_FETCH;
    if ((get && text_equal(request->query, "service=git-receive-pack")) ||
        (post && text_ends(request->path, "/git-receive-pack")))
        return GIT_KIND_PUSH;
    return GIT_KIND_NONE;
}

/*
 * From here on, a rule that `grants` must fit whatever a server makes of the request, and one that
 * takes away fits if any server could take the request for what the rule describes.
 */
static bool fits_git(const struct rule *rule, const struct subject *subject, bool grants)
{
    const char *service = rule->git == GIT_KIND_PUSH ? "receive-pack" : "upload-pack";
    const char *query = subject->request->query ? subject->request->query : "";
    AUTO_FREE char *decoded = grants ? NULL : url_decode(query, strlen(query), true);

    if (!grants)
        return strcasestr(subject->paths[URL_LOOSE], service) || strcasestr(decoded, service);
    return decide_git_kind(subject->request) == rule->git && !strchr(subject->request->path, ';');
}

static bool fits_graphql(const struct rule *rule, const struct request *request, bool grants)
{
    bool unseen = text_equal(request->method, METHOD_WEBSOCKET);

    if (!grants)
        return unseen || request->graphql == rule->graphql;
    return request->graphql != GRAPHQL_NONE && request->graphql <= rule->graphql &&
           words_have(WORDS("GET", "POST"), request->method);
}

static bool fits_method(const struct rule *rule, const char *method, bool grants)
{
    return strv_has(&rule->methods, method) ||
           (!grants && words_have(WORDS("HEAD", METHOD_WEBSOCKET), method) &&
            strv_has(&rule->methods, "GET"));
}

static bool fits_path(const struct rule *rule, const struct subject *subject, bool grants)
{
    for (size_t i = 0; i < rule->paths.count; i++) {
        size_t readings = 0;

        for (size_t reading = 0; reading < URL_READINGS; reading++)
            readings +=
                url_match(rule->patterns[reading].items[i], subject->paths[reading], !grants);
        if (readings >= (grants ? URL_READINGS : 1))
            return true;
    }
    return rule->paths.count == 0;
}

static bool fits_request(const struct rule *rule, const struct subject *subject, bool grants)
{
    return (rule->methods.count == 0 || fits_method(rule, subject->request->method, grants)) &&
           (!rule->git || fits_git(rule, subject, grants)) &&
           (!rule->graphql || fits_graphql(rule, subject->request, grants)) &&
           fits_path(rule, subject, grants);
}

static bool fits_place(const struct rule *rule, const struct request *request, bool grants)
{
    return rule_has_host(rule, &request->host) &&
           (request->port == 0 || rule_has_port(rule, request->port, grants));
}

/* Of a name or a connection: whether the rule could let any of it through. */
static bool opens(const struct rule *rule, const struct subject *subject, bool exactly)
{
    return fits_place(rule, subject->request, true) &&
           (!subject->request->method || fits_request(rule, subject, exactly));
}

/* Of a name or a connection: whether the rule takes all of it away. */
static bool closes(const struct rule *rule, const struct subject *subject)
{
    const struct request *request = subject->request;

    if (!fits_place(rule, request, false))
        return false;
    if (request->method)
        return fits_request(rule, subject, false);
    return !rule_sees_requests(rule) && (request->port != 0 || rule->ports.count == 0);
}

bool decide_rule_counts(const struct rule *rule, const struct request *request)
{
    if (!fits_place(rule, request, true))
        return false;
    if (!rule_sees_requests(rule) || !request->method)
        return !rule_sees_requests(rule);
    AUTO_SUBJECT subject = subject_of(request);
    return fits_request(rule, &subject, true) || fits_request(rule, &subject, false);
}

bool decide_secret_fits(const struct secret *secret, const struct request *request)
{
    AUTO_SUBJECT subject = subject_of(request);

    FOR_EACH (rule, &secret->hosts)
        if (fits_place(rule, request, false) &&
            (!request->method || fits_path(rule, &subject, true)))
            return true;
    return false;
}

static const struct secret *secret_of_host(const struct egress *egress,
                                           const struct request *request)
{
    FOR_EACH (secret, &egress->secrets)
        FOR_EACH (rule, &secret->hosts)
            if (fits_place(rule, request, false))
                return secret;
    return NULL;
}

/* Prefers a rule that names the method. */
static const struct rule *find_allowing(const struct rules *rules, const struct subject *subject)
{
    const struct rule *found = NULL;

    FOR_EACH (rule, rules)
        if ((!found || (!rule_names_method(found) && rule_names_method(rule))) &&
            opens(rule, subject, true))
            found = rule;
    return found;
}

static void suggest(struct decision *decision, const char *flag, const char *value)
{
    AUTO_FREE char *quoted = text_shell_word(value);

    /* Half a flag is worse than none. */
    if (strlen(flag) + strlen(quoted) + 1 < sizeof(decision->remedy))
        snprintf(decision->remedy, sizeof(decision->remedy), "%s %s", flag, quoted);
}

static struct authority_text short_authority(const struct request *request)
{
    bool usual = request->port == 80 || request->port == 443;

    return host_format(&request->host, usual ? 0 : request->port);
}

/* Adds the narrowest rule that would allow the request. */
static struct decision with_remedy(struct decision decision, const struct request *request)
{
    enum git_kind git = request->method ? decide_git_kind(request) : GIT_KIND_NONE;
    AUTO_BUF text = {0};
    AUTO_RULE rule = {0};
    struct error ignored;

    if (request->method && !git && !request->graphql)
        buf_printf(&text, "%s ", request->method);
    buf_add_text(&text, short_authority(request).text);
    if (request->method) {
        AUTO_FREE char *path = text_copy(request->path);

        if (git)
            *(request->query ? strrchr(path, '/') - strlen("/info") : strrchr(path, '/')) = '\0';
        /* In a rule, a last slash would stand for all below. */
        while (strlen(path) > 1 && text_ends(path, "/"))
            path[strlen(path) - 1] = '\0';
        buf_add_char(&text, ' ');
        url_encode(&text, path, "/%@+,=");
    }
    if (git)
        buf_printf(&text, "/** git=%s", git == GIT_KIND_PUSH ? "push" : "fetch");
    else if (request->graphql)
        buf_printf(&text, " graphql=%s", request->graphql == GRAPHQL_QUERY ? "query" : "mutation");
    if (rule_parse(buf_text(&text), &rule, &ignored) == 0)
        suggest(&decision, "--allow", rule.text);
    return decision;
}

/* Sets `*opened` if an ask rule lets the name, connection or request get as far as this. */
static const struct rule *find_asking(const struct egress *egress, const struct subject *subject,
                                      const struct rule *allowing, bool *opened)
{
    const struct request *request = subject->request;
    bool named = allowing && rule_names_method(allowing);
    const struct rule *found = NULL;

    FOR_EACH (rule, &egress->lists[LIST_ASK]) {
        bool grants = !rule->if_allowed && opens(rule, subject, false);
        bool answered = request->approved && !rule_sees_requests(rule);

        *opened |= grants && (answered || !request->method);
        if ((allowing || grants || request->approved) && !answered &&
            !(rule->unless_named && named) && closes(rule, subject) &&
            (!found || (found->unless_named && !rule->unless_named)))
            found = rule;
    }
    return found;
}

/* Whether no rule opens its host and port. A bare address has no route out, and is never asked
 * about. */
static bool is_unlisted(const struct egress *egress, const struct request *request)
{
    for (enum rule_list list = 0; list < LIST_COUNT; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (egress_rule_opens(list, rule) && fits_place(rule, request, true))
                return false;
    return !request->host.is_address && !host_is_localhost(&request->host);
}

/* Whether a deny rule holds for a host, which may be at `address`. See egress_narrow. */
static bool is_binding(const struct egress *egress, const struct rule *rule,
                       const struct host *host, const struct address *address)
{
    if (!text_equal(rule->preset, NARROWING_BARS))
        return !text_equal(rule->preset, NARROWING_SPARES);
    struct host place = address ? host_from_address(*address) : *host;
    FOR_EACH (other, &egress->lists[LIST_DENY])
        if (text_equal(other->preset, NARROWING_SPARES) &&
            (rule_has_host(other, host) || rule_has_host(other, &place)))
            return false;
    return true;
}

struct decision decide(const struct egress *egress, const struct request *request)
{
    AUTO_SUBJECT subject = subject_of(request);
    bool opened = false;

    FOR_EACH (rule, &egress->lists[LIST_DENY])
        if (closes(rule, &subject) && is_binding(egress, rule, &request->host, NULL))
            return by_rule(RULING_DENY, rule);
    if (egress->has_ceiling && !find_allowing(&egress->lists[LIST_CEILING], &subject))
        return decision_deny(POLICY_CEILING " does not allow it");
    const struct rule *allowing = find_allowing(&egress->lists[LIST_ALLOW], &subject);
    const struct rule *asking = find_asking(egress, &subject, allowing, &opened);
    /* The name itself goes nowhere, so what is asked about is the connection. */
    if (asking && request->port != 0)
        return asking->unless_named ? with_remedy(by_rule(RULING_ASK, asking), request)
                                    : by_rule(RULING_ASK, asking);
    bool unlisted = !allowing && egress->asks_unlisted && is_unlisted(egress, request);
    if (unlisted && request->port != 0 && !request->approved)
        return with_remedy((struct decision){RULING_ASK, "network.unlisted: ask"}, request);
    if (!allowing && !opened && !unlisted)
        return with_remedy(decision_deny("no rule allows it"), request);

    const struct secret *secret = request->method ? secret_of_host(egress, request) : NULL;
    if (!secret || (allowing && rule_names_method(allowing)) ||
        words_have(WORDS("GET", "HEAD", "OPTIONS"), request->method))
        return allowing ? by_rule(RULING_ALLOW, allowing)
               : request->approved
                   ? (struct decision){RULING_ALLOW, "its connection was approved"}
                   : (struct decision){RULING_ALLOW, "nothing is sent to it before an approval"};
    struct decision decision =
        decision_deny("secrets: this host gets %.100s, and no allow rule names %.20s", secret->name,
                      request->method);
    decision.ruling = RULING_ASK;
    return with_remedy(decision, request);
}

static bool admits(const struct rule *rule, const struct request *connection,
                   struct address address, enum address_kind kind)
{
    struct host named = host_from_address(address);

    if (!rule_has_port(rule, connection->port, true))
        return false;
    if (rule->target == TARGET_HOST && (rule->host.is_address || host_is_localhost(&rule->host)) &&
        host_equal(&rule->host, &named))
        return host_equal(&connection->host, &named) || !rule_sees_requests(rule);
    return kind == ADDRESS_PRIVATE &&
           ((rule->private && rule_has_host(rule, &connection->host)) ||
            (rule->target == TARGET_RANGE && range_is_private(rule->range) &&
             address_in(address, rule->range) &&
             (connection->host.is_address || !rule_sees_requests(rule))));
}

static bool list_admits(const struct egress *egress, enum rule_list list,
                        const struct request *connection, struct address address,
                        enum address_kind kind)
{
    FOR_EACH (rule, &egress->lists[list])
        if (!rule->if_allowed && (list != LIST_ASK || rule_has_host(rule, &connection->host)) &&
            admits(rule, connection, address, kind))
            return true;
    return false;
}

struct decision decide_address(const struct egress *egress, const struct request *connection,
                               struct address address, enum address_kind kind)
{
    const struct pin *pin = egress_find_pin(egress, &connection->host);
    const struct address readings[] = {address, address_unwrap(address)};
    struct decision allowed = {RULING_ALLOW};

    FOR_EACH (rule, &egress->lists[LIST_DENY])
        for (size_t i = 0; i < COUNT(readings) && rule->host.is_address; i++)
            if (address_in(readings[i], rule->range) && !rule_sees_requests(rule) &&
                rule_has_port(rule, connection->port, false) &&
                is_binding(egress, rule, &connection->host, &readings[i]))
                return by_rule(RULING_DENY, rule);
    if (kind == ADDRESS_PUBLIC || (pin && address_equal(pin->address, address)))
        return allowed;
    AUTO_SUBJECT subject = subject_of(connection);
    /* An ask rule admits an address only where nothing could use that without being asked about. */
    bool named = list_admits(egress, LIST_ALLOW, connection, address, kind) ||
                 (!find_allowing(&egress->lists[LIST_ALLOW], &subject) &&
                  list_admits(egress, LIST_ASK, connection, address, kind));
    bool bounded =
        egress->has_ceiling && !list_admits(egress, LIST_CEILING, connection, address, kind);
    if (named && !bounded)
        return allowed;

    struct decision decision =
        decision_deny("%s is %s, which %s does not name", address_format(address).text,
                      address_kind_name(kind), bounded ? POLICY_CEILING : "the policy");
    AUTO_FREE char *entry =
        text_format("%s=%s", connection->host.name, address_format(address).text);
    bool plausible = kind == ADDRESS_PRIVATE || kind == ADDRESS_LOOPBACK || kind == ADDRESS_OWN;
    if (plausible && !bounded && connection->host.is_address)
        suggest(&decision, "--allow", short_authority(connection).text);
    else if (plausible && !bounded)
        suggest(&decision, "--pin", entry);
    return decision;
}

struct scrutiny decide_scrutiny(const struct egress *egress, const struct request *request)
{
    AUTO_SUBJECT subject = subject_of(request);
    struct scrutiny scrutiny = {.secret = secret_of_host(egress, request), .ask_only = true};

    for (enum rule_list list = 0; list < LIST_COUNT; list++) {
        bool grants = list == LIST_ALLOW || list == LIST_CEILING;
        bool conditions = false;
        bool outright = false;

        FOR_EACH (rule, &egress->lists[list]) {
            if (!fits_place(rule, request, grants))
                continue;
            conditions |= rule_sees_requests(rule);
            outright |= grants && !rule_sees_requests(rule);
            scrutiny.by_rule |= rule_sees_requests(rule) && rule_has_budget(rule);
            scrutiny.ask_only &= list != LIST_ALLOW;
            scrutiny.graphql |=
                rule->graphql && request->method && fits_path(rule, &subject, false);
        }
        scrutiny.by_rule |= conditions && !outright;
    }
    return scrutiny;
}
