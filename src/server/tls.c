#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>

#include "base/units.h"
#include "http/socket.h"

struct tls_server {
    const char *certificate, *key;
    SSL_CTX *context;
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

int tls_server_accept(const struct tls_server *server, struct http *http)
{
    static const struct http_cipher cipher = {read_session, write_session};
    int64_t deadline = clock_steady() + HTTP_HEAD_SECONDS * NS_PER_SECOND;
    SSL *session = http->session = SSL_new(server->context);

    if (!session || !SSL_set_fd(session, http->fd))
        return -1;
    for (int result; (result = SSL_accept(session)) != 1;) {
        int problem = SSL_get_error(session, result);

        if (problem != SSL_ERROR_WANT_READ && problem != SSL_ERROR_WANT_WRITE)
            return -1;
        TRY(http_await(http, problem == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline));
    }
    http->cipher = &cipher;
    return 0;
}

void tls_server_part(struct http *http)
{
    if (http->cipher)
        SSL_shutdown(http->session);
    SSL_free(TAKE(http->session));
    http->cipher = NULL;
}
