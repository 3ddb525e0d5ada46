/*
 * Any bytes are the same messages from a socket as from a buffer. Each decoder takes each of them
 * or refuses, and what it took encodes to a message that is taken as the same. As a copy, they put
 * nothing beside its destination, and no device or set-id file into it.
 */
#include <string.h>
#include <sys/socket.h>

#include "gateway/setup.h"
#include "jail/sighting.h"
#include "scratch.h"
#include "tunnel/setup.h"
#include "wire/protocol.h"
#include "wire/transfer.h"

#define INPUT_MAX 65536

/* Decodes one message, and if that works encodes it into the other. */
typedef bool recoder(struct message *from, struct message *to);

static bool recode_spawn(struct message *from, struct message *to)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    struct error err;

    if (spawn_request_decode(from, &request, &err) < 0)
        return false;
    spawn_request_encode(&request, to);
    return true;
}

static bool recode_egress(struct message *from, struct message *to)
{
    AUTO_EGRESS egress = {0};
    struct error err;

    if (egress_decode(from, &egress, &err) < 0)
        return false;
    egress_encode(&egress, to);
    return true;
}

static bool recode_gateway(struct message *from, struct message *to)
{
    AUTO(gateway_setup_free) struct gateway_setup setup = GATEWAY_SETUP_INIT;
    struct error err;

    if (gateway_setup_decode(from, &setup, &err) < 0)
        return false;
    gateway_setup_encode(&setup, to);
    return true;
}

static bool recode_bridge(struct message *from, struct message *to)
{
    AUTO(bridge_setup_free) struct bridge_setup setup = BRIDGE_SETUP_INIT;

    bridge_setup_decode(from, &setup);
    bridge_setup_encode(&setup, to);
    return message_is_valid(from);
}

static bool recode_sighting(struct message *from, struct message *to)
{
    AUTO_SIGHTING sighting = {0};

    if (!sighting_decode(from, &sighting))
        return false;
    sighting_encode(&sighting, to);
    return true;
}

static bool recode_error(struct message *from, struct message *to)
{
    struct error err;

    message_error(from, &err);
    message_put_error(to, &err);
    return message_is_valid(from);
}

/* The id chooses the decoder. */
static void check_decoder(struct message *message)
{
    static recoder *const recoders[] = {recode_spawn,  recode_egress,   recode_gateway,
                                        recode_bridge, recode_sighting, recode_error};
    recoder *recode = recoders[message->id % COUNT(recoders)];
    AUTO_MESSAGE once = {0};
    AUTO_MESSAGE twice = {0};

    message->fds[message->fd_count++] = fd_copy(watch);
    if (recode(message, &once))
        REQUIRE(recode(&once, &twice) && buf_equal(&once.body, &twice.body));
}

static int open_channel(const struct buf *bytes)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    REQUIRE(fd_write_all(ends[1], bytes->data, bytes->len) == 0);
    close(ends[1]);
    return ends[0];
}

static void check_messages(const struct buf *bytes)
{
    AUTO_FD channel = open_channel(bytes);
    struct error err;

    for (size_t at = 0, start = 0;; start = at) {
        AUTO_MESSAGE received = {0};
        AUTO_MESSAGE unframed = {0};
        AUTO_BUF framed = {0};
        bool whole = message_receive(channel, &received, &err) > 0;

        REQUIRE(whole == (message_unframe(bytes, &at, &unframed, &err) > 0));
        if (!whole)
            return;
        message_frame(&received, &framed);
        REQUIRE(framed.len == at - start && !memcmp(framed.data, bytes->data + start, framed.len));
        check_decoder(&unframed);
    }
}

static bool admits(struct transfer *transfer, const char *path, const char *target)
{
    (void)transfer, (void)target;
    return !text_equal(path, SCRATCH_TOP "/copy/barred");
}

static void check_copy(const struct buf *bytes)
{
    AUTO_FD top = scratch_begin();
    AUTO_FD channel = open_channel(bytes);
    struct error err;

    transfer_receive(&(struct transfer){channel, admits}, SCRATCH_TOP, "copy", &err);
    REQUIRE(dir_walk(top, require_harmless, NULL) >= 0);
    REQUIRE(file_open_beneath(top, "copy/barred", O_PATH | O_NOFOLLOW, 0) < 0);
    fd_close(&top);
    scratch_end();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors = count_descriptors();
    AUTO_BUF bytes = {0};

    buf_add(&bytes, data, LESSER(size, INPUT_MAX));
    check_messages(&bytes);
    if (size > 0 && data[0] == MSG_ENTRY)
        check_copy(&bytes);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
