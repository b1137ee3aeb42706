/* The syscalls whose arguments differ between musl and the interface. They are adapted here, and
 * not in musl's wrappers, so that syscall() gets the same.
 *
 * No adapter has a loop or a memcpy before its import. A signal's handler could run there, between
 * the test of a cancellation point and its call. */

#include <limits.h>
#include <mqueue.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sysinfo.h>
#include <sys/times.h>
#include <time.h>
#include "ksigaction.h"
#include "syscall.h"

#define POINTER(address) ((void *)(uintptr_t)(unsigned)(address))
#define ADDRESS(pointer) ((int)(uintptr_t)(pointer))

__import(__is_readable) int __host_is_readable(unsigned address);

/* Whether an address can be read. Any other is passed on as it is, for Linux to answer with EFAULT.
 * Most structs lie in a frame just above this one, which spares asking the host. */
static int is_readable(unsigned address)
{
	return address - (uintptr_t)__builtin_frame_address(0) < 1024 || address && __host_is_readable(address);
}

int __copy_times(int address, int count, long long copy[4])
{
	if (sizeof(long) == 8 || !is_readable(address)) return address;
	const struct timespec *first = POINTER(address), *last = first + count - 1;
	copy[0] = first->tv_sec;
	copy[1] = first->tv_nsec;
	copy[2] = last->tv_sec;
	copy[3] = last->tv_nsec;
	return ADDRESS(copy);
}

int __widen_time(int address)
{
	long long copy[4];
	if (__copy_times(address, 1, copy) != address) ((long long *)POINTER(address))[1] = copy[1];
	return address;
}

long long __adapt_futex(int word, int operation, int value, int timeout, int other, int bits)
{
	enum { WAIT = 0, LOCK_PI = 6, WAIT_BITSET = 9, WAIT_REQUEUE_PI = 11, LOCK_PI2 = 13, MODIFIERS = 128 | 256 };
	switch (operation & ~MODIFIERS) {
	case WAIT: case LOCK_PI: case WAIT_BITSET: case WAIT_REQUEUE_PI: case LOCK_PI2:
		return __import_futex(word, operation, value, __times_in(timeout, 1), other, bits);
	default:
		return __import_futex(word, operation, value, timeout, other, bits);
	}
}

/* The interface has x86-64's packed epoll_event. C and Rust have an aligned one on Wasm. */
struct __attribute__((packed)) packed_event {
	uint32_t events;
	uint64_t data;
};

long long __adapt_epoll_ctl(int epoll, int operation, int fd, int address)
{
	if (operation == EPOLL_CTL_DEL || !is_readable(address))
		return __import_epoll_ctl(epoll, operation, fd, address);
	const struct epoll_event *event = POINTER(address);
	struct packed_event packed = { event->events, event->data.u64 };
	return __import_epoll_ctl(epoll, operation, fd, ADDRESS(&packed));
}

static long long unpack_events(int address, long long count)
{
	struct epoll_event *events = POINTER(address);
	for (int i = count; i-- > 0;) {
		struct packed_event packed;
		memcpy(&packed, (char *)events + i * sizeof packed, sizeof packed);
		events[i] = (struct epoll_event){ packed.events, { .u64 = packed.data } };
	}
	return count;
}

long long __adapt_epoll_wait(int epoll, int events, int count, int timeout)
{
	return unpack_events(events, __import_epoll_wait(epoll, events, count, timeout));
}

long long __adapt_epoll_pwait(int epoll, int events, int count, int timeout, int mask, int size)
{
	return unpack_events(events, __import_epoll_pwait(epoll, events, count, timeout, mask, size));
}

long long __adapt_epoll_pwait2(int epoll, int events, int count, int timeout, int mask, int size)
{
	return unpack_events(events, __import_epoll_pwait2(epoll, events, count, timeout, mask, size));
}

/* SIG_IGN stays 1, where the linker puts no function. The interface has another value for it. */
#define INTERFACE_SIG_IGN ((void (*)(int))-2)

