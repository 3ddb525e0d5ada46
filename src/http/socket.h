/* What the reader and the writer share. */
#pragma once

#include "http/http.h"

/* One read of the socket, which does not wait. */
ssize_t http_pull(struct http *http, void *bytes, size_t len);

/* Fails with ETIMEDOUT at the deadline. */
int http_await(const struct http *http, short events, int64_t deadline);
