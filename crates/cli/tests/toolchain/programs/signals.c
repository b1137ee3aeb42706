/* Every signal obeys its action and the mask, whoever sends it. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Those of faults, and those that a host needs while it shares its process. */
static const int signals[] = {SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, 59, 60};

static volatile sig_atomic_t caught, sender, code, descriptor;

static void note(int signal, siginfo_t *info, void *context) {
    sender = info->si_pid;
    code = info->si_code;
    descriptor = info->si_fd;
    caught = signal;
}

static void handle(int signal) {
    caught = 0;
    sigaction(signal, &(struct sigaction){.sa_sigaction = note, .sa_flags = SA_SIGINFO}, NULL);
}

static sigset_t change_mask(int how, int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(how, &set, NULL);
    return set;
}

/* Has a child send the signal a little later. */
static pid_t send_soon(int signal) {
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        usleep(10000);
        _exit(kill(parent, signal));
    }
    return child;
}

static void ignored(int number) {
    signal(number, SIG_IGN);
    send_soon(number);
    exit(wait(NULL) < 0);
}

static void by_default(int signal) {
    send_soon(signal);
    for (volatile int spin = 0;; spin++) {}
}

static void handled(int signal) {
    handle(signal);
    pid_t child = send_soon(signal);
    while (!caught) {}
    exit(caught != signal || sender != child || code != SI_USER);
}

static void blocked(int signal) {
    sigset_t pending;
    change_mask(SIG_BLOCK, signal);
    send_soon(signal);
    if (wait(NULL) < 0 || sigpending(&pending) || !sigismember(&pending, signal)) exit(1);
    change_mask(SIG_UNBLOCK, signal);
}

static void awaited(int signal) {
    siginfo_t info;
    sigset_t set = change_mask(SIG_BLOCK, signal);
    pid_t child = send_soon(signal);
    exit(sigwaitinfo(&set, &info) != signal || info.si_pid != child);
}

static void *await(void *set) { return sigwaitinfo(set, NULL) > 0 ? NULL : set; }

static void awaited_by_a_thread(int signal) {
    pthread_t thread;
    void *failed;
    sigset_t set = change_mask(SIG_BLOCK, signal);
    pthread_create(&thread, NULL, await, &set);
    send_soon(signal);
    exit(pthread_join(thread, &failed) || failed);
}

static int answers[2];

static void answer(int signal) { write(answers[1], "", 1); }

static void *start_threads(void *again) {
    for (pthread_t thread; again; pthread_join(thread, NULL)) {
        pthread_create(&thread, NULL, start_threads, NULL);
    }
    return NULL;
}

/* Linux can choose a thread that has exited, or is about to start or to exit. */
static void while_threads_come_and_go(int number) {
    pthread_t thread;
    char byte;
    pipe(answers);
    signal(number, answer);
    pid_t parent = getpid();
    if (fork() == 0) {
        close(answers[1]);
        for (int i = 0; i < 300; i++) {
            kill(parent, number);
            if (read(answers[0], &byte, 1) != 1) _exit(1);
        }
        _exit(kill(parent, SIGKILL));
    }
    alarm(60);
    pthread_create(&thread, NULL, start_threads, &thread);
    pthread_exit(NULL);
}

static void from_a_timer(int signal) {
    timer_t timer;
    handle(signal);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = signal}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
    while (!caught) {}
    exit(code != SI_TIMER);
}

static void ignored_by_a_native_program(int number) {
    char script[32];
    signal(number, SIG_IGN);
    sprintf(script, "kill -%d $$", number);
    execl("/bin/sh", "sh", "-c", script, (char *)NULL);
    exit(1);
}

static void try(const char *name, void (*scenario)(int)) {
    printf("%s:", name);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        int status;
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            scenario(signals[i]);
            exit(2);
        }
        waitpid(child, &status, 0);
        if (WIFSIGNALED(status)) printf(" signal %d", WTERMSIG(status));
        else printf(" %d", WEXITSTATUS(status));
    }
    puts("");
}
#define TRY(scenario) try(#scenario, scenario)

static void post(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
}

/* A child must find no lock taken by a thread that was just exiting. */
static int fork_while_a_thread_exits(void) {
    int status = 0;
    for (int round = 0; round < 1000 && status == 0; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, start_threads, NULL);
        pthread_join(thread, NULL);
        for (volatile int spin = round * 61; spin > 0; spin--) {}
        if (fork() == 0) {
            alarm(30);
            pthread_create(&thread, NULL, start_threads, NULL);
            _exit(0);
        }
        wait(&status);
    }
    return status;
}

int main(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    printf("forks: %d\n", fork_while_a_thread_exits());
    TRY(ignored);
    TRY(by_default);
    TRY(handled);
    TRY(blocked);
    TRY(awaited);
    TRY(awaited_by_a_thread);
    TRY(while_threads_come_and_go);
    TRY(from_a_timer);
    TRY(ignored_by_a_native_program);

    /* The C library does these with signals 32, 33 and 34. */
    static sem_t expired;
    timer_t timer;
    pthread_t thread;
    void *result;
    sem_init(&expired, 0, 0);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &expired};
    event.sigev_notify_function = post;
    printf("timer_create: %d\n", timer_create(CLOCK_MONOTONIC, &event, &timer));
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
    for (int i = 0; i < 3; i++) sem_wait(&expired);
    printf("timer_delete: %d\n", timer_delete(timer));
    pthread_create(&thread, NULL, sleep_for_ever, NULL);
    printf("setuid: %d\n", setuid(getuid()));
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("cancelled: %d\n", result == PTHREAD_CANCELED);

    int ends[2];
    pipe(ends);
    dup2(ends[0], 40);
    handle(SIGUSR1);
    fcntl(40, F_SETOWN, getpid());
    fcntl(40, F_SETSIG, SIGUSR1);
    fcntl(40, F_SETFL, O_ASYNC);
    write(ends[1], "", 1);
    while (!caught) {}
    printf("ready: %d\n", descriptor);
}
