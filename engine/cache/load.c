/* Bringing pages in from the source: on demand, by command, and ahead of a sequential reader. */
#include "page.h"

#include <dm/safetensors.h>

/* A longer header is left for the first attach to read. */
#define LONGEST_PREVIEW DM_MIB
#define MOST_READ_AHEAD (32 * DM_MIB)
#define MOST_READ_AHEAD_TASKS 16
/* The kernel's own readahead arrives slightly out of order. */
#define SEQUENTIAL_SLACK (2 * DM_MIB)

static int read_source(void *context, struct dm_range range, void *data, struct dm_error *error)
{
	struct dm_source *source = context;

	return DM_SOURCE_CALL(source, read, range, data, error);
}

/* What the source has of a page. The rest is zeros, as new memory is. */
static struct dm_range source_part(const struct dm_page *page)
{
	DM_LOCK(page->cached->lock);
	return dm_clip(dm_page_range(page), dm_min(page->cached->source->size, page->cached->size));
}

/* Lets the back end see how the file begins before it places the first page. A failure costs only
 * time at the first attach. */
static void preview(struct dm_cached_file *cached)
{
	const struct dm_memory *memory = cached->cache->memory;
	char start[DM_SAFETENSORS_START + 1];
	DM_AUTO_FREE char *head = NULL;
	struct dm_source *source = cached->source;
	uint64_t size, length;

	if (!memory->exports || !memory->backend->preview || dm_memory_has_failed(memory))
		return;
	size = DM_LOCKED(cached->lock, cached->resident_pages ? 0 : source->size);
	if (size < sizeof(start) || DM_SOURCE_CALL(source, peek, dm_span(0, sizeof(start)), start))
		return;
	length = dm_end(dm_safetensors_header(start, sizeof(start)));
	head = length && length <= dm_min(size, LONGEST_PREVIEW) ? malloc(length) : NULL;
	if (head && !DM_SOURCE_CALL(source, peek, dm_span(0, length), head))
		dm_space_preview(cached->space, head, length);
	else
		dm_space_preview(cached->space, start, sizeof(start));
}

int dm_page_fill(struct dm_page *page, struct dm_reclaim reclaim, struct dm_range write,
		 const void *data, struct dm_error *error)
{
	struct dm_cached_file *cached = page->cached;
	struct dm_range there = source_part(page);
	struct dm_range needed = dm_clip(dm_page_range(page), dm_max(cached->size, dm_end(write)));
	bool optional = !(reclaim.flags & DM_EVICT_WAIT);
	int result;

	/* The page of a held file must be there, and has its memory already. Nothing can be written
	 * through to a stale source. */
	if (optional && cached->cache->claims && !(write.length && cached->source->stale) &&
	    !DM_LOCKED(cached->lock, cached->held.any))
		return -ENOSPC;
	cached->cache->optional_loads += optional;
	reclaim.page = page;
	preview(cached);
	result = dm_reclaim_populate(reclaim, cached->space, needed, error);
	if (!result && dm_overlap(write, there).length < there.length)
		result = dm_space_fill(cached->space, there, read_source, cached->source, error);
	if (!result)
		result = dm_space_write(cached->space, write, data, error);
	if (result)
		dm_space_release(cached->space, dm_page_range(page), NULL);
	DM_LOCK(cached->lock);
	if (!result)
		dm_page_set_resident(page);
	cached->cache->optional_loads -= optional;
	return result;
}

struct load {
	struct dm_cached_file *cached;
	struct dm_range range;
	struct dm_job *job;
	bool ahead;         /* nobody asked: gives up easily */
	unsigned evictions; /* of the file, when it began */
};

static int load_page(const struct load *load, struct dm_range piece, struct dm_error *error)
{
	struct dm_cached_file *cached = load->cached;
	struct dm_reclaim reclaim = DM_RECLAIM(
		cached->cache, load->ahead ? DM_RECLAIM_NOWAIT : DM_RECLAIM_ALL, load->job);
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(cached, piece.offset, &page, error);

	if (result)
		return result;
	if (!load->ahead) {
		DM_LOCK(cached->lock);
		page->favoured = true;
		dm_page_repay(page);
		dm_page_reconsider(page);
	}
	if (!page->resident)
		return dm_page_fill(page, reclaim, dm_span(0, 0), NULL, error);
	/* A resident page lacks memory where the file has grown or been punched since. */
	return load->ahead ? 0 : dm_reclaim_populate(reclaim, cached->space, piece, error);
}

