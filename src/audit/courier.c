/* Sends logs to syslog, journald and OTLP collectors, and announcements to webhooks. */
#include <curl/curl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "audit/event.h"
#include "audit/sinks.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/url.h"

#define PATIENCE_SECONDS 4
#define BATCH_SIZE (512 * KIB)

/* Daemons cut off what is longer, and the hash is at the end. */
#define SYSLOG_LINE_MAX 7000
#define JOURNAL_LINE_MAX 100000

/* Facility "user". */
#define SYSLOG_PRIORITY(severity) (8 + (severity))

struct batch {
    const struct log *log;
    const char *address;
    const char *const *headers;
    struct strv lines;
};

static size_t ignore_answer(char *bytes, size_t size, size_t count, void *context)
{
    (void)bytes;
    (void)context;
    return size * count;
}

int courier_post(const char *url, const char *body, const char *const *headers, struct error *err)
{
    CURL *curl = curl_easy_init();
    struct curl_slist *list = curl_slist_append(NULL, "Content-Type: application/json");
    const char *roots = getenv("SSL_CERT_FILE");
    long status = 0;

    list = curl_slist_append(list, "Expect:");
    for (; headers && *headers; headers++)
        list = curl_slist_append(list, *headers);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, ignore_answer);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PATIENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berm/" BERM_VERSION);
    if (roots && *roots)
        curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_slist_free_all(list);
    curl_easy_cleanup(curl);
    if (result != CURLE_OK)
        return FAIL(err, "%s", curl_easy_strerror(result));
    return status / 100 == 2 ? 0 : FAIL(err, "it answered with status %ld", status);
}

static int severity_of(const json_t *event)
{
    return event_was_stopped(event) || event_is(event, "alert") ? 4 : 6;
}

static json_t *attribute(const char *key, const char *value)
{
    return json_pack("{sss{so}}", "key", key, "value", "stringValue", json_report_text(value));
}

static int send_otlp(const struct batch *batch, struct error *err)
{
    json_t *records = json_array();

    STRV_EACH (line, &batch->lines) {
        AUTO_JSON *event = json_loads(line, 0, NULL);
        AUTO_FREE char *time =
            text_format("%lld", (long long)units_parse_iso_time(event_text(event, "time")));
        bool warns = severity_of(event) == 4;

        json_array_append_new(
            records, json_pack("{sssisss{so}s[ooo]}", "timeUnixNano", time, "severityNumber",
                               warns ? 13 : 9, "severityText", warns ? "WARN" : "INFO", "body",
                               "stringValue", json_report_text(line), "attributes",
                               attribute("berm.event", event_text(event, "event")),
                               attribute("berm.log", path_name(batch->log->path)),
                               attribute("berm.hash", event_text(event, "hash"))));
    }
    AUTO_JSON *request =
        json_pack("{s[{s{s[o]}s[{s{ssss}so}]}]}", "resourceLogs", "resource", "attributes",
                  attribute("service.name", "berm"), "scopeLogs", "scope", "name", "berm",
                  "version", BERM_VERSION, "logRecords", records);
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);
    return courier_post(batch->address, body, batch->headers, err);
}

static int connect_patiently(int family, int type, const struct sockaddr *address, socklen_t size)
{
    struct timeval patience = {PATIENCE_SECONDS, 0};
    AUTO_FD fd = socket(family, type | SOCK_CLOEXEC, 0);

    TRY(fd);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    return connect(fd, address, size) < 0 ? -1 : fd_take(&fd);
}

static int connect_remote(const char *address)
{
    AUTO_URL url = {0};
    struct addrinfo *found = NULL;
    struct error ignored;
    int fd = -1;

    errno = EINVAL;
    TRY(url_parse(address, "", &url, &ignored));
    AUTO_FREE char *port = text_format("%u", url.port ? url.port : 514);
    errno = EHOSTUNREACH;
    if (getaddrinfo(url.host.name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) !=
        0)
        return -1;
    for (const struct addrinfo *at = found; at && fd < 0; at = at->ai_next)
        fd = connect_patiently(at->ai_family, SOCK_STREAM, at->ai_addr, at->ai_addrlen);
    freeaddrinfo(found);
    return fd;
}

/* A line that is too long is stood in for by its place in the chain. */
static char *fitted(const char *line, const json_t *event, size_t limit)
{
    AUTO_JSON *shorter = json_pack(
        "{sO?sO?sO?sO?sbsO?}", "seq", json_object_get(event, "seq"), "time",
        json_object_get(event, "time"), "sandbox", json_object_get(event, "sandbox"), "event",
        json_object_get(event, "event"), "too_long", true, "hash", json_object_get(event, "hash"));

    return strlen(line) <= limit ? text_copy(line) : json_dumps(shorter, JSON_COMPACT);
}

static char *frame(const struct batch *batch, const char *line, bool remote)
{
    AUTO_JSON *event = json_loads(line, 0, NULL);
    bool journal = text_starts(batch->address, "journald");
    AUTO_FREE char *text = fitted(line, event, journal ? JOURNAL_LINE_MAX : SYSLOG_LINE_MAX);
    int severity = severity_of(event);
    char machine[256] = "-";

    if (journal)
        return text_format("MESSAGE=%s\nPRIORITY=%d\nSYSLOG_IDENTIFIER=berm\nBERM_LOG=%s\n", text,
                           severity, path_name(batch->log->path));
    if (!remote)
        return text_format("<%d>berm: %s", SYSLOG_PRIORITY(severity), text);
    /* RFC 5424, framed by its length as in RFC 6587. */
    gethostname(machine, sizeof(machine) - 1);
    AUTO_FREE char *message = text_format("<%d>1 %s %s berm - - - %s", SYSLOG_PRIORITY(severity),
                                          event_text(event, "time"), machine, text);
    return text_format("%zu %s", strlen(message), message);
}

