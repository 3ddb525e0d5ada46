#include "machine/readiness.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"
#include "wire/machine.h"

#define PATIENCE_SECONDS 120

/* It sets no option on the socket, which a sandbox gets as it is. */
static int transfer(int files, short direction, void *bytes, size_t len, int64_t deadline,
                    struct error *err)
{
    for (char *at = bytes, *end = at + len; at < end;) {
        int64_t left = deadline - clock_steady();

        if (left <= 0 ||
            poll(&(struct pollfd){files, direction, 0}, 1, (int)(left / NS_PER_MS)) < 1)
            return FAIL(err, "the guest was not ready within %d seconds", PATIENCE_SECONDS);
        ssize_t moved = direction == POLLIN
                            ? recv(files, at, (size_t)(end - at), MSG_DONTWAIT)
                            : send(files, at, (size_t)(end - at), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved <= 0)
            return FAIL(err, "the guest ended before it was ready");
        at += moved;
    }
    return 0;
}

/* `share` may be NULL, where the guest has no reason to ask for anything. */
static int answer_until_ready(int files, struct share *share, int64_t deadline, struct error *err)
{
    for (;;) {
        AUTO_BUF reply = {0};
        uint32_t len;

        TRY(transfer(files, POLLIN, &len, sizeof(len), deadline, err));
        if (len == MACHINE_READY)
            return 0;
        if (!share || len < sizeof(len) || len > SHARE_MESSAGE_MAX)
            return FAIL(err, "the guest spoke out of turn");
        AUTO_FREE char *request = memory_zeroed(1, len);
        memcpy(request, &len, sizeof(len));
        TRY(transfer(files, POLLIN, request + sizeof(len), len - sizeof(len), deadline, err));
        share_answer(share, request, len, &reply);
        if (reply.len > 0)
            TRY(transfer(files, POLLOUT, reply.data, reply.len, deadline, err));
    }
}

int readiness_await(int files, struct error *err)
{
    return answer_until_ready(files, NULL, clock_steady() + PATIENCE_SECONDS * NS_PER_SECOND, err);
}

int readiness_rehearse(int files, struct share *share, struct error *err)
{
    int64_t deadline = clock_steady() + PATIENCE_SECONDS * NS_PER_SECOND;

    TRY(transfer(files, POLLOUT, &(char){MACHINE_REHEARSE}, 1, deadline, err));
    return answer_until_ready(files, share, deadline, err);
}
