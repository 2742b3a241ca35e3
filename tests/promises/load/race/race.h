/* Clients that race I/O against commands: see main.c. Each is a process. */
#pragma once

#include <devmemfs.h>
#include <dm/base.h>

#include <fcntl.h>
#include <inttypes.h>

#define CLIENTS 64
#define SHARERS 4
#define SHARED_FILES (CLIENTS / SHARERS)
#define FILES (SHARED_FILES + CLIENTS)
/* Sharers take turns by stripes, so they meet in every block and page, but in no host page. */
#define STRIPE (12 * DM_KIB)

#define HISTORY 16

/* File N is named buffers/0/N or buffers/1/N, and anyone may move it to the other. */
struct file {
	unsigned number;
	uint64_t size, max_size;
	char *expected;
};

struct client {
	unsigned number;
	uint64_t steps;
	_Atomic uint64_t busy_since_ms;
	char history[HISTORY][96];
};

/* In memory that all share. */
struct race {
	uint64_t seed;
	int device, store; /* directories; without a store, -1 */
	bool remote;       /* the store is a FUSE mount, and may lack links or flags */
	bool cached;       /* access=cached */
	bool coherent;     /* every mapping is the memory itself */
	struct file files[FILES];
	struct client clients[CLIENTS];
	atomic_bool failed;
	_Atomic uint64_t operations, refusals, attachments, slowest_ms;
};

extern struct race *race;
extern struct client *self; /* NULL in the parent */

static inline bool is_shared(const struct file *file)
{
	return file->number < SHARED_FILES;
}

static inline bool has_store(void)
{
	return race->store >= 0;
}

/* kit.c */

__attribute__((noreturn)) DM_PRINTF(1, 2) void die(const char *format, ...);
long must(long result, const char *what);
#define MUST(call) must((long)(call), #call)
/* Starts an operation: it enters the history, and the parent watches for its end. */
DM_PRINTF(1, 2) void doing(const char *format, ...);
void print_history(const struct client *client);
void die_with(pid_t parent);

void seed_with(uint64_t seed);
uint64_t below(uint64_t limit);
void scribble(char *data, size_t length);

struct path {
	char text[32];
};
/* From the device's directory. */
struct path path_of(const struct file *file, unsigned side);
/* Under whichever name it has now, in the mount or in the store. */
int open_file(const struct file *file, int flags);
int open_stored(const struct file *file);

/* visit.c: opens a file, and reads and changes the bytes that are this client's. */
void visit(struct file *file);
/* Publishes new contents, by a rename over the client's own file. */
void replace(struct file *file);

/* meddle.c: does something to any file that must leave its contents alone. */
void meddle(void);

/* brawl.c: opens one of the files that belong to nobody, and does anything to it. */
void brawl(void);

/* attachment.c: copies to or from attached memory, wherever that is. */
void attachment_read(struct devmemfs_attachment *attachment, struct dm_range range, void *data);
void attachment_write(struct devmemfs_attachment *attachment, struct dm_range range,
		      const void *data);
