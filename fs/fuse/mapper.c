#include "mapper.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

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

void dm_mapper_start(struct dm_mapper *mapper)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return;
	mapper->pid = fork();
	if (!mapper->pid)
		serve(ends[1]);
	close(ends[1]);
	mapper->channel = ends[0];
}

int dm_mapper_run(struct dm_mapper *mapper, const char *path)
{
	int result;

	if (mapper->pid <= 0 || send(mapper->channel, path, strlen(path) + 1, MSG_NOSIGNAL) < 0 ||
	    TEMP_FAILURE_RETRY(recv(mapper->channel, &result, sizeof(result), 0)) != sizeof(result))
		return -ECHILD;
	return result;
}
