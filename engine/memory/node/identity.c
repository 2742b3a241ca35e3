#include "identity.h"

#include <dm/io.h>

#include <fnmatch.h>
#include <libgen.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define SECTOR 512
#define MOST_UIO_MAPS 5

/* A card's DMA addresses start at 0 among its owner's addresses, and physical ones start here. */
#define PHYSICAL (UINT64_C(1) << 62)

/* Character devices, by the names that their drivers give them. */
static const struct {
	const char *pattern;
	enum dm_devnode_kind kind;
} drivers[] = {
	{ "dax[0-9]*", DM_DEVNODE_DAX },         { "uio[0-9]*", DM_DEVNODE_UIO },
	{ "qdma*-MM-[0-9]*", DM_DEVNODE_QDMA },  { "qdma*-ST-[0-9]*", DM_DEVNODE_QDMA },
	{ "xdma*[0-9]_h2c_*", DM_DEVNODE_XDMA }, { "xdma*[0-9]_c2h_*", DM_DEVNODE_XDMA },
	{ "slash_qdma_ctl*", DM_DEVNODE_SLASH },
};

const char *dm_devnode_kind_name(enum dm_devnode_kind kind)
{
	static const char *const names[] = {
		[DM_DEVNODE_FILE] = "file",   [DM_DEVNODE_BLOCK] = "block",
		[DM_DEVNODE_DAX] = "dax",     [DM_DEVNODE_BAR] = "bar",
		[DM_DEVNODE_UIO] = "uio",     [DM_DEVNODE_QDMA] = "qdma",
		[DM_DEVNODE_XDMA] = "xdma",   [DM_DEVNODE_SLASH] = "slash",
		[DM_DEVNODE_OTHER] = "other",
	};

	return names[kind];
}

static uint64_t attribute(int directory, const char *name)
{
	return dm_read_number(directory, name, "", 0);
}

static uint64_t map_attribute(int directory, unsigned map, const char *name)
{
	return attribute(directory, DM_TEXT("maps/map%u/%s", map, name));
}

/* `resource` has a line for each BAR. */
static uint64_t bar_address(int card, int bar)
{
	DM_AUTO_FREE char *text = dm_read_text(card, "resource");
	char *line = text;

	while (bar--)
		strsep(&line, "\n");
	return line ? strtoull(line, NULL, 0) : 0;
}

/* A UIO map of kernel memory has a virtual address, whose top bits say nothing. */
static uint64_t physical(uint64_t address)
{
	return PHYSICAL + address % (PHYSICAL / 2);
}

/* Sets the name to the last part of the path of `fd`, and returns that path, to be freed. */
static char *take_name(int fd, struct dm_devnode_identity *identity)
{
	char *path = realpath(DM_FD_PATH(fd), NULL);

	snprintf(identity->name, sizeof(identity->name), "%s", path ? strrchr(path, '/') + 1 : "");
	return path;
}

/* The files of sysfs and procfs only look regular. On Linux 6.1, SEEK_DATA calls all of a BAR
 * a hole. */
static void identify_file(int fd, struct dm_devnode_identity *identity)
{
	DM_AUTO_FREE char *path = NULL;
	struct statfs filesystem;

	if (fstatfs(fd, &filesystem) ||
	    (filesystem.f_type != SYSFS_MAGIC && filesystem.f_type != PROC_SUPER_MAGIC))
		return;
	path = take_name(fd, identity);
	identity->kind = DM_DEVNODE_OTHER;
	/* A write-combining mapping is normal memory. */
	identity->needs_aligned_access = fnmatch("resource[0-5]_wc", identity->name, 0) != 0;
	if (!path || fnmatch("resource[0-5]*", identity->name, 0) != 0)
		return;
	identity->kind = DM_DEVNODE_BAR;
	identity->owner_fd = open(dirname(path), DIRECTORY_FLAGS);
	identity->base =
		physical(bar_address(identity->owner_fd, identity->name[strlen("resource")] - '0'));
}

/* An exclusive open fails while a filesystem, swap or a volume manager has the device. It is not
 * kept, because other ranges of the node may be opened too. */
static bool is_in_use(int fd)
{
	DM_AUTO_CLOSE int exclusive = open(DM_FD_PATH(fd), O_RDONLY | O_EXCL | O_CLOEXEC);

	return exclusive < 0 && errno == EBUSY;
}

