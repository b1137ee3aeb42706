/* Threads, their variables, and their cancellation. */

#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

static _Thread_local int own = 5;
static _Thread_local _Alignas(64) char zeroed[3000];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t done;
static int total, ends[2];
static atomic_int cleanups, bytes_read;

static void *count(void *unused)
{
	char frame[300000];
	memset(frame, zeroed[2999]++ + (size_t)zeroed % 64, sizeof frame);
	for (int i = 0; i < 20000; i++) {
		pthread_mutex_lock(&mutex);
		total += 1 + *(volatile char *)&frame[i];
		pthread_mutex_unlock(&mutex);
		own++;
	}
	return (void *)(long)own;
}

static void *post(void *unused) { sem_post(&done); return 0; }
static void notify(union sigval value) { total = value.sival_int + own; sem_post(&done); }
static void clean_up(void *lock) { cleanups++; if (lock) pthread_mutex_unlock(lock); }

static void *read_for_ever(void *unused)
{
	char byte;
	pthread_cleanup_push(clean_up, 0);
	for (;;) bytes_read += read(ends[0], &byte, 1);
	pthread_cleanup_pop(0);
}

static void *wait_for_ever(void *unused)
{
	pthread_mutex_lock(&mutex);
	pthread_cleanup_push(clean_up, &mutex);
	for (;;) pthread_cond_wait(&condition, &mutex);
	pthread_cleanup_pop(0);
}

static void *sleep_for_ever(void *unused) { for (;;) sleep(1000); }

static void *spin_for_ever(void *unused)
{
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
	for (;;) __asm__ volatile("" ::: "memory");
}

/* Cancels a thread at some moment: before its call, in it, or as it returns. */
static int is_cancelled(void *(*function)(void *), int round)
{
	pthread_t thread;
	void *result = 0;
	pthread_create(&thread, 0, function, 0);
	if (round % 3) usleep(round % 100);
	if (function == read_for_ever && write(ends[1], "x", 1) != 1) abort();
	pthread_cancel(thread);
	pthread_join(thread, &result);
	return result == PTHREAD_CANCELED;
}

static void *outlive_main(void *main_thread)
{
	CHECK(!pthread_join(*(pthread_t *)main_thread, 0));
	return 0;
}

int main(int argc, char **argv, char **envp)
{
	static pthread_t threads[4], main_thread;
	pthread_attr_t attributes;
	void *result, *stack;
	size_t size;
	CHECK(envp == environ);
	for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], 0, count, 0));
	for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], &result) && result == (void *)20005);
	CHECK(total == 80000 && own == 5);

	CHECK(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, &stack, &size));
	CHECK((size_t)((char *)&size - (char *)stack) < size && size > 4 << 20);

	/* Together their stacks are larger than a guest's memory, so each has to be given back. */
	sem_init(&done, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, 32 << 20);
	int started = 0;
	while (started < 200 && !pthread_create(threads, &attributes, post, 0) && !sem_wait(&done)) started++;
	CHECK(started == 200);

	int cancelled = 0, left = 0;
	char bytes[200];
	CHECK(!pipe(ends));
	for (int round = 0; round < 100; round++) {
		cancelled += is_cancelled(read_for_ever, round) + is_cancelled(wait_for_ever, round);
		cancelled += is_cancelled(sleep_for_ever, round) + is_cancelled(spin_for_ever, round);
	}
	CHECK(cancelled == 400 && cleanups == 200);
#ifdef __wasm__
	/* No byte is lost with a call that is cancelled. Before 2.41, glibc can lose one. */
	close(ends[1]);
	left = read(ends[0], bytes, sizeof bytes);
	if (bytes_read + left != 100) abort();
#endif

	timer_t timer;
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_value.sival_int = 30 };
	event.sigev_notify_function = notify;
	CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
	CHECK(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 1000 }, 0));
	CHECK(!sem_wait(&done) && total == 35);
	CHECK(!setuid(getuid()) && !timer_delete(timer));

	/* glibc's helper for timers never ends, and so would keep the process alive. */
	fflush(stdout);
	pid_t child = fork();
	if (!child) {
		main_thread = pthread_self();
		pthread_create(threads, 0, outlive_main, &main_thread);
		pthread_exit(0);
	}
	CHECK(waitpid(child, &total, 0) == child && !total);
}
