/* TLS 1.2 and 1.3 for the server's connections. */
#pragma once

#include "http/http.h"

struct tls_server;

/* Both files are PEM. The first may have the rest of the chain too. */
int tls_server_open(const char *certificate, const char *key, struct tls_server **server,
                    struct error *err);

/* Reads them again. If that fails, the old ones stay. */
int tls_server_reload(struct tls_server *server, struct error *err);
void tls_server_close(struct tls_server **server);

/* Shakes hands within HTTP_HEAD_SECONDS, and has `http` go through the session from then on. */
int tls_server_accept(const struct tls_server *server, struct http *http);
void tls_server_part(struct http *http);
