/* The verbs. */
#include "make.h"
#include "regions.h"

static int make_buffer(struct dm_name name, struct dm_command *command, struct dm_door *door,
		       struct dm_error *error)
{
	return dm_alloc(name, command->size, &command->placement, &command->tensor, &door->caller,
			error);
}

static int run_alloc(struct dm_command *command, struct dm_door *door, struct dm_undo **undo,
		     struct dm_error *error)
{
	return dm_make_name(make_buffer, command, door, undo, error);
}

#define ON_RANGE (DM_TAKES_PATH | DM_TAKES_RANGE)
#define ON_MEMORY (ON_RANGE | DM_SEES_THROUGH)
#define ON_JOBS (DM_TAKES_PATH | DM_PATH_IS_OPTIONAL | DM_UNLISTED)

const struct dm_verb dm_verbs[] = {
	{ "alloc", "PATH size=N [PLACE] [TENSOR]", "create a buffer and take its memory",
	  DM_TAKES_PATH | DM_TAKES_SIZE | DM_TAKES_PLACE | DM_TAKES_TENSOR, NULL, run_alloc },
	{ "prefetch", "PATH [RANGE] [async]", "load into device memory", ON_MEMORY | DM_TAKES_ASYNC,
	  dm_prefetch, NULL },
	{ "pin", "PATH [RANGE] [async]", "load and keep resident",
	  ON_MEMORY | DM_TAKES_ASYNC | DM_FOR_OWNER, dm_pin, NULL },
	{ "unpin", "PATH [RANGE]", "leave resident, but evictable", ON_MEMORY | DM_FOR_OWNER,
	  dm_unpin, NULL },
	{ "unpin-all", "", "unpin everything on the device", DM_FOR_OWNER, dm_unpin_all, NULL },
	{ "commit", "PATH [RANGE] [async]", "write dirty data durably to the store",
	  ON_RANGE | DM_TAKES_ASYNC, dm_commit, NULL },
	{ "evict", "PATH [RANGE]", "commit, then give the memory back", ON_MEMORY | DM_FOR_OWNER,
	  dm_evict, NULL },
	{ "unmap", "PATH [RANGE] [discard]", "drop pins and residency; with discard, the data too",
	  ON_RANGE | DM_TAKES_DISCARD | DM_FOR_OWNER | DM_REMOVES_REGIONS, dm_unmap, NULL },
	{ "invalidate", "PATH [RANGE] [discard]", "push and renew host mappings; drop a mirror",
	  ON_RANGE | DM_TAKES_DISCARD, dm_invalidate, NULL },
	{ "verify", "PATH", "read the store back against its checksums", DM_TAKES_PATH, dm_verify,
	  NULL },
	{ "wait", "[PATH]", "wait for async jobs, and give their failure", ON_JOBS, dm_wait, NULL },
	{ "cancel", "[PATH]", "stop async jobs", ON_JOBS, dm_cancel, NULL },
	{ "view", "PATH from=PATH [RANGE] [TENSOR]", "make a window on a buffer or region",
	  ON_RANGE | DM_TAKES_SOURCE | DM_TAKES_TENSOR, NULL, dm_run_view },
	{ "map", "PATH [from=PATH] [RANGE] [bank=NAME] [policy=POLICY]",
	  "make a mirror of a buffer",
	  ON_RANGE | DM_TAKES_SOURCE | DM_TAKES_PLACE | DM_TAKES_POLICY, NULL, dm_run_map },
	{ "fill", "PATH [RANGE]", "copy from a mirror's source to the mirror", ON_MEMORY, dm_fill,
	  NULL },
	{ "flush", "PATH [RANGE]", "copy from a mirror to its source", ON_MEMORY, dm_flush, NULL },
	{ "register", "PATH fd=N [RANGE] [TENSOR]", "use the writer's own memory in place",
	  ON_RANGE | DM_TAKES_FD | DM_TAKES_TENSOR, NULL, dm_run_register },
	{ "array",
	  "PATH dtype=NAME [channels=N] extent=WxH[xD] [layers=N] [levels=N] [single-miptail]",
	  "make a sparse array", DM_TAKES_PATH | DM_TAKES_FORMAT, NULL, dm_run_array },
	{ "bind", "PATH TILES from=PATH [offset=N]", "give tiles of an array memory from a buffer",
	  DM_TAKES_PATH | DM_TAKES_TILES | DM_TAKES_POOL, NULL, dm_run_bind },
	{ "unbind", "PATH TILES", "take that memory away again", DM_TAKES_PATH | DM_TAKES_TILES,
	  NULL, dm_run_unbind },
	{ "begin", "", "start a batch that takes effect whole or not at all", DM_BEGINS_BATCH, NULL,
	  NULL },
	{ "end", "", "run the batch", DM_ENDS_BATCH, NULL, NULL },
	{ 0 },
};

void dm_verbs_print(FILE *out)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		fprintf(out, "%s %-*s  # %s\n", verb->name, 36 - (int)strlen(verb->name),
			verb->syntax, verb->summary);
	fputs("# RANGE   offset=N length=N, in bytes or as 4K, 1.5G, 0x1000\n"
	      "# PLACE   bank=NAME, port=INSTANCE.PORT or arg=INSTANCE.ARGUMENT\n"
	      "# TENSOR  dtype=NAME shape=N,N,... [layout=NAME]\n"
	      "# POLICY  fill, flush, fill-and-flush or manual\n"
	      "# TILES   [level=N] [layer=N] origin=X,Y[,Z] extent=WxH[xD], in elements;\n"
	      "#         or miptail [layer=N] [tail_offset=N length=N], in bytes\n",
	      out);
}
