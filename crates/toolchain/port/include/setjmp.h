#include_next <setjmp.h>

#ifndef __JUMP_IMPORT
/* These are imports, which the host turns into exceptions. */
#define __JUMP_IMPORT(name) \
	extern __typeof__(name) name __attribute__((__import_module__("wali"), __import_name__(#name)));

__JUMP_IMPORT(setjmp)
__JUMP_IMPORT(longjmp)
#if defined(_XOPEN_SOURCE) || defined(_GNU_SOURCE) || defined(_BSD_SOURCE)
__JUMP_IMPORT(_setjmp)
__JUMP_IMPORT(_longjmp)
#endif
#if defined(_XOPEN_SOURCE) || defined(_GNU_SOURCE) || defined(_BSD_SOURCE) \
	|| defined(_POSIX_SOURCE) || defined(_POSIX_C_SOURCE)
__JUMP_IMPORT(sigsetjmp)
#endif
#endif
