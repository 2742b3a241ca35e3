/* The names in memory, and the paths that they spell. */
#include <dm/node.h>

#include <utlist.h>

/* Static functions hold the tree's lock, unless they say otherwise. */

static struct dm_entry *find(struct dm_name name)
{
	struct dm_entry *entry;

	HASH_FIND(hh, name.directory->children, name.text, strlen(name.text), entry);
	return entry;
}

static struct dm_entry *new_entry(struct dm_name name)
{
	size_t length = strlen(name.text);
	struct dm_entry *entry = calloc(1, sizeof(*entry) + length + 1);

	if (!entry)
		return NULL;
	memcpy(entry->name, name.text, length);
	HASH_ADD_KEYPTR(hh, name.directory->children, entry->name, length, entry);
	if (!DM_HASH_ADDED(entry)) {
		free(entry);
		return NULL;
	}
	entry->directory = dm_node_get(name.directory);
	return entry;
}

static void attach(struct dm_entry *entry, struct dm_node *node)
{
	entry->node = node;
	DL_PREPEND2(node->names, entry, previous, next);
}

/* Removes the entry from its node and its directory. Returns it, unless the node keeps it as its
 * former name, and in any case sets `*node` to a reference. */
static struct dm_entry *take_out(struct dm_entry *entry, struct dm_node **node)
{
	*node = entry->node;
	if ((*node)->tree->store)
		dm_node_get(*node);
	HASH_DEL(entry->directory->children, entry);
	DL_DELETE2((*node)->names, entry, previous, next);
	entry->next = NULL;
	if ((*node)->names || !S_ISREG((*node)->type))
		return entry;
	(*node)->former = entry;
	return NULL;
}

static bool is_under(const struct dm_node *directory, const struct dm_node *top)
{
	while (directory != top && directory->names)
		directory = directory->names->directory;
	return directory == top;
}

/* Entries are freed outside the lock, since that may free their directory. */
static void free_entry(struct dm_entry **entry)
{
	if (*entry)
		dm_node_put((*entry)->directory);
	free(*entry);
}

#define AUTO_ENTRY DM_CLEANUP(free_entry)

struct dm_node *dm_entry_find(struct dm_name name)
{
	struct dm_entry *entry;

	DM_LOCK(&name.directory->tree->lock);
	entry = find(name);
	return entry ? dm_node_get(entry->node) : NULL;
}

int dm_entry_lookup(struct dm_name name, struct dm_node **node)
{
	*node = dm_entry_find(name);
	return *node ? 0 : -ENOENT;
}

struct dm_node *dm_tree_walk(struct dm_node *top, const char *route,
			     int (*lookup)(struct dm_name name, struct dm_node **node))
{
	DM_AUTO_FREE char *copy = strdup(route);
	struct dm_node *node = copy ? dm_node_get(top) : NULL;

	for (char *text, *rest = copy; node && (text = strsep(&rest, "/"));) {
		if (*text && strcmp(text, ".") != 0) {
			DM_AUTO_NODE struct dm_node *directory = DM_TAKE(node);

			if (S_ISDIR(directory->type))
				lookup((struct dm_name){ directory, text }, &node);
		}
	}
	return node;
}

struct dm_node *dm_node_name_at(struct dm_node *node, unsigned which, char text[NAME_MAX + 1])
{
	const struct dm_entry *entry;

	DM_LOCK(&node->tree->lock);
	for (entry = node->names; entry && which; which--)
		entry = entry->next;
	if (!entry)
		return NULL;
	strcpy(text, entry->name);
	return dm_node_get(entry->directory);
}

int dm_entry_add(struct dm_name name, struct dm_node *node)
{
	AUTO_ENTRY struct dm_entry *former = NULL;
	struct dm_entry *entry;

	DM_LOCK(&node->tree->lock);
	if (!dm_node_is_named(name.directory))
		return -ENOENT;
	if (find(name))
		return -EEXIST;
	entry = new_entry(name);
	if (!entry)
		return -ENOMEM;
	attach(entry, node->tree->store ? node : dm_node_get(node));
	former = DM_TAKE(node->former);
	return 0;
}

int dm_entry_add_former(struct dm_name name, struct dm_node *node)
{
	DM_LOCK(&node->tree->lock);
	node->former = new_entry(name);
	if (!node->former)
		return -ENOMEM;
	node->former->node = node;
	HASH_DEL(name.directory->children, node->former);
	return 0;
}

int dm_entry_remove(struct dm_name name, struct dm_node **removed)
{
	AUTO_ENTRY struct dm_entry *spent = NULL;
	struct dm_tree *tree = name.directory->tree;
	struct dm_entry *entry;

	DM_LOCK(&tree->lock);
	entry = find(name);
	if (!entry)
		return -ENOENT;
	if (entry->node->children && !tree->store)
		return -ENOTEMPTY;
	spent = take_out(entry, removed);
	return 0;
}

