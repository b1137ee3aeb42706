/* musl's ulimit cuts its result to a long, so that no limit would read as -1, which is an error. */

#include <limits.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <ulimit.h>

#define BLOCK 512

long ulimit(int command, ...)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_FSIZE, &limit)) return -1;
	if (command == UL_SETFSIZE) {
		va_list list;
		va_start(list, command);
		long blocks = va_arg(list, long);
		va_end(list);
		limit.rlim_cur = blocks == LONG_MAX ? RLIM_INFINITY : (rlim_t)blocks * BLOCK;
		if (setrlimit(RLIMIT_FSIZE, &limit)) return -1;
	}
	return limit.rlim_cur / BLOCK < LONG_MAX ? limit.rlim_cur / BLOCK : LONG_MAX;
}
