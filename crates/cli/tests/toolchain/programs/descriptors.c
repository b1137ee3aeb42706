/* The limit on descriptors is exact, and a native program inherits it and the record locks. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void fill_the_table(void) {
    struct rlimit limit;
    int last = 0;
    getrlimit(RLIMIT_NOFILE, &limit);
    for (int next; (next = open("/dev/null", O_RDONLY)) >= 0;) last = next;
    printf("full: %d, at the limit: %d", errno == EMFILE, last + 1 == limit.rlim_cur);
    printf(", dup2: %d, beyond: %d\n", dup2(0, last) == last, dup2(0, last + 1));
    while (last > 2) close(last--);
}

/* A child locks a file and executes a shell, while the parent looks at the lock. */
static void lock_and_execute(int other_descriptors, int flags) {
    int input[2], output[2], file = fileno(tmpfile());
    struct flock lock = {.l_type = F_WRLCK, .l_start = 3, .l_len = 4};
    char byte;
    pipe2(input, O_CLOEXEC);
    pipe2(output, O_CLOEXEC);
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(input[0], 0);
        dup2(output[1], 1);
        while (other_descriptors--) dup(0);
        fcntl(file, F_SETFD, flags);
        fcntl(file, F_SETLK, &lock);
        execl("/bin/sh", "sh", "-c", "echo; read line", (char *)NULL);
        _exit(1);
    }
    read(output[0], &byte, 1);
    lock = (struct flock){.l_type = F_WRLCK};
    fcntl(file, F_GETLK, &lock);
    printf("locked: %d, by the child: %d", lock.l_type == F_WRLCK, lock.l_pid == child);
    printf(", range: %d+%d\n", (int)lock.l_start, (int)lock.l_len);
    close(input[1]);
    wait(NULL);
}

/* Locks a file that closes on exec, and then tries to execute a file that is no program. */
static void fail_to_execute(void) {
    int status, file = open("locked", O_RDWR | O_CREAT | O_CLOEXEC, 0600), last = file;
    struct flock lock = {.l_type = F_WRLCK};
    close(open("empty", O_WRONLY | O_CREAT, 0700));
    while (last < 50) last = dup(0);
    fcntl(file, F_SETLK, &lock);
    execl("./empty", "empty", (char *)NULL);
    printf("no program: %d", errno == ENOEXEC);
    if (fork() == 0) _exit(fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_WRLCK);
    wait(&status);
    printf(", still locked: %d\n", WEXITSTATUS(status));
    while (last >= file) close(last--);
}

int main(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur < 100000) fill_the_table();
    fail_to_execute();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){10, 200});
    fill_the_table();
    printf("soft above hard: %d\n", setrlimit(RLIMIT_NOFILE, &(struct rlimit){201, 200}));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200});
    fail_to_execute();
    getrlimit(RLIMIT_NOFILE, &limit);
    printf("limit: %d\n", (int)limit.rlim_cur);
    fill_the_table();

    lock_and_execute(0, 0);
    lock_and_execute(50, 0);
    lock_and_execute(0, FD_CLOEXEC);

    setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 150});
    fcntl(fileno(tmpfile()), F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = 5});
    fflush(stdout);
    char *script = "ulimit -Sn; ulimit -Hn; grep -c \"READ $$ .* 5 EOF\" /proc/locks";
    execl("/bin/sh", "sh", "-c", script, (char *)NULL);
}
