// A host for an object file: `host CHOICE [PAGES [STACK]]`. It says how the guest ends.
//
// With GUARD_PAGES, all that lies beyond the guest's memory is inaccessible. Without, nothing is.

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void wasker_main(void);
extern size_t wasker_max_stack;
extern volatile uint32_t wasker_trap;

#define PAGE ((size_t)1 << 16)
#define RESERVED (((size_t)8 << 30) + PAGE)

static char *memory;
static size_t pages, max_pages = 4;
static int choice;

void *memory_base(void) {
    int access = GUARD_PAGES ? PROT_NONE : PROT_READ | PROT_WRITE;
    memory = mmap(NULL, RESERVED, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

int32_t memory_grow(size_t more) {
    char *end = memory + pages * PAGE;
    if (more > max_pages - pages || mprotect(end, more * PAGE, PROT_READ | PROT_WRITE) != 0) {
        return -1;
    }
    memset(end, 0xff, more * PAGE);
    pages += more;
    return pages - more;
}

// The guest's addresses are the host's to check.
static void *at(uint32_t address, uint64_t length) {
    if (address + length > pages * PAGE) {
        abort();
    }
    return memory + address;
}

uint32_t fd_write(uint32_t fd, uint32_t vectors, uint32_t count, uint32_t written) {
    uint32_t total = 0, vector[2];
    const char *next = at(vectors, (uint64_t)count * sizeof vector);
    for (; count > 0; count--, next += sizeof vector) {
        memcpy(vector, next, sizeof vector);
        total += fwrite(at(vector[0], vector[1]), 1, vector[1], fd == 1 ? stdout : stderr);
    }
    memcpy(at(written, sizeof total), &total, sizeof total);
    return 0;
}

void proc_exit(uint32_t status) {
    printf("exit %" PRIu32 "\n", status);
    exit(0);
}

uint32_t wasker_import_host_choice(void) {
    return choice;
}

double wasker_import_host_show(int32_t a, int64_t b, float c, double d) {
    printf("%" PRId32 " %" PRId64 " %g %g\n", a, b, c, d);
    return a + b + c + d;
}

// The guest is never inside the C library when it faults, so this may print.
static void on_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    if (signal == SIGILL) {
        printf("trap %" PRIu32 "\n", wasker_trap);
    } else {
        puts((size_t)((char *)info->si_addr - memory) < RESERVED ? "guard page" : "crash");
    }
    exit(0);
}

int main(int count, char **arguments) {
    choice = atoi(arguments[1]);
    if (count > 2) {
        max_pages = atoi(arguments[2]);
    }
    if (count > 3) {
        wasker_max_stack = atoi(arguments[3]);
    }
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
    wasker_main();
    puts("returned");
}
