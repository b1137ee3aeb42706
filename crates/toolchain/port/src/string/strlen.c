#include "simd.h"

size_t strlen(const char *text)
{
	return find(text, 0, 0, SIZE_MAX);
}
