/* The typed calls. Each writes a line of the command language, which the daemon alone checks. */
#include "library.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/random.h>

#define LINE_ROOM sizeof(((struct dm_wire_request *)NULL)->text)

struct line {
	union dm_wire_call *call; /* NULL for want of memory */
	bool too_long;
};

static DM_PRINTF(2, 3) void add(struct line *line, const char *format, ...)
{
	struct dm_wire_request *request = line->call ? &line->call->request : NULL;
	va_list arguments;
	size_t room;
	int length;

	if (!request || line->too_long)
		return;
	room = LINE_ROOM - request->length;
	va_start(arguments, format);
	length = vsnprintf(request->text + request->length, room, format, arguments);
	va_end(arguments);
	line->too_long = length < 0 || (size_t)length >= room;
	request->length += line->too_long ? 0 : (uint32_t)length;
}

/* Adds " KEY'TEXT'", unless there is no text. People read it in `errors`, so a plain word gets no
 * quotes. */
static void add_quoted(struct line *line, const char *key, const char *text)
{
	if (!text)
		return;
	if (*text && !strpbrk(text, " \t\r\n\v\f'\"\\#")) {
		add(line, " %s%s", key, text);
		return;
	}
	add(line, " %s'", key);
	for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1)
		add(line, "%.*s'\\''", (int)(quote - text), text);
	add(line, "%s'", text);
}

/* Adds " KEY=NUMBER", unless it is 0. */
static void add_number(struct line *line, const char *key, uint64_t number)
{
	if (number)
		add(line, " %s=%" PRIu64, key, number);
}

static void add_range(struct line *line, const struct devmemfs_range *range)
{
	if (!range)
		return;
	add_number(line, "offset", range->offset);
	add_number(line, "length", range->length);
}

static void add_shape(struct line *line, const char *key, const uint64_t *shape, unsigned rank)
{
	for (unsigned i = 0; i < rank; i++)
		add(line, "%s%" PRIu64, i ? "," : key, shape[i]);
}

