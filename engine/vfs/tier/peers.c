#include <dm/cached_buffer.h>
#include <dm/device.h>
#include <dm/peers.h>
#include <dm/tier.h>
#include <dm/write_token.h>

/* From a lookup to its open. */
#define OPEN_GRACE_MS 500

static const struct dm_device *last_tier(const struct dm_device *device)
{
	while (device->tier)
		device = device->tier;
	return device;
}

static bool has_peers(struct dm_node *node)
{
	return node->tree->store && last_tier(node->tree->device)->is_tier;
}

static bool may_have_peer(const struct dm_device *device, const struct dm_node *node)
{
	return device != node->tree->device && last_tier(device) == last_tier(node->tree->device);
}

/* Returns a reference, or NULL. */
static struct dm_node *find_file(struct dm_device *device, struct dm_node *bottom)
{
	const struct dm_device *tier = device->tier;
	struct dm_inode_key key = { .number = bottom->id };

	if (!tier)
		return dm_node_get(bottom);
	/* A key is the id in the device's tier, which follows from that in the last tier. */
	for (; tier->tier; tier = tier->tier)
		key.number = dm_device_store_id(tier, key);
	return dm_node_find(&device->buffers, key);
}

static void look_up_names(struct dm_node *node)
{
	for (unsigned kept = 0;;) {
		char text[NAME_MAX + 1];
		DM_AUTO_NODE struct dm_node *directory = dm_node_name_at(node, kept, text);
		DM_AUTO_NODE struct dm_node *found = NULL;
		DM_AUTO_NODE struct dm_node *named = NULL;

		if (!directory)
			return;
		dm_tree_lookup((struct dm_name){ directory, text }, &found);
		named = dm_entry_find((struct dm_name){ directory, text });
		kept += named == node;
	}
}

/* The kernel has not seen the rename there, and may never forget the file by itself. */
static void outlive_name_briefly(struct dm_file *file)
{
	dm_file_outlive_name(file);
	DM_LOCK(&file->node->lock);
	if (!file->outlives_name)
		return;
	dm_buffer_cache(file)->outlives_until_ms = dm_clock_ms() + OPEN_GRACE_MS;
	dm_flusher_watch(file);
}

static void pass_on_removal(struct dm_node *node, bool replaced)
{
	struct dm_engine *engine = node->tree->device->engine;
	struct dm_node *bottom = dm_node_bottom(node);

	if (!node->file || DM_LOCKED(&bottom->lock, bottom->nlink))
		return;
	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];
		DM_AUTO_NODE struct dm_node *peer =
			may_have_peer(device, node) ? find_file(device, bottom) : NULL;
		DM_AUTO_USE struct dm_file *victim =
			peer && replaced ? dm_file_use(peer->file) : NULL;

		if (peer)
			look_up_names(peer);
		if (victim && !dm_buffer_make_cache(victim))
			outlive_name_briefly(victim);
	}
}

int dm_peers_remove(struct dm_name name, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *node = has_peers(name.directory) ? dm_entry_find(name) : NULL;
	int result = dm_tree_remove(name, error);

	if (!result && node)
		pass_on_removal(node, false);
	return result;
}

int dm_peers_rename(struct dm_name from, struct dm_name to, unsigned flags, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *target = has_peers(to.directory) ? dm_entry_find(to) : NULL;
	int result = dm_tree_rename(from, to, flags, error);

	if (!result && target)
		pass_on_removal(target, true);
	return result;
}

/* The writer's write-back would put its own mtime on top. */
static int set_writers_mtime(struct dm_node *node, struct timespec mtime)
{
	DM_AUTO_NODE struct dm_node *writer =
		node->file && has_peers(node) ? dm_write_token_get_owner(node->file) : NULL;
	struct dm_attributes change = DM_NO_ATTRIBUTES;
	int result;

	if (!writer || writer == node || mtime.tv_nsec == UTIME_OMIT)
		return 0;
	change.times[1] = mtime;
	result = writer->tree->ops->set_attributes(writer, &change);
	/* Then the writer has an older version, which it will not write back. */
	return result == -ESTALE ? 0 : result;
}

/* The kernel checks rights by what it remembers of a directory. Those have no index, so their
 * peers are found by the names in memory. */
static void forget_attributes(struct dm_node *directory)
{
	struct dm_engine *engine = directory->tree->device->engine;
	DM_AUTO_FREE char *route = NULL;

	if (!S_ISDIR(directory->type) || !has_peers(directory) ||
	    dm_node_route(directory, 0, &route))
		return;
	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];
		DM_AUTO_NODE struct dm_node *peer =
			may_have_peer(device, directory)
				? dm_tree_walk(device->buffers.root, route, dm_entry_lookup)
				: NULL;

		if (peer)
			engine->kernel->forget_attributes(engine->kernel, peer);
	}
}

int dm_peers_set_attributes(struct dm_node *node, const struct dm_attributes *attributes)
{
	int result = dm_tree_check_writable(node->tree, NULL)
			     ?: set_writers_mtime(node, attributes->times[1])
			     ?: dm_node_set_attributes(node, attributes);

	if (!result)
		forget_attributes(node);
	return result;
}
