/* What the compiler, its builtins and the string functions provide. */

#include "check.h"
#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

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

static int sign(int number) { return (number > 0) - (number < 0); }

/* Digests the answers for strings of many lengths and alignments, at both ends of a lone page. */
static unsigned digest_strings(void)
{
	char *page = (char *)mmap(0, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
	unsigned digest = mprotect(page, 4096, PROT_READ | PROT_WRITE);
	for (int length = 0; length < 50; length++) for (int offset = 0; offset < 17; offset++) for (int at = 0; at <= length; at++) {
		char *volatile low = page + offset, *volatile high = page + 4095 - length;
		memset(page, 0xe9, 4096);
		for (int i = 0; i <= length; i++) low[i] = high[i] = i < length ? 'a' + i % 7 : 0;
		if (at < length) high[at] = 0xe9;
		char *found = memchr(high, 0xe9, length), *absent = memchr(low, 0xe9, length);
		int answers[] = {
			strlen(low), strlen(high), strchrnul(high, 0xe9) - high, strchrnul(low, 0xe9) - low,
			found ? found - high : -1, !absent, strnlen(page + 4096 - at, at),
			sign(strcmp(low, high)), sign(strcmp(high, low)), sign(memcmp(low, high, length)),
		};
		for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) digest = digest * 31 + answers[i];
	}
	return digest;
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
	SHOW(digest_strings());

	/* No mapping takes the place of the null pages. */
	for (int i = 0; i < 100; i++) if ((uintptr_t)mmap(0, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) < 65536) abort();
	CHECK(in_child(read_null) == -SIGSEGV);
	CHECK(in_child(write_near_null) == -SIGSEGV);
	CHECK(in_child(overflow) == -SIGSEGV);
	CHECK(in_child(abort) == -SIGABRT);
	return 3;
}
