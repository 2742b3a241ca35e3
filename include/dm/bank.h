/* Banks: the parts of a device's memory that a buffer or a mirror can be placed in. */
#pragma once

#include <dm/device.h>

struct dm_bank;

/* Opens the device's memory and divides it. Closing, which also follows a failure, comes after
 * every space has been destroyed. */
int dm_banks_open(struct dm_device *device, const struct dm_backend *backend,
		  struct dm_error *error);
void dm_banks_close(struct dm_device *device);

/* Where something new goes. Each is NULL unless given. */
struct dm_placement {
	const char *bank, *port, *argument;
};

/* The bank that `placement` asks for, or else the one that `directory` passes on. It lives as long
 * as the device. */
int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error);

const char *dm_bank_name(const struct dm_bank *bank);
uint64_t dm_bank_capacity(const struct dm_bank *bank);

/* Makes a space of `size` zeros with its room taken in the bank, or gives -ENOSPC. Evicts the
 * store's pages as needed, so it holds no lock past the first. */
int dm_bank_take(struct dm_bank *bank, uint64_t size, struct dm_space **space,
		 struct dm_error *error);
void dm_bank_give_back(struct dm_bank *bank, struct dm_space *space);
