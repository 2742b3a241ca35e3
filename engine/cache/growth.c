/* Showing a file's readers what has been appended to it in the store. */
#include "paging.h"

#include <dm/pagecache.h>
#include <dm/pin.h>

/* Holds the node's lock. Holds and regions keep the size that they know, and what a writer adds
 * would lie over the new bytes. */
static bool may_follow(struct dm_paged *paged)
{
	const struct dm_file *file = &paged->file;

	return dm_stored_has_grown(&paged->stored) && file->size == paged->stored.source.size &&
	       file->opens && !file->writers && !file->holders && !file->referrers;
}

bool dm_paged_has_grown(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return may_follow(dm_paged_from(file));
}

/* The page that had the old end is dropped, to be loaded anew. Sets `*reserved` to it if it must
 * stay resident. */
static int extend(struct dm_paged *paged, const struct dm_growth *growth, struct dm_range *reserved)
{
	struct dm_page *last;
	int result = 0;

	DM_LOCK_EXCLUSIVE(&paged->file.io_lock);
	DM_TAKE_TURN(paged);
	DM_LOCK(dm_paged_lock(paged));
	if (!may_follow(paged) || paged->file.size != growth->old_size)
		return -ESTALE;
	last = dm_page_find(paged, growth->old_size / dm_page_size(paged));
	if (last && dm_file_is_reserved(&paged->file, dm_page_range(last)))
		*reserved = dm_page_range(last);
	if (last && (result = dm_page_drop(last, NULL)))
		return result;
	dm_stored_grow(&paged->stored, growth);
	paged->file.size = growth->size;
	paged->file.withheld += growth->size - growth->old_size;
	dm_paged_account(paged);
	return 0;
}

void dm_paged_follow_growth(struct dm_file *file)
{
	DM_AUTO_USE struct dm_file *used = dm_paged_has_grown(file) ? dm_file_use(file) : NULL;
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };
	struct dm_range reserved = { 0 };

	if (!used || dm_stored_examine_growth(dm_paged_stored(file), &growth) ||
	    extend(dm_paged_from(file), &growth, &reserved))
		return;
	dm_file_show_growth(file, dm_span(growth.old_size, growth.size));
	/* A failure is left for the reader to meet. */
	if (reserved.length)
		file->ops->load(file, reserved, NULL, NULL);
	dm_pins_fit(file);
}

bool dm_paged_grew_unread(struct dm_paged *paged)
{
	DM_LOCK(dm_paged_lock(paged));
	return dm_stored_has_grown(&paged->stored) && !paged->stored.sums.loaded;
}
