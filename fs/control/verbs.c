/* The verbs. */
#include "command.h"

#include <dm/path.h>

struct made_name {
	struct dm_undo undo;
	struct dm_node *directory;
	char name[];
};

static void end_made_name(struct dm_undo *undo, bool take_back)
{
	DM_AUTO_FREE struct made_name *made = DM_CONTAINER(undo, struct made_name, undo);
	DM_AUTO_NODE struct dm_node *directory = made->directory;
	struct dm_host *host = directory->tree->device->engine->host;

	if (take_back)
		dm_tree_remove((struct dm_name){ directory, made->name }, NULL);
	host->forget_attributes(host, directory);
}

typedef int maker(struct dm_name name, struct dm_command *command, struct dm_door *door,
		  struct dm_error *error);

static int make_name(maker *make, struct dm_command *command, struct dm_door *door,
		     struct dm_undo **undo, struct dm_error *error)
{
	DM_AUTO_FREE struct made_name *made = malloc(sizeof(*made) + strlen(command->path) + 1);
	DM_AUTO_NODE struct dm_node *directory = NULL;
	struct dm_name name;
	int result =
		made ? dm_path_resolve_new(door->device, command->path, &door->caller, &name, error)
		     : -ENOMEM;

	if (result)
		return result;
	directory = name.directory;
	result = make(name, command, door, error);
	if (result == -EEXIST && !error->text[0])
		return dm_fail(error, EEXIST, "the name is taken");
	if (result)
		return result;
	made->undo.end = end_made_name;
	made->directory = DM_TAKE(directory);
	strcpy(made->name, name.text);
	*undo = &DM_TAKE(made)->undo;
	return 0;
}

static int make_buffer(struct dm_name name, struct dm_command *command, struct dm_door *door,
		       struct dm_error *error)
{
	return dm_alloc(name, command->size, &command->placement, &command->tensor, &door->caller,
			error);
}

static int run_alloc(struct dm_command *command, struct dm_door *door, struct dm_undo **undo,
		     struct dm_error *error)
{
	return make_name(make_buffer, command, door, undo, error);
}

#define ON_RANGE (DM_TAKES_PATH | DM_TAKES_RANGE)
#define ON_JOBS (DM_TAKES_PATH | DM_PATH_IS_OPTIONAL | DM_UNLISTED)

const struct dm_verb dm_verbs[] = {
	{ "alloc", "PATH size=N [PLACE] [TENSOR]", "create a buffer and take its memory",
	  DM_TAKES_PATH | DM_TAKES_SIZE | DM_TAKES_PLACE | DM_TAKES_TENSOR, NULL, run_alloc },
	{ "prefetch", "PATH [RANGE] [async]", "load into device memory", ON_RANGE | DM_TAKES_ASYNC,
	  dm_prefetch, NULL },
	{ "pin", "PATH [RANGE] [async]", "load and keep resident",
	  ON_RANGE | DM_TAKES_ASYNC | DM_FOR_OWNER, dm_pin, NULL },
	{ "unpin", "PATH [RANGE]", "leave resident, but evictable", ON_RANGE | DM_FOR_OWNER,
	  dm_unpin, NULL },
	{ "unpin-all", "", "unpin everything on the device", DM_FOR_OWNER, dm_unpin_all, NULL },
	{ "commit", "PATH [RANGE] [async]", "write dirty data durably to the store",
	  ON_RANGE | DM_TAKES_ASYNC, dm_commit, NULL },
	{ "evict", "PATH [RANGE]", "commit, then give the memory back", ON_RANGE | DM_FOR_OWNER,
	  dm_evict, NULL },
	{ "unmap", "PATH [RANGE] [discard]", "drop pins and residency; with discard, the data too",
	  ON_RANGE | DM_TAKES_DISCARD | DM_FOR_OWNER, dm_unmap, NULL },
	{ "invalidate", "PATH [RANGE]", "push host mappings, then renew them from the device",
	  ON_RANGE, dm_invalidate, NULL },
	{ "verify", "PATH", "read the store back against its checksums", DM_TAKES_PATH, dm_verify,
	  NULL },
	{ "wait", "[PATH]", "wait for async jobs, and give their failure", ON_JOBS, dm_wait, NULL },
	{ "cancel", "[PATH]", "stop async jobs", ON_JOBS, dm_cancel, NULL },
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
	      "# TENSOR  dtype=NAME shape=N,N,... [layout=NAME]\n",
	      out);
}
