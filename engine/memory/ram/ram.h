/* Host RAM. Each space is a file on a private tmpfs with huge pages, which enforces the capacity
 * even on writes that never reach the daemon.
 *
 * Without the privilege to make one, the daemon keeps the account, and a space's file is a memfd,
 * which lasts only as long as its descriptor. So a space starts as anonymous pages of the daemon's
 * own, and gets a file only while it is exported, or if it is large and descriptors are plentiful.
 */
#pragma once

#include <dm/backend.h>
#include <dm/radix.h>

#include <sys/mman.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define DM_RAM_PAGE (4 * DM_KIB)
/* Below this, copying is cheaper than setting up a mapping. */
#define DM_RAM_WORTH_MAPPING (256 * DM_KIB)

/* Where anonymous pages come from. All zeros but the lock is empty. */
struct dm_ram_stock {
	pthread_mutex_t lock;
	char **chunks;
	size_t chunk_count;
	char **spare; /* has room for every page, so that giving one back cannot fail */
	size_t spare_count, spare_room;
};

struct dm_ram {
	struct dm_memory memory;
	int root;           /* of the tmpfs; -1 with memfds */
	bool huge;          /* the tmpfs has huge pages */
	uint64_t huge_page; /* their size, in any case */
	_Atomic uint64_t serial;
	struct dm_ram_stock stock;
};

struct dm_ram_space {
	struct dm_space space;
	pthread_mutex_t lock;
	uint64_t serial;   /* its name on the tmpfs; 0 while it has no file */
	uint64_t size;     /* while it has no file */
	uint64_t charged;  /* without the tmpfs */
	uint64_t settled;  /* below this, huge pages have been asked for */
	uint64_t huge_end; /* windows allow no huge page from here on */
	int fd;
	unsigned exports;
	bool lent; /* others have had the file, and may have punched holes that `present` lacks */
	bool temporary; /* its memfd goes once it is idle and not exported */
	/* Small pages known to be in the file. Touching any other through a mapping would allocate
	 * it. */
	struct dm_radix present;
	struct dm_radix windows;
	struct dm_radix anon; /* the address of each page */
	uint64_t anon_count;
	struct dm_ram_mlock *mlocks; /* while there are any, `fd` stays open */
};

static inline struct dm_ram *dm_ram_from(struct dm_memory *memory)
{
	return DM_CONTAINER(memory, struct dm_ram, memory);
}

static inline struct dm_ram_space *dm_ram_space_from(struct dm_space *space)
{
	return DM_CONTAINER(space, struct dm_ram_space, space);
}

static inline struct dm_ram *dm_ram_of(const struct dm_ram_space *space)
{
	return dm_ram_from(space->space.memory);
}

static inline bool dm_ram_on_tmpfs(const struct dm_ram *ram)
{
	return ram->root >= 0;
}

/* The numbers of the small pages that `bytes` touches. */
static inline struct dm_range dm_ram_pages(struct dm_range bytes)
{
	bytes = dm_widen(bytes, DM_RAM_PAGE);
	return (struct dm_range){ bytes.offset / DM_RAM_PAGE, bytes.length / DM_RAM_PAGE };
}

/* Turns a system call's failure into the back end's. */
static inline int dm_ram_failure(struct dm_error *error, int result, const char *action)
{
	if (result == -ENOSPC || result == -ENOMEM)
		return -ENOSPC;
	return result ? dm_fail_call(error, result, "cannot %s host memory", action) : 0;
}

/* ram.c, seek.c, windows.c and mlock.c: calls of the struct dm_backend in space.c. */

int dm_ram_open(const struct dm_memory_config *config, struct dm_memory **memory,
		struct dm_error *error);
void dm_ram_close(struct dm_memory *memory);
int dm_ram_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error);
uint64_t dm_ram_used(struct dm_memory *memory);
uint64_t dm_ram_seek(struct dm_space *base, uint64_t offset, bool hole);
void *dm_ram_map(struct dm_space *base, struct dm_range range);
void *dm_ram_map_to_overwrite(struct dm_space *base, struct dm_range range);
bool dm_ram_settle(struct dm_space *base);
void dm_ram_mlock(struct dm_space *base, const struct dm_ranges *ranges);

/* numa.c. On a device that is bound to no node, these do nothing. */

/* Makes that node's memory the device's `total`. */
int dm_ram_choose_node(struct dm_ram *ram, struct dm_numa numa, struct dm_error *error);
/* These two come before the pages are taken. */
int dm_ram_bind(const struct dm_ram *ram, void *address, uint64_t length);
int dm_ram_bind_file(const struct dm_ram *ram, int fd, struct dm_range range);

/* All that follows holds the space's lock. */

void dm_ram_munlock_from(struct dm_ram_space *space, uint64_t offset);
/* Locks again what was locked of a new huge page: making it unmapped the small ones. */
void dm_ram_mlock_collapsed(struct dm_ram_space *space, struct dm_range page);
void dm_ram_unmap_windows(struct dm_ram_space *space);
/* Allows huge pages only within `size`. Through a window that reaches past the end of the file,
 * khugepaged would otherwise round its tail up to one. */
void dm_ram_fit_windows(struct dm_ram_space *space, uint64_t size);

/* file.c */

/* The space's descriptor, with the file made or opened again as needed. */
int dm_ram_open_file(struct dm_ram_space *space);
/* Makes the file of a space that is about to reach `end`, if that pays. */
void dm_ram_consider_file(struct dm_ram_space *space, uint64_t end);
/* Gives up the descriptor, if the space can do without. */
void dm_ram_close_file(struct dm_ram_space *space);
void dm_ram_remove_file(struct dm_ram_space *space);
/* -ENODATA if there is none. */
int dm_ram_stat_file(struct dm_ram_space *space, struct stat *status);
/* The bytes of the pages of `range` that the space is not known to have. */
uint64_t dm_ram_missing(const struct dm_ram_space *space, struct dm_range range);
/* The bytes of memory that the space really takes. */
uint64_t dm_ram_taken(struct dm_ram_space *space);
/* Without the tmpfs, brings the space's charge to that. */
void dm_ram_recharge(struct dm_ram_space *space);

/* anon_pages.c, which keeps no account. */

void dm_ram_stock_free(struct dm_ram_stock *stock);
/* Takes all the pages that `range` lacks, or none and gives -ENOMEM. */
int dm_ram_anon_take(struct dm_ram_space *space, struct dm_range range);
/* Zeroes `range`, and gives back the pages that lie wholly in it. */
void dm_ram_anon_release(struct dm_ram_space *space, struct dm_range range);
uint64_t dm_ram_anon_count(const struct dm_ram_space *space, struct dm_range pages);
/* The address of a byte, or NULL in a hole. */
char *dm_ram_anon_at(const struct dm_ram_space *space, uint64_t offset);
void dm_ram_anon_read(const struct dm_ram_space *space, struct dm_range range, void *data);
/* The pages have been taken. */
void dm_ram_anon_write(struct dm_ram_space *space, struct dm_range range, const void *data);
uint64_t dm_ram_anon_seek(const struct dm_ram_space *space, uint64_t offset, bool hole);
