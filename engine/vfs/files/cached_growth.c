/* Showing a file's readers what has been appended to it in the store. */
#include <dm/cached_buffer.h>
#include <dm/pagecache.h>
#include <dm/pin.h>

/* Holds the node's lock. Holds and regions keep the size that they know, and what a writer adds
 * would lie over the new bytes. */
static bool may_follow(struct dm_file *file)
{
	struct dm_checksums *checksums = dm_file_checksums(file);

	return dm_checksums_may_have_grown(checksums) && file->size == checksums->source.size &&
	       file->opens && !file->writers && !file->holders && !file->referrers;
}

bool dm_cached_buffer_has_grown(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return may_follow(file);
}

/* Sets `*reserved` to the page that had the old end, if it must be loaded again. */
static int extend(struct dm_file *file, const struct dm_growth *growth, struct dm_range *reserved)
{
	struct dm_cached_file *cached = &dm_cached_buffer_from(file)->cached;
	struct dm_range last =
		dm_widen((struct dm_range){ growth->old_size, 1 }, cached->cache->page_size);
	int result;

	DM_LOCK_EXCLUSIVE(&file->io_lock);
	DM_LOCK_WRITEBACK(cached);
	DM_LOCK(&file->node->lock);
	if (!may_follow(file) || file->size != growth->old_size)
		return -ESTALE;
	result = dm_cached_extend(cached, growth->size);
	if (result)
		return result;
	if (dm_file_is_reserved(file, last))
		*reserved = last;
	dm_checksums_grow(dm_file_checksums(file), growth);
	file->node->mtime = growth->status.st_mtim;
	file->node->ctime = growth->status.st_ctim;
	file->withheld += growth->size - growth->old_size;
	return 0;
}

void dm_cached_buffer_follow_growth(struct dm_file *file)
{
	DM_AUTO_USE struct dm_file *used =
		dm_cached_buffer_has_grown(file) ? dm_file_use(file) : NULL;
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };
	struct dm_range reserved = { 0 };

	if (!used || dm_checksums_examine_growth(dm_file_checksums(file), &growth) ||
	    extend(file, &growth, &reserved))
		return;
	dm_file_show_growth(file, dm_span(growth.old_size, growth.size));
	/* A failure is left for the reader to meet. */
	if (reserved.length)
		file->ops->load(file, reserved, NULL, NULL);
	dm_pins_fit(file);
}
