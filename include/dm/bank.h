/* Banks: the parts of a device's memory that a buffer or a mirror can be placed in. */
#pragma once

#include <dm/backend.h>

struct dm_bank;
struct dm_bank_plan;
struct dm_banks; /* all those of one device */

/* Opens a device's memory and divides it by `plan`, or without one, into the one bank `mem`. The
 * plan and `config->name` outlive the banks. Closing, which also follows a failure, comes after
 * every space has been destroyed. */
int dm_banks_open(const struct dm_backend *backend, const struct dm_memory_config *config,
		  const struct dm_bank_plan *plan, struct dm_banks **opened,
		  struct dm_error *error);
void dm_banks_close(struct dm_banks *banks);

struct dm_memory *dm_banks_memory(const struct dm_banks *banks);
struct dm_bank *dm_banks_default(const struct dm_banks *banks);

/* A line for each bank that has memory of its own. */
void dm_banks_list(struct dm_banks *banks, FILE *out);
bool dm_banks_are_several(const struct dm_banks *banks);
bool dm_banks_have_ports(const struct dm_banks *banks);

/* Where something new goes. Each is NULL unless given. */
struct dm_placement {
	const char *bank, *port, *argument;
};

/* The bank that `placement` asks for; NULL if it asks for none. */
int dm_banks_choose(struct dm_banks *banks, const struct dm_placement *placement,
		    struct dm_bank **bank, struct dm_error *error);

const char *dm_bank_name(const struct dm_bank *bank);
uint64_t dm_bank_capacity(const struct dm_bank *bank);
uint64_t dm_bank_used(struct dm_bank *bank);
bool dm_bank_has_addresses(const struct dm_bank *bank);

/* Makes a space of `size` zeros with its room taken in the bank, or gives -ENOSPC. Evicts nothing,
 * and sets `*pages_would_help` if the store's pages are what is in the way. */
int dm_bank_take(struct dm_bank *bank, uint64_t size, struct dm_space **space,
		 bool *pages_would_help, struct dm_error *error);

/* A space in a bank with addresses may have to move in order to grow. Its owner can forbid that. */
struct dm_space_owner {
	/* Why the space must keep its address, as in "it is pinned"; or NULL. */
	const char *(*reason_to_stay)(struct dm_space_owner *owner);
};

/* Makes an empty space that takes room in the bank as it grows. Unless its `memory` is
 * the device's own, the bank must see every write, so the kernel cannot be given the space. */
int dm_bank_create_space(struct dm_bank *bank, struct dm_space_owner *owner,
			 struct dm_space **space, struct dm_error *error);

/* Where a space from either call starts, if it is in a bank with addresses and is not empty. Waits
 * for a move that is under way. */
bool dm_bank_address(struct dm_space *space, uint64_t *address);
