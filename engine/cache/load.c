/* Bringing pages in from the store: on demand, by command, and ahead of a sequential reader. */
#include "paging.h"

#include <dm/io.h>
#include <dm/safetensors.h>

/* A longer header is left for the first attach to read. */
#define LONGEST_PREVIEW DM_MIB
#define MOST_READ_AHEAD (32 * DM_MIB)
#define MOST_READ_AHEAD_TASKS 16
/* The kernel's own read-ahead arrives slightly out of order. */
#define SEQUENTIAL_SLACK (2 * DM_MIB)

static int read_store(void *stored, struct dm_range range, void *data, struct dm_error *error)
{
	return dm_stored_read(stored, range, data, error);
}

/* What the store has of a page. The rest is zeros, as new memory is. */
static struct dm_range stored_part(const struct dm_page *page)
{
	DM_LOCK(dm_paged_lock(page->paged));
	return dm_clip(dm_page_range(page),
		       dm_min(page->paged->stored.source.size, page->paged->file.size));
}

/* Lets the back end see how the file begins before it places the first page. A failure costs only
 * time at the first attach. */
static void preview(struct dm_paged *paged)
{
	const struct dm_memory *memory = dm_paged_device(paged)->memory;
	char start[DM_SAFETENSORS_START + 1];
	DM_AUTO_FREE char *head = NULL;
	uint64_t size, length;
	int fd;

	if (!memory->exports || !memory->backend->preview || dm_memory_has_failed(memory))
		return;
	pthread_mutex_lock(dm_paged_lock(paged));
	size = paged->resident_pages ? 0 : paged->stored.source.size;
	pthread_mutex_unlock(dm_paged_lock(paged));
	fd = size >= sizeof(start) ? dm_stored_fd(&paged->stored, DM_FD_READ) : -1;
	if (fd < 0 || dm_read_at(fd, dm_span(0, sizeof(start)), start))
		return;
	length = dm_end(dm_safetensors_header(start, sizeof(start)));
	head = length && length <= dm_min(size, LONGEST_PREVIEW) ? malloc(length) : NULL;
	if (head && !dm_read_at(fd, dm_span(0, length), head))
		dm_space_preview(paged->space, head, length);
	else
		dm_space_preview(paged->space, start, sizeof(start));
}

int dm_page_fill(struct dm_page *page, struct dm_reclaim reclaim, struct dm_range write,
		 const void *data, struct dm_error *error)
{
	struct dm_paged *paged = page->paged;
	struct dm_range there = stored_part(page);
	struct dm_range needed =
		dm_clip(dm_page_range(page), dm_max(paged->file.size, dm_end(write)));
	int result;

	preview(paged);
	result = dm_reclaim_populate(reclaim, paged->space, needed, error);
	if (!result && dm_overlap(write, there).length < there.length)
		result = dm_space_fill(paged->space, there, read_store, &paged->stored, error);
	if (!result)
		result = dm_space_write(paged->space, write, data, error);
	if (result) {
		dm_space_release(paged->space, dm_page_range(page), NULL);
		return result;
	}
	DM_LOCK(dm_paged_lock(paged));
	page->resident = true;
	paged->resident_pages++;
	dm_page_reconsider(page);
	pthread_cond_broadcast(&paged->changed);
	return 0;
}

struct load {
	struct dm_paged *paged;
	struct dm_range range;
	struct dm_job *job;
	bool ahead;         /* nobody asked: gives up easily */
	unsigned evictions; /* of the file, when it began */
};

static int load_page(const struct load *load, struct dm_range piece, struct dm_error *error)
{
	struct dm_paged *paged = load->paged;
	struct dm_reclaim reclaim =
		DM_RECLAIM(dm_paged_device(paged), load->ahead ? DM_RECLAIM_NOWAIT : DM_RECLAIM_ALL,
			   load->job);
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(paged, piece.offset / dm_page_size(paged), &page, error);

	if (result)
		return result;
	if (!load->ahead) {
		DM_LOCK(dm_paged_lock(paged));
		page->favoured = true;
		dm_page_reconsider(page);
	}
	if (!page->resident)
		return dm_page_fill(page, reclaim, dm_span(0, 0), NULL, error);
	/* A resident page lacks memory where the file has grown or been punched since. */
	return load->ahead ? 0 : dm_reclaim_populate(reclaim, paged->space, piece, error);
}

static bool is_resident_or_claimed(struct dm_paged *paged, uint64_t offset)
{
	DM_LOCK(dm_paged_lock(paged));
	return dm_page_find(paged, offset / dm_page_size(paged));
}

