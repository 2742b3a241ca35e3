/* The life of a node. */
#include "xattrs.h"

#include <dm/device.h>

struct dm_node *dm_node_new(struct dm_tree *tree, mode_t mode)
{
	struct dm_node *node = calloc(1, sizeof(*node));

	if (!node)
		return NULL;
	node->tree = tree;
	node->references = 1;
	node->type = mode & S_IFMT;
	node->mode = mode & ALLPERMS;
	node->atime = node->mtime = node->ctime = dm_now();
	pthread_mutex_init(&node->lock, NULL);
	DM_RANK_MUTEX(&node->lock, DM_LOCK_NODE);
	DM_LOCK(&tree->lock);
	LIST_INSERT_HEAD(&tree->nodes, node, link);
	return node;
}

struct dm_node *dm_node_get(struct dm_node *node)
{
	if (node)
		node->references++;
	return node;
}

/* Holds the tree's lock. */
static void unindex(struct dm_node *node)
{
	if (!node->tree->store || !DM_HASH_ADDED(node))
		return;
	HASH_DEL(node->tree->by_key, node);
	node->hh.tbl = NULL;
}

/* Drops references. If they were the last, makes the node unreachable and returns true. */
static bool unreference(struct dm_node *node, uint64_t count)
{
	uint64_t before = node->references;

	while (before > count)
		if (atomic_compare_exchange_weak(&node->references, &before, before - count))
			return false;
	/* Lookups take their references under this lock, so none can revive the node. */
	DM_LOCK(&node->tree->lock);
	if (atomic_fetch_sub(&node->references, count) > count)
		return false;
	for (struct dm_entry *entry = node->names; entry; entry = entry->next)
		HASH_DEL(entry->directory->children, entry);
	unindex(node);
	LIST_REMOVE(node, link);
	return true;
}

static void destroy(struct dm_node *node)
{
	if (node->file)
		node->tree->destroy_file(node->file);
	dm_node_put(node->below);
	if (!node->tree->store) {
		dm_xattrs_free(node->xattrs);
		free(node->target);
	}
	pthread_mutex_destroy(&node->lock);
	free(node);
}

void dm_node_put_many(struct dm_node *node, uint64_t count)
{
	/* A loop, not recursion: the last file of a deep tree takes all its directories along. */
	while (node && unreference(node, count)) {
		struct dm_entry *entry = node->names ?: node->former;
		struct dm_node *parent = NULL;

		if (node->changes != node->synced && node->nlink &&
		    (node->file || S_ISDIR(node->type)))
			node->tree->forgotten++;
		destroy(node);
		while (entry) {
			struct dm_entry *next = entry->next;

			dm_node_put(parent);
			parent = entry->directory;
			free(entry);
			entry = next;
		}
		node = parent;
		count = 1;
	}
}

void dm_node_put(struct dm_node *node)
{
	dm_node_put_many(node, 1);
}

void dm_node_cleanup(struct dm_node **node)
{
	dm_node_put(DM_TAKE(*node));
}

void dm_tree_free_nodes(struct dm_tree *tree)
{
	struct dm_node *node;

	HASH_CLEAR(hh, tree->by_key);
	LIST_FOREACH(node, &tree->nodes, link)
		HASH_CLEAR(hh, node->children);
	for (struct dm_node *next = LIST_FIRST(&tree->nodes); (node = next);) {
		next = LIST_NEXT(node, link);
		for (struct dm_entry *entry = node->names ?: node->former; entry;) {
			DM_AUTO_FREE struct dm_entry *spent = entry;

			entry = entry->next;
		}
		destroy(node);
	}
	LIST_INIT(&tree->nodes);
	tree->root = NULL;
}

int dm_node_index(struct dm_node *node, struct dm_node **other)
{
	struct dm_tree *tree = node->tree;
	struct dm_node *found;

	DM_LOCK(&tree->lock);
	HASH_FIND(hh, tree->by_key, &node->key, sizeof(node->key), found);
	*other = dm_node_get(found);
	if (found)
		return 0;
	HASH_ADD(hh, tree->by_key, key, sizeof(node->key), node);
	return DM_HASH_ADDED(node) ? 0 : -ENOMEM;
}

struct dm_node *dm_node_find(struct dm_tree *tree, struct dm_inode_key key)
{
	struct dm_node *found;

	DM_LOCK(&tree->lock);
	HASH_FIND(hh, tree->by_key, &key, sizeof(key), found);
	return dm_node_get(found);
}

void dm_node_unindex(struct dm_node *node)
{
	DM_LOCK(&node->tree->lock);
	unindex(node);
}

void dm_node_touch(struct dm_node *node)
{
	node->mtime = node->ctime = dm_now();
	if (node->remembered.attributes && atomic_exchange(&node->remembered.attributes, false)) {
		struct dm_kernel_ops *kernel = node->tree->device->engine->kernel;

		kernel->forget_attributes(kernel, node);
	}
}

void dm_node_modified(struct dm_node *node)
{
	dm_node_touch(node);
	node->modifications++;
}

void dm_node_changed(struct dm_node *node)
{
	node->ctime = dm_now();
}

int dm_nodes_add(struct dm_nodes *nodes, struct dm_node *node)
{
	if (nodes->count == nodes->room) {
		size_t room = nodes->room * 2 + 8;
		struct dm_node **items = reallocarray(nodes->items, room, sizeof(struct dm_node *));

		if (!items)
			return -ENOMEM;
		nodes->items = items;
		nodes->room = room;
	}
	nodes->items[nodes->count++] = dm_node_get(node);
	return 0;
}

static int add_children(struct dm_nodes *nodes, struct dm_node *directory)
{
	int result = 0;

	DM_LOCK(&directory->tree->lock);
	for (struct dm_entry *entry = directory->children; entry && !result; entry = entry->hh.next)
		result = dm_nodes_add(nodes, entry->node);
	return result;
}

int dm_nodes_add_below(struct dm_nodes *nodes, struct dm_node *top)
{
	size_t next = nodes->count;
	int result = dm_nodes_add(nodes, top);

	for (; next < nodes->count && !result; next++)
		if (S_ISDIR(nodes->items[next]->type))
			result = add_children(nodes, nodes->items[next]);
	return result;
}

bool dm_tree_step(struct dm_tree *tree, struct dm_node **node)
{
	DM_AUTO_NODE struct dm_node *last = *node;
	struct dm_node *next;

	DM_LOCK(&tree->lock);
	next = last ? LIST_NEXT(last, link) : LIST_FIRST(&tree->nodes);
	/* A node that has never had a name is still being made. */
	while (next && !dm_node_is_named(next) && !next->former)
		next = LIST_NEXT(next, link);
	*node = dm_node_get(next);
	return next;
}

int dm_nodes_add_tree(struct dm_nodes *nodes, struct dm_tree *tree)
{
	for (DM_AUTO_NODE struct dm_node *node = NULL; dm_tree_step(tree, &node);)
		if (dm_nodes_add(nodes, node))
			return -ENOMEM;
	return 0;
}

int dm_nodes_compare(const void *a, const void *b)
{
	uint64_t first = (*(struct dm_node *const *)a)->id;
	uint64_t second = (*(struct dm_node *const *)b)->id;

	return (first < second) - (first > second);
}

void dm_nodes_sort(struct dm_nodes *nodes)
{
	qsort(nodes->items, nodes->count, sizeof(struct dm_node *), dm_nodes_compare);
}

void dm_nodes_free(struct dm_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		dm_node_put(nodes->items[i]);
	free(nodes->items);
	*nodes = (struct dm_nodes){ 0 };
}
