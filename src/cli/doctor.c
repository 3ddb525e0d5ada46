/* Tries each mechanism for real, and says what is in force. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "jail/jail.h"
#include "jail/landlock.h"
#include "limits/cgroup.h"
#include "machine/machine.h"
#include "sandbox/control.h"
#include "sandbox/copy.h"
#include "sandbox/upkeep.h"
#include "tiers/tier.h"

/* A check says what it found in `finding->text`, and what to do in its hints. */
enum health {
    HEALTH_OK,
    HEALTH_NOTE,
    HEALTH_FAIL
};

#define FOUND(health, finding, ...) (error_set(finding, 0, __VA_ARGS__), health)

static enum health check_kernel(struct invocation *call, struct error *finding)
{
    struct utsname system;
    char *minor;

    (void)call;
    uname(&system);
    long major = strtol(system.release, &minor, 10);
    if (major > 5 || (major == 5 && strtol(minor + 1, NULL, 10) >= 15))
        return FOUND(HEALTH_OK, finding, "Linux %s on %s", system.release, system.machine);
    return FOUND(HEALTH_FAIL, finding, "Linux %s is older than 5.15, the first that berm works on",
                 system.release);
}

static enum health check_namespaces(struct invocation *call, struct error *finding)
{
    (void)call;
    return jail_probe(finding) < 0 ? HEALTH_FAIL
                                   : FOUND(HEALTH_OK, finding, "user namespaces work");
}

static enum health check_state(struct invocation *call, struct error *finding)
{
    AUTO_SANDBOXES all = {0};
    size_t doubtful = 0;

    if (cli_open(call, finding) < 0 || sandboxes_list(&call->state, NULL, &all, finding) < 0)
        return HEALTH_FAIL;
    FOR_EACH (sandbox, &all)
        doubtful += sandbox->standing == STANDING_DAMAGED ||
                    (sandbox_is_pending(sandbox) && upkeep_may_have_lost_data(sandbox));
    if (doubtful > 0)
        return FOUND(HEALTH_NOTE, finding,
                     "%zu in %s are damaged or were not synced before a crash; see `berm ls`",
                     doubtful, call->state.path);
    return FOUND(HEALTH_OK, finding, "%s", call->state.path);
}

static int try_jail(const char *scratch, struct jail *jail, struct error *err)
{
    AUTO_JAIL_PLAN plan = {.uid = geteuid(), .gid = getegid()};

    TRY(process_find_helper("berm-init", &plan.init, err));
    jail_plan_system(&plan, MIB, false);
    if (scratch) {
        AUTO_FREE char *lower = path_join(scratch, "lower");
        struct jail_mount *branch = jail_plan_mount(&plan, MOUNT_BRANCH, "/workspace", lower);

        branch->upper = path_join(scratch, "upper");
        branch->work = path_join(scratch, "work");
    }
    jail_plan_finish(&plan);
    TRY(jail_start(&plan, NULL, jail, err));
    struct errand errand = {WORDS("touch", scratch ? "/workspace/file" : "/tmp/file"),
                            WORDS(SYSTEM_PATH_VARIABLE), "/", .seconds = 30};
    return control_run(jail->channel, &errand, err) == 0 ? 0 : -1;
}

static enum health check_jail(struct invocation *call, struct error *finding)
{
    AUTO_JAIL jail = JAIL_INIT;

    (void)call;
    if (try_jail(NULL, &jail, finding) < 0)
        return HEALTH_FAIL;
    return FOUND(HEALTH_OK, finding,
                 "a command ran with no capabilities, under the seccomp allow-list");
}

static enum health check_overlay(struct invocation *call, struct error *finding)
{
    static const char *const layers[] = {"lower", "upper", "work"};
    const char *reason =
        call->state.path ? copy_needed_for_state(&call->state) : "there is no state directory";
    AUTO_FREE char *name = text_format("doctor-%d", getpid());
    AUTO_FD trash = reason ? -1 : state_subdir(&call->state, STATE_TRASH, finding);
    AUTO_FD scratch = dir_make(trash, name, 0700);
    struct jail jail = JAIL_INIT;

