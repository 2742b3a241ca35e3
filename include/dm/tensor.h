/* What a file's bytes are meant as: a dtype, a shape and a layout. */
#pragma once

#include <dm/node.h>

#define DM_XATTR_PREFIX "user.devmem."
#define DM_MOST_DIMENSIONS 16

struct dm_dtype {
	const char *name;
	unsigned bits;
};

struct dm_layout;

/* All zeros has none of the three. */
struct dm_tensor {
	const struct dm_dtype *dtype;
	const struct dm_layout *layout;
	unsigned rank;
	uint64_t shape[DM_MOST_DIMENSIONS];
};

/* Reads the value of "dtype", "shape" or "layout" into `tensor`. */
int dm_tensor_parse(struct dm_tensor *tensor, const char *key, const char *text,
		    struct dm_error *error);

/* Reads numbers above 0 between commas or x's, at most `most` of them. */
int dm_parse_shape(const char *text, uint64_t *shape, unsigned most, unsigned *rank,
		   struct dm_error *error);

/* The bytes that a tensor with a dtype and a shape takes. */
int dm_tensor_size(const struct dm_tensor *tensor, uint64_t *size, struct dm_error *error);

/* For a command's TENSOR: it is absent or whole, and fits `*size`, which it sets if that is 0. */
int dm_tensor_check_given(const struct dm_tensor *tensor, uint64_t *size, struct dm_error *error);

/* Keeps the parts that `tensor` has in the node's extended attributes. */
int dm_tensor_store(struct dm_node *node, const struct dm_tensor *tensor, struct dm_error *error);

/* Sets one part of a file's tensor from text, if the result fits the file. */
int dm_tensor_set(struct dm_node *node, const char *key, const char *text, struct dm_error *error);
