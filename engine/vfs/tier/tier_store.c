/* A store that is another device's buffers: its table of operations, names and attributes. */
#include "tier_file.h"

#include <dm/tier.h>

struct tier_store {
	struct dm_store base;
	struct dm_device *tier;
};

static struct dm_device *tier_of(struct dm_store *store)
{
	return DM_CONTAINER(store, struct tier_store, base)->tier;
}

static struct dm_node *lower_of(const struct dm_store_handle *handle)
{
	return handle->owner->below;
}

static struct dm_name lower_name(const struct dm_store_handle *directory, const char *name)
{
	return (struct dm_name){ lower_of(directory), name };
}

/* The tier does that for its own store. */
static void tier_announce_leaving(struct dm_store *store)
{
}

static void tier_close(struct dm_store *store)
{
	free(DM_CONTAINER(store, struct tier_store, base));
}

static int tier_statfs(struct dm_store *store, struct statvfs *status)
{
	return dm_device_statfs(tier_of(store), status);
}

static int tier_sync_all(struct dm_store *store)
{
	DM_ENTER_TIER();
	return dm_tree_sync_all(&tier_of(store)->buffers, NULL);
}

/* A directory that was renamed or removed through another device must be looked up again, or a path
 * that the kernel remembers would lead to its files. Holds `paths`. */
static int check_route(struct dm_node *directory)
{
	DM_AUTO_FREE char *ours = NULL;
	DM_AUTO_FREE char *lower = NULL;
	int result =
		dm_node_route(directory, 0, &ours) ?: dm_node_route(directory->below, 0, &lower);

	if (result == -ENOMEM)
		return result;
	return result || strcmp(ours, lower) != 0 ? -ESTALE : 0;
}

static void tier_get(struct dm_store_handle *handle)
{
	struct dm_node *node = handle->owner;

	if (!S_ISDIR(node->type)) {
		handle->id = !handle->file || dm_tier_file_use(handle->file) ? 0 : -ESTALE;
	} else if (handle->purpose == DM_TO_USE_NAMES) {
		handle->id = check_route(node);
	} else {
		DM_LOCK_SHARED(&handle->store->paths);
		handle->id = check_route(node);
	}
}

static void tier_put(struct dm_store_handle *handle)
{
	if (handle->file && handle->purpose != DM_TO_LOOK)
		dm_tier_file_compare(handle->file);
}

static int tier_is_link(const struct dm_store_handle *directory, const char *name,
			struct dm_node *owner, struct dm_store_file *file,
			const struct stat *status)
{
	return owner && owner->below == *directory->found && (!file || dm_tier_file_compare(file));
}

/* Returns `result`. */
static int show_found(const struct dm_store_handle *directory, int result, struct stat *status)
{
	if (!result)
		dm_node_stat(*directory->found, status);
	return result;
}

static int look_up_lower(const struct dm_store_handle *directory, const char *name)
{
	DM_ENTER_TIER();
	return dm_tree_lookup(lower_name(directory, name), directory->found);
}

static int tier_lookup(const struct dm_store_handle *directory, const char *name,
		       struct dm_node *owner, struct dm_store_file *file, struct stat *status,
		       bool *same)
{
	int result = show_found(directory, look_up_lower(directory, name), status);

	*same = !result && tier_is_link(directory, name, owner, file, status);
	return result;
}

static int tier_list(const struct dm_store_handle *directory, dm_entry_visitor *visit,
		     void *context)
{
	DM_ENTER_TIER();
	return dm_tree_list(lower_of(directory), visit, context);
}

static int tier_create(const struct dm_store_handle *directory, const char *name,
		       const struct dm_create_args *args, struct stat *status)
{
	DM_ENTER_TIER();
	return show_found(directory,
			  dm_tree_create(lower_name(directory, name), args, directory->found, NULL),
			  status);
}

static int tier_create_unnamed(const struct dm_store_handle *directory,
			       const struct dm_create_args *args, struct stat *status,
			       struct dm_store_file **file)
{
	DM_ENTER_TIER();
	return show_found(directory,
			  dm_tree_create_unnamed(lower_of(directory), args, directory->found, NULL),
			  status);
}

