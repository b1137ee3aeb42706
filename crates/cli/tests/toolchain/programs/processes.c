/* Signals, children, and what a program is started with. */

#include "check.h"
#include <fcntl.h>
#include <setjmp.h>
#include <spawn.h>

static sigjmp_buf jump;
static siginfo_t seen;
static volatile sig_atomic_t has_rung;

static void leave(int signal) { siglongjmp(jump, signal); }
static void ring(int signal) { has_rung = 1; }
static void note(int signal, siginfo_t *info, void *context) { seen = *info; }
static void exit_5(void) { _exit(5); }

static void signals(void)
{
	sigset_t mask;
	CHECK(signal(SIGUSR1, SIG_IGN) == SIG_DFL && !raise(SIGUSR1) && signal(SIGUSR1, leave) == SIG_IGN);
	int signal_number = sigsetjmp(jump, 1);
	if (!signal_number) raise(SIGUSR1);
	CHECK(signal_number == SIGUSR1 && !sigprocmask(0, 0, &mask) && !sigismember(&mask, SIGUSR1));

	signal(SIGALRM, ring);
	ualarm(1000, 0);
	while (!has_rung) {}

	struct sigaction action = { .sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART };
	CHECK(!sigaction(SIGRTMAX - 5, &action, 0) && !sigaction(SIGCHLD, &action, 0));
	CHECK(!sigqueue(getpid(), SIGRTMAX - 5, (union sigval){ .sival_ptr = &mask }));
	CHECK(seen.si_pid == getpid() && seen.si_uid == getuid() && seen.si_value.sival_ptr == &mask);
	CHECK(in_child(exit_5) == 5 && seen.si_code == CLD_EXITED && seen.si_status == 5);
	signal(SIGCHLD, SIG_DFL);
}

static void children(char *program)
{
	char line[32], *arguments[] = { "another name", "again", "", 0 }, *variables[] = { "TEXT=a\nb", 0 };
	int status;
	pid_t pid;
	posix_spawn_file_actions_t actions;
	CHECK(WEXITSTATUS(system("exit 4")) == 4);
	FILE *pipe = popen("echo piped", "r");
	CHECK(fgets(line, sizeof line, pipe) && !strcmp(line, "piped\n") && !pclose(pipe));
	CHECK(posix_spawn(&pid, "./missing", 0, 0, arguments, variables) == ENOENT);

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, 1, 7);
	fflush(stdout);
	int failed = posix_spawn(&pid, program, &actions, 0, arguments, variables) || waitpid(pid, &status, 0) != pid;
	CHECK(!failed && WEXITSTATUS(status) == 3);
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "again")) {
		dprintf(7, "[%s] [%s] [%s] %d\n", argv[0], argv[2], environ[0], !environ[1]);
		return argc;
	}
	for (int i = 0; i < argc; i++) printf("[%s]\n", argv[i]);
	printf("[%s]\n", getenv("TEXT"));
	signals();
	children(argv[0]);
}
