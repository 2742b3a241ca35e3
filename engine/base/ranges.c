#include <dm/ranges.h>

/* The index of the first item that ends after `offset`. */
static size_t first_after(const struct dm_ranges *set, uint64_t offset)
{
	size_t low = 0;
	size_t high = set->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (dm_end(set->items[middle]) > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

void dm_ranges_free(struct dm_ranges *set)
{
	free(set->items);
	*set = (struct dm_ranges){ 0 };
}

/* Puts `count` pieces in place of the items from `first` up to `end`. */
static int replace(struct dm_ranges *set, size_t first, size_t end, const struct dm_range *pieces,
		   size_t count)
{
	size_t after = set->count - (end - first) + count;

	if (after > set->count) {
		struct dm_range *items = reallocarray(set->items, after, sizeof(*items));

		if (!items)
			return -ENOMEM;
		set->items = items;
	}
	if (!after) {
		dm_ranges_free(set);
		return 0;
	}
	for (size_t i = first; i < end; i++)
		set->total -= set->items[i].length;
	memmove(set->items + first + count, set->items + end, (set->count - end) * sizeof(*pieces));
	for (size_t i = 0; i < count; i++) {
		set->items[first + i] = pieces[i];
		set->total += pieces[i].length;
	}
	set->count = after;
	return 0;
}

int dm_ranges_add(struct dm_ranges *set, struct dm_range range)
{
	size_t first = range.offset ? first_after(set, range.offset - 1) : 0;
	size_t end = first;

	if (!range.length)
		return 0;
	for (; end < set->count && set->items[end].offset <= dm_end(range); end++)
		range = dm_span(dm_min(range.offset, set->items[end].offset),
				dm_max(dm_end(range), dm_end(set->items[end])));
	return replace(set, first, end, &range, 1);
}

int dm_ranges_add_widened(struct dm_ranges *set, const struct dm_ranges *other, uint64_t unit,
			  uint64_t size)
{
	int result = 0;

	DM_FOR_RANGES(range, other)
		result = result ?: dm_ranges_add(set, dm_clip(dm_widen(*range, unit), size));
	return result;
}

int dm_ranges_remove(struct dm_ranges *set, struct dm_range range)
{
	size_t first = first_after(set, range.offset);
	size_t end = first;
	struct dm_range kept[2];
	size_t count = 0;

	while (range.length && end < set->count && set->items[end].offset < dm_end(range))
		end++;
	if (end == first)
		return 0;
	kept[count] = dm_span(set->items[first].offset, range.offset);
	count += kept[count].length != 0;
	kept[count] = dm_span(dm_end(range), dm_end(set->items[end - 1]));
	count += kept[count].length != 0;
	return replace(set, first, end, kept, count);
}

uint64_t dm_ranges_overlap(const struct dm_ranges *set, struct dm_range range)
{
	uint64_t bytes = 0;

	for (size_t i = first_after(set, range.offset);
	     i < set->count && set->items[i].offset < dm_end(range); i++)
		bytes += dm_overlap(set->items[i], range).length;
	return bytes;
}

bool dm_ranges_at(const struct dm_ranges *set, uint64_t offset, uint64_t *until)
{
	size_t i = first_after(set, offset);
	bool inside = i < set->count && set->items[i].offset <= offset;

	if (inside)
		*until = dm_end(set->items[i]);
	else
		*until = i < set->count ? set->items[i].offset : DM_SIZE_MAX;
	return inside;
}
