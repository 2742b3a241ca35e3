/* The daemon: one FUSE session over one engine. */
#pragma once

#include <dm/file.h>

#include <fuse_lowlevel.h>

/* The most that one request reads or writes. */
#define DM_REQUEST_SIZE DM_MIB

struct dm_fs {
	struct dm_engine engine;
	struct dm_kernel_ops kernel;
	struct fuse_session *session;
	struct timespec mounted_at;

	pthread_mutex_t lock;
	pthread_cond_t calm; /* `deferred` has reached 0 */
	unsigned deferred;   /* requests that tasks are serving */
	bool closing;
	_Atomic uint64_t jobs_version;
	LIST_HEAD(, dm_control_handle) controls, pollers; /* the open ones; those being polled */
	LIST_HEAD(, dm_listing) listings;                 /* of the open directories */
	LIST_HEAD(, dm_own_open) own_opens;
	pthread_cond_t own_released;
	atomic_int top_locks, device_locks; /* see dm_own_count_lock() */
};

static inline struct dm_fs *dm_fs_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

static inline struct dm_fs *dm_fs_of_kernel(struct dm_kernel_ops *kernel)
{
	return DM_CONTAINER(kernel, struct dm_fs, kernel);
}

/* The kernel knows a node by its address. Odd ids are the top of the mount, a device's directory
 * and the control files, which have no node: see fuse/top.h. */
static inline struct dm_node *dm_node_of(fuse_ino_t id)
{
	return id & 1 ? NULL : (struct dm_node *)(uintptr_t)id;
}

static inline fuse_ino_t dm_id_of(const struct dm_node *node)
{
	return (uintptr_t)node;
}

static inline void *dm_handle_of(const struct fuse_file_info *info)
{
	return (void *)(uintptr_t)info->fh;
}