struct dm_node *dm_entry_remove_any(struct dm_node *directory)
{
	AUTO_ENTRY struct dm_entry *spent = NULL;
	struct dm_node *removed = NULL;

	DM_LOCK(&directory->tree->lock);
	if (directory->children)
		spent = take_out(directory->children, &removed);
	return removed;
}

/* Gives a node the entry `fresh` in place of `old`. It is never seen without a name. */
static void rename_node(struct dm_entry *old, struct dm_entry *fresh)
{
	attach(fresh, old->node);
	DL_DELETE2(old->node->names, old, previous, next);
	HASH_DEL(old->directory->children, old);
}

static int check_move(const struct dm_entry *source, const struct dm_entry *target,
		      struct dm_name to, unsigned flags)
{
	if (!source || !dm_node_is_named(to.directory) || (!target && flags & RENAME_EXCHANGE))
		return -ENOENT;
	if (is_under(to.directory, source->node))
		return -EINVAL;
	if (!target || to.directory->tree->store)
		return 0;
	if (flags & RENAME_NOREPLACE)
		return -EEXIST;
	return target->node->children && !(flags & RENAME_EXCHANGE) ? -ENOTEMPTY : 0;
}

int dm_entry_move(struct dm_name from, struct dm_name to, unsigned flags, struct dm_node **replaced)
{
	AUTO_ENTRY struct dm_entry *spent_source = NULL;
	AUTO_ENTRY struct dm_entry *spent_target = NULL;
	struct dm_entry *source;
	struct dm_entry *target;
	struct dm_entry *fresh;
	struct dm_entry *back = NULL;
	int result;

	DM_LOCK(&from.directory->tree->lock);
	source = find(from);
	target = find(to);
	result = check_move(source, target, to, flags);
	if (result || (target && target->node == source->node))
		return result;
	/* New entries come first, beside the old ones, so that a failure changes nothing. */
	fresh = new_entry(to);
	if (!fresh)
		return -ENOMEM;
	if (flags & RENAME_EXCHANGE && !(back = new_entry(from))) {
		HASH_DEL(to.directory->children, fresh);
		spent_target = fresh;
		return -ENOMEM;
	}
	rename_node(source, fresh);
	spent_source = source;
	if (back) {
		*replaced = dm_node_get(target->node);
		rename_node(target, back);
		spent_target = target;
	} else if (target) {
		spent_target = take_out(target, replaced);
	}
	return 0;
}

int dm_entries_visit(struct dm_node *directory, dm_entry_visitor *visit, void *context)
{
	int result = 0;

	DM_LOCK(&directory->tree->lock);
	for (struct dm_entry *entry = directory->children; entry && !result; entry = entry->hh.next)
		result = visit(context, entry->name, entry->node->id, entry->node->type);
	return result;
}

struct dm_node *dm_node_parent(struct dm_node *node)
{
	struct dm_entry *entry;

	DM_LOCK(&node->tree->lock);
	entry = node->names ?: node->former;
	return entry ? dm_node_get(entry->directory) : NULL;
}

bool dm_node_is_under(struct dm_node *node, struct dm_node *top)
{
	DM_LOCK(&node->tree->lock);
	for (const struct dm_entry *entry = node->names; entry; entry = entry->next)
		if (is_under(entry->directory, top))
			return true;
	return node == top;
}

/* Joins `start` and the names that lead down to `last`. Holds the tree's lock. */
static char *join_path(const char *start, const struct dm_entry *last)
{
	size_t length = strlen(start);
	char *path;

	for (const struct dm_entry *entry = last; entry; entry = entry->directory->names)
		length += 1 + entry->hh.keylen;
	path = calloc(1, length + 1);
	if (!path)
		return NULL;
	for (const struct dm_entry *entry = last; entry; entry = entry->directory->names) {
		length -= entry->hh.keylen;
		memcpy(path + length, entry->name, entry->hh.keylen);
		path[--length] = '/';
	}
	return memcpy(path, start, length);
}

char *dm_node_path(struct dm_node *node)
{
	DM_LOCK(&node->tree->lock);
	return join_path(node->tree->name, node->names ?: node->former);
}

int dm_node_route(struct dm_node *node, unsigned which, char **route)
{
	const struct dm_entry *entry;

	DM_LOCK(&node->tree->lock);
	for (entry = node->names; entry && which; which--)
		entry = entry->next;
	if (!entry && (which || node != node->tree->root))
		return -ENOENT;
	if (entry && !is_under(entry->directory, node->tree->root))
		return -ESTALE;
	*route = join_path(".", entry);
	return *route ? 0 : -ENOMEM;
}
