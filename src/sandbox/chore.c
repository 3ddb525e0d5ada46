#include "sandbox/chore.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "base/process.h"

void chore_start(struct chore *chore, chore_work *work, void *context, const int *keep,
                 size_t count)
{
    int ends[2];

    if (chore->pid > 0 || pipe2(ends, O_CLOEXEC) < 0)
        return;
    pid_t pid = fork();
    if (pid == 0) {
        int *kept = memory_zeroed(count + 1, sizeof(int));

        memcpy(kept, keep, count * sizeof(int));
        kept[count] = ends[1];
        fd_close_others(kept, count + 1);
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        setpgid(0, 0);
        uint64_t answer = work(context);
        fd_write_all(ends[1], &answer, sizeof(answer));
        _exit(0);
    }
    close(ends[1]);
    chore->pid = GREATER(pid, 0);
    chore->answer = ends[0];
    if (pid < 0)
        fd_close(&chore->answer);
}

uint64_t chore_finish(struct chore *chore)
{
    uint64_t answer;

    if (read(chore->answer, &answer, sizeof(answer)) != sizeof(answer))
        answer = UINT64_MAX;
    fd_close(&chore->answer);
    if (chore->pid > 0)
        process_wait(chore->pid);
    chore->pid = 0;
    return answer;
}

void chore_cancel(struct chore *chore)
{
    if (chore->pid == 0)
        return;
    /* Its group has the programs that it started. */
    kill(chore->pid, SIGKILL);
    kill(-chore->pid, SIGKILL);
    chore_finish(chore);
}
