/* Banks: the parts of a device's memory that a buffer or a mirror can be placed in. */
#pragma once

#include <dm/device.h>

struct dm_bank;

/* Opens the device's memory and divides it. Closing, which also follows a failure, comes after
 * every space has been destroyed. */
int dm_banks_open(struct dm_device *device, const struct dm_backend *backend,
		  struct dm_error *error);
void dm_banks_close(struct dm_device *device);

/* A line for each bank that has memory of its own. */
void dm_banks_list(struct dm_device *device, FILE *out);
bool dm_banks_are_several(const struct dm_device *device);

/* Where something new goes. Each is NULL unless given. */
struct dm_placement {
	const char *bank, *port, *argument;
};

/* The bank that `placement` asks for, or else the one that `directory` passes on. It lives as long
 * as the device. */
int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error);

/* The bank that a file lies in, or that a directory passes on. Takes the node's lock. */
struct dm_bank *dm_bank_of(struct dm_node *node);
/* Changes that, for a directory or an empty buffer. Holds no lock. */
int dm_bank_set(struct dm_node *node, struct dm_bank *bank, struct dm_error *error);

const char *dm_bank_name(const struct dm_bank *bank);
uint64_t dm_bank_capacity(const struct dm_bank *bank);
uint64_t dm_bank_used(struct dm_bank *bank);
bool dm_bank_has_addresses(const struct dm_bank *bank);

/* Makes a space of `size` zeros with its room taken in the bank, or gives -ENOSPC. Evicts nothing,
 * and sets `*pages_would_help` if the store's pages are what is in the way. */
int dm_bank_take(struct dm_bank *bank, uint64_t size, struct dm_space **space,
		 bool *pages_would_help, struct dm_error *error);

/* Makes an empty space for `file`, which takes room in the bank as it grows. Unless its `memory` is
 * the device's own, the bank must see every write, so the kernel cannot be given the space. */
int dm_bank_create_space(struct dm_bank *bank, struct dm_file *file, struct dm_space **space,
			 struct dm_error *error);

/* Where a space from either call starts, if it is in a bank with addresses and is not empty. Holds
 * no lock past the first. */
bool dm_bank_address(struct dm_space *space, uint64_t *address);

/* For dm_bank_set(): gives an empty buffer with no store, which is in use, a space in `bank`. */
int dm_plain_set_bank(struct dm_file *file, struct dm_bank *bank, struct dm_error *error);
