#include "simd.h"

void *memchr(const void *bytes, int byte, size_t size)
{
	size_t offset = size ? find(bytes, byte, 0, size) : 0;
	return offset < size ? (char *)bytes + offset : 0;
}
