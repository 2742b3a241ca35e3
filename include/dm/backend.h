/* Device memory. A back end is one const table; the engine calls it through the dm_memory_ and
 * dm_space_ wrappers below, and never tests its name. */
#pragma once

#include <dm/ranges.h>
#include <dm/text.h>

#include <sys/queue.h>
#include <sys/stat.h>

#define DM_MOST_NUMA_NODES 1024

/* Where host memory comes from. All zeros leaves that to the kernel. */
struct dm_numa {
	bool is_bound;
	unsigned node;
};

/* Valid during `open` only. */
struct dm_memory_config {
	const char *name;      /* the device's, for sentences */
	const char *index;     /* which device of this type: a number or a UUID */
	const char *path;      /* which node, or NULL */
	const char *read_path; /* another node to read through, or NULL */
	const char *map;       /* which map of a UIO node, or NULL */
	struct dm_amount size; /* never unset */
	uint64_t page_size;    /* the engine will release ranges this small; 0 without a store */
	uint64_t address;      /* of a node: its memory is the `size` bytes from here */
	struct dm_numa numa;
};

/* How another process reaches what `export` gives it. */
enum dm_export_kind {
	DM_EXPORT_NONE,
	DM_EXPORT_FILE, /* mmap(2); the descriptor's access mode binds the importer */
	DM_EXPORT_CUDA, /* cuMemImportFromShareableHandle; the importer can always write */
};

/* A space's memory. Mapped whole at their offsets in `length` bytes of addresses, the pieces hold
 * its bytes from `start` on. Those of a whole space lie side by side. */
struct dm_export {
	uint64_t start, length;
	size_t count; /* 0 for an empty space */
	struct dm_export_piece {
		int fd;
		uint64_t offset, length;
	} * pieces;
};

/* What to export of a space, if not all. It stays as it is until `unexport`. */
struct dm_part {
	struct dm_ranges ranges; /* below the size */
	/* The `start` that an earlier export had, which the back end repeats if it can. */
	bool has_start;
	uint64_t start;
	LIST_ENTRY(dm_part) link; /* the back end's */
};

/* One device's memory. A back end embeds it in its own state, zeroed. */
struct dm_memory {
	const struct dm_backend *backend; /* set by the wrapper */
	_Atomic uint64_t capacity;        /* set by the wrapper: the most that may be used */
	_Atomic uint64_t used;            /* through dm_memory_charge() and dm_memory_refund() */
	uint64_t total;                   /* the device's own size */
	uint64_t staging_bytes;           /* the most host memory that it takes for transfers */
	char model[128];
	char uuid[48]; /* empty if the device has none */
	bool emulated;
	bool takes_host_ram; /* it is the host's RAM, whatever the device */
	bool is_integrated; /* a GPU with no memory of its own; the wrapper sets `takes_host_ram` */
	bool is_exclusive;  /* no other process can use the device while we have it */
	bool is_host;       /* reading it crosses no bus */
	bool has_host_files; /* `descriptor` works, and the memory enforces `capacity` by itself */
	const char *node_kind; /* for `info`: what kind of node it is reached through; or NULL */
	char warning[128];     /* for `errors`: a doubt about how it was mounted; or empty */
	const char *host_file; /* for `info`: what kind of file host RAM is kept in; or NULL */
	enum dm_export_kind exports;
	struct dm_numa numa;
	_Atomic uint64_t locked; /* the bytes that `mlock` keeps out of swap */

	/* Bytes that are in use but off the account: see dm_memory_overdraw(). */
	_Atomic uint64_t overdraft, overdraft_limit;
	_Atomic uint64_t granted; /* what the back end allows beyond `capacity`; under the next */
	pthread_mutex_t capacity_lock;

	atomic_bool driver_is_full; /* it refused the last allocation, which `capacity` allowed */

	/* Through dm_memory_set_failed(). */
	atomic_bool has_failed;
	char failure[256];
};

/* The memory of one file: a sparse run of bytes that reads as zeros wherever nothing was written.
 * A back end embeds it in its own state. */
