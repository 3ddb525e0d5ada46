/*
 * What clients, the supervisor and init say to one another.
 *
 *     client ── control socket ── supervisor ── channel ── init
 *                                   ├─ gateway
 *                                   └─ keeper
 *
 * All links use the same messages. One about a command carries in `id` the number that the
 * supervisor gave to the client that spawned it, so many commands can share the channel. The
 * supervisor keeps one table of what clients may send and one of what init may, and trusts nothing
 * in the second. Numbers are never reused, because a supervisor can outlive an upgrade of berm.
 */
#pragma once

#include <sys/ioctl.h>
#include <sys/un.h>
#include <termios.h>

#include "wire/message.h"

/* The descriptor on which init finds its channel. */
#define PROTOCOL_CHANNEL_FD 3

/* Init's argument in a jail that has an image. */
#define PROTOCOL_MANY_IDS "many-ids"
#define PROTOCOL_ONE_ID "one-id"

/* There it takes a MSG_SPAWN from sudo, at this abstract address in the jail's network. */
#define PROTOCOL_SUDO_ADDRESS                                                                      \
    {                                                                                              \
        AF_UNIX, "\0berm-sudo"                                                                     \
    }

/* Where it shows berm-envd. Nothing inside can move what is mounted straight below the root. */
#define PROTOCOL_ENVD "/.berm-envd"

/* Where it shows each MCP server: a program NAME, and the socket .NAME to which that connects. */
#define PROTOCOL_SERVERS "/run/berm-mcp"

/* No program can have this name, so an init that cannot dial runs nothing instead. */
#define PROTOCOL_DIAL "/dev/null/dial"

enum message_type {
    /* From a client, through the supervisor, to init. */
    MSG_SPAWN = 1,      /* a spawn_request */
    MSG_SIGNAL = 2,     /* numbers: the signal; a signal_reach */
    MSG_FOREGROUND = 3, /* give the command its terminal, and let it go on */
    MSG_FREEZE = 4, /* stop every process; number: whether MSG_DONE is to wait until they have */
    MSG_THAW = 5,   /* let those go on that MSG_FREEZE stopped */
    MSG_RESIZE = 6, /* a winsize, where the terminal's master side is only a socket */

    /* From a client to the supervisor. */
    MSG_VIEW = 20,    /* answered with MSG_DONE and a descriptor of the workspace as seen inside */
    MSG_REFRESH = 21, /* forget what is cached of the host's files; answered with MSG_DONE */
    MSG_END = 22,     /* end the sandbox; answered with MSG_ENDED */
    MSG_ALLOW = 23,   /* text: a rule or a preset; the egress that it adds; answered with MSG_DONE
                         once it is in force */
    MSG_REVOKE = 24,  /* text: an allow rule or a preset to take away; answered likewise */
    MSG_STATUS = 25,  /* number: whether to measure its use; answered with MSG_DONE and JSON */
    MSG_ANSWER = 26,  /* text: an approval's id; number: its scope; answered with MSG_DONE */
    MSG_PAUSE = 27,   /* number: 1 to pause and 0 to resume; answered with MSG_DONE */
    /* Words: variables to set. Answered with MSG_DONE, a command's environment, and the directory
     * that the image names or "". From then on the client gets notices, and keeps the sandbox up.
     */
    MSG_JOIN = 28,
    MSG_STOP = 29,           /* let the processes end in good order; answered with MSG_ENDED */
    MSG_SPAWN_DETACHED = 30, /* as MSG_SPAWN, for a command that is to outlive its client */
    MSG_NARROW = 31,         /* text: as egress_narrow takes it; answered as MSG_ALLOW is */
    /* From an MCP guard. Text: an event in JSON, or "" to withdraw it. Unless its id is 0, that is
     * a ticket, and gets a MSG_VERDICT. */
    MSG_TOOL_EVENT = 32,

    /* From the supervisor to init. */
    MSG_HOIST = 40, /* text: a directory that must become renamable; answered with MSG_HOISTED */
    MSG_SIGNAL_ALL = 41,  /* number: the signal, for every process */
    MSG_CLEAR = 42,       /* kill and reap every process; answered with MSG_CLEARED */
    MSG_SPAWN_APART = 43, /* as MSG_SPAWN, in a session of its own */
    MSG_DISOWN = 44, /* it was restored: thaw, and tell of no earlier command; id: for MSG_VACANT */

    /* From init to the supervisor. */
    MSG_HOISTED = 60,
    MSG_CLEARED = 61,
    MSG_VACANT = 62, /* no process is left; id: that of the last MSG_SPAWN_APART */

    /* From init, through the supervisor, to a client. */
    MSG_STARTED = 80, /* descriptor: the terminal's master side, if one was asked for */
    MSG_STOPPED = 81, /* number: the signal that stopped the command */
    MSG_EXITED = 82,  /* numbers: the status as wait() gives it; whether no process is left */
    MSG_DONE = 83,
    MSG_FAILED = 84, /* an error; for MSG_SPAWN its code is the exit status to report */

    /* From the supervisor to a client. */
    MSG_READY = 100,  /* the jail stands; also what the jail itself says, with its descriptors */
    MSG_NOTICE = 101, /* an error, to be shown while all goes on */
    /* Numbers: the status that a limit imposes or 0; whether changes were kept. Words: a summary.
     */
    MSG_ENDED = 102,
    MSG_WAITING = 103, /* a notice that is not for a terminal, where the command may be drawing */
    MSG_BLOCKED = 104, /* words: the summary so far, for a guest */