static int send_to_daemon(const struct batch *batch, struct error *err)
{
    const char *place = strstr(batch->address, "://");
    bool remote = place && place[3] != '/';
    struct sockaddr_un local = {AF_UNIX};
    char byte;

    snprintf(local.sun_path, sizeof(local.sun_path), "%s",
             place                                     ? place + 3
             : text_starts(batch->address, "journald") ? "/run/systemd/journal/socket"
                                                       : "/dev/log");
    AUTO_FD fd =
        remote ? connect_remote(batch->address)
               : connect_patiently(AF_UNIX, SOCK_DGRAM, (struct sockaddr *)&local, sizeof(local));
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot connect");
    STRV_EACH (line, &batch->lines) {
        AUTO_FREE char *message = frame(batch, line, remote);

        if (fd_write_all(fd, message, strlen(message)) < 0)
            return FAIL_ERRNO(err, "cannot send");
    }
    /* The protocol has no receipt, but a reset tells that not all was read. */
    if (remote && (shutdown(fd, SHUT_WR) < 0 || (read(fd, &byte, 1) < 0 && errno != EAGAIN)))
        return FAIL_ERRNO(err, "cannot send");
    return 0;
}

static int ship_to(struct batch *batch, json_t *stored, struct error *err)
{
    json_t *sent = json_object_get(json_object_get(stored, "sent"), batch->address);
    AUTO_LOG_READER reader = {batch->log->file, (uint64_t)json_integer_value(sent)};

    for (;;) {
        size_t size = 0;
        size_t len = 0;

        for (const char *line; size < BATCH_SIZE && (line = log_next_line(&reader, &len));
             size += len + 1)
            strv_add(&batch->lines, line);
        int result = size == 0 ? 0
                               : (text_starts(batch->address, "http") ? send_otlp
                                                                      : send_to_daemon)(batch, err);
        strv_free(&batch->lines);
        if (result < 0 || size == 0)
            return result < 0 ? WRAP(err, "%s", batch->address) : 0;
        json_integer_set(sent, (json_int_t)reader.offset);
        TRY(sinks_store(batch->log, stored, err));
    }
}

/* As OpenTelemetry's own exporters read them: NAME=VALUE, with commas between. */
static void read_otlp_headers(struct strv *headers)
{
    const char *given = getenv("OTEL_EXPORTER_OTLP_HEADERS");
    AUTO_STRV pairs = {0};

    strv_split(&pairs, given ? given : "", ",");
    STRV_EACH (pair, &pairs) {
        AUTO_FREE char *decoded = url_decode(pair, strlen(pair), false);
        char *equals = strchr(decoded, '=');

        if (equals && !strpbrk(decoded, "\r\n")) {
            *equals = '\0';
            strv_printf(headers, "%s: %s", text_trim(decoded), text_trim(equals + 1));
        }
    }
}

struct round {
    int state;
    struct strv headers;
    struct strv own;  /* the sinks of the first log, which alone get the headers */
    struct strv down; /* those that have failed, and are not waited for again */
};

static int ship_log(struct round *round, const char *path, bool is_own, bool is_over,
                    struct error *err)
{
    AUTO_LOG log = LOG_INIT;
    AUTO_JSON *stored = NULL;
    AUTO_FREE char *name = sinks_mark_name(path);
    const char *address;
    json_t *sent;
    int result = 0;

    TRY(log_open(round->state, path, false, &log, err));
    AUTO_FD lock __attribute__((unused)) = sinks_load(&log, &stored);
    json_object_foreach (json_object_get(stored, "sent"), address, sent) {
        if (is_own)
            strv_add(&round->own, address);
        struct batch batch = {&log, address,
                              strv_has(&round->own, address) ? strv_words(&round->headers) : NULL};
        if (strv_has(&round->down, address) || ship_to(&batch, stored, err) < 0) {
            strv_add_once(&round->down, address);
            result = -1;
        }
    }
    AUTO_FD spool = result == 0 && is_over ? dir_open_beneath(log.dir, SINKS_SPOOL) : -1;
    if (spool >= 0)
        unlinkat(spool, name, 0);
    return result;
}

int courier_ship(int state, const char *path, bool is_over, struct error *err)
{
    struct round round = {state};
    AUTO_FD spool = dir_open_beneath(state, LOG_DIR "/" SINKS_SPOOL);
    AUTO_STRV marks = {0};
    struct error ignored;

    read_otlp_headers(&round.headers);
    int result = path ? ship_log(&round, path, true, is_over, err) : 0;
    dir_list(spool, SIZE_MAX, &marks);
    strv_sort(&marks);
    /* A sandbox that still runs marks its log again. */
    STRV_EACH (mark, &marks) {
        *strchrnul(mark, '.') = strchr(mark, '.') ? '/' : '\0';
        if (!text_equal(mark, path) &&
            ship_log(&round, mark, false, true, path ? &ignored : err) < 0 && !path)
            result = -1;
    }
    strv_free(&round.headers);
    strv_free(&round.own);
    strv_free(&round.down);
    return result;
}
