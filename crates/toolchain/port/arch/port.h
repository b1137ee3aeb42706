/* What the files of the port share. */
#pragma once

#include <features.h>

/* Declares a function as an import of the interface. */
#define __import(name) __attribute__((import_module("wali"), import_name(#name)))

/* The linker's: copies the initial thread-local variables to `base`, and makes them the thread's. */
void __wasm_init_tls(void *base);

/* The word that is cleared and woken when this thread exits. */
extern hidden _Thread_local volatile int *__clear_tid;

/* Ends this thread, after unmapping `size` bytes at `base`, which may hold its stack. */
hidden _Noreturn void __exit_thread(int status, void *base, __SIZE_TYPE__ size);

/* The end of the first thread's stack. */
extern hidden char *__main_stack_top;

/* Runs a thread's outermost function. With C++, an exception that leaves it terminates. */
hidden int __run_outermost(int (*function)(void *), void *argument);

/* Calls main, whichever parameters that has. */
int __main_void(void);
extern hidden char **__main_argv;
extern hidden int __main_argc;
