/* A System V message starts with a long, and Linux's has 8 bytes. So each message is copied. */

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include "syscall.h"

struct message {
	long type;
	char text[];
};

struct wide_message {
	long long type;
	char text[];
};

static struct wide_message *allocate(size_t length)
{
	if (length <= PTRDIFF_MAX) return malloc(sizeof(struct wide_message) + length);
	errno = EINVAL;
	return 0;
}

int msgsnd(int queue, const void *buffer, size_t length, int flags)
{
	const struct message *message = buffer;
	struct wide_message *wide = allocate(length);
	int result;
	if (!wide) return -1;
	wide->type = message->type;
	memcpy(wide->text, message->text, length);
	pthread_cleanup_push(free, wide);
	result = syscall_cp(SYS_msgsnd, queue, wide, length, flags);
	pthread_cleanup_pop(1);
	return result;
}

ssize_t msgrcv(int queue, void *buffer, size_t capacity, long type, int flags)
{
	struct message *message = buffer;
	struct wide_message *wide = allocate(capacity);
	ssize_t length;
	if (!wide) return -1;
	pthread_cleanup_push(free, wide);
	length = syscall_cp(SYS_msgrcv, queue, wide, capacity, (long long)type, flags);
	if (length >= 0) {
		message->type = wide->type;
		memcpy(message->text, wide->text, length);
	}
	pthread_cleanup_pop(1);
	return length;
}
