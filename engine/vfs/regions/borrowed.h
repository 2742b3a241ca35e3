/* Memory that another process has a descriptor of. Its owner may shrink it at any moment, so no
 * access to it can raise SIGBUS. */
#pragma once

#include <dm/device.h>

struct dm_borrowed_key {
	uint64_t device, inode, size, writable;
};

/* Shared by all that a device has registered of one file, so that it costs one descriptor at
 * most. */
struct dm_borrowed {
	struct dm_borrowed_key key; /* first, for the index */
	struct dm_region_index *index;
	unsigned references; /* under the index's lock */
	const char *type;
	bool is_dma_buf;
	int fd; /* -1 where descriptors are scarce, and the mapping has to do */
	bool has_claim;
	char *mapping; /* or NULL, where pread() does all that is needed */
};

/* Takes the descriptor `fd` of the caller's process. */
int dm_borrowed_open(struct dm_device *device, const struct dm_caller *caller, int fd,
		     struct dm_borrowed **opened, struct dm_error *error);
void dm_borrowed_close(struct dm_borrowed *memory);

int dm_borrowed_read(struct dm_borrowed *memory, struct dm_range range, void *data,
		     struct dm_error *error);
int dm_borrowed_write(struct dm_borrowed *memory, struct dm_range range, const void *data,
		      struct dm_error *error);