    /* Between the supervisor and the gateway, which also gets MSG_END and says MSG_READY. */
    MSG_SETUP = 120,  /* a gateway_setup */
    MSG_RULES = 121,  /* the egress from now on; answered with MSG_DONE */
    MSG_SECRET = 122, /* number: which secret; text: its new value. The keeper says this too. */
    /* Numbers: bytes sent; events dropped; whether it waits for an allowance. Then texts: a ticket
     * or 0, a space, and an event in JSON. A ticket without an event is withdrawn. */
    MSG_EVENTS = 123,
    MSG_VERDICT = 124, /* id: a ticket; text: why it is refused, or "". For 0, an allowance */
    MSG_ABORT = 125,   /* reset every connection */

    /* For transfer.h. MSG_DONE follows a file's last chunk, and the last entry. */
    MSG_ENTRY = 140, /* texts: its path, a link's target; numbers: mode, size, time */
    MSG_CHUNK = 141, /* number: the offset; then the bytes */

    /* From the supervisor to a steward, which answers MSG_STOP with MSG_DONE and whether the branch
     * was written to. */
    MSG_SERVE_BRANCH = 160, /* texts: the state directory, the branch; number: whether read-only */
    /* Number: the port. Descriptors: a socket inside, and the two listeners. Answered with
     * MSG_READY. */
    MSG_ADMIT = 161,
    MSG_BE_SPARE =
        162, /* before either; texts: the state directory, a database. Answered with MSG_READY. */

    /* From a review to berm-database. Each has a directory of jobs as text, and gets MSG_DONE. */
    MSG_PROPOSE = 170,
    MSG_PREPARE = 171, /* number: whether to take back what has been merged */
    MSG_COMMIT = 172,
    MSG_OUTCOME = 173,  /* answered with whether all of them are merged */
    MSG_REHEARSE = 174, /* texts: a job's name, and a branch */

    /* A tunnel's own. The id is a stream's. */
    MSG_STREAM_DATA = 190,
    MSG_STREAM_CREDIT = 191, /* number: bytes that have been passed on */
    MSG_STREAM_END = 192,    /* no more will be sent */
    MSG_STREAM_SHUT = 193,   /* no more can be passed on */
    MSG_STREAM_RESET = 194,

    /*
     * Between a bridge and an agent, which also pass on all that init hears and says. There a
     * MSG_SPAWN starts with the numbers of three streams, and a MSG_STARTED has that of one.
     */
    MSG_HELLO = 200, /* a seed; number: the time; a guest_setup. Answered with MSG_READY. */
    MSG_PING = 201,  /* answered in kind */
    MSG_PARK = 202,  /* answered in kind, and then nothing until MSG_UNPARK or MSG_HELLO */
    MSG_UNPARK = 203,
    MSG_PROBE = 204,  /* an address and a port; answered in kind with whether that leads out */
    MSG_DIAL = 205,   /* id: a new stream; an address, a port, and a socket's path or "" */
    MSG_LOOKUP = 206, /* a DNS query, or its answer under the same id */

    /* Between a supervisor and its bridge, which also takes MSG_HALT, MSG_SAVE and MSG_REFRESH. */
    MSG_BRIDGE = 210,   /* a bridge_setup; answered with MSG_READY */
    MSG_SIGHTED = 211,  /* a sighting */
    MSG_RESUME = 212,   /* numbers: its id; the errno value or 0; whether a person has approved */
    MSG_GIVEN_UP = 213, /* number: the id of a sighting whose caller has gone */
    MSG_STRUCK = 214,   /* number: whether it was the limit of memory, and not that of processes */

    /* To berm-machine. Each is answered with MSG_DONE. */
    MSG_HALT = 180, /* number: 1 to stop its CPUs, and 0 to let them go on */
    MSG_SAVE = 181, /* descriptor: an empty file for all of its state. It runs on afterwards. */
};

enum signal_reach {
    SIGNAL_TO_COMMAND,
    SIGNAL_TO_GROUP,
    SIGNAL_TO_FOREGROUND, /* of its terminal */
};

struct spawn_request {
    struct strv argv;
    struct strv env;
    char *dir;
    /* Without a descriptor, a stream is the terminal if `on_terminal` says so, else /dev/null. */
    int stdio[3];
    bool on_terminal[3];
    bool terminal;
    bool foreground; /* else the command stops on first using the terminal, until MSG_FOREGROUND */
    struct termios modes;
    struct winsize size;
    uint64_t ignored_signals; /* bit N-1 for signal N, as under nohup */
    bool as_user;             /* in an image: as these, and not as its own user */
    uint32_t uid, gid;
    /* No command, but a transfer over the socket in MSG_STARTED. The words are as transfer_send or
     * transfer_receive takes them. */
    bool copies;
    /*
     * These two come last, and may be missing. An older init does not read them, and gives no
     * socket.
     *
     * No command, but a connection to that loopback port in MSG_STARTED. The words are
     * PROTOCOL_DIAL.
     */
    uint16_t dials;
    /* Its input and output are a socket, whose other end is in MSG_STARTED. It gets one more
     * argument: the id of the sandbox's own user. */
    bool converses;
};

#define SPAWN_REQUEST_INIT                                                                         \
    {                                                                                              \
        .stdio = { -1, -1, -1 }                                                                    \
    }
#define AUTO_SPAWN_REQUEST AUTO(spawn_request_free) struct spawn_request

void spawn_request_encode(const struct spawn_request *request, struct message *message);
int spawn_request_decode(struct message *message, struct spawn_request *request, struct error *err);
void spawn_request_free(struct spawn_request *request);
