/* Holds: memory that someone reaches without the daemon, and that must stay where it is. */
#pragma once

#include <dm/backend.h>
#include <dm/node.h>
#include <dm/reservation.h>
#include <dm/soft_hold.h>

/* One process's hold on one file. It keeps the file in use. */
struct dm_holder {
	struct dm_reservation reservation;
	struct dm_ranges pages; /* that it holds; with none, all of the file, however it grows */
	pid_t pid;
	uid_t uid;
	char name[16];
	bool writable;
	bool lingers; /* its open is closed, but a mapping may be left */
	bool attaches;
	int tether; /* an attachment's socket once the client has the memory, else -1 */
	struct dm_space *exported; /* or NULL; unexported when the hold ends */
	struct dm_part part;       /* what was exported; with no ranges, all */
	TAILQ_ENTRY(dm_holder) link;
};

static inline struct dm_part *dm_holder_part(struct dm_holder *holder)
{
	return holder->part.ranges.count ? &holder->part : NULL;
}

struct dm_holds {
	struct dm_ticker ticker;
	pthread_mutex_t lock;
	struct dm_held *by_file;
	struct dm_soft_holds soft;
};

void dm_holds_init(struct dm_holds *holds);

/* Holds all of a file that is resident and in use. Gives -EDQUOT past `hold_limit`. Holds the
 * node's lock. Only an attachment has `pages`, and it also keeps the file from shrinking. Unless
 * they are none, it holds only those, and is not writable. */
int dm_hold_begin(struct dm_file *file, const struct dm_caller *caller, bool writable,
		  const struct dm_ranges *pages, struct dm_holder **begun, struct dm_error *error);

/* Ends an attachment's hold once the peer of `socket` is closed or sends anything. Takes `socket`,
 * and holds no lock. */
void dm_hold_tether(struct dm_holder *holder, int socket);

/* Ends a hold now; or once nobody has the memory open or mapped. Both hold no lock. */
void dm_hold_end(struct dm_holder *holder);
void dm_hold_linger(struct dm_holder *holder);

/* Ends the lingering, tethered and soft holds that are over, without waiting for the next look. */
void dm_holds_reap_file(struct dm_file *file);
void dm_holds_reap(struct dm_device *device);

/* At unmount, with no requests left. */
void dm_holds_free(struct dm_holds *holds);

/* hold_account.c. Unless they say otherwise, these may hold a node's lock. */

/* -EDQUOT if `hold_limit` would refuse `uid` a hold on `pages`, or with none, on all of `file`. */
int dm_holds_admit(struct dm_file *file, uid_t uid, const struct dm_ranges *pages,
		   struct dm_error *error);
/* Likewise if it would be passed, for one of its holders, by the file's growing to `size`. */
int dm_holds_admit_growth(struct dm_file *file, uint64_t size, struct dm_error *error);
/* In bytes, or DM_NO_LIMIT. */
uint64_t dm_holds_limit(const struct dm_device *device);

/* How many bytes of `range` are held; and of those, not pinned. The second holds the node's lock.
 */
uint64_t dm_holds_overlap(struct dm_file *file, struct dm_range range);
uint64_t dm_holds_unpinned_overlap(struct dm_file *file, struct dm_range range);

uint64_t dm_holds_bytes(struct dm_device *device);
/* Of those, the bytes that are not pinned as well. Holds no lock. */
uint64_t dm_holds_unpinned_bytes(struct dm_device *device);
void dm_holds_print(struct dm_device *device, const struct dm_caller *reader, FILE *out);

/* "python3 (pid 7), cat (pid 9)": the holders of `file`, or with NULL, of the whole device. */
struct dm_holder_names {
	char text[160];
};
struct dm_holder_names dm_holds_describe(struct dm_device *device, const struct dm_file *file);