long long __adapt_rt_sigaction(int signal, int new, int old, int size)
{
	struct k_sigaction copy, *given = POINTER(new), *returned = POINTER(old);
	if (is_readable(new) && given->handler == SIG_IGN) {
		copy = *given;
		copy.handler = INTERFACE_SIG_IGN;
		new = ADDRESS(&copy);
	}
	long long result = __import_rt_sigaction(signal, new, old, size);
	if (!result && returned && returned->handler == INTERFACE_SIG_IGN) returned->handler = SIG_IGN;
	return result;
}

long long __adapt_set_tid_address(int word)
{
	__clear_tid = POINTER(word);
	return __import_set_tid_address(word);
}

long long __adapt_exit(int status)
{
	__exit_thread(status, 0, 0);
}

long long __adapt_times(int address)
{
	if (!is_readable(address)) return __import_times(address);
	long long wide[4], result = __import_times(ADDRESS(wide));
	if (result >= 0) *(struct tms *)POINTER(address) = (struct tms){ wide[0], wide[1], wide[2], wide[3] };
	return result;
}

/* Unlike prlimit64, these two have a pair of unsigned longs. */
long long __adapt_getrlimit(int resource, int address)
{
	if (!is_readable(address)) return __import_getrlimit(resource, address);
	unsigned long *limits = POINTER(address);
	uint64_t wide[2];
	long long result = __import_getrlimit(resource, ADDRESS(wide));
	if (result) return result;
	limits[0] = wide[0] < ULONG_MAX ? wide[0] : ULONG_MAX;
	limits[1] = wide[1] < ULONG_MAX ? wide[1] : ULONG_MAX;
	return 0;
}

long long __adapt_setrlimit(int resource, int address)
{
	if (!is_readable(address)) return __import_setrlimit(resource, address);
	const unsigned long *limits = POINTER(address);
	uint64_t wide[2] = {
		limits[0] < ULONG_MAX ? limits[0] : UINT64_MAX,
		limits[1] < ULONG_MAX ? limits[1] : UINT64_MAX,
	};
	return __import_setrlimit(resource, ADDRESS(wide));
}

long long __adapt_sysinfo(int address)
{
	struct {
		uint64_t uptime, loads[3], ram, free, shared, buffers, swap, free_swap;
		uint16_t processes;
		uint64_t high, free_high;
		uint32_t unit;
	} wide;
	/* musl's struct has room to spare. */
	long long result = __import_sysinfo(address);
	if (result || sizeof(long) == 8) return result;
	memcpy(&wide, POINTER(address), sizeof wide);
	/* As a 32-bit Linux does, count in larger units if the sizes would not fit. */
	int shift = 0;
	while ((wide.ram + wide.swap) >> shift > UINT32_MAX) shift++;
	*(struct sysinfo *)POINTER(address) = (struct sysinfo){
		.uptime = wide.uptime,
		.loads = { wide.loads[0], wide.loads[1], wide.loads[2] },
		.totalram = wide.ram >> shift,
		.freeram = wide.free >> shift,
		.sharedram = wide.shared >> shift,
		.bufferram = wide.buffers >> shift,
		.totalswap = wide.swap >> shift,
		.freeswap = wide.free_swap >> shift,
		.procs = wide.processes,
		.mem_unit = wide.unit << shift,
	};
	return 0;
}

static int widen_queue_attributes(int address, long long wide[8])
{
	if (!is_readable(address)) return address;
	const struct mq_attr *given = POINTER(address);
	wide[0] = given->mq_flags;
	wide[1] = given->mq_maxmsg;
	wide[2] = given->mq_msgsize;
	return ADDRESS(wide);
}

long long __adapt_mq_open(int name, int flags, int mode, int attributes)
{
	return __import_mq_open(name, flags, mode, widen_queue_attributes(attributes, (long long[8]){0}));
}

long long __adapt_mq_getsetattr(int queue, int new, int old)
{
	long long given[8] = {0}, wide[8];
	int is_wanted = is_readable(old);
	long long result =
		__import_mq_getsetattr(queue, widen_queue_attributes(new, given), is_wanted ? ADDRESS(wide) : old);
	if (!result && is_wanted) *(struct mq_attr *)POINTER(old) = (struct mq_attr){ wide[0], wide[1], wide[2], wide[3] };
	return result;
}
