/* Reaching a space's file through mappings. */
#include "ram.h"

#include <dm/guarded.h>

#include <sys/mman.h>

/* Spaces are mapped in windows that never move, so that pointers survive growth. */
#define WINDOW (256 * DM_MIB)
#define MINCORE_AT_ONCE (2 * DM_MIB)

void dm_ram_unmap_windows(struct dm_ram_space *space)
{
	uint64_t window;

	for (uint64_t i = 0; (window = dm_radix_next(&space->windows, &i)); i++)
		munmap(dm_radix_pointer(window), WINDOW);
	dm_radix_clear(&space->windows);
}

static void advise(struct dm_ram_space *space, struct dm_range range, int advice)
{
	uint64_t window;

	for (uint64_t i = range.offset / WINDOW;
	     (window = dm_radix_next(&space->windows, &i)) && i * WINDOW < dm_end(range); i++) {
		struct dm_range part = dm_overlap(range, (struct dm_range){ i * WINDOW, WINDOW });

		madvise(dm_radix_pointer(window + part.offset % WINDOW), part.length, advice);
	}
}

void dm_ram_fit_windows(struct dm_ram_space *space, uint64_t size)
{
	const struct dm_ram *ram = dm_ram_of(space);
	uint64_t end = ram->huge ? dm_round_down(size, ram->huge_page) : 0;

	if (end > space->huge_end)
		advise(space, dm_span(space->huge_end, end), MADV_HUGEPAGE);
	else if (end < space->huge_end)
		advise(space, dm_span(end, space->huge_end), MADV_NOHUGEPAGE);
	space->huge_end = end;
}

static char *map_window(struct dm_ram_space *space, uint64_t index)
{
	struct dm_range range = { index * WINDOW, WINDOW };
	char *window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED,
			    dm_ram_open_file(space), (off_t)range.offset);

	if (window == MAP_FAILED)
		return NULL;
	if (dm_ram_of(space)->huge)
		madvise(window, WINDOW, MADV_NOHUGEPAGE);
	madvise(window, WINDOW, MADV_DONTDUMP);
	if (dm_radix_set(&space->windows, index, (uintptr_t)window)) {
		munmap(window, WINDOW);
		return NULL;
	}
	advise(space, dm_clip(range, space->huge_end), MADV_HUGEPAGE);
	return window;
}

/* The address of `range`, which lies in one window, or NULL. Holds the lock. */
static char *address_of(struct dm_ram_space *space, struct dm_range range)
{
	uint64_t index = range.offset / WINDOW;
	char *window = dm_radix_pointer(dm_radix_get(&space->windows, index));
	struct stat status;

	/* Writes grow a file too, and some never reach the daemon. */
	if (dm_ram_of(space)->huge && dm_end(range) > space->huge_end &&
	    !dm_ram_stat_file(space, &status))
		dm_ram_fit_windows(space, (uint64_t)status.st_size);
	window = window ?: map_window(space, index);
	return window ? window + range.offset % WINDOW : NULL;
}

static bool has_no_hole(const char *address, uint64_t length)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	struct dm_range pages = dm_widen((struct dm_range){ (uintptr_t)address, length }, page);
	unsigned char present[MINCORE_AT_ONCE / DM_RAM_PAGE];

	DM_FOR_PIECES(piece, pages, MINCORE_AT_ONCE)
		if (mincore(dm_radix_pointer(piece.offset), piece.length, present) ||
		    memchr(present, 0, piece.length / page))
			return false;
	return true;
}

void *dm_ram_map(struct dm_space *base, struct dm_range range)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	char *address;

	if (dm_end(range) < DM_RAM_WORTH_MAPPING || range.offset % WINDOW + range.length > WINDOW)
		return NULL;
	DM_LOCK(&space->lock);
	address = !space->serial || dm_ram_missing(space, range) ? NULL : address_of(space, range);
	return address && space->lent && !has_no_hole(address, range.length) ? NULL : address;
}

static bool should_stream(struct dm_ram_space *space, struct dm_range range)
{
	struct stat status;

	if (range.length < DM_RAM_WORTH_MAPPING)
		return false;
	DM_LOCK(&space->lock);
	/* Once others write the file too, its own times are the ones shown. */
	return !space->lent && !dm_ram_stat_file(space, &status) &&
	       (uint64_t)status.st_size >= dm_max(dm_end(range), DM_BEYOND_CACHE);
}

void *dm_ram_map_to_overwrite(struct dm_space *base, struct dm_range range)
{
	char *address =
		should_stream(dm_ram_space_from(base), range) ? dm_ram_map(base, range) : NULL;
	struct dm_range pages = dm_widen((struct dm_range){ (uintptr_t)address, range.length },
					 (uint64_t)sysconf(_SC_PAGESIZE));

	if (!address || madvise(dm_radix_pointer(pages.offset), pages.length, MADV_POPULATE_READ))
		return NULL;
	return address;
}

/* A file gets huge pages only within its size, so one made by appending has none. */
bool dm_ram_settle(struct dm_space *base)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	uint64_t huge_page = dm_ram_of(space)->huge_page;
	struct stat status;
	off_t data;
	char *page;

	DM_LOCK(&space->lock);
	if (!dm_ram_of(space)->huge || !space->serial || dm_ram_open_file(space) < 0 ||
	    dm_ram_stat_file(space, &status))
		return false;
	data = lseek(space->fd, (off_t)space->settled, SEEK_DATA);
	if (data < 0 ||
	    dm_round_up((uint64_t)data, huge_page) + huge_page > (uint64_t)status.st_size)
		return false;
	space->settled = dm_round_up((uint64_t)data, huge_page);
	page = address_of(space, (struct dm_range){ space->settled, huge_page });
	if (page && has_no_hole(page, huge_page)) {
		madvise(page, huge_page, MADV_COLLAPSE);
		dm_ram_mlock_collapsed(space, (struct dm_range){ space->settled, huge_page });
	}
	space->settled += huge_page;
	return true;
}