struct dm_space {
	struct dm_memory *memory; /* set by the wrapper */
	/* Set by a filter that keeps its bytes in another space. The wrappers send `read`, `seek`,
	 * `map`, `settle`, `mlock`, `unexport` and `preview` straight there, and `idle` to both. */
	struct dm_space *lower;
};

#define DM_MOST_FOUND 64

typedef void dm_sink(void *context, const void *data, size_t size);
/* Puts the bytes of a space's `range` into `data`. */
typedef int dm_filler(void *context, struct dm_range range, void *data, struct dm_error *error);

/* The size of the buffers of `take_staging`: one page, as a rule. */
#define DM_FILL_SIZE (2 * DM_MIB)

/* Calls may come from any thread at once, also on one space, with two exceptions: `destroy` and
 * `idle` run alone on their space, and a range that `resize` or `release` takes away is not being
 * read, written, populated or mapped meanwhile. Ranges are exact to the byte and never empty.
 *
 * A call that would pass `capacity`, or finds the driver out of memory, returns -ENOSPC and keeps
 * nothing, but for one huge page of zeros that the kernel may leave in a host file. It need not
 * write a sentence for that. Any other driver failure is -EIO, with one. */
struct dm_backend {
	const char *type;
	unsigned size_percent; /* default `size`, of the device's total */
	unsigned pin_percent;  /* default `pin_limit`, of `size` */
	bool is_gpu; /* other programs take from its memory too, and it can fail for good */
	bool has_numa_nodes;
	bool explains_full; /* it writes the sentence for -ENOSPC itself */

	/* Runs after the daemon's fork. Fills in `total` and what follows it. */
	int (*open)(const struct dm_memory_config *config, struct dm_memory **memory,
		    struct dm_error *error);
	/* Every space has been destroyed. */
	void (*close)(struct dm_memory *memory);

	/* Makes an empty space, which takes no device memory yet. */
	int (*create)(struct dm_memory *memory, struct dm_space **space, struct dm_error *error);
	void (*destroy)(struct dm_space *space);
	/* Growing takes no memory. Shrinking releases everything past `size`. */
	int (*resize)(struct dm_space *space, uint64_t size, struct dm_error *error);
	/* Takes memory for `range` now, so that writing there cannot give -ENOSPC. Changes neither
	 * the contents nor the size; the range may run past the size. */
	int (*populate)(struct dm_space *space, struct dm_range range, struct dm_error *error);
	/* Makes `range` read as zeros, and gives back as much of its memory as it can. */
	int (*release)(struct dm_space *space, struct dm_range range, struct dm_error *error);
	/* Takes no memory. Bytes past the size read as zeros. */
	int (*read)(struct dm_space *space, struct dm_range range, void *data,
		    struct dm_error *error);
	/* Takes memory and grows the size as needed. `data` may be reused on return. */
	int (*write)(struct dm_space *space, struct dm_range range, const void *data,
		     struct dm_error *error);
	/* The device memory that the space takes, in bytes. */
	uint64_t (*allocated)(struct dm_space *space);

	/* The rest is optional. */

