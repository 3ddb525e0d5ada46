/* What a supervisor gives to its gateway. Of this folder, berm itself links only this and proxy.c.
 */
#pragma once

#include "base/loopback.h"
#include "policy/egress.h"

#define GATEWAY_ADDRESS LOOPBACK_RESOLVER

/* In a directory that authority_mint fills. Only the first is kept from the sandbox. */
#define AUTHORITY_KEY "key.pem"
#define AUTHORITY_PUBLIC "public"
#define AUTHORITY_BUNDLE "bundle.pem" /* the system's roots, the user's, and the sandbox's own */
#define AUTHORITY_EXTRAS "extras.pem" /* the last two of those */
#define AUTHORITY_JAVA "cacerts"
#define AUTHORITY_CHROMIUM "chromium.json"

enum proxy_variable {
    PROXY_SECURE,
    PROXY_PLAIN,
    PROXY_EXCEPTIONS,
    PROXY_VARIABLES
};

enum tape_mode {
    TAPE_OFF,
    TAPE_RECORD,
    TAPE_REPLAY,
    TAPE_RESUME,
};

/* What the gateway leaves in `notes` for the end of the run: fields that start with one of these.
 */
#define TAPE_NOTE_BEGUN 'B'
#define TAPE_NOTE_FAULT 'F'
#define TAPE_NOTE_DETAIL 'D'
#define TAPE_NOTE_TALLY 'T' /* exchanges played, recorded, missed and unused */

struct tape_setup {
    int cassette, notes;
    enum tape_mode mode;
    bool resends; /* a request whose reply was never recorded may be sent again */
    bool edited;  /* neither the sums nor the recorded lengths are relied on */
    struct strv rules;
};

#define TAPE_SETUP_INIT                                                                            \
    {                                                                                              \
        -1, -1                                                                                     \
    }

void tape_setup_free(struct tape_setup *tape);

struct gateway_setup {
    struct egress egress;
    struct strv values, placeholders; /* one of each for each secret */
    struct strv published;            /* PORT:INNER */
    struct strv proxy;                /* in the order of enum proxy_variable; "" for none */
    struct strv ssh_keys;             /* fingerprints, or keys in base64 */
    char *ssh_agent;                  /* the user's socket, or NULL */
    bool tproxy;
    int resolver;  /* a UDP socket inside, by which the gateway also finds the namespace */
    int agent;     /* the listener that stands for the ssh-agent inside, or -1 */
    int authority; /* AUTHORITY_KEY, or -1 */
    struct tape_setup tape;
};

#define GATEWAY_SETUP_INIT                                                                         \
    {                                                                                              \
        .resolver = -1, .agent = -1, .authority = -1, .tape = TAPE_SETUP_INIT                      \
    }

void gateway_setup_encode(const struct gateway_setup *setup, struct message *message);
int gateway_setup_decode(struct message *message, struct gateway_setup *setup, struct error *err);
void gateway_setup_free(struct gateway_setup *setup);

/* Where distributions keep the system's roots in one file. */
extern const char *const gateway_root_bundles[];
