/* Requests about extended attributes. Ours are in control/attributes.c; the user's own are kept by
 * the tree. */
#include "../control/attributes.h"
#include "handlers.h"
#include "own_open.h"

#include <linux/limits.h>

#define USER_PREFIX "user."

static bool has_prefix(const char *name, const char *prefix)
{
	return !strncmp(name, prefix, strlen(prefix));
}

static const struct dm_attribute *attribute_of(const char *name)
{
	return has_prefix(name, DM_XATTR_PREFIX) ? dm_attribute_find(name + strlen(DM_XATTR_PREFIX))
						 : NULL;
}

/* Whether the tree keeps it, and so whether listxattr shows it. */
static bool is_kept(const char *name)
{
	if (!has_prefix(name, DM_XATTR_PREFIX))
		return has_prefix(name, USER_PREFIX);
	return attribute_of(name) && attribute_of(name)->kept;
}

static bool applies(const struct dm_attribute *attribute, struct dm_fs *fs, fuse_ino_t id)
{
	struct dm_node *node = dm_node_of(id);

	if (node)
		return attribute->on & (node->file ? DM_ON_FILES : DM_ON_DIRECTORIES);
	if (dm_top_of(fs, id).control)
		return attribute->on & DM_ON_CONTROLS;
	return attribute->on & (dm_top_of(fs, id).device ? DM_ON_DEVICES : DM_ON_TOP);
}

/* `wanted` is the size of the caller's buffer, or 0 to ask how large one must be. */
static void reply_value(fuse_req_t request, int length, const void *value, size_t wanted)
{
	if (length < 0)
		fuse_reply_err(request, -length);
	else if (length > XATTR_SIZE_MAX)
		fuse_reply_err(request, E2BIG);
	else if (!wanted)
		fuse_reply_xattr(request, (size_t)length);
	else if ((size_t)length > wanted)
		fuse_reply_err(request, ERANGE);
	else
		fuse_reply_buf(request, value, (size_t)length);
}

static int run_get(struct dm_deferred *deferred)
{
	struct dm_command_context context;

	return dm_deferred_context(deferred, &context)
		       ?: dm_attribute_get(deferred->handle, &context, &deferred->output,
					   &deferred->output_size);
}

static void reply_got(struct dm_deferred *deferred)
{
	reply_value(deferred->request, (int)dm_min(deferred->output_size, XATTR_SIZE_MAX + 1),
		    deferred->output, deferred->number);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
	const struct dm_attribute *attribute = attribute_of(name);
	struct dm_node *node = dm_node_of(id);
	void *value = dm_worker_scratch();

	if (node && (is_kept(name) || (node->tree->store && !strcmp(name, DM_ACL_XATTR))))
		reply_value(request, dm_node_get_xattr(node, name, value, XATTR_SIZE_MAX), value,
			    size);
	else if (!attribute || !attribute->get || !applies(attribute, dm_fs_of(request), id))
		fuse_reply_err(request, ENODATA);
	else if (attribute->length && size < attribute->length)
		reply_value(request, (int)attribute->length, NULL, size);
	else
		DM_DEFER(request, .run = run_get, .reply = reply_got, .id = id,
			 .handle = (void *)attribute, .number = size);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
	char *names = dm_worker_scratch();
	int all =
		dm_node_of(id) ? dm_node_get_xattr(dm_node_of(id), NULL, names, XATTR_LIST_MAX) : 0;
	int shown = 0;

	for (int at = 0, length; at < all; at += length) {
		length = (int)strlen(names + at) + 1;
		if (!is_kept(names + at))
			continue;
		memmove(names + shown, names + at, (size_t)length);
		shown += length;
	}
	reply_value(request, all < 0 ? all : shown, names, size);
}

static int run_set(struct dm_deferred *deferred)
{
	struct dm_command_context context;
	int result;

	dm_own_count_lock(deferred->fs, deferred->id, 1);
	result = dm_deferred_context(deferred, &context)
			 ?: dm_attribute_set(deferred->handle, &context, deferred->data,
					     deferred->size);
	dm_own_count_lock(deferred->fs, deferred->id, -1);
	return result;
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
			size_t size, int flags)
{
	const struct dm_attribute *attribute = attribute_of(name);

	if (attribute && attribute->set && applies(attribute, dm_fs_of(request), id))
		dm_defer(request,
			 &(struct dm_deferred){
				 .run = run_set, .id = id, .handle = (void *)attribute },
			 value, size);
	else if (!attribute && is_kept(name) && dm_node_of(id))
		fuse_reply_err(request,
			       -dm_node_set_xattr(dm_node_of(id), name, value, size, flags));
	else
		fuse_reply_err(request, attribute ? EPERM : EOPNOTSUPP);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
	if (is_kept(name) && dm_node_of(id))
		fuse_reply_err(request, -dm_node_set_xattr(dm_node_of(id), name, NULL, 0, 0));
	else
		fuse_reply_err(request, attribute_of(name) ? EPERM : ENODATA);
}

void dm_handle_xattrs(struct fuse_lowlevel_ops *ops)
{
	ops->getxattr = on_getxattr;
	ops->listxattr = on_listxattr;
	ops->setxattr = on_setxattr;
	ops->removexattr = on_removexattr;
}
