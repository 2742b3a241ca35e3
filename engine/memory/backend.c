/* The wrappers through which the engine calls a back end. */
#include <dm/backend.h>
#include <dm/tasks.h>

#include <fcntl.h>

#define SMALLEST_CAPACITY (64 * DM_KIB)
#define CAPACITY_UNIT (4 * DM_KIB)
/* The default size of an integrated GPU, which leaves room for `ram`'s and for the host. */
#define INTEGRATED_PERCENT 25

int dm_memory_charge(struct dm_memory *memory, uint64_t bytes)
{
	return dm_add_within(&memory->used, bytes, memory->capacity) ? 0 : -ENOSPC;
}

void dm_memory_refund(struct dm_memory *memory, uint64_t bytes)
{
	memory->used -= bytes;
}

void dm_memory_set_failed(struct dm_memory *memory, const char *cause)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	DM_LOCK(&lock);
	if (memory->has_failed)
		return;
	snprintf(memory->failure, sizeof(memory->failure), "%s", cause);
	memory->has_failed = true;
}

int dm_memory_check(const struct dm_memory *memory, struct dm_error *error)
{
	if (!memory->has_failed)
		return 0;
	return dm_fail(error, EIO, "the device has failed: %s", memory->failure);
}

int dm_memory_open(const struct dm_backend *backend, const struct dm_memory_config *config,
		   struct dm_memory **memory, struct dm_error *error)
{
	struct dm_memory_config full = *config;
	struct dm_memory *opened;
	int result;

	if (config->numa.is_bound && !backend->has_numa_nodes)
		return dm_fail(error, EINVAL, "numa_node is for host RAM, not for a %s device",
			       backend->type);
	if (full.size.unit == DM_UNSET)
		full.size =
			(struct dm_amount){ .unit = DM_PERCENT, .percent = backend->size_percent };
	result = backend->open(&full, &opened, error);
	if (result)
		return result;
	opened->backend = backend;
	opened->takes_host_ram |= opened->is_integrated;
	if (opened->is_integrated && config->size.unit == DM_UNSET)
		full.size.percent = INTEGRATED_PERCENT;
	result = dm_memory_set_capacity(opened, dm_amount_of(full.size, opened->total), error);
	if (result && *opened->warning)
		dm_error_append(error, result, "; %s", opened->warning);
	if (result)
		backend->close(opened);
	else
		*memory = opened;
	return result;
}

void dm_memory_close(struct dm_memory *memory)
{
	memory->backend->close(memory);
}

static uint64_t off_account(const struct dm_memory *memory)
{
	return dm_min(memory->overdraft, memory->overdraft_limit);
}

/* Has the back end allow `capacity` and what is off the account. Holds `capacity_lock`. */
static int grant(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	uint64_t extra = off_account(memory);
	int result = memory->backend->set_capacity(memory, capacity + extra, error);

	if (!result)
		memory->granted = extra;
	return result;
}

int dm_memory_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	int result = 0;

	if (capacity < SMALLEST_CAPACITY)
		return dm_fail(error, EINVAL, "size is %s, but must be at least %s",
			       DM_HUMAN(capacity), DM_HUMAN(SMALLEST_CAPACITY));
	capacity = dm_round_down(capacity, CAPACITY_UNIT);
	DM_LOCK(&memory->capacity_lock);
	if (dm_memory_used(memory) > capacity)
		result = -EBUSY;
	else if (memory->backend->set_capacity)
		result = grant(memory, capacity, error);
	if (result == -EBUSY)
		return dm_fail(error, EBUSY, "%s is in use, more than the new size (%s)",
			       DM_HUMAN(dm_memory_used(memory)), DM_HUMAN(capacity));
	if (!result)
		memory->capacity = capacity;
	return result;
}

uint64_t dm_memory_used(struct dm_memory *memory)
{
	uint64_t used = memory->backend->used ? memory->backend->used(memory) : memory->used;

	return used - dm_min(used, off_account(memory));
}

void dm_memory_overdraw(struct dm_memory *memory, uint64_t bytes)
{
	memory->overdraft += bytes;
	dm_memory_settle(memory);
}

void dm_memory_repay(struct dm_memory *memory, uint64_t bytes)
{
	memory->overdraft -= bytes;
}

int dm_memory_settle(struct dm_memory *memory)
{
	if (memory->granted == off_account(memory))
		return 0;
	DM_LOCK(&memory->capacity_lock);
	return grant(memory, memory->capacity, NULL);
}

uint64_t dm_memory_available(struct dm_memory *memory)
{
	uint64_t bytes;

	if (memory->backend->available && !memory->backend->available(memory, &bytes))
		return bytes;
	return memory->total - dm_min(memory->total, dm_memory_used(memory));
}

