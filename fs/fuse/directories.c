/* Listing directories. An open reads one snapshot, taken when it reads from the start, so no change
 * meanwhile can repeat a name or skip one. */
#include "handlers.h"
#include "workers.h"

/* The entries as the kernel wants them. An offset is a position in `bytes`. The kernel sends one
 * request at a time for an open directory. */
struct dm_listing {
	LIST_ENTRY(dm_listing) link;
	fuse_req_t request;
	char *bytes;
	size_t size, room;
};

static int add_entry(void *context, const char *name, uint64_t id, mode_t type)
{
	struct dm_listing *listing = context;
	const struct stat status = { .st_ino = id, .st_mode = type };
	size_t length = fuse_add_direntry(listing->request, NULL, 0, name, NULL, 0);

	if (listing->size + length > listing->room) {
		size_t room = 2 * (listing->size + length);
		char *bytes = realloc(listing->bytes, room);

		if (!bytes)
			return -ENOMEM;
		listing->bytes = bytes;
		listing->room = room;
	}
	fuse_add_direntry(listing->request, listing->bytes + listing->size, length, name, &status,
			  (off_t)(listing->size + length));
	listing->size += length;
	return 0;
}

static int take_snapshot(struct dm_listing *listing, fuse_req_t request, fuse_ino_t id)
{
	struct dm_fs *fs = dm_fs_of(request);
	struct dm_node *node = dm_node_of(id);
	DM_AUTO_NODE struct dm_node *parent = node ? dm_node_parent(node) : NULL;
	uint64_t device_inode = dm_top_inode(dm_device_of(fs, id));
	uint64_t above = parent ? parent->id : node ? device_inode : dm_top_inode(NULL);
	int result;

	listing->request = request;
	listing->size = 0;
	result = add_entry(listing, ".", node ? node->id : device_inode, S_IFDIR)
			 ?: add_entry(listing, "..", above, S_IFDIR);
	if (result)
		return result;
	return node ? dm_tree_list(node, add_entry, listing)
		    : dm_top_list(fs, dm_top_of(fs, id), add_entry, listing);
}

static struct dm_listing *new_listing(struct dm_fs *fs)
{
	struct dm_listing *listing = calloc(1, sizeof(*listing));

	DM_LOCK(&fs->lock);
	if (listing)
		LIST_INSERT_HEAD(&fs->listings, listing, link);
	return listing;
}

static void free_listing(struct dm_fs *fs, struct dm_listing *listing)
{
	pthread_mutex_lock(&fs->lock);
	LIST_REMOVE(listing, link);
	pthread_mutex_unlock(&fs->lock);
	free(listing->bytes);
	free(listing);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct dm_fs *fs = dm_fs_of(request);
	struct dm_listing *listing = new_listing(fs);

	info->fh = (uintptr_t)listing;
	if (!listing)
		fuse_reply_err(request, ENOMEM);
	else if (fuse_reply_open(request, info))
		free_listing(fs, listing);
}

/* The kernel ignores an entry that is cut off at the end. */
static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	struct dm_listing *listing = dm_handle_of(info);
	int result = !offset || !listing->bytes ? take_snapshot(listing, request, id) : 0;
	struct dm_range part =
		dm_clip((struct dm_range){ (uint64_t)offset, dm_min(size, DM_REQUEST_SIZE) },
			listing->size);

	/* A copy, since the listing can be released as soon as the kernel has the reply. */
	if (!result && part.length)
		memcpy(dm_worker_scratch(), listing->bytes + part.offset, part.length);
	if (result)
		fuse_reply_err(request, -result);
	else
		fuse_reply_buf(request, dm_worker_scratch(), part.length);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	free_listing(dm_fs_of(request), dm_handle_of(info));
	fuse_reply_err(request, 0);
}

/* After SIGTERM, the kernel never closes what was open. */
static void on_destroy(void *userdata)
{
	struct dm_fs *fs = userdata;

	for (struct dm_listing *listing, *next = LIST_FIRST(&fs->listings); (listing = next);) {
		next = LIST_NEXT(listing, link);
		free_listing(fs, listing);
	}
}

void dm_handle_directories(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = on_opendir;
	ops->readdir = on_readdir;
	ops->releasedir = on_releasedir;
	ops->destroy = on_destroy;
	ops->fsyncdir = dm_on_fsync;
}
