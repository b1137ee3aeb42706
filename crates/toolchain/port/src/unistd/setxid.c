/* musl chooses these calls at run time, which would make a program import every syscall. */

#include "syscall.h"

static long set_ids(int number, int id, int effective, int saved)
{
	switch (number) {
#define CALL(name) case SYS_##name: return __syscall(SYS_##name, id, effective, saved);
	CALL(setuid) CALL(setgid) CALL(setreuid) CALL(setregid) CALL(setresuid) CALL(setresgid)
	default: return -ENOSYS;
	}
}

/* This is the only call with three arguments there. */
#undef __syscall3
#define __syscall3 set_ids
#include "src/unistd/setxid.c"
