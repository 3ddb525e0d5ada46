#include "wire/message.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"

struct frame {
    uint32_t type, id, fd_count, len;
};

union fd_space {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

void message_put_bytes(struct message *message, const void *bytes, size_t len)
{
    buf_add(&message->body, bytes, len);
}

void message_put_number(struct message *message, uint64_t number)
{
    number = htole64(number);
    message_put_bytes(message, &number, sizeof(number));
}

void message_put_text(struct message *message, const char *text)
{
    message_put_bytes(message, text, strlen(text) + 1);
}

void message_put_words(struct message *message, const char *const *words)
{
    size_t count = 0;

    while (words[count])
        count++;
    message_put_number(message, count);
    for (size_t i = 0; i < count; i++)
        message_put_text(message, words[i]);
}

void message_put_error(struct message *message, const struct error *err)
{
    message_put_number(message, (uint64_t)err->code);
    message_put_text(message, err->text);
    for (size_t i = 0; i < ERROR_HINTS; i++)
        message_put_text(message, err->hints[i]);
}

void message_put_fd(struct message *message, int fd)
{
    int copy = fd >= 0 && message->fd_count < MESSAGE_FDS_MAX ? fd_copy(fd) : -1;

    if (copy >= 0)
        message->fds[message->fd_count++] = copy;
    else if (fd >= 0)
        message->malformed = true;
    if (copy < 0 && fd >= 0 && message->fd_count < MESSAGE_FDS_MAX)
        message->fd_problem = errno;
    message_put_number(message, copy >= 0 ? message->fd_count : 0);
}

/* Every read goes through here. */
static const char *consume(struct message *message, size_t len)
{
    if (len > message->body.len - message->read_at) {
        message->malformed = true;
        return NULL;
    }
    message->read_at += len;
    return buf_text(&message->body) + message->read_at - len;
}

void message_bytes(struct message *message, void *bytes, size_t len)
{
    const char *field = consume(message, len);

    if (field)
        memcpy(bytes, field, len);
    else
        memset(bytes, 0, len);
}

uint64_t message_number(struct message *message)
{
    uint64_t number;

    message_bytes(message, &number, sizeof(number));
    return le64toh(number);
}

const char *message_text(struct message *message)
{
    const char *text = consume(message, strlen(buf_text(&message->body) + message->read_at) + 1);

    return text ? text : "";
}

void message_words(struct message *message, struct strv *words)
{
    for (uint64_t left = message_number(message); left > 0 && !message->malformed; left--)
        strv_add(words, message_text(message));
}

void message_error(struct message *message, struct error *err)
{
    err->code = (int)(message_number(message) & 0xffff);
    snprintf(err->text, sizeof(err->text), "%s", message_text(message));
    for (size_t i = 0; i < ERROR_HINTS; i++)
        snprintf(err->hints[i], sizeof(err->hints[i]), "%s", message_text(message));
}

int message_fd(struct message *message)
{
    uint64_t position = message_number(message);

    if (position > message->fd_count)
        message->malformed = true;
    return position == 0 || message->malformed ? -1 : fd_take(&message->fds[position - 1]);
}

bool message_is_valid(const struct message *message)
{
    return !message->malformed;
}

void message_frame(const struct message *message, struct buf *out)
{
    struct frame frame = {htole32(message->type), htole32(message->id),
                          htole32((uint32_t)message->fd_count),
                          htole32((uint32_t)message->body.len)};

    buf_add(out, &frame, sizeof(frame));
    buf_add(out, message->body.data, message->body.len);
}

int message_unframe(const struct buf *in, size_t *at, struct message *message, struct error *err)
{
    struct frame frame;

    message_free(message);
    if (in->len - *at < sizeof(frame))
        return 0;
    memcpy(&frame, in->data + *at, sizeof(frame));
    size_t len = le32toh(frame.len);
    if (len > MESSAGE_MAX || frame.fd_count != 0)
        return FAIL(err, "a message is malformed");
    if (in->len - *at - sizeof(frame) < len)
        return 0;
    *message = (struct message){le32toh(frame.type), le32toh(frame.id)};
    buf_add(&message->body, in->data + *at + sizeof(frame), len);
    *at += sizeof(frame) + len;
    return 1;
}

int message_send_part(int channel, const struct message *message, const struct buf *framed,
                      size_t *done, int flags)
{
    union fd_space space = {0};
    struct iovec rest = {framed->data + *done, framed->len - *done};
    struct msghdr header = {.msg_iov = &rest, .msg_iovlen = 1};

    if (*done == 0 && message->fd_count > 0) {
        size_t size = message->fd_count * sizeof(int);

        header.msg_control = space.bytes;
        header.msg_controllen = CMSG_SPACE(size);
        space.alignment = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(space.bytes + CMSG_LEN(0), message->fds, size);
    }
    ssize_t sent = sendmsg(channel, &header, MSG_NOSIGNAL | flags);
    *done += (size_t)GREATER(sent, 0);
    return sent < 0 && errno != EINTR ? -1 : 0;
}

int message_send(int channel, const struct message *message, struct error *err)
{
    AUTO_BUF out = {0};

    if (message->fd_problem) {
        errno = message->fd_problem;
        return FAIL_ERRNO(err, "cannot pass on a descriptor");
    }
    if (message->malformed || message->body.len > MESSAGE_MAX)
        return FAIL(err, "a message is too large to send");
    message_frame(message, &out);
    for (size_t done = 0; done < out.len;)
        if (message_send_part(channel, message, &out, &done, 0) < 0)
            return FAIL_ERRNO(err, "cannot send a message");
    return 0;
}

int message_send_number(int channel, uint32_t type, uint32_t id, uint64_t number, struct error *err)
{
    AUTO_MESSAGE message = {.type = type, .id = id};

    message_put_number(&message, number);
    return message_send(channel, &message, err);
}

int message_send_error(int channel, uint32_t type, uint32_t id, const struct error *cause)
{
    AUTO_MESSAGE message = {.type = type, .id = id};
    struct error ignored;

    message_put_error(&message, cause);
    return message_send(channel, &message, &ignored);
}

static void collect_fds(struct msghdr *header, struct message *message)
{
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
            int fd;

            memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
            if (message->fd_count < MESSAGE_FDS_MAX)
                message->fds[message->fd_count++] = fd;
            else
                close(fd);
        }
    }
}

