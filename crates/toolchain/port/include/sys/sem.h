#include_next <sys/sem.h>

#ifndef __semctl_arguments
/* semctl takes a union, and programs often pass just its int or its pointer. Elsewhere that comes
 * to the same, but Wasm passes a union by reference. So whatever they pass is put in one. */
#ifdef __cplusplus
extern "C++" {
template <class _Type> union __semun { _Type __value; void *__other; };
template <class _Type> __semun<_Type> __in_union(_Type __value) { return { __value }; }
}
#else
#define __in_union(value) __extension__(union { __typeof__((void)0, value) __value; void *__other; }){ value }
#endif
#define __semctl_arguments(command, value, ...) command, __in_union(value)
#define semctl(set, number, ...) semctl(set, number, __semctl_arguments(__VA_ARGS__, 0, 0))
#endif