static int load_part(const struct load *load, struct dm_range page, struct dm_error *error)
{
	struct dm_paged *paged = load->paged;
	int result;

	DM_LOCK_SHARED(&paged->file.io_lock);
	if (load->ahead && load->evictions != paged->evictions)
		return -ECANCELED;
	page = dm_clip(page, paged->file.size);
	result = page.length ? load_page(load, page, error) : 0;
	if (!result)
		dm_job_advance(load->job, page.length);
	return result;
}

static int load_one(uint64_t index, void *context, struct dm_error *error)
{
	const struct load *load = context;
	struct dm_paged *paged = load->paged;
	struct dm_load_throttle *throttle = &dm_paged_device(paged)->cache.throttle;
	struct dm_range page = { load->range.offset + index * dm_page_size(paged),
				 dm_page_size(paged) };
	int result = dm_job_check(load->job, error);
	uint64_t began_us;

	if (result)
		return result;
	if (!load->job || is_resident_or_claimed(paged, page.offset))
		return load_part(load, page, error);
	began_us = dm_throttle_begin_bulk(throttle);
	result = dm_job_check(load->job, error) ?: load_part(load, page, error);
	dm_throttle_end_bulk(throttle, began_us, dm_clip(page, paged->file.size).length);
	return result;
}

static int run(struct load *load, struct dm_error *error)
{
	uint64_t page_size = dm_page_size(load->paged);

	load->range = dm_widen(dm_clip(load->range, load->paged->file.size), page_size);
	return dm_parallel((struct dm_loop){ .count = load->range.length / page_size,
					     .width = DM_LOADS_IN_FLIGHT,
					     .run = load_one,
					     .context = load },
			   error);
}

int dm_paged_load(struct dm_file *file, struct dm_range range, struct dm_job *job,
		  struct dm_error *error)
{
	struct load load = { .paged = dm_paged_from(file), .range = range, .job = job };

	return run(&load, error);
}

static _Atomic uint64_t read_ahead_tasks;

static void end_read_ahead(struct load *ended)
{
	DM_AUTO_FREE struct load *load = ended;
	DM_AUTO_NODE struct dm_node *node = load->paged->file.node;
	DM_AUTO_USE struct dm_file *file = &load->paged->file;

	read_ahead_tasks--;
}

/* A failure is left for the reader to meet. */
static void read_ahead(void *argument)
{
	struct load *load = argument;
	struct dm_load_throttle *throttle = &dm_paged_device(load->paged)->cache.throttle;

	dm_throttle_begin_demand(throttle);
	run(load, NULL);
	dm_throttle_end_demand(throttle);
	end_read_ahead(load);
}

/* Follows the reader, and returns what to load ahead of it now. */
static struct dm_range plan(struct dm_handle *handle, struct dm_range range)
{
	struct dm_paged *paged = dm_paged_from(handle->file);
	uint64_t page_size = dm_page_size(paged);
	/* More than half of probation, and pages would be evicted before they were read. */
	uint64_t most = dm_min(MOST_READ_AHEAD, dm_paged_device(paged)->memory->capacity / 10);
	bool sequential;
	uint64_t window;
	uint64_t start;
	uint64_t end;

	DM_LOCK(dm_paged_lock(paged));
	sequential = handle->next && range.offset <= handle->next + SEQUENTIAL_SLACK / 2 &&
		     range.offset + SEQUENTIAL_SLACK >= handle->next;
	handle->streak = sequential ? handle->streak + range.length : range.length;
	handle->next = dm_end(range);
	if (!sequential)
		handle->ahead = 0;
	if (!sequential || handle->streak < page_size / 2)
		return dm_span(0, 0);
	window = dm_max(page_size, dm_min(2 * handle->streak, most));
	start = dm_max(handle->ahead, dm_round_up(handle->next, page_size));
	end = dm_min(dm_round_down(handle->next + window, page_size) + page_size, paged->file.size);
	if (page_size > 2 * most || start > handle->next + dm_max(window / 2, page_size))
		return dm_span(0, 0);
	handle->ahead = dm_round_up(end, page_size);
	while (start < end && dm_page_find(paged, start / page_size))
		start += page_size;
	return dm_span(start, end);
}

void dm_paged_advise(struct dm_handle *handle, struct dm_range range)
{
	struct dm_paged *paged = dm_paged_from(handle->file);
	struct dm_range wanted = plan(handle, range);
	struct load *load = wanted.length ? malloc(sizeof(*load)) : NULL;

	if (!load || !dm_add_within(&read_ahead_tasks, 1, MOST_READ_AHEAD_TASKS)) {
		free(load);
		return;
	}
	*load = (struct load){
		.paged = paged, .range = wanted, .ahead = true, .evictions = paged->evictions
	};
	dm_node_get(dm_file_use(handle->file)->node);
	if (dm_task_start(read_ahead, load))
		end_read_ahead(load);
}
