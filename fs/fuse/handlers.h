/* The FUSE handlers. Each file adds its own to the table. */
#pragma once

#include "metadata.h"
#include "request.h"
#include "top.h"
#include "workers.h"

void dm_handle_names(struct fuse_lowlevel_ops *ops);
void dm_handle_directories(struct fuse_lowlevel_ops *ops);
void dm_handle_opens(struct fuse_lowlevel_ops *ops);
void dm_handle_data(struct fuse_lowlevel_ops *ops);
void dm_handle_writes(struct fuse_lowlevel_ops *ops);
void dm_handle_xattrs(struct fuse_lowlevel_ops *ops);
void dm_handle_ioctls(struct fuse_lowlevel_ops *ops);

/* Drops that many of a node's references, for a FORGET or for a reply that it did not take. */
void dm_forget(struct dm_node *node, uint64_t count);

/* Makes a node for the caller of `request`. `name` is NULL for O_TMPFILE. */
int dm_create_for(fuse_req_t request, fuse_ino_t parent, const char *name,
		  struct dm_create_args args, struct dm_node **node);

/* Whether there is anywhere more lasting for the node's changes to go. */
static inline bool dm_can_sync(const struct dm_node *node)
{
	return node->tree->store || (node->file && node->file->ops->commit);
}

/* Returns a reference to the node, if `id` has one, and calls dm_worker_allow_abandoning(). */
static inline struct dm_node *dm_node_for_abandonable(fuse_ino_t id)
{
	struct dm_node *node = dm_node_get(dm_node_of(id));

	if (node)
		dm_worker_allow_abandoning();
	return node;
}

/* For a READ or a WRITE: only direct I/O names the process's lock owner. */
static inline bool dm_bypasses_cache(const struct fuse_file_info *info)
{
	return info->lock_owner;
}

/* dm_note_failure(), for the caller of `request`. */
static inline int dm_note_for(fuse_req_t request, const struct dm_file *file, const char *action,
			      int result, const struct dm_error *error)
{
	return dm_note_failure(file->node, fuse_req_ctx(request)->uid, action, result, error);
}

/* A WRITE from the page cache is about to be refused, for want of memory or of a thread. */
void dm_on_starved_write(fuse_ino_t id, struct dm_range range);

/* For dm_defer(): commits `range` of the node; and says that all of `range` was written. */
int dm_run_fsync(struct dm_deferred *deferred);
void dm_reply_written(struct dm_deferred *deferred);

/* fsync(2), of a file or a directory. */
void dm_on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info);

/* Control files, for the handlers of data. */
void dm_control_open(fuse_req_t request, struct dm_top top, struct fuse_file_info *info);
void dm_control_read(fuse_req_t request, struct dm_range range, struct fuse_file_info *info);
void dm_control_write(fuse_req_t request, const char *data, size_t size,
		      struct fuse_file_info *info);
void dm_control_flush(fuse_req_t request, struct fuse_file_info *info, bool closing);
void dm_control_release(struct dm_fs *fs, struct fuse_file_info *info);
/* After SIGTERM, the kernel never closes what was open. */
void dm_control_release_all(struct dm_fs *fs);
void dm_control_poll(fuse_req_t request, struct fuse_file_info *info, struct fuse_pollhandle *poll);
void dm_control_wake_pollers(struct dm_kernel_ops *kernel);
