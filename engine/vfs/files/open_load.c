/* load=open. The load runs on a task of its own, so that its opener can leave a stalled store. */
#include <dm/access.h>
#include <dm/cached_buffer.h>

#define POLL_MS 10

struct dm_open_load {
	struct dm_file *file; /* in use, with a reference to its node */
	struct dm_job job;
	struct dm_interrupt evicted;
	unsigned evictions; /* of the file, when it began */
	struct dm_reservation reservation;
	uint64_t charged;

	/* Under the node's lock. */
	pthread_cond_t finished;
	bool done;
	unsigned references;
};

static unsigned evictions_of(struct dm_file *file)
{
	return dm_buffer_cache(file)->cached.evictions;
}

static bool was_evicted(struct dm_interrupt *interrupt)
{
	struct dm_open_load *load = DM_CONTAINER(interrupt, struct dm_open_load, evicted);

	return evictions_of(load->file) != load->evictions;
}

/* Unless it would not fit beside the pins, the holds and the other loads. */
static bool reserve(struct dm_open_load *load)
{
	struct dm_file *file = load->file;
	struct dm_device *device = dm_file_device(file);
	uint64_t fixed = device->pins.pinned + dm_holds_unpinned_bytes(device);
	uint64_t room = dm_span(fixed, device->memory->capacity).length;
	uint64_t bytes;

	DM_LOCK(&file->node->lock);
	bytes = dm_reservation_kinds(file) & DM_RESERVE_FOR_OPEN ? 0
								 : file->size - file->pins.total;
	if (!dm_add_within(&device->loading_for_opens, bytes, room))
		return false;
	load->charged = bytes;
	load->reservation = (struct dm_reservation){ .file = file,
						     .range = DM_WHOLE,
						     .kind = DM_RESERVE_FOR_OPEN };
	return !dm_reservation_begin(&load->reservation, NULL);
}

static void put(struct dm_open_load *load)
{
	DM_AUTO_FREE struct dm_open_load *last = NULL;
	DM_AUTO_NODE struct dm_node *node = NULL;
	DM_AUTO_USE struct dm_file *file = NULL;

	DM_LOCK(&load->file->node->lock);
	if (--load->references)
		return;
	last = load;
	file = load->file;
	node = file->node;
	dm_reservation_end(&load->reservation);
	dm_file_device(file)->loading_for_opens -= load->charged;
}

/* A failure is left for the reader to meet. */
static void run(void *argument)
{
	struct dm_open_load *load = argument;
	struct dm_file *file = load->file;

	while (DM_LOCKED(&dm_file_device(file)->pins.lock, file->being_pinned) &&
	       !load->job.cancelled)
		dm_sleep_ms(POLL_MS);
	dm_holds_reap(dm_file_device(file));
	load->evictions = evictions_of(file);
	if (dm_access_lacks_only_pages(file) && reserve(load))
		file->ops->load(file, DM_WHOLE, &load->job, NULL);
	pthread_mutex_lock(&file->node->lock);
	load->done = true;
	pthread_cond_signal(&load->finished);
	pthread_mutex_unlock(&file->node->lock);
	put(load);
}

struct dm_open_load *dm_open_load_begin(struct dm_file *file)
{
	struct dm_open_load *load = malloc(sizeof(*load));

	if (!load || dm_buffer_make_cache(file) || !dm_file_use(file)) {
		free(load);
		return NULL;
	}
	dm_node_get(file->node);
	*load = (struct dm_open_load){ .file = file,
				       .job.interrupt = &load->evicted,
				       .evicted.wanted = was_evicted,
				       .finished = PTHREAD_COND_INITIALIZER,
				       .references = 2 };
	if (dm_task_start(run, load)) {
		load->done = true;
		put(load);
	}
	return load;
}

bool dm_open_load_wait(struct dm_open_load *load)
{
	DM_LOCK(&load->file->node->lock);
	if (!load->done)
		dm_wait_ms(&load->finished, &load->file->node->lock, POLL_MS);
	return load->done;
}

void dm_open_load_end(struct dm_open_load **load)
{
	if (!*load)
		return;
	(*load)->job.cancelled = true;
	put(DM_TAKE(*load));
}
