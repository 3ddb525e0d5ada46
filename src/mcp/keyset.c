#include "mcp/keyset.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "mcp/url.h"
#include "server/server.h"

#define DOCUMENT_MAX (256 * KIB)
#define PATIENCE_SECONDS 5L

/* The start of the shared file. The keys follow it. Times are on the wall clock. */
struct record {
    int64_t fetched, tried;
    size_t len;
};

/* Two locks, so that a slow issuer holds up no token that fits the keys at hand. */
enum {
    LOCK_CONTENT,
    LOCK_FETCH
};

static size_t keep_answer(char *bytes, size_t size, size_t count, void *context)
{
    struct buf *body = context;

    buf_add(body, bytes, size * count);
    return body->len > DOCUMENT_MAX ? 0 : size * count;
}

static int check_url(const char *text, struct mcp_url *url, struct error *err)
{
    TRY(mcp_url_parse(text, url, err));
    if (!url->is_secure && !mcp_host_is_loopback(url->host))
        return FAIL(err, "%s needs https, or anyone on the way could forge tokens", text);
    return 0;
}

/* It follows no redirect. */
static int fetch(const char *text, struct buf *body, struct error *err)
{
    const char *roots = getenv("SSL_CERT_FILE");
    AUTO_MCP_URL url = {0};
    long status = 0;

    TRY(check_url(text, &url, err));
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, text);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, PATIENCE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berm/" BERM_VERSION);
    if (mcp_host_is_loopback(url.host))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    if (roots && *roots)
        curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    if (result != CURLE_OK)
        return FAIL(err, "cannot fetch %s: %s", text,
                    body->len > DOCUMENT_MAX ? "it is too large" : curl_easy_strerror(result));
    return status == 200 ? 0 : FAIL(err, "%s answered with status %ld", text, status);
}

static json_t *parse(const struct buf *text)
{
    size_t mark = text_starts(buf_text(text), "\xef\xbb\xbf") ? 3 : 0;

    return json_loadb(buf_text(text) + mark, text->len - mark, 0, NULL);
}

static int discover(const char *issuer, const struct mcp_url *url, char **source, struct error *err)
{
    AUTO_STRV places = {0};

    strv_printf(&places, "%s/.well-known/oauth-authorization-server%s", url->origin, url->path);
    if (*url->path)
        strv_printf(&places, "%s/.well-known/openid-configuration%s", url->origin, url->path);
    strv_printf(&places, "%s%s/.well-known/openid-configuration", url->origin, url->path);
    STRV_EACH (place, &places) {
        AUTO_BUF body = {0};

        if (fetch(place, &body, err) < 0)
            continue;
        AUTO_JSON *metadata = parse(&body);
        const char *named = json_string_value(json_object_get(metadata, "issuer"));
        const char *keys = json_string_value(json_object_get(metadata, "jwks_uri"));
        if (named && !text_equal(named, issuer))
            return FAIL(err, "%s is about the issuer %s, and not %s", place, named, issuer);
        if (named && keys) {
            *source = text_copy(keys);
            return 0;
        }
        error_set(err, 0, "%s names no issuer, or no jwks_uri", place);
    }
    error_wrap(err, "cannot find the issuer's keys");
    return HINT(err, "name them with --jwks");
}

