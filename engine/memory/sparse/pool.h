/* A device's memory, handed out in lots. A driver only allocates, frees and copies; the pool keeps
 * the account, and packs what is smaller than the driver's granule into shared slabs. */
#pragma once

#include <dm/backend.h>
#include <dm/free_list.h>
#include <dm/radix.h>

/* The unit of every lot, and of what a space knows to be populated or written. */
#define DM_POOL_BLOCK (4 * DM_KIB)

/* A byte of device memory. */
struct dm_spot {
	void *allocation; /* the driver's */
	uint64_t offset;
};

static inline struct dm_spot dm_spot_plus(struct dm_spot spot, uint64_t bytes)
{
	return (struct dm_spot){ spot.allocation, spot.offset + bytes };
}

struct dm_pool;

/* Calls come from any thread at once. They may complete late, but take effect in the order in
 * which they return. Errors are as in struct dm_backend. */
struct dm_driver {
	/* Whole granules, which may hold anything. */
	int (*allocate)(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
			struct dm_error *error);
	/* A whole allocation. With a granule of one block: any run of allocated blocks. */
	void (*free)(struct dm_pool *pool, struct dm_spot spot, uint64_t length);
	int (*read)(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		    struct dm_error *error);
	int (*write)(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		     struct dm_error *error);
	/* Optional: as in struct dm_backend. */
	bool (*lend)(struct dm_pool *pool, struct dm_spot from, uint64_t length, dm_sink *sink,
		     void *context);
	/* Optional: without it, zeros are written. */
	int (*zero)(struct dm_pool *pool, struct dm_spot to, uint64_t length,
		    struct dm_error *error);
	/* Between two allocations. Not needed with a granule of one block. */
	int (*copy)(struct dm_pool *pool, struct dm_spot to, struct dm_spot from, uint64_t length,
		    struct dm_error *error);
	/* Waits for all earlier calls. Needed with `copy` and `export`. */
	int (*finish)(struct dm_pool *pool, struct dm_error *error);
	/* Optional: returns a new descriptor for an allocation. */
	int (*export)(struct dm_pool *pool, void *allocation, struct dm_error *error);
};

/* A back end embeds it in its own state. */
struct dm_pool {
	struct dm_memory memory;
	const struct dm_driver *driver;
	uint64_t granule; /* a power of two, at least one block */
	bool is_cache;    /* of a store */

	pthread_mutex_t lock;       /* for the rest; taken after a space's locks */
	struct dm_radix slabs;      /* by serial number */
	struct dm_free_list unused; /* parts of slabs, by slab address */
	uint64_t serial;
};

/* Contiguous device memory that belongs to one space. */
struct dm_lot {
	struct dm_spot spot;
	uint64_t length;
	uint64_t slab_address; /* 0 unless it is packed into a slab */
	uint64_t charge;       /* what giving it back refunds; slabs are charged whole instead */
};

static inline struct dm_pool *dm_pool_from(struct dm_memory *memory)
{
	return DM_CONTAINER(memory, struct dm_pool, memory);
}

/* Whether the driver deals in single blocks, so that no memory is ever packed, spare or moved. */
static inline bool dm_pool_is_exact(const struct dm_pool *pool)
{
	return pool->granule == DM_POOL_BLOCK;
}

void dm_pool_init(struct dm_pool *pool, const struct dm_driver *driver, uint64_t granule,
		  const struct dm_memory_config *config);
/* Every lot has been given back. */
void dm_pool_destroy(struct dm_pool *pool);

/* For struct dm_backend's `set_capacity`: refuses less than a granule, or more than there is. */
int dm_pool_check_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error);

/* The longest that a lot should be: a small share of the capacity, and at most 128 MiB. */
uint64_t dm_pool_longest_lot(const struct dm_pool *pool);

/* `length` is whole granules, or else fewer blocks than one. Up to `prepaid` bytes are not charged,
 * because the caller will move that much charge over from lots that this one replaces. */
int dm_pool_take(struct dm_pool *pool, uint64_t length, uint64_t prepaid, struct dm_lot *lot,
		 struct dm_error *error);
void dm_pool_give(struct dm_pool *pool, struct dm_lot lot);

int dm_pool_zero(struct dm_pool *pool, struct dm_spot to, uint64_t length, struct dm_error *error);

/* Whether parts of `lot` can be given back on their own. */
bool dm_lot_is_divisible(const struct dm_pool *pool, const struct dm_lot *lot);
/* Some whole blocks of a divisible lot. */
struct dm_lot dm_lot_part(const struct dm_lot *lot, struct dm_range part);
/* Whether `second` carries on where `first` ends, so that they can be one lot. */
bool dm_lot_adjoins(const struct dm_pool *pool, const struct dm_lot *first,
		    const struct dm_lot *second);
