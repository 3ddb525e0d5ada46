#include "machine/qmp.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/units.h"

#define LINE_MAX_LEN (256 * KIB)
#define CHUNK ((size_t)64 << 10)

int64_t qmp_deadline(void)
{
    return clock_steady() + QMP_PATIENCE_SECONDS * NS_PER_SECOND;
}

/* With read, any descriptors that QEMU attaches are dropped. */
int qmp_read(int fd, struct buf *out, size_t limit, int64_t deadline, struct error *err)
{
    int64_t left = deadline - clock_steady();

    if (out->len > limit)
        return FAIL(err, "QEMU sent more than %s", units_format(UNIT_BYTES, limit).text);
    if (left <= 0 || poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(left / NS_PER_MS)) <= 0)
        return FAIL(err, "QEMU did not answer within %d seconds", QMP_PATIENCE_SECONDS);
    ssize_t got = read(fd, buf_reserve(out, CHUNK), CHUNK);
    buf_set_len(out, out->len + (size_t)GREATER(got, 0));
    return got > 0;
}

static int receive(struct monitor_link *link, int64_t deadline, json_t **object, struct error *err)
{
    struct buf *unread = &link->unread;
    const char *end;

    while (!(end = memchr(buf_text(unread), '\n', unread->len))) {
        int got = qmp_read(link->socket, unread, LINE_MAX_LEN, deadline, err);

        if (got <= 0)
            return got < 0 ? -1 : FAIL(err, "QEMU has ended");
    }
    size_t len = (size_t)(end + 1 - unread->data);
    *object = json_loadb(unread->data, len, 0, NULL);
    memmove(unread->data, unread->data + len, unread->len - len);
    buf_set_len(unread, unread->len - len);
    return json_is_object(*object) ? 0 : FAIL(err, "QEMU's answer is malformed");
}

static int send_line(int socket, const struct buf *line, int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){line->data, line->len}, .msg_iovlen = 1};

    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    }
    /* Only one short command is ever outstanding, so a sound QEMU always has room. */
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)line->len ? 0 : -1;
}

static int await_result(struct monitor_link *link, const char *command, json_t **result,
                        struct error *err)
{
    for (int64_t deadline = qmp_deadline();;) {
        AUTO_JSON *answer = NULL;
        const char *complaint = "no reason given";

        TRY(receive(link, deadline, &answer, err));
        if (json_object_get(answer, "event"))
            continue;
        link->broken = false;
        json_t *returned = json_object_get(answer, "return");
        if (!returned) {
            json_unpack(answer, "{s:{s:s}}", "error", "desc", &complaint);
            return FAIL(err, "QEMU refused %s: %.200s", command, complaint);
        }
        if (result)
            *result = json_incref(returned);
        return 0;
    }
}

static int exchange(struct monitor_link *link, const char *command, json_t *arguments, int fd,
                    json_t **result, struct error *err)
{
    AUTO_JSON *request = json_pack("{s:s, s:o*}", "execute", command, "arguments", arguments);
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    AUTO_BUF line = {0};

    if (!text)
        return FAIL(err, "cannot put %s into words", command);
    buf_printf(&line, "%s\n", text);
    bool was_broken = link->broken;
    link->broken = true;
    if (was_broken || send_line(link->socket, &line, fd) < 0)
        return FAIL(err, "QEMU has ended, or takes no commands");
    return await_result(link, command, result, err);
}

int qmp_call(struct monitor_link *link, const char *command, json_t *arguments, json_t **result,
             struct error *err)
{
    return exchange(link, command, arguments, -1, result, err);
}

int qmp_give(struct monitor_link *link, const char *name, int fd, struct error *err)
{
    return exchange(link, "getfd", json_pack("{s:s}", "fdname", name), fd, NULL, err);
}

int qmp_greet(struct monitor_link *link, struct error *err)
{
    AUTO_JSON *greeting = NULL;
    int major;
    int minor;

    TRY(receive(link, qmp_deadline(), &greeting, err));
    if (json_unpack(greeting, "{s:{s:{s:{s:i, s:i}}}}", "QMP", "version", "qemu", "major", &major,
                    "minor", &minor) < 0)
        return FAIL(err, "QEMU's greeting is malformed");
    snprintf(link->release, sizeof(link->release), "QEMU %d.%d", major, minor);
    return qmp_call(link, "qmp_capabilities", NULL, NULL, err);
}
