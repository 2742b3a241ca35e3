#include "mapper.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static int channel = -1;

static int map_and_unmap(const char *path)
{
	DM_AUTO_CLOSE int fd = dm_sys(open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK));
	void *mapping = fd < 0 ? NULL : mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);

	if (fd < 0)
		return fd;
	return mapping == MAP_FAILED ? -errno : dm_sys(munmap(mapping, 1));
}

/* Forked from a process with threads, so it makes system calls and nothing else. */
static _Noreturn void serve(int socket)
{
	char path[PATH_MAX];

	dup2(socket, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);
	setsid();
	prctl(PR_SET_NAME, "devmemfs-mapper");
	while (!chdir("/") && recv(STDIN_FILENO, path, sizeof(path), 0) > 0) {
		int result = map_and_unmap(path);

		send(STDIN_FILENO, &result, sizeof(result), 0);
	}
	_exit(EXIT_SUCCESS);
}

pid_t dm_mapper_start(void)
{
	int ends[2];
	pid_t mapper;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	mapper = dm_sys(fork());
	if (!mapper)
		serve(ends[1]);
	close(ends[1]);
	channel = ends[0];
	return mapper;
}

int dm_mapper_run(const char *path)
{
	int result;

	if (send(channel, path, strlen(path) + 1, 0) < 0 ||
	    TEMP_FAILURE_RETRY(recv(channel, &result, sizeof(result), 0)) != sizeof(result))
		return -ECHILD;
	return result;
}
