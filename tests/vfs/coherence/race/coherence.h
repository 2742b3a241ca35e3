/* Clients that race every way of reaching one file: see main.c. Failing, histories, randomness and
 * attachments come from the race of tests/promises/load. */
#pragma once

#include "../../../promises/load/race/race.h"

#define PAGE (4 * DM_KIB)
#define SECTOR UINT64_C(512)
#define MOST_LENGTH (192 * DM_KIB)
#define POOL_SIZE (4 * MOST_LENGTH)

/* The file's zones, in order. Ordinary writes go anywhere but BEHIND, and reads go anywhere. */
#define BEHIND ((struct dm_range){ 0, 8 * PAGE })         /* written behind the kernel */
#define CROWDED ((struct dm_range){ 8 * PAGE, 2 * PAGE }) /* short ranges that share pages */
#define ROOMY dm_span(10 * PAGE, setup.size)              /* long ranges and whole pages */
#define TAIL ((struct dm_range){ setup.size, 20 * PAGE }) /* where the file ends */
#define MAX_SIZE dm_end(TAIL)

struct setup {
	int directory;      /* of the file */
	uint64_t size;      /* that the file always has */
	uint64_t alignment; /* of O_DIRECT on the file */
	uint64_t disk_alignment;
	int pool, disk_pool; /* `pool_data`: beside the file, and with O_DIRECT in SCRATCH */
	const char *pool_data;
};

extern struct setup setup;

static inline bool has_device(void)
{
	return race->device >= 0;
}

enum {
	VERB = 1 << 0,     /* needs a device */
	STORE = 1 << 1,    /* needs a store */
	BYPASSES = 1 << 2, /* writes behind the kernel */
};

struct operation {
	const char *name;
	void (*run)(void);
	unsigned weight, flags;
};

/* Each table ends with an empty entry. */
extern const struct operation reads[], writes[], handles[], verbs[];
extern const struct operation *current;

/* model.c: what the file must hold, and range locks that make this exact. */

/* FUSE drops pages that a direct read has pinned, and no daemon can prevent it, in the cases that
 * the manual lists: most truncations, and some uses of an *early* open, which was made while nobody
 * had a writable mapping. On a device, those take turns with such reads. */
struct pinning {
	pthread_rwlock_t lock;     /* shared by the reads; taken after the ranges */
	atomic_uint mappings;      /* writable ones; lowered under the lock */
	atomic_uint early_writers; /* writable opens; raised under the lock */
};

struct pinning *pinning(void);
void *shared_memory(size_t size);
void model_init(void);
uint64_t model_size(void);
const char *model_data(void);

/* Locks one range for reading and one for writing, in order of arrival, until unlock_ranges().
 * Either may be empty. The size cannot change within a locked range. */
void lock_ranges(struct dm_range read, struct dm_range write);
void unlock_ranges(void);
/* Both lock `range`, enter it in the history, and return the part of it that the file has. */
struct dm_range start_read(struct dm_range range);
struct dm_range start_write(struct dm_range range);
void note(const char *what, struct dm_range range);

/* Records a finished write; of zeros if `data` is NULL. */
void wrote(struct dm_range range, const char *data);
void resized(uint64_t size);
void compare(const char *where, struct dm_range range, const char *data);
void expect_length(long result, uint64_t length);

/* pick.c: random ranges, and data. Ranges may run past the end of the file. */

struct dm_range pick_within(struct dm_range zone, uint64_t most, uint64_t unit);
struct dm_range pick_readable(uint64_t unit);
struct dm_range pick_writable(uint64_t unit);
/* An offset in the pool with MOST_LENGTH bytes after it. */
uint64_t pick_data(uint64_t unit);

/* handles.c: this client's opens and mappings, made when they are first wanted. */

enum open_kind {
	READ_WRITE,
	READ_ONLY,
	WRITE_ONLY,
	DIRECT,
	APPENDING,
	SYNCING,
	OPEN_KINDS
};

int descriptor(enum open_kind kind);
int any_reader(void);
int any_writer(void);
char *map_whole(int fd, int protection, int flags);
char *mapping(bool writable);
void close_all(void);
void leave_all_to_exit(void);
/* Room for the whole file, aligned to a page. */
char *buffer(void);

/* reads.c */

void check_descriptor(const char *where, int fd, struct dm_range range);
/* Does nothing without a store. */
void check_store(struct dm_range range);
/* Reads all of the file, syncs it, and checks the store and the hash. */
void check_everything(void);

/* verbs.c */

/* Between rounds, when nobody has the file open: pins, unpins or evicts it, or does nothing. */
void change_residence(bool (*is_enabled)(const char *name));
