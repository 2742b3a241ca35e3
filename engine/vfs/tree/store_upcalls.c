/* What a store asks of a tree. The owner of each of its inodes is a node. */
#include "store_nodes.h"

#include <dm/write_token.h>

void dm_store_node_show_identity(struct dm_node *node, const struct stat *status)
{
	node->mode = status->st_mode & ALLPERMS;
	node->uid = status->st_uid;
	node->gid = status->st_gid;
	node->nlink = (uint32_t)dm_min(status->st_nlink, UINT32_MAX);
}

static struct dm_store_handle get_parent(struct dm_node *node)
{
	DM_AUTO_NODE struct dm_node *parent = dm_node_parent(node);
	struct dm_store_handle handle = { .owner = parent, .id = -ESTALE };

	if (parent) {
		handle.store = parent->tree->store;
		handle.store->ops->get(&handle);
	}
	handle.owner = NULL;
	return handle;
}

/* A node is one inode. A directory is also any other that takes its path and has the same rights,
 * so that the pins below it carry over. */
static bool matches(struct dm_node *node, const struct stat *status)
{
	if ((status->st_mode & S_IFMT) != node->type)
		return false;
	if (status->st_ino == node->key.number && status->st_dev == node->key.device)
		return true;
	if (!S_ISDIR(node->type))
		return node->tree->store->by_path;
	DM_LOCK(&node->lock);
	return (status->st_mode & ALLPERMS) == node->mode && status->st_uid == node->uid &&
	       status->st_gid == node->gid;
}

static uint32_t get_attributes(struct dm_node *node, struct dm_attributes *attributes)
{
	DM_LOCK(&node->lock);
	*attributes = (struct dm_attributes){
		true, node->mode, node->uid, node->gid, { node->atime, node->mtime }
	};
	return node->changes;
}

static void synced(struct dm_node *node, uint32_t changes)
{
	DM_LOCK(&node->lock);
	node->synced = changes;
}

static void show(struct dm_node *node, const struct stat *status, bool touched)
{
	DM_LOCK(&node->lock);
	dm_store_node_show_identity(node, status);
	if (touched)
		node->ctime = status->st_ctim;
	if (touched && !status->st_size && !node->file->size)
		node->mtime = status->st_mtim;
}

static void notify(struct dm_node *node, enum dm_store_event event)
{
	struct dm_file *file = node->file;
	struct dm_store_file *stored = dm_file_stored(file);
	struct dm_source *source;
	struct dm_kernel_ops *kernel = node->tree->device->engine->kernel;

	if (event == DM_STORE_WILL_CHANGE) {
		if (!dm_buffer_make_cache(file))
			dm_checksums_prepare(&dm_buffer_cache(file)->checksums);
		return;
	}
	if (event == DM_STORE_GREW) {
		kernel->forget_attributes(kernel, node);
		return;
	}
	DM_LOCK(&node->lock);
	source = stored->source.filter ?: &stored->source;
	if (event == DM_STORE_MODIFIED)
		dm_node_modified(node);
	if (event == DM_STORE_CHANGED && DM_SOURCE_CALL(source, is_unsealed))
		dm_flusher_watch(file);
	/* Under the node's lock, no writer can arrive between the test and the verdict. */
	if (event == DM_STORE_AMBIGUOUS && !source->has_changes && !file->writers &&
	    !file->writing_holders && dm_write_token_place(file) == DM_TOKEN_FREE)
		dm_store_file_degrade(stored, DM_DETACHED);
}

/* Also on the device above whose changes they are. */
static void report_conflict(struct dm_node *node, struct dm_error *note)
{
	DM_AUTO_NODE struct dm_node *writer = dm_write_token_get_owner(node->file);

	dm_report_node(node, geteuid(), "write-back", -ESTALE, note);
	if (writer && writer != node)
		dm_report_node(writer, geteuid(), "write-back", -ESTALE, note);
}

const struct dm_store_upcalls dm_tree_upcalls = {
	.route = dm_node_route,
	.path = dm_node_path,
	.get_parent = get_parent,
	.matches = matches,
	.get_attributes = get_attributes,
	.synced = synced,
	.show = show,
	.notify = notify,
	.report_conflict = report_conflict,
};
