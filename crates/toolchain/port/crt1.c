/* The start of a program: builds what Linux would leave on the stack, and enters musl. */

#include <alloca.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "libc.h"
#include "syscall.h"

__import(__init) int __host_init(void);
__import(__cl_get_argc) int __host_argc(void);
__import(__cl_get_argv_len) int __host_argument_length(int index);
__import(__cl_copy_argv) int __host_copy_argument(char *buffer, int index);
__import(__get_environ_size) int __host_environment_size(void);
__import(__copy_environ) int __host_copy_environment(char *buffer);

/* The linker's. No data lies below the base. */
extern char __global_base[];
void __wasm_call_ctors(void);

/* Programs expect more than musl's 128 KiB, and 1,024 threads have to fit in the memory. */
#define THREAD_STACK_SIZE (1 << 20)

#if __SIZEOF_LONG__ == 4
typedef Elf32_Phdr ProgramHeader;
#else
typedef Elf64_Phdr ProgramHeader;
#endif

char *__main_stack_top, **__main_argv;
int __main_argc;

weak int __run_outermost(int (*function)(void *), void *argument)
{
	return function(argument);
}

static int run_main(void *unused)
{
	__wasm_call_ctors();
	exit(__main_void());
}

void _start(void)
{
	/* By this import the host finds the stack pointer of a stripped program. */
	__host_init();
	__main_stack_top = (char *)(((uintptr_t)__builtin_frame_address(0) + PAGE_SIZE - 1) & -PAGE_SIZE);
	/* Null pointers fault. In some embeddings, these pages can only be protected. */
	if (__syscall(SYS_munmap, 0, __global_base)) __syscall(SYS_mprotect, 0, __global_base, PROT_NONE);

	/* As on Linux, all strings lie in one row, which some programs reuse for their title. */
	int argc = __host_argc();
	size_t size = __host_environment_size();
	for (int i = 0; i < argc; i++) size += __host_argument_length(i) + 1;
	char *strings = alloca(size), *end = strings + size, *next = strings;
	for (int i = 0; i < argc; i++, next += strlen(next) + 1) __host_copy_argument(next, i);
	__host_copy_environment(next);
	size_t count = argc;
	for (; next < end; next += strlen(next) + 1) count++;

	char random[16];
	__syscall(SYS_getrandom, random, sizeof random, 0);
	ProgramHeader headers[] = {
		{ .p_type = PT_TLS, .p_memsz = __builtin_wasm_tls_size(), .p_align = __builtin_wasm_tls_align() },
		{ .p_type = PT_GNU_STACK, .p_memsz = THREAD_STACK_SIZE },
	};
	size_t auxiliary[] = {
		AT_PAGESZ, PAGE_SIZE,
		AT_RANDOM, (size_t)random,
		AT_PHDR, (size_t)headers,
		AT_PHENT, sizeof *headers,
		AT_PHNUM, sizeof headers / sizeof *headers,
		AT_NULL, 0,
	};

	/* argv and envp, each with a null at its end, and then the auxiliary vector. */
	char **argv = alloca((count + 2) * sizeof *argv + sizeof auxiliary), **envp = argv + argc + 1;
	argv[argc] = argv[count + 1] = 0;
	next = strings;
	for (size_t i = 0; i < count; i++, next += strlen(next) + 1) argv[i + (i >= argc)] = next;
	memcpy(argv + count + 2, auxiliary, sizeof auxiliary);

	__main_argc = argc;
	__main_argv = argv;
	__init_libc(envp, argv[0]);
	__run_outermost(run_main, 0);
}
