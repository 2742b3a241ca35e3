/* Keeping a device on one NUMA node. The tmpfs does that by a mount option; memfds and anonymous
 * pages are bound here. */
#include "ram.h"

#include <dm/io.h>

#include <linux/mempolicy.h>
#include <sys/syscall.h>

/* A file keeps a record of each range that was bound, so the ranges are few and large. */
#define BOUND_AT_ONCE (256 * DM_MIB)

int dm_ram_bind(const struct dm_ram *ram, void *address, uint64_t length)
{
	unsigned long nodes[DM_MOST_NUMA_NODES / LONG_BIT] = { 0 };
	unsigned node = ram->memory.numa.node;

	if (!ram->memory.numa.is_bound)
		return 0;
	nodes[node / LONG_BIT] = 1UL << node % LONG_BIT;
	return dm_sys(
		syscall(SYS_mbind, address, length, MPOL_BIND, nodes, DM_MOST_NUMA_NODES + 1, 0));
}

static int bind_mapping(const struct dm_ram *ram, int fd, struct dm_range range)
{
	void *address =
		mmap(NULL, range.length, PROT_NONE,
		     fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, (off_t)range.offset);
	int result;

	if (address == MAP_FAILED)
		return -errno;
	result = dm_ram_bind(ram, address, range.length);
	munmap(address, range.length);
	return result;
}

int dm_ram_bind_file(const struct dm_ram *ram, int fd, struct dm_range range)
{
	if (!ram->memory.numa.is_bound || dm_ram_on_tmpfs(ram))
		return 0;
	/* The policy of a shared mapping is its file's, and outlasts it. */
	return bind_mapping(ram, fd, dm_widen(range, BOUND_AT_ONCE));
}

int dm_ram_choose_node(struct dm_ram *ram, struct dm_numa numa, struct dm_error *error)
{
	int result;

	if (!numa.is_bound)
		return 0;
	ram->memory.numa = numa;
	ram->memory.total =
		dm_read_number(AT_FDCWD,
			       DM_TEXT("/sys/devices/system/node/node%u/meminfo", numa.node),
			       "MemTotal:", 0) *
		DM_KIB;
	if (!ram->memory.total)
		return dm_fail(error, ENODEV,
			       "there is no NUMA node %u with memory; see "
			       "/sys/devices/system/node/has_memory",
			       numa.node);
	result = bind_mapping(ram, -1, dm_span(0, DM_RAM_PAGE));
	if (result == -EINVAL)
		return dm_fail(error, EINVAL, "the daemon's cpuset does not have NUMA node %u",
			       numa.node);
	return result ? dm_fail_call(error, result, "cannot bind memory to NUMA node %u", numa.node)
		      : 0;
}
