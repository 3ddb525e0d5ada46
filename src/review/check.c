/* `apply --check`: tries the result in a fresh sandbox before the host gets it. */
#include "review/apply.h"

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "review/databases.h"
#include "review/sqlite_files.h"
#include "sandbox/attach.h"
#include "sandbox/control.h"
#include "sandbox/outfit.h"
#include "tiers/script.h"

/* The same steps, from what the trial sandbox sees: that lacks hidden files, for one. */
static int copy_steps(const struct transition *planned, int view, struct transition *trial,
                      struct error *err)
{
    FOR_EACH (step, planned) {
        struct entry from;

        if (transition_look(view, step->path, &from) < 0)
            return FAIL_ERRNO(err, "cannot examine %s", step->path);
        struct step *copy = transition_add(trial, step->path, &from, &step->to, step->source);
        copy->in_memory = step->in_memory;
        buf_add(&copy->bytes, step->bytes.data, step->bytes.len);
    }
    return transition_complete(trial, view, err);
}

static int lay_out_result(struct review *review, struct application *plan, bool on_branch,
                          int control, struct error *err)
{
    AUTO_TRANSITION whole = {0};
    AUTO_TRANSITION trial = {0};
    AUTO_MESSAGE reply = {0};

    /* For a branch nothing is merged, so the result is the sandbox's own files. */
    FOR_EACH (change, &review->changes)
        if (on_branch && change->selected)
            transition_add(&whole, change->path, &change->host, &change->after, change->layer);
    TRY(control_ask(control, MSG_VIEW, MSG_DONE, &reply, err));
    AUTO_FD view = message_fd(&reply);
    TRY(copy_steps(on_branch ? &whole : &plan->files, view, &trial, err));
    TRY(transition_run(&trial, view, err));
    TRY(sqlite_files_rehearse(review, view, err));
    /* What was tried is what must be applied, and staging checks each file against its hash. */
    FOR_EACH (step, &plan->files) {
        const struct step *tried = transition_find(&trial, step->path);

        if (tried && entry_has_content(&tried->to))
            step->to = tried->to;
    }
    return 0;
}

/* They keep the order in which the sandbox had them, so that DATABASE_URL means the same. */
static int give_databases(const struct review *review, const struct sandbox *trial,
                          struct project *project, struct error *err)
{
    const struct strv *flags = &review->sandbox->flags;
    struct strv *given = &project->policy.settings[KEY_DATABASES].list;
    AUTO_STRV names = {0};

    TRY(databases_rehearse(review, trial, &names, err));
    for (size_t i = 0; i + 1 < flags->count; i += 2)
        if (text_equal(flags->items[i], policy_keys[KEY_DATABASES].flag))
            strv_add_once(given, flags->items[i + 1]);
    strv_merge(given, &names);
    return 0;
}

int apply_check(struct review *review, const struct apply_options *options,
                struct application *plan, const char *command, int *status, struct error *err)
{
    const struct sandbox *reviewed = review->sandbox;
    AUTO_PROJECT project = {.checks = true};
    AUTO_SANDBOX trial = SANDBOX_INIT;
    AUTO_SESSION session = SESSION_INIT;
    const char *dir = reviewed->workspace;

    TRY(review_load_policy(reviewed, &project, err));
    TRY(script_refuse_commands(&project.policy, "a check", err));
    TRY(sandbox_create(reviewed->state, NULL, reviewed->workspace, &trial, err));
    strv_add_words(&trial.command, WORDS("/bin/sh", "-c", command));
    strv_merge(&trial.secrecy.patterns, &reviewed->secrecy.patterns);
    text_replace(&trial.origin, reviewed->name);
    text_replace(&trial.tier, reviewed->tier);
    TRY(outfit_share_image(reviewed, &trial, err));
    if (give_databases(review, &trial, &project, err) < 0) {
        sandbox_erase(&trial, SIZE_MAX);
        return -1;
    }
    TRY(launch_start(
        &(struct launch){
            .sandbox = &trial, .project = &project, .dir = dir, .fresh = true, .temporary = true},
        &session, err));
    TRY(lay_out_result(review, plan, options->branch, session.control, err));
    TRY(attach_run(&session,
                   &(struct attachment){strv_words(&trial.command), &session.env, dir, true},
                   status, err));
    /* A kill keeps a sandbox, but all that this one has is in the reviewed one. */
    if (session.kept && sandbox_retire(&trial, err) == 0)
        sandbox_erase(&trial, SIZE_MAX);
    session_say_blocked(&session);
    if (session.blocked.count > 0)
        say("a check takes its rules from the policy files, and not from a run's flags");
    return 0;
}
