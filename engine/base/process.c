#include <dm/io.h>
#include <dm/process.h>

#include <dirent.h>
#include <linux/capability.h>
#include <sys/syscall.h>

/* It lists a process's groups, of which there can be 65,536, before the fields that we want. */
#define LONGEST_STATUS DM_MIB

static const char *field(const char *status, const char *label)
{
	const char *found = strstr(status, label);

	return found ? found + strlen(label) : "";
}

static uint64_t bits(const char *status, const char *label)
{
	return strtoull(field(status, label), NULL, 16);
}

int dm_process_read(pid_t thread, struct dm_process *process)
{
	char usual[8192];
	DM_AUTO_FREE char *larger = NULL;
	char *status = usual;
	DM_AUTO_CLOSE int fd = open(DM_TEXT("/proc/%d/status", thread), O_RDONLY | O_CLOEXEC);
	const char *name;
	ssize_t length;

	*process = (struct dm_process){ .pid = thread, .name = "?" };
	length = fd < 0 ? -1 : read(fd, status, sizeof(usual) - 1);
	if (length == sizeof(usual) - 1) {
		status = larger = malloc(LONGEST_STATUS);
		length = larger ? pread(fd, status, LONGEST_STATUS - 1, 0) : -1;
	}
	if (length < 0)
		return -errno;
	status[length] = '\0';
	name = field(status, "Name:\t");
	snprintf(process->name, sizeof(process->name), "%.*s", (int)strcspn(name, "\n"), name);
	process->pid = (pid_t)strtol(field(status, "\nTgid:"), NULL, 10);
	process->parent = (pid_t)strtol(field(status, "\nPPid:"), NULL, 10);
	process->has_program = strtoull(field(status, "\nVmExe:"), NULL, 10);
	process->is_uninterruptible = *field(status, "\nState:\t") == 'D';
	process->umask = (mode_t)strtoul(field(status, "\nUmask:"), NULL, 8);
	process->capabilities = bits(status, "\nCapEff:");
	process->pending = (bits(status, "\nSigPnd:") | bits(status, "\nShdPnd:")) &
			   ~bits(status, "\nSigBlk:");
	return 0;
}

mode_t dm_process_file_mode(pid_t thread)
{
	struct dm_process process;

	dm_process_read(thread, &process);
	return 0644 & ~process.umask;
}

/* Each line of the map has the first id inside, the first one as we know it, and a count. */
static bool has_in_namespace(pid_t thread, uid_t uid)
{
	FILE *map = fopen(DM_TEXT("/proc/%d/uid_map", thread), "re");
	char line[64];
	bool found = false;

	/* A kernel without user namespaces has no such file. */
	if (!map)
		return errno == ENOENT && access("/proc/self/uid_map", F_OK);
	while (!found && fgets(line, sizeof(line), map)) {
		uint64_t numbers[3];
		char *rest = line;

		for (size_t i = 0; i < DM_COUNT(numbers); i++)
			numbers[i] = strtoull(rest, &rest, 10);
		found = uid >= numbers[1] && uid - numbers[1] < numbers[2];
	}
	fclose(map);
	return found;
}

bool dm_process_overrides_owner(pid_t thread, uid_t owner)
{
	struct dm_process process;

	return !dm_process_read(thread, &process) &&
	       process.capabilities & (1U << CAP_FOWNER | 1U << CAP_CHOWN) &&
	       has_in_namespace(thread, owner);
}

/* FUSE's file handle begins with the halves of the node id, and costs no request. The name is
 * looked at first, so that no other filesystem, which may be stalled, is asked for a handle. */
static bool leads_to(int directory, const char *link, const char *name, uint64_t node_id)
{
	union {
		struct file_handle head;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} handle = { .head.handle_bytes = MAX_HANDLE_SZ };
	const uint32_t halves[] = { (uint32_t)(node_id >> 32), (uint32_t)node_id };
	char path[PATH_MAX] = "";
	int mount;

	return readlinkat(directory, link, path, sizeof(path) - 1) > 0 && strstr(path, name) &&
	       !name_to_handle_at(directory, link, &handle.head, &mount, AT_SYMLINK_FOLLOW) &&
	       handle.head.handle_bytes >= sizeof(halves) &&
	       !memcmp(handle.head.f_handle, halves, sizeof(halves));
}

static bool has_descriptor(pid_t thread, const char *name, uint64_t node_id)
{
	DIR *links = opendir(DM_TEXT("/proc/%d/fd", thread));
	bool found = false;

	if (!links)
		return false;
	for (const struct dirent *link; !found && (link = readdir(links));)
		found = leads_to(dirfd(links), link->d_name, name, node_id);
	closedir(links);
	return found;
}

int dm_process_has_open(pid_t thread, const char *name, uint64_t node_id)
{
	struct dm_process process;
	int result = dm_process_read(thread, &process);

	if (result)
		return result;
	do {
		/* An exec may be waiting for us to answer its close, with a lock that guards /proc.
		 */
		if (process.has_program && has_descriptor(thread, name, node_id))
			return 1;
		thread = process.parent;
	} while (!dm_process_read(thread, &process));
	return 0;
}

int dm_process_take_fd(pid_t thread, int fd)
{
	DM_AUTO_CLOSE int handle = -1;
	struct dm_process process;

	if (dm_process_read(thread, &process))
		return -ESRCH;
	handle = dm_sys(syscall(SYS_pidfd_open, process.pid, 0));
	return handle < 0 ? handle : dm_sys(syscall(SYS_pidfd_getfd, handle, fd, 0));
}
