/* The structs and results that hold a long, which has 8 bytes in Linux and 4 here. */

#include "check.h"
#include <fcntl.h>
#include <linux/futex.h>
#include <mqueue.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/uio.h>
#include <time.h>

/* Fills any padding with ones. */
static struct timespec *dirty(struct timespec *time, time_t seconds, long nanoseconds)
{
	memset(time, -1, sizeof *time);
	*(volatile time_t *)&time->tv_sec = seconds;
	*(volatile long *)&time->tv_nsec = nanoseconds;
	return time;
}

static void files(void)
{
	const off_t far = (5LL << 30) + 0x80000001;
	char text[4] = {0};
	struct timespec times[2];
	struct stat status;
	struct statvfs system;
	int fd = open("sparse", O_RDWR | O_CREAT, 0600);
	CHECK(lseek(fd, far, SEEK_SET) == far);
	CHECK(pwritev(fd, &(struct iovec){ "abc", 3 }, 1, far) == 3);
	CHECK(preadv(fd, &(struct iovec){ text, 2 }, 1, far + 1) == 2 && !strcmp(text, "bc"));
	CHECK(syscall(SYS_pread64, fd, text, 1, far) == 1 && text[0] == 'a');
	CHECK(*(char *)mmap(0, 1, PROT_READ, MAP_SHARED, fd, far - 1) == 0);
	dirty(times, 1, 2), dirty(times + 1, 1LL << 32, 999999999);
	CHECK(!futimens(fd, times) && !fstat(fd, &status));
	SHOW(status.st_size);
	SHOW(status.st_atim.tv_nsec);
	SHOW(status.st_mtim.tv_sec);
	CHECK(!fstatvfs(fd, &system));
	SHOW(system.f_bsize + system.f_namemax);
	CHECK((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR);
}

static void times_and_usage(void)
{
	struct timespec time;
	struct itimerspec timer;
	struct itimerval interval = { { 7, 5 }, { 100, 0 } };
	struct rusage usage;
	struct tms ticks;
	struct sysinfo machine;
	struct rlimit limit;
	int word = 0, fd = timerfd_create(CLOCK_MONOTONIC, 0);
	CHECK(!nanosleep(dirty(&time, 0, 1000), 0));
	SHOW(nanosleep(dirty(&time, 0, -1), 0));
	CHECK(!ppoll(0, 0, dirty(&time, 0, 1000), 0));
	CHECK(!select(0, 0, 0, 0, &(struct timeval){ 0, 10 }));
	CHECK(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, dirty(&time, 0, 1000)) == -1 && errno == ETIMEDOUT);
	dirty(&timer.it_interval, 3, 4), dirty(&timer.it_value, 100, 0);
	CHECK(!timerfd_settime(fd, 0, &timer, 0) && !timerfd_gettime(fd, &timer) && timer.it_interval.tv_nsec == 4);
	CHECK(!setitimer(ITIMER_REAL, &interval, 0) && !getitimer(ITIMER_REAL, &interval));
	SHOW(interval.it_interval.tv_sec * 10 + interval.it_interval.tv_usec);
	while (clock() < CLOCKS_PER_SEC / 20) {}
	CHECK(times(&ticks) != -1 && ticks.tms_utime + ticks.tms_stime >= 3 && !ticks.tms_cstime);
	CHECK(!getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss > 100 && usage.ru_minflt > 10 && !usage.ru_ixrss);
	CHECK(!sysinfo(&machine) && machine.procs > 0);
	SHOW((long long)machine.totalram * machine.mem_unit);
	CHECK(!getrlimit(RLIMIT_FSIZE, &limit));
	SHOW(limit.rlim_max == RLIM_INFINITY);
}

static void sockets(void)
{
	int pair[2], on = 1, kinds = 0, epoll = epoll_create1(0);
	union { struct cmsghdr header; char bytes[100]; } control;
	struct msghdr message;
	struct epoll_event events[3];
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	CHECK(!setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &on, sizeof on));
	CHECK(!setsockopt(pair[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 5, 0 }, sizeof(struct timeval)));
	memset(&control, -1, sizeof control);
	memset(&message, -1, sizeof message);
	message.msg_name = 0, message.msg_namelen = 0;
	message.msg_iov = &(struct iovec){ &on, 1 }, message.msg_iovlen = 1;
	message.msg_control = &control, message.msg_controllen = CMSG_SPACE(sizeof(int));
	control.header.cmsg_len = CMSG_LEN(sizeof(int));
	control.header.cmsg_level = SOL_SOCKET, control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), &epoll, sizeof epoll);
	CHECK(sendmsg(pair[0], &message, 0) == 1);
	message.msg_controllen = sizeof control;
	CHECK(recvmsg(pair[1], &message, 0) == 1);
	for (struct cmsghdr *it = CMSG_FIRSTHDR(&message); it; it = CMSG_NXTHDR(&message, it))
		kinds = kinds * 10 + it->cmsg_type;
	CHECK(kinds == SCM_CREDENTIALS * 10 + SCM_RIGHTS);

	for (int i = 0; i < 2; i++)
		CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, pair[i], &(struct epoll_event){ EPOLLOUT, { .u64 = -2 - i } }));
	CHECK(epoll_wait(epoll, events, 3, 0) == 2 && events[1].events == EPOLLOUT);
	CHECK(events[0].data.u64 + events[1].data.u64 == -5);
}

static void ipc(void)
{
	struct { long type; char text[4]; } sent = { 9, "abc" }, received = {0};
	struct msqid_ds queue_status;
	struct semid_ds set_status;
	struct shmid_ds segment_status;
	int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 3, 0600), segment = shmget(IPC_PRIVATE, 5000, 0600);
	int results = msgsnd(queue, &sent, 4, 0) | msgctl(queue, IPC_STAT, &queue_status)
		| semctl(set, 0, IPC_STAT, &set_status) | shmctl(segment, IPC_STAT, &segment_status);
	ssize_t length = msgrcv(queue, &received, 4, -10, IPC_NOWAIT);
	results |= msgctl(queue, IPC_RMID, 0) | semctl(set, 0, IPC_RMID) | shmctl(segment, IPC_RMID, 0);
	CHECK(!results && length == 4 && received.type == 9 && !strcmp(received.text, "abc"));
	CHECK(queue_status.msg_qnum == 1 && queue_status.msg_lspid == getpid());
	CHECK(set_status.sem_nsems == 3 && segment_status.shm_segsz == 5000 && segment_status.shm_cpid == getpid());

	char name[32];
	struct mq_attr attributes = { .mq_maxmsg = 2, .mq_msgsize = 24 };
	sprintf(name, "/structs-%d", getpid());
	mqd_t posix = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &attributes);
	CHECK(!mq_unlink(name) && !mq_send(posix, "x", 1, 0) && !mq_getattr(posix, &attributes));
	CHECK(attributes.mq_maxmsg == 2 && attributes.mq_msgsize == 24 && attributes.mq_curmsgs == 1);
}

int main(int argc, char **argv)
{
	files();
	times_and_usage();
	sockets();
	ipc();
}
