#include "simd.h"

char *__strchrnul(const char *text, int byte)
{
	return (char *)text + find(text, byte, 1, SIZE_MAX);
}

weak_alias(__strchrnul, strchrnul);
