/* A sandbox's way to the network, as a launch prepares it: rules, secrets, and files for inside. */
#pragma once

#include "gateway/setup.h"
#include "sandbox/layout.h"
#include "sandbox/recording.h"
#include "sandbox/registries.h"

/* In the sandbox's directory, for as long as it runs. */
#define UPLINK_DIR "network"
#define UPLINK_SHOWN UPLINK_DIR "/" AUTHORITY_PUBLIC

/* Where UPLINK_SHOWN is inside. */
#define UPLINK_INSIDE "/run/berm"

/* What stands for a secret inside: this, and so many hexadecimal digits. */
#define PLACEHOLDER_PREFIX "berm_"
#define PLACEHOLDER_DIGITS 32

struct uplink {
    struct gateway_setup setup;
    struct registries registries;
    int keeper;
    const struct recording *recording; /* or NULL; to be set before it is prepared */
    struct strv roots;                 /* files with the user's own */
    struct strv obeyed;                /* those, and where secrets come from */
    char *pool;                        /* of spare authorities, if it is running low */
    bool shows_files;
    struct strv env; /* for the command, unless the policy sets them itself */
    struct strv warnings;
};

#define UPLINK_INIT                                                                                \
    {                                                                                              \
        GATEWAY_SETUP_INIT, .keeper = -1                                                           \
    }

/* An uplink that is not prepared lets nothing out. */
int uplink_prepare(struct uplink *uplink, const struct sandbox *sandbox,
                   const struct project *project, const struct repo *repo, struct error *err);
void uplink_lay_out(const struct uplink *uplink, struct layout *layout);

/* Adds its variables, and puts placeholders wherever a secret's value would be. */
void uplink_adjust_environment(const struct uplink *uplink, const struct policy *policy,
                               struct strv *env);

/* Only the second of those. */
void uplink_hide_values(const struct uplink *uplink, struct strv *env);

/* Makes the file that a secret comes from absent inside. */
void uplink_hide_source(const char *path, struct layout *layout);

void uplink_free(struct uplink *uplink);

/* The parts of these, in roots.c and ssh.c. */
int uplink_take_authority(struct uplink *uplink, const struct sandbox *sandbox, struct error *err);
void uplink_show_authority(struct layout *layout);
int uplink_offer_ssh_keys(struct uplink *uplink, const struct sandbox *sandbox,
                          const struct strv *keys, const struct repo *repo, struct error *err);
void uplink_lay_out_ssh(const struct uplink *uplink, struct layout *layout);

/* Makes spare authorities for later runs. Nobody should have to wait for this. */
void uplink_restock(const struct uplink *uplink, const struct state *state);
