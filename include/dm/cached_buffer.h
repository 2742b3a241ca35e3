/* A buffer with a store: a cached file, whose source is its file there, through the checksums. */
#pragma once

#include <dm/checksums.h>
#include <dm/file.h>

/* What only a buffer whose bytes are reached has any need of. Most files of a large store are only
 * ever looked up. */
struct dm_buffer_cache {
	struct dm_file *file;
	struct dm_cached_file cached;
	struct dm_checksums checksums;
	uint64_t writer_closed_ms;
	bool had_holders; /* when its pages were last reconsidered */

	/* For tiers. */
	unsigned token_takers;      /* under the node's lock */
	uint64_t outlives_until_ms; /* if another device has replaced it; likewise */
	_Atomic uint64_t rewrites;  /* rises before we change its bytes or its size */
};

struct dm_cached_buffer {
	struct dm_file file;
	struct dm_store_file *stored;
	struct dm_buffer_cache *_Atomic cache; /* set once, under the node's lock */
	/* In the last tier, and set under its tree's lock. It has a reference to its own node. */
	struct dm_file *_Atomic token_owner;
};

static inline struct dm_cached_buffer *dm_cached_buffer_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct dm_cached_buffer, file);
}

static inline struct dm_store_file *dm_file_stored(struct dm_file *file)
{
	return dm_cached_buffer_from(file)->stored;
}

/* Whether the name of a file of any kind now means other contents. */
static inline bool dm_file_is_stale(struct dm_file *file)
{
	return dm_file_is(file, DM_KIND_CACHED) && dm_file_stored(file)->source.stale;
}

/* NULL until dm_buffer_make_cache(), which every open and write token has been through. */
static inline struct dm_buffer_cache *dm_buffer_cache(struct dm_file *file)
{
	return dm_cached_buffer_from(file)->cache;
}

/* Gives the buffer its cache unless it has one, or returns -ENOMEM. Takes the node's lock. */
int dm_buffer_make_cache(struct dm_file *file);

/* Makes `node` the owner of `store_file`, and a cache of it. After a failure that is still the
 * caller's. */
int dm_cached_buffer_create(struct dm_node *node, struct dm_store_file *store_file);

/* Whether the file was last seen longer in the store, and its readers may be owed that. */
bool dm_cached_buffer_has_grown(struct dm_file *file);
/* Extends such a file if it was only appended to. It may read all of it, and wait for the kernel.
 */
void dm_cached_buffer_follow_growth(struct dm_file *file);
