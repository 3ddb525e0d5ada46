#include "http/socket.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/units.h"

int http_await(const struct http *http, short events, int64_t deadline)
{
    for (int64_t left; (left = deadline - clock_steady()) > 0;) {
        int ready = poll(&(struct pollfd){http->fd, events, 0}, 1, (int)(left / NS_PER_MS) + 1);

        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready < 0 ? -1 : 0;
    }
    errno = ETIMEDOUT;
    return -1;
}

ssize_t http_pull(struct http *http, void *bytes, size_t len)
{
    return http->cipher ? http->cipher->read(http->session, bytes, len)
                        : recv(http->fd, bytes, len, MSG_DONTWAIT);
}

ssize_t http_push(struct http *http, const void *bytes, size_t len)
{
    return http->cipher ? http->cipher->write(http->session, bytes, len)
                        : send(http->fd, bytes, len, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t http_receive(struct http *http, void *bytes, size_t len)
{
    size_t early = LESSER(http->input.len - http->parsed, len);

    if (early == 0)
        return http_pull(http, bytes, len);
    memcpy(bytes, http->input.data + http->parsed, early);
    http->parsed += early;
    return (ssize_t)early;
}

int http_send(struct http *http, const void *bytes, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t put = http_push(http, (const char *)bytes + done, len - done);

        if (put <= 0 &&
            ((errno != EAGAIN && errno != EINTR) ||
             http_await(http, POLLOUT, clock_steady() + HTTP_PATIENCE * NS_PER_SECOND) < 0)) {
            http->closes = true;
            return -1;
        }
        done += (size_t)GREATER(put, 0);
    }
    return 0;
}
