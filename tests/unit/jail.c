#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/path.h"
#include "jail/diagnose.h"
#include "jail/seccomp.h"
#include "jail/syscalls.h"
#include "unit.h"

/* On a call whose arguments are all zero. */
static uint32_t evaluate(const struct filter *filter, uint32_t arch, uint32_t number)
{
    return seccomp_evaluate(filter, &(struct seccomp_data){.nr = (int)number, .arch = arch});
}

TEST(the_filter_gives_every_call_the_verdict_of_the_table)
{
    for (int loose = 0; loose <= 1; loose++) {
        const uint32_t expected[VERDICT_COUNT] = {
            [VERDICT_MISSING] = SECCOMP_RET_ERRNO | ENOSYS,
            [VERDICT_ABSENT] = SECCOMP_RET_ERRNO | ENOSYS,
            [VERDICT_SECCOMP] = SECCOMP_RET_ALLOW,
            [VERDICT_ALLOW] = SECCOMP_RET_ALLOW,
            [VERDICT_REFUSE] = SECCOMP_RET_ERRNO | EPERM,
            [VERDICT_NESTING] = loose ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | EPERM,
            [VERDICT_NAMESPACE] = SECCOMP_RET_ALLOW,
            [VERDICT_IOCTL] = SECCOMP_RET_ALLOW,
            [VERDICT_SOCKET] = SECCOMP_RET_ERRNO | EAFNOSUPPORT,
            [VERDICT_PERSONALITY] = SECCOMP_RET_ALLOW,
            [VERDICT_TRAP] = loose ? SECCOMP_RET_ALLOW : SECCOMP_RET_USER_NOTIF,
            [VERDICT_AFFINITY] = loose ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO,
        };
        struct jail_plan plan = {.nesting = loose, .pinned_cpus = !loose, .trap_renames = true};
        struct filter filter = {0};

        seccomp_compile(&plan, !loose, &filter);
        uint32_t arch = filter.items[1].k;
        for (uint32_t number = 0; number < 2 * SYSCALL_NUMBERS; number++) {
            size_t verdict = number < SYSCALL_NUMBERS ? syscall_verdicts[number] : VERDICT_MISSING;

            assert_int_equal(evaluate(&filter, arch, number), expected[verdict]);
            assert_int_equal(evaluate(&filter, arch ^ 1, number), SECCOMP_RET_KILL_PROCESS);
            assert_int_equal(evaluate(&filter, arch, number | 0x40000000),
                             SECCOMP_RET_KILL_PROCESS);
        }
        assert_int_equal(evaluate(&filter, arch, UINT32_MAX), expected[VERDICT_MISSING]);
        free(filter.items);
    }
}

/* On the filter itself, since a kernel that has no vsock would refuse that by itself. */
TEST(arguments_are_judged_by_their_low_half)
{
    struct filter filter = {0};

    seccomp_compile(&(struct jail_plan){0}, false, &filter);
    uint32_t arch = filter.items[1].k;
    for (uint64_t high = 0; high <= 1; high++) {
        struct seccomp_data typing = {SYS_ioctl, arch, 0, {0, high << 32 | TIOCSTI}};
        struct seccomp_data vsock = {SYS_socket, arch, 0, {high << 32 | AF_VSOCK}};

        assert_int_equal(seccomp_evaluate(&filter, &typing), SECCOMP_RET_ERRNO | EPERM);
        assert_int_equal(seccomp_evaluate(&filter, &vsock), SECCOMP_RET_ERRNO | EAFNOSUPPORT);
    }
    free(filter.items);
}

TEST(observing_never_lets_a_call_through_that_the_plain_filter_refuses)
{
    static const uint64_t arguments[] = {0, 1, 8, 40, 0x5412, 0x10000000, 0x100005412, UINT64_MAX};

    for (enum observation level = OBSERVE_COMMANDS; level <= OBSERVE_ALL; level++) {
        struct jail_plan plan = {.observation = level};
        struct filter plain = {0};
        struct filter observed = {0};

        seccomp_compile(&plan, false, &plain);
        seccomp_compile(&plan, true, &observed);
        for (size_t i = 0; i < SYSCALL_NUMBERS * COUNT(arguments); i++) {
            uint64_t argument = arguments[i % COUNT(arguments)];
            struct seccomp_data call = {
                (int)(i / COUNT(arguments)), plain.items[1].k, 0, {argument, argument}};

            if (seccomp_evaluate(&plain, &call) != SECCOMP_RET_ALLOW)
                assert_int_not_equal(seccomp_evaluate(&observed, &call), SECCOMP_RET_ALLOW);
        }
        free(plain.items);
        free(observed.items);
    }
}

TEST(a_narrow_filter_allows_nothing_that_the_usual_one_refuses)
{
    static const uint64_t arguments[] = {0, 1, 17, 40, 0x4111, 0x5412, 0x10000, 0x10010000};
    struct filter usual = {0};
    struct filter narrow = {0};

    seccomp_compile(&(struct jail_plan){0}, false, &usual);
    seccomp_compile(&(struct jail_plan){.narrow = true}, false, &narrow);
    for (size_t i = 0; i < SYSCALL_NUMBERS * COUNT(arguments); i++) {
        uint64_t argument = arguments[i % COUNT(arguments)];
        struct seccomp_data call = {
            (int)(i / COUNT(arguments)), usual.items[1].k, 0, {argument, argument}};

        if (seccomp_evaluate(&usual, &call) != SECCOMP_RET_ALLOW)
            assert_int_not_equal(seccomp_evaluate(&narrow, &call), SECCOMP_RET_ALLOW);
    }
    free(usual.items);
    free(narrow.items);
}

TEST(ubuntus_apparmor_rule_is_named_with_its_cure)
{
    AUTO_FREE char *proc = path_join(getenv("TMPDIR"), "proc");
    AUTO_FD tmp = dir_open(getenv("TMPDIR"));
    AUTO_FD kernel = dir_make(tmp, "proc/sys/kernel", 0700);
    struct error err;

    assert_int_equal(file_create(kernel, "unprivileged_userns_clone", "1\n", 2, 0600), 0);
    assert_int_equal(file_create(kernel, "apparmor_restrict_unprivileged_userns", "1\n", 2, 0600),
                     0);
    error_set(&err, EACCES, "refused");
    diagnose_namespaces(proc, &err);
    assert_non_null(strstr(err.hints[0], "Ubuntu 24.04"));
    assert_non_null(strstr(err.hints[1], "berm doctor --apparmor-profile"));
    assert_non_null(strstr(err.hints[2], "apparmor_parser -r"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_filter_gives_every_call_the_verdict_of_the_table),
        cmocka_unit_test(arguments_are_judged_by_their_low_half),
        cmocka_unit_test(observing_never_lets_a_call_through_that_the_plain_filter_refuses),
        cmocka_unit_test(a_narrow_filter_allows_nothing_that_the_usual_one_refuses),
        cmocka_unit_test(ubuntus_apparmor_rule_is_named_with_its_cure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
