#include "loops.h"

#include <dm/io.h>

#include <argz.h>
#include <glob.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <syslog.h>

#define KERNEL_UEVENTS 1
/* A device's dirty pages may take this fraction of the cgroup's limit. */
#define DIRTY_DIVISOR 32

static int set(const char *device, const char *name, uint64_t value)
{
	return dm_write_number(DM_TEXT("%s/%s", device, name), value);
}

static bool is_ours(const struct dm_loops *loops, const char *device)
{
	DM_AUTO_FREE char *file = dm_read_text(AT_FDCWD, DM_TEXT("%s/loop/backing_file", device));
	const char *point = loops->engine->mountpoint;

	return file && !strncmp(file, point, strlen(point)) && file[strlen(point)] == '/';
}

/* A strict limit that somebody else has set is left alone. */
static void limit(struct dm_loops *loops, const char *device)
{
	uint64_t bytes;
	int result;

	if (!is_ours(loops, device) ||
	    dm_read_number(AT_FDCWD, DM_TEXT("%s/bdi/strict_limit", device), "", 0))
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