	/* How many GPUs of this type there are, numbered from 0. For each it gives the reason why
	 * `auto` leaves it out, or NULL. Never fails. Like `open`, it runs after the daemon's fork.
	 */
	unsigned (*discover)(const char *left_out[DM_MOST_FOUND]);
	/* For memory that keeps its own account. -EBUSY if more than `capacity` is in use. */
	int (*set_capacity)(struct dm_memory *memory, uint64_t capacity, struct dm_error *error);
	uint64_t (*used)(struct dm_memory *memory);
	/* How much of the device the driver has given to no process. */
	int (*available)(struct dm_memory *memory, uint64_t *bytes);
	/* The first offset at or after `offset` that is in a hole, or that is not; DM_SIZE_MAX if
	 * there is none. Without it, everything counts as data. */
	uint64_t (*seek)(struct dm_space *space, uint64_t offset, bool hole);
	/* A host pointer to a populated range below the size, valid until `idle`; or NULL whenever
	 * that would not pay, and the caller copies instead. */
	void *(*map)(struct dm_space *space, struct dm_range range);
	/* Likewise, to be filled with dm_guarded_stream(): only memory that nobody else can reach,
	 * and with all done that could fail. */
	void *(*map_to_overwrite)(struct dm_space *space, struct dm_range range);
	/* Hands `sink` a host copy of `range` that the back end has at hand, or returns false. */
	bool (*lend)(struct dm_space *space, struct dm_range range, dm_sink *sink, void *context);
	/* Both or neither. A buffer that the device reads by itself, aligned for direct I/O; or
	 * NULL if none can be had. A `write` from it makes no host copy and may complete late, so
	 * afterwards the buffer may only be returned. */
	void *(*take_staging)(struct dm_memory *memory);
	void (*return_staging)(struct dm_memory *memory, void *buffer);
	/* A regular file with the space's bytes at the same offsets and the space's size, which
	 * others may write and extend. The descriptor is the space's, valid until `idle`. */
	int (*descriptor)(struct dm_space *space, struct dm_error *error);
	/* That file's status. Comes with `descriptor`. */
	int (*stat)(struct dm_space *space, struct stat *status);
	/* Nobody is using the space: a chance to close descriptors and mappings. */
	void (*idle)(struct dm_space *space);
	/* The space has grown and gone quiet. Does one short step of work that makes it faster to
	 * reach, and returns whether there is more. */
	bool (*settle)(struct dm_space *space);
	/* For memory that can be swapped. Keeps the data that `ranges` now have in RAM, as far as
	 * limits allow, and no other. They start at multiples of 64 KiB. It fills no hole, and may
	 * run beside any call but `idle` and `destroy`. */
	void (*mlock)(struct dm_space *space, const struct dm_ranges *ranges);
	/* Fresh descriptors for a populated `part`, or with NULL for all of a space that is
	 * populated up to its size. They hold nothing but the space's bytes and zeros, and every
	 * finished write is in them. May need a little memory, and so give -ENOSPC. Until the
	 * matching `unexport` that memory stays where it is, the space must not shrink into it, and
	 * `release` may only zero it. `export` starts out zeroed; what it holds after a failure is
	 * closed by the wrapper. */
	int (*export)(struct dm_space *space, struct dm_part *part, bool writable,
		      struct dm_export *export, struct dm_error *error);
	/* The importer has gone. Exports are counted; `destroy` ends them all. */
	void (*unexport)(struct dm_space *space, struct dm_part *part);
	/* Shows a space that has no data yet the first bytes of its file, best a whole safetensors
	 * header, so that `export` need not move the data to align it. A first write at offset 0
	 * does the same unasked. */
	void (*preview)(struct dm_space *space, const void *head, size_t length);

	/* All three or none: reach a node at its own addresses, within the range that was opened.
	 * They take no memory, and whoever uses them makes no spaces. */
	int (*read_at)(struct dm_memory *memory, struct dm_range range, void *data,
		       struct dm_error *error);
	int (*write_at)(struct dm_memory *memory, struct dm_range range, const void *data,
			struct dm_error *error);
	int (*zero_at)(struct dm_memory *memory, struct dm_range range, struct dm_error *error);
};

/* Every back end, ending with NULL. */
extern const struct dm_backend *const dm_backends[];
const struct dm_backend *dm_backend_find(const char *type);

/* For back ends: counts `bytes` against the capacity, or returns -ENOSPC. */
int dm_memory_charge(struct dm_memory *memory, uint64_t bytes);
void dm_memory_refund(struct dm_memory *memory, uint64_t bytes);

/* For back ends: nobody knows any more what the memory holds, so every later call that would read,
 * write or take some gives -EIO. The first `cause` is kept. */
void dm_memory_set_failed(struct dm_memory *memory, const char *cause);

static inline bool dm_memory_has_failed(const struct dm_memory *memory)
{
	return memory->has_failed;
}

/* -EIO, with the cause, if it has. */
int dm_memory_check(const struct dm_memory *memory, struct dm_error *error);

/* The wrappers. They skip empty ranges, refuse ranges past DM_SIZE_MAX with -EFBIG, write the
 * sentence for -ENOSPC, and stand in for missing optional calls. */

