/* Searching and comparing 16 bytes at a time. A read may go past the end of a string, but never
 * into another page. */

#include <limits.h>
#include <stdint.h>
#include <string.h>

typedef signed char Bytes __attribute__((vector_size(16), aligned(1), may_alias));

#define LOAD(address) (*(const Bytes *)(address))

/* A bit for each byte for which a comparison holds. */
#define BITS(comparison) ((unsigned)__builtin_wasm_bitmask_i8x16(comparison))

/* The offset of the first `byte` in a text, or of its first NUL if `ends_at_nul`. If there is none
 * before `limit`, the result is no less than that. `limit` is not 0. */
static inline size_t find(const void *text, signed char byte, int ends_at_nul, size_t limit)
{
	uintptr_t start = (uintptr_t)text, block = start & -16;
	for (unsigned wanted = -1u << start % 16;; wanted = -1u) {
		Bytes bytes = LOAD(block);
		unsigned found = BITS(ends_at_nul ? bytes == byte | bytes == 0 : bytes == byte) & wanted;
		if (found) return block + __builtin_ctz(found) - start;
		block += 16;
		if (block - start >= limit) return limit;
	}
}
