/* Permission checks, for commands. The kernel makes its own for everything else. */
#include <dm/tree.h>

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

bool dm_node_allows(struct dm_node *node, const struct dm_caller *caller, int wanted)
{
	struct stat status;
	struct acl acl;
	int size;

	if (caller->uid == 0)
		return true;
	dm_node_stat(node, &status);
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

	dm_node_stat(node, &status);
	return grants(status.st_mode & status.st_mode >> 3, wanted) &&
	       dm_node_get_xattr(node, DM_ACL_XATTR, NULL, 0) == -ENODATA;
}

bool dm_node_is_public(struct dm_node *node)
{
	DM_AUTO_NODE struct dm_node *above = dm_node_parent(node);

	while (above && allows_everyone(above, X_OK)) {
		DM_AUTO_NODE struct dm_node *below = above;

		above = dm_node_parent(below);
	}
	return !above && allows_everyone(node, R_OK);
}
