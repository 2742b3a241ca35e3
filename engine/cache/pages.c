/* The page table of a paged file. */
#include "paging.h"

struct dm_page *dm_page_find(const struct dm_paged *paged, uint64_t index)
{
	return dm_radix_pointer(dm_radix_get(&paged->pages, index));
}

struct dm_page *dm_page_next(const struct dm_paged *paged, uint64_t *index, struct dm_range range)
{
	struct dm_page *page = dm_radix_pointer(dm_radix_next(&paged->pages, index));

	return page && dm_overlap(dm_page_range(page), range).length ? page : NULL;
}

bool dm_page_is_evictable(const struct dm_page *page)
{
	const struct dm_paged *paged = page->paged;

	return !page->parked && !paged->needs_scan && !paged->scanning &&
	       !dm_file_is_reserved(&paged->file, dm_page_range(page));
}

void dm_page_reconsider(struct dm_page *page)
{
	dm_cache_place(dm_paged_device(page->paged), page,
		       page->resident && dm_page_is_evictable(page));
}

void dm_page_mark(struct dm_page *page, struct dm_range range, unsigned clear, unsigned set)
{
	struct dm_range whole = dm_page_range(page);
	struct dm_range blocks = dm_widen(dm_overlap(range, whole), DM_BLOCK);

	page->paged->unsaved_blocks -= page->unsaved;
	DM_FOR_PIECES(block, blocks, DM_BLOCK) {
		uint8_t *flags = &page->blocks[(block.offset - whole.offset) / DM_BLOCK];

		page->unsaved -= (*flags & DM_BLOCK_UNSAVED) != 0;
		*flags = (uint8_t)((*flags & ~clear) | set);
		page->unsaved += (*flags & DM_BLOCK_UNSAVED) != 0;
	}
	page->paged->unsaved_blocks += page->unsaved;
	if (set & DM_BLOCK_PARKED) {
		page->parked = true;
		dm_page_reconsider(page);
	}
}

void dm_page_forget(struct dm_page *page)
{
	struct dm_paged *paged = page->paged;

	dm_cache_place(dm_paged_device(paged), page, false);
	paged->resident_pages -= page->resident;
	paged->unsaved_blocks -= page->unsaved;
	dm_radix_set(&paged->pages, page->index, 0);
	free(page);
	dm_paged_account(paged);
}

int dm_page_drop(struct dm_page *page, struct dm_error *error)
{
	int result = dm_space_release(page->paged->space, dm_page_range(page), error);

	if (!result)
		dm_page_forget(page);
	return result;
}

/* The page that has the file's last byte, if any. */
static struct dm_page *last_page(const struct dm_paged *paged)
{
	uint64_t size = paged->file.size;

	return size ? dm_page_find(paged, (size - 1) / dm_page_size(paged)) : NULL;
}

uint64_t dm_paged_resident_bytes(const struct dm_paged *paged)
{
	const struct dm_page *last = last_page(paged);
	uint64_t bytes = paged->resident_pages * dm_page_size(paged);

	if (last && last->resident)
		bytes -= dm_end(dm_page_range(last)) - paged->file.size;
	return dm_min(bytes, paged->file.size);
}

static uint64_t dirty_bytes(const struct dm_paged *paged)
{
	uint64_t size = paged->file.size;
	const struct dm_page *last = paged->unsaved_blocks ? last_page(paged) : NULL;
	uint64_t bytes = paged->unsaved_blocks * DM_BLOCK;

	if (last && last->blocks[(size - 1) % dm_page_size(paged) / DM_BLOCK] & DM_BLOCK_UNSAVED)
		bytes -= dm_round_up(size, DM_BLOCK) - size;
	return bytes;
}

void dm_paged_account(struct dm_paged *paged)
{
	uint64_t dirty = dirty_bytes(paged);

	if (dirty && !paged->dirty_bytes && !paged->file.writing_holders)
		paged->dirty_since_ms = dm_clock_ms();
	if (dirty)
		dm_flusher_watch(&paged->file);
	if (dirty != paged->dirty_bytes)
		dm_paged_device(paged)->stats.dirty += dirty - paged->dirty_bytes;
	paged->dirty_bytes = dirty;
	paged->stored.source.has_changes = dirty || paged->needs_scan;
	dm_file_anchor(&paged->file, paged->pages.root != 0);
}

int dm_paged_size_space(struct dm_paged *paged, uint64_t size, bool exactly, struct dm_error *error)
{
	int result = 0;

	if (!paged->space) {
		result = dm_space_create(dm_paged_device(paged)->memory, &paged->space, error);
		paged->space_size = 0;
	}
	if (result || size == paged->space_size || (size < paged->space_size && !exactly))
		return result;
	result = dm_space_resize(paged->space, size, error);
	if (!result)
		paged->space_size = size;
	return result;
}

static struct dm_page *claim(struct dm_paged *paged, uint64_t index)
{
	struct dm_page *page = calloc(1, sizeof(*page) + dm_page_size(paged) / DM_BLOCK);

	if (!page || dm_radix_set(&paged->pages, index, (uintptr_t)page)) {
		free(page);
		return NULL;
	}
	page->paged = paged;
	page->index = index;
	dm_paged_account(paged);
	return page;
}

bool dm_paged_is_resident(struct dm_paged *paged, uint64_t offset)
{
	const struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	page = dm_page_find(paged, offset / dm_page_size(paged));
	return page && page->resident;
}

int dm_page_take(struct dm_paged *paged, uint64_t index, struct dm_page **taken,
		 struct dm_error *error)
{
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	while ((page = dm_page_find(paged, index)) && !page->resident)
		pthread_cond_wait(&paged->changed, dm_paged_lock(paged));
	if (!page) {
		int result = dm_paged_size_space(paged, paged->file.size, false, error);

		page = result ? NULL : claim(paged, index);
		if (!page)
			return result ?: -ENOMEM;
	}
	page->users++;
	*taken = page;
	return 0;
}

void dm_page_put(struct dm_page **taken)
{
	struct dm_page *page = DM_TAKE(*taken);
	struct dm_paged *paged = page ? page->paged : NULL;

	if (!page)
		return;
	DM_LOCK(dm_paged_lock(paged));
	page->users--;
	if (page->resident)
		return;
	dm_page_forget(page);
	pthread_cond_broadcast(&paged->changed);
}

struct dm_paged *dm_paged_take_turn(struct dm_paged *paged, bool wait)
{
	DM_LOCK(dm_paged_lock(paged));
	while (paged->turn_taken && wait)
		pthread_cond_wait(&paged->changed, dm_paged_lock(paged));
	if (paged->turn_taken)
		return NULL;
	paged->turn_taken = true;
	return paged;
}

void dm_paged_end_turn(struct dm_paged **turn)
{
	struct dm_paged *paged = DM_TAKE(*turn);

	if (!paged)
		return;
	DM_LOCK(dm_paged_lock(paged));
	paged->turn_taken = false;
	pthread_cond_broadcast(&paged->changed);
}
