/* Starts a sandbox, new or stored. Every front goes through here. */
#pragma once

#include "sandbox/project.h"
#include "sandbox/sandbox.h"

struct launch {
    struct sandbox *sandbox;
    const struct project *project;
    const char *dir; /* where the command is to start; NULL with keep_base */
    bool fresh;      /* just made by sandbox_create; it is removed again if the launch fails */
    bool temporary;  /* discard it when it ends, unless it is killed */
    bool lasting;    /* it has no owner, and goes on until it is stopped or idle */
    bool keep_base;  /* it is started only so that berm can work in it */
    bool runs_git;   /* as part of that work; git runs what the sandbox's configuration names */
    const struct recording *recording; /* or NULL */
};

/* A hold on a running sandbox. Unless it is a guest's, the sandbox ends when this is closed. */
struct session {
    int control;
    pid_t supervisor;
    bool guest;
    struct strv env; /* for the command */
    char *dir;       /* where that starts */
    bool ended;
    bool interrupted;    /* the command died of the user's Ctrl-C */
    int imposed_status;  /* by a limit, or 0 */
    bool kept;           /* the sandbox is still stored */
    struct strv blocked; /* the summary of what the gateway did not let through */
};

#define SESSION_INIT                                                                               \
    {                                                                                              \
        .control = -1                                                                              \
    }
#define AUTO_SESSION AUTO(session_close) struct session

/* The caller holds the sandbox's LOCK_REVIEW, and may release it afterwards. */
int launch_start(const struct launch *launch, struct session *session, struct error *err);

/*
 * Becomes a guest of a running sandbox, with `variables` on top of its environment. Returns 0 if it
 * is just starting or ending, and 1 if that worked. `dir` stays NULL unless an image names one.
 */
int session_join(const struct sandbox *sandbox, const struct strv *variables,
                 struct session *session, struct error *err);

/* Takes in a MSG_ENDED. */
struct message;
void session_note_end(struct session *session, struct message *ended);

/* Ends the sandbox, and returns once no process is left in it. */
int session_end(struct session *session, struct error *err);
void session_say_blocked(const struct session *session);

/* The script or loop that runs berm never saw a Ctrl-C, and stops only if its child dies of it. */
void session_pass_interrupt(const struct session *session);
void session_close(struct session *session);
