/* When a file's checksums are taken from its record, and when they are sealed in it. */
#include "filter.h"

#include <syslog.h>

/* Loads the sums in the record. With no record, keeps those in memory unless told to `forget` them.
 * Holds the inode lease, so the version stays as it is. */
static int read_record(struct dm_checksums *checksums, bool forget)
{
	struct dm_store_file *file = checksums->file;
	DM_AUTO_FREE void *record = NULL;
	struct dm_version version;
	struct dm_sums sums;
	size_t size;
	int result;

	file->store->ops->get_version(file, &version);
	size = dm_sums_record_limit(&version);
	result = file->store->ops->read_record(file, &record, &size);
	sums = dm_sums_decode(record, record ? size : 0, &version);
	if (!sums.recorded && !forget)
		return result;
	DM_LOCK(&checksums->lock);
	dm_radix_clear(&checksums->sums.table);
	checksums->sums = sums;
	checksums->sealed_generation = version.generation;
	return result;
}

static int load(struct dm_checksums *checksums, bool required)
{
	int result;

	if (checksums->loaded)
		return 0;
	DM_LEASE(&checksums->file->inode_lease, DM_LOCK_INODE);
	result = checksums->loaded ? 0 : read_record(checksums, true);
	checksums->loaded = !result || !required;
	return result;
}

int dm_checksums_require(struct dm_checksums *checksums, struct dm_error *error)
{
	int result = load(checksums, true);

	return result ? dm_fail_call(error, result,
				     "cannot read its checksums in " DM_STORE_PRIVATE)
		      : 0;
}

void dm_checksums_prepare(struct dm_checksums *checksums)
{
	load(checksums, false);
}

void dm_checksums_renew(struct dm_checksums *checksums)
{
	DM_LEASE(&checksums->file->inode_lease, DM_LOCK_INODE);
	if (checksums->loaded && checksums->file->store->config.readonly &&
	    !DM_LOCKED(&checksums->lock, checksums->sums.recorded))
		read_record(checksums, false);
}

bool dm_checksums_are_lasting(const struct dm_checksums *checksums)
{
	return checksums->sums.recorded || checksums->verified || checksums->file->data_changes;
}

static bool record_is_outdated(struct dm_checksums *checksums)
{
	DM_LOCK(&checksums->lock);
	return dm_checksums_are_lasting(checksums) &&
	       checksums->sealed_generation != checksums->file->generation;
}

bool dm_checksums_is_unsealed(struct dm_source *source)
{
	struct dm_store_file *file = checksums_of(source)->file;

	return DM_SOURCE_CALL(&file->source, is_unsealed) ||
	       (record_is_outdated(checksums_of(source)) && file->store->ops->is_recordable(file));
}

static void *encode(struct dm_checksums *checksums, size_t *size)
{
	struct dm_store_file *file = checksums->file;
	struct dm_version version;

	if (!record_is_outdated(checksums) || !file->store->ops->get_version(file, &version))
		return NULL;
	DM_LOCK(&checksums->lock);
	dm_sums_complete(&checksums->sums);
	checksums->sealed_generation = version.generation;
	return dm_sums_encode(&checksums->sums, &version, size);
}

void dm_checksums_seal(struct dm_source *source)
{
	struct dm_store_file *file = checksums_of(source)->file;
	const struct dm_store_config *config = &file->store->config;
	size_t size = 0;
	DM_AUTO_FREE void *record = encode(checksums_of(source), &size);
	int result = record ? file->store->ops->write_record(file, record, size) : 0;
	DM_AUTO_FREE char *path = result ? config->upcalls->path(file->owner) : NULL;

	if (path)
		dm_log(LOG_NOTICE, "%s: %s stays unchecked: cannot record its checksums: %s",
		       config->name, path, dm_error_text(NULL, result));
}
