/* Turns sightings into events, and answers the commands among them. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "jail/syscalls.h"
#include "policy/command.h"
#include "sandbox/supervisor.h"

#define ARGUMENTS_RECORDED (16 * KIB)
#define ARGUMENTS_EXAMINED 32

/* Ordinary tools try these, and do without. */
static const char *const routine_calls[] = {
    "adjtimex", "clock_adjtime",   "kcmp",        "move_pages", "migrate_pages", "syslog",
    "quotactl", "process_madvise", "personality", NULL};

static void set_text(json_t *event, const char *key, const char *text)
{
    json_object_set_new(event, key, json_report_text(text));
}

static void set_decision(json_t *event, const struct decision *decision)
{
    set_text(event, "decision", ruling_name(decision->ruling));
    set_text(event, "rule", decision->rule);
    if (*decision->remedy)
        set_text(event, "remedy", decision->remedy);
}

/* The host has not seen it, and a guest's kernel that is broken into can say what it likes. */
static json_t *new_event(const struct supervisor *supervisor, const char *name,
                         const struct sighting *seen)
{
    json_t *event = json_pack("{sssi}", "event", name, "pid", seen->pid);

    if (supervisor_has_guest(supervisor))
        set_text(event, "reported_by", "guest");
    return event;
}

static json_t *first_words(const struct strv *argv, bool *cut)
{
    json_t *words = json_array();
    size_t room = ARGUMENTS_RECORDED;

    STRV_EACH (word, argv) {
        AUTO_FREE char *start = text_slice(word, strnlen(word, room));

        *cut |= strlen(word) >= room;
        if (room == 0)
            break;
        json_array_append_new(words, json_report_text(start));
        room -= LESSER(room, strlen(start) + 1);
    }
    return words;
}

static void deny_open(json_t *event, const char *rule, const char *flag, const char *path)
{
    AUTO_FREE char *quoted = text_shell_word(path);
    AUTO_FREE char *remedy = text_format("%s %s", flag ? flag : "", quoted);

    set_text(event, "decision", ruling_name(RULING_DENY));
    set_text(event, "rule", rule);
    if (flag)
        set_text(event, "remedy", remedy);
}

static bool is_kept_out(const struct layout *layout, const char *path)
{
    return (layout_hides(layout, path) || !jail_plan_shows(&layout->plan, path)) &&
           file_exists(AT_FDCWD, path);
}

/* Of a path that is kept out. */
static void explain_absence(const struct layout *layout, const char *path, json_t *event)
{
    const char *inside = path_below(path, layout->sandbox->workspace);

    if (path_below(path, layout->sandbox->state->path) ||
        path_below(path, layout->sandbox->state->config_dir))
        deny_open(event, "it belongs to berm itself", NULL, path);
    else if (inside && glob_match_any(&layout->sandbox->secrecy.patterns, inside, GLOB_AND_BELOW))
        deny_open(event, "filesystem.hide", NULL, path);
    else
        deny_open(event,
                  layout_hides(layout, path) ? "it is hidden, as a likely secret"
                                             : "no grant shows it",
                  "--read", path);
}

/* Where opens are not recorded, the arguments are all that shows which hidden files were wanted. */
static void note_hidden_arguments(const struct supervisor *supervisor, const struct sighting *seen,
                                  json_t *event)
{
    const struct strv *argv = &seen->words;
    const struct layout *layout = supervisor->task->layout;
    AUTO_JSON *hidden = json_array();

    for (size_t i = 1; i < LESSER(argv->count, ARGUMENTS_EXAMINED); i++) {
        const char *word = argv->items[i];
        AUTO_FREE char *path =
            word[0] != '-' && strlen(word) < PATH_MAX ? path_absolute(seen->dir, word) : NULL;

        if (!path || !sighting_can_look_at(path) || !is_kept_out(layout, path))
            continue;
        AUTO_FD found = trap_look(supervisor->jail.root, path, O_NOFOLLOW);
        if (found >= 0 || errno != ENOENT)
            continue;
        json_t *entry = json_pack("{so}", "path", json_report_text(path));
        explain_absence(layout, path, entry);
        json_array_append_new(hidden, entry);
    }
    if (json_array_size(hidden) > 0)
        json_object_set(event, "hidden", hidden);
}

