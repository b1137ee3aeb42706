/* Has to agree with Rust on the size of a long. */

#include <stdio.h>

long sum(long first, const char *text)
{
	struct { size_t size; int after; } second = { 0, 1 };
	sscanf(text, "%zu", &second.size);
	return first + second.size + second.after;
}
