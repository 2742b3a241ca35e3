/* Permission checks, for commands. The kernel makes its own for everything else. */
#include <dm/device.h>
#include <dm/process.h>
#include <dm/rights.h>

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#define MOST_ENTRIES 512

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[MOST_ENTRIES];
};

static bool in_group(const struct dm_caller *caller, gid_t group)
{
	for (size_t i = 0; i < caller->group_count; i++)
		if (caller->groups[i] == group)
			return true;
	return caller->gid == group;
}

static bool grants(unsigned bits, int wanted)
{
	return ((int)bits & wanted) == wanted;
}

/* For a caller who is not the owner. The mode's group bits are the ACL's mask. */
static bool acl_allows(const struct acl *acl, size_t count, const struct stat *status,
		       const struct dm_caller *caller, int wanted)
{
	bool in_a_group = false;

	/* Entries for users come before those for groups. */
	for (size_t i = 0; i < count; i++) {
		unsigned tag = le16toh(acl->entries[i].e_tag);
		unsigned id = tag == ACL_GROUP_OBJ ? status->st_gid : le32toh(acl->entries[i].e_id);
		bool enough =
			grants(le16toh(acl->entries[i].e_perm) & status->st_mode >> 3, wanted);

		if (tag == ACL_USER && id == caller->uid)
			return enough;
		if ((tag == ACL_GROUP_OBJ || tag == ACL_GROUP) && in_group(caller, id)) {
			if (enough)
				return true;
			in_a_group = true;
		}
	}
	return !in_a_group && grants(status->st_mode, wanted);
}

/* A descriptor or a working directory reaches a node with no lookup to show the store's changes. */
static void stat_afresh(struct dm_node *node, struct stat *status)
{
	dm_node_refresh(node);
	dm_node_stat(node, status);
}

bool dm_node_allows(struct dm_node *node, const struct dm_caller *caller, int wanted)
{
	struct stat status;
	struct acl acl;
	int size;

	if (caller->uid == 0)
		return true;
	stat_afresh(node, &status);
	if (caller->uid == status.st_uid)
		return grants(status.st_mode >> 6, wanted);
	size = dm_node_get_xattr(node, DM_ACL_XATTR, &acl, sizeof(acl));
	if (size >= (int)sizeof(acl.header))
		return acl_allows(&acl, ((size_t)size - sizeof(acl.header)) / sizeof(*acl.entries),
				  &status, caller, wanted);
	return (size == -ENODATA || size == -ESTALE) &&
	       grants(status.st_mode >> (in_group(caller, status.st_gid) ? 3 : 0), wanted);
}

bool dm_node_is_reachable(struct dm_node *node, const struct dm_caller *caller)
{
	DM_AUTO_NODE struct dm_node *above = caller->uid ? dm_node_parent(node) : NULL;

	while (above && dm_node_allows(above, caller, X_OK)) {
		DM_AUTO_NODE struct dm_node *below = above;

		above = dm_node_parent(below);
	}
	return !above;
}

static bool allows_everyone(struct dm_node *node, int wanted)
{
	struct stat status;

	stat_afresh(node, &status);
	return grants(status.st_mode & status.st_mode >> 3, wanted) &&
	       dm_node_get_xattr(node, DM_ACL_XATTR, NULL, 0) == -ENODATA;
}

bool dm_may_control(const struct dm_device *device, uid_t uid)
{
	return uid == 0 || uid == device->owner;
}

bool dm_may_list(struct dm_node *directory, const struct dm_caller *caller)
{
	DM_AUTO_NODE struct dm_node *above = dm_node_get(directory);

	if (caller && !caller->uid)
		return true;
	/* A directory that has been removed leads to no root, and nobody may list it. */
	while (above && (caller ? dm_node_allows(above, caller, R_OK | X_OK)
				: allows_everyone(above, R_OK | X_OK))) {
		DM_AUTO_NODE struct dm_node *below = DM_TAKE(above);

		if (below == below->tree->root)
			return true;
		above = dm_node_parent(below);
	}
	return false;
}

static bool is_listed(struct dm_node *node, const struct dm_caller *caller)
{
	DM_AUTO_NODE struct dm_node *directory = dm_node_parent(node);

	return node == node->tree->root || dm_may_list(directory, caller);
}

bool dm_node_is_public(struct dm_node *node)
{
	return is_listed(node, NULL) && allows_everyone(node, R_OK);
}

char *dm_node_path_for(struct dm_node *node, const struct dm_caller *caller)
{
	DM_AUTO_FREE char *path = dm_node_path(node);
	DM_AUTO_FREE char *again = NULL;

	if (caller && !caller->uid)
		return DM_TAKE(path);
	/* After a rename meanwhile, the rights would be those of another path. */
	again = path && is_listed(node, caller) ? dm_node_path(node) : NULL;
	return again && !strcmp(path, again) ? DM_TAKE(path) : NULL;
}

int dm_node_error_for(struct dm_node *node, const struct dm_caller *caller, int result,
		      struct dm_error *error)
{
	DM_AUTO_FREE char *path = result && error ? dm_node_path_for(node, caller) : NULL;
	const char *unnamed =
		S_ISDIR(node->type) ? "a directory (name withheld)" : "a file (name withheld)";

	if (result)
		dm_error_prefix(error, result, "%s", path ?: unnamed);
	if (path)
		error->node = node->id;
	return result;
}

int dm_node_error(struct dm_node *node, int result, struct dm_error *error)
{
	return dm_node_error_for(node, NULL, result, error);
}

bool dm_may_act_as_owner(struct dm_node *node, const struct dm_caller *caller)
{
	struct stat status;

	stat_afresh(node, &status);
	return caller->uid == status.st_uid ||
	       dm_process_overrides_owner(caller->pid, status.st_uid);
}

int dm_node_note_writer(struct dm_node *node, const struct dm_caller *caller)
{
	return caller->uid ? dm_node_drop_set_id(node) : 0;
}
