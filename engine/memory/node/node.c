#include "node.h"

#include <dm/io.h>

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

/* How long a daemon that was just unmounted may take to let go of its range. */
#define LOCK_PATIENCE_MS 2000
#define LOCK_RETRY_MS 20
#define ZERO_STEP DM_MIB

uint64_t dm_devnode_attribute(const struct dm_devnode *node, const char *name)
{
	DM_AUTO_CLOSE int fd = -1;
	char path[128], text[32] = "";
	struct stat status;
	uint64_t value;

	if (fstat(node->fd, &status) || !S_ISCHR(status.st_mode))
		return 0;
	snprintf(path, sizeof(path), "/sys/dev/char/%u:%u/%s", major(status.st_rdev),
		 minor(status.st_rdev), name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		return 0;
	return dm_parse_size(dm_trim(text), &value, NULL) ? 0 : value;
}

/* An exclusive open fails while a filesystem, swap or a volume manager has the device. It is not
 * kept, because other ranges of the node may be opened too. */
static bool is_claimed(const struct dm_devnode *node)
{
	DM_AUTO_CLOSE int fd = open(DM_FD_PATH(node->fd), O_RDONLY | O_EXCL | O_CLOEXEC);

	return fd < 0 && errno == EBUSY;
}

/* Opens the node and finds its size, which is DM_SIZE_MAX if it does not tell. */
static int open_node(struct dm_devnode *node, uint64_t *size, struct dm_error *error)
{
	struct stat status;

	if (stat(node->path, &status))
		return dm_fail_call(error, -errno, "cannot open %s", node->path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode) && !S_ISCHR(status.st_mode))
		return dm_fail(error, EINVAL, "%s is neither a device node nor a file", node->path);
	node->fd = open(node->path, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (node->fd < 0)
		return dm_fail_call(error, -errno, "cannot open %s", node->path);
	node->is_file = S_ISREG(status.st_mode);
	*size = (uint64_t)status.st_size;
	/* The first is device DAX, the second UIO. */
	if (S_ISCHR(status.st_mode))
		*size = dm_devnode_attribute(node, "size")
				?: dm_devnode_attribute(node, "maps/map0/size") ?: DM_SIZE_MAX;
	if (!S_ISBLK(status.st_mode))
		return 0;
	if (is_claimed(node))
		return dm_fail(error, EBUSY, "%s is mounted or otherwise in use", node->path);
	if (ioctl(node->fd, BLKGETSIZE64, size))
		return dm_fail_call(error, -errno, "cannot find the size of %s", node->path);
	return 0;
}

static int choose_range(struct dm_devnode *node, const struct dm_memory_config *config,
			uint64_t size, struct dm_error *error)
{
	uint64_t room = size - dm_min(size, config->address);
	uint64_t length = dm_amount_of(config->size, room);

	if (config->address % DM_POOL_BLOCK)
		return dm_fail(error, EINVAL, "address 0x%" PRIx64 " is not a multiple of %s",
			       config->address, DM_HUMAN(DM_POOL_BLOCK));
	if (size == DM_SIZE_MAX && config->size.unit != DM_BYTES)
		return dm_fail(error, EINVAL, "%s does not tell its size, so give size= in bytes",
			       node->path);
	if (!room || length > room)
		return dm_fail(error, EINVAL,
			       "%s has %s from address 0x%" PRIx64 ", which is too little%s%s",
			       node->path, DM_HUMAN(room), config->address,
			       room ? " for size " : "", room ? DM_HUMAN(length) : "");
	node->range = (struct dm_range){ config->address, dm_round_down(length, DM_POOL_BLOCK) };
	node->pool.memory.total = size == DM_SIZE_MAX ? length : room;
	return 0;
}

static int lock_range(const struct dm_devnode *node, struct dm_error *error)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_start = (off_t)node->range.offset,
			      .l_len = (off_t)dm_max(node->range.length, 1) };
	uint64_t deadline = dm_clock_ms() + LOCK_PATIENCE_MS;

	/* A node that has no locks is used without. */
	while (fcntl(node->fd, F_OFD_SETLK, &lock) && (errno == EAGAIN || errno == EACCES)) {
		if (dm_clock_ms() > deadline)
			return dm_fail(error, EBUSY,
				       "another device already uses part of the %s at address "
				       "0x%" PRIx64 " of %s",
				       DM_HUMAN(node->range.length), node->range.offset,
				       node->path);
		dm_sleep_ms(LOCK_RETRY_MS);
	}
	return 0;
}

