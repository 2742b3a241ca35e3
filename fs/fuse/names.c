/* Requests about names and attributes. */
#include "handlers.h"
#include "kernel.h"
#include "own_open.h"
#include "statahead.h"

#include <dm/cached_buffer.h>
#include <dm/pagecache.h>
#include <dm/peers.h>
#include <dm/regions.h>
#include <dm/rights.h>
#include <dm/write_token.h>

void dm_forget(struct dm_node *node, uint64_t count)
{
	if (node && atomic_fetch_sub(&node->lookups, count) == count && node->file)
		dm_file_forgotten(node->file);
	dm_node_put_many(node, count);
}

/* Hands the reference to the kernel. */
static void reply_entry(fuse_req_t request, int result, struct dm_node *node)
{
	struct fuse_entry_param entry;

	if (result) {
		fuse_reply_err(request, -result);
		return;
	}
	entry = dm_entry_for(node);
	if (fuse_reply_entry(request, &entry))
		dm_forget(node, 1);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct dm_fs *fs = dm_fs_of(request);
	struct fuse_entry_param entry;
	DM_AUTO_NODE struct dm_node *directory = dm_node_for_abandonable(parent);
	struct dm_node *node = directory ? NULL : dm_own_lookup(request, name);
	int result = 0;

	if (directory)
		result = dm_tree_lookup((struct dm_name){ directory, name }, &node);
	else if (!node)
		result = dm_top_lookup(fs, dm_top_of(fs, parent), name, &entry, &node);
	if (result)
		dm_note_failed_lookup(request);
	else if (directory)
		dm_statahead_note_lookup(request, directory, node);
	if (result == -ENOENT && dm_metadata_ttl(directory) && !dm_in_tier(directory))
		fuse_reply_entry(request,
				 &(struct fuse_entry_param){
					 .entry_timeout = (double)dm_metadata_ttl(directory) });
	else if (result || node)
		reply_entry(request, result, node);
	else
		fuse_reply_entry(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
	dm_forget(dm_node_of(id), count);
	fuse_reply_none(request);
}

static void on_forget_many(fuse_req_t request, size_t count, struct fuse_forget_data *items)
{
	for (size_t i = 0; i < count; i++)
		dm_forget(dm_node_of(items[i].ino), items[i].nlookup);
	fuse_reply_none(request);
}

static int run_follow_growth(struct dm_deferred *deferred)
{
	dm_cached_buffer_follow_growth(dm_node_of(deferred->id)->file);
	return 0;
}

static void reply_attributes(struct dm_deferred *deferred)
{
	struct stat status;
	double timeout = dm_attributes_for(dm_node_of(deferred->id), &status);

	fuse_reply_attr(deferred->request, &status, timeout);
}

static void serve_getattr(fuse_req_t request, fuse_ino_t id)
{
	struct dm_node *node = dm_node_of(id);
	struct stat status;
	double timeout;

	if (node) {
		dm_node_refresh(node);
		timeout = dm_attributes_for(node, &status);
	} else {
		timeout = dm_top_stat(dm_fs_of(request), dm_top_of(dm_fs_of(request), id), &status);
	}
	if (node && node->file && node->tree->store && dm_cached_buffer_has_grown(node->file))
		DM_DEFER(request, .run = run_follow_growth, .reply = reply_attributes, .id = id);
	else
		fuse_reply_attr(request, &status, timeout);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	DM_AUTO_NODE struct dm_node *node = dm_node_for_abandonable(id);

	serve_getattr(request, id);
}

static struct dm_attributes attributes_from(const struct stat *status, int valid)
{
	struct dm_attributes change = DM_NO_ATTRIBUTES;

	change.has_mode = valid & FUSE_SET_ATTR_MODE;
	change.mode = status->st_mode;
	if (valid & FUSE_SET_ATTR_UID)
		change.uid = status->st_uid;
	if (valid & FUSE_SET_ATTR_GID)
		change.gid = status->st_gid;
	if (valid & FUSE_SET_ATTR_ATIME)
		change.times[0] = valid & FUSE_SET_ATTR_ATIME_NOW ? dm_now() : status->st_atim;
	if (valid & FUSE_SET_ATTR_MTIME)
		change.times[1] = valid & FUSE_SET_ATTR_MTIME_NOW ? dm_now() : status->st_mtim;
	return change;
}

static int truncate_file(fuse_req_t request, struct dm_node *node, uint64_t size,
			 bool by_descriptor)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	DM_AUTO_TOKEN struct dm_file *token = NULL;
	DM_ERROR(error);
	uint64_t old_size;
	int result;

	if (!file)
		return -ESTALE;
	/* This is how O_TRUNC arrives. */
	if (file->fixed_size && !size && !by_descriptor)
		return 0;
	old_size = dm_file_size(file);
	result = dm_write_token_take(file, &token, &error) ?: dm_file_resize(file, size, &error);
	if (!result)
		dm_file_note_resize(file, old_size);
	return dm_note_failure(node, fuse_req_ctx(request)->uid, "truncate", result, &error);
}

