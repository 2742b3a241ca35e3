/* The free ranges are a treap ordered by address, in which each node knows the longest range
 * beneath it. */
#include <dm/free_list.h>

#include <xxhash.h>

struct dm_free_range {
	struct dm_range range;
	uint64_t longest;
	uint64_t priority;
	struct dm_free_range *low, *high;
};

static uint64_t longest_in(const struct dm_free_range *tree)
{
	return tree ? tree->longest : 0;
}

static struct dm_free_range *updated(struct dm_free_range *node)
{
	node->longest =
		dm_max(node->range.length, dm_max(longest_in(node->low), longest_in(node->high)));
	return node;
}

/* Parts the ranges that start below `address` from the rest. */
static void split(struct dm_free_range *tree, uint64_t address, struct dm_free_range **low,
		  struct dm_free_range **high)
{
	if (!tree) {
		*low = *high = NULL;
	} else if (tree->range.offset < address) {
		split(tree->high, address, &tree->high, high);
		*low = updated(tree);
	} else {
		split(tree->low, address, low, &tree->low);
		*high = updated(tree);
	}
}

static struct dm_free_range *join(struct dm_free_range *low, struct dm_free_range *high)
{
	if (!low || !high)
		return low ?: high;
	if (low->priority > high->priority) {
		low->high = join(low->high, high);
		return updated(low);
	}
	high->low = join(low, high->low);
	return updated(high);
}

/* Enters `range` by way of `node`, which is freed if the range is empty. */
static void insert(struct dm_free_list *list, struct dm_free_range *node, struct dm_range range)
{
	struct dm_free_range *low, *high;

	if (!range.length) {
		free(node);
		return;
	}
	*node = (struct dm_free_range){ .range = range,
					.priority = XXH3_64bits(&range, sizeof(range)) };
	split(list->root, range.offset, &low, &high);
	list->root = join(join(low, updated(node)), high);
}

static struct dm_free_range *without(struct dm_free_range *tree, const struct dm_free_range *node)
{
	if (!tree)
		return NULL;
	if (tree == node)
		return join(tree->low, tree->high);
	if (node->range.offset < tree->range.offset)
		tree->low = without(tree->low, node);
	else
		tree->high = without(tree->high, node);
	return updated(tree);
}

static struct dm_free_range *containing(const struct dm_free_list *list, uint64_t address)
{
	struct dm_free_range *node = list->root;

	while (node && (address < node->range.offset || address >= dm_end(node->range)))
		node = address < node->range.offset ? node->low : node->high;
	return node;
}

int dm_free_list_give(struct dm_free_list *list, struct dm_range range)
{
	if (!range.length)
		return 0;
	DM_LOCK(&list->lock);
	struct dm_free_range *before = range.offset ? containing(list, range.offset - 1) : NULL;
	struct dm_free_range *after = containing(list, dm_end(range));
	struct dm_free_range *node = before ?: after ?: malloc(sizeof(*node));

	if (!node)
		return -ENOMEM;
	if (before) {
		range = dm_span(before->range.offset, dm_end(range));
		list->root = without(list->root, before);
	}
	if (after) {
		range.length += after->range.length;
		list->root = without(list->root, after);
		if (before)
			free(after);
	}
	insert(list, node, range);
	return 0;
}

static int take_at(struct dm_free_list *list, struct dm_range range)
{
	struct dm_free_range *node = containing(list, range.offset);
	struct dm_free_range *second = NULL;
	struct dm_range before, after;

	if (!node || range.length > dm_end(node->range) - range.offset)
		return -ENOSPC;
	before = dm_span(node->range.offset, range.offset);
	after = dm_span(dm_end(range), dm_end(node->range));
	if (before.length && after.length) {
		second = malloc(sizeof(*second));
		if (!second)
			return -ENOMEM;
	}
	list->root = without(list->root, node);
	insert(list, node, before.length ? before : after);
	if (second)
		insert(list, second, after);
	return 0;
}

int dm_free_list_take_at(struct dm_free_list *list, struct dm_area area, struct dm_range range)
{
	DM_LOCK(&list->lock);
	return dm_overlap(range, area.range).length == range.length ? take_at(list, range)
								    : -ENOSPC;
}

static bool find_within(const struct dm_free_range *tree, struct dm_range within, uint64_t length,
			uint64_t *address)
{
	struct dm_range part;

	if (!tree || tree->longest < length)
		return false;
	if (tree->range.offset > within.offset && find_within(tree->low, within, length, address))
		return true;
	part = dm_overlap(tree->range, within);
	if (part.length >= length) {
		*address = part.offset;
		return true;
	}
	return dm_end(tree->range) < dm_end(within) &&
	       find_within(tree->high, within, length, address);
}

int dm_free_list_take(struct dm_free_list *list, struct dm_area area, uint64_t length,
		      uint64_t *address)
{
	DM_LOCK(&list->lock);
	for (struct dm_range channel = { area.range.offset, area.channel_size };
	     channel.offset < dm_end(area.range); channel.offset += channel.length)
		if (find_within(list->root, channel, length, address))
			return take_at(list, (struct dm_range){ *address, length });
	if (!find_within(list->root, area.range, length, address))
		return -ENOSPC;
	return take_at(list, (struct dm_range){ *address, length });
}

static uint64_t longest_within(const struct dm_free_range *tree, struct dm_range within,
			       uint64_t so_far)
{
	if (!tree || tree->longest <= so_far)
		return so_far;
	so_far = dm_max(so_far, dm_overlap(tree->range, within).length);
	if (dm_end(tree->range) < dm_end(within))
		so_far = longest_within(tree->high, within, so_far);
	return tree->range.offset > within.offset ? longest_within(tree->low, within, so_far)
						  : so_far;
}

uint64_t dm_free_list_longest(struct dm_free_list *list, struct dm_area area)
{
	DM_LOCK(&list->lock);
	return longest_within(list->root, area.range, 0);
}

static void free_tree(struct dm_free_range *tree)
{
	if (!tree)
		return;
	free_tree(tree->low);
	free_tree(tree->high);
	free(tree);
}

void dm_free_list_clear(struct dm_free_list *list)
{
	free_tree(DM_TAKE(list->root));
}
