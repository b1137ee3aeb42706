/* The end of a thread. Linux would clear its tid word; here the thread does that itself. */

#include "pthread_impl.h"

_Thread_local volatile int *__clear_tid;

/* Once the word is cleared, another thread may free this one's stack and variables. So nothing here
 * may use the shadow stack, and no handler may run. */
void __exit_thread(int status, void *base, size_t size)
{
	static const long long all_signals = -1;
	volatile int *word = __clear_tid;
	__import_rt_sigprocmask(SIG_BLOCK, (uintptr_t)&all_signals, 0, sizeof all_signals);
	if (size) __import_munmap((uintptr_t)base, size);
	if (word) {
		a_store(word, 0);
		__import_futex((uintptr_t)word, FUTEX_WAKE, 1, 0, 0, 0);
	}
	for (;;) __import_exit(status);
}

void __unmapself(void *base, size_t size)
{
	__exit_thread(0, base, size);
}
