#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "http/socket.h"

#define CLUSTER_KEY_LEAST 32
#define CLUSTER_KEY_MAX 4096
#define CLUSTER_IDENTITY "berm cluster 1"
#define CLUSTER_SUITE "TLS_AES_128_GCM_SHA256"
#define RECORD_HANDSHAKE 22

struct tls_server {
    const char *certificate, *key; /* NULL within a cluster */
    SSL_CTX *context;
    uint8_t shared[crypto_auth_hmacsha256_BYTES];
};

static int refuse_to_prompt(char *password, int size, int writing, void *context)
{
    (void)writing;
    (void)context;
    if (size > 0)
        *password = '\0';
    return 0;
}

static int complain(const char *what, const char *path, struct error *err)
{
    unsigned long first = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);

    ERR_clear_error();
    return FAIL(err, "cannot use the %s in %s: %s", what, path, reason ? reason : "it is not PEM");
}

static int configure(const struct tls_server *server, SSL_CTX *context, struct error *err)
{
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        return FAIL(err, "cannot start OpenSSL");
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_default_passwd_cb(context, refuse_to_prompt);
    if (!SSL_CTX_use_certificate_chain_file(context, server->certificate))
        return complain("certificate", server->certificate, err);
    if (!SSL_CTX_use_PrivateKey_file(context, server->key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context))
        return complain("key", server->key, err);
    return 0;
}

int tls_server_reload(struct tls_server *server, struct error *err)
{
    if (!server->certificate)
        return 0;
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    int result = configure(server, context, err);

    SSL_CTX_free(result < 0 ? context : server->context);
    if (result == 0)
        server->context = context;
    return result;
}

int tls_server_open(const char *certificate, const char *key, struct tls_server **server,
                    struct error *err)
{
    *server = memory_zeroed(1, sizeof(**server));
    **server = (struct tls_server){certificate, key};
    return tls_server_reload(*server, err);
}

void tls_server_close(struct tls_server **server)
{
    if (*server)
        SSL_CTX_free((*server)->context);
    free(TAKE(*server));
}

static ssize_t outcome_of(const SSL *session, int result)
{
    int problem = SSL_get_error(session, result);

    ERR_clear_error();
    errno = problem == SSL_ERROR_WANT_READ || problem == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return result > 0 ? result : problem == SSL_ERROR_ZERO_RETURN ? 0 : -1;
}

static ssize_t read_session(void *session, void *bytes, size_t len)
{
    return outcome_of(session, SSL_read(session, bytes, (int)LESSER(len, MIB)));
}

static ssize_t write_session(void *session, const void *bytes, size_t len)
{
    return outcome_of(session, SSL_write(session, bytes, (int)LESSER(len, MIB)));
}

static int shake_hands(SSL_CTX *context, struct http *http, int (*step)(SSL *), int64_t deadline)
{
    static const struct http_cipher cipher = {read_session, write_session};
    SSL *session = http->session = SSL_new(context);

    if (!session || !SSL_set_fd(session, http->fd))
        return -1;
    for (int result; (result = step(session)) != 1;) {
        int problem = SSL_get_error(session, result);

        ERR_clear_error();
        errno = problem == SSL_ERROR_SYSCALL ? ECONNRESET : EPROTO;
        if (problem != SSL_ERROR_WANT_READ && problem != SSL_ERROR_WANT_WRITE)
            return -1;
        TRY(http_await(http, problem == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline));
    }
    http->cipher = &cipher;
    return 0;
}

int tls_server_accept(const struct tls_server *server, struct http *http)
{
    return shake_hands(server->context, http, SSL_accept,
                       clock_steady() + HTTP_HEAD_SECONDS * NS_PER_SECOND);
}

int tls_cluster_connect(const struct tls_server *router, struct http *http, int64_t deadline)
{
    TRY(shake_hands(router->context, http, SSL_connect, deadline));
    /* A peer may pass the key over and show a certificate, though none is trusted. */
    errno = EPROTO;
    return SSL_session_reused(http->session) ? 0 : -1;
}

bool tls_is_offered(const struct http *http)
{
    uint8_t first = 0;

    /* One that says nothing fails in the handshake, without a second wait. */
    if (http_await(http, POLLIN, clock_steady() + HTTP_HEAD_SECONDS * NS_PER_SECOND) < 0)
        shutdown(http->fd, SHUT_RDWR);
    return recv(http->fd, &first, 1, MSG_PEEK) != 1 || first == RECORD_HANDSHAKE;
}

