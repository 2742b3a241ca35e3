/* Regions: files of a fixed size whose bytes belong to something else. */
#pragma once

#include <dm/file.h>
#include <dm/placement.h>
#include <dm/tensor.h>

#define DM_TILE (64 * DM_KIB)

void dm_regions_init(struct dm_device *device);
/* Frees every region, before any device is closed. */
void dm_regions_free(struct dm_engine *engine);

static inline bool dm_in_regions(const struct dm_node *node)
{
	return node->tree == &node->tree->device->regions;
}

/* What every new region has. A range that is DM_SIZE_MAX long is as long as the tensor, or without
 * one, runs to the end. Making a region may wait for the kernel. */
struct dm_region_plan {
	struct dm_name name;
	const struct dm_caller *caller;
	struct dm_range range;
	const struct dm_tensor *tensor;
};

int dm_view_create(const struct dm_region_plan *plan, struct dm_node *source,
		   struct dm_error *error);

/* `fd` is a descriptor of the caller's process. */
int dm_foreign_create(const struct dm_region_plan *plan, int fd, struct dm_error *error);

/* Mirrors. */

enum dm_policy {
	DM_POLICY_NONE = 0, /* scratch memory */
	DM_POLICY_FILL = 1,
	DM_POLICY_FLUSH = 2,
	DM_POLICY_FILL_AND_FLUSH = DM_POLICY_FILL | DM_POLICY_FLUSH,
	DM_POLICY_MANUAL = 4,
};

int dm_policy_parse(const char *text, enum dm_policy *policy, struct dm_error *error);

/* Without `from`, makes scratch memory. */
int dm_mirror_create(const struct dm_region_plan *plan, struct dm_node *from,
		     const struct dm_placement *placement, enum dm_policy policy,
		     struct dm_error *error);

/* For dm_cache.evict_mirror. */
bool dm_regions_evict_mirror(struct dm_reclaim *reclaim);

/* dm_tree_remove(), which flushes a mirror, with care for its mappings and its source's. It may
 * wait for the kernel. */
int dm_region_remove(struct dm_name name, struct dm_error *error);

/* These take a mirror that is in use, and may wait for the kernel. */
bool dm_mirror_has_source(struct dm_file *file);
int dm_mirror_fill(struct dm_file *file, struct dm_range range, struct dm_job *job,
		   struct dm_error *error);
int dm_mirror_flush(struct dm_file *file, struct dm_range range, struct dm_job *job,
		    struct dm_error *error);
int dm_mirror_check_evictable(struct dm_file *file, struct dm_error *error);
int dm_mirror_evict(struct dm_file *file, struct dm_job *job, struct dm_error *error);
int dm_mirror_check_invalidate(struct dm_file *file, struct dm_range range, bool discard,
			       struct dm_error *error);
int dm_mirror_invalidate(struct dm_file *file, struct dm_range range, bool discard,
			 struct dm_job *job, struct dm_error *error);

/* Sparse arrays. */

struct dm_array_format {
	const struct dm_dtype *dtype;
	uint64_t channels, layers, levels;
	unsigned dimensions; /* 2 or 3 */
	uint64_t extent[3];
	bool single_tail;
};

int dm_array_create(const struct dm_region_plan *plan, const struct dm_array_format *format,
		    struct dm_error *error);

/* Some tiles of an array, and the memory that they are to have. */
struct dm_binding {
	uint64_t layer;
	bool in_tail;
	struct dm_range tail; /* in bytes; DM_SIZE_MAX long to mean "to the end" */
	uint64_t level;
	uint64_t origin[3], extent[3]; /* in elements */
	struct dm_node *pool;          /* NULL to unbind */
	uint64_t offset;               /* in the pool */
};

/* A binding that is in force, but can still be taken back. */
struct dm_rebinding;

/* Both may wait for the kernel. Rebindings are taken back newest first. */
int dm_array_bind(struct dm_node *node, const struct dm_binding *binding,
		  const struct dm_caller *caller, struct dm_rebinding **made,
		  struct dm_error *error);
void dm_rebinding_end(struct dm_rebinding *rebinding, bool take_back);
