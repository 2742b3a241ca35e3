/* Spaces in a bank that has only a capacity. Each block that is written or populated counts. */
#include "banks.h"

#include <dm/lease.h>

struct metered {
	struct dm_space space;
	struct dm_lease lock; /* held while blocks come or go */
	struct dm_radix blocks;
	uint64_t size;
};

static struct metered *metered_from(struct dm_space *space)
{
	return DM_CONTAINER(space, struct metered, space);
}

static struct dm_range in_blocks(struct dm_range bytes)
{
	return (struct dm_range){ bytes.offset / DM_BANK_ALIGN, bytes.length / DM_BANK_ALIGN };
}

/* counted(), missing() and forget() hold the lock, and take whole blocks. */

static uint64_t counted(const struct metered *metered, struct dm_range range)
{
	return dm_bits_count(&metered->blocks, in_blocks(range)) * DM_BANK_ALIGN;
}

static uint64_t missing(const struct metered *metered, struct dm_range range)
{
	return range.length - counted(metered, range);
}

static void forget(struct metered *metered, struct dm_range range)
{
	dm_memory_refund(metered->space.memory, counted(metered, range));
	dm_bits_clear(&metered->blocks, in_blocks(range));
}

static int metered_create(struct dm_memory *memory, struct dm_space **space, struct dm_error *error)
{
	DM_AUTO_FREE struct metered *metered = calloc(1, sizeof(*metered));
	int result;

	if (!metered)
		return -ENOMEM;
	result = dm_space_create(dm_bank_from(memory)->banks->memory, &metered->space.lower, error);
	if (result)
		return result;
	*space = &DM_TAKE(metered)->space;
	return 0;
}

static void metered_destroy(struct dm_space *space)
{
	struct metered *metered = metered_from(space);

	dm_space_destroy(space->lower);
	forget(metered, dm_span(0, DM_SIZE_MAX + 1));
	free(metered);
}

static int metered_resize(struct dm_space *space, uint64_t size, struct dm_error *error)
{
	struct metered *metered = metered_from(space);
	int result;

	DM_LEASE(&metered->lock, DM_LOCK_BANK);
	result = dm_space_resize(space->lower, size, error);
	if (result)
		return result;
	if (size <= metered->size)
		forget(metered, dm_narrow(dm_span(size, DM_SIZE_MAX + 1), DM_BANK_ALIGN));
	metered->size = size;
	return 0;
}

static int fail_full(struct dm_bank *bank, uint64_t needed, struct dm_error *error)
{
	uint64_t capacity = dm_bank_capacity(bank);

	return dm_fail(error, ENOSPC, "needs %s, but %s of bank %s (%s) is free", DM_HUMAN(needed),
		       DM_HUMAN(capacity - dm_bank_used(bank)), bank->name, DM_HUMAN(capacity));
}

/* Writes `data`, or without it populates, if the bank has room. Holds the lock. */
static int take(struct metered *metered, struct dm_range range, const void *data,
		struct dm_error *error)
{
	struct dm_memory *memory = metered->space.memory;
	struct dm_range whole = dm_widen(range, DM_BANK_ALIGN);
	uint64_t needed = missing(metered, whole);
	int result;

	if (dm_memory_charge(memory, needed))
		return fail_full(dm_bank_from(memory), needed, error);
	result = data ? dm_space_write(metered->space.lower, range, data, error)
		      : dm_space_populate(metered->space.lower, range, error);
	if (!result && data)
		metered->size = dm_max(metered->size, dm_end(range));
	result = result ?: dm_bits_set(&metered->blocks, in_blocks(whole));
	if (result)
		dm_memory_refund(memory, missing(metered, whole));
	return result;
}

static int metered_populate(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	DM_LEASE(&metered_from(space)->lock, DM_LOCK_BANK);
	return take(metered_from(space), range, NULL, error);
}

static bool only_overwrites(struct metered *metered, struct dm_range range)
{
	DM_LEASE(&metered->lock, DM_LOCK_BANK);
	return dm_end(range) <= metered->size && !missing(metered, dm_widen(range, DM_BANK_ALIGN));
}

static int metered_write(struct dm_space *space, struct dm_range range, const void *data,
			 struct dm_error *error)
{
	if (only_overwrites(metered_from(space), range))
		return dm_space_write(space->lower, range, data, error);
	DM_LEASE(&metered_from(space)->lock, DM_LOCK_BANK);
	return take(metered_from(space), range, data, error);
}

static int metered_release(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	int result;

	DM_LEASE(&metered_from(space)->lock, DM_LOCK_BANK);
	result = dm_space_release(space->lower, range, error);
	if (!result)
		forget(metered_from(space), dm_narrow(range, DM_BANK_ALIGN));
	return result;
}

static uint64_t metered_allocated(struct dm_space *space)
{
	return dm_space_allocated(space->lower);
}

static int metered_export(struct dm_space *space, struct dm_part *part, bool writable,
			  struct dm_export *export, struct dm_error *error)
{
	return dm_space_export(space->lower, part, writable, export, error);
}

const struct dm_backend dm_metered_backend = {
	.explains_full = true,
	.create = metered_create,
	.destroy = metered_destroy,
	.resize = metered_resize,
	.populate = metered_populate,
	.release = metered_release,
	.write = metered_write,
	.allocated = metered_allocated,
	.export = metered_export,
};