/* Older kernels ask for this in the name of whoever writes. */
static bool only_drops_set_id(struct dm_node *node, const struct dm_attributes *change)
{
	struct stat status;

	dm_node_stat(node, &status);
	return change->uid == (uid_t)-1 && change->gid == (gid_t)-1 &&
	       !((status.st_mode ^ change->mode) & ALLPERMS &
		 ~(status.st_mode & (S_ISUID | S_ISGID)));
}

/* For a chmod or a chown, the kernel goes by the owner that it last saw, however long ago. The
 * store may have another by now. */
static int check_owner(fuse_req_t request, struct dm_node *node, const struct dm_attributes *change)
{
	const struct dm_caller caller = dm_caller_of(request);

	if (!node->tree->store || !caller.uid || dm_may_act_as_owner(node, &caller))
		return 0;
	return only_drops_set_id(node, change) ? 0 : -EPERM;
}

/* A writer on another device would not know that it must clear new set-id bits. */
static int set_attributes(struct dm_node *node, const struct dm_attributes *change)
{
	bool sets_id = change->has_mode && change->mode & (S_ISUID | S_ISGID);
	DM_AUTO_USE struct dm_file *file = sets_id ? dm_file_use(node->file) : NULL;
	DM_AUTO_TOKEN struct dm_file *token = NULL;

	return (file ? dm_write_token_take(file, &token, NULL) : 0)
		       ?: dm_peers_set_attributes(node, change);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *status, int valid,
		       struct fuse_file_info *info)
{
	const int identity = FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID;
	struct dm_attributes change = attributes_from(status, valid);
	struct dm_node *node = dm_node_of(id);
	/* The shell opens a control file with O_TRUNC. */
	int result = !(valid & identity) ? 0 : node ? check_owner(request, node, &change) : -EPERM;

	if (node && !result && dm_kernel_drops_set_id())
		result = dm_node_drop_set_id(node);
	if (node && !result && valid & FUSE_SET_ATTR_SIZE)
		result = truncate_file(request, node, (uint64_t)status->st_size, info);
	if (node && !result && valid & (identity | FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME))
		result = set_attributes(node, &change);
	if (result)
		fuse_reply_err(request, -result);
	else
		serve_getattr(request, id);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
	DM_AUTO_FREE char *target = NULL;
	int result = dm_node_read_link(dm_node_of(id), &target);

	if (result)
		fuse_reply_err(request, -result);
	else
		fuse_reply_readlink(request, target);
}

int dm_create_for(fuse_req_t request, fuse_ino_t parent, const char *name,
		  struct dm_create_args args, struct dm_node **node)
{
	struct dm_node *directory = dm_node_of(parent);
	DM_ERROR(error);
	int result;

	if (!directory)
		return -EPERM;
	args.uid = fuse_req_ctx(request)->uid;
	args.gid = fuse_req_ctx(request)->gid;
	if (!name)
		result = dm_tree_create_unnamed(directory, &args, node, &error);
	else
		result = dm_tree_create((struct dm_name){ directory, name }, &args, node, &error);
	return dm_note_failure(directory, args.uid, "create in", result, &error);
}

static void create_and_reply(fuse_req_t request, fuse_ino_t parent, const char *name,
			     struct dm_create_args args)
{
	struct dm_node *node = NULL;
	int result = dm_create_for(request, parent, name, args, &node);

