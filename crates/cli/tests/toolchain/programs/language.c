/* What the compiler and its builtins provide. */

#include "check.h"
#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

static jmp_buf jump;
static int is_constructed;

__attribute__((constructor)) static void construct(void) { is_constructed = 1; }
__attribute__((destructor)) static void destruct(void) { puts("destructor"); }
static void at_exit(void) { puts("atexit"); }

static void descend(int depth)
{
	volatile char frame[100] = {0};
	if (depth) descend(depth - 1 + frame[0]);
	longjmp(jump, 7);
}

static void read_null(void) { exit(*(volatile int *)0); }
static void write_near_null(void) { ((volatile int *)0)[500] = 1; }

static int overflow_from(int depth)
{
	volatile char frame[1000] = { 1 };
	return overflow_from(depth + frame[0]) + frame[depth % 1000];
}
static void overflow(void) { exit(overflow_from(0)); }

/* Reads an argument that may not be there, as wrappers of fcntl do. */
static __attribute__((noinline)) int read_absent(int count, ...)
{
	va_list list;
	va_start(list, count);
	void *volatile argument = va_arg(list, void *);
	va_end(list);
	return count && argument;
}

int main(void)
{
	CHECK(is_constructed);
	atexit(at_exit);
	CHECK(sizeof(long) == sizeof(void *));
	printf("%" PRIdPTR " %zu %zd %td %" PRId64 "\n", (intptr_t)-1, (size_t)2, (ssize_t)-3, (ptrdiff_t)4, INT64_MIN);

	volatile long double third = 1.0L / 3;
	CHECK(third != (double)third);
	printf("%.18Lf %.17Lf %.10Lg\n", third, sqrtl(third * 6), strtold("1e4000", 0));
	volatile double two = 2;
	printf("%a %a %a %g\n", sqrt(two), pow(two, 0.25), floor(-two / 3), cimag((1 + two * I) * (3 + two * I) / (two + I)));
	volatile unsigned __int128 wide = (unsigned __int128)UINT64_MAX * 1000003;
	SHOW(wide / 77777777777 % 1000000007);

	typedef int Lanes __attribute__((vector_size(16)));
	volatile Lanes lanes = { 1, 2, 3, 4 };
	SHOW((lanes * lanes + lanes)[3]);

	volatile int rounds = 0;
	if (setjmp(jump) != 7 || rounds < 100000) {
		rounds++;
		descend(3);
	}
	SHOW(rounds);
	SHOW(read_absent(0));

	CHECK(in_child(read_null) == -SIGSEGV);
	CHECK(in_child(write_near_null) == -SIGSEGV);
	CHECK(in_child(overflow) == -SIGSEGV);
	CHECK(in_child(abort) == -SIGABRT);
	return 3;
}
