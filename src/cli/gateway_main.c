/*
 * berm-gateway. A supervisor starts it with the channel as standard input.
 * As `berm-gateway mint POOL COUNT [ROOTS...]`, it makes certificate authorities instead.
 */
#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "gateway/authority.h"
#include "gateway/tape.h"
#include "jail/confine.h"
#include "wire/protocol.h"

/* Far above what its limits allow, and only a net under them. */
#define GATEWAY_MEMORY_MAX GIB

static int mint(char **args, struct error *err)
{
    AUTO_FD pool = dir_open(args[0]);
    AUTO_STRV roots = {0};

    if (pool < 0)
        return FAIL_ERRNO(err, "cannot open %s", args[0]);
    strv_add_words(&roots, (const char *const *)args + 2);
    return authority_mint(pool, (unsigned)strtoul(args[1], NULL, 10), &roots, err);
}

/* From here on it reads hostile bytes. It still needs the resolver's settings and the roots. */
static int confine(struct error *err)
{
    AUTO_FREE char *settings = path_resolve("/etc/resolv.conf");
    AUTO_FREE char *settings_dir = path_parent(settings);

    return confine_server(
        WORDS("/etc", "/usr", "/nix/store", "/gnu/store", "/var/lib/ca-certificates", settings_dir),
        GATEWAY_MEMORY_MAX, err);
}

static int serve(struct error *err)
{
    static struct gateway gateway;
    int channel = fd_copy(STDIN_FILENO);

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    if (gateway_open(&gateway, channel, err) < 0 || confine(err) < 0 ||
        tape_open(&gateway, err) < 0) {
        message_send_error(channel, MSG_FAILED, 0, err);
        return -1;
    }
    TRY(message_send_number(channel, MSG_READY, 0, 0, err));
    gateway_serve(&gateway);
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc > 1 && text_equal(argv[1], "--version"))
        return puts(OpenSSL_version(OPENSSL_VERSION)) < 0;
    if ((argc > 3 && text_equal(argv[1], "mint") ? mint(argv + 2, &err) : serve(&err)) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.text);
    return 1;
}