    for (size_t i = 0; i < COUNT(layers); i++)
        mkdirat(scratch, layers[i], 0700);
    AUTO_FREE char *path =
        reason ? NULL : text_format("%s/" STATE_TRASH "/%s", call->state.path, name);
    int result = reason ? FAIL(finding, "%s", reason) : try_jail(path, &jail, finding);
    jail_end(&jail);
    dir_remove(trash, name);
    if (result == 0)
        return FOUND(HEALTH_OK, finding, "workspaces are copy-on-write");
    error_wrap(finding, "each sandbox gets a private copy of its workspace, which is slower");
    error_hint(finding, "point BERM_HOME at a local file system such as ext4, XFS or btrfs");
    return HEALTH_NOTE;
}

static enum health check_landlock(struct invocation *call, struct error *finding)
{
    int version = landlock_version();

    (void)call;
    if (version == 0) {
        error_set(
            finding, 0,
            "not turned on, so a run is refused unless its policy has `landlock: best-effort`");
        error_hint(finding, "add landlock to the lsm= list on the kernel's command line");
        return HEALTH_NOTE;
    }
    if (version == 1)
        return FOUND(HEALTH_NOTE, finding,
                     "version 1, whose rules would break renames; the mounts alone guard files");
    return FOUND(HEALTH_OK, finding, "version %d guards files%s", version,
                 version >= 9 ? ", signals and sockets" : "; overlays guard the host's sockets");
}

static enum health check_limits(struct invocation *call, struct error *finding)
{
    static const char *const names[CONTROL_COUNT] = {"memory", "processes", "CPU"};
    AUTO_CGROUP cgroup = CGROUP_INIT;
    AUTO_STRV hard = {0};
    AUTO_STRV soft = {0};

    (void)call;
    cgroup_create(&cgroup, (const uint64_t[]){GIB, 100, 1000});
    for (enum controller i = 0; i < CONTROL_COUNT; i++)
        strv_add(cgroup_holds(&cgroup, i) ? &hard : &soft, names[i]);
    AUTO_FREE char *held = strv_join(&hard, ", ");
    AUTO_FREE char *watched = strv_join(&soft, ", ");
    if (soft.count == 0)
        return FOUND(HEALTH_OK, finding, "cgroup v%d holds %s; a watchdog holds disk and time",
                     cgroup.version, held);
    if (hard.count > 0)
        error_set(finding, 0, "cgroup v%d holds %s; rlimits and a watchdog hold %s, disk and time",
                  cgroup.version, held, watched);
    else
        error_set(
            finding, 0,
            "rlimits and a watchdog hold them all, and memory can overshoot: you can make no cgroup");
    error_hint(
        finding,
        "for hard limits, use cgroup v2 and a systemd user session (`loginctl enable-linger`),");
    error_hint(
        finding,
        "with Delegate=cpu memory pids for user@.service; or start berm alone in a cgroup that you own");
    return HEALTH_NOTE;
}

static enum health check_review(struct invocation *call, struct error *finding)
{
    AUTO_FREE char *helper = NULL;
    AUTO_BUF version = {0};

    (void)call;
    if (process_find_helper("berm-review", &helper, finding) < 0 ||
        process_capture((struct program){.argv = WORDS(helper, "--version")}, NULL, NULL,
                        finding) != 0)
        return HEALTH_FAIL;
    if (process_capture((struct program){.argv = WORDS("git", "--version")}, NULL, &version,
                        finding) != 0) {
        error_hint(finding,
                   "without it, files can be reviewed and commits cannot; install the git package");
        return HEALTH_NOTE;
    }
    return FOUND(HEALTH_OK, finding, "%s", text_trim(version.data));
}

static enum health check_gateway(struct invocation *call, struct error *finding)
{
    AUTO_FREE char *helper = NULL;
    AUTO_BUF version = {0};

    (void)call;
    if (process_find_helper("berm-gateway", &helper, finding) < 0 ||
        process_capture((struct program){.argv = WORDS(helper, "--version")}, NULL, &version,
                        finding) != 0)
        return HEALTH_FAIL;
    return FOUND(HEALTH_OK, finding, "%s", text_trim(version.data));
}

