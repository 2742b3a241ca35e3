/* A range of a file that a region takes its bytes from. */
#pragma once

#include <dm/file.h>

/* All zeros is closed. */
struct dm_region_source {
	struct dm_file *file; /* in use, with a reference to its node */
	struct dm_range range;
	struct dm_file *token; /* see write_token.h */
	bool writable;         /* by whoever opened it */
	bool refers;           /* counted in the file's `referrers` */
	bool close_when_idle;  /* as the file does */
};

/* Opens all of a regular file that the caller may read. Until dm_region_source_let_go(), the file
 * keeps its name and cannot shrink. Closing lets go too; it may abandon the file, so do not hold
 * `dm_store.paths` or any later lock. */
int dm_region_source_open(struct dm_region_source *source, struct dm_node *node,
			  const struct dm_caller *caller, struct dm_error *error);
void dm_region_source_let_go(struct dm_region_source *source);
void dm_region_source_close(struct dm_region_source *source);
#define DM_AUTO_SOURCE DM_CLEANUP(dm_region_source_close)

/* Keeps the descriptors of the source's file open until the end of the block. The functions here do
 * it themselves. */
#define DM_REOPEN(source)                                                                          \
	DM_AUTO_USE struct dm_file *reopened =                                                     \
		(source)->close_when_idle ? dm_file_use((source)->file) : NULL

/* Opens what the window `outer` shows, with no more than the rights of `outer`. */
int dm_region_source_open_inner(struct dm_region_source *source,
				const struct dm_region_source *outer, struct dm_error *error);

/* -EROFS or -EACCES unless the source is writable. */
int dm_region_source_check_writable(const struct dm_region_source *source, struct dm_error *error);
/* The mode for a region that shows the source: others may read it only if all may. */
mode_t dm_region_source_mode(const struct dm_region_source *source);

/* From a range of the source to the same bytes in its file. */
static inline struct dm_range dm_region_source_shift(const struct dm_region_source *source,
						     struct dm_range range)
{
	range = dm_clip(range, source->range.length);
	return (struct dm_range){ source->range.offset + range.offset, range.length };
}

/* As in dm_file_ops. They give -EIO for what the file has lost since the source let go. */
int dm_region_source_read(const struct dm_region_source *source, struct dm_range range, void *data,
			  struct dm_error *error);
bool dm_region_source_lend(const struct dm_region_source *source, struct dm_range range,
			   dm_sink *sink, void *context);
int dm_region_source_write(const struct dm_region_source *source, struct dm_range range,
			   const void *data, struct dm_error *error);

/* Whether it still has the bytes of that dm_file_version(). May ask its store. */
bool dm_region_source_is_unchanged(const struct dm_region_source *source, uint64_t version);

/* The file's path as a command on `device` would give it. */
void dm_region_source_print_path(const struct dm_region_source *source,
				 const struct dm_device *device, FILE *out);
/* That, and the range. */
void dm_region_source_print(const struct dm_region_source *source, const struct dm_device *device,
			    FILE *out);
