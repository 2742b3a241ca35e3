/* The typed calls. Each writes a line of the command language, which the daemon alone checks. */
#include "devmemctl.h"
#include "library.h"

#include <dm/verbs.h>

#include <inttypes.h>
#include <sys/random.h>

/* A key with its value. It is left out if it has no text and its number is 0. */
struct argument {
	unsigned key;
	uint64_t number; /* for a flag, whether it is given; with a `list`, the count */
	const uint64_t *list;
	const char *text;
};

#define ARGUMENTS(...) ((const struct argument[]){ __VA_ARGS__, { 0 } })

/* clang-format off */
#define NUMBER(id, value) { DM_KEY_##id, .number = (value) }
#define TEXT(id, value) { DM_KEY_##id, .text = (value) }
#define LIST(id, items, count) { DM_KEY_##id, .number = (count), .list = (items) }
/* clang-format on */

/* These two take pointers that may be NULL. */
#define RANGE(range)                                                                               \
	NUMBER(OFFSET, (range) ? (range)->offset : 0), NUMBER(LENGTH, (range) ? (range)->length : 0)
#define TENSOR(tensor)                                                                             \
	TEXT(DTYPE, (tensor) ? (tensor)->dtype : NULL),                                            \
		LIST(SHAPE, (tensor) ? (tensor)->shape : NULL, (tensor) ? (tensor)->rank : 0),     \
		TEXT(LAYOUT, (tensor) ? (tensor)->layout : NULL)

/* "VERB NAME ARGUMENTS MORE from=SOURCE". All but the verb may be missing. */
struct command {
	enum dm_wire_operation operation;
	const char *verb, *name;
	int source; /* or -1 */
	const struct argument *arguments;
	const char *more;
	struct devmemfs_error *note;
};

static void print_argument(FILE *out, const struct argument *argument)
{
	const struct dm_key *key = &dm_keys[argument->key];

	if (!argument->text && !argument->number)
		return;
	fprintf(out, " %s%s", key->name, key->type == DM_NO_VALUE ? "" : "=");
	if (argument->text)
		dm_print_quoted(out, argument->text);
	else if (argument->list)
		for (uint64_t i = 0; i < argument->number; i++)
			fprintf(out, "%s%" PRIu64, i ? "," : "", argument->list[i]);
	else if (key->type != DM_NO_VALUE)
		fprintf(out, "%" PRIu64, argument->number);
}

static int write_line(struct dm_wire_request *request, const struct command *command,
		      const char *source_path, struct devmemfs_error *error)
{
	FILE *out = fmemopen(request->text, sizeof(request->text), "w");
	bool fits;

	if (!out)
		return dmc_fail(error, ENOMEM, "out of memory");
	fprintf(out, "%s%s", command->verb, command->name ? " " : "");
	if (command->name)
		dm_print_quoted(out, command->name);
	for (const struct argument *next = command->arguments; next && next->key; next++)
		print_argument(out, next);
	if (command->more)
		fprintf(out, " %s", command->more);
	print_argument(out, &(struct argument)TEXT(FROM, source_path));
	fits = !fflush(out) && !ferror(out) && ftell(out) < (long)sizeof(request->text);
	request->length = (uint32_t)ftell(out);
	fclose(out);
	return fits ? 0
		    : dmc_fail(error, E2BIG, "a command may have at most %zu bytes",
			       sizeof(request->text) - 1);
}

static uint64_t tag_base;

/* Pids repeat between namespaces. Where there is no randomness, they have to do. */
static void choose_tag_base(void)
{
	if (getrandom(&tag_base, sizeof(tag_base), GRND_NONBLOCK) < 0)
		tag_base = 0;
}

/* What tells this process's commands through `fd` from all others. */
static uint64_t tag_of(int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_tag_base);
	return tag_base ^ ((uint64_t)getpid() << 32 | (uint32_t)fd);
}

