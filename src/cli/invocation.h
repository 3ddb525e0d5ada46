/* One command line, parsed, and what most commands need from it. */
#pragma once

#include "cli/commands.h"
#include "sandbox/project.h"
#include "sandbox/sandbox.h"

struct given_flag {
    const char *name;
    const char *value;
};

struct invocation {
    const struct command *command;
    char **argv; /* all of it, for passing on to the helper */
    struct {
        struct given_flag *items;
        size_t count;
    } flags;
    struct strv names; /* the words before "--" */
    struct strv rest;  /* paths, or a command */
    struct state state;
    struct project project;
    struct strv details; /* lines that go with an error, such as conflicts */
    int status; /* the exit status, where it is neither 0 nor the usual one for a failure */
};

/* A command returns 0 or -1, and main prints the error. */
typedef int command_function(struct invocation *call, struct error *err);

struct implementation {
    const char *name;
    command_function *run;
};

/* The whole of main, for berm and its helpers. A command that is not in `own` is a helper's. */
int cli_main(char **argv, const struct implementation *own, size_t count);

bool cli_has(const struct invocation *call, const char *flag);
const char *cli_value(const struct invocation *call, const char *flag);

/* Adds the value of each time that `flag` is given, where cli_value has only the last. */
void cli_values(const struct invocation *call, const char *flag, struct strv *values);

/* A usage error unless there are at least `count` names. */
int cli_need_names(struct invocation *call, size_t count, struct error *err);

int cli_usage_error(struct invocation *call, struct error *err);

/* Opens the state directory and finds the workspace. */
int cli_open(struct invocation *call, struct error *err);

/* Loads the policy with the flags of the command line. `strict` makes that the default profile. */
int cli_load_policy(struct invocation *call, bool strict, struct error *err);

/* Only the layer that the flags make. */
int cli_read_policy_flags(struct invocation *call, struct policy_layer *layer, struct error *err);

/* Opens the named sandbox, or the workspace's newest. With `sole`, several pending ones are an
 * error. */
int cli_choose(struct invocation *call, const char *name, bool sole, struct sandbox *sandbox,
               struct error *err);

/* Runs berm-review and returns its exit status. */
int cli_run_helper(const char *const *args, struct error *err);

/* Has berm-review deal with an apply that a crash interrupted, if there is one. */
int cli_recover(const struct invocation *call, struct error *err);

/* Lists the first few under the last message, and counts the rest. */
void cli_say_some(const struct strv *lines);

void help_print_overview(void);
void help_print_command(const struct command *command);
