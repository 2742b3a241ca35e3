/* The grammar of commands. The daemon's parser, the help, devmemctl and libdevmemfs all work from
 * these tables. docs/internals.md says how to add a verb. */
#pragma once

#include <dm/base.h>

#define DM_LONGEST_LINE (16 * DM_KIB)

/* clang-format off */

/* The capitals in a syntax, as TERM(name, help). Each stands for the keys that name it below. */
#define DM_TERMS(TERM) \
	TERM(RANGE, "offset=N length=N, in bytes or as 4K, 1.5G, 0x1000") \
	TERM(PLACE, "bank=NAME, port=INSTANCE.PORT or arg=INSTANCE.ARGUMENT") \
	TERM(TENSOR, "dtype=NAME shape=N,N,... [layout=NAME]") \
	TERM(POLICY, "fill, flush, fill-and-flush or manual") \
	TERM(TILES, "[level=N] [layer=N] origin=X,Y[,Z] extent=WxH[xD], in elements;", \
	     "or miptail [layer=N] [tail_offset=N length=N], in bytes")

/* KEY(id, its member of struct dm_command, the members of struct dm_key). */
#define DM_KEYS(KEY) \
	KEY(OFFSET, range.offset, "offset", DM_SIZE_VALUE, "N", DM_TERM_RANGE) \
	KEY(LENGTH, range.length, "length", DM_LENGTH_VALUE, "N", DM_TERM_RANGE) \
	KEY(ASYNC, async, "async", DM_NO_VALUE) \
	KEY(DISCARD, discard, "discard", DM_NO_VALUE) \
	KEY(SIZE, size, "size", DM_LENGTH_VALUE, "N") \
	KEY(BANK, placement.bank, "bank", DM_TEXT_VALUE, "NAME", DM_TERM_PLACE) \
	KEY(PORT, placement.port, "port", DM_TEXT_VALUE, "INSTANCE.PORT", DM_TERM_PLACE) \
	KEY(ARG, placement.argument, "arg", DM_TEXT_VALUE, "INSTANCE.ARGUMENT", DM_TERM_PLACE) \
	KEY(DTYPE, tensor, "dtype", DM_TENSOR_VALUE, "NAME", DM_TERM_TENSOR) \
	KEY(SHAPE, tensor, "shape", DM_TENSOR_VALUE, "N,N,...", DM_TERM_TENSOR) \
	KEY(LAYOUT, tensor, "layout", DM_TENSOR_VALUE, "NAME", DM_TERM_TENSOR) \
	KEY(FROM, region.from, "from", DM_TEXT_VALUE, "PATH") \
	KEY(POLICY, region.policy, "policy", DM_TEXT_VALUE, "POLICY", DM_TERM_POLICY, \
	    { "fill", "flush", "fill-and-flush", "manual" }) \
	KEY(FD, region.fd, "fd", DM_TEXT_VALUE, "N") \
	KEY(CHANNELS, region.channels, "channels", DM_TEXT_VALUE, "N") \
	KEY(LAYERS, region.layers, "layers", DM_TEXT_VALUE, "N") \
	KEY(LEVELS, region.levels, "levels", DM_TEXT_VALUE, "N") \
	KEY(SINGLE_MIPTAIL, region.single_miptail, "single-miptail", DM_NO_VALUE) \
	KEY(LEVEL, region.level, "level", DM_TEXT_VALUE, "N", DM_TERM_TILES) \
	KEY(LAYER, region.layer, "layer", DM_TEXT_VALUE, "N", DM_TERM_TILES) \
	KEY(ORIGIN, region.origin, "origin", DM_TEXT_VALUE, "X,Y[,Z]", DM_TERM_TILES) \
	KEY(EXTENT, region.extent, "extent", DM_TEXT_VALUE, "WxH[xD]", DM_TERM_TILES) \
	KEY(MIPTAIL, region.miptail, "miptail", DM_NO_VALUE, NULL, DM_TERM_TILES) \
	KEY(TAIL_OFFSET, range.offset, "tail_offset", DM_SIZE_VALUE, "N", DM_TERM_TILES) \
	KEY(TAIL_LENGTH, range.length, "length", DM_LENGTH_VALUE, "N", DM_TERM_TILES) \
	KEY(POOL_OFFSET, region.pool_offset, "offset", DM_SIZE_VALUE, "N")

