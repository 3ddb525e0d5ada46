/*
 * A run that records or replays, as its owner sees it. berm opens the cassette, checks its sums,
 * and writes the records at the start and the end of a run. The exchanges are the gateway's alone.
 */
#pragma once

#include "cassette/file.h"
#include "gateway/setup.h"
#include "sandbox/launch.h"

struct recording {
    struct tape_setup tape; /* whose descriptors stay this struct's */
    char *path;             /* free of links */
    const char *name;       /* as the user wrote it */
    struct cassette_survey survey;
    bool made; /* the file is new, and is removed again if no run starts */
};

#define RECORDING_INIT                                                                             \
    {                                                                                              \
        TAPE_SETUP_INIT                                                                            \
    }
#define AUTO_RECORDING AUTO(recording_free) struct recording

/*
 * Set `name`, and the mode and switches of `tape`. With TAPE_OFF, none of these does anything.
 * Only a replay can be opened before the project has its policy.
 */
int recording_open(struct recording *recording, const struct state *state,
                   const struct project *project, struct error *err);

/* Whether nothing will leave, so that no key is needed. `recording` may be NULL. */
bool recording_replays(const struct recording *recording);

/* The names of the keys that the recorded run's preset held, if the cassette has them. */
json_t *recording_keys(const struct recording *recording);

/* Gives a new sandbox its lasting home as the recorded run found it, or says that it cannot. */
int recording_attach_home(const struct recording *recording, struct sandbox *sandbox,
                          const struct policy *policy, struct error *err);

/* For the launch: fills in what the gateway gets. */
int recording_equip(const struct recording *recording, const struct sandbox *sandbox,
                    const struct policy *policy, struct tape_setup *tape, struct error *err);

/* After the launch, and before the command starts. */
int recording_start(struct recording *recording, const struct launch *launch,
                    const struct session *session, struct error *err);

/* After the sandbox has ended. If a request has missed, `*status` is no longer 0. */
int recording_finish(struct recording *recording, const struct sandbox *sandbox,
                     const struct project *project, const struct session *session, bool quiet,
                     int *status, struct error *err);

void recording_free(struct recording *recording);
