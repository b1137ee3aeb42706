/* The first thread's stack, which musl would measure as one that Linux grows. */

#define _GNU_SOURCE
#include "pthread_impl.h"

#define pthread_getattr_np __get_attributes
#include "src/thread/pthread_getattr_np.c"
#undef pthread_getattr_np

/* Linux reads a mask before it finds that the operation is invalid. */
static int is_readable(const char *address)
{
	return __syscall(SYS_rt_sigprocmask, -1, address, 0, _NSIG / 8) != -EFAULT;
}

int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
	if (!thread->stack) {
		/* The host gives it a power of two of bytes, with a guard below. */
		size_t size = 64 << 10;
		while (size < 8 << 20 && is_readable(__main_stack_top - size - PAGE_SIZE)) size *= 2;
		thread->stack_size = size;
		thread->stack = __main_stack_top;
	}
	return __get_attributes(thread, attributes);
}
