/* A node's attributes, in either kind of tree. */
#include <dm/file.h>

#define BLOCK_SIZE_HINT DM_MIB

int dm_tree_check_writable(const struct dm_tree *tree, struct dm_error *error)
{
	if (!tree->device->config.readonly || tree != &tree->device->buffers)
		return 0;
	return dm_fail(error, EROFS, "%s is readonly", tree->device->config.name);
}

void dm_node_stat(struct dm_node *node, struct stat *status)
{
	struct dm_file *file = node->file;

	DM_LOCK(&node->lock);
	*status = (struct stat){ .st_size = (off_t)node->size, .st_blksize = 4096 };
	if (file) {
		dm_file_refresh(file);
		status->st_size = (off_t)(file->size - dm_min(file->size, file->withheld));
		status->st_blocks = (blkcnt_t)dm_div_up(
			file->ops->allocated ? file->ops->allocated(file) : file->size, 512);
		/* Tools size their transfers by this, and each transfer may be a request. */
		if ((uint64_t)status->st_size >= BLOCK_SIZE_HINT)
			status->st_blksize = BLOCK_SIZE_HINT;
		else if (node->tree->store) /* the unit of write-back, and so of its holes */
			status->st_blksize = DM_BLOCK;
	}
	status->st_ino = node->id;
	status->st_mode = node->type | node->mode;
	status->st_nlink = node->nlink;
	status->st_uid = node->uid;
	status->st_gid = node->gid;
	status->st_rdev = node->rdev;
	status->st_atim = node->atime;
	status->st_mtim = node->mtime;
	status->st_ctim = node->ctime;
}

void dm_node_refresh(struct dm_node *node)
{
	if (node->tree->ops->refresh)
		node->tree->ops->refresh(node);
}

void dm_node_apply(struct dm_node *node, const struct dm_attributes *attributes)
{
	if (attributes->has_mode)
		node->mode = attributes->mode & ALLPERMS;
	if (attributes->uid != (uid_t)-1)
		node->uid = attributes->uid;
	if (attributes->gid != (gid_t)-1)
		node->gid = attributes->gid;
	if (attributes->times[0].tv_nsec != UTIME_OMIT)
		node->atime = attributes->times[0];
	if (attributes->times[1].tv_nsec != UTIME_OMIT)
		node->mtime = attributes->times[1];
	dm_node_changed(node);
}

int dm_node_set_attributes(struct dm_node *node, const struct dm_attributes *attributes)
{
	return dm_tree_check_writable(node->tree, NULL)
		       ?: node->tree->ops->set_attributes(node, attributes);
}

/* Returns whether the node has any such bit. */
static bool mode_without_set_id(struct dm_node *node, mode_t *mode)
{
	DM_LOCK(&node->lock);
	/* Without the right to execute, S_ISGID grants nothing, and stays. */
	*mode = node->mode & ~(mode_t)(S_ISUID | (node->mode & S_IXGRP ? S_ISGID : 0));
	return *mode != node->mode && !S_ISDIR(node->type);
}

int dm_node_drop_set_id(struct dm_node *node)
{
	struct dm_attributes change = DM_NO_ATTRIBUTES;
	struct dm_kernel_ops *kernel = node->tree->device->engine->kernel;
	int result;

	if (!mode_without_set_id(node, &change.mode))
		return 0;
	/* Or the other bits would undo a chmod that was made in the store. */
	dm_node_refresh(node);
	change.has_mode = mode_without_set_id(node, &change.mode);
	result = change.has_mode ? dm_node_set_attributes(node, &change) : 0;
	kernel->forget_attributes(kernel, node);
	return result;
}

int dm_node_read_link(struct dm_node *node, char **target)
{
	return S_ISLNK(node->type) ? node->tree->ops->read_link(node, target) : -EINVAL;
}

int dm_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size)
{
	return node->tree->ops->get_xattr(node, name, value, size);
}

int dm_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
		      int flags)
{
	return dm_tree_check_writable(node->tree, NULL)
		       ?: node->tree->ops->set_xattr(node, name, value, size, flags);
}

int dm_node_sync(struct dm_node *node, struct dm_error *error)
{
	return node->tree->ops->sync ? node->tree->ops->sync(node, error) : 0;
}
