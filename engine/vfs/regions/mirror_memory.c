/* A mirror's memory: which names share it. */
#include "mirror_memory.h"

#include <inttypes.h>
#include <search.h>

#define ANY_WRITER ((uid_t)-1)

static int order(uintptr_t a, uintptr_t b)
{
	return (a > b) - (a < b);
}

/* Overlapping ranges compare equal. No two in the index do. */
static int compare(const void *first, const void *second)
{
	const struct dm_mirror_memory *a = first;
	const struct dm_mirror_memory *b = second;
	int result = order((uintptr_t)a->source.file, (uintptr_t)b->source.file)
			     ?: order((uintptr_t)a->bank, (uintptr_t)b->bank)
			     ?: order(a->tenant, b->tenant);

	if (result || dm_overlap(a->source.range, b->source.range).length)
		return result;
	return a->source.range.offset < b->source.range.offset ? -1 : 1;
}

/* Holds the index's lock. Moves `*memory` to the one that is there already, if any. */
static int find_or_add(struct dm_mirror_memory **memory, struct dm_error *error)
{
	struct dm_range wanted = (*memory)->source.range;
	struct dm_mirror_memory **found;
	struct dm_range there;

	if (!(*memory)->source.file)
		return 0;
	found = tsearch(*memory, &dm_mirror_memory_index(*memory)->memories, compare);
	if (!found)
		return -ENOMEM;
	there = (*found)->source.range;
	if (there.offset != wanted.offset || there.length != wanted.length)
		return dm_fail(error, EBUSY,
			       "it partly overlaps a mirror of offset=%" PRIu64 " length=%" PRIu64
			       " in the same bank",
			       there.offset, there.length);
	*memory = *found;
	return 0;
}

int dm_mirror_memory_join(struct dm_mirror *mirror, struct dm_region_source *source,
			  struct dm_bank *bank, struct dm_error *error)
{
	DM_AUTO_FREE struct dm_mirror_memory *fresh = malloc(sizeof(*fresh));
	struct dm_mirror_memory *memory = fresh;
	int result;

	if (!fresh)
		return -ENOMEM;
	/* What someone who may only read the source writes must not reach another's flush. */
	*fresh = (struct dm_mirror_memory){ .device = dm_file_device(&mirror->file),
					    .bank = bank,
					    .source = *source,
					    .tenant = source->writable ? ANY_WRITER
								       : mirror->file.node->uid,
					    .size = mirror->file.size };
	dm_rwlock_init(&fresh->lock);
	DM_RANK_RWLOCK(&fresh->lock, DM_LOCK_MIRROR);
	DM_LOCK(&dm_mirror_memory_index(fresh)->lock);
	result = find_or_add(&memory, error);
	if (result)
		return result;
	if (memory == fresh) {
		*source = (struct dm_region_source){ 0 };
		fresh = NULL;
	}
	LIST_INSERT_HEAD(&memory->mirrors, mirror, link);
	memory->named++;
	memory->references++;
	mirror->memory = memory;
	mirror->joined = mirror->named = true;
	return 0;
}

/* Returns whether that was the last name. */
static bool forget_name(struct dm_mirror *mirror)
{
	struct dm_mirror_memory *memory = mirror->memory;

	DM_LOCK(&dm_mirror_memory_index(memory)->lock);
	if (!mirror->named)
		return false;
	mirror->named = false;
	if (--memory->named)
		return false;
	if (memory->source.file)
		tdelete(memory, &dm_mirror_memory_index(memory)->memories, compare);
	return true;
}

void dm_mirror_memory_unname(struct dm_mirror *mirror)
{
	if (!mirror->memory || !forget_name(mirror) || mirror->memory->needs_source)
		return;
	DM_LOCK_SHARED(&mirror->memory->lock);
	dm_region_source_let_go(&mirror->memory->source);
}

/* Returns whether that was the last mirror. */
static bool forget_mirror(struct dm_mirror *mirror)
{
	DM_LOCK(&dm_mirror_memory_index(mirror->memory)->lock);
	if (!mirror->joined)
		return false;
	mirror->joined = false;
	LIST_REMOVE(mirror, link);
	return LIST_EMPTY(&mirror->memory->mirrors);
}

void dm_mirror_memory_leave(struct dm_mirror *mirror)
{
	struct dm_mirror_memory *memory = mirror->memory;

	dm_mirror_memory_unname(mirror);
	if (!memory || !forget_mirror(mirror))
		return;
	DM_LOCK_EXCLUSIVE(&memory->lock);
	dm_mirror_memory_drop(memory);
	dm_region_source_close(&memory->source);
}

void dm_mirror_memory_put(struct dm_mirror_memory **put)
{
	struct dm_mirror_memory *memory = DM_TAKE(*put);

	if (!memory)
		return;
	DM_LOCK(&dm_mirror_memory_index(memory)->lock);
	if (!--memory->references)
		free(memory);
}
