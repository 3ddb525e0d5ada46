/*
 * Framed messages over a byte stream, so that a socket pair, a unix socket and a serial port can
 * all carry them. A frame is four little-endian 32-bit words (type, id, descriptors, length) and
 * then the body. protocol.h says what the bodies hold.
 *
 * Reading a field never fails: past the end it gives zero or "" and marks the message. A handler
 * reads all its fields and then asks message_is_valid once.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* Room for the largest argument list and environment that the kernel accepts. */
#define MESSAGE_MAX ((size_t)8 << 20)
#define MESSAGE_FDS_MAX 8

struct message {
    uint32_t type;
    uint32_t id;
    struct buf body;
    size_t read_at;
    bool malformed;
    int fd_problem;           /* the errno value with which a descriptor could not be put in */
    int fds[MESSAGE_FDS_MAX]; /* owned */
    size_t fd_count;
};

#define AUTO_MESSAGE AUTO(message_free) struct message

void message_put_number(struct message *message, uint64_t number);
void message_put_bytes(struct message *message, const void *bytes, size_t len);
void message_put_text(struct message *message, const char *text);
void message_put_words(struct message *message, const char *const *words);
void message_put_error(struct message *message, const struct error *err);

/* Attaches a copy of `fd`, which may be -1 for none. */
void message_put_fd(struct message *message, int fd);

uint64_t message_number(struct message *message);
void message_bytes(struct message *message, void *bytes, size_t len);
const char *message_text(struct message *message);
void message_words(struct message *message, struct strv *words);
void message_error(struct message *message, struct error *err);

/* Hands over the next descriptor, or -1 if the sender had none. */
int message_fd(struct message *message);

bool message_is_valid(const struct message *message);

/* Appends the frame and the body, for a sender that must not wait. Descriptors are left out. */
void message_frame(const struct message *message, struct buf *out);

/* Returns 1 with the message that starts at `*at` in `in`, or 0 if not all of it is there yet. */
int message_unframe(const struct buf *in, size_t *at, struct message *message, struct error *err);

/* One sendmsg of the `framed` message, from `*done` on. */
int message_send_part(int channel, const struct message *message, const struct buf *framed,
                      size_t *done, int flags);

int message_send(int channel, const struct message *message, struct error *err);

/* Sends a message whose body is one number. */
int message_send_number(int channel, uint32_t type, uint32_t id, uint64_t number,
                        struct error *err);
int message_send_error(int channel, uint32_t type, uint32_t id, const struct error *cause);

/* Returns 1 with a message, or 0 if the peer has closed the channel. */
int message_receive(int channel, struct message *message, struct error *err);

/* Keeps a peer that stalls in mid-frame, or never reads, from blocking this side for good. */
int message_set_patience(int channel, int seconds);

void message_free(struct message *message);