static int send_command(int fd, const struct command *command, struct devmemfs_error *error)
{
	DM_AUTO_FREE union dm_wire_call *call = dmc_call_new(command->operation);
	DM_AUTO_FREE union dm_wire_call *where = NULL;
	struct devmemfs_error cause;
	int result;

	if (!call)
		return dmc_fail(error, ENOMEM, "out of memory");
	if (command->source != -1) {
		where = dmc_call_new(DM_WIRE_LOCATE);
		result = dmc_call(command->source, where, &cause);
		if (result)
			return dmc_fail(error, -result, "cannot use the source: %s", cause.text);
	}
	call->request.other = command->source;
	call->request.secret = tag_of(fd);
	result = write_line(&call->request, command, where ? where->reply.text : NULL, error);
	if (result)
		return result;
	result = dmc_call(fd, call, error);
	/* If the daemon was not reached, the request is still there, which starts with its version.
	 */
	if (call->reply.result == result)
		dmc_explain(command->note, "%.*s", (int)sizeof(call->reply.note), call->reply.note);
	return result;
}

int devmemfs_progress(int fd, uint64_t *done, uint64_t *total, struct devmemfs_error *error)
{
	DM_AUTO_FREE union dm_wire_call *call = dmc_call_new(DM_WIRE_PROGRESS);
	int result;

	if (call)
		call->request.secret = tag_of(fd);
	result = dmc_call(fd, call, error);
	if (result)
		return result;
	*done = call->reply.count;
	*total = call->reply.size;
	return 0;
}

static int run(int fd, const char *verb, const struct devmemfs_range *range, unsigned flags,
	       struct devmemfs_error *error)
{
	const struct argument *arguments =
		ARGUMENTS(RANGE(range), NUMBER(DISCARD, flags & DEVMEMFS_DISCARD),
			  NUMBER(ASYNC, flags & DEVMEMFS_ASYNC));

	if (flags & ~(unsigned)(DEVMEMFS_ASYNC | DEVMEMFS_DISCARD))
		return dmc_fail(error, EINVAL, "%s takes no flags %#x", verb, flags);
	return send_command(
		fd, &(struct command){ DM_WIRE_COMMAND, verb, NULL, -1, .arguments = arguments },
		error);
}

int devmemfs_command(int fd, const char *command, struct devmemfs_error *error)
{
	return run(fd, command, NULL, 0, error);
}

/* The calls on an open file, in their three forms. */
/* clang-format off */
#define CALL(function, verb) \
	int function(int fd, struct devmemfs_error *error) { return run(fd, verb, NULL, 0, error); }
#define RANGE_CALL(function, verb) \
	int function(int fd, const struct devmemfs_range *range, struct devmemfs_error *error) \
	{ return run(fd, verb, range, 0, error); }
#define FLAGS_CALL(function, verb) \
	int function(int fd, const struct devmemfs_range *range, unsigned flags, \
		     struct devmemfs_error *error) { return run(fd, verb, range, flags, error); }

FLAGS_CALL(devmemfs_prefetch, "prefetch")
FLAGS_CALL(devmemfs_pin, "pin")
RANGE_CALL(devmemfs_unpin, "unpin")
CALL(devmemfs_unpin_all, "unpin-all")
FLAGS_CALL(devmemfs_commit, "commit")
RANGE_CALL(devmemfs_evict, "evict")
FLAGS_CALL(devmemfs_unmap, "unmap")
FLAGS_CALL(devmemfs_invalidate, "invalidate")
RANGE_CALL(devmemfs_fill, "fill")
RANGE_CALL(devmemfs_flush, "flush")
CALL(devmemfs_verify, "verify")
CALL(devmemfs_wait, "wait")
CALL(devmemfs_cancel, "cancel")
/* clang-format on */

static int run_at(int directory, const char *verb, const char *name, int source,
		  const struct argument *arguments, struct devmemfs_error *error)
{
	return send_command(
		directory,
		&(struct command){ DM_WIRE_COMMAND_AT, verb, name, source, .arguments = arguments },
		error);
}

int devmemfs_command_at(int directory, const char *verb, const char *name, int source,
			const char *arguments, struct devmemfs_error *error)
{
	return send_command(directory,
			    &(struct command){ DM_WIRE_COMMAND_AT, verb, name, source,
					       .more = arguments ?: "" },
			    error);
}

