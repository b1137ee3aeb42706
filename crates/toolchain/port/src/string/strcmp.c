#include "simd.h"

#define IS_NEAR_END(address) ((uintptr_t)(address) % PAGE_SIZE > PAGE_SIZE - 16)

int strcmp(const char *first, const char *second)
{
	const unsigned char *left = (const void *)first, *right = (const void *)second;
	while (*left && *left == *right) {
		size_t step = 1;
		if (!IS_NEAR_END(left) && !IS_NEAR_END(right))
			step = __builtin_ctz(BITS(LOAD(left) != LOAD(right) | LOAD(left) == 0) | 1 << 16);
		left += step;
		right += step;
	}
	return *left - *right;
}