static void add_tensor(struct line *line, const struct devmemfs_tensor *tensor)
{
	if (!tensor)
		return;
	add_quoted(line, "dtype=", tensor->dtype);
	add_shape(line, " shape=", tensor->shape, tensor->rank);
	add_quoted(line, "layout=", tensor->layout);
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

/* Frees the line. */
static int send_line(int fd, struct line *line, struct devmemfs_error *error)
{
	DM_AUTO_FREE union dm_wire_call *call = line->call;

	if (line->too_long)
		return dmc_fail(error, E2BIG, "a command may have at most %zu bytes",
				LINE_ROOM - 1);
	if (call)
		call->request.secret = tag_of(fd);
	return dmc_call(fd, call, error);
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
	struct line line = { 0 };

	if (flags & ~(unsigned)(DEVMEMFS_ASYNC | DEVMEMFS_DISCARD))
		return dmc_fail(error, EINVAL, "%s takes no flags %#x", verb, flags);
	line.call = dmc_call_new(DM_WIRE_COMMAND);
	add(&line, "%s", verb);
	add_range(&line, range);
	add(&line, "%s%s", flags & DEVMEMFS_DISCARD ? " discard" : "",
	    flags & DEVMEMFS_ASYNC ? " async" : "");
	return send_line(fd, &line, error);
}

int devmemfs_command(int fd, const char *command, struct devmemfs_error *error)
{
	return run(fd, command, NULL, 0, error);
}

int devmemfs_prefetch(int fd, const struct devmemfs_range *range, unsigned flags,
		      struct devmemfs_error *error)
{
	return run(fd, "prefetch", range, flags, error);
}

int devmemfs_pin(int fd, const struct devmemfs_range *range, unsigned flags,
		 struct devmemfs_error *error)
{
	return run(fd, "pin", range, flags, error);
}

int devmemfs_unpin(int fd, const struct devmemfs_range *range, struct devmemfs_error *error)
{
	return run(fd, "unpin", range, 0, error);
}

int devmemfs_unpin_all(int fd, struct devmemfs_error *error)
{
	return run(fd, "unpin-all", NULL, 0, error);
}

int devmemfs_commit(int fd, const struct devmemfs_range *range, unsigned flags,
		    struct devmemfs_error *error)
{
	return run(fd, "commit", range, flags, error);
}

int devmemfs_evict(int fd, const struct devmemfs_range *range, struct devmemfs_error *error)
{
	return run(fd, "evict", range, 0, error);
}

int devmemfs_unmap(int fd, const struct devmemfs_range *range, unsigned flags,
		   struct devmemfs_error *error)
{
	return run(fd, "unmap", range, flags, error);
}

int devmemfs_invalidate(int fd, const struct devmemfs_range *range, unsigned flags,
			struct devmemfs_error *error)
{
	return run(fd, "invalidate", range, flags, error);
}

int devmemfs_fill(int fd, const struct devmemfs_range *range, struct devmemfs_error *error)
{
	return run(fd, "fill", range, 0, error);
}

int devmemfs_flush(int fd, const struct devmemfs_range *range, struct devmemfs_error *error)
{
	return run(fd, "flush", range, 0, error);
}

int devmemfs_verify(int fd, struct devmemfs_error *error)
{
	return run(fd, "verify", NULL, 0, error);
}

int devmemfs_wait(int fd, struct devmemfs_error *error)
{
	return run(fd, "wait", NULL, 0, error);
}

int devmemfs_cancel(int fd, struct devmemfs_error *error)
{
	return run(fd, "cancel", NULL, 0, error);
}

static struct line begin_at(const char *verb, const char *name)
{
	struct line line = { dmc_call_new(DM_WIRE_COMMAND_AT), false };

	add(&line, "%s", verb);
	add_quoted(&line, "", name);
	return line;
}

/* Adds from=, unless `source` is -1, and frees the line. */
static int send_at(int directory, struct line *line, int source, struct devmemfs_error *error)
{
	DM_AUTO_FREE union dm_wire_call *where = NULL;
	struct devmemfs_error cause;
	int result;

	if (source == -1 || !line->call)
		return send_line(directory, line, error);
	where = dmc_call_new(DM_WIRE_LOCATE);
	result = dmc_call(source, where, &cause);
	if (result) {
		free(line->call);
		return dmc_fail(error, -result, "cannot use the source: %s", cause.text);
	}
	add_quoted(line, "from=", where->reply.text);
	line->call->request.other = source;
	return send_line(directory, line, error);
}

int devmemfs_command_at(int directory, const char *verb, const char *name, int source,
			const char *arguments, struct devmemfs_error *error)
{
	struct line line = begin_at(verb, name);

	add(&line, " %s", arguments ?: "");
	return send_at(directory, &line, source, error);
}

int devmemfs_alloc(int directory, const char *name, uint64_t size,
		   const struct devmemfs_place *place, const struct devmemfs_tensor *tensor,
		   struct devmemfs_error *error)
{
	struct line line = begin_at("alloc", name);

	add_number(&line, "size", size);
	if (place) {
		add_quoted(&line, "bank=", place->bank);
		add_quoted(&line, "port=", place->port);
		add_quoted(&line, "arg=", place->argument);
	}
	add_tensor(&line, tensor);
	return send_line(directory, &line, error);
}

int devmemfs_view(int directory, const char *name, int source, const struct devmemfs_range *range,
		  const struct devmemfs_tensor *tensor, struct devmemfs_error *error)
{
	struct line line = begin_at("view", name);

	add_range(&line, range);
	add_tensor(&line, tensor);
	return send_at(directory, &line, source, error);
}

int devmemfs_map(int directory, const char *name, int source, const struct devmemfs_range *range,
		 const char *bank, const char *policy, struct devmemfs_error *error)
{
	struct line line = begin_at("map", name);

	add_range(&line, range);
	add_quoted(&line, "bank=", bank);
	add_quoted(&line, "policy=", policy);
	return send_at(directory, &line, source, error);
}

int devmemfs_register(int directory, const char *name, int memory,
		      const struct devmemfs_range *range, const struct devmemfs_tensor *tensor,
		      struct devmemfs_error *error)
{
	struct line line = begin_at("register", name);

	add(&line, " fd=%d", memory);
	add_range(&line, range);
	add_tensor(&line, tensor);
	return send_line(directory, &line, error);
}

static int check_rank(unsigned rank, struct devmemfs_error *error)
{
	return rank > 3 ? dmc_fail(error, EINVAL, "an array has at most 3 dimensions, not %u", rank)
			: 0;
}

int devmemfs_array(int directory, const char *name, const struct devmemfs_geometry *geometry,
		   struct devmemfs_error *error)
{
	struct line line;

	if (check_rank(geometry->rank, error))
		return -EINVAL;
	line = begin_at("array", name);
	add_quoted(&line, "dtype=", geometry->dtype);
	add_shape(&line, " extent=", geometry->extent, geometry->rank);
	add_number(&line, "channels", geometry->channels);
	add_number(&line, "layers", geometry->layers);
	add_number(&line, "levels", geometry->levels);
	add(&line, "%s", geometry->single_miptail ? " single-miptail" : "");
	return send_line(directory, &line, error);
}

static int rebind(const char *verb, int directory, const char *name,
		  const struct devmemfs_tiles *tiles, int pool, uint64_t offset,
		  struct devmemfs_error *error)
{
	struct line line;

	if (check_rank(tiles->rank, error))
		return -EINVAL;
	line = begin_at(verb, name);
	add(&line, "%s", tiles->rank ? "" : " miptail");
	add_number(&line, "level", tiles->level);
	add_number(&line, "layer", tiles->layer);
	add_shape(&line, " origin=", tiles->origin, tiles->rank);
	add_shape(&line, " extent=", tiles->extent, tiles->rank);
	add_number(&line, "tail_offset", tiles->tail.offset);
	add_number(&line, "length", tiles->tail.length);
	add_number(&line, "offset", offset);
	return send_at(directory, &line, pool, error);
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
