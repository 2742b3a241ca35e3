/* The two kinds of tree. Each sets `tree->ops` and makes `tree->root`. */
#pragma once

#include <dm/tree.h>

int dm_memory_tree_open(struct dm_tree *tree);
int dm_store_tree_open(struct dm_tree *tree);
