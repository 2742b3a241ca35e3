/* When a store file's checksums are taken from their record, and when they are sealed. */
#include <dm/device.h>
#include <dm/hash.h>
#include <dm/stored.h>

#include <syslog.h>

/* Where times are coarse and inode numbers may change, one shard could pass for the next. */
static struct dm_stamp stamp_for_record(const struct dm_stored *stored)
{
	struct dm_stamp stamp = stored->stamp;
	DM_AUTO_FREE char *path = NULL;

	if (!dm_stored_store(stored)->remote || !dm_stamp_is_coarse(&stamp))
		return stamp;
	path = dm_node_path(stored->node);
	stamp.name = (path ? XXH3_64bits(basename(path), strlen(basename(path))) : 0) | 1;
	return stamp;
}

/* Holds `inode_lock`, so the stamp stays as it is. */
static int read_sums(const struct dm_stored *stored, struct dm_sums *sums)
{
	struct dm_stamp stamp;

	pthread_mutex_lock(&stored->node->lock);
	stamp = stamp_for_record(stored);
	pthread_mutex_unlock(&stored->node->lock);
	return dm_sums_load(sums, dm_stored_store(stored), stored->node->key.number, &stamp);
}

static struct dm_sums sums_of(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	return stored->sums;
}

static void replace_sums(struct dm_stored *stored, const struct dm_sums *sums)
{
	DM_LOCK(&stored->node->lock);
	dm_radix_clear(&stored->sums.table);
	stored->sums = *sums;
}

static int load_sums(struct dm_stored *stored, bool required)
{
	struct dm_sums sums = { 0 };
	int result;

	if (sums_of(stored).loaded)
		return 0;
	DM_LOCK(&stored->inode_lock);
	if (sums_of(stored).loaded)
		return 0;
	result = read_sums(stored, &sums);
	sums.loaded |= !required;
	replace_sums(stored, &sums);
	return result;
}

void dm_stored_renew_sums(struct dm_stored *stored)
{
	struct dm_sums sealed = { 0 };

	DM_LOCK(&stored->inode_lock);
	if (dm_stored_store(stored)->readonly && !sums_of(stored).recorded &&
	    !read_sums(stored, &sealed) && sealed.recorded)
		replace_sums(stored, &sealed);
}

int dm_stored_require_sums(struct dm_stored *stored, struct dm_error *error)
{
	int result = load_sums(stored, true);

	return result ? dm_fail_call(error, result,
				     "cannot read its checksums in " DM_STORE_PRIVATE)
		      : 0;
}

void dm_stored_prepare_sums(struct dm_stored *stored)
{
	load_sums(stored, false);
}

bool dm_stored_needs_seal(const struct dm_stored *stored)
{
	return stored->sums.changed && !stored->source.stale && !stored->doubted &&
	       !stored->unstamped && !stored->unsure_until_ms && stored->node->nlink &&
	       stored->stamp.size && !dm_stored_store(stored)->readonly;
}

static void *encode(struct dm_stored *stored, size_t *size)
{
	struct dm_stamp stamp;

	DM_LOCK(&stored->node->lock);
	if (!dm_stored_needs_seal(stored) || stored->unsynced || stored->changing)
		return NULL;
	dm_sums_complete(&stored->sums);
	stored->sums.changed = false;
	stored->sums.on_disk = true;
	stamp = stamp_for_record(stored);
	return dm_sums_encode(&stored->sums, stored->node->key.number, &stamp, size);
}

void dm_stored_seal(struct dm_stored *stored)
{
	struct dm_node *node = stored->node;
	size_t size = 0;
	DM_AUTO_FREE void *record = encode(stored, &size);
	int result = record ? dm_sums_seal(node->tree->store, node->key.number, record, size) : 0;
	DM_AUTO_FREE char *path = result ? dm_node_path(node) : NULL;

	if (path)
		dm_log(LOG_NOTICE, "%s: %s stays unchecked: cannot record its checksums: %s",
		       node->tree->device->config.name, path, dm_error_text(NULL, result));
}
