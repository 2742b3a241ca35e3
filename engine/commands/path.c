#include <dm/path.h>
#include <dm/rights.h>

#define MOST_LINKS 40

struct walker {
	struct dm_engine *engine;
	const struct dm_caller *caller;
	struct dm_resolved_path *resolved;
	unsigned links;
	struct dm_error *error;
};

void dm_resolved_path_cleanup(struct dm_resolved_path *resolved)
{
	dm_node_cleanup(&resolved->node);
	dm_node_cleanup(&resolved->via);
}

/* Takes over the reference to `node`. */
static void move_to(struct dm_resolved_path *resolved, struct dm_device *device,
		    struct dm_node *node)
{
	dm_node_put(resolved->node);
	resolved->device = device;
	resolved->node = node;
}

/* Skips slashes and "." names. */
static const char *skip_separators(const char *path)
{
	while (*path == '/' || (*path == '.' && (path[1] == '/' || !path[1])))
		path++;
	return path;
}

/* What follows `prefix` in `path`, or NULL. Both are absolute. */
static const char *after_prefix(const char *path, const char *prefix)
{
	for (;;) {
		size_t length;

		path = skip_separators(path);
		prefix = skip_separators(prefix);
		length = strcspn(prefix, "/");
		if (!length)
			return path;
		if (strcspn(path, "/") != length || strncmp(path, prefix, length) != 0)
			return NULL;
		path += length;
		prefix += length;
	}
}

static int leave_mount(struct walker *walker)
{
	return dm_fail(walker->error, ENOENT, "the path leads out of the mount, %s",
		       walker->engine->mountpoint);
}

static int fail_at(struct walker *walker, struct dm_node *node, int result)
{
	return dm_node_error_for(node, walker->caller, result, walker->error);
}

static int step_up(struct walker *walker)
{
	struct dm_resolved_path *resolved = walker->resolved;

	if (!resolved->device)
		return leave_mount(walker);
	if (resolved->node && !dm_node_is_named(resolved->node))
		return dm_fail(walker->error, ENOENT, "a directory on the path has been removed");
	move_to(resolved, resolved->node ? resolved->device : NULL,
		resolved->node ? dm_node_parent(resolved->node) : NULL);
	return 0;
}

static int step_outside_trees(struct walker *walker, const char *name)
{
	struct dm_resolved_path *resolved = walker->resolved;
	struct dm_device *device = resolved->device;

	if (!device) {
		resolved->device = dm_engine_find(walker->engine, name);
		return resolved->device
			       ? 0
			       : dm_fail(walker->error, ENOENT, "there is no device '%s'", name);
	}
	if (!strcmp(name, device->buffers.name))
		resolved->node = dm_node_get(device->buffers.root);
	else if (!strcmp(name, device->regions.name))
		resolved->node = dm_node_get(device->regions.root);
	else
		return dm_fail(walker->error, ENOENT,
			       "no such path: one in this device starts with buffers/ or regions/");
	return 0;
}

static int walk(struct walker *walker, const char *path);

static int follow(struct walker *walker, struct dm_node *link)
{
	DM_AUTO_FREE char *target = NULL;
	int result;

	if (++walker->links > MOST_LINKS)
		return dm_fail(walker->error, ELOOP, "too many symbolic links");
	result = dm_node_read_link(link, &target);
	return result ? fail_at(walker, link, result) : walk(walker, target);
}

static int step(struct walker *walker, const char *name, bool last)
{
	DM_AUTO_NODE struct dm_node *child = NULL;
	struct dm_resolved_path *resolved = walker->resolved;
	int result;

	if (resolved->node && !S_ISDIR(resolved->node->type))
		return fail_at(walker, resolved->node, -ENOTDIR);
	if (resolved->node && !dm_node_allows(resolved->node, walker->caller, X_OK))
		return fail_at(walker, resolved->node, -EACCES);
	if (!strcmp(name, ".."))
		return step_up(walker);
	if (!resolved->node)
		return step_outside_trees(walker, name);
	result = dm_tree_lookup((struct dm_name){ resolved->node, name }, &child);
	if (result == -ENOENT)
		return dm_fail(walker->error, ENOENT, "no such file or directory: '%s'", name);
	if (result)
		return dm_fail_call(walker->error, result, "cannot look up '%.300s'", name);
	if (!S_ISLNK(child->type)) {
		move_to(resolved, resolved->device, DM_TAKE(child));
		return 0;
	}
	if (last && !resolved->via)
		resolved->via = dm_node_get(resolved->node);
	return follow(walker, child);
}

static int walk(struct walker *walker, const char *path)
{
	int result = 0;

	if (*path == '/') {
		path = after_prefix(path, walker->engine->mountpoint)
			       ?: after_prefix(path, walker->engine->mountpoint_given);
		if (!path)
			return leave_mount(walker);
		move_to(walker->resolved, NULL, NULL);
	}
	for (path = skip_separators(path); *path && !result;) {
		size_t length = strcspn(path, "/");
		DM_AUTO_FREE char *name = strndup(path, length);

		path = skip_separators(path + length);
		result = name ? step(walker, name, !*path) : -ENOMEM;
	}
	return result;
}

int dm_path_resolve_from(struct dm_resolved_path *resolved, const char *path,
			 const struct dm_caller *caller, struct dm_error *error)
{
	struct walker walker = { resolved->device->engine, caller, resolved, 0, error };

	return *path ? walk(&walker, path) : dm_fail(error, ENOENT, "the path is empty");
}