#define DM_MAY(argument) ((argument) | DM_OPTIONAL)
#define DM_RANGE DM_MAY(DM_TERM_RANGE)

/* KIND(the daemon's function, name, summary, flags, arguments...), for each enum dm_verb_kind. */
#define DM_VERBS(ACT, MAKE, EDIT, MARK) \
	MAKE(dm_make_buffer, "alloc", "create a buffer and take its memory", 0, \
	     DM_KEY_SIZE, DM_MAY(DM_TERM_PLACE), DM_MAY(DM_TERM_TENSOR)) \
	ACT(dm_prefetch, "prefetch", "load into device memory", \
	    DM_SEES_THROUGH | DM_ONLY_CACHES | DM_LOADS, DM_RANGE, DM_MAY(DM_KEY_ASYNC)) \
	ACT(dm_pin, "pin", "load and keep resident", \
	    DM_SEES_THROUGH | DM_FOR_OWNER | DM_ONLY_CACHES | DM_LOADS, DM_RANGE, DM_MAY(DM_KEY_ASYNC)) \
	ACT(dm_unpin, "unpin", "leave resident, but evictable", \
	    DM_SEES_THROUGH | DM_FOR_OWNER | DM_ONLY_CACHES, DM_RANGE) \
	ACT(dm_unpin_all, "unpin-all", "unpin everything on the device", \
	    DM_TAKES_NO_PATH | DM_FOR_OWNER | DM_ONLY_CACHES) \
	ACT(dm_commit, "commit", "write dirty data durably to the store", \
	    DM_ONLY_CACHES, DM_RANGE, DM_MAY(DM_KEY_ASYNC)) \
	ACT(dm_evict, "evict", "commit, then give the memory back", \
	    DM_SEES_THROUGH | DM_FOR_OWNER | DM_ONLY_CACHES, DM_RANGE) \
	ACT(dm_unmap, "unmap", "drop pins and residency; with discard, the data too", \
	    DM_FOR_OWNER | DM_REMOVES_REGIONS | DM_ONLY_CACHES, DM_RANGE, DM_MAY(DM_KEY_DISCARD)) \
	ACT(dm_invalidate, "invalidate", "push and renew host mappings; drop a mirror", \
	    DM_ONLY_CACHES, DM_RANGE, DM_MAY(DM_KEY_DISCARD)) \
	ACT(dm_verify, "verify", "read the store back against its checksums", DM_ONLY_CACHES) \
	ACT(dm_wait, "wait", "wait for async jobs, and give their failure", \
	    DM_ON_JOBS | DM_ONLY_CACHES | DM_SPANS_DEVICES) \
	ACT(dm_cancel, "cancel", "stop async jobs", DM_ON_JOBS | DM_ONLY_CACHES) \
	MAKE(dm_make_view, "view", "make a window on a buffer or region", 0, \
	     DM_KEY_FROM, DM_RANGE, DM_MAY(DM_TERM_TENSOR)) \
	MAKE(dm_make_mirror, "map", "make a mirror of a buffer", 0, DM_MAY(DM_KEY_FROM), DM_RANGE, \
	     DM_MAY(DM_KEY_BANK), DM_MAY(DM_KEY_POLICY), DM_TERM_PLACE | DM_NOT_IN_HELP) \
	ACT(dm_fill, "fill", "copy from a mirror's source to the mirror", DM_SEES_THROUGH, DM_RANGE) \
	ACT(dm_flush, "flush", "copy from a mirror to its source", DM_SEES_THROUGH, DM_RANGE) \
	MAKE(dm_make_foreign, "register", "use the writer's own memory in place", 0, \
	     DM_KEY_FD, DM_RANGE, DM_MAY(DM_TERM_TENSOR)) \
	MAKE(dm_make_array, "array", "make a sparse array", 0, DM_KEY_DTYPE, DM_MAY(DM_KEY_CHANNELS), \
	     DM_KEY_EXTENT, DM_MAY(DM_KEY_LAYERS), DM_MAY(DM_KEY_LEVELS), \
	     DM_MAY(DM_KEY_SINGLE_MIPTAIL)) \
	EDIT(dm_bind_tiles, "bind", "give tiles of an array memory from a buffer", 0, \
	     DM_TERM_TILES, DM_KEY_FROM, DM_MAY(DM_KEY_POOL_OFFSET)) \
	EDIT(dm_rebind_tiles, "unbind", "take that memory away again", 0, DM_TERM_TILES) \
	MARK(NULL, "begin", "start a batch that takes effect whole or not at all", \
	     DM_TAKES_NO_PATH | DM_BEGINS_BATCH) \
	MARK(NULL, "end", "run the batch", DM_TAKES_NO_PATH | DM_ENDS_BATCH)