static struct decision judge_command(const struct policy *policy, const struct sighting *seen,
                                     bool cut)
{
    bool has_rules = policy_list(policy, KEY_COMMANDS_ASK)->count +
                         policy_list(policy, KEY_COMMANDS_DENY)->count >
                     0;
    struct decision decision = decide_command(policy, seen->path, &seen->words);

    if (has_rules && !seen->readable)
        return decision_deny("commands: its arguments cannot be read, so no rule could be applied");
    if (decision.ruling == RULING_ASK && cut)
        return decision_deny("it is too long to be shown for approval (%.300s)", decision.rule);
    return decision;
}

static void observe_command(struct supervisor *supervisor, const struct trapped_call *call,
                            struct sighting *seen)
{
    struct oversight *oversight = &supervisor->oversight;
    bool cut = !seen->readable;
    pid_t pid = seen->pid;
    json_t *event = new_event(supervisor, "command", seen);

    json_object_set_new(event, "argv", first_words(&seen->words, &cut));
    set_text(event, "program", seen->path);
    set_text(event, "dir", seen->dir);
    if (seen->parent)
        json_object_set_new(event, "parent", json_integer(seen->parent));
    if (cut)
        json_object_set_new(event, "cut", json_true());
    if (supervisor->task->layout->plan.observation == OBSERVE_COMMANDS)
        note_hidden_arguments(supervisor, seen, event);
    struct decision decision = judge_command(supervisor->watchdog.policy, seen, cut);
    AUTO_FREE char *line = decision.ruling == RULING_ALLOW ? NULL : event_subject(event);
    bool is_retry =
        line && pid == oversight->refused_pid && text_equal(line, oversight->refused_command);
    if (line)
        set_decision(event, &decision);
    if (decision.ruling == RULING_ASK && !is_retry) {
        approvals_ask(supervisor, event, 0, call, seen);
    } else {
        calls_resume(supervisor, seen->id, line ? EPERM : 0, false);
        /* It runs for each request of a client, and what it starts is recorded. */
        bool is_envd =
            !line && supervisor->task->layout->plan.image && text_equal(seen->path, PROTOCOL_ENVD);
        if (is_retry || is_envd)
            json_decref(TAKE(event));
        oversight_note(supervisor, event);
    }
    if (decision.ruling == RULING_DENY) {
        oversight->refused_pid = pid;
        text_replace(&oversight->refused_command, line);
    }
    /* Where a program starts, files are about to change. */
    oversight_expect_changes(oversight);
}

/* What has a route reaches the gateway, which tells of it. What has none would go unseen. */
static void observe_connect(struct supervisor *supervisor, const struct sighting *seen)
{
    const struct egress *egress = &supervisor->task->uplink->setup.egress;

    if (address_kind(seen->address) == ADDRESS_LOOPBACK)
        return;
    struct request place = {host_from_address(seen->address), seen->port};
    for (enum rule_list list = 0; list < LIST_COUNT && seen->streams; list++)
        FOR_EACH (rule, &egress->lists[list])
            if (egress_rule_opens(list, rule) && rule_has_host(rule, &place.host))
                return;
    struct decision decision =
        seen->streams && place.port ? decide(egress, &place) : decision_deny("UDP goes nowhere");
    json_t *event = new_event(supervisor, "connect", seen);
    set_text(event, "host", place.host.name);
    json_object_set_new(event, "port", json_integer(place.port));
    decision.ruling = RULING_DENY;
    set_decision(event, &decision);
    /* Programs connect such a socket only to learn their own address. */
    if (!seen->streams)
        json_object_set_new(event, "routine", json_true());
    oversight_note(supervisor, event);
}

/* A guest's kernel does not know which parts of its tree the host keeps read-only. */
static enum open_outcome outcome_of(const struct supervisor *supervisor,
                                    const struct sighting *seen)
{
    if (!seen->writes || !supervisor_has_guest(supervisor) ||
        (seen->outcome != OPEN_FOUND && seen->outcome != OPEN_CREATED))
        return seen->outcome;
    const struct jail_mount *holder = jail_plan_holder(&supervisor->task->layout->plan, seen->path);
    if (holder && holder->kind != MOUNT_READ)
        return seen->outcome;
    return seen->outcome == OPEN_FOUND ? OPEN_READ_ONLY : OPEN_READ_ONLY_PARENT;
}