bool dm_memory_explain_driver_full(struct dm_memory *memory, struct dm_error *error)
{
	uint64_t used = dm_memory_used(memory);
	uint64_t bytes;

	if (!memory->driver_is_full || !error)
		return memory->driver_is_full;
	if (memory->backend->available && !memory->backend->available(memory, &bytes))
		dm_explain(error,
			   "the driver has only %s of the GPU's %s free; this mount uses %s, and "
			   "contexts and other programs the rest",
			   DM_HUMAN(bytes), DM_HUMAN(memory->total), DM_HUMAN(used));
	else
		dm_explain(
			error,
			"the driver has no more memory, although this mount uses only %s of its %s",
			DM_HUMAN(used), DM_HUMAN(memory->capacity));
	return true;
}

static int fail_capacity(struct dm_memory *memory, uint64_t needed, struct dm_error *error)
{
	uint64_t capacity = memory->capacity;

	return dm_fail(error, ENOSPC, "the device is full: needs %s, and %s of its %s is free",
		       DM_HUMAN(needed),
		       DM_HUMAN(capacity - dm_min(capacity, dm_memory_used(memory))),
		       DM_HUMAN(capacity));
}

int dm_memory_fail_full(struct dm_memory *memory, uint64_t needed, struct dm_error *error)
{
	if (!dm_memory_explain_driver_full(memory, error))
		return fail_capacity(memory, needed, error);
	return dm_error_prefix(error, -ENOSPC, "the device is full: needs %s", DM_HUMAN(needed));
}

int dm_memory_read_at(struct dm_memory *memory, struct dm_range range, void *data,
		      struct dm_error *error)
{
	return range.length ? memory->backend->read_at(memory, range, data, error) : 0;
}

int dm_memory_write_at(struct dm_memory *memory, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	return range.length ? memory->backend->write_at(memory, range, data, error) : 0;
}

int dm_memory_zero_at(struct dm_memory *memory, struct dm_range range, struct dm_error *error)
{
	return range.length ? memory->backend->zero_at(memory, range, error) : 0;
}

static const struct dm_backend *backend_of(const struct dm_space *space)
{
	return space->memory->backend;
}

/* The space that has the bytes. */
static struct dm_space *unfiltered(struct dm_space *space)
{
	return space->lower ?: space;
}

static int check_range(struct dm_range range, struct dm_error *error)
{
	if (range.offset > DM_SIZE_MAX || range.length > DM_SIZE_MAX - range.offset)
		return dm_fail(error, EFBIG, "the range runs past the largest file size");
	return 0;
}

static int explain_full(struct dm_space *space, struct dm_range range, int result,
			struct dm_error *error)
{
	if (result != -ENOSPC || !error || backend_of(space)->explains_full)
		return result;
	return dm_memory_fail_full(space->memory, range.length, error);
}

int dm_space_create(struct dm_memory *memory, struct dm_space **space, struct dm_error *error)
{
	int result = memory->backend->create(memory, space, error);

	if (!result)
		(*space)->memory = memory;
	return result;
}

void dm_space_destroy(struct dm_space *space)
{
	if (space)
		backend_of(space)->destroy(space);
}

int dm_space_resize(struct dm_space *space, uint64_t size, struct dm_error *error)
{
	return check_range(dm_span(0, size), error)
		       ?: backend_of(space)->resize(space, size, error);
}

int dm_space_populate(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	int result = check_range(range, error);

	if (result || !range.length)
		return result;
	if (range.length > space->memory->capacity && !backend_of(space)->explains_full)
		return fail_capacity(space->memory, range.length, error);
	return explain_full(space, range, backend_of(space)->populate(space, range, error), error);
}

int dm_space_release(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	dm_assert_may_wait();
	range = dm_clip(range, DM_SIZE_MAX);
	return range.length ? backend_of(space)->release(space, range, error) : 0;
}

int dm_space_read(struct dm_space *space, struct dm_range range, void *data, struct dm_error *error)
{
	int result = check_range(range, error);

	if (result || !range.length)
		return result;
	dm_assert_may_wait();
	space = unfiltered(space);
	return backend_of(space)->read(space, range, data, error);
}

int dm_space_write(struct dm_space *space, struct dm_range range, const void *data,
		   struct dm_error *error)
{
	int result = check_range(range, error);

	if (result || !range.length)
		return result;
	dm_assert_may_wait();
	result = backend_of(space)->write(space, range, data, error);
	return explain_full(space, range, result, error);
}

static int fill_through_host(struct dm_space *space, struct dm_range range, dm_filler *fill,
			     void *context, struct dm_error *error)
{
	DM_AUTO_STAGING void *staging = dm_staging_take();
	int result = 0;

	if (!staging)
		return -ENOMEM;
	DM_FOR_PIECES(piece, range, DM_STAGING_SIZE) {
		result = fill(context, piece, staging, error)
				 ?: dm_space_write(space, piece, staging, error);
		if (result)
			break;
	}
	return result;
}

int dm_space_fill(struct dm_space *space, struct dm_range range, dm_filler *fill, void *context,
		  struct dm_error *error)
{
	const struct dm_backend *backend = backend_of(space);
	void *memory = dm_space_map(space, range);
	int result = 0;

