/* Syscalls, as calls of imports.
 *
 * "syscall_table.h" is generated from Thinwall's table, and has one of these for each row:
 *
 *   SYSCALL(name, (the import's types), (its arguments, from a0 to a5), (a0 to a5, from a va_list))
 *   REFUSED(name, errno)
 *
 * It also defines __call_NAME as the import __import_NAME, unless an adapter is named below. */

#include "port.h"

#define __NR_fadvise __NR_fadvise64
#define IPC_64 0

/* Each argument is passed whole, in 64 bits. A narrower one is extended as an unsigned long. */
typedef long long syscall_arg_t;
#define __scc(x) (sizeof(0 ? 0 : (x)) == 8 ? (long long)(x) : (long long)(unsigned long)(x))
#define __SYSCALL_LL_E(x) (x)
#define __SYSCALL_LL_O(x) (x)

/* With these, musl widens the longs in the structs of these calls by itself. */
#if __SIZEOF_LONG__ == 4
#define SYS_clock_adjtime64 SYS_clock_adjtime
#define SYS_getrusage_time64 SYS_getrusage
#define SYS_ppoll_time64 SYS_ppoll
#define SYS_pselect6_time64 SYS_pselect6
#define SYS_wait4_time64 SYS_wait4
#endif

/* The calls whose arguments differ between musl and the interface: see src/internal/adapters.c. */
#define __call_epoll_ctl __adapt_epoll_ctl
#define __call_epoll_pwait __adapt_epoll_pwait
#define __call_epoll_pwait2 __adapt_epoll_pwait2
#define __call_epoll_wait __adapt_epoll_wait
#define __call_exit __adapt_exit
#define __call_futex __adapt_futex
#define __call_getrlimit __adapt_getrlimit
#define __call_mq_getsetattr __adapt_mq_getsetattr
#define __call_mq_open __adapt_mq_open
#define __call_rt_sigaction __adapt_rt_sigaction
#define __call_set_tid_address __adapt_set_tid_address
#define __call_setrlimit __adapt_setrlimit
#define __call_sysinfo __adapt_sysinfo
#define __call_times __adapt_times

/* Linux reads 8 bytes of a tv_nsec, which may have 4 and then padding. These return the address of
 * a timespec without padding: in a copy of `count`, or in place. */
hidden int __copy_times(int address, int count, long long copy[4]);
hidden int __widen_time(int address);
#define __times_in(address, count) __copy_times(address, count, (long long[4]){0})

#define SYSCALL(name, types, arguments, reads) \
	__import(SYS_##name) long long __import_##name types; \
	long long __call_##name types;
#define REFUSED(name, error)
#include "syscall_table.h"
#undef SYSCALL
#undef REFUSED

/* The number is nearly always a constant, so that a program imports only the calls that it makes. */
static inline __attribute__((always_inline)) long long __syscall6(
	long long number, long long a0, long long a1, long long a2, long long a3, long long a4, long long a5)
{
	switch (number) {
#define SYSCALL(name, types, arguments, reads) case __NR_##name: return __call_##name arguments;
#define REFUSED(name, error) case __NR_##name: return -error;
#include "syscall_table.h"
#undef SYSCALL
#undef REFUSED
	default: return -ENOSYS;
	}
}

#define __INLINE static inline __attribute__((always_inline)) long long
#define __ARG long long
__INLINE __syscall0(__ARG n) { return __syscall6(n, 0, 0, 0, 0, 0, 0); }
__INLINE __syscall1(__ARG n, __ARG a) { return __syscall6(n, a, 0, 0, 0, 0, 0); }
__INLINE __syscall2(__ARG n, __ARG a, __ARG b) { return __syscall6(n, a, b, 0, 0, 0, 0); }
__INLINE __syscall3(__ARG n, __ARG a, __ARG b, __ARG c) { return __syscall6(n, a, b, c, 0, 0, 0); }
__INLINE __syscall4(__ARG n, __ARG a, __ARG b, __ARG c, __ARG d) { return __syscall6(n, a, b, c, d, 0, 0); }
__INLINE __syscall5(__ARG n, __ARG a, __ARG b, __ARG c, __ARG d, __ARG e) { return __syscall6(n, a, b, c, d, e, 0); }

/* A cancellation point: see src/thread/pthread_cancel.c. Without that file, these two are null. */
weak hidden long __enter_cancellation_point(long number);
weak hidden long __leave_cancellation_point(long number, long result);

static inline __attribute__((always_inline)) long __syscall_cp(
	__ARG n, __ARG a, __ARG b, __ARG c, __ARG d, __ARG e, __ARG f)
{
	long result = __enter_cancellation_point ? __enter_cancellation_point(n) : 0;
	if (result) return result;
	result = __syscall6(n, a, b, c, d, e, f);
	return __leave_cancellation_point ? __leave_cancellation_point(n, result) : result;
}
#undef __INLINE
#undef __ARG

/* musl passes the number of a socket call through this function, which has to be inlined too. */
static inline __attribute__((always_inline)) long __alt_socketcall(int, int, int,
	long long, long long, long long, long long, long long, long long);
