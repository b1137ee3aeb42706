/* Each program here prints a transcript, which has to be the same natively and as a guest. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Prints an integer. For -1, it also prints errno. */
#define SHOW(expression) do { \
	long long value_ = (expression); \
	printf("%s = %lld (%d)\n", #expression, value_, value_ == -1 ? errno : 0); \
} while (0)

/* Ends the program unless this holds, so that two builds cannot agree by both failing. */
#define CHECK(condition) do { \
	if (!(condition)) { \
		fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
		_exit(99); \
	} \
	puts(#condition); \
} while (0)

/* Runs a function in a child, and returns its status, or the negated signal that ended it. */
static inline int in_child(void (*function)(void))
{
	int status;
	fflush(stdout);
	pid_t pid = fork();
	if (!pid) {
		function();
		exit(0);
	}
	if (waitpid(pid, &status, 0) != pid) abort();
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