int dm_devnode_open(const struct dm_memory_config *config, const struct dm_driver *driver,
		    struct dm_memory **memory, struct dm_error *error)
{
	struct dm_devnode *node;
	uint64_t size = 0;
	int result;

	if (!config->path || !*config->path)
		return dm_fail(error, EINVAL,
			       "give path=, the node whose contents may be overwritten");
	node = calloc(1, sizeof(*node));
	if (!node)
		return -ENOMEM;
	dm_pool_init(&node->pool, driver, DM_POOL_BLOCK, config);
	pthread_mutex_init(&node->lock, NULL);
	node->fd = -1;
	node->path = strdup(config->path);
	result = node->path ? open_node(node, &size, error) : -ENOMEM;
	result = result ?: choose_range(node, config, size, error);
	result = result ?: lock_range(node, error);
	result = result ?: dm_free_list_give(&node->unused, node->range);
	if (result) {
		dm_devnode_close(&node->pool.memory);
		return result;
	}
	snprintf(node->pool.memory.model, sizeof(node->pool.memory.model), "%s", node->path);
	*memory = &node->pool.memory;
	return 0;
}

void dm_devnode_close(struct dm_memory *memory)
{
	struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));

	dm_pool_destroy(&node->pool);
	dm_free_list_clear(&node->unused);
	pthread_mutex_destroy(&node->lock);
	dm_cleanup_close(&node->fd);
	free(node->path);
	free(node);
}

int dm_devnode_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));

	if (capacity > node->range.length)
		return dm_fail(error, EINVAL, "size is %s, but only %s of %s was given at mounting",
			       DM_HUMAN(capacity), DM_HUMAN(node->range.length), node->path);
	return 0;
}

int dm_devnode_read_at(struct dm_memory *memory, struct dm_range range, void *data,
		       struct dm_error *error)
{
	struct dm_pool *pool = dm_pool_from(memory);

	return pool->driver->read(pool, (struct dm_spot){ NULL, range.offset }, range.length, data,
				  error);
}

int dm_devnode_write_at(struct dm_memory *memory, struct dm_range range, const void *data,
			struct dm_error *error)
{
	struct dm_pool *pool = dm_pool_from(memory);

	return pool->driver->write(pool, (struct dm_spot){ NULL, range.offset }, range.length, data,
				   error);
}

/* The first stretch of `range` that may not be zeros. A sparse file's holes are left as they are.
 */
static struct dm_range first_data(const struct dm_devnode *node, struct dm_range range)
{
	off_t data, hole;

	if (!node->is_file)
		return range;
	data = lseek(node->fd, (off_t)range.offset, SEEK_DATA);
	if (data < 0)
		return errno == ENXIO ? dm_span(0, 0) : range;
	hole = lseek(node->fd, data, SEEK_HOLE);
	return dm_overlap(range,
			  dm_span((uint64_t)data, hole > data ? (uint64_t)hole : DM_SIZE_MAX));
}

int dm_devnode_zero_at(struct dm_memory *memory, struct dm_range range, struct dm_error *error)
{
	const struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));
	DM_AUTO_FREE void *zeros = calloc(1, dm_min(range.length, ZERO_STEP));

	if (!zeros)
		return -ENOMEM;
	for (struct dm_range data; range.length && (data = first_data(node, range)).length;
	     range = dm_span(dm_end(data), dm_end(range))) {
		DM_FOR_PIECES(piece, data, ZERO_STEP) {
			int result = dm_devnode_write_at(memory, piece, zeros, error);

			if (result)
				return result;
		}
	}
	return 0;
}

int dm_devnode_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
			struct dm_error *error)
{
	struct dm_devnode *node = dm_devnode_from(pool);

	DM_LOCK(&node->lock);
	spot->allocation = NULL;
	return dm_free_list_take(&node->unused, length, &spot->offset);
}

void dm_devnode_free(struct dm_pool *pool, struct dm_spot spot, uint64_t length)
{
	struct dm_devnode *node = dm_devnode_from(pool);

	DM_LOCK(&node->lock);
	/* With no host memory to note it in, the range stays in use. */
	dm_free_list_give(&node->unused, (struct dm_range){ spot.offset, length });
}
