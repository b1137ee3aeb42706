/* Wasm has no register for the thread pointer, but each thread has a base for its variables. */
extern hidden _Thread_local uintptr_t __thread_pointer;
#define __get_tp() __thread_pointer

/* A context has no registers, so this is always 0. */
#define MC_PC gregs[0]