/* For expanding the tables. */
#define DM_SKIP(...)
#define DM_KEY_ID(id, ...) DM_KEY_##id,
#define DM_TERM_ID(name, ...) DM_TERM_##name,

/* An argument of a verb is a key or a term, perhaps with the two bits at the end. */
enum {
	DM_NO_KEY, DM_KEYS(DM_KEY_ID) DM_KEYS_END,
	DM_TERMS(DM_TERM_ID) DM_TERMS_END,
	DM_OPTIONAL = 1 << 8,
	DM_NOT_IN_HELP = 1 << 9,
};
/* clang-format on */

#define DM_ARGUMENT_ID(argument) ((argument) & (DM_OPTIONAL - 1))

struct dm_key {
	const char *name;
	enum {
		DM_NO_VALUE,
		DM_SIZE_VALUE,
		DM_LENGTH_VALUE, /* a size above 0 */
		DM_TEXT_VALUE,
		DM_TENSOR_VALUE
	} type;
	const char *placeholder;
	unsigned term; /* that stands for this key, or with `choices` for its value; or 0 */
	const char *choices[5];
};

struct dm_term {
	const char *name, *help[2]; /* the second line may be NULL */
};

enum dm_verb_kind {
	DM_VERB_ACT,  /* on a file or a tree, as a job */
	DM_VERB_MAKE, /* adds a name. This kind and the next may be part of a batch */
	DM_VERB_EDIT, /* changes the region that has the name */
	DM_VERB_MARK, /* bounds a batch */
};

enum {
	DM_TAKES_NO_PATH = 1 << 0,
	DM_ON_JOBS = 1 << 1,       /* its path is optional, and it is not itself shown in `jobs` */
	DM_SPANS_DEVICES = 1 << 2, /* with no path, devmemctl runs it on every device */
	DM_FOR_OWNER = 1 << 3,     /* only for those who may write `ctl` */
	DM_ONLY_CACHES = 1 << 4,   /* it changes no file, unless it discards */
	DM_LOADS = 1 << 5,         /* `unmap` cancels it */
	DM_SEES_THROUGH = 1 << 6,  /* on a view, it acts on the file behind */
	DM_REMOVES_REGIONS = 1 << 7, /* so that there it needs a path */
	DM_BEGINS_BATCH = 1 << 8,
	DM_ENDS_BATCH = 1 << 9,
};

struct dm_verb {
	enum dm_verb_kind kind;
	const char *name, *summary;
	unsigned flags;
	unsigned arguments[8]; /* in the order of its syntax, up to a 0 */
};

/* The first two are indexed by id. The verbs end with an entry that has no name. */
extern const struct dm_key dm_keys[DM_KEYS_END];
extern const struct dm_term dm_terms[DM_TERMS_END];
extern const struct dm_verb dm_verbs[];

static inline bool dm_verb_is_batchable(const struct dm_verb *verb)
{
	return verb->kind == DM_VERB_MAKE || verb->kind == DM_VERB_EDIT;
}

/* These ignore case, and give NULL or DM_NO_KEY for none. A key's name ends at any "=". */
const struct dm_verb *dm_verb_find(const char *name);
unsigned dm_verb_find_key(const struct dm_verb *verb, const char *word);

/* Such as "PATH [RANGE] [async]". */
struct dm_syntax {
	char text[160];
};
struct dm_syntax dm_verb_syntax(const struct dm_verb *verb);

/* Writes `text` so that dm_next_word() reads it back as one word. A plain word gets no quotes. */
void dm_print_quoted(FILE *out, const char *text);
