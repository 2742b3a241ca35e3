/* Changing the size of a paged file, and its holes. */
#include "paging.h"

static bool is_held(struct dm_paged *paged)
{
	DM_LOCK(dm_paged_lock(paged));
	return paged->file.holders;
}

static int extend_space(struct dm_paged *paged, uint64_t size, struct dm_error *error)
{
	uint64_t page_size = dm_page_size(paged);

	DM_LOCK(dm_paged_lock(paged));
	/* Ahead of the data, so that a file made by appending gets large pages. `idle` trims it. */
	if (size > page_size)
		size = dm_min(dm_round_up(size, page_size), DM_SIZE_MAX);
	return dm_paged_size_space(paged, size, false, error);
}

/* Others see a held file's space as the file itself, so all of it must be there, and its size must
 * grow only with the data. */
int dm_paged_begin_growth(struct dm_paged *paged, uint64_t size, struct dm_error *error)
{
	int result;

	if (!is_held(paged))
		return extend_space(paged, size, error);
	result = dm_reclaim_populate(dm_paged_reclaim(paged, DM_RECLAIM_ALL), paged->space,
				     dm_span(paged->file.size, size), error);
	if (result == -ENOSPC)
		return dm_error_prefix(error, result, "a held file must fit in device memory");
	return result;
}

void dm_paged_end_growth(struct dm_paged *paged, uint64_t old_size)
{
	struct dm_range added = dm_span(old_size, paged->file.size);

	if (!is_held(paged))
		return;
	pthread_mutex_lock(dm_paged_lock(paged));
	paged->space_size = dm_max(paged->space_size, paged->file.size);
	pthread_mutex_unlock(dm_paged_lock(paged));
	DM_FOR_PIECES(piece, added, dm_page_size(paged)) {
		DM_AUTO_PAGE struct dm_page *page = NULL;

		if (!dm_page_take(paged, piece.offset / dm_page_size(paged), &page, NULL) &&
		    !page->resident)
			dm_page_fill(page, dm_paged_reclaim(paged, DM_RECLAIM_ALL), dm_span(0, 0),
				     NULL, NULL);
	}
}

/* Forgets the changes in a range of whole blocks, and drops the pages that lie wholly in it. Holds
 * the node's lock. */
static int forget_range(struct dm_paged *paged, struct dm_range range, bool all_pages,
			struct dm_error *error)
{
	struct dm_page *page;
	int result = 0;

	DM_FOR_PAGES(page, paged, range) {
		struct dm_range whole = dm_page_range(page);

		dm_page_mark(page, range, DM_BLOCK_UNSAVED, 0);
		if (dm_overlap(whole, range).length == whole.length &&
		    (all_pages || dm_page_is_evictable(page)))
			result = dm_page_drop(page, error) ?: result;
	}
	return result;
}

static int resize(struct dm_paged *paged, uint64_t size, struct dm_error *error)
{
	struct dm_range tail = dm_span(dm_round_up(size, DM_BLOCK), DM_SIZE_MAX + 1);
	int result;

	DM_TAKE_TURN(paged);
	result = dm_stored_resize(&paged->stored, size, error);
	if (result)
		return result;
	DM_LOCK(dm_paged_lock(paged));
	result = forget_range(paged, tail, true, error);
	if (paged->space)
		result = dm_paged_size_space(paged, size, true, error) ?: result;
	paged->fresh |= size < paged->file.size || !size;
	paged->file.size = size;
	paged->changed_ms = dm_clock_ms();
	dm_paged_account(paged);
	return result;
}

int dm_paged_resize(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	uint64_t old_size = file->size;
	int result = 0;

	if (size > old_size && is_held(paged))
		result = dm_paged_begin_growth(paged, size, error);
	result = result ?: resize(paged, size, error);
	dm_paged_end_growth(paged, old_size);
	return result;
}

static int reserve(struct dm_paged *paged, struct dm_range range, struct dm_error *error)
{
	DM_TAKE_TURN(paged);
	return dm_stored_reserve(&paged->stored, range, error);
}

int dm_paged_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
		      struct dm_error *error)
{
	int result = reserve(dm_paged_from(file), range, error);

	if (result || keep_size || dm_end(range) <= file->size)
		return result;
	return dm_paged_resize(file, dm_end(range), error);
}

static int write_zeros(struct dm_paged *paged, struct dm_range range, struct dm_error *error)
{
	static const char zeros[DM_BLOCK];
	int result = 0;

	range = dm_clip(range, paged->file.size);
	DM_FOR_PIECES(piece, range, DM_BLOCK)
		if ((result = dm_paged_write(&paged->file, piece, zeros, error)))
			break;
	return result;
}