static int tier_link(const struct dm_store_handle *directory, const char *name,
		     const struct dm_store_handle *inode)
{
	DM_ENTER_TIER();
	return dm_tree_link(lower_name(directory, name), lower_of(inode), NULL);
}

static int tier_remove(const struct dm_store_handle *directory, const char *name, mode_t type)
{
	DM_ENTER_TIER();
	return dm_tree_remove(lower_name(directory, name), NULL);
}

static int tier_rename(const struct dm_store_handle *source, const char *from,
		       const struct dm_store_handle *target, const char *to, unsigned flags)
{
	DM_ENTER_TIER();
	return dm_tree_rename(lower_name(source, from), lower_name(target, to),
			      flags | DM_RENAME_COMMITTED, NULL);
}

static int tier_stat(const struct dm_store_handle *inode, struct stat *status)
{
	DM_ENTER_TIER();
	dm_node_refresh(lower_of(inode));
	dm_node_stat(lower_of(inode), status);
	return 0;
}

/* Not through dm_node_set_attributes(), whose checks the file above has passed. */
static int tier_set_attributes(const struct dm_store_handle *inode,
			       const struct dm_attributes *change)
{
	DM_ENTER_TIER();
	return lower_of(inode)->tree->ops->set_attributes(lower_of(inode), change);
}

static int tier_read_link(const struct dm_store_handle *inode, char **target)
{
	DM_ENTER_TIER();
	return dm_node_read_link(lower_of(inode), target);
}

static int tier_get_xattr(const struct dm_store_handle *inode, const char *name, void *value,
			  size_t size)
{
	DM_ENTER_TIER();
	return dm_node_get_xattr(lower_of(inode), name, value, size);
}

static int tier_set_xattr(const struct dm_store_handle *inode, const char *name, const void *value,
			  size_t size, int flags)
{
	DM_ENTER_TIER();
	return dm_node_set_xattr(lower_of(inode), name, value, size, flags);
}

static int tier_sync(const struct dm_store_handle *inode)
{
	DM_ENTER_TIER();
	return dm_node_sync(lower_of(inode), NULL);
}

/* The last tier seals the checksums, and verifies them. Those above it are only ever in memory. */
static bool tier_is_recordable(struct dm_store_file *file)
{
	return false;
}

static int tier_read_record(struct dm_store_file *file, void **record, size_t *size)
{
	return 0;
}

/* Those that it leaves out are for files that can be recorded or verified. */
static const struct dm_store_ops tier_ops = {
	.announce_leaving = tier_announce_leaving,
	.close = tier_close,
	.statfs = tier_statfs,
	.sync_all = tier_sync_all,
	.get = tier_get,
	.put = tier_put,
	.lookup = tier_lookup,
	.is_link = tier_is_link,
	.list = tier_list,
	.create = tier_create,
	.create_unnamed = tier_create_unnamed,
	.link = tier_link,
	.remove = tier_remove,
	.rename = tier_rename,
	.stat = tier_stat,
	.set_attributes = tier_set_attributes,
	.read_link = tier_read_link,
	.get_xattr = tier_get_xattr,
	.set_xattr = tier_set_xattr,
	.sync = tier_sync,
	.free_file = dm_tier_free_file,
	.open_file = dm_tier_open_file,
	.outlives_names = dm_tier_outlives_names,
	.idle = dm_tier_idle,
	.close_idle = dm_tier_close_idle,
	.stat_now = dm_tier_stat_now,
	.next_data = dm_tier_next_data,
	.is_recordable = tier_is_recordable,
	.get_version = dm_tier_get_version,
	.read_record = tier_read_record,
};

int dm_tier_store_open(const struct dm_store_config *config, struct dm_device *tier,
		       struct dm_store **opened)
{
	struct tier_store *store = calloc(1, sizeof(*store));

	if (!store)
		return -ENOMEM;
	store->tier = tier;
	store->base = (struct dm_store){ .ops = &tier_ops,
					 .config = *config,
					 .splits_links = tier->store->splits_links,
					 .read_revalidates = true };
	dm_rwlock_init(&store->base.paths);
	DM_RANK_RWLOCK(&store->base.paths, DM_LOCK_PATHS);
	dm_node_stat(tier->buffers.root, &store->base.root);
	*opened = &store->base;
	return 0;
}
