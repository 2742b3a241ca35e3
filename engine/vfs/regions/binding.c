/* Binding the tiles of a sparse array, in steps that can be taken back. Static functions hold the
 * array's I/O lock exclusively. */
#include "array.h"

#include <dm/pagecache.h>
#include <dm/rights.h>

#include <inttypes.h>

struct dm_rebinding {
	struct dm_array *array; /* in use, with a reference to its node */
	struct dm_tile_box box;
	uint64_t count;          /* of the box's tiles, how many have been changed */
	struct dm_tile before[]; /* each with a reference to its pool */
};

/* Offsets are stored with this bit, as 0 means absent. */
#define PRESENT 1

struct dm_tile dm_array_tile(const struct dm_array *array, uint64_t index)
{
	return (struct dm_tile){ dm_radix_pointer(dm_radix_get(&array->tile_pools, index)),
				 dm_radix_get(&array->tile_offsets, index) & ~(uint64_t)PRESENT };
}

static void close_pool(struct dm_array *array, struct dm_tile_pool *pool)
{
	HASH_DEL(array->pools, pool);
	dm_region_source_close(&pool->source);
	free(pool);
}

static void put_pool(struct dm_array *array, struct dm_tile_pool *pool)
{
	if (pool && !--pool->references)
		close_pool(array, pool);
}

void dm_array_clear(struct dm_array *array)
{
	for (struct dm_tile_pool *next, *pool = array->pools; pool; pool = next) {
		next = pool->hh.next;
		close_pool(array, pool);
	}
	dm_radix_clear(&array->tile_pools);
	dm_radix_clear(&array->tile_offsets);
	array->bound = 0;
}

static int get_pool(struct dm_array *array, struct dm_node *node, const struct dm_caller *caller,
		    struct dm_tile_pool **pool, struct dm_error *error)
{
	DM_AUTO_SOURCE struct dm_region_source source = { 0 };
	int result;
	uintptr_t key;

	if (node->tree != &dm_file_device(&array->file)->buffers)
		return dm_fail(error, EINVAL, "a pool is a buffer on the array's own device");
	result = dm_region_source_open(&source, node, caller, error);
	if (result)
		return result;
	key = (uintptr_t)node | source.writable;
	HASH_FIND(hh, array->pools, &key, sizeof(key), *pool);
	if (!*pool) {
		DM_AUTO_FREE struct dm_tile_pool *fresh = calloc(1, sizeof(*fresh));

		if (!fresh)
			return -ENOMEM;
		fresh->key = key;
		HASH_ADD(hh, array->pools, key, sizeof(key), fresh);
		if (!DM_HASH_ADDED(fresh))
			return -ENOMEM;
		fresh->source = source;
		source.file = source.token = NULL;
		*pool = DM_TAKE(fresh);
	}
	(*pool)->source.range = source.range; /* it may have grown */
	(*pool)->references++;
	return 0;
}

static int check_pool(const struct dm_tile_pool *pool, uint64_t offset, uint64_t tiles,
		      struct dm_error *error)
{
	uint64_t size = pool->source.range.length;

	if (offset % DM_TILE)
		return dm_fail(error, EINVAL,
			       "the offset in the pool must be a multiple of 64 KiB");
	if (offset > size || tiles * DM_TILE > size - offset)
		return dm_fail(error, ERANGE,
			       "the tiles need %" PRIu64 " bytes from offset %" PRIu64
			       ", but the pool has %" PRIu64,
			       tiles * DM_TILE, offset, size);
	return 0;
}

/* Puts `*tile` in the array and the old tile in `*tile`, references and all. */
static int swap_tile(struct dm_array *array, uint64_t index, struct dm_tile *tile)
{
	struct dm_tile old = dm_array_tile(array, index);

	/* Only a tile that was unbound can fail, and then its offset means nothing. */
	if (dm_radix_set(&array->tile_offsets, index, tile->pool ? tile->offset | PRESENT : 0) ||
	    dm_radix_set(&array->tile_pools, index, (uintptr_t)tile->pool))
		return -ENOMEM;
	array->bound += (uint64_t)(!!tile->pool - !!old.pool);
	*tile = old;
	return 0;
}