	if (memory)
		return fill(context, range, memory, error);
	DM_FOR_PIECES(piece, range, DM_FILL_SIZE) {
		void *staging = backend->take_staging ? backend->take_staging(space->memory) : NULL;

		if (staging) {
			result = fill(context, piece, staging, error)
					 ?: dm_space_write(space, piece, staging, error);
			backend->return_staging(space->memory, staging);
		} else {
			result = fill_through_host(space, piece, fill, context, error);
		}
		if (result)
			break;
	}
	return result;
}

uint64_t dm_space_allocated(struct dm_space *space)
{
	return backend_of(space)->allocated(space);
}

uint64_t dm_space_seek(struct dm_space *space, uint64_t offset, bool hole)
{
	space = unfiltered(space);
	if (!backend_of(space)->seek)
		return hole ? DM_SIZE_MAX : offset;
	return backend_of(space)->seek(space, offset, hole);
}

void *dm_space_map(struct dm_space *space, struct dm_range range)
{
	space = unfiltered(space);
	if (!backend_of(space)->map || !range.length)
		return NULL;
	return backend_of(space)->map(space, range);
}

void *dm_space_map_to_overwrite(struct dm_space *space, struct dm_range range)
{
	if (!backend_of(space)->map_to_overwrite || !range.length)
		return NULL;
	return backend_of(space)->map_to_overwrite(space, range);
}

bool dm_space_lend(struct dm_space *space, struct dm_range range, dm_sink *sink, void *context)
{
	const void *memory = dm_space_map(space, range);

	if (memory)
		sink(context, memory, range.length);
	return memory ||
	       (backend_of(space)->lend && backend_of(space)->lend(space, range, sink, context));
}

int dm_space_descriptor(struct dm_space *space, struct dm_error *error)
{
	if (!backend_of(space)->descriptor)
		return dm_fail(error, EOPNOTSUPP, "the host cannot map this device's memory");
	return backend_of(space)->descriptor(space, error);
}

int dm_space_stat(struct dm_space *space, struct stat *status)
{
	return backend_of(space)->stat ? backend_of(space)->stat(space, status) : -EOPNOTSUPP;
}

void dm_space_idle(struct dm_space *space)
{
	for (; space; space = space->lower)
		if (backend_of(space)->idle)
			backend_of(space)->idle(space);
}

bool dm_space_settle(struct dm_space *space)
{
	space = unfiltered(space);
	return backend_of(space)->settle && backend_of(space)->settle(space);
}

void dm_space_mlock(struct dm_space *space, const struct dm_ranges *ranges)
{
	dm_assert_may_wait();
	space = unfiltered(space);
	if (backend_of(space)->mlock)
		backend_of(space)->mlock(space, ranges);
}

int dm_space_export(struct dm_space *space, struct dm_part *part, bool writable,
		    struct dm_export *export, struct dm_error *error)
{
	int result;

	*export = (struct dm_export){ 0 };
	if (!space->memory->exports)
		return dm_fail(error, EOPNOTSUPP, "the memory of a %s device cannot be attached",
			       backend_of(space)->type);
	result = backend_of(space)->export(space, part, writable, export, error);
	if (result)
		dm_export_close(export);
	if (result == -ENOSPC && dm_memory_explain_driver_full(space->memory, error))
		return dm_error_prefix(error, result, "the device is too full to attach this file");
	if (result == -ENOSPC)
		return dm_fail(error, ENOSPC, "the device is too full to attach this file");
	return result;
}

void dm_space_unexport(struct dm_space *space, struct dm_part *part)
{
	space = unfiltered(space);
	if (backend_of(space)->unexport)
		backend_of(space)->unexport(space, part);
}

void dm_space_preview(struct dm_space *space, const void *head, size_t length)
{
	space = unfiltered(space);
	if (backend_of(space)->preview)
		backend_of(space)->preview(space, head, length);
}

int dm_export_add(struct dm_export *export, int fd, struct dm_range place)
{
	struct dm_export_piece *pieces =
		reallocarray(export->pieces, export->count + 1, sizeof(*pieces));

	if (!pieces) {
		close(fd);
		return -ENOMEM;
	}
	pieces[export->count++] = (struct dm_export_piece){ fd, place.offset, place.length };
	export->length = dm_max(export->length, dm_end(place));
	export->pieces = pieces;
	return 0;
}

void dm_export_close(struct dm_export *export)
{
	for (size_t i = 0; i < export->count; i++)
		close(export->pieces[i].fd);
	free(export->pieces);
	*export = (struct dm_export){ 0 };
}

bool dm_space_is_shared(struct dm_space *space)
{
	int fd = dm_space_descriptor(space, NULL);

	/* A write lease is granted only to a file's sole open, and a mapping keeps its open. */
	if (fcntl(fd, F_SETLEASE, F_WRLCK))
		return true;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return false;
}
