/* Deferred cancellation.
 *
 * musl's handler would find by the program counter that a call has not yet had its effect. Here the
 * host knows. It runs the handler, and before it makes such a call again it asks the export below.
 * A signal that arrives between the test of a cancellation point and its call leads there too, so
 * a request is never missed, and a call's result never lost. */

#include "src/thread/pthread_cancel.c"

/* The context's program counter is never between these. */
const char __cp_begin[1], __cp_end[1], __cp_cancel[1];

/* How many calls this thread is in, which a handler can make more than one. */
static _Thread_local int open_points;

static int is_requested(void)
{
	pthread_t self = __pthread_self();
	return self->cancel && self->canceldisable != PTHREAD_CANCEL_DISABLE;
}

/* A close can be cancelled only before it starts, and must not be given up. */
long __enter_cancellation_point(long number)
{
	if (number == SYS_close) {
		__testcancel();
		return 0;
	}
	if (is_requested()) return __cancel();
	open_points++;
	return 0;
}

long __leave_cancellation_point(long number, long result)
{
	if (number == SYS_close) return result;
	open_points--;
	return result == -EINTR && is_requested() ? __cancel() : result;
}

__attribute__((export_name("__syscall_is_cancelled"))) int __syscall_is_cancelled(void)
{
	return open_points && is_requested();
}
