#include "pool.h"

#define LONGEST_LOT (128 * DM_MIB)
/* A cache gives memory back lot by lot, so even a small one needs this many. */
#define FEWEST_LOTS 32

/* One granule that holds small lots of any spaces. It is never exported. */
struct slab {
	struct dm_spot spot;
	uint64_t used;
};

void dm_pool_init(struct dm_pool *pool, const struct dm_driver *driver, uint64_t granule,
		  const struct dm_memory_config *config)
{
	pool->driver = driver;
	pool->granule = granule;
	pool->is_cache = config->page_size != 0;
	pthread_mutex_init(&pool->lock, NULL);
}

void dm_pool_destroy(struct dm_pool *pool)
{
	dm_free_list_clear(&pool->unused);
	pthread_mutex_destroy(&pool->lock);
}

int dm_pool_check_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	uint64_t granule = dm_pool_from(memory)->granule;

	if (capacity < granule)
		return dm_fail(error, EINVAL, "size is %s, but this device allocates %s at a time",
			       DM_HUMAN(capacity), DM_HUMAN(granule));
	if (capacity > memory->total)
		return dm_fail(error, EINVAL, "size is %s, but the device has only %s",
			       DM_HUMAN(capacity), DM_HUMAN(memory->total));
	return 0;
}

uint64_t dm_pool_longest_lot(const struct dm_pool *pool)
{
	uint64_t length = LONGEST_LOT;

	while (length > pool->granule && length > pool->memory.capacity / FEWEST_LOTS)
		length /= 2;
	return dm_max(length, pool->granule);
}

static int take_granules(struct dm_pool *pool, uint64_t length, uint64_t prepaid,
			 struct dm_lot *lot, struct dm_error *error)
{
	int result;

	*lot = (struct dm_lot){ .length = length, .charge = length - dm_min(length, prepaid) };
	if (dm_memory_charge(&pool->memory, lot->charge)) {
		pool->memory.driver_is_full = false;
		return -ENOSPC;
	}
	result = pool->driver->allocate(pool, length, &lot->spot, error);
	pool->memory.driver_is_full = result == -ENOSPC;
	if (result)
		dm_memory_refund(&pool->memory, lot->charge);
	return result;
}

/* Slab addresses leave a gap after each slab, so that no free range spans two. */
static uint64_t slab_stride(const struct dm_pool *pool)
{
	return 2 * pool->granule;
}

static struct dm_range slab_range(const struct dm_pool *pool, uint64_t serial)
{
	return (struct dm_range){ serial * slab_stride(pool), pool->granule };
}

static void remove_slab(struct dm_pool *pool, uint64_t serial, struct slab *slab)
{
	dm_free_list_take_at(&pool->unused, DM_ANYWHERE, slab_range(pool, serial));
	dm_radix_set(&pool->slabs, serial, 0);
	pool->driver->free(pool, slab->spot, pool->granule);
	dm_memory_refund(&pool->memory, pool->granule);
	free(slab);
}

static int add_slab(struct dm_pool *pool, struct dm_error *error)
{
	struct slab *slab = calloc(1, sizeof(*slab));
	struct dm_lot lot;
	int result = slab ? take_granules(pool, pool->granule, 0, &lot, error) : -ENOMEM;
	uint64_t serial;

	if (result) {
		free(slab);
		return result;
	}
	slab->spot = lot.spot;
	serial = ++pool->serial;
	result = dm_radix_set(&pool->slabs, serial, (uintptr_t)slab)
			 ?: dm_free_list_give(&pool->unused, slab_range(pool, serial));
	if (result)
		remove_slab(pool, serial, slab);
	return result;
}

static int take_packed(struct dm_pool *pool, uint64_t length, struct dm_lot *lot,
		       struct dm_error *error)
{
	struct slab *slab;
	uint64_t address;
	int result;

	DM_LOCK(&pool->lock);
	result = dm_free_list_take(&pool->unused, DM_ANYWHERE, length, &address);
	if (result == -ENOSPC)
		result = add_slab(pool, error)
				 ?: dm_free_list_take(&pool->unused, DM_ANYWHERE, length, &address);
	if (result)
		return result;
	slab = dm_radix_pointer(dm_radix_get(&pool->slabs, address / slab_stride(pool)));
	slab->used += length;
	*lot = (struct dm_lot){ .spot = dm_spot_plus(slab->spot, address % slab_stride(pool)),
				.length = length,
				.slab_address = address };
	return 0;
}

static void give_packed(struct dm_pool *pool, struct dm_lot lot)
{
	uint64_t serial = lot.slab_address / slab_stride(pool);
	struct slab *slab;

	DM_LOCK(&pool->lock);
	/* With no host memory to note it in, the lot stays in use. */
	if (dm_free_list_give(&pool->unused, (struct dm_range){ lot.slab_address, lot.length }))
		return;
	slab = dm_radix_pointer(dm_radix_get(&pool->slabs, serial));
	slab->used -= lot.length;
	if (!slab->used)
		remove_slab(pool, serial, slab);
}

int dm_pool_take(struct dm_pool *pool, uint64_t length, uint64_t prepaid, struct dm_lot *lot,
		 struct dm_error *error)
{
	if (length < pool->granule)
		return take_packed(pool, length, lot, error);
	return take_granules(pool, length, prepaid, lot, error);
}

void dm_pool_give(struct dm_pool *pool, struct dm_lot lot)
{
	if (lot.slab_address) {
		give_packed(pool, lot);
		return;
	}
	pool->driver->free(pool, lot.spot, lot.length);
	dm_memory_refund(&pool->memory, lot.charge);
}

int dm_pool_zero(struct dm_pool *pool, struct dm_spot to, uint64_t length, struct dm_error *error)
{
	/* Not const: DMA drivers pin even what they only read for writing. */
	static char zeros[DM_POOL_BLOCK];
	int result = 0;

	if (pool->driver->zero)
		return pool->driver->zero(pool, to, length, error);
	for (uint64_t done = 0; done < length && !result; done += sizeof(zeros))
		result = pool->driver->write(pool, dm_spot_plus(to, done),
					     dm_min(length - done, sizeof(zeros)), zeros, error);
	return result;
}

bool dm_lot_is_divisible(const struct dm_pool *pool, const struct dm_lot *lot)
{
	return lot->slab_address || dm_pool_is_exact(pool);
}

struct dm_lot dm_lot_part(const struct dm_lot *lot, struct dm_range part)
{
	return (struct dm_lot){
		.spot = dm_spot_plus(lot->spot, part.offset),
		.length = part.length,
		.slab_address = lot->slab_address ? lot->slab_address + part.offset : 0,
		.charge = lot->slab_address ? 0 : part.length,
	};
}

bool dm_lot_adjoins(const struct dm_pool *pool, const struct dm_lot *first,
		    const struct dm_lot *second)
{
	if (first->slab_address)
		return first->slab_address + first->length == second->slab_address;
	return dm_pool_is_exact(pool) && first->spot.allocation == second->spot.allocation &&
	       first->spot.offset + first->length == second->spot.offset;
}
