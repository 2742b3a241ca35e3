/* SEEK_DATA and SEEK_HOLE. tmpfs counts all of a huge page as data once a byte of it is written,
 * and writes to a direct file never reach us. So the holes in such a page are told by its bytes:
 * they are its small pages of zeros, unless it has nothing else. `huge` is the size of such a
 * page, or 0 if there are none. */
#include "ram.h"

#include <dm/io.h>

static bool has_only_zeros(int fd, struct dm_range page)
{
	static const char zeros[DM_RAM_PAGE];
	char data[DM_RAM_PAGE];

	return !dm_read_at(fd, page, data) && !memcmp(data, zeros, sizeof(data));
}

/* The first offset from `offset` on that is in a small page of zeros, or is not; else the end of
 * its huge page. */
static uint64_t scan(int fd, uint64_t offset, uint64_t huge, bool zeros)
{
	uint64_t end = dm_round_up(offset + 1, huge);

	DM_FOR_PIECES(page, dm_widen(dm_span(offset, end), DM_RAM_PAGE), DM_RAM_PAGE)
		if (has_only_zeros(fd, page) == zeros)
			return dm_max(offset, page.offset);
	return end;
}

/* Whether the huge page at `offset` lies within the file, and has a byte that is not zero. */
static bool may_hide_holes(int fd, uint64_t offset, uint64_t huge)
{
	uint64_t start = dm_round_down(offset, huge);
	uint64_t end = start + huge;
	struct stat status;

	return !fstat(fd, &status) && end <= (uint64_t)status.st_size &&
	       scan(fd, start, huge, false) < end;
}

static uint64_t seek_hole(int fd, uint64_t offset, uint64_t huge)
{
	off_t found = lseek(fd, (off_t)offset, SEEK_HOLE);
	uint64_t zeros;

	if (found < 0)
		return offset;
	if (!huge || !may_hide_holes(fd, offset, huge))
		return (uint64_t)found;
	zeros = scan(fd, offset, huge, true);
	return zeros < dm_round_up(offset + 1, huge) ? zeros : (uint64_t)found;
}

static uint64_t seek_data(int fd, uint64_t offset, uint64_t huge)
{
	for (off_t found; (found = lseek(fd, (off_t)offset, SEEK_DATA)) >= 0;) {
		if (!huge || !may_hide_holes(fd, (uint64_t)found, huge))
			return (uint64_t)found;
		offset = scan(fd, (uint64_t)found, huge, false);
		if (offset < dm_round_up((uint64_t)found + 1, huge))
			return offset;
	}
	return DM_SIZE_MAX;
}

uint64_t dm_ram_seek(struct dm_space *base, uint64_t offset, bool hole)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	const struct dm_ram *ram = dm_ram_of(space);
	int fd;

	{
		DM_LOCK(&space->lock);
		if (!space->serial)
			return dm_ram_anon_seek(space, offset, hole);
		fd = dm_ram_open_file(space);
	}
	if (fd < 0)
		return hole ? DM_SIZE_MAX : offset;
	return (hole ? seek_hole : seek_data)(fd, offset, ram->huge ? ram->huge_page : 0);
}
