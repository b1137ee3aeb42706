/* A new process, for posix_spawn and clone. Threads start in pthread_create.c. */

#define _GNU_SOURCE
#include <sched.h>
#include <unistd.h>
#include "pthread_impl.h"

/* The child has a copy of the memory, and so needs no other stack. As with vfork, that serves a
 * child which asks to share the memory only until it executes a program. */
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
	if (flags != SIGCHLD && flags != (SIGCHLD | CLONE_VM | CLONE_VFORK)) return -ENOSYS;
	int pid = __syscall(SYS_fork);
	if (!pid) _exit(function(argument));
	return pid;
}
