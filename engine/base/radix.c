#include <dm/radix.h>

#define SHIFT 6
#define FANOUT (1U << SHIFT)

/* Slots hold values at height 1, and pointers to branches above it. No branch is empty. */
struct branch {
	uint64_t slots[FANOUT];
	unsigned count;
};

static bool reaches(unsigned height, uint64_t index)
{
	return height * SHIFT >= 64 || index >> (height * SHIFT) == 0;
}

static unsigned slot_of(uint64_t index, unsigned height)
{
	return (index >> ((height - 1) * SHIFT)) % FANOUT;
}

uint64_t dm_radix_get(const struct dm_radix *radix, uint64_t index)
{
	uint64_t slot = reaches(radix->height, index) ? radix->root : 0;

	for (unsigned height = radix->height; height && slot; height--) {
		const struct branch *branch = dm_radix_pointer(slot);

		slot = branch->slots[slot_of(index, height)];
	}
	return slot;
}

static int set_below(uint64_t *slot, unsigned height, uint64_t index, uint64_t value)
{
	struct branch *branch;
	uint64_t *child;
	int result;

	if (!height) {
		*slot = value;
		return 0;
	}
	branch = *slot ? dm_radix_pointer(*slot) : calloc(1, sizeof(*branch));
	if (!branch)
		return -ENOMEM;
	child = &branch->slots[slot_of(index, height)];
	branch->count -= *child != 0;
	result = set_below(child, height - 1, index, value);
	branch->count += *child != 0;
	*slot = branch->count ? (uintptr_t)branch : 0;
	if (!branch->count)
		free(branch);
	return result;
}

int dm_radix_set(struct dm_radix *radix, uint64_t index, uint64_t value)
{
	if (!value && !dm_radix_get(radix, index))
		return 0;
	if (!radix->root)
		radix->height = 0;
	for (; !reaches(radix->height, index); radix->height++) {
		struct branch *top;

		if (!radix->root)
			continue;
		top = calloc(1, sizeof(*top));
		if (!top)
			return -ENOMEM;
		top->slots[0] = radix->root;
		top->count = 1;
		radix->root = (uintptr_t)top;
	}
	return set_below(&radix->root, radix->height, index, value);
}

/* Searches the subtree whose first index is `base`. */
static uint64_t next_below(uint64_t slot, unsigned height, uint64_t base, uint64_t *index)
{
	const struct branch *branch = dm_radix_pointer(slot);

	if (!height) {
		*index = base;
		return slot;
	}
	for (uint64_t i = *index > base ? slot_of(*index, height) : 0; i < FANOUT; i++) {
		uint64_t first = base + (i << ((height - 1) * SHIFT));
		uint64_t value;

		if (!branch->slots[i])
			continue;
		value = next_below(branch->slots[i], height - 1, first, index);
		if (value)
			return value;
	}
	return 0;
}

uint64_t dm_radix_next(const struct dm_radix *radix, uint64_t *index)
{
	if (!radix->root || !reaches(radix->height, *index))
		return 0;
	return next_below(radix->root, radix->height, 0, index);
}

void dm_radix_erase(struct dm_radix *radix, uint64_t first, uint64_t end)
{
	for (uint64_t i = first; dm_radix_next(radix, &i) && i < end; i++)
		dm_radix_set(radix, i, 0);
}

/* The bits of `range` in a word that it overlaps. */
static uint64_t word_mask(uint64_t word, struct dm_range range)
{
	uint64_t low = dm_max(range.offset, word * 64) - word * 64;
	uint64_t high = dm_min(dm_end(range) - word * 64, 64);

	return high > low ? UINT64_MAX >> (64 - (high - low)) << low : 0;
}

int dm_bits_set(struct dm_radix *bits, struct dm_range range)
{
	for (uint64_t word = range.offset / 64; word * 64 < dm_end(range); word++) {
		int result =
			dm_radix_set(bits, word, dm_radix_get(bits, word) | word_mask(word, range));

		if (result)
			return result;
	}
	return 0;
}

void dm_bits_clear(struct dm_radix *bits, struct dm_range range)
{
	uint64_t word = range.offset / 64;

	for (uint64_t value; (value = dm_radix_next(bits, &word)) && word * 64 < dm_end(range);
	     word++)
		dm_radix_set(bits, word, value & ~word_mask(word, range));
}

uint64_t dm_bits_count(const struct dm_radix *bits, struct dm_range range)
{
	uint64_t word = range.offset / 64;
	uint64_t count = 0;

	for (uint64_t value; (value = dm_radix_next(bits, &word)) && word * 64 < dm_end(range);
	     word++)
		count += (unsigned)__builtin_popcountll(value & word_mask(word, range));
	return count;
}

bool dm_bits_next(const struct dm_radix *bits, uint64_t *index)
{
	uint64_t word = *index / 64;

	for (uint64_t value; (value = dm_radix_next(bits, &word)); word++) {
		value &= word_mask(word, dm_span(*index, (word + 1) * 64));
		if (value) {
			*index = word * 64 + (unsigned)__builtin_ctzll(value);
			return true;
		}
	}
	return false;
}
