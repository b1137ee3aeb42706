/* Mutexes whose owner dies, limits in a long, what is mapped, and children killed at once. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ulimit.h>
#include <unistd.h>

enum ending { EXITS, EXECUTES, FAULTS };

static void outlive_the_owner(int protocol, enum ending ending) {
    pthread_mutex_t *mutex =
        mmap(0, sizeof *mutex, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    int ready[2];
    char byte;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    printf("robust: %d", pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
    printf(", protocol: %d", pthread_mutexattr_setprotocol(&attributes, protocol));
    pthread_mutex_init(mutex, &attributes);
    pipe(ready);
    if (fork() == 0) {
        pthread_mutex_lock(mutex);
        write(ready[1], "", 1);
        usleep(20000);
        if (ending == EXECUTES) execl("/bin/true", "true", (char *)0);
        close(2);
        if (ending == FAULTS) *(volatile int *)8 = 1;
        _exit(0);
    }
    read(ready[0], &byte, 1);
    printf(", owner died: %d", pthread_mutex_lock(mutex) == EOWNERDEAD);
    pthread_mutex_consistent(mutex);
    printf(", unlocked: %d\n", pthread_mutex_unlock(mutex));
    wait(0);
}

int main(void) {
    unsigned long limits[3] = {0, ULONG_MAX, 7};
    struct rlimit wide;
    getrlimit(RLIMIT_CORE, &wide);
    limits[1] = wide.rlim_max < ULONG_MAX ? wide.rlim_max : ULONG_MAX;
    printf("set: %ld", syscall(SYS_setrlimit, RLIMIT_CORE, limits));
    limits[0] = 1;
    syscall(SYS_getrlimit, RLIMIT_CORE, limits);
    printf(", got: %lu, beyond: %lu\n", limits[0], limits[2]);
    printf("file size: %d\n", ulimit(UL_GETFSIZE) > 0);
    printf("null is unmapped: %d\n", syscall(SYS_mprotect, 0, 4096, PROT_READ) && errno == ENOMEM);
    void *protected = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("a bad time: %d\n", syscall(SYS_nanosleep, protected, 0) && errno == EFAULT);

    /* The signal often arrives before the child has returned from fork. */
    int killed = 0;
    wide.rlim_cur = 0;
    setrlimit(RLIMIT_CORE, &wide);
    for (int round = 0, status; round < 50; round++) {
        pid_t child = fork();
        if (child == 0) _exit(sleep(2));
        kill(child, SIGILL);
        killed += waitpid(child, &status, 0) == child && WIFSIGNALED(status);
    }
    printf("killed: %d\n", killed);

    for (enum ending ending = EXITS; ending <= FAULTS; ending++) {
        outlive_the_owner(PTHREAD_PRIO_NONE, ending);
        outlive_the_owner(PTHREAD_PRIO_INHERIT, ending);
    }
}
