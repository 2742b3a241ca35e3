/* Spaces in a bank with addresses. Each is one run of addresses, at least as long as its size. If
 * the device's memory is addressable (its back end has `write_at`), the bytes lie at that run. Any
 * other memory keeps them in a lower space, and the addresses are only an account. */
#include "banks.h"

#include <inttypes.h>

#define MOVE_STEP DM_MIB
/* A space that has had to move gets this share more, until it is idle. Otherwise two files that
 * grow side by side would be copied at every write. */
#define SPARE_DIVISOR 4

struct addressed {
	struct dm_space base;
	struct dm_space_owner *owner; /* NULL if the space never moves */
	/* Shared to reach the bytes, exclusive to change the members below. */
	pthread_rwlock_t lock;
	uint64_t size; /* in addressable memory, what lies past it is stale */
	uint64_t address;
	uint64_t length;          /* of the run */
	_Atomic uint64_t claimed; /* the part of the run that is not spare */
};

static struct addressed *addressed_from(struct dm_space *space)
{
	return DM_CONTAINER(space, struct addressed, base);
}

static struct dm_bank *bank_of(const struct addressed *space)
{
	return dm_bank_from(space->base.memory);
}

static struct dm_free_list *addresses_of(const struct addressed *space)
{
	return &bank_of(space)->banks->addresses;
}

/* The device's memory if it is addressable, or else NULL. */
static struct dm_memory *addressable(const struct addressed *space)
{
	return space->base.lower ? NULL : bank_of(space)->banks->memory;
}

static struct dm_range absolute(const struct addressed *space, struct dm_range range)
{
	return (struct dm_range){ space->address + range.offset, range.length };
}

/* Why the space has to keep its address, or NULL. */
static const char *reason_to_stay(const struct addressed *space)
{
	return space->owner ? space->owner->reason_to_stay(space->owner) : "it is in use";
}

/* Moves the space's entry in the channels' accounts to `length` bytes at `address`. */
static void account(struct addressed *space, uint64_t address, uint64_t length)
{
	struct dm_range before = { space->address, space->claimed }, after = { address, length };
	struct dm_bank *bank = bank_of(space);

	for (size_t i = 0; i < bank->channel_count; i++) {
		struct dm_bank *channel = &bank->channels[i];
		uint64_t change = dm_overlap(after, channel->area.range).length -
				  dm_overlap(before, channel->area.range).length;

		if (change)
			channel->memory.used += change;
	}
	space->address = address;
	space->claimed = length;
}

static void drop_spare(struct addressed *space)
{
	dm_free_list_give(addresses_of(space),
			  absolute(space, dm_span(space->claimed, space->length)));
	space->length = space->claimed;
}

/* Gives back the blocks past the first `size` bytes. */
static void trim(struct addressed *space, uint64_t size)
{
	uint64_t length = dm_min(space->claimed, dm_round_up(size, DM_BANK_ALIGN));

	if (addressable(space))
		dm_memory_refund(addressable(space), space->claimed - length);
	account(space, space->address, length);
	drop_spare(space);
}

static int fail_full(const struct addressed *space, uint64_t length, struct dm_error *error)
{
	struct dm_bank *bank = bank_of(space);
	uint64_t capacity = dm_bank_capacity(bank);

	return dm_fail(error, ENOSPC,
		       "needs %s in one piece, but bank %s (%s) has %s free, and at most %s in one",
		       DM_HUMAN(length), bank->name, DM_HUMAN(capacity),
		       DM_HUMAN(capacity - dm_min(capacity, dm_bank_used(bank))),
		       DM_HUMAN(dm_free_list_longest(addresses_of(space), bank->area)));
}

static int copy_to(const struct addressed *space, uint64_t address, struct dm_error *error)
{
	DM_AUTO_FREE void *bytes = malloc(MOVE_STEP);
	int result = bytes ? 0 : -ENOMEM;

	for (uint64_t at = 0; at < space->size && !result; at += MOVE_STEP) {
		struct dm_range piece = dm_clip((struct dm_range){ at, MOVE_STEP }, space->size);
		struct dm_range to = { address + at, piece.length };

		result = dm_memory_read_at(addressable(space), absolute(space, piece), bytes, error)
				 ?: dm_memory_write_at(addressable(space), to, bytes, error);
	}
	return result;
}