/* What it takes to undo them is host memory, so there is a limit for the whole device. */
static _Atomic uint64_t *changing_tiles(const struct dm_array *array)
{
	return &dm_file_device(&array->file)->region_index.changing_tiles;
}

static void finish(struct dm_rebinding *rebinding, bool take_back)
{
	struct dm_array *array = rebinding->array;

	for (uint64_t i = 0; i < rebinding->count; i++) {
		if (take_back)
			swap_tile(array, dm_tile_box_at(&rebinding->box, i), &rebinding->before[i]);
		put_pool(array, rebinding->before[i].pool);
	}
	array->pending -= rebinding->count;
	*changing_tiles(array) -= dm_tile_box_size(&rebinding->box);
	free(rebinding);
}

static int apply(struct dm_array *array, const struct dm_tile_box *box, struct dm_tile first,
		 struct dm_rebinding **made, struct dm_error *error)
{
	uint64_t count = dm_tile_box_size(box);
	struct dm_rebinding *rebinding;

	if (!dm_add_within(changing_tiles(array), count, DM_MOST_TILES))
		return dm_fail(error, E2BIG,
			       "the batches under way on a device change at most %" PRIu64 " tiles",
			       DM_MOST_TILES);
	rebinding = malloc(sizeof(*rebinding) + count * sizeof(struct dm_tile));
	if (!rebinding) {
		*changing_tiles(array) -= count;
		return -ENOMEM;
	}
	*rebinding = (struct dm_rebinding){ .array = array, .box = *box };
	for (uint64_t i = 0; i < count; i++, rebinding->count++, array->pending++) {
		rebinding->before[i] = (struct dm_tile){ first.pool, first.offset + i * DM_TILE };
		if (swap_tile(array, dm_tile_box_at(box, i), &rebinding->before[i])) {
			finish(rebinding, true);
			return -ENOMEM;
		}
		if (first.pool)
			first.pool->references++;
	}
	*made = rebinding;
	return 0;
}

static int rebind(struct dm_array *array, const struct dm_binding *binding,
		  const struct dm_caller *caller, struct dm_rebinding **made,
		  struct dm_error *error)
{
	struct dm_tile first = { .offset = binding->offset };
	struct dm_tile_box box = { 0 };
	int result;

	if (!dm_node_is_named(array->file.node))
		return dm_fail(error, ENOENT, "the array has been removed");
	result = dm_geometry_select(&array->geometry, binding, &box, error);
	if (!result && binding->pool)
		result = get_pool(array, binding->pool, caller, &first.pool, error);
	if (!result && first.pool)
		result = check_pool(first.pool, first.offset, dm_tile_box_size(&box), error);
	result = result ?: apply(array, &box, first, made, error);
	put_pool(array, first.pool);
	return result;
}

int dm_array_bind(struct dm_node *node, const struct dm_binding *binding,
		  const struct dm_caller *caller, struct dm_rebinding **made,
		  struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result;

	if (!file || !dm_file_is(file, DM_KIND_ARRAY))
		return dm_node_error(node, dm_fail(error, EINVAL, "not a sparse array"), error);
	if (!dm_node_allows(node, caller, W_OK))
		return dm_node_error(node, dm_fail(error, EACCES, "no permission to write it"),
				     error);
	/* What a mapping has changed belongs to the old tiles. */
	dm_file_collect(file, DM_WHOLE);
	result = DM_EXCLUSIVE(&file->io_lock,
			      rebind(dm_array_from(file), binding, caller, made, error));
	if (result)
		return result;
	dm_file_note_volatile(binding->pool ? binding->pool->file : NULL);
	dm_node_get(DM_TAKE(file)->node);
	return 0;
}

void dm_rebinding_end(struct dm_rebinding *rebinding, bool take_back)
{
	DM_AUTO_NODE struct dm_node *node = rebinding->array->file.node;
	DM_AUTO_USE struct dm_file *file = node->file;
	bool is_last;

	pthread_rwlock_wrlock(&file->io_lock);
	is_last = dm_array_from(file)->pending == rebinding->count;
	finish(rebinding, take_back);
	pthread_rwlock_unlock(&file->io_lock);
	/* Once for a whole batch. */
	if (is_last)
		dm_file_renew(file, DM_WHOLE);
}
