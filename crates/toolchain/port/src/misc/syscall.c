/* Variable arguments lie in memory at their own sizes, so each has to be read at the right one. */

#define _BSD_SOURCE
#include <stdarg.h>
#include <unistd.h>
#include "syscall.h"

long (syscall)(long number, ...)
{
	long long a0 = 0, a1 = 0, a2 = 0, a3 = 0, a4 = 0, a5 = 0;
	va_list list;
	va_start(list, number);
	switch (number) {
#define SYSCALL(name, types, arguments, reads) case __NR_##name: reads; break;
#define REFUSED(name, error)
#include "syscall_table.h"
	}
	va_end(list);
	return __syscall_ret(__syscall(number, a0, a1, a2, a3, a4, a5));
}
