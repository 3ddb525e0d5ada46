#include "machine/errand.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "machine/host.h"
#include "machine/kernel.h"
#include "machine/pool.h"
#include "wire/protocol.h"

static void pass_variables(const char *const *names, struct strv *env)
{
    for (; *names; names++) {
        const char *value = getenv(*names);

        if (value)
            strv_printf(env, "%s=%s", *names, value);
    }
}

int errand_start(const char *errand, const char *state, struct machine_shape shape, int saved,
                 struct error *err)
{
    bool builds = text_equal(errand, ERRAND_BUILD);
    AUTO_FREE char *helper = NULL;
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};
    int ends[2];
    pid_t pid;

    TRY(process_find_helper("berm-machine", &helper, err));
    strv_add_words(&argv, WORDS(helper, errand, state));
    strv_printf(&argv, "%llu", (unsigned long long)shape.memory);
    strv_printf(&argv, "%u", shape.cpus);
    strv_add_words(&env, process_bare_env());
    strv_add(&env, SYSTEM_PATH_VARIABLE);
    pass_variables(WORDS(HOST_ACCEL_VARIABLE, KERNEL_VARIABLE, POOL_VARIABLE), &env);
    if (builds)
        pass_variables(WORDS("http_proxy", "https_proxy", "no_proxy"), &env);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start %s", helper);
    AUTO_FD ours = ends[0];
    AUTO_FD theirs = ends[1];
    TRY(process_start(
        &(struct program){
            strv_words(&argv), strv_words(&env), "/", {theirs, saved, builds ? STDERR_FILENO : -1}},
        &pid, err));
    process_wait(pid);
    return fd_take(&ours);
}

int errand_await(int channel, struct machine *machine, struct error *err)
{
    AUTO_MESSAGE answer = {0};
    int got = message_receive(channel, &answer, err);

    TRY(got);
    if (got > 0 && answer.type == MSG_FAILED) {
        message_error(&answer, err);
        return -1;
    }
    if (got == 0 || answer.type != MSG_READY)
        return FAIL(err, "berm-machine ended without an answer");
    if (!machine)
        return 0;
    machine->channel = fd_copy(channel);
    machine->tunnel = message_fd(&answer);
    machine->files = message_fd(&answer);
    machine->proc = message_fd(&answer);
    machine->nodes = message_fd(&answer);
    if (machine->channel >= 0 && machine->tunnel >= 0 && machine->files >= 0 && machine->proc >= 0)
        return 0;
    machine_close(machine);
    return FAIL(err, "cannot take over the machine's descriptors");
}
