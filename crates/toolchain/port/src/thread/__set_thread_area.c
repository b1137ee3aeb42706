/* Thread-local variables. musl allocates them, and the linker's code fills them in. */

#include "pthread_impl.h"

_Thread_local uintptr_t __thread_pointer;

int __set_thread_area(void *thread)
{
	__wasm_init_tls((void *)((pthread_t)thread)->dtv[1]);
	__thread_pointer = (uintptr_t)thread;
	return 0;
}

void __reset_tls(void)
{
	volatile int *word = __clear_tid;
	__set_thread_area(__pthread_self());
	__clear_tid = word;
}
