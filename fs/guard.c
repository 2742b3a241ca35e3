#include "guard.h"

#include <dm/text.h>

#include <fcntl.h>
#include <linux/mount.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define DEATH_SIGNAL SIGUSR2

/* A mount of our own where we may make one, since containers often lack the usual one. */
static int open_connections(void)
{
	DM_AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "fusectl", FSOPEN_CLOEXEC);

	if (context >= 0 && !syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
	return open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC);
}

/* The descriptor stays with this connection, even once another has its number. */
static int open_abort(const char *mountpoint)
{
	DM_AUTO_CLOSE int connections = open_connections();
	struct statx status;

	/* Nobody is serving the mount yet, so this must ask nothing of it. */
	if (connections < 0 || statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &status))
		return -1;
	return openat(connections, DM_TEXT("%u/abort", status.stx_dev_minor), O_WRONLY | O_CLOEXEC);
}

/* Forked from a process with threads, so it makes system calls and nothing else. */
static _Noreturn void keep_watch(int abort_fd, pid_t daemon)
{
	sigset_t signals;

	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	dup2(abort_fd, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);
	setsid();
	prctl(PR_SET_NAME, "devmemfs-guard");
	/* It comes when the main thread dies, whatever the others do. */
	prctl(PR_SET_PDEATHSIG, DEATH_SIGNAL);
	sigemptyset(&signals);
	sigaddset(&signals, DEATH_SIGNAL);
	if (chdir("/"))
		_exit(EXIT_FAILURE);
	if (getppid() == daemon)
		TEMP_FAILURE_RETRY(sigwaitinfo(&signals, NULL));
	_exit(write(STDIN_FILENO, "1", 1) != 1);
}

pid_t dm_guard_start(const char *mountpoint)
{
	DM_AUTO_CLOSE int abort_fd = open_abort(mountpoint);
	pid_t daemon = getpid();
	pid_t guard = abort_fd < 0 ? -1 : fork();

	if (!guard)
		keep_watch(abort_fd, daemon);
	return guard < 0 ? 0 : guard;
}

void dm_guard_dismiss(pid_t guard)
{
	if (guard && !kill(guard, SIGKILL))
		waitpid(guard, NULL, 0);
}
