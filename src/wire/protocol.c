#include "wire/protocol.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"

void spawn_request_encode(const struct spawn_request *request, struct message *message)
{
    message->type = MSG_SPAWN;
    message_put_words(message, strv_words(&request->argv));
    message_put_words(message, strv_words(&request->env));
    message_put_text(message, request->dir);
    for (int fd = 0; fd < 3; fd++) {
        message_put_fd(message, request->stdio[fd]);
        message_put_number(message, request->on_terminal[fd]);
    }
    message_put_number(message, request->terminal);
    message_put_number(message, request->foreground);
    message_put_bytes(message, &request->modes, sizeof(request->modes));
    message_put_bytes(message, &request->size, sizeof(request->size));
    message_put_number(message, request->ignored_signals);
    message_put_number(message, request->as_user);
    message_put_number(message, request->uid);
    message_put_number(message, request->gid);
    message_put_number(message, request->copies);
    message_put_number(message, request->dials);
    message_put_number(message, request->converses);
}

int spawn_request_decode(struct message *message, struct spawn_request *request, struct error *err)
{
    message_words(message, &request->argv);
    message_words(message, &request->env);
    request->dir = text_copy(message_text(message));
    for (int fd = 0; fd < 3; fd++) {
        request->stdio[fd] = message_fd(message);
        request->on_terminal[fd] = message_number(message);
    }
    request->terminal = message_number(message);
    request->foreground = message_number(message);
    message_bytes(message, &request->modes, sizeof(request->modes));
    message_bytes(message, &request->size, sizeof(request->size));
    request->ignored_signals = message_number(message);
    request->as_user = message_number(message);
    request->uid = (uint32_t)message_number(message);
    request->gid = (uint32_t)message_number(message);
    request->copies = message_number(message);
    if (message->read_at < message->body.len) {
        request->dials = (uint16_t)message_number(message);
        request->converses = message_number(message);
    }
    if (!message_is_valid(message) || request->argv.count == 0)
        return FAIL(err, "a request to start a command is malformed");
    return 0;
}

void spawn_request_free(struct spawn_request *request)
{
    strv_free(&request->argv);
    strv_free(&request->env);
    free(TAKE(request->dir));
    for (int fd = 0; fd < 3; fd++)
        fd_close(&request->stdio[fd]);
}
