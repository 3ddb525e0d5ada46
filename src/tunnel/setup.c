#include "tunnel/setup.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"

void guest_setup_encode(const struct guest_setup *setup, struct message *message)
{
    const uint64_t numbers[] = {setup->uid,          setup->gid,         setup->umask,
                                setup->image,        setup->many_ids,    setup->nesting,
                                setup->trap_renames, setup->observation, setup->memory,
                                setup->tasks,        setup->cpus,        setup->scratch.count};

    for (size_t i = 0; i < COUNT(numbers); i++)
        message_put_number(message, numbers[i]);
    FOR_EACH (scratch, &setup->scratch) {
        message_put_text(message, scratch->path);
        message_put_number(message, scratch->size);
        message_put_number(message, scratch->noexec);
    }
    message_put_text(message, setup->hostname);
    message_put_words(message, strv_words(&setup->kept));
    message_put_words(message, strv_words(&setup->sockets));
}

void guest_setup_decode(struct message *message, struct guest_setup *setup)
{
    setup->uid = (uint32_t)message_number(message);
    setup->gid = (uint32_t)message_number(message);
    setup->umask = (uint32_t)message_number(message);
    setup->image = message_number(message);
    setup->many_ids = message_number(message);
    setup->nesting = message_number(message);
    setup->trap_renames = message_number(message);
    setup->observation = message_number(message);
    setup->memory = message_number(message);
    setup->tasks = message_number(message);
    setup->cpus = message_number(message);
    for (uint64_t left = message_number(message); left > 0 && message_is_valid(message); left--) {
        struct scratch *scratch = APPEND(&setup->scratch);

        scratch->path = text_copy(message_text(message));
        scratch->size = message_number(message);
        scratch->noexec = message_number(message);
    }
    setup->hostname = text_copy(message_text(message));
    message_words(message, &setup->kept);
    message_words(message, &setup->sockets);
}

static void guest_setup_free(struct guest_setup *setup)
{
    FOR_EACH (scratch, &setup->scratch)
        free(scratch->path);
    free(setup->scratch.items);
    free(setup->hostname);
    strv_free(&setup->kept);
    strv_free(&setup->sockets);
    *setup = (struct guest_setup){0};
}

void bridge_setup_encode(const struct bridge_setup *setup, struct message *message)
{
    guest_setup_encode(&setup->guest, message);
    message_put_number(message, setup->restores);
    message_put_words(message, strv_words(&setup->published));
    message_put_words(message, strv_words(&setup->runsc));
    message_put_text(message, setup->bundle ? setup->bundle : "");
    message_put_number(message, setup->has_ranges);
    message_put_fd(message, setup->monitor);
    message_put_fd(message, setup->tunnel);
    message_put_fd(message, setup->files);
    message_put_fd(message, setup->nodes);
}

void bridge_setup_decode(struct message *message, struct bridge_setup *setup)
{
    guest_setup_decode(message, &setup->guest);
    setup->restores = message_number(message);
    message_words(message, &setup->published);
    message_words(message, &setup->runsc);
    setup->bundle = text_copy(message_text(message));
    setup->has_ranges = message_number(message);
    setup->monitor = message_fd(message);
    setup->tunnel = message_fd(message);
    setup->files = message_fd(message);
    setup->nodes = message_fd(message);
}

void bridge_setup_free(struct bridge_setup *setup)
{
    guest_setup_free(&setup->guest);
    strv_free(&setup->published);
    strv_free(&setup->runsc);
    free(TAKE(setup->bundle));
    fd_close(&setup->monitor);
    fd_close(&setup->tunnel);
    fd_close(&setup->files);
    fd_close(&setup->nodes);
}
