#include "loops.h"

#include <argz.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <syslog.h>

#define KERNEL_UEVENTS 1
/* A device's dirty pages may take this fraction of the cgroup's limit. */
#define DIRTY_DIVISOR 32

static int open_attribute(const char *device, const char *name, int flags)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", device, name);
	return dm_sys(open(path, flags | O_CLOEXEC));
}

static bool starts_with(const char *device, const char *name, const char *prefix)
{
	DM_AUTO_CLOSE int fd = open_attribute(device, name, O_RDONLY);
	char text[PATH_MAX] = "";

	return read(fd, text, sizeof(text) - 1) > 0 && !strncmp(text, prefix, strlen(prefix));
}

static int set(const char *device, const char *name, uint64_t value)
{
	DM_AUTO_CLOSE int fd = open_attribute(device, name, O_WRONLY);

	if (fd < 0)
		return fd;
	return dprintf(fd, "%llu", (unsigned long long)value) < 0 ? -errno : 0;
}

static bool is_ours(const struct dm_loops *loops, const char *device)
{
	char prefix[PATH_MAX];

	snprintf(prefix, sizeof(prefix), "%s/", loops->engine->mountpoint);
	return starts_with(device, "loop/backing_file", prefix);
}

/* A strict limit that somebody else has set is left alone. */
static void limit(struct dm_loops *loops, const char *device)
{
	uint64_t bytes;
	int result;

	if (!is_ours(loops, device) || starts_with(device, "bdi/strict_limit", "1"))
		return;
	bytes = dm_cgroup_memory_limit(&loops->engine->cgroup) / DIRTY_DIVISOR;
	result = set(device, "bdi/max_bytes", bytes);
	/* That is more than the whole machine may have dirty. */
	if (result == -EINVAL)
		return;
	result = result ?: -argz_add(&loops->limited, &loops->length, device);
	result = result ?: set(device, "bdi/strict_limit", 1);
	if (result)
		dm_log(LOG_WARNING,
		       "cannot limit the dirty pages of %s (%s): a writer to it in this cgroup can "
		       "hang the mount",
		       basename(device), strerror(-result));
}

static void lift(struct dm_loops *loops, char *device)
{
	set(device, "bdi/strict_limit", 0);
	set(device, "bdi/max_ratio", 100);
	argz_delete(&loops->limited, &loops->length, device);
}

struct dm_loops dm_loops_watch(const struct dm_engine *engine)
{
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENTS };
	struct dm_loops loops = { .events = -1, .engine = engine };

	if (!engine->cgroup.is_version_1 || dm_cgroup_memory_limit(&engine->cgroup) == DM_NO_LIMIT)
		return loops;
	loops.events = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
			      NETLINK_KOBJECT_UEVENT);
	if (bind(loops.events, (struct sockaddr *)&address, sizeof(address)))
		dm_log(LOG_WARNING, "cannot watch for loop devices: %s", strerror(errno));
	return loops;
}

void dm_loops_update(struct dm_loops *loops)
{
	glob_t devices = { 0 };

	while (recv(loops->events, NULL, 0, 0) >= 0)
		;
	for (size_t at = 0; at < loops->length;)
		if (is_ours(loops, loops->limited + at))
			at += strlen(loops->limited + at) + 1;
		else
			lift(loops, loops->limited + at);
	glob("/sys/block/loop*", 0, NULL, &devices);
	for (size_t i = 0; i < devices.gl_pathc; i++)
		limit(loops, devices.gl_pathv[i]);
	globfree(&devices);
}

void dm_loops_release(struct dm_loops *loops)
{
	while (loops->length)
		lift(loops, loops->limited);
	dm_cleanup_close(&loops->events);
}
