#include <dm/fingerprint.h>
#include <dm/hash.h>
#include <dm/pagecache.h>

#define HASH_PIECE (256 * DM_KIB)
#define CLOSE_GRACE_MS 200

static bool is_held_for_writing(struct dm_file *file)
{
	dm_holds_reap_file(file);
	DM_LOCK(&file->node->lock);
	return file->writing_holders;
}

/* A direct mapping of a file with no store is no hold, and need not even move its mtime. */
static bool changes_unseen(struct dm_file *file)
{
	struct dm_device *device = dm_file_device(file);

	return device->access == DM_ACCESS_DIRECT && !device->store &&
	       file->node->tree == &device->buffers;
}

/* A sum over pieces, to which zeros add nothing: a hole gets memory even by being read. */
static int hash_data(struct dm_file *file, uint64_t *hash, struct dm_job *job,
		     struct dm_error *error)
{
	DM_AUTO_FREE char *data = malloc(HASH_PIECE);
	int result = data ? 0 : -ENOMEM;

	for (uint64_t at = 0; !result && !dm_file_seek(file, at, false, &at); at += HASH_PIECE) {
		size_t count = 0;

		at = dm_round_down(at, HASH_PIECE);
		result = dm_job_check(job, error)
				 ?: dm_file_read(file, dm_span(at, at + HASH_PIECE), data, &count,
						 error);
		if (!result && count && (data[0] || memcmp(data, data + 1, count - 1) != 0))
			*hash += XXH3_64bits_withSeed(data, count, at);
	}
	return result;
}

static void note_attributes(struct dm_fingerprint *fingerprint, struct dm_file *file)
{
	fingerprint->size = dm_file_size(file);
	DM_LOCK(&file->node->lock);
	fingerprint->modifications = file->node->modifications;
	if (changes_unseen(file))
		fingerprint->mtime = file->node->mtime;
}

int dm_fingerprint_take(struct dm_fingerprint *fingerprint, struct dm_node *node,
			struct dm_job *job, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = node ? dm_file_use(node->file) : NULL;
	int result = 0;

	*fingerprint = (struct dm_fingerprint){ .node = dm_node_get(node) };
	if (!file)
		return 0;
	dm_file_collect(file, DM_WHOLE);
	fingerprint->held = dm_file_stays_busy(file, is_held_for_writing, CLOSE_GRACE_MS);
	if (changes_unseen(file))
		result = hash_data(file, &fingerprint->hash, job, error);
	note_attributes(fingerprint, file);
	return result;
}

bool dm_fingerprints_match(const struct dm_fingerprint *a, const struct dm_fingerprint *b)
{
	return a->node == b->node && a->size == b->size && a->modifications == b->modifications &&
	       dm_same_time(a->mtime, b->mtime) && !a->held && !b->held && a->hash == b->hash;
}

void dm_fingerprint_free(struct dm_fingerprint *fingerprint)
{
	dm_node_put(fingerprint->node);
	*fingerprint = (struct dm_fingerprint){ 0 };
}
