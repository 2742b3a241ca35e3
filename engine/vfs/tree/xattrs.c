#include "xattrs.h"

#include <sys/xattr.h>

/* For one node, names and bookkeeping included. They live in the daemon's own memory. */
#define MOST_BYTES (128 * DM_KIB)
#define MOST_NAME_BYTES (64 * DM_KIB)

struct dm_xattr {
	struct dm_xattr *next;
	size_t name_size, value_size;
	char bytes[]; /* the name, its NUL, and the value */
};

static struct dm_xattr **find(struct dm_node *node, const char *name)
{
	struct dm_xattr **link = &node->xattrs;

	while (*link && strcmp((*link)->bytes, name) != 0)
		link = &(*link)->next;
	return link;
}

static int list(struct dm_node *node, char *names, size_t size)
{
	size_t length = 0;

	DM_LOCK(&node->lock);
	for (const struct dm_xattr *xattr = node->xattrs; xattr; xattr = xattr->next) {
		if (size && length + xattr->name_size > size)
			return -ERANGE;
		if (size)
			memcpy(names + length, xattr->bytes, xattr->name_size);
		length += xattr->name_size;
	}
	return (int)length;
}

int dm_xattrs_get(struct dm_node *node, const char *name, void *value, size_t size)
{
	const struct dm_xattr *xattr;

	if (!name)
		return list(node, value, size);
	DM_LOCK(&node->lock);
	xattr = *find(node, name);
	if (!xattr)
		return -ENODATA;
	if (size && size < xattr->value_size)
		return -ERANGE;
	if (size)
		memcpy(value, xattr->bytes + xattr->name_size, xattr->value_size);
	return (int)xattr->value_size;
}

static bool has_room(const struct dm_node *node, const struct dm_xattr *replaced, size_t name_size,
		     size_t value_size)
{
	size_t names = name_size;
	size_t rest = value_size;

	for (const struct dm_xattr *xattr = node->xattrs; xattr; xattr = xattr->next) {
		if (xattr == replaced)
			continue;
		names += xattr->name_size;
		rest += sizeof(*xattr) + xattr->value_size;
	}
	return names <= MOST_NAME_BYTES && names + rest <= MOST_BYTES;
}

int dm_xattrs_set(struct dm_node *node, const char *name, const void *value, size_t size, int flags)
{
	size_t name_size = strlen(name) + 1;
	struct dm_xattr **link;
	struct dm_xattr *old;
	struct dm_xattr *rest;

	DM_LOCK(&node->lock);
	link = find(node, name);
	old = *link;
	if (old ? flags & XATTR_CREATE : !value || flags & XATTR_REPLACE)
		return old ? -EEXIST : -ENODATA;
	rest = old ? old->next : NULL;
	if (value) {
		struct dm_xattr *fresh;

		if (!has_room(node, old, name_size, size))
			return -ENOSPC;
		fresh = malloc(sizeof(*fresh) + name_size + size);
		if (!fresh)
			return -ENOMEM;
		*fresh = (struct dm_xattr){ rest, name_size, size };
		memcpy(mempcpy(fresh->bytes, name, name_size), value, size);
		rest = fresh;
	}
	*link = rest;
	free(old);
	dm_node_changed(node);
	return 0;
}

void dm_xattrs_free(struct dm_xattr *xattrs)
{
	while (xattrs) {
		DM_AUTO_FREE struct dm_xattr *spent = xattrs;

		xattrs = xattrs->next;
	}
}