static int read_source(const struct keyset *keyset, struct buf *text, struct error *err)
{
    if (keyset->shared >= 0)
        TRY(fetch(keyset->source, text, err));
    else if (file_read(AT_FDCWD, keyset->source, DOCUMENT_MAX, text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", keyset->source);
    AUTO_JSON *keys = parse(text);
    if (!json_is_array(json_object_get(keys, "keys")))
        return FAIL(err, "%s is not a JSON Web Key Set", keyset->source);
    return 0;
}

/* These locks are a process's own, and end with it. */
static void set_lock(const struct keyset *keyset, int lock, short type)
{
    fcntl(keyset->shared, F_SETLKW, &(struct flock){.l_type = type, .l_start = lock, .l_len = 1});
}

static struct record load(const struct keyset *keyset, struct buf *text)
{
    struct record record = {0};

    set_lock(keyset, LOCK_CONTENT, F_RDLCK);
    if (pread(keyset->shared, &record, sizeof(record), 0) == sizeof(record) &&
        pread(keyset->shared, buf_reserve(text, record.len), record.len, sizeof(record)) ==
            (ssize_t)record.len)
        buf_set_len(text, record.len);
    set_lock(keyset, LOCK_CONTENT, F_UNLCK);
    return record;
}

static void store(const struct keyset *keyset, struct record record, const struct buf *text)
{
    AUTO_BUF whole = {0};

    record.len = text->len;
    buf_add(&whole, &record, sizeof(record));
    buf_add(&whole, buf_text(text), text->len);
    set_lock(keyset, LOCK_CONTENT, F_WRLCK);
    if (pwrite(keyset->shared, whole.data, whole.len, 0) < 0)
        server_log("keys", json_pack("{ss}", "error", strerror(errno)));
    set_lock(keyset, LOCK_CONTENT, F_UNLCK);
}

/* A clock that was set back makes everything old. */
static bool is_within(int64_t then, int64_t span)
{
    int64_t age = clock_wall() - then;

    return age >= 0 && age < span;
}

static void refresh(const struct keyset *keyset)
{
    AUTO_BUF old = {0};
    AUTO_BUF new = {0};
    struct error err;

    set_lock(keyset, LOCK_FETCH, F_WRLCK);
    struct record record = load(keyset, &old);
    if (!is_within(record.tried, KEYSET_PAUSE)) {
        bool worked = read_source(keyset, &new, &err) == 0;

        record.tried = clock_wall();
        record.fetched = worked ? record.tried : record.fetched;
        store(keyset, record, worked ? &new : &old);
        if (!worked)
            server_log("keys", json_pack("{so}", "error", json_report_text(err.text)));
    }
    set_lock(keyset, LOCK_FETCH, F_UNLCK);
}

int keyset_open(struct keyset *keyset, const char *issuer, const char *source, struct error *err)
{
    AUTO_MCP_URL url = {0};
    AUTO_BUF text = {0};

    TRY(check_url(issuer, &url, err));
    if (source)
        keyset->source = text_copy(source);
    else
        TRY(discover(issuer, &url, &keyset->source, err));
    if ((!source || strstr(source, "://")) &&
        (keyset->shared = memfd_create("keys", MFD_CLOEXEC)) < 0)
        return FAIL_ERRNO(err, "cannot make room for the issuer's keys");
    TRY(read_source(keyset, &text, err));
    AUTO_JSON *keys = parse(&text);
    if (token_count_keys(keys) == 0)
        return FAIL(err, "%s has no signing key that is RSA of 2048 bits or more, P-256 or Ed25519",
                    keyset->source);
    if (keyset->shared >= 0)
        store(keyset, (struct record){.fetched = clock_wall()}, &text);
    return 0;
}

static bool fits(const struct token *token, const struct buf *text)
{
    AUTO_JSON *keys = parse(text);

    return token_is_signed(token, keys);
}

int keyset_verify(const struct keyset *keyset, const struct token *token, struct error *err)
{
    AUTO_BUF text = {0};

    if (keyset->shared < 0)
        return read_source(keyset, &text, err) < 0 ? -1 : fits(token, &text);
    if (is_within(load(keyset, &text).fetched, KEYSET_FRESH) && fits(token, &text))
        return 1;
    refresh(keyset);
    buf_free(&text);
    if (!is_within(load(keyset, &text).fetched, KEYSET_STALE))
        return FAIL(err, "the keys from %s are too old to be trusted", keyset->source);
    return fits(token, &text);
}

void keyset_close(struct keyset *keyset)
{
    free(TAKE(keyset->source));
    fd_close(&keyset->shared);
}
