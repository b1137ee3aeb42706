/* musl stores a long for %z and %t. If that has 8 bytes, it gets the format without these letters. */

#include <stdio.h>
#include <string.h>

#if __SIZEOF_LONG__ == 8
static int scan(FILE *restrict, const char *restrict, va_list);

int vfscanf(FILE *restrict file, const char *restrict format, va_list list)
{
	char copy[strlen(format) + 1], *next = copy;
	while (*format) {
		if ((*next++ = *format++) != '%') continue;
		while (*format && strchr("0123456789$*m", *format)) *next++ = *format++;
		if (*format == 'z' || *format == 't') format++;
		if (*format == '[') {
			/* A set may have a ] as its first member, and a % anywhere. */
			size_t length = format[1] == '^' ? 2 : 1;
			if (format[length]) length += 1 + strcspn(format + length + 1, "]");
			memcpy(next, format, length);
			next += length;
			format += length;
		}
		if (*format) *next++ = *format++;
	}
	*next = 0;
	return scan(file, copy, list);
}

#define vfscanf scan
#endif

#include "src/stdio/vfscanf.c"