static enum health check_tier(struct invocation *call, const struct tier *tier,
                              struct error *finding)
{
    AUTO_FREE char *found = NULL;

    if (tier->probe(call->state.path, &found, finding) < 0)
        return HEALTH_NOTE;
    return FOUND(tier == &microvm_tier && machine_is_emulated() ? HEALTH_NOTE : HEALTH_OK, finding,
                 "%s", found);
}

static enum health check_policy(struct invocation *call, struct error *finding)
{
    const struct policy *policy = &call->project.policy;

    if (!call->project.workspace)
        return FOUND(HEALTH_NOTE, finding, "not read");
    if (cli_load_policy(call, false, finding) < 0)
        return HEALTH_FAIL;
    if (policy->in_vain.count > 0)
        return FOUND(HEALTH_NOTE, finding, "%s", policy->in_vain.items[0]);
    return FOUND(HEALTH_OK, finding, "profile %s",
                 policy_format_number(KEY_PROFILE, policy_number(policy, KEY_PROFILE)).text);
}

static int print_apparmor_profile(struct error *err)
{
    static const char *const names[] = {"berm", "berm-review"};
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *helper = NULL;

    TRY(process_find_helper("berm-review", &helper, err));
    const char *const paths[] = {self, helper};
    if (!self || strpbrk(self, "\"\\*?[]{}^@\n"))
        return FAIL(
            err,
            "berm's path has a character that an AppArmor profile cannot hold; install it elsewhere");
    puts("# Lets berm make user namespaces where AppArmor restricts them, as on Ubuntu 24.04.\n"
         "# It confines nothing: berm's own jail does that.\n\n"
         "abi <abi/4.0>,\ninclude <tunables/global>");
    for (size_t i = 0; i < COUNT(names); i++)
        printf(
            "\nprofile %s \"%s\" flags=(unconfined) {\n  userns,\n  include if exists <local/berm>\n}\n",
            names[i], paths[i]);
    return 0;
}

int doctor_command(struct invocation *call, struct error *err)
{
    static const char *const healths[] = {"ok", "note", "fail"};
    static const struct {
        const char *name;
        enum health (*run)(struct invocation *, struct error *);
        const struct tier *tier;
    } checks[] = {
        {"kernel", check_kernel},       {"namespaces", check_namespaces},
        {"jail", check_jail},           {"landlock", check_landlock},
        {"state", check_state},         {"overlay", check_overlay},
        {"limits", check_limits},       {"review", check_review},
        {"gateway", check_gateway},     {"policy", check_policy},
        {"gvisor", NULL, &gvisor_tier}, {"microvm", NULL, &microvm_tier},
        {"wasm", NULL, &wasm_tier},     {"js", NULL, &js_tier},
    };
    AUTO_JSON *results = json_array();

    if (cli_has(call, "apparmor-profile"))
        return print_apparmor_profile(err);
    for (size_t i = 0; i < COUNT(checks); i++) {
        struct error finding;
        enum health health = checks[i].tier ? check_tier(call, checks[i].tier, &finding)
                                            : checks[i].run(call, &finding);
        AUTO_STRV cure = {0};

        for (size_t line = 0; line < ERROR_HINTS && finding.hints[line][0]; line++)
            strv_add(&cure, finding.hints[line]);
        json_array_append_new(results,
                              json_pack("{sssssoso}", "name", checks[i].name, "status",
                                        healths[health], "detail", json_report_text(finding.text),
                                        "cure", json_report_list(&cure)));
        call->status |= health == HEALTH_FAIL;
        if (cli_has(call, "json"))
            continue;
        print_line("%-4s  %-10s  %s", healths[health], checks[i].name, finding.text);
        STRV_EACH (line, &cure)
            print_line("%18s%s", "", line);
    }
    AUTO_JSON *report = json_pack("{sbsO}", "ok", call->status == 0, "checks", results);
    if (cli_has(call, "json"))
        json_print(report);
    return 0;
}
