/* berm-machine, which only berm starts; see machine/errand.h. */
#include <signal.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/build.h"
#include "machine/errand.h"
#include "machine/holder.h"
#include "machine/lifeline.h"
#include "wire/protocol.h"

static int build(struct holder *holder, struct error *err)
{
    TRY(build_guest(holder->state, holder->shape, err));
    return message_send_number(holder->channel, MSG_READY, 0, 0, err);
}

static const struct errand {
    const char *name;
    int (*run)(struct holder *holder, struct error *err);
    bool detaches, has_channel;
} errands[] = {
    {ERRAND_BUILD, build, false, true},           {ERRAND_RESTORE, holder_restore, true, true},
    {ERRAND_RESUME, holder_resume, true, true},   {ERRAND_BOOT, holder_boot, true, true},
    {ERRAND_SPARE, holder_be_spare, true, false},
};

static int run(const struct errand *errand, struct holder *holder)
{
    struct error err;

    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    holder->channel = errand->has_channel ? fd_copy(STDIN_FILENO) : -1;
    holder->saved = fd_copy(STDOUT_FILENO);
    int kept[] = {holder->channel, holder->saved};
    fd_close_others(kept, COUNT(kept));
    if (errand->detaches && !process_detach(kept, COUNT(kept)))
        return 0;
    if ((!errand->has_channel || lifeline_hold(holder->channel, EPOLLRDHUP, &err) == 0) &&
        errand->run(holder, &err) == 0)
        return 0;
    message_send_error(holder->channel, MSG_FAILED, 0, &err);
    return 1;
}

int main(int argc, char **argv)
{
    struct error err;
    uint64_t memory;
    uint64_t cpus;

    if (argc == 5 && units_parse(UNIT_BYTES, argv[3], &memory, &err) == 0 &&
        units_parse(UNIT_COUNT, argv[4], &cpus, &err) == 0)
        for (size_t i = 0; i < COUNT(errands); i++)
            if (text_equal(argv[1], errands[i].name))
                return run(&errands[i], &(struct holder){argv[2], {memory, (unsigned)cpus}});
    say("berm-machine is a part of berm, and is not meant to be run by hand");
    return 2;
}
