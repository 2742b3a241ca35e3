/* The one table of verbs. The daemon parses and runs commands by it, and devmemctl takes its help
 * and its completion from it. */
#pragma once

#include <dm/base.h>

#define DM_LONGEST_LINE (16 * DM_KIB)

enum {
	DM_TAKES_PATH = 1 << 0,
	DM_PATH_IS_OPTIONAL = 1 << 1,
	DM_TAKES_RANGE = 1 << 2,
	DM_TAKES_ASYNC = 1 << 3,
	DM_TAKES_DISCARD = 1 << 4,
	DM_TAKES_SIZE = 1 << 5,
	DM_TAKES_PLACE = 1 << 6,
	DM_TAKES_TENSOR = 1 << 7,
	DM_TAKES_SOURCE = 1 << 8,
	DM_TAKES_POLICY = 1 << 9,
	DM_TAKES_FD = 1 << 10,
	DM_TAKES_FORMAT = 1 << 11,
	DM_TAKES_TILES = 1 << 12,
	DM_TAKES_POOL = 1 << 13,
	DM_FOR_OWNER = 1 << 16, /* only for those who may write `ctl` */
	DM_UNLISTED = 1 << 17,  /* it does no work to show in `jobs` */
	DM_BEGINS_BATCH = 1 << 18,
	DM_ENDS_BATCH = 1 << 19,
	DM_ONLY_CACHES = 1 << 20,     /* it changes no file, unless it discards */
	DM_SEES_THROUGH = 1 << 24,    /* on a view, it acts on the file behind */
	DM_REMOVES_REGIONS = 1 << 25, /* so that there it needs a path */
};

#define DM_ON_RANGE (DM_TAKES_PATH | DM_TAKES_RANGE)
#define DM_ON_MEMORY (DM_ON_RANGE | DM_SEES_THROUGH)
#define DM_ON_JOBS (DM_TAKES_PATH | DM_PATH_IS_OPTIONAL | DM_UNLISTED | DM_ONLY_CACHES)

/* As KIND(name, syntax, summary, flags, the daemon's function). A RUN verb acts on what is there, a
 * MAKE verb adds or changes a name and may be part of a batch, and a MARK verb bounds a batch. */
/* clang-format off */
#define DM_VERBS(RUN, MAKE, MARK) \
	MAKE("alloc", "PATH size=N [PLACE] [TENSOR]", "create a buffer and take its memory", \
	     DM_TAKES_PATH | DM_TAKES_SIZE | DM_TAKES_PLACE | DM_TAKES_TENSOR, run_alloc) \
	RUN("prefetch", "PATH [RANGE] [async]", "load into device memory", \
	    DM_ON_MEMORY | DM_TAKES_ASYNC | DM_ONLY_CACHES, dm_prefetch) \
	RUN("pin", "PATH [RANGE] [async]", "load and keep resident", \
	    DM_ON_MEMORY | DM_TAKES_ASYNC | DM_FOR_OWNER | DM_ONLY_CACHES, dm_pin) \
	RUN("unpin", "PATH [RANGE]", "leave resident, but evictable", \
	    DM_ON_MEMORY | DM_FOR_OWNER | DM_ONLY_CACHES, dm_unpin) \
	RUN("unpin-all", "", "unpin everything on the device", \
	    DM_FOR_OWNER | DM_ONLY_CACHES, dm_unpin_all) \
	RUN("commit", "PATH [RANGE] [async]", "write dirty data durably to the store", \
	    DM_ON_RANGE | DM_TAKES_ASYNC | DM_ONLY_CACHES, dm_commit) \
	RUN("evict", "PATH [RANGE]", "commit, then give the memory back", \
	    DM_ON_MEMORY | DM_FOR_OWNER | DM_ONLY_CACHES, dm_evict) \
	RUN("unmap", "PATH [RANGE] [discard]", "drop pins and residency; with discard, the data too", \
	    DM_ON_RANGE | DM_TAKES_DISCARD | DM_FOR_OWNER | DM_REMOVES_REGIONS | DM_ONLY_CACHES, \
	    dm_unmap) \
	RUN("invalidate", "PATH [RANGE] [discard]", "push and renew host mappings; drop a mirror", \
	    DM_ON_RANGE | DM_TAKES_DISCARD | DM_ONLY_CACHES, dm_invalidate) \
	RUN("verify", "PATH", "read the store back against its checksums", \
	    DM_TAKES_PATH | DM_ONLY_CACHES, dm_verify) \
	RUN("wait", "[PATH]", "wait for async jobs, and give their failure", DM_ON_JOBS, dm_wait) \
	RUN("cancel", "[PATH]", "stop async jobs", DM_ON_JOBS, dm_cancel) \
	MAKE("view", "PATH from=PATH [RANGE] [TENSOR]", "make a window on a buffer or region", \
	     DM_ON_RANGE | DM_TAKES_SOURCE | DM_TAKES_TENSOR, dm_run_view) \
	MAKE("map", "PATH [from=PATH] [RANGE] [bank=NAME] [policy=POLICY]", \
	     "make a mirror of a buffer", \
	     DM_ON_RANGE | DM_TAKES_SOURCE | DM_TAKES_PLACE | DM_TAKES_POLICY, dm_run_map) \
	RUN("fill", "PATH [RANGE]", "copy from a mirror's source to the mirror", DM_ON_MEMORY, dm_fill) \
	RUN("flush", "PATH [RANGE]", "copy from a mirror to its source", DM_ON_MEMORY, dm_flush) \
	MAKE("register", "PATH fd=N [RANGE] [TENSOR]", "use the writer's own memory in place", \
	     DM_ON_RANGE | DM_TAKES_FD | DM_TAKES_TENSOR, dm_run_register) \
	MAKE("array", \
	     "PATH dtype=NAME [channels=N] extent=WxH[xD] [layers=N] [levels=N] [single-miptail]", \
	     "make a sparse array", DM_TAKES_PATH | DM_TAKES_FORMAT, dm_run_array) \
	MAKE("bind", "PATH TILES from=PATH [offset=N]", "give tiles of an array memory from a buffer", \
	     DM_TAKES_PATH | DM_TAKES_TILES | DM_TAKES_POOL, dm_run_bind) \
	MAKE("unbind", "PATH TILES", "take that memory away again", \
	     DM_TAKES_PATH | DM_TAKES_TILES, dm_run_unbind) \
	MARK("begin", "", "start a batch that takes effect whole or not at all", DM_BEGINS_BATCH, NULL) \
	MARK("end", "", "run the batch", DM_ENDS_BATCH, NULL)

/* What the capitals in a syntax stand for, as LINE(term, text). An empty term goes on with the last. */
#define DM_TERMS(LINE) \
	LINE("RANGE", "offset=N length=N, in bytes or as 4K, 1.5G, 0x1000") \
	LINE("PLACE", "bank=NAME, port=INSTANCE.PORT or arg=INSTANCE.ARGUMENT") \
	LINE("TENSOR", "dtype=NAME shape=N,N,... [layout=NAME]") \
	LINE("POLICY", "fill, flush, fill-and-flush or manual") \
	LINE("TILES", "[level=N] [layer=N] origin=X,Y[,Z] extent=WxH[xD], in elements;") \
	LINE("", "or miptail [layer=N] [tail_offset=N length=N], in bytes")
/* clang-format on */
