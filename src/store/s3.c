#include "store/s3.h"

#include <curl/curl.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#define CONNECT_SECONDS 3L
#define STALL_SECONDS 20L
#define TRIES 3
#define RETRY_MICROSECONDS 100000U
#define NAME_LEN_MAX 1024

struct exchange {
    const char *method, *url, *condition;
    const struct buf *content;
    long status;
    struct buf body;
    char *etag;
};

static void exchange_free(struct exchange *exchange)
{
    buf_free(&exchange->body);
    free(exchange->etag);
}

#define AUTO_EXCHANGE AUTO(exchange_free) struct exchange

char *s3_checksum(const struct buf *content)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];

    SHA256((const uint8_t *)buf_text(content), content->len, hash);
    return hex_encode(hash, sizeof(hash));
}

/* NULL for one that is empty. */
static char *read_variable(const char *name)
{
    AUTO_FREE char *value = text_copy(getenv(name) ? getenv(name) : "");
    const char *trimmed = text_trim(value);

    return *trimmed ? text_copy(trimmed) : NULL;
}

/* Unsetting alone would leave it in /proc/PID/environ. */
static char *take_variable(const char *name)
{
    char *value = read_variable(name);
    char *original = getenv(name);

    if (original)
        explicit_bzero(original, strlen(original));
    unsetenv(name);
    return value;
}

/* The URL is not quoted, since a password may have been put in it. */
static int parse_url(struct s3 *s3, const char *url, struct error *err)
{
    AUTO_STRV parts = {0};
    AUTO_BUF prefix = {0};

    strv_split(&parts, url, "/");
    bool valid = parts.count >= 3 && !strpbrk(url, "@?# ") &&
                 (strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0);
    for (size_t i = 2; valid && i < parts.count; i++) {
        valid = text_is_name(parts.items[i], "-_.", 100) && prefix.len < NAME_LEN_MAX / 2;
        if (i > 2)
            buf_printf(&prefix, "%s/", parts.items[i]);
    }
    if (!valid) {
        error_set(err, 0, "a store is named as https://HOST/BUCKET or https://HOST/BUCKET/PREFIX");
        return HINT(err, "the bucket and the prefix take letters, digits and -_.");
    }
    s3->bucket = text_format("%s//%s/%s", parts.items[0], parts.items[1], parts.items[2]);
    s3->prefix = buf_take(&prefix);
    return 0;
}

int s3_open(struct s3 *s3, const char *url, struct error *err)
{
    AUTO_FREE char *region = read_variable("AWS_REGION") ?: read_variable("AWS_DEFAULT_REGION");

    s3->user = take_variable("AWS_ACCESS_KEY_ID");
    s3->secret = take_variable("AWS_SECRET_ACCESS_KEY");
    s3->token = take_variable("AWS_SESSION_TOKEN");
    s3->roots = read_variable("AWS_CA_BUNDLE");
    TRY(parse_url(s3, url, err));
    if (!s3->user || !s3->secret)
        return FAIL(err, "the store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (strpbrk(s3->user, "\r\n") || (s3->token && strpbrk(s3->token, "\r\n")))
        return FAIL(err, "the store's credentials have a line break in them");
    if (region && !text_is_name(region, "-_", 60))
        return FAIL(err, "\"%.80s\" cannot be a region", region);
    s3->signing = text_format("aws:amz:%s:s3", region ? region : "us-east-1");
    return curl_global_init(CURL_GLOBAL_DEFAULT) ? FAIL(err, "cannot start libcurl") : 0;
}

static size_t receive(char *bytes, size_t size, size_t count, void *context)
{
    struct buf *body = context;

    if (size * count > S3_OBJECT_MAX - body->len)
        return 0;
    buf_add(body, bytes, size * count);
    return size * count;
}

static size_t receive_header(char *bytes, size_t size, size_t count, void *etag)
{
    AUTO_FREE char *line = text_slice(bytes, size * count);

    if (strncasecmp(line, "etag:", 5) == 0)
        text_replace(etag, text_trim(line + 5));
    return size * count;
}

static int close_on_exec(void *context, curl_socket_t socket, curlsocktype purpose)
{
    (void)context;
    (void)purpose;
    return fcntl(socket, F_SETFD, FD_CLOEXEC) < 0 ? CURL_SOCKOPT_ERROR : CURL_SOCKOPT_OK;
}

static CURL *own_connection(struct s3 *s3)
{
    size_t count = s3->connections.count;

    if (count == 0 || s3->connections.items[count - 1].pid != getpid())
        *APPEND(&s3->connections) = (struct s3_connection){getpid(), curl_easy_init()};
    return s3->connections.items[s3->connections.count - 1].curl;
}

/* The checksum is signed, so the store refuses content that has changed on the way. */
static struct curl_slist *make_headers(const struct s3 *s3, const struct exchange *exchange)
{
    AUTO_FREE char *checksum =
        s3_checksum(exchange->content ? exchange->content : &(struct buf){0});
    AUTO_STRV lines = {0};
    struct curl_slist *headers = NULL;

    strv_printf(&lines, "x-amz-content-sha256: %s", checksum);
    if (s3->token)
        strv_printf(&lines, "x-amz-security-token: %s", s3->token);
    if (exchange->content)
        strv_add(&lines, "content-type: application/octet-stream");
    if (text_equal(exchange->condition, S3_ABSENT))
        strv_add(&lines, "if-none-match: *");
    else if (exchange->condition)
        strv_printf(&lines, "if-match: %s", exchange->condition);
    STRV_EACH (line, &lines)
        if (!(headers = curl_slist_append(headers, line)))
            abort();
    return headers;
}

/* No redirection is followed. */
static CURLcode send_once(struct s3 *s3, struct exchange *exchange)
{
    CURL *curl = own_connection(s3);

    if (!curl)
        return CURLE_FAILED_INIT;
    struct curl_slist *headers = make_headers(s3, exchange);
    buf_free(&exchange->body);
    curl_easy_setopt(curl, CURLOPT_URL, exchange->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERNAME, s3->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, s3->secret);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange->body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange->etag);
    if (s3->roots)
        curl_easy_setopt(curl, CURLOPT_CAINFO, s3->roots);
    if (exchange->content) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)exchange->content->len);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, buf_text(exchange->content));
    }
    /* Without this option, libcurl would send the secret itself. */
    CURLcode result = curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->signing);
    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    return result;
}

