/* The device: its tmpfs and its capacity. */
#include "ram.h"

#include <dm/huge_pages.h>

#include <inttypes.h>
#include <linux/mount.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

static int configure(int context, unsigned command, const char *key, const char *value)
{
	return dm_sys(syscall(SYS_fsconfig, context, command, key, value, 0));
}

static void mount_tmpfs(struct dm_ram *ram, bool huge)
{
	DM_AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tmpfs", FSOPEN_CLOEXEC);

	if (context < 0)
		return;
	ram->huge = huge && !configure(context, FSCONFIG_SET_STRING, "huge", "within_size");
	if (configure(context, FSCONFIG_SET_STRING, "nr_inodes", "0") ||
	    configure(context, FSCONFIG_SET_STRING, "mode", "0700") ||
	    (ram->memory.numa.is_bound && configure(context, FSCONFIG_SET_STRING, "mpol",
						    DM_TEXT("bind:%u", ram->memory.numa.node))) ||
	    configure(context, FSCONFIG_CMD_CREATE, NULL, NULL))
		return;
	ram->root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
}

int dm_ram_open(const struct dm_memory_config *config, struct dm_memory **memory,
		struct dm_error *error)
{
	DM_AUTO_FREE struct dm_ram *ram = calloc(1, sizeof(*ram));
	int result;

	if (!ram)
		return -ENOMEM;
	ram->memory.total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	result = dm_ram_choose_node(ram, config->numa, error);
	if (result)
		return result;
	ram->huge_page = dm_huge_page_size();
	ram->root = -1;
	pthread_mutex_init(&ram->stock.lock, NULL);
	/* Part of a huge page cannot be relied on to come back when it is evicted. */
	mount_tmpfs(ram, ram->huge_page <= DM_LARGEST_HUGE_PAGE &&
				 config->page_size % ram->huge_page == 0);
	ram->huge &= dm_ram_on_tmpfs(ram);
	ram->memory.is_host = ram->memory.takes_host_ram = true;
	ram->memory.exports = DM_EXPORT_FILE;
	ram->memory.has_host_files = dm_ram_on_tmpfs(ram);
	ram->memory.host_file = ram->huge ? "huge-tmpfs" : dm_ram_on_tmpfs(ram) ? "tmpfs" : "memfd";
	snprintf(ram->memory.model, sizeof(ram->memory.model), "host RAM (%s)",
		 ram->huge              ? "huge-page tmpfs"
		 : dm_ram_on_tmpfs(ram) ? "tmpfs"
					: "memfd");
	*memory = &DM_TAKE(ram)->memory;
	return 0;
}

void dm_ram_close(struct dm_memory *memory)
{
	struct dm_ram *ram = dm_ram_from(memory);

	dm_cleanup_close(&ram->root);
	dm_ram_stock_free(&ram->stock);
	free(ram);
}

int dm_ram_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	struct dm_ram *ram = dm_ram_from(memory);
	DM_AUTO_CLOSE int context = -1;
	int result;

	/* When a node is full, the kernel kills a process sooner than take from another. */
	if (memory->numa.is_bound && capacity > memory->total + memory->overdraft)
		return dm_fail(error, EINVAL, "size is %s, but NUMA node %u has only %s",
			       DM_HUMAN(capacity), memory->numa.node, DM_HUMAN(memory->total));
	if (!dm_ram_on_tmpfs(ram))
		return 0;
	/* A context is spent once a change fails, so each change takes a new one. */
	context = dm_sys(syscall(SYS_fspick, ram->root, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC));
	if (context < 0)
		return dm_ram_failure(error, context, "resize");
	result = configure(context, FSCONFIG_SET_STRING, "size", DM_TEXT("%" PRIu64, capacity))
			 ?: configure(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL);
	return result == -EINVAL ? -EBUSY : dm_ram_failure(error, result, "resize");
}

uint64_t dm_ram_used(struct dm_memory *memory)
{
	struct dm_ram *ram = dm_ram_from(memory);
	struct statfs status;

	if (!dm_ram_on_tmpfs(ram) || fstatfs(ram->root, &status))
		return memory->used;
	return (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
}