/* The old run is kept until the copy is whole, so that a failure loses nothing. */
static int move(struct addressed *space, uint64_t length, struct dm_error *error)
{
	uint64_t spare = space->size ? dm_round_up(length / SPARE_DIVISOR, DM_BANK_ALIGN) : 0;
	struct dm_free_list *addresses = addresses_of(space);
	struct dm_range run = { 0, length + spare };
	struct dm_area area = bank_of(space)->area;
	int result = dm_free_list_take(addresses, area, run.length, &run.offset);

	if (result == -ENOSPC && spare) {
		run.length = length;
		result = dm_free_list_take(addresses, area, run.length, &run.offset);
	}
	if (result)
		return result == -ENOSPC ? fail_full(space, length, error) : result;
	result = addressable(space) && space->size ? copy_to(space, run.offset, error) : 0;
	dm_free_list_give(addresses, result ? run : absolute(space, dm_span(0, space->length)));
	if (result)
		return result;
	account(space, run.offset, space->claimed);
	space->length = run.length;
	return 0;
}

static int lengthen(struct addressed *space, uint64_t length, struct dm_error *error)
{
	struct dm_range more = absolute(space, dm_span(space->length, length));
	const char *reason;

	if (!space->length)
		return move(space, length, error);
	if (!dm_free_list_take_at(addresses_of(space), bank_of(space)->area, more)) {
		space->length = length;
		return 0;
	}
	reason = reason_to_stay(space);
	if (!reason)
		return move(space, length, error);
	return dm_fail(error, ENOSPC,
		       "it has no room to grow to %s at 0x%" PRIx64 ", and cannot move while %s",
		       DM_HUMAN(length), space->address, reason);
}

/* Makes the run hold the first `size` bytes. */
static int claim(struct addressed *space, uint64_t size, struct dm_error *error)
{
	uint64_t length = dm_round_up(size, DM_BANK_ALIGN);
	uint64_t more = length - dm_min(length, space->claimed);
	struct dm_memory *memory = addressable(space);
	int result;

	if (!more)
		return 0;
	if (length > dm_bank_capacity(bank_of(space)))
		return fail_full(space, length, error);
	if (memory && dm_memory_charge(memory, more))
		return dm_memory_fail_full(memory, more, error);
	result = length > space->length ? lengthen(space, length, error) : 0;
	if (!result)
		account(space, space->address, length);
	else if (memory)
		dm_memory_refund(memory, more);
	return result;
}

static int addressed_create(struct dm_memory *memory, struct dm_space **created,
			    struct dm_error *error)
{
	DM_AUTO_FREE struct addressed *space = calloc(1, sizeof(*space));
	struct dm_memory *real = dm_bank_from(memory)->banks->memory;
	int result = space ? 0 : -ENOMEM;

	if (!result && !real->backend->write_at)
		result = dm_space_create(real, &space->base.lower, error);
	if (result)
		return result;
	dm_rwlock_init(&space->lock);
	*created = &DM_TAKE(space)->base;
	return 0;
}

static void addressed_destroy(struct dm_space *base)
{
	struct addressed *space = addressed_from(base);

	trim(space, 0);
	dm_space_destroy(space->base.lower);
	pthread_rwlock_destroy(&space->lock);
	free(space);
}

static int zero(const struct addressed *space, struct dm_range range, struct dm_error *error)
{
	return addressable(space)
		       ? dm_memory_zero_at(addressable(space), absolute(space, range), error)
		       : 0;
}

static int addressed_resize(struct dm_space *base, uint64_t size, struct dm_error *error)
{
	struct addressed *space = addressed_from(base);
	uint64_t before;
	int result;

	DM_LOCK_EXCLUSIVE(&space->lock);
	before = space->claimed;
	result = claim(space, size, error) ?: zero(space, dm_span(space->size, size), error);
	if (!result && space->base.lower)
		result = dm_space_resize(space->base.lower, size, error);
	if (result) {
		trim(space, before);
		return result;
	}
	/* A space that must stay keeps a block even while it is empty, as it is after O_TRUNC. */
	if (size <= space->size)
		trim(space, size ?: reason_to_stay(space) != NULL);
	space->size = size;
	return 0;
}