	reply_entry(request, result, node);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		     dev_t rdev)
{
	create_and_reply(request, parent, name,
			 (struct dm_create_args){ .mode = mode, .rdev = rdev });
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	create_and_reply(request, parent, name, (struct dm_create_args){ .mode = S_IFDIR | mode });
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	create_and_reply(request, parent, name,
			 (struct dm_create_args){ .mode = S_IFLNK | 0777, .target = target });
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	struct dm_node *node = dm_node_of(id);
	int result =
		node && dm_node_of(parent)
			? dm_tree_link((struct dm_name){ dm_node_of(parent), name }, node, NULL)
			: -EPERM;

	reply_entry(request, result, result ? NULL : dm_node_get(node));
}

static int remove_for(uid_t uid, struct dm_name name)
{
	DM_ERROR(error);
	int result =
		(dm_in_regions(name.directory) ? dm_region_remove : dm_peers_remove)(name, &error);

	return dm_note_failure(name.directory, uid, "remove from", result, &error);
}

static int run_remove_region(struct dm_deferred *deferred)
{
	return remove_for(deferred->caller.uid,
			  (struct dm_name){ dm_node_of(deferred->id), deferred->data });
}

static void on_remove(fuse_req_t request, fuse_ino_t parent, const char *text)
{
	struct dm_name name = { dm_node_of(parent), text };

	if (!name.directory)
		fuse_reply_err(request, EPERM);
	else if (dm_in_regions(name.directory))
		dm_defer(request, &(struct dm_deferred){ .run = run_remove_region, .id = parent },
			 text, strlen(text));
	else
		fuse_reply_err(request, -remove_for(fuse_req_ctx(request)->uid, name));
}

static int rename_for(uid_t uid, struct dm_name from, struct dm_name to, unsigned flags)
{
	DM_ERROR(error);

	return dm_note_failure(from.directory, uid, "rename in",
			       dm_peers_rename(from, to, flags, &error), &error);
}

static int run_rename(struct dm_deferred *deferred)
{
	const char *old_name = deferred->data;

	return rename_for(
		deferred->caller.uid, (struct dm_name){ dm_node_of(deferred->id), old_name },
		(struct dm_name){ dm_node_of(deferred->other_id), strchr(old_name, 0) + 1 },
		deferred->flags);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
		      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
	struct dm_name from = { dm_node_of(parent), name };
	struct dm_name to = { dm_node_of(new_parent), new_name };
	DM_AUTO_FREE char *names = NULL;
	int size;

	if (!from.directory || !to.directory) {
		fuse_reply_err(request, EPERM);
	} else if (!from.directory->tree->store) {
		fuse_reply_err(request, -rename_for(fuse_req_ctx(request)->uid, from, to, flags));
	} else if ((size = asprintf(&names, "%s%c%s", name, 0, new_name)) < 0) {
		names = NULL;
		fuse_reply_err(request, ENOMEM);
	} else {
		dm_defer(request,
			 &(struct dm_deferred){ .run = run_rename,
						.id = parent,
						.other_id = new_parent,
						.flags = flags },
			 names, (size_t)size);
	}
}

/* The top of the mount shows the sum of its devices, with each store once. */
static int statfs_all(struct dm_engine *engine, struct statvfs *sum)
{
	int result = dm_device_statfs(engine->devices[0], sum);

	for (unsigned i = 1; i < engine->device_count && !result; i++) {
		struct statvfs one;

		if (engine->devices[i]->tier)
			continue;
		result = dm_device_statfs(engine->devices[i], &one);
		if (result)
			break;
		sum->f_blocks += one.f_blocks * one.f_frsize / sum->f_frsize;
		sum->f_bfree += one.f_bfree * one.f_frsize / sum->f_frsize;
		sum->f_bavail += one.f_bavail * one.f_frsize / sum->f_frsize;
	}
	return result;
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
	struct dm_device *device = dm_device_of(dm_fs_of(request), id);
	struct statvfs status;
	int result = device ? dm_device_statfs(device, &status)
			    : statfs_all(&dm_fs_of(request)->engine, &status);

	if (result)
		fuse_reply_err(request, -result);
	else
		fuse_reply_statfs(request, &status);
}

void dm_handle_names(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = on_lookup;
	ops->forget = on_forget;
	ops->forget_multi = on_forget_many;
	ops->getattr = on_getattr;
	ops->setattr = on_setattr;
	ops->readlink = on_readlink;
	ops->mknod = on_mknod;
	ops->mkdir = on_mkdir;
	ops->symlink = on_symlink;
	ops->link = on_link;
	ops->unlink = on_remove;
	ops->rmdir = on_remove;
	ops->rename = on_rename;
	ops->statfs = on_statfs;
}
