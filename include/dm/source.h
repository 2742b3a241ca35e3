/* A source: the bytes of one file, as something that can be cached. A store's file is one, and so
 * is a filter over it.
 *
 * Unless they say otherwise, the operations may wait for I/O, and are called with no mutex held.
 * A range starts on a block, and ends on one or at the end of the file. The caller runs those that
 * change the source, and `seal`, one at a time. */
#pragma once

#include <dm/error.h>

/* The unit of dirty state and of checksums. */
#define DM_BLOCK (64 * DM_KIB)

struct dm_source {
	const struct dm_source_ops *ops;
	struct dm_source *lower;          /* what it is a filter over, or NULL */
	struct dm_source *_Atomic filter; /* over this source, or NULL: shows the same next three */
	_Atomic uint64_t size;            /* past this, it reads as zeros */
	_Atomic uint64_t allocated;       /* on its medium */
	/* Changed, replaced or removed from outside. It is never written again. */
	atomic_bool stale;
	atomic_bool has_changes; /* set by its cache, while that may have newer bytes */
};

/* A source may leave an operation out, and so to its `lower` one: call through DM_SOURCE_CALL. */
struct dm_source_ops {
	/* Gives -EIO rather than bytes that fail their checksum. */
	int (*read)(struct dm_source *source, struct dm_range range, void *data,
		    struct dm_error *error);
	/* Reads any range below the size, unchecked, for a hint. */
	int (*peek)(struct dm_source *source, struct dm_range range, void *data);
	/* As dm_backend.seek. */
	uint64_t (*seek)(struct dm_source *source, uint64_t offset, bool hole);
	/* Looks for changes from outside, and gives -ESTALE if there are any. */
	int (*revalidate)(struct dm_source *source);

	/* Gives -ESTALE for a stale source, whose changes go to `write_conflict` instead. */
	int (*write)(struct dm_source *source, struct dm_range range, const void *data,
		     struct dm_error *error);
	int (*write_conflict)(struct dm_source *source, struct dm_range range, const void *data,
			      uint64_t size, struct dm_error *error);
	/* Waits until `written` has left the host's page cache. */
	void (*write_behind)(struct dm_source *source, struct dm_range written);
	/* That, and makes all that was written durable. */
	int (*sync)(struct dm_source *source, struct dm_range written, struct dm_error *error);
	/* Either may fail after it has taken effect: in `size`, or on any part of `range`. */
	int (*resize)(struct dm_source *source, uint64_t size, struct dm_error *error);
	int (*punch)(struct dm_source *source, struct dm_range range, struct dm_error *error);
	/* Takes space for any range, without changing the size. */
	int (*allocate)(struct dm_source *source, struct dm_range range, struct dm_error *error);
	/* -EFBIG if the source cannot grow to `size`. */
	int (*check_size)(struct dm_source *source, uint64_t size, struct dm_error *error);
	/* Whether we removed it, and it may be gone for that reason: nobody is owed its changes. */
	bool (*was_removed)(struct dm_source *source);
	/* Whether `sync` or `seal` has anything to do. Never waits, and may hold the cached file's
	 * lock. */
	bool (*is_unsealed)(struct dm_source *source);

	/* The last four are optional and never left to a lower source, so they are called
	 * directly. */
	/* Whether a block's bytes differ from the source's, or may. Without it, any block may. */
	bool (*differs)(struct dm_source *source, uint64_t block, const void *data, size_t length);
	/* dm_sum_of() a block, or 0 if that is not known. Never waits. */
	uint64_t (*sum)(struct dm_source *source, uint64_t block);
	/* Records the checksums of synced data. A failure only leaves the source unchecked. */
	void (*seal)(struct dm_source *source);
	/* `range` has been punched, and the cache keeps its zeros: `differs` must know them. Never
	 * waits, and may hold the cached file's lock. */
	void (*note_zeros)(struct dm_source *source, struct dm_range range);
};

/* Calls `operation` on the first source that has it, from `source` down. */
#define DM_SOURCE_CALL(source, operation, ...)                                                     \
	({                                                                                         \
		struct dm_source *callee_ = (source);                                              \
		while (!callee_->ops->operation)                                                   \
			callee_ = callee_->lower;                                                  \
		callee_->ops->operation(callee_, ##__VA_ARGS__);                                   \
	})
