#include "pins.h"

#include <dm/pin.h>

static bool is_pinned(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	return node->file && (node->file->pins.count || node->file->pins_follow);
}

/* `node` lies at or below `top`. Returns a reference to what lies likewise in `other`, or NULL. */
static struct dm_node *find_counterpart(struct dm_node *node, struct dm_node *top,
					struct dm_node *other)
{
	DM_AUTO_FREE char *path = dm_node_path(node);
	DM_AUTO_FREE char *prefix = dm_node_path(top);
	size_t length = prefix ? strlen(prefix) : 0;

	if (node == top)
		return dm_node_get(other);
	if (!path || !prefix || strncmp(path, prefix, length) != 0 || path[length] != '/')
		return NULL;
	return dm_tree_walk(other, path + length, dm_tree_lookup);
}

/* One file's pins, on their way to another. */
struct transfer {
	struct transfer *next;
	struct dm_node *successor; /* a reference */
	struct dm_pin_set pins;
};

/* Takes the pins of each file at or below `top` whose name is now that of a file in `other`. */
static void take_pins(struct dm_node *top, struct dm_node *other, struct transfer **transfers)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };

	dm_nodes_add_below(&nodes, top);
	for (size_t i = 0; i < nodes.count; i++) {
		struct dm_node *node = nodes.items[i];
		DM_AUTO_NODE struct dm_node *successor =
			is_pinned(node) ? find_counterpart(node, top, other) : NULL;
		struct transfer *transfer =
			successor && successor->file ? malloc(sizeof(*transfer)) : NULL;

		if (!transfer)
			continue;
		*transfer = (struct transfer){ *transfers, DM_TAKE(successor),
					       dm_pins_take(node->file) };
		*transfers = transfer;
	}
}

/* All are taken before any is given, so that the budget need only fit the outcome. */
static void swap_pins(struct dm_node *one, struct dm_node *other)
{
	struct transfer *next = NULL;

	take_pins(one, other, &next);
	take_pins(other, one, &next);
	while (next) {
		DM_AUTO_FREE struct transfer *transfer = next;

		next = transfer->next;
		dm_pins_give(transfer->successor->file, &transfer->pins);
		dm_node_put(transfer->successor);
	}
}

void dm_pins_follow_names(struct dm_node *moved, struct dm_node *target, bool exchanged)
{
	if (exchanged)
		swap_pins(moved, target);
	else if (moved->file && target->file && !dm_node_is_named(target))
		dm_pins_inherit(moved->file, target->file);
}