/* Zeroes what is left resident of a hole. Pinned and held pages keep their memory. */
static int zero_memory(struct dm_paged *paged, struct dm_range hole, struct dm_error *error)
{
	static const char zeros[DM_BLOCK];
	struct dm_page *page;
	int result = 0;

	DM_FOR_PAGES(page, paged, hole) {
		struct dm_range part =
			dm_clip(dm_overlap(hole, dm_page_range(page)), paged->file.size);

		if (dm_page_is_evictable(page)) {
			result = dm_space_release(paged->space, part, error) ?: result;
			continue;
		}
		/* So that a scan does not write the hole back as data. */
		DM_FOR_PIECES(block, part, DM_BLOCK)
			dm_sums_set(&paged->stored.sums, block.offset / DM_BLOCK, DM_SUM_ZEROS);
		DM_FOR_PIECES(piece, part, DM_BLOCK)
			/* The end of a page that was pinned before the file grew may have none. */
			if (dm_space_write(paged->space, piece, zeros, NULL))
				result = dm_space_release(paged->space, piece, error) ?: result;
	}
	return result;
}

static int punch_blocks(struct dm_paged *paged, struct dm_range hole, struct dm_error *error)
{
	struct dm_page *page;
	int result = 0;

	DM_TAKE_TURN(paged);
	/* The store learns of growth from the last dirty block, and that may be about to go. */
	if (dm_end(hole) >= paged->file.size)
		result = dm_stored_resize(&paged->stored, paged->file.size, error);
	result = result ?: dm_stored_punch(&paged->stored, hole, error);
	if (result)
		return result;
	DM_LOCK(dm_paged_lock(paged));
	result = forget_range(paged, hole, false, error);
	result = zero_memory(paged, hole, error) ?: result;
	/* What the device could not zero is no longer what the store has. */
	if (result)
		DM_FOR_PAGES(page, paged, hole)
			dm_page_mark(page, dm_clip(hole, paged->file.size), 0, DM_BLOCK_DIRTY);
	paged->changed_ms = dm_clock_ms();
	dm_paged_account(paged);
	return result;
}

int dm_paged_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	struct dm_range hole;
	int result;

	/* Past the end there are only zeros, so the last page can go whole. */
	if (dm_end(range) >= file->size)
		range = dm_span(range.offset, dm_round_up(dm_end(range), dm_page_size(paged)));
	hole = dm_clip(dm_narrow(range, DM_BLOCK), DM_SIZE_MAX);
	if (!hole.length)
		return write_zeros(paged, range, error);
	result = punch_blocks(paged, hole, error);
	if (result == -EOPNOTSUPP || result == -ESTALE)
		return write_zeros(paged, range, error);
	return result ?: write_zeros(paged, dm_span(range.offset, hole.offset), error)
		      ?: write_zeros(paged, dm_span(dm_end(hole), dm_end(range)), error);
}

/* The first offset in `rest` that is in a block newer than the store's; or is not. */
static uint64_t seek_newer(struct dm_paged *paged, struct dm_range rest, bool newer)
{
	uint64_t offset = rest.offset;
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	if (paged->file.writing_holders || paged->needs_scan || paged->stored.source.stale)
		return newer ? offset : DM_SIZE_MAX;
	DM_FOR_PAGES(page, paged, rest) {
		struct dm_range whole = dm_page_range(page);
		struct dm_range part = dm_overlap(rest, whole);

		if (!newer && part.offset > offset)
			break;
		DM_FOR_PIECES(block, part, DM_BLOCK)
			if ((page->blocks[(block.offset - whole.offset) / DM_BLOCK] != 0) == newer)
				return block.offset;
		offset = dm_end(part);
	}
	return newer ? DM_SIZE_MAX : offset;
}

uint64_t dm_paged_seek(struct dm_file *file, uint64_t offset, bool hole)
{
	struct dm_paged *paged = dm_paged_from(file);

	/* With the turn, no block moves from memory to the store between the two looks. */
	DM_TAKE_TURN(paged);
	if (!hole) {
		uint64_t found = dm_stored_seek(&paged->stored, offset, false);

		return dm_min(found, seek_newer(paged, dm_span(offset, found), true));
	}
	while (offset < file->size) {
		uint64_t found = dm_stored_seek(&paged->stored, offset, true);

		offset = seek_newer(paged, dm_span(found, file->size), false);
		if (offset == found)
			break;
	}
	return offset;
}
