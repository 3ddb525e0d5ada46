/* Who a command is in an image. Only the image's root keeps capabilities. */
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/capabilities.h"
#include "base/text.h"
#include "init/init.h"

static bool has_image, has_many_ids;

/* The first few of these succeed and do nothing, and so give 0 where they give an id. */
static const uint32_t pretended[] = {
    /* It is denied in every jail, and programs that give up root take that for fatal. */
    SYS_setgroups,
    /* With one id, there is no other to change to. */
    SYS_fchown, SYS_fchownat, SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setgid, SYS_setregid,
    SYS_setresgid,
#ifdef __x86_64__
    SYS_chown, SYS_lchown,
#endif
    /* And that one may be another than root's. */
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid};

#define ID_GETTERS 4

void identity_init(const char *ids)
{
    has_image = ids != NULL;
    has_many_ids = text_equal(ids, PROTOCOL_MANY_IDS);
}

bool identity_has_image(void)
{
    return has_image;
}

/* The jail's own filter still comes first, and has checked the architecture. */
static int pretend(size_t count)
{
    struct sock_filter steps[COUNT(pretended) + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};

    for (size_t i = 0; i < count; i++)
        steps[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, pretended[i],
                                                    (uint8_t)(count - i), 0);
    steps[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    steps[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO);
    struct sock_fprog program = {(unsigned short)(count + 3), steps};
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) ==
        0)
        return 0;
    /* gVisor does not know that flag. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

/* Opening /dev/stdout anew is checked against the pipe's owner, who may be another user. */
static void open_pipes(void)
{
    struct statfs fs;

    for (int fd = 0; fd < 3; fd++)
        if (fstatfs(fd, &fs) == 0 && fs.f_type == PIPEFS_MAGIC)
            fchmod(fd, 0666);
}

static int assume(uid_t uid, gid_t gid)
{
    uint32_t kept = uid == 0 ? CAPABILITIES_OF_ROOT : 0;

    TRY(capabilities_bound(kept));
    /* Bare calls, since this process may share its memory with a parent that is to stay as it is.
     */
    if (has_many_ids) {
        open_pipes();
        TRY(syscall(SYS_setresgid, gid, gid, gid));
        TRY(syscall(SYS_setresuid, uid, uid, uid));
    }
    TRY(capabilities_keep(kept));
    if (uid != 0)
        return 0;
    return pretend(has_many_ids ? 1 : COUNT(pretended) - (getuid() == 0 ? ID_GETTERS : 0));
}

int identity_assume(const struct spawn_request *request, struct error *err)
{
    uid_t uid = request->as_user ? request->uid : getuid();

    if (has_image && assume(uid, request->as_user ? request->gid : getgid()) < 0)
        return FAIL_ERRNO(err, "cannot become user %u", uid);
    return 0;
}