static int addressed_populate(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	struct addressed *space = addressed_from(base);
	uint64_t before;
	int result;

	DM_LOCK_EXCLUSIVE(&space->lock);
	before = space->claimed;
	result = claim(space, dm_end(range), error);
	/* Host RAM may be standing in for far more than there is, so it is taken as it is used. */
	if (!result && space->base.lower && !base->memory->is_host)
		result = dm_space_populate(space->base.lower, range, error);
	if (result)
		trim(space, before);
	return result;
}

static int addressed_release(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	struct addressed *space = addressed_from(base);

	if (space->base.lower)
		return dm_space_release(space->base.lower, range, error);
	DM_LOCK_SHARED(&space->lock);
	return zero(space, dm_clip(range, space->size), error);
}

static int addressed_read(struct dm_space *base, struct dm_range range, void *data,
			  struct dm_error *error)
{
	struct addressed *space = addressed_from(base);
	struct dm_range present;

	DM_LOCK_SHARED(&space->lock);
	present = dm_clip(range, space->size);
	memset((char *)data + present.length, 0, range.length - present.length);
	return dm_memory_read_at(addressable(space), absolute(space, present), data, error);
}

static int put(const struct addressed *space, struct dm_range range, const void *data,
	       struct dm_error *error)
{
	if (space->base.lower)
		return dm_space_write(space->base.lower, range, data, error);
	return dm_memory_write_at(addressable(space), absolute(space, range), data, error);
}

static int put_growing(struct addressed *space, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	uint64_t before;
	int result;

	DM_LOCK_EXCLUSIVE(&space->lock);
	before = space->claimed;
	result = claim(space, dm_end(range), error)
			 ?: zero(space, dm_span(space->size, range.offset), error)
			 ?: put(space, range, data, error);
	if (result)
		trim(space, before);
	else
		space->size = dm_max(space->size, dm_end(range));
	return result;
}

static int addressed_write(struct dm_space *base, struct dm_range range, const void *data,
			   struct dm_error *error)
{
	struct addressed *space = addressed_from(base);

	{
		DM_LOCK_SHARED(&space->lock);
		if (dm_end(range) <= space->size)
			return put(space, range, data, error);
	}
	return put_growing(space, range, data, error);
}

static uint64_t addressed_allocated(struct dm_space *base)
{
	return addressed_from(base)->claimed;
}

/* `idle` runs alone on its space, so it needs no lock. */
static void addressed_idle(struct dm_space *base)
{
	drop_spare(addressed_from(base));
}

/* An importer cannot be told that memory has run out, so all of the lower space is populated now.
 */
static int addressed_export(struct dm_space *base, struct dm_part *part, bool writable,
			    struct dm_export *export, struct dm_error *error)
{
	struct dm_range all = dm_span(0, addressed_from(base)->claimed);

	return dm_space_populate(base->lower, all, error)
		       ?: dm_space_export(base->lower, part, writable, export, error);
}

const struct dm_backend dm_addressed_backend = {
	.explains_full = true,
	.create = addressed_create,
	.destroy = addressed_destroy,
	.resize = addressed_resize,
	.populate = addressed_populate,
	.release = addressed_release,
	.read = addressed_read,
	.write = addressed_write,
	.allocated = addressed_allocated,
	.idle = addressed_idle,
	.export = addressed_export,
};

void dm_addressed_set_owner(struct dm_space *space, struct dm_space_owner *owner)
{
	addressed_from(space)->owner = owner;
}

bool dm_bank_address(struct dm_space *base, uint64_t *address)
{
	if (base->memory->backend != &dm_addressed_backend)
		return false;
	/* Whoever has just pinned the file waits here for a move that began before. */
	DM_LOCK_SHARED(&addressed_from(base)->lock);
	*address = addressed_from(base)->address;
	return addressed_from(base)->claimed;
}
