/* Where operations go, and what they write. */
#include "coherence.h"

struct dm_range pick_within(struct dm_range zone, uint64_t most, uint64_t unit)
{
	struct dm_range room = dm_narrow(zone, unit);
	uint64_t units = room.length / unit, first = below(units);
	uint64_t count = 1 + below(dm_min(units - first, dm_div_up(most, unit)));

	return (struct dm_range){ room.offset + first * unit, count * unit };
}

struct dm_range pick_writable(uint64_t unit)
{
	uint64_t size = model_size();

	switch (below(10)) {
	case 0:
		return pick_within(ROOMY, MOST_LENGTH, PAGE);
	case 1:
		return pick_within(ROOMY, MOST_LENGTH, unit);
	case 2:
		return pick_within(ROOMY, 2 * PAGE, unit);
	case 3:
		return pick_within(TAIL, 4 * PAGE, unit);
	case 4: /* beside the end, which others move */
		return pick_within(dm_span(size - 2 * PAGE, size), SECTOR, unit);
	default:
		return pick_within(CROWDED, SECTOR, unit);
	}
}

struct dm_range pick_readable(uint64_t unit)
{
	switch (below(8)) {
	case 0:
		return pick_within(BEHIND, BEHIND.length, unit);
	case 1:
		return CROWDED;
	default:
		return pick_writable(unit);
	}
}

uint64_t pick_data(uint64_t unit)
{
	return dm_round_down(below(POOL_SIZE - MOST_LENGTH), unit);
}