/* Returns how much of `len` arrived before the peer closed the channel. */
static ssize_t receive_bytes(int channel, void *bytes, size_t len, struct message *message)
{
    size_t done = 0;

    while (done < len) {
        union fd_space space;
        struct iovec rest = {(char *)bytes + done, len - done};
        struct msghdr header = {.msg_iov = &rest,
                                .msg_iovlen = 1,
                                .msg_control = space.bytes,
                                .msg_controllen = sizeof(space.bytes)};
        ssize_t got = recvmsg(channel, &header, MSG_CMSG_CLOEXEC);

        if (got < 0 && errno == EINTR)
            continue;
        if (got == 0 || (got < 0 && errno == ECONNRESET))
            break;
        if (got < 0)
            return -1;
        collect_fds(&header, message);
        done += (size_t)got;
    }
    return (ssize_t)done;
}

int message_receive(int channel, struct message *message, struct error *err)
{
    struct frame frame;

    message_free(message);
    ssize_t got = receive_bytes(channel, &frame, sizeof(frame), message);
    if (got <= 0)
        return got < 0 ? FAIL_ERRNO(err, "cannot receive a message") : 0;
    if (got != sizeof(frame))
        return FAIL(err, "a message was cut short");
    size_t len = le32toh(frame.len);
    if (len > MESSAGE_MAX || le32toh(frame.fd_count) != message->fd_count)
        return FAIL(err, "a message is malformed");
    if (receive_bytes(channel, buf_reserve(&message->body, len), len, message) != (ssize_t)len)
        return FAIL(err, "a message was cut short");
    buf_set_len(&message->body, len);
    message->type = le32toh(frame.type);
    message->id = le32toh(frame.id);
    return 1;
}

int message_set_patience(int channel, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};

    TRY(setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)));
    return setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

void message_free(struct message *message)
{
    for (size_t i = 0; i < message->fd_count; i++)
        fd_close(&message->fds[i]);
    buf_free(&message->body);
    *message = (struct message){0};
}
