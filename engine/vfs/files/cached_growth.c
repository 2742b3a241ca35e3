/* Showing a file's readers what has been appended to it in the store. */
#include <dm/cached_buffer.h>
#include <dm/pagecache.h>
#include <dm/pin.h>
#include <dm/tier.h>
#include <dm/write_token.h>

/* Holds the node's lock. Holds and regions keep the size that they know, and what a writer adds
 * would lie over the new bytes. */
static bool has_only_readers(struct dm_file *file)
{
	return (file->opens || file->uses_from_above) && !file->writers && !dm_file_is_held(file) &&
	       !file->referrers && dm_write_token_place(file) != DM_TOKEN_ABOVE;
}

/* Likewise. */
static bool may_follow(struct dm_file *file)
{
	struct dm_buffer_cache *cache = dm_buffer_cache(file);

	return cache && dm_checksums_may_have_grown(&cache->checksums) &&
	       file->size == cache->checksums.source.size && has_only_readers(file);
}

bool dm_cached_buffer_has_grown(struct dm_file *file)
{
	while (file && !DM_LOCKED(&file->node->lock, may_follow(file)))
		file = dm_file_below(file);
	return file;
}

/* Sets `*soft` if direct readers have the file's memory, which must then be left as it is. */
static int take_growth(struct dm_file *file, const struct dm_growth *growth, bool *soft)
{
	struct dm_cached_file *cached = &dm_buffer_cache(file)->cached;
	int result;

	DM_LOCK_WRITEBACK(cached);
	DM_LOCK(&file->node->lock);
	if (!may_follow(file) || file->size != growth->old_size)
		return -ESTALE;
	*soft = file->soft_hold;
	result = *soft ? 0 : dm_cached_extend(cached, growth->size);
	if (result)
		return result;
	dm_checksums_grow(&dm_buffer_cache(file)->checksums, growth);
	file->node->mtime = growth->status.st_mtim;
	file->node->ctime = growth->status.st_ctim;
	file->withheld += *soft ? 0 : growth->size - growth->old_size;
	return 0;
}

static int extend(struct dm_file *file, const struct dm_growth *growth, bool *soft)
{
	struct dm_error error = { 0 };
	int result;

	DM_LOCK_EXCLUSIVE(&file->io_lock);
	result = take_growth(file, growth, soft);
	if (result || !*soft)
		return result;
	result = dm_cached_load_growth(&dm_buffer_cache(file)->cached, growth->size, &error);
	if (!result)
		return 0;
	dm_error_prefix(&error, result, "its readers no longer follow its growth in the store");
	return dm_report_node(file->node, geteuid(), "read", result, &error);
}

/* The page that had the old end was dropped. A failure is left for the reader to meet. */
static void reload_if_reserved(struct dm_file *file, uint64_t old_size)
{
	struct dm_range last =
		dm_widen((struct dm_range){ old_size, 1 }, dm_file_device(file)->config.page_size);

	if (DM_LOCKED(&file->node->lock, dm_file_is_reserved(file, last)))
		file->ops->load(file, last, NULL, NULL);
}

static void follow(struct dm_file *file)
{
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };
	bool soft = false;

	if (!DM_LOCKED(&file->node->lock, may_follow(file)) ||
	    dm_checksums_examine_growth(&dm_buffer_cache(file)->checksums, &growth) ||
	    extend(file, &growth, &soft))
		return;
	if (!soft)
		dm_file_show_growth(file, dm_span(growth.old_size, growth.size));
	reload_if_reserved(file, growth.old_size);
	dm_pins_fit(file);
}

void dm_cached_buffer_follow_growth(struct dm_file *file)
{
	DM_AUTO_USE struct dm_file *used =
		dm_cached_buffer_has_grown(file) ? dm_file_use(file) : NULL;

	if (!used)
		return;
	if (dm_file_below(file)) {
		dm_cached_buffer_follow_growth(dm_file_below(file));
		dm_store_file_revalidate(dm_file_stored(file));
	}
	follow(file);
}