int dm_memory_open(const struct dm_backend *backend, const struct dm_memory_config *config,
		   struct dm_memory **memory, struct dm_error *error);
void dm_memory_close(struct dm_memory *memory);
int dm_memory_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error);
uint64_t dm_memory_used(struct dm_memory *memory);
/* With `has_host_files`: takes `bytes` that are in use off the account, which makes as much room.
 * Overdraft past the limit stays on the account. */
void dm_memory_overdraw(struct dm_memory *memory, uint64_t bytes);
/* Those bytes have been freed, or count again. The room is taken back by dm_memory_settle(), which
 * gives -EBUSY for as long as more than `capacity` is in use. */
void dm_memory_repay(struct dm_memory *memory, uint64_t bytes);
int dm_memory_settle(struct dm_memory *memory);
/* What is free of the device's `total`. Without `available`, only our own use is known. */
uint64_t dm_memory_available(struct dm_memory *memory);
/* If it was the driver that last refused memory, and not the capacity, writes that sentence. */
bool dm_memory_explain_driver_full(struct dm_memory *memory, struct dm_error *error);
/* Writes the sentence for a full device, and returns -ENOSPC. */
int dm_memory_fail_full(struct dm_memory *memory, uint64_t needed, struct dm_error *error);

int dm_memory_read_at(struct dm_memory *memory, struct dm_range range, void *data,
		      struct dm_error *error);
int dm_memory_write_at(struct dm_memory *memory, struct dm_range range, const void *data,
		       struct dm_error *error);
int dm_memory_zero_at(struct dm_memory *memory, struct dm_range range, struct dm_error *error);

int dm_space_create(struct dm_memory *memory, struct dm_space **space, struct dm_error *error);
void dm_space_destroy(struct dm_space *space);
int dm_space_resize(struct dm_space *space, uint64_t size, struct dm_error *error);
int dm_space_populate(struct dm_space *space, struct dm_range range, struct dm_error *error);
int dm_space_release(struct dm_space *space, struct dm_range range, struct dm_error *error);
int dm_space_read(struct dm_space *space, struct dm_range range, void *data,
		  struct dm_error *error);
int dm_space_write(struct dm_space *space, struct dm_range range, const void *data,
		   struct dm_error *error);
/* Writes what `fill` gives to a populated range below the size, with the fewest host copies that
 * the back end allows. It holds no lock while `fill` runs, which may take no staging buffer. */
int dm_space_fill(struct dm_space *space, struct dm_range range, dm_filler *fill, void *context,
		  struct dm_error *error);
uint64_t dm_space_allocated(struct dm_space *space);
uint64_t dm_space_seek(struct dm_space *space, uint64_t offset, bool hole);
void *dm_space_map(struct dm_space *space, struct dm_range range);
void *dm_space_map_to_overwrite(struct dm_space *space, struct dm_range range);
/* Through `map`, or else `lend`. */
bool dm_space_lend(struct dm_space *space, struct dm_range range, dm_sink *sink, void *context);
int dm_space_descriptor(struct dm_space *space, struct dm_error *error);
int dm_space_stat(struct dm_space *space, struct stat *status);
void dm_space_idle(struct dm_space *space);
bool dm_space_settle(struct dm_space *space);
void dm_space_mlock(struct dm_space *space, const struct dm_ranges *ranges);
int dm_space_export(struct dm_space *space, struct dm_part *part, bool writable,
		    struct dm_export *export, struct dm_error *error);
void dm_space_unexport(struct dm_space *space, struct dm_part *part);
void dm_space_preview(struct dm_space *space, const void *head, size_t length);

/* For back ends: appends a piece. Takes `fd` even when it fails. */
int dm_export_add(struct dm_export *export, int fd, struct dm_range place);
/* Closes the descriptors and empties `export`, once they have been sent. It is not `unexport`. */
void dm_export_close(struct dm_export *export);

/* Whether anyone else still has the file behind dm_space_descriptor() open or mapped. The process
 * must ignore SIGIO. */
bool dm_space_is_shared(struct dm_space *space);