static json_t *open_event(const struct supervisor *supervisor, const struct sighting *seen)
{
    static const char *const names[OPEN_OUTCOMES] = {"unknown", "absent",    "found",
                                                     "created", "read-only", "read-only"};
    const struct layout *layout = supervisor->task->layout;
    enum open_outcome outcome = outcome_of(supervisor, seen);
    AUTO_FREE char *parent = outcome == OPEN_READ_ONLY_PARENT ? path_parent(seen->path) : NULL;
    json_t *event = new_event(supervisor, "open", seen);

    set_text(event, "path", seen->path);
    set_text(event, "mode", seen->writes ? "write" : "read");
    set_text(event, "outcome", names[outcome]);
    if (outcome == OPEN_ABSENT && is_kept_out(layout, seen->path))
        explain_absence(layout, seen->path, event);
    if (outcome >= OPEN_READ_ONLY)
        deny_open(event, "it is read-only", "--write", parent ? parent : seen->path);
    return event;
}

/* A build opens the same headers over and over, so a repeat is counted without making its event. */
static void observe_open(struct supervisor *supervisor, const struct sighting *seen)
{
    struct recorder *recorder = &supervisor->oversight.recorder;
    AUTO_BUF key = {0};

    buf_add_text(&key, seen->path);
    buf_add(&key, (char[]){(char)seen->writes, (char)seen->outcome}, 2);
    if (recorder_count_again(recorder, key.data, key.len))
        return;
    oversight_note(supervisor, open_event(supervisor, seen));
    recorder_name_last(recorder, key.data, key.len);
}

static json_t *syscall_event(const struct supervisor *supervisor, const struct sighting *seen)
{
    unsigned number = (unsigned)seen->number;
    AUTO_FREE char *name = number < SYSCALL_NUMBERS && *syscall_names[number]
                               ? text_copy(syscall_names[number])
                               : text_format("%d", seen->number);
    json_t *event = new_event(supervisor, "syscall", seen);

    set_text(event, "call", name);
    return event;
}

static void observe_refusal(struct supervisor *supervisor, const struct sighting *seen)
{
    unsigned number = (unsigned)seen->number;
    enum verdict verdict = number < SYSCALL_NUMBERS ? syscall_verdicts[number] : VERDICT_MISSING;
    json_t *event = syscall_event(supervisor, seen);
    const char *name = event_text(event, "call");
    const char *error = strerrorname_np(seen->refusal);
    bool mounts = verdict == VERDICT_NESTING && !text_starts(name, "set");
    AUTO_FREE char *what = text_format("%s, by %s", name, seen->path);

    set_text(event, "program", seen->path);
    set_text(event, "error", error ? error : "");
    set_text(event, "decision", ruling_name(RULING_DENY));
    set_text(event, "rule",
             seen->refusal == ENOSYS ? "seccomp: it is not on the list" : "seccomp: it is refused");
    if (verdict == VERDICT_NESTING || verdict == VERDICT_NAMESPACE)
        set_text(event, "remedy", "--nesting");
    if (seen->refusal == ENOSYS || words_have(routine_calls, name))
        json_object_set_new(event, "routine", json_true());
    else
        detectors_count(&supervisor->oversight.detectors,
                        mounts ? DETECTOR_MOUNT : DETECTOR_SYSCALL, 1, what);
    oversight_note(supervisor, event);
}

static void observe_any(struct supervisor *supervisor, const struct sighting *seen)
{
    struct recorder *recorder = &supervisor->oversight.recorder;
    /* The key of an open starts with a slash, or is shorter. */
    const int key[] = {0, seen->number};

    if (supervisor->task->layout->plan.observation != OBSERVE_ALL ||
        recorder_count_again(recorder, key, sizeof(key)))
        return;
    oversight_note(supervisor, syscall_event(supervisor, seen));
    recorder_name_last(recorder, key, sizeof(key));
}

void observe(struct supervisor *supervisor, const struct trapped_call *call, struct sighting *seen)
{
    if (sighting_is_refused(seen)) {
        observe_refusal(supervisor, seen);
        return;
    }
    observe_any(supervisor, seen);
    if (seen->kind == TRAP_EXEC)
        observe_command(supervisor, call, seen);
    else if (seen->kind == TRAP_OPEN)
        observe_open(supervisor, seen);
    else if (seen->kind == TRAP_CONNECT)
        observe_connect(supervisor, seen);
}
