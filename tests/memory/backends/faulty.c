#include "faulty.h"

struct faulty {
	struct dm_backend table;
	const struct dm_backend *inner;
	pthread_mutex_t lock;
	struct {
		unsigned countdown;
		int result;
	} orders[FAULTY_CALLS];
};

static struct faulty *faulty_of(const struct dm_memory *memory)
{
	return DM_CONTAINER(memory->backend, struct faulty, table);
}

static const struct dm_backend *inner_of(const struct dm_space *space)
{
	return faulty_of(space->memory)->inner;
}

static int fault(struct dm_memory *memory, enum faulty_call call, struct dm_error *error)
{
	struct faulty *faulty = faulty_of(memory);

	DM_LOCK(&faulty->lock);
	if (!faulty->orders[call].countdown || --faulty->orders[call].countdown)
		return 0;
	return dm_fail_call(error, faulty->orders[call].result, "injected fault");
}

static int faulty_create(struct dm_memory *memory, struct dm_space **space, struct dm_error *error)
{
	return fault(memory, FAULTY_CREATE, error)
		       ?: faulty_of(memory)->inner->create(memory, space, error);
}

static int faulty_resize(struct dm_space *space, uint64_t size, struct dm_error *error)
{
	return fault(space->memory, FAULTY_RESIZE, error)
		       ?: inner_of(space)->resize(space, size, error);
}

static int faulty_populate(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	return fault(space->memory, FAULTY_POPULATE, error)
		       ?: inner_of(space)->populate(space, range, error);
}

static int faulty_release(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	return fault(space->memory, FAULTY_RELEASE, error)
		       ?: inner_of(space)->release(space, range, error);
}

static int faulty_read(struct dm_space *space, struct dm_range range, void *data,
		       struct dm_error *error)
{
	return fault(space->memory, FAULTY_READ, error)
		       ?: inner_of(space)->read(space, range, data, error);
}

static int faulty_write(struct dm_space *space, struct dm_range range, const void *data,
			struct dm_error *error)
{
	return fault(space->memory, FAULTY_WRITE, error)
		       ?: inner_of(space)->write(space, range, data, error);
}

static int faulty_export(struct dm_space *space, struct dm_part *part, bool writable,
			 struct dm_export *export, struct dm_error *error)
{
	return fault(space->memory, FAULTY_EXPORT, error)
		       ?: inner_of(space)->export(space, part, writable, export, error);
}

static void faulty_close(struct dm_memory *memory)
{
	DM_AUTO_FREE struct faulty *faulty = faulty_of(memory);

	memory->backend = faulty->inner;
	dm_memory_close(memory);
}

void faulty_wrap(struct dm_memory *memory, bool hide_host)
{
	struct faulty *faulty = malloc(sizeof(*faulty));

	if (!faulty)
		abort();
	*faulty = (struct faulty){ .table = *memory->backend,
				   .inner = memory->backend,
				   .lock = PTHREAD_MUTEX_INITIALIZER };
	faulty->table.close = faulty_close;
	faulty->table.create = faulty_create;
	faulty->table.resize = faulty_resize;
	faulty->table.populate = faulty_populate;
	faulty->table.release = faulty_release;
	faulty->table.read = faulty_read;
	faulty->table.write = faulty_write;
	faulty->table.export = faulty_export;
	if (hide_host) {
		faulty->table.map = NULL;
		faulty->table.map_to_overwrite = NULL;
		faulty->table.descriptor = NULL;
		faulty->table.stat = NULL;
		memory->has_host_files = false;
	}
	memory->backend = &faulty->table;
}

void faulty_fail(struct dm_memory *memory, enum faulty_call call, unsigned nth, int result)
{
	struct faulty *faulty = faulty_of(memory);

	DM_LOCK(&faulty->lock);
	faulty->orders[call].countdown = nth;
	faulty->orders[call].result = result;
}
