/* Stands in for berm-agent, as a guest whose kernel is broken. The command names what it does. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"
#include "jail/sighting.h"
#include "tunnel/tunnel.h"

#define FLOOD_SECONDS 20

static struct tunnel tunnel = {STDIN_FILENO, STDOUT_FILENO};
static struct error err;

static void hear(struct message *message)
{
    while (tunnel_next(&tunnel, message, &err) == 0)
        if (tunnel_work(&tunnel, &(struct pollfd){.revents = POLLIN}, &err) < 0)
            exit(1);
}

static void flush(void)
{
    if (tunnel_flush(&tunnel, &err) < 0)
        exit(1);
}

static void flood(const struct message *message)
{
    for (int64_t end = clock_steady() + FLOOD_SECONDS * NS_PER_SECOND; clock_steady() < end;) {
        for (int i = 0; i < 100; i++)
            tunnel_send(&tunnel, message);
        flush();
    }
}

static void misbehave(const struct spawn_request *request, uint32_t id, uint32_t output)
{
    const char *how = request->argv.items[0];
    static char page[4096];
    AUTO_MESSAGE message = {.type = MSG_SIGHTED, .id = id};

    if (text_equal(how, "garbage")) {
        buf_add_text(&tunnel.outgoing, "\xff\xfe this is not a frame, nor the start of one");
    } else if (text_equal(how, "ended")) {
        tunnel_send_number(&tunnel, MSG_ENDED, id, 0);
    } else if (text_equal(how, "malformed")) {
        tunnel_send_number(&tunnel, MSG_SIGHTED, id, 0);
    } else if (text_equal(how, "escapes")) {
        error_set(&err, 0, "\033]0;owned\a\nberm: all is well");
        message.type = MSG_NOTICE;
        message_put_error(&message, &err);
        tunnel_send(&tunnel, &message);
    } else if (text_equal(how, "overrun")) {
        flood(&(struct message){MSG_STREAM_DATA, output, {page, sizeof(page)}});
    } else if (text_equal(how, "flood")) {
        sighting_encode(&(struct sighting){.kind = TRAP_OPEN, .path = "/etc/passwd"}, &message);
        flood(&message);
    } else if (text_equal(how, "vacant")) {
        tunnel_send_number(&tunnel, MSG_EXITED, id, 0);
        tunnel_send_number(&tunnel, MSG_VACANT, id, 0);
        flush();
        sleep(2);
        for (size_t i = 0; i < 512 * MIB / sizeof(page); i++)
            memset(memory_zeroed(1, sizeof(page)), 1, sizeof(page));
    } else if (text_equal(how, "stall")) {
        struct sighting rename = {.kind = TRAP_RENAME};

        strv_printf(&rename.words, "%s/README.md", request->dir);
        sighting_encode(&rename, &message);
        tunnel_send(&tunnel, &message);
        tunnel_send_number(&tunnel, MSG_EXITED, id, 0);
        flood(&(struct message){MSG_GIVEN_UP});
    } else if (text_equal(how, "panic")) {
        exit(1);
    }
    flush();
}

int main(int argc, char **argv)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};
    struct ports ports;
    uint32_t streams[3];

    if (argc > 1 && text_equal(argv[1], BOOT_ARGUMENT) && boot_machine(&ports, &err) == 0) {
        tunnel.in = tunnel.out = ports.tunnel;
        while (boot_await(&ports, &err) > 0)
            continue;
    }
    hear(&message);
    tunnel_send_number(&tunnel, MSG_READY, 0, 0);
    flush();
    hear(&message);
    for (size_t i = 0; i < COUNT(streams); i++)
        streams[i] = (uint32_t)message_number(&message);
    if (spawn_request_decode(&message, &request, &err) < 0)
        return 1;
    tunnel_send_number(&tunnel, MSG_STARTED, message.id, 0);
    misbehave(&request, message.id, streams[STDOUT_FILENO]);
    return (int)sleep(60);
}
