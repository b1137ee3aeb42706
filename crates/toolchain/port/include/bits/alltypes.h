/* x32's types, except for those that the compiler spells differently for Wasm. */

#if defined(__NEED_size_t) && !defined(__DEFINED_size_t)
typedef __SIZE_TYPE__ size_t;
#define __DEFINED_size_t
#endif

#if defined(__NEED_ssize_t) && !defined(__DEFINED_ssize_t)
typedef __PTRDIFF_TYPE__ ssize_t;
#define __DEFINED_ssize_t
#endif

#if defined(__NEED_ptrdiff_t) && !defined(__DEFINED_ptrdiff_t)
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#define __DEFINED_ptrdiff_t
#endif

#if defined(__NEED_intptr_t) && !defined(__DEFINED_intptr_t)
typedef __INTPTR_TYPE__ intptr_t;
#define __DEFINED_intptr_t
#endif

#if defined(__NEED_uintptr_t) && !defined(__DEFINED_uintptr_t)
typedef __UINTPTR_TYPE__ uintptr_t;
#define __DEFINED_uintptr_t
#endif

#if defined(__NEED_regoff_t) && !defined(__DEFINED_regoff_t)
typedef long regoff_t;
#define __DEFINED_regoff_t
#endif

/* In these two, musl takes a long for as wide as a pointer. */
#ifdef __cplusplus
#if defined(__NEED_pthread_t) && !defined(__DEFINED_pthread_t)
typedef __UINTPTR_TYPE__ pthread_t;
#define __DEFINED_pthread_t
#endif
#endif

#if defined(__NEED_pthread_attr_t) && !defined(__DEFINED_pthread_attr_t)
typedef struct {
	union {
		int __i[sizeof(long) == 8 ? 14 : 9];
		__SIZE_TYPE__ __s[3];
		long __align;
	} __u;
} pthread_attr_t;
#define __DEFINED_pthread_attr_t
#endif

#undef __LONG_MAX
#include_next <bits/alltypes.h>
#undef __LONG_MAX
#define __LONG_MAX __LONG_MAX__
