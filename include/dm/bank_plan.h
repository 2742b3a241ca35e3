/* How a device's memory is to be divided, as its profile and options say. */
#pragma once

#include <dm/base.h>

#define DM_LONGEST_BANK_NAME 23
#define DM_MOST_BANK_SPECS 128
#define DM_MOST_BANKS 1024
#define DM_BANK_ALIGN (4 * DM_KIB)

/* One `bank` option. Sizes and addresses are multiples of DM_BANK_ALIGN. */
struct dm_bank_spec {
	char name[DM_LONGEST_BANK_NAME + 1];
	uint64_t size;  /* 0: only the device's size binds it */
	uint64_t count; /* if not 0, a row of that many channels: NAME0, NAME1 and so on */
	bool has_address;
	uint64_t address;
	char across[DM_LONGEST_BANK_NAME + 1]; /* no memory of its own, but any of this row's */
};

/* Whose configurations `ports` takes. */
enum dm_linker {
	DM_LINKER_AUTO,
	DM_LINKER_SLASH,
	DM_LINKER_VITIS,
};

struct dm_bank_plan {
	struct dm_bank_spec specs[DM_MOST_BANK_SPECS];
	unsigned count;
	const char *default_bank; /* NULL for the first */
	enum dm_linker linker;
};
