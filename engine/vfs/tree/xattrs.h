/* Extended attributes of nodes that have no store. */
#pragma once

#include <dm/node.h>

int dm_xattrs_get(struct dm_node *node, const char *name, void *value, size_t size);
int dm_xattrs_set(struct dm_node *node, const char *name, const void *value, size_t size,
		  int flags);
void dm_xattrs_free(struct dm_xattr *xattrs);
