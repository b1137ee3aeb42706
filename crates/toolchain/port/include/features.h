/* A C++ compiler for Linux defines this by itself, and libc++ relies on it. */
#if defined(__cplusplus) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE 1
#endif

#include_next <features.h>
