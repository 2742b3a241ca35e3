/* Spaces over a pool: all of struct dm_backend that is not about opening a device. */
#pragma once

#include "pool.h"

#define DM_SPARSE_CALLS                                                                            \
	.create = dm_sparse_create, .destroy = dm_sparse_destroy, .resize = dm_sparse_resize,      \
	.populate = dm_sparse_populate, .release = dm_sparse_release, .read = dm_sparse_read,      \
	.write = dm_sparse_write, .allocated = dm_sparse_allocated, .seek = dm_sparse_seek,        \
	.idle = dm_sparse_idle, .settle = dm_sparse_settle, .export = dm_sparse_export,            \
	.unexport = dm_sparse_unexport, .preview = dm_sparse_preview, .lend = dm_sparse_lend

int dm_sparse_create(struct dm_memory *memory, struct dm_space **created, struct dm_error *error);
void dm_sparse_destroy(struct dm_space *base);
int dm_sparse_resize(struct dm_space *base, uint64_t size, struct dm_error *error);
int dm_sparse_populate(struct dm_space *base, struct dm_range range, struct dm_error *error);
int dm_sparse_release(struct dm_space *base, struct dm_range range, struct dm_error *error);
int dm_sparse_read(struct dm_space *base, struct dm_range range, void *data,
		   struct dm_error *error);
bool dm_sparse_lend(struct dm_space *base, struct dm_range range, dm_sink *sink, void *context);
int dm_sparse_write(struct dm_space *base, struct dm_range range, const void *data,
		    struct dm_error *error);
uint64_t dm_sparse_allocated(struct dm_space *base);
uint64_t dm_sparse_seek(struct dm_space *base, uint64_t offset, bool hole);
void dm_sparse_idle(struct dm_space *base);
bool dm_sparse_settle(struct dm_space *base);
int dm_sparse_export(struct dm_space *base, struct dm_part *part, bool writable,
		     struct dm_export *export, struct dm_error *error);
void dm_sparse_unexport(struct dm_space *base, struct dm_part *part);
void dm_sparse_preview(struct dm_space *base, const void *head, size_t length);
