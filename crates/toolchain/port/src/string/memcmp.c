#include "simd.h"

int memcmp(const void *first, const void *second, size_t size)
{
	const unsigned char *left = first, *right = second;
	for (; size >= 16; size -= 16, left += 16, right += 16) {
		unsigned differing = BITS(LOAD(left) != LOAD(right));
		if (differing) return left[__builtin_ctz(differing)] - right[__builtin_ctz(differing)];
	}
	for (; size; size--, left++, right++)
		if (*left != *right) return *left - *right;
	return 0;
}
