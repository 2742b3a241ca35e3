/* Keeping ranges of a space out of swap. Each piece is a locked mapping of the space's file.
 *
 * A lock holds only the pages that are in the mapping's page tables, and must not fill holes. So it
 * is MLOCK_ONFAULT, and each call faults in the data anew: others write the file behind our back,
 * and the kernel unmaps the pages that it joins into a huge one. */
#include "ram.h"

#include <dm/descriptors.h>
#include <dm/io.h>

/* The space's lock is held for one piece at a time, and a file that grows maps only its last again.
 */
#define PIECE (256 * DM_MIB)
/* A quarter of the default vm.max_map_count, which malloc and new threads need too. */
#define MOST_MAPPINGS 16384

struct dm_ram_mlock {
	struct dm_ram_mlock *next; /* by offset */
	struct dm_range range;
	char *address;
};

static _Atomic uint64_t mappings;

/* All but dm_ram_mlock() hold the space's lock. */

/* A mapping counts as an open of the file, which would make dm_space_is_shared() true, unless it
 * is of the descriptor that asks. So that stays open for as long as there are pieces. */
static bool claim(struct dm_ram_space *space)
{
	if (!dm_add_within(&mappings, 1, MOST_MAPPINGS))
		return false;
	if (space->mlocks || dm_descriptors_claim(DM_FOR_MLOCKS, DM_FD_PREFERRED))
		return true;
	mappings--;
	return false;
}

static void unclaim(struct dm_ram_space *space)
{
	mappings--;
	if (!space->mlocks)
		dm_descriptors_return(DM_FOR_MLOCKS);
}

static char *map_locked(struct dm_ram_space *space, struct dm_range range)
{
	char *address = mmap(NULL, range.length, PROT_READ, MAP_SHARED, dm_ram_open_file(space),
			     (off_t)range.offset);

	if (address == MAP_FAILED)
		return NULL;
	madvise(address, range.length, MADV_DONTDUMP);
	madvise(address, range.length, MADV_DONTFORK);
	/* An advice of no length fails only before Linux 5.14, which does not know it. */
	if (!madvise(address, 0, MADV_POPULATE_READ) &&
	    !mlock2(address, range.length, MLOCK_ONFAULT))
		return address;
	munmap(address, range.length);
	return NULL;
}

/* Inserts a piece at `place`, or returns false. */
static bool add(struct dm_ram_space *space, struct dm_ram_mlock **place, struct dm_range range)
{
	DM_AUTO_FREE struct dm_ram_mlock *piece = malloc(sizeof(*piece));

	if (!piece || !claim(space))
		return false;
	*piece = (struct dm_ram_mlock){ *place, range, map_locked(space, range) };
	if (!piece->address) {
		unclaim(space);
		return false;
	}
	space->space.memory->locked += range.length;
	*place = DM_TAKE(piece);
	return true;
}

static void drop(struct dm_ram_space *space, struct dm_ram_mlock **place)
{
	DM_AUTO_FREE struct dm_ram_mlock *piece = *place;

	*place = piece->next;
	munmap(piece->address, piece->range.length);
	space->space.memory->locked -= piece->range.length;
	unclaim(space);
}

/* Drops the pieces that overlap `range`, unless one is exactly `keep`. Returns where that is, or
 * would go. */
static struct dm_ram_mlock **clear(struct dm_ram_space *space, struct dm_range range,
				   struct dm_range keep)
{
	struct dm_ram_mlock **place = &space->mlocks;

	while (*place && dm_end((*place)->range) <= range.offset)
		place = &(*place)->next;
	while (*place && (*place)->range.offset < dm_end(range) &&
	       memcmp(&(*place)->range, &keep, sizeof(keep)) != 0)
		drop(space, place);
	return place;
}

static void fault_in(const struct dm_ram_mlock *piece, struct dm_range range)
{
	range = dm_overlap(dm_widen(range, (uint64_t)getpagesize()), piece->range);
	if (range.length)
		madvise(piece->address + (range.offset - piece->range.offset), range.length,
			MADV_POPULATE_READ);
}

/* What was populated and never written is a hole to lseek(), and is swapped like any data. */
static void fault_in_populated(struct dm_ram_space *space, const struct dm_ram_mlock *piece)
{
	struct dm_range pages = dm_ram_pages(piece->range);

	for (uint64_t end, page = pages.offset;
	     dm_bits_next(&space->present, &page) && page < dm_end(pages); page = end) {
		for (end = page + 1;
		     end < dm_end(pages) && dm_bits_count(&space->present, dm_span(end, end + 1));)
			end++;
		fault_in(piece, dm_span(page * DM_RAM_PAGE, end * DM_RAM_PAGE));
	}
}

static void fault_in_written(int fd, const struct dm_ram_mlock *piece)
{
	for (struct dm_range data, rest = piece->range;
	     rest.length && (data = dm_first_data(fd, rest)).length;
	     rest = dm_span(dm_end(data), dm_end(rest)))
		fault_in(piece, data);
}

/* Spares each piece of a long file a search to its end. */
static bool has_no_holes(struct dm_ram_space *space)
{
	struct stat status;

	return !dm_ram_stat_file(space, &status) &&
	       (uint64_t)status.st_blocks * 512 ==
		       dm_round_up((uint64_t)status.st_size, (uint64_t)getpagesize());
}

/* Locks `range`, and unlocks what lies between `from` and it. */
static void lock_piece(struct dm_ram_space *space, uint64_t from, struct dm_range range)
{
	struct dm_ram_mlock **place;

	DM_LOCK(&space->lock);
	place = clear(space, dm_span(from, dm_end(range)), range);
	if (!(*place && (*place)->range.offset == range.offset) && !add(space, place, range))
		return;
	if (!dm_ram_missing(space, range) || has_no_holes(space)) {
		fault_in(*place, range);
	} else {
		fault_in_populated(space, *place);
		fault_in_written(space->fd, *place);
	}
}

void dm_ram_mlock_collapsed(struct dm_ram_space *space, struct dm_range page)
{
	for (const struct dm_ram_mlock *piece = space->mlocks; piece; piece = piece->next) {
		struct dm_range part = dm_overlap(page, piece->range);

		/* Linux 6.1 keeps the page table of the small pages, and locks no huge page that is
		 * mapped through one. */
		if (part.length == page.length)
			madvise(piece->address + (page.offset - piece->range.offset), page.length,
				MADV_COLLAPSE);
		fault_in(piece, page);
	}
}

void dm_ram_munlock_from(struct dm_ram_space *space, uint64_t offset)
{
	clear(space, dm_span(offset, UINT64_MAX), dm_span(0, 0));
}

void dm_ram_mlock(struct dm_space *base, const struct dm_ranges *ranges)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	uint64_t done = 0;

	for (size_t i = 0; i < ranges->count; i++) {
		DM_FOR_PIECES(piece, ranges->items[i], PIECE) {
			lock_piece(space, done, piece);
			done = dm_end(piece);
		}
	}
	DM_LOCK(&space->lock);
	dm_ram_munlock_from(space, done);
}