int devmemfs_private_command(int fd, const char *verb, const char *name, int source,
			     const char *arguments, struct devmemfs_error *note,
			     struct devmemfs_error *error)
{
	enum dm_wire_operation operation = name ? DM_WIRE_COMMAND_AT : DM_WIRE_COMMAND;

	note->text[0] = '\0';
	return send_command(
		fd, &(struct command){ operation, verb, name, source, NULL, arguments, note },
		error);
}

int devmemfs_alloc(int directory, const char *name, uint64_t size,
		   const struct devmemfs_place *place, const struct devmemfs_tensor *tensor,
		   struct devmemfs_error *error)
{
	const struct devmemfs_place at = place ? *place : (struct devmemfs_place){ 0 };

	return run_at(directory, "alloc", name, -1,
		      ARGUMENTS(NUMBER(SIZE, size), TEXT(BANK, at.bank), TEXT(PORT, at.port),
				TEXT(ARG, at.argument), TENSOR(tensor)),
		      error);
}

int devmemfs_view(int directory, const char *name, int source, const struct devmemfs_range *range,
		  const struct devmemfs_tensor *tensor, struct devmemfs_error *error)
{
	return run_at(directory, "view", name, source, ARGUMENTS(RANGE(range), TENSOR(tensor)),
		      error);
}

int devmemfs_map(int directory, const char *name, int source, const struct devmemfs_range *range,
		 const char *bank, const char *policy, struct devmemfs_error *error)
{
	return run_at(directory, "map", name, source,
		      ARGUMENTS(RANGE(range), TEXT(BANK, bank), TEXT(POLICY, policy)), error);
}

int devmemfs_register(int directory, const char *name, int memory,
		      const struct devmemfs_range *range, const struct devmemfs_tensor *tensor,
		      struct devmemfs_error *error)
{
	char fd[16];

	snprintf(fd, sizeof(fd), "%d", memory);
	return run_at(directory, "register", name, -1,
		      ARGUMENTS(TEXT(FD, fd), RANGE(range), TENSOR(tensor)), error);
}

static int check_rank(unsigned rank, struct devmemfs_error *error)
{
	return rank > 3 ? dmc_fail(error, EINVAL, "an array has at most 3 dimensions, not %u", rank)
			: 0;
}

int devmemfs_array(int directory, const char *name, const struct devmemfs_geometry *geometry,
		   struct devmemfs_error *error)
{
	const struct argument *arguments = ARGUMENTS(
		TEXT(DTYPE, geometry->dtype), LIST(EXTENT, geometry->extent, geometry->rank),
		NUMBER(CHANNELS, geometry->channels), NUMBER(LAYERS, geometry->layers),
		NUMBER(LEVELS, geometry->levels),
		NUMBER(SINGLE_MIPTAIL, geometry->single_miptail != 0));

	return check_rank(geometry->rank, error)
		       ?: run_at(directory, "array", name, -1, arguments, error);
}

static int rebind(const char *verb, int directory, const char *name,
		  const struct devmemfs_tiles *tiles, int pool, uint64_t offset,
		  struct devmemfs_error *error)
{
	const struct argument *arguments = ARGUMENTS(
		NUMBER(MIPTAIL, !tiles->rank), NUMBER(LEVEL, tiles->level),
		NUMBER(LAYER, tiles->layer), LIST(ORIGIN, tiles->origin, tiles->rank),
		LIST(EXTENT, tiles->extent, tiles->rank), NUMBER(TAIL_OFFSET, tiles->tail.offset),
		NUMBER(TAIL_LENGTH, tiles->tail.length), NUMBER(POOL_OFFSET, offset));

	return check_rank(tiles->rank, error)
		       ?: run_at(directory, verb, name, pool, arguments, error);
}

int devmemfs_bind(int directory, const char *name, const struct devmemfs_tiles *tiles, int pool,
		  uint64_t offset, struct devmemfs_error *error)
{
	return rebind("bind", directory, name, tiles, pool, offset, error);
}

int devmemfs_unbind(int directory, const char *name, const struct devmemfs_tiles *tiles,
		    struct devmemfs_error *error)
{
	return rebind("unbind", directory, name, tiles, -1, 0, error);
}
