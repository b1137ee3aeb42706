/* A child that faults dies of the fault's signal, after its handler. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile char *volatile address;
static volatile int zero;

static void null_pointer(void) { *address = 1; }

static void protected_page(void) {
    address = (char *)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 5;
    *address = 1;
}

static void beyond_a_file(void) {
    address = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    zero = *address;
}

static void division(void) { zero = getpid() / zero; }

static void builtin_trap(void) { __builtin_trap(); }

static void recursion(void) {
    volatile char frame[256];
    frame[0] = 0;
    if (!zero) recursion();
    zero = frame[0];
}

static void exit_with_it(int signal, siginfo_t *info, void *context) {
    _exit(address && info->si_addr != address ? 1 : 100 + signal);
}

static void raise_again(int signal, siginfo_t *info, void *context) { raise(signal); }

static void give_up(int signal, siginfo_t *info, void *context) {}

static void try(const char *name, void (*fault)(void)) {
    void (*handlers[])(int, siginfo_t *, void *) = {NULL, exit_with_it, raise_again, give_up};
    printf("%s:", name);
    for (int i = 0; i < 4; i++) {
        int status;
        fflush(stdout);
        if (fork() == 0) {
            static char stack[1 << 16];
            int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
            struct sigaction action = {.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND};
            action.sa_sigaction = handlers[i];
            sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
            for (int j = 0; j < 4; j++) sigaction(signals[j], &action, NULL);
            /* A guest's trap is reported there. */
            close(2);
            fault();
            _exit(0);
        }
        wait(&status);
        if (WIFSIGNALED(status)) printf(" signal %d", WTERMSIG(status));
        else printf(" %d", WEXITSTATUS(status));
    }
    puts("");
}
#define TRY(fault) try(#fault, fault)

int main(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    TRY(null_pointer);
    TRY(protected_page);
    TRY(beyond_a_file);
    TRY(recursion);
#if defined __wasm__ || defined __x86_64__
    TRY(division);
    TRY(builtin_trap);
#endif
}