static SSL_SESSION *shared_session(SSL *ssl)
{
    const struct tls_server *server = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    const SSL_CIPHER *suite = SSL_CIPHER_find(ssl, (const uint8_t[]){0x13, 0x01});
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && suite &&
        SSL_SESSION_set1_master_key(session, server->shared, sizeof(server->shared)) &&
        SSL_SESSION_set_cipher(session, suite) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *len,
                     SSL_SESSION **session)
{
    (void)digest;
    *identity = (const uint8_t *)CLUSTER_IDENTITY;
    *len = strlen(CLUSTER_IDENTITY);
    return (*session = shared_session(ssl)) != NULL;
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t len, SSL_SESSION **session)
{
    bool is_known = len == strlen(CLUSTER_IDENTITY) && memcmp(identity, CLUSTER_IDENTITY, len) == 0;

    return (*session = is_known ? shared_session(ssl) : NULL) != NULL;
}

/* It has no certificate and trusts none, so only the key can complete a handshake. */
static SSL_CTX *make_cluster_context(struct tls_server *server, bool is_router)
{
    SSL_CTX *context = SSL_CTX_new(is_router ? TLS_client_method() : TLS_server_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CLUSTER_SUITE) ||
        !SSL_CTX_set_app_data(context, server)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    if (is_router) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_psk_use_session_callback(context, offer_key);
    } else {
        /* That is how a client's half-close arrives, after an upgrade. */
        SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_psk_find_session_callback(context, find_key);
    }
    return context;
}

/* OpenSSL sets each algorithm up at its first use, which every child would otherwise pay for. */
static bool rehearse(SSL_CTX *router_context, SSL_CTX *worker_context)
{
    SSL *router = SSL_new(router_context);
    SSL *worker = SSL_new(worker_context);
    BIO *near = NULL;
    BIO *far = NULL;
    bool works = router && worker && BIO_new_bio_pair(&near, 0, &far, 0);

    if (works) {
        SSL_set_bio(router, near, near);
        SSL_set_bio(worker, far, far);
        SSL_connect(router);
        SSL_accept(worker);
        works = SSL_connect(router) == 1 && SSL_accept(worker) == 1;
    }
    SSL_free(router);
    SSL_free(worker);
    ERR_clear_error();
    return works;
}

static int derive_key(const char *path, uint8_t *shared, struct error *err)
{
    static const char mark[] = "\xef\xbb\xbf";
    AUTO_BUF content = {0};
    crypto_auth_hmacsha256_state hash;

    if (file_read(AT_FDCWD, path, CLUSTER_KEY_MAX, &content) < 0)
        return FAIL_ERRNO(err, "cannot read the cluster's key in %s", path);
    bool is_text = strlen(buf_text(&content)) == content.len;
    AUTO_FREE char *copy = buf_take(&content);
    const char *key = text_trim(copy + (text_starts(copy, mark) ? strlen(mark) : 0));
    if (!is_text || strlen(key) < CLUSTER_KEY_LEAST) {
        error_set(err, 0, "%s: a cluster's key is text, of %d random characters or more", path,
                  CLUSTER_KEY_LEAST);
        return HINT(err, "to make one: openssl rand -hex 32");
    }
    crypto_auth_hmacsha256_init(&hash, (const uint8_t *)key, strlen(key));
    crypto_auth_hmacsha256_update(&hash, (const uint8_t *)CLUSTER_IDENTITY,
                                  strlen(CLUSTER_IDENTITY));
    return crypto_auth_hmacsha256_final(&hash, shared);
}

int tls_cluster_open(const char *path, bool is_router, struct tls_server **server,
                     struct error *err)
{
    *server = memory_zeroed(1, sizeof(**server));
    TRY(derive_key(path, (*server)->shared, err));
    SSL_CTX *own = (*server)->context = make_cluster_context(*server, is_router);
    SSL_CTX *other = make_cluster_context(*server, !is_router);
    bool works = own && other && rehearse(is_router ? own : other, is_router ? other : own);
    SSL_CTX_free(other);
    return works ? 0 : FAIL(err, "this OpenSSL does not allow TLS 1.3 with a shared key");
}

void tls_server_part(struct http *http)
{
    if (http->cipher)
        SSL_shutdown(http->session);
    /* A failure left here would be taken for that of the next session. */
    ERR_clear_error();
    SSL_free(TAKE(http->session));
    http->cipher = NULL;
}
