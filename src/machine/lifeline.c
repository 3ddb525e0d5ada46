#include "machine/lifeline.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

static int poller = -1;
static int held = -1;

static void *watch(void *unused)
{
    struct epoll_event event;

    (void)unused;
    while (epoll_wait(poller, &event, 1, -1) < 0 && errno == EINTR)
        continue;
    _exit(0);
}

static int start_watching(void)
{
    pthread_t thread;

    TRY(poller = epoll_create1(EPOLL_CLOEXEC));
    errno = pthread_create(&thread, NULL, watch, NULL);
    return errno || pthread_detach(thread) ? -1 : 0;
}

int lifeline_hold(int fd, uint32_t events, struct error *err)
{
    if ((poller < 0 && start_watching() < 0) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events}) < 0)
        return FAIL_ERRNO(err, "cannot watch the machine's channel");
    held = fd;
    return 0;
}

void lifeline_drop(void)
{
    epoll_ctl(poller, EPOLL_CTL_DEL, held, NULL);
    held = -1;
}
