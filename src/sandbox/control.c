#include "sandbox/control.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "base/units.h"

#define OUTPUT_MAX (256 * MIB)

/* By way of the descriptor, since the real path may be too long for an address. */
static struct sockaddr_un address_of(int dir, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", fd_name(dir).text, name);
    return address;
}

int control_bind(const struct sandbox *sandbox, const char *name, int listener)
{
    struct sockaddr_un address = address_of(sandbox->dir, name);

    unlinkat(sandbox->dir, name, 0);
    TRY(bind(listener, (struct sockaddr *)&address, sizeof(address)));
    return listen(listener, SOMAXCONN);
}

int control_listen(const struct sandbox *sandbox, int listener, struct error *err)
{
    if (control_bind(sandbox, SANDBOX_CONTROL, listener) < 0)
        return FAIL_ERRNO(err, "cannot make the control socket");
    return 0;
}

int control_accept(int listener)
{
    AUTO_FD client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    return client >= 0 && proc_peer_is_trusted(client) ? fd_take(&client) : -1;
}

int control_dial(int dir, const char *name)
{
    struct sockaddr_un address = address_of(dir, name);
    AUTO_FD channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    TRY(channel);
    TRY(connect(channel, (struct sockaddr *)&address, sizeof(address)));
    return fd_take(&channel);
}

int control_connect(const struct sandbox *sandbox, struct error *err)
{
    return control_connect_at(sandbox, SANDBOX_CONTROL, err);
}

int control_connect_at(const struct sandbox *sandbox, const char *name, struct error *err)
{
    int channel = control_dial(sandbox->dir, name);

    return channel < 0 ? FAIL_ERRNO(err, "cannot reach the supervisor of %s", sandbox->name)
                       : channel;
}

bool control_has_ended(const struct sandbox *sandbox)
{
    int64_t deadline = clock_steady() + CONTROL_ENDING_PATIENCE;
    struct error ignored;

    while (sandbox_is_running(sandbox)) {
        AUTO_FD control = control_connect(sandbox, &ignored);

        if (clock_steady() > deadline ||
            (control >= 0 && control_ask(control, MSG_REFRESH, MSG_DONE, NULL, &ignored) == 0))
            return false;
        usleep(2000);
    }
    return true;
}

int control_await(int channel, enum message_type wanted, int seconds, struct message *message,
                  struct error *err)
{
    int64_t deadline = clock_steady() + seconds * NS_PER_SECOND;

    for (;;) {
        struct pollfd ready = {channel, POLLIN, 0};
        int64_t left = GREATER(deadline - clock_steady(), 0);
        struct error notice;

        if (seconds > 0 && poll(&ready, 1, (int)(left / NS_PER_MS)) == 0)
            return FAIL(err, "no answer came within %d seconds", seconds);
        int got = message_receive(channel, message, err);
        TRY(got);
        if (got > 0 && message->type == wanted)
            return 0;
        if (got == 0 || message->type == MSG_ENDED)
            return FAIL(err, "the sandbox has ended");
        if (message->type == MSG_FAILED) {
            message_error(message, err);
            return -1;
        }
        if (message->type == MSG_NOTICE) {
            message_error(message, &notice);
            say_error(&notice);
        }
        /* Other messages, which a guest can send without end, gain it no time. */
        if (seconds > 0 && left == 0)
            return FAIL(err, "no answer came within %d seconds", seconds);
    }
}

int control_ask(int channel, enum message_type request, enum message_type answer,
                struct message *reply, struct error *err)
{
    AUTO_MESSAGE unwanted = {0};

    TRY(message_send_number(channel, request, 0, 0, err));
    return control_await(channel, answer, 0, reply ? reply : &unwanted, err);
}

int control_run(int channel, const struct errand *errand, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};
    int *stdio = request.stdio;

    strv_add_words(&request.argv, errand->argv);
    strv_add_words(&request.env, errand->env);
    request.dir = text_copy(errand->dir);
    stdio[0] =
        errand->input_fd > 0 ? fd_copy(errand->input_fd) : memfd_create("input", MFD_CLOEXEC);
    stdio[1] =
        errand->output_fd > 0 ? fd_copy(errand->output_fd) : memfd_create("output", MFD_CLOEXEC);
    stdio[2] = memfd_create("errors", MFD_CLOEXEC);
    if ((errand->input && fd_write_all(stdio[0], errand->input->data, errand->input->len) < 0) ||
        lseek(stdio[0], 0, SEEK_SET) < 0 || stdio[1] < 0 || stdio[2] < 0)
        return FAIL_ERRNO(err, "cannot run %s", errand->argv[0]);
    spawn_request_encode(&request, &message);
    TRY(message_send(channel, &message, err));
    if (control_await(channel, MSG_EXITED, errand->seconds, &message, err) < 0)
        return WRAP(err, "%s", errand->argv[0]);
    int status = process_status((int)(message_number(&message) & 0xffff));
    if (errand->output &&
        (lseek(stdio[1], 0, SEEK_SET) < 0 || fd_read_all(stdio[1], OUTPUT_MAX, errand->output) < 0))
        return FAIL_ERRNO(err, "cannot take the output of %s", errand->argv[0]);
    if (status != 0)
        process_complaint(errand->argv[0], stdio[2], err);
    return status;
}