static int load_part(const struct load *load, struct dm_range page, struct dm_error *error)
{
	struct dm_cached_file *cached = load->cached;
	int result;

	DM_LOCK_SHARED(cached->io_lock);
	if (load->ahead && load->evictions != cached->evictions)
		return -ECANCELED;
	page = dm_clip(page, cached->size);
	result = page.length ? load_page(load, page, error) : 0;
	if (!result)
		dm_job_advance(load->job, page.length);
	return result;
}

static int load_one(uint64_t index, void *context, struct dm_error *error)
{
	const struct load *load = context;
	struct dm_cached_file *cached = load->cached;
	struct dm_load_throttle *throttle = &cached->cache->throttle;
	struct dm_range page = { load->range.offset + index * cached->cache->page_size,
				 cached->cache->page_size };
	int result = dm_job_check(load->job, error);
	uint64_t began_us;

	if (result)
		return result;
	if (!load->job || DM_LOCKED(cached->lock, dm_page_at(cached, page.offset)))
		return load_part(load, page, error);
	began_us = dm_throttle_begin_bulk(throttle);
	result = dm_job_check(load->job, error) ?: load_part(load, page, error);
	dm_throttle_end_bulk(throttle, began_us, dm_clip(page, cached->size).length);
	return result;
}

static int run(struct load *load, struct dm_error *error)
{
	uint64_t page_size = load->cached->cache->page_size;

	load->range = dm_widen(dm_clip(load->range, load->cached->size), page_size);
	return dm_parallel((struct dm_loop){ .count = load->range.length / page_size,
					     .width = DM_LOADS_IN_FLIGHT,
					     .run = load_one,
					     .context = load },
			   error);
}

int dm_cached_load(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		   struct dm_error *error)
{
	struct load load = { .cached = cached, .range = range, .job = job };

	return run(&load, error);
}

static _Atomic uint64_t read_ahead_tasks;

static void end_read_ahead(struct load *load)
{
	read_ahead_tasks--;
	load->cached->owner->unuse(load->cached);
	free(load);
}

/* A failure is left for the reader to meet. */
static void read_ahead(void *argument)
{
	struct load *load = argument;
	struct dm_load_throttle *throttle = &load->cached->cache->throttle;

	dm_throttle_begin_demand(throttle);
	run(load, NULL);
	dm_throttle_end_demand(throttle);
	end_read_ahead(load);
}

/* Follows the reader, and returns what to load ahead of it now. */
static struct dm_range plan(struct dm_cached_file *cached, struct dm_readahead *reader,
			    struct dm_range range)
{
	uint64_t page_size = cached->cache->page_size;
	/* More than half of probation, and pages would be evicted before they were read. */
	uint64_t most = dm_min(MOST_READ_AHEAD, cached->cache->memory->capacity / 10);
	bool sequential;
	uint64_t window;
	uint64_t start;
	uint64_t end;

	DM_LOCK(cached->lock);
	sequential = reader->next && range.offset <= reader->next + SEQUENTIAL_SLACK / 2 &&
		     range.offset + SEQUENTIAL_SLACK >= reader->next;
	reader->streak = sequential ? reader->streak + range.length : range.length;
	reader->next = dm_end(range);
	if (!sequential)
		reader->ahead = 0;
	if (!sequential || reader->streak < page_size / 2)
		return dm_span(0, 0);
	window = dm_max(page_size, dm_min(2 * reader->streak, most));
	start = dm_max(reader->ahead, dm_round_up(reader->next, page_size));
	end = dm_min(dm_round_down(reader->next + window, page_size) + page_size, cached->size);
	if (page_size > 2 * most || start > reader->next + dm_max(window / 2, page_size))
		return dm_span(0, 0);
	reader->ahead = dm_round_up(end, page_size);
	while (start < end && dm_page_at(cached, start))
		start += page_size;
	return dm_span(start, end);
}

void dm_cached_advise(struct dm_cached_file *cached, struct dm_readahead *reader,
		      struct dm_range range)
{
	struct dm_range wanted = plan(cached, reader, range);
	struct load *load = wanted.length ? malloc(sizeof(*load)) : NULL;

	if (!load || !dm_add_within(&read_ahead_tasks, 1, MOST_READ_AHEAD_TASKS)) {
		free(load);
		return;
	}
	*load = (struct load){
		.cached = cached, .range = wanted, .ahead = true, .evictions = cached->evictions
	};
	cached->owner->get(cached);
	cached->owner->use(cached);
	if (dm_task_start(read_ahead, load))
		end_read_ahead(load);
}
