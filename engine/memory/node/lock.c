/* Keeps two devices, of one daemon or of two, off the same memory. The locks are OFD locks on byte
 * ranges, so they end with the daemon. */
#include "node.h"

#include <fcntl.h>
#include <inttypes.h>

/* How long a daemon that was just unmounted may take to let go of its range. */
#define PATIENCE_MS 2000
#define RETRY_MS 20
/* Each map of a UIO node has addresses of its own. */
#define MAP_SHIFT 56

static struct flock lock_of(const struct dm_devnode *node, short type, uint64_t base)
{
	return (struct flock){ .l_type = type,
			       .l_start = (off_t)(base + node->range.offset),
			       .l_len = (off_t)dm_max(node->range.length, 1) };
}

/* A node that has no locks is used without. */
static bool lock_node(const struct dm_devnode *node)
{
	struct flock lock = lock_of(node, F_WRLCK, (uint64_t)node->identity.map << MAP_SHIFT);

	return !fcntl(node->fd, F_OFD_SETLK, &lock) || (errno != EAGAIN && errno != EACCES);
}

/* A directory takes only read locks, so this takes one and then looks for any other. Of two that
 * race, at least one sees the other and backs off. */
static bool lock_owner(const struct dm_devnode *node)
{
	const struct dm_devnode_identity *identity = &node->identity;
	struct flock ours = lock_of(node, F_RDLCK, identity->base);
	struct flock other = lock_of(node, F_WRLCK, identity->base);

	if (fcntl(identity->owner_fd, F_OFD_SETLK, &ours) ||
	    fcntl(identity->owner_fd, F_OFD_GETLK, &other) || other.l_type == F_UNLCK)
		return true;
	ours.l_type = F_UNLCK;
	fcntl(identity->owner_fd, F_OFD_SETLK, &ours);
	return false;
}

int dm_devnode_lock(const struct dm_devnode *node, struct dm_error *error)
{
	uint64_t deadline = dm_clock_ms() + PATIENCE_MS;

	for (bool has_node; !(has_node = lock_node(node)) || !lock_owner(node);) {
		if (dm_clock_ms() > deadline)
			return dm_fail(error, EBUSY,
				       "another device already uses part of the %s at address "
				       "0x%" PRIx64 " of %s%s",
				       DM_HUMAN(node->range.length), node->range.offset, node->path,
				       has_node ? ", through another node of the same memory" : "");
		dm_sleep_ms(RETRY_MS);
	}
	return 0;
}
