/* A space's file: when it has one, and moving between that and anonymous pages. */
#include "ram.h"

#include <dm/descriptors.h>
#include <dm/io.h>

#define NAME_OF(serial) DM_TEXT("%ju", (uintmax_t)(serial))
#define EVERYTHING ((struct dm_range){ 0, DM_SIZE_MAX + 1 })

static int fill_file(struct dm_ram_space *space, int fd)
{
	int result = space->size ? dm_sys(ftruncate(fd, (off_t)space->size)) : 0;
	uint64_t page;

	for (uint64_t i = 0; !result && (page = dm_radix_next(&space->anon, &i)); i++) {
		struct dm_range whole = { i * DM_RAM_PAGE, DM_RAM_PAGE };
		struct dm_range part = dm_clip(whole, space->size);

		result = dm_ram_bind_file(dm_ram_of(space), fd, whole);
		if (!result)
			result = part.length ? dm_write_at(fd, part, dm_radix_pointer(page))
					     : dm_sys(TEMP_FAILURE_RETRY(
						       fallocate(fd, FALLOC_FL_KEEP_SIZE,
								 (off_t)whole.offset, 1)));
		result = result ?: dm_bits_set(&space->present, dm_ram_pages(whole));
	}
	return result;
}

static int new_memfd(enum dm_descriptor_need need)
{
	DM_AUTO_CLOSE int first = -1;
	int fd;

	if (!dm_descriptors_claim(DM_FOR_MEMFDS, need))
		return -EMFILE;
	/* A memfd's first descriptor is not counted as an open, which would fool a lease. */
	first = dm_sys(memfd_create("devmemfs", MFD_CLOEXEC));
	fd = first < 0 ? first : dm_sys(open(DM_FD_PATH(first), O_RDWR | O_CLOEXEC));
	if (fd < 0)
		dm_descriptors_return(DM_FOR_MEMFDS);
	return fd;
}

static int open_named(struct dm_ram *ram, uint64_t serial)
{
	return dm_sys(
		openat(ram->root, NAME_OF(serial), O_RDWR | O_CREAT | O_NOATIME | O_CLOEXEC, 0600));
}

static int make_file(struct dm_ram_space *space, enum dm_descriptor_need need)
{
	struct dm_ram *ram = dm_ram_of(space);
	uint64_t serial = ++ram->serial;
	int result = dm_ram_on_tmpfs(ram) ? open_named(ram, serial) : new_memfd(need);

	if (result < 0)
		return result;
	space->serial = serial;
	space->fd = result;
	result = fill_file(space, space->fd);
	if (result) {
		dm_ram_remove_file(space);
		return result;
	}
	dm_ram_anon_release(space, EVERYTHING);
	dm_ram_recharge(space);
	return space->fd;
}

int dm_ram_open_file(struct dm_ram_space *space)
{
	int fd;

	if (space->fd >= 0)
		return space->fd;
	if (!space->serial) {
		fd = make_file(space, DM_FD_REQUIRED);
		space->temporary = fd >= 0;
		return fd;
	}
	fd = open_named(dm_ram_of(space), space->serial);
	if (fd >= 0)
		space->fd = fd;
	return fd;
}

void dm_ram_consider_file(struct dm_ram_space *space, uint64_t end)
{
	/* One that was left out for want of descriptors is not worth a long copy later. */
	if (!space->serial && dm_max(space->size, end) >= DM_RAM_WORTH_MAPPING &&
	    space->anon_count * DM_RAM_PAGE <= DM_RAM_WORTH_MAPPING)
		make_file(space, DM_FD_PREFERRED);
}

void dm_ram_remove_file(struct dm_ram_space *space)
{
	dm_cleanup_close(&space->fd);
	if (dm_ram_on_tmpfs(dm_ram_of(space)))
		unlinkat(dm_ram_of(space)->root, NAME_OF(space->serial), 0);
	else
		dm_descriptors_return(DM_FOR_MEMFDS);
	dm_radix_clear(&space->present);
	space->serial = 0;
	space->lent = space->temporary = false;
}

static int copy_out(struct dm_ram_space *space, uint64_t size)
{
	int result = 0;

	for (struct dm_range data = { 0 };
	     !result && (data = dm_first_data(space->fd, dm_span(dm_end(data), size))).length;) {
		result = dm_ram_anon_take(space, data);
		DM_FOR_PIECES(piece, data, DM_RAM_PAGE)
			result = result
					 ?: dm_read_at(space->fd, piece,
						       dm_ram_anon_at(space, piece.offset));
	}
	return result;
}

/* What was populated and never written is a hole to lseek(). */
static int take_present(struct dm_ram_space *space)
{
	int result = 0;

	for (uint64_t page = 0; !result && dm_bits_next(&space->present, &page); page++)
		result = dm_ram_anon_take(space, (struct dm_range){ page * DM_RAM_PAGE, 1 });
	return result;
}

/* After a failure the file stays. */
static void move_to_anon(struct dm_ram_space *space)
{
	struct stat status;

	if (dm_ram_stat_file(space, &status))
		return;
	/* Copying a large file at each attach would cost more than its descriptor does. */
	if ((uint64_t)status.st_size >= DM_RAM_WORTH_MAPPING &&
	    dm_descriptors_within_budget(DM_FOR_MEMFDS))
		return;
	if (copy_out(space, (uint64_t)status.st_size) || take_present(space)) {
		dm_ram_anon_release(space, EVERYTHING);
		return;
	}
	space->size = (uint64_t)status.st_size;
	dm_ram_remove_file(space);
	dm_ram_recharge(space);
}

void dm_ram_close_file(struct dm_ram_space *space)
{
	if (space->mlocks)
		return;
	if (dm_ram_on_tmpfs(dm_ram_of(space)))
		dm_cleanup_close(&space->fd);
	else if (space->temporary && !space->exports)
		move_to_anon(space);
}

int dm_ram_stat_file(struct dm_ram_space *space, struct stat *status)
{
	if (space->fd >= 0)
		return dm_sys(fstat(space->fd, status));
	if (!space->serial)
		return -ENODATA;
	return dm_sys(fstatat(dm_ram_of(space)->root, NAME_OF(space->serial), status, 0));
}

uint64_t dm_ram_missing(const struct dm_ram_space *space, struct dm_range range)
{
	struct dm_range pages = dm_ram_pages(range);
	uint64_t there = space->serial ? dm_bits_count(&space->present, pages)
				       : dm_ram_anon_count(space, pages);

	return (pages.length - there) * DM_RAM_PAGE;
}

uint64_t dm_ram_taken(struct dm_ram_space *space)
{
	struct stat status;

	if (!space->serial)
		return space->anon_count * DM_RAM_PAGE;
	return dm_ram_stat_file(space, &status) ? space->charged : (uint64_t)status.st_blocks * 512;
}

void dm_ram_recharge(struct dm_ram_space *space)
{
	uint64_t taken = dm_ram_on_tmpfs(dm_ram_of(space)) ? 0 : dm_ram_taken(space);

	space->space.memory->used += taken - space->charged;
	space->charged = taken;
}
