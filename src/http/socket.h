/* The socket under a connection, for the reader, the writer and relays. */
#pragma once

#include "http/http.h"

/* One read or write of the socket, which does not wait. */
ssize_t http_pull(struct http *http, void *bytes, size_t len);
ssize_t http_push(struct http *http, const void *bytes, size_t len);

/* Fails with ETIMEDOUT at the deadline. */
int http_await(const struct http *http, short events, int64_t deadline);