/* The text after the next `tag`, or NULL. None that berm looks for has an entity in it. */
static char *next_element(const char **at, const char *tag)
{
    const char *found = strstr(*at, tag);

    if (!found)
        return NULL;
    *at = found + strlen(tag);
    return text_slice(*at, strcspn(*at, "<"));
}

/* Of a refusal only the code is told, since the rest may quote the credentials. */
static int perform(struct s3 *s3, struct exchange *exchange, struct error *err)
{
    CURLcode result = send_once(s3, exchange);

    /* A conditional write that had arrived after all would then be taken for a lost race. */
    for (unsigned tries = 1;
         tries < TRIES && !exchange->condition && result == CURLE_OK && exchange->status >= 500;
         tries++) {
        usleep(tries * RETRY_MICROSECONDS);
        result = send_once(s3, exchange);
    }
    if (result == CURLE_OK && exchange->status / 100 == 2)
        return 0;
    const char *at = buf_text(&exchange->body);
    AUTO_FREE char *code = result == CURLE_OK ? next_element(&at, "<Code>") : NULL;
    if (result == CURLE_WRITE_ERROR)
        error_set(err, 0, "the store has an object that is larger than any that berm writes");
    else if (result != CURLE_OK)
        error_set(err, 0, "the store does not answer: %s", curl_easy_strerror(result));
    else
        error_set(err, 0, "the store answered %ld %s", exchange->status,
                  code && text_is_name(code, "", 60) ? code : "without a reason");
    bool is_absent = text_equal(code, "NoSuchKey");
    bool is_lost = code && (is_absent || exchange->status == 409 || exchange->status == 412);
    err->code = exchange->condition && is_lost ? ESTALE : is_absent ? ENOENT : EIO;
    return -1;
}

static int perform_on(struct s3 *s3, const char *name, struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *url = text_format("%s/%s%s", s3->bucket, s3->prefix, name);

    if (!text_is_name(name, "-_./", NAME_LEN_MAX) || !path_is_plain(name))
        return FAIL(err, "\"%.80s\" cannot be an object's name", name);
    exchange->url = url;
    return perform(s3, exchange, err);
}

int s3_get(struct s3 *s3, const char *name, struct buf *content, char **etag, struct error *err)
{
    AUTO_EXCHANGE exchange = {"GET"};

    TRY(perform_on(s3, name, &exchange, err));
    if (etag && (!exchange.etag || !*exchange.etag))
        return FAIL(err, "the store gives no ETag");
    if (etag)
        text_replace(etag, exchange.etag);
    buf_free(content);
    *content = exchange.body;
    exchange.body = (struct buf){0};
    return 0;
}

int s3_put(struct s3 *s3, const char *name, const struct buf *content, const char *condition,
           struct error *err)
{
    AUTO_EXCHANGE exchange = {"PUT", .condition = condition, .content = content};

    if (content->len > S3_OBJECT_MAX)
        return FAIL(err, "%s is too large to store", name);
    return perform_on(s3, name, &exchange, err);
}

int s3_delete(struct s3 *s3, const char *name, struct error *err)
{
    AUTO_EXCHANGE exchange = {"DELETE"};

    return perform_on(s3, name, &exchange, err) < 0 && err->code != ENOENT ? -1 : 0;
}

int s3_list(struct s3 *s3, const char *start, struct strv *rests, struct error *err)
{
    AUTO_FREE char *prefix = text_format("%s%s", s3->prefix, start);
    AUTO_FREE char *last = text_copy(prefix);
    AUTO_FREE char *spelled = curl_easy_escape(NULL, prefix, 0);

    while (rests->count <= S3_LISTING_MAX) {
        AUTO_FREE char *after = curl_easy_escape(NULL, last, 0);
        /* Older libcurls sign a query as it stands, so its names are in order. */
        AUTO_FREE char *url =
            text_format("%s?list-type=2&prefix=%s&start-after=%s", s3->bucket, spelled, after);
        AUTO_EXCHANGE exchange = {"GET", url};
        size_t before = rests->count;

        TRY(perform(s3, &exchange, err));
        const char *at = buf_text(&exchange.body);
        for (char *name; (name = next_element(&at, "<Key>"));) {
            free(last);
            last = name;
            if (text_starts(name, prefix))
                strv_add(rests, name + strlen(prefix));
        }
        if (strstr(buf_text(&exchange.body), "<IsTruncated>false"))
            return 0;
        if (rests->count == before)
            return FAIL(err, "the store's listing cannot be read");
    }
    return FAIL(err, "the store has more than %d objects under %s", S3_LISTING_MAX, start);
}
