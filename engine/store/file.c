/* What the files of every kind of store share. */
#include <dm/store.h>

void dm_store_file_degrade(struct dm_store_file *file, enum dm_coherence state)
{
	enum dm_coherence before = file->coherence;

	/* The flags come first. A cache that is refused a write saves a conflict, and must then
	 * find its source stale, or it would take those blocks for clean. */
	if (state >= DM_DETACHED)
		for (struct dm_source *source = &file->source; source; source = source->filter)
			source->stale = true;
	while (before < state && !atomic_compare_exchange_weak(&file->coherence, &before, state))
		continue;
}

void dm_store_file_set_size(struct dm_store_file *file, uint64_t size, uint64_t allocated)
{
	for (struct dm_source *source = &file->source; source; source = source->filter) {
		source->size = size;
		source->allocated = allocated;
	}
}

int dm_store_fail_stale(struct dm_error *error)
{
	return dm_fail(error, ESTALE, "the file was changed in the store while it was open here");
}
