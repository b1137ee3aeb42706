/* The start of a thread, which is a new instance of the module over the same memory. */

#define _GNU_SOURCE
#include "pthread_impl.h"

/* What a thread finds at the top of its stack. */
struct __attribute__((aligned(16))) thread_start {
	int (*function)(void *);
	void *argument;
	pthread_t thread;
	volatile int *clear_tid;
};

__import(__wasm_thread_spawn) int __thread_spawn(void (*)(int, struct thread_start *), struct thread_start *);

static __attribute__((noinline)) void run_thread(int tid, struct thread_start *start)
{
	__set_thread_area(start->thread);
	start->thread->tid = tid;
	__clear_tid = start->clear_tid;
	__run_outermost(start->function, start->argument);
}

/* Every instance starts with the same stack pointer, so this function must have no frame. */
static void enter_thread(int tid, struct thread_start *start)
{
	__asm__ volatile(
		".globaltype __stack_pointer, i32\n"
		"local.get %0\n"
		"global.set __stack_pointer"
		:: "r"(start) : "memory");
	run_thread(tid, start);
}

static int spawn_thread(int (*function)(void *), void *stack, int flags, void *argument,
	int *tid, void *thread, volatile int *clear_tid)
{
	struct thread_start *start = (struct thread_start *)((uintptr_t)stack & -16) - 1;
	*start = (struct thread_start){ function, argument, thread, clear_tid };
	/* The thread inherits the mask, and can run no handler before it has its stack. */
	sigset_t mask;
	__block_all_sigs(&mask);
	int result = __thread_spawn(enter_thread, start);
	__restore_sigs(&mask);
	if (result > 0) *tid = result;
	return result;
}

#define __clone spawn_thread
#include "src/thread/pthread_create.c"