static int identify_block(int fd, int sysfs, const char *path, struct dm_devnode_identity *identity,
			  struct dm_error *error)
{
	identity->kind = DM_DEVNODE_BLOCK;
	identity->owner_fd =
		openat(sysfs, attribute(sysfs, "partition") ? ".." : ".", DIRECTORY_FLAGS);
	identity->base = attribute(sysfs, "start") * SECTOR;
	if (is_in_use(fd))
		return dm_fail(error, EBUSY, "%s is mounted or otherwise in use", path);
	if (ioctl(fd, BLKGETSIZE64, &identity->size))
		return dm_fail_call(error, -errno, "cannot find the size of %s", path);
	return 0;
}

static int fail_no_map(int sysfs, const char *path, const char *map, unsigned count,
		       struct dm_error *error)
{
	dm_explain(error, "%s has no map '%.64s'%s", path, map,
		   count ? ", only" : ", nor any other");
	for (unsigned i = 0; i < count; i++)
		dm_error_append(error, -EINVAL, "%s %u (%s)", i ? "," : "", i,
				DM_HUMAN(map_attribute(sysfs, i, "size")));
	return -EINVAL;
}

static int choose_map(int sysfs, const char *path, const char *map,
		      struct dm_devnode_identity *identity, struct dm_error *error)
{
	uint64_t number, size;

	while (identity->map_count < MOST_UIO_MAPS &&
	       map_attribute(sysfs, identity->map_count, "size"))
		identity->map_count++;
	if (dm_parse_number(map, 10, MOST_UIO_MAPS, &number, NULL) || number >= identity->map_count)
		return fail_no_map(sysfs, path, map, identity->map_count, error);
	identity->map = (unsigned)number;
	identity->map_offset = map_attribute(sysfs, identity->map, "offset");
	/* The generic drivers count the offset in the size, and round `addr` down to a page. */
	size = map_attribute(sysfs, identity->map, "size");
	identity->size = size - dm_min(size, identity->map_offset);
	identity->base = physical(
		dm_round_down(map_attribute(sysfs, identity->map, "addr"), identity->page) +
		identity->map_offset);
	return 0;
}

static int identify_character(int fd, int sysfs, const char *path, const char *map,
			      struct dm_devnode_identity *identity, struct dm_error *error)
{
	bool is_of_card;

	free(take_name(sysfs >= 0 ? sysfs : fd, identity));
	identity->kind = DM_DEVNODE_OTHER;
	for (size_t i = 0; i < DM_COUNT(drivers); i++)
		if (!fnmatch(drivers[i].pattern, identity->name, 0))
			identity->kind = drivers[i].kind;
	/* Without sysfs, as in some containers, nothing is known of its maps. */
	if (identity->kind == DM_DEVNODE_UIO && sysfs < 0)
		identity->kind = DM_DEVNODE_OTHER;
	/* Nodes of other drivers may share a parent and yet have memory of their own. */
	is_of_card = identity->kind != DM_DEVNODE_OTHER && identity->kind != DM_DEVNODE_DAX;
	identity->owner_fd = openat(sysfs, is_of_card ? "device" : ".", DIRECTORY_FLAGS);
	identity->needs_aligned_access = identity->kind != DM_DEVNODE_DAX;
	identity->size = attribute(sysfs, "size") ?: DM_SIZE_MAX;
	/* Device DAX maps only in its own, larger pages. */
	identity->page = attribute(sysfs, "align") ?: identity->page;
	return identity->kind == DM_DEVNODE_UIO
		       ? choose_map(sysfs, path, map ?: "0", identity, error)
		       : 0;
}

int dm_devnode_identify(int fd, const char *path, const char *map,
			struct dm_devnode_identity *identity, struct dm_error *error)
{
	DM_AUTO_CLOSE int sysfs = -1;
	struct stat status;
	int result = 0;

	*identity = (struct dm_devnode_identity){ .owner_fd = -1,
						  .page = (uint64_t)sysconf(_SC_PAGESIZE) };
	if (fstat(fd, &status))
		return dm_fail_call(error, -errno, "cannot open %s", path);
	if (S_ISREG(status.st_mode)) {
		identity->size = (uint64_t)status.st_size;
		identify_file(fd, identity);
	} else {
		sysfs = open(DM_TEXT("/sys/dev/%s/%u:%u",
				     S_ISBLK(status.st_mode) ? "block" : "char",
				     major(status.st_rdev), minor(status.st_rdev)),
			     DIRECTORY_FLAGS);
		result = S_ISBLK(status.st_mode)
				 ? identify_block(fd, sysfs, path, identity, error)
				 : identify_character(fd, sysfs, path, map, identity, error);
	}
	if (!result && map && identity->kind != DM_DEVNODE_UIO)
		return dm_fail(error, EINVAL, "%s is not a UIO device, so leave out map=", path);
	return result;
}
