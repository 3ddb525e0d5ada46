/* TLS 1.2 and 1.3 for the server's connections, and TLS 1.3 with a shared key within a cluster. */
#pragma once

#include "http/http.h"

struct tls_server;

/* Both files are PEM. The first may have the rest of the chain too. */
int tls_server_open(const char *certificate, const char *key, struct tls_server **server,
                    struct error *err);

/* For either end of a connection within a cluster. Each proves that it has the key in `path`. */
int tls_cluster_open(const char *path, bool is_router, struct tls_server **server,
                     struct error *err);

/* Reads them again. If that fails, the old ones stay. */
int tls_server_reload(struct tls_server *server, struct error *err);
void tls_server_close(struct tls_server **server);

/* Shakes hands within HTTP_HEAD_SECONDS, and has `http` go through the session from then on. */
int tls_server_accept(const struct tls_server *server, struct http *http);

/* The router's side of that. */
int tls_cluster_connect(const struct tls_server *router, struct http *http, int64_t deadline);

/* Whether the peer begins with a handshake. */
bool tls_is_offered(const struct http *http);
void tls_server_part(struct http *http);
