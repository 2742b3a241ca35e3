/* Gathering the nodes of a tree for a command. */
#include <dm/cached_buffer.h>
#include <dm/file.h>
#include <dm/path.h>
#include <dm/radix.h>
#include <dm/rights.h>

struct selector {
	const struct dm_caller *caller;
	struct dm_nodes *nodes;
	struct dm_radix seen; /* a bit for each address that a node can have */
};

static int add_once(struct selector *selector, struct dm_node *node)
{
	struct dm_range bit = { (uintptr_t)node / sizeof(*node), 1 };

	if (!(node->file || S_ISDIR(node->type)) || dm_bits_count(&selector->seen, bit))
		return 0;
	return dm_nodes_add(selector->nodes, node) ?: dm_bits_set(&selector->seen, bit);
}

static int collect_name(void *out, const char *name, uint64_t id, mode_t type)
{
	return fwrite(name, strlen(name) + 1, 1, out) == 1 ? 0 : -ENOMEM;
}

/* Sets `*names` to the directory's names, each ending in NUL. */
static int list_names(struct dm_node *directory, char **names, size_t *size)
{
	FILE *out = open_memstream(names, size);
	int result = out ? dm_tree_list(directory, collect_name, out) : -ENOMEM;

	return out ? dm_close_text(out, names) ?: result : result;
}

static int add_child(struct selector *selector, struct dm_node *directory, const char *name,
		     struct dm_error *error)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved = { directory->tree->device,
							      dm_node_get(directory), NULL };
	struct dm_error problem = { 0 };
	int result = dm_path_resolve_from(&resolved, name, selector->caller, &problem);

	/* A name that has just gone, or a link that leads nowhere that we can go. */
	if (result == -ENOENT || result == -ESTALE || result == -ELOOP || result == -ENOTDIR ||
	    result == -ENAMETOOLONG || (result == -EACCES && resolved.via))
		return 0;
	/* The sentence may quote the name, so the directory's path says whom it is for. */
	if (result)
		return dm_node_error_for(directory, selector->caller,
					 dm_error_from(error, result, "", &problem), error);
	return resolved.node && resolved.node->tree == directory->tree
		       ? add_once(selector, resolved.node)
		       : 0;
}

static int add_children(struct selector *selector, struct dm_node *directory, struct dm_job *job,
			struct dm_error *error)
{
	DM_AUTO_FREE char *names = NULL;
	size_t size = 0;
	int result = dm_node_allows(directory, selector->caller, R_OK | X_OK)
			     ? list_names(directory, &names, &size)
			     : -EACCES;

	if (result)
		return dm_node_error_for(directory, selector->caller, result, error);
	for (size_t at = 0; at < size && !result; at += strlen(names + at) + 1)
		result = dm_job_check(job, error)
				 ?: add_child(selector, directory, names + at, error);
	return result;
}

int dm_path_select(struct dm_node *top, const struct dm_caller *caller, struct dm_nodes *nodes,
		   struct dm_job *job, struct dm_error *error)
{
	struct selector selector = { .caller = caller, .nodes = nodes };
	size_t next = nodes->count;
	int result = add_once(&selector, top);

	for (; next < nodes->count && !result; next++)
		if (S_ISDIR(nodes->items[next]->type))
			result = add_children(&selector, nodes->items[next], job, error);
	dm_radix_clear(&selector.seen);
	return result;
}

int dm_path_select_cached(struct dm_node *top, const struct dm_caller *caller,
			  struct dm_nodes *nodes, struct dm_job *job, struct dm_error *error)
{
	DM_AUTO_NODES struct dm_nodes all = { 0 };
	int result;

	if (top != top->tree->root || !dm_may_control(top->tree->device, caller->uid))
		return dm_path_select(top, caller, nodes, job, error);
	result = dm_nodes_add_tree(&all, top->tree);
	for (size_t i = 0; i < all.count && !result; i++)
		if (dm_node_is_named(all.items[i]))
			result = dm_nodes_add(nodes, all.items[i]);
	return result;
}

/* Looks up the name that `node` last had. Gives -EEXIST if it is another node's now. */
static int revisit(struct dm_node *node)
{
	DM_AUTO_NODE struct dm_node *parent = dm_node_parent(node);
	DM_AUTO_NODE struct dm_node *found = NULL;
	DM_AUTO_FREE char *path = dm_node_path(node);

	if (!parent || !path)
		return path ? -ENOENT : -ENOMEM;
	return dm_tree_lookup((struct dm_name){ parent, basename(path) }, &found)
		       ?: (found == node ? 0 : -EEXIST);
}

bool dm_path_has_left(struct dm_file *file)
{
	DM_AUTO_NODE struct dm_node *above = dm_node_parent(file->node);
	int result = dm_file_is(file, DM_KIND_CACHED) ? revisit(file->node) : 0;

	if (result == -EEXIST)
		return !dm_file_is_stale(file);
	/* A directory above it may have gone too. */
	while (result == -ESTALE && above && above != above->tree->root) {
		DM_AUTO_NODE struct dm_node *directory = DM_TAKE(above);

		above = dm_node_parent(directory);
		result = revisit(directory);
	}
	return result == -ENOENT;
}

bool dm_path_revisit_pinned(struct dm_tree *tree)
{
	uint64_t before = tree->device->pins.pinned;

	if (!tree->store || !before)
		return false;
	for (struct dm_node *node = NULL; dm_tree_step(tree, &node);) {
		struct dm_residency residency = { 0 };

		if (node->file)
			dm_file_residency(node->file, &residency);
		if (residency.pinned)
			revisit(node);
	}
	return tree->device->pins.pinned < before;
}
