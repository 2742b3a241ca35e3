/* What the files of this directory share.
 *
 * A bank that keeps its own account is a filter over the device's memory, and a back end itself, so
 * that files, mirrors and attaching reach its spaces as they do any other. */
#pragma once

#include <dm/bank.h>
#include <dm/bank_plan.h>
#include <dm/free_list.h>
#include <dm/radix.h>

struct dm_bank {
	struct dm_memory memory; /* has no back end if only the device's size binds the bank */
	struct dm_banks *banks;  /* all of the device's */
	const struct dm_bank_spec *spec;
	char name[DM_LONGEST_BANK_NAME + 12];
	struct dm_area area; /* empty without addresses */
	/* The banks that have its memory: itself, or the channels that it lies across. */
	struct dm_bank *channels;
	size_t channel_count;
};

struct dm_banks {
	const char *device_name;
	struct dm_memory *memory; /* the device's */
	struct dm_bank *items;
	size_t count;
	struct dm_bank *default_bank;
	struct dm_free_list addresses; /* either all banks have addresses, or none has */

	enum dm_linker linker;

	pthread_mutex_t ports_lock; /* for the rest; no other is taken under it */
	struct dm_ports *ports;     /* or NULL */
	struct dm_radix
		ranges; /* banks across some channels of a row, made when they are first named */
	unsigned range_count;
};

/* The V80's DDR0 to DDR3 are ways into one space. */
#define DM_DDR_PORTS 4

/* For banks with only a capacity, and for those with addresses. */
extern const struct dm_backend dm_metered_backend, dm_addressed_backend;

static inline struct dm_bank *dm_bank_from(struct dm_memory *memory)
{
	return DM_CONTAINER(memory, struct dm_bank, memory);
}

static inline bool dm_bank_is_across(const struct dm_bank *bank)
{
	return bank->channels != bank;
}

/* Fills in zeroed `banks`, before the device's memory is opened. */
int dm_banks_lay_out(struct dm_banks *banks, const struct dm_memory_config *config,
		     const struct dm_bank_plan *plan, struct dm_error *error);

/* Makes `bank` one with no memory of its own, but that of `count` channels with addresses. */
void dm_bank_lay_across(struct dm_bank *bank, struct dm_bank *first, size_t count);

/* These three return NULL if there is none: the bank of exactly that name; the first channel of the
 * row of that name; the first bank that lies across that row, or with NULL across any. */
struct dm_bank *dm_banks_named(const struct dm_banks *banks, const char *name);
struct dm_bank *dm_banks_row(const struct dm_banks *banks, const char *name);
struct dm_bank *dm_banks_across(const struct dm_banks *banks, const struct dm_bank *row);

/* Also takes the vendors' spellings, such as HBM[3] or HBM[0:3]. Gives -ENOENT; or -EINVAL, with a
 * hint, for the name of a whole row or a bad range. */
int dm_banks_find(struct dm_banks *banks, const char *name, struct dm_bank **bank,
		  struct dm_error *error);

/* Lets a space in a bank with addresses move as it grows, whenever `owner` allows that. */
void dm_addressed_set_owner(struct dm_space *space, struct dm_space_owner *owner);

/* Settles `*bank`, which is NULL or what bank= names, by the placement's port or argument. */
int dm_ports_choose(struct dm_banks *banks, const struct dm_placement *placement,
		    struct dm_bank **bank, struct dm_error *error);
