/* Each of these becomes one instruction. They are weak because a program may replace any one. */

#include <string.h>

weak void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
	return __builtin_memcpy(to, from, size);
}

weak void *memmove(void *to, const void *from, size_t size)
{
	return __builtin_memmove(to, from, size);
}

weak void *memset(void *to, int byte, size_t size)
{
	return __builtin_memset(to, byte, size);
}
