#include "paging.h"

#include <dm/hash.h>
#include <dm/rights.h>

/* Probation gives up pages first, for as long as it has more than this share of the queues. */
#define PROBATION_SHARE 5
#define MOST_CREDIT 3
#define SLICES 64
/* The pieces of one pass come within this many of the device's hits of each other. */
#define PASS_GAP 64
#define FEWEST_GHOSTS 4096
#define MOST_GHOSTS 262144
/* A victim's dirty neighbours go with it, so that one sync pays for many evictions. */
#define WRITE_BACK_SPAN (32 * DM_MIB)
#define IMPATIENT_TRIES 256
/* Others may take the room that one has made, which on a small device is all of it. */
#define SPARE_EVICTIONS 256
#define MOST_FAILED_WRITES 2
#define PATIENT_PAUSES 20
/* Not for ever: the user of a page may be the caller. */
#define PAUSES_FOR_USERS 3000
/* What trimming leaves to readers, so that no page is evicted between its load and its read. */
#define WORKING_SET (256 * DM_MIB)
#define WORKING_PAGES 4
#define WORKING_SHARE 2

enum verdict {
	EVICTED,
	DIRTY,
	IN_USE,
	BUSY, /* being written back */
	KEPT
};

/* One caller's search for a page to evict. */
struct hunt {
	struct dm_device *device;
	bool patient, clean_only;
	bool saw_busy, saw_use;
	unsigned failed_writes;
	struct dm_error failure;
};

int dm_cache_init(struct dm_cache *cache, uint64_t pages)
{
	pthread_mutex_init(&cache->lock, NULL);
	dm_gate_init(&cache->gate);
	cache->ceiling = UINT64_MAX;
	for (size_t i = 0; i < DM_QUEUES; i++)
		TAILQ_INIT(&cache->queues[i]);
	cache->ghost_count = dm_min(dm_max(4 * pages, FEWEST_GHOSTS), MOST_GHOSTS);
	cache->ghosts = calloc(cache->ghost_count, sizeof(*cache->ghosts));
	return cache->ghosts ? 0 : -ENOMEM;
}

void dm_cache_free(struct dm_cache *cache)
{
	free(cache->ghosts);
}

static uint64_t key_of(const struct dm_page *page)
{
	const uint64_t words[] = { page->paged->file.node->id, page->index };

	return XXH3_64bits(words, sizeof(words));
}

/* Holds the cache's lock, as do the next two. */
static void move(struct dm_cache *cache, struct dm_page *page, enum dm_queue queue, uint64_t weight)
{
	if (page->queue) {
		TAILQ_REMOVE(&cache->queues[page->queue], page, link);
		cache->bytes[page->queue] -= page->weight;
		cache->count--;
	}
	page->queue = (uint8_t)queue;
	page->weight = (uint32_t)weight;
	if (queue) {
		TAILQ_INSERT_TAIL(&cache->queues[queue], page, link);
		cache->bytes[queue] += weight;
		cache->count++;
	}
}

/* Whether the page was evicted so lately that the main queue would still have had it. */
static bool came_back_soon(struct dm_device *device, const struct dm_page *page)
{
	struct dm_cache *cache = &device->cache;
	uint64_t key = key_of(page);
	const struct dm_ghost *ghost = &cache->ghosts[key % cache->ghost_count];

	return ghost->key == key &&
	       cache->evicted_bytes - ghost->evicted_before <=
		       device->memory->capacity / PROBATION_SHARE * (PROBATION_SHARE - 1);
}

/* Returns the next page to try, and sends it to the back in case it cannot go. */
static struct dm_page *choose(struct dm_cache *cache, bool main_first)
{
	for (uint64_t chances = MOST_CREDIT * cache->count; cache->count;) {
		uint64_t probation = cache->bytes[DM_PROBATION];
		bool from_main = main_first ||
				 probation * PROBATION_SHARE < probation + cache->bytes[DM_MAIN];
		struct dm_page *page =
			TAILQ_FIRST(&cache->queues[from_main ? DM_MAIN : DM_PROBATION])
				?: TAILQ_FIRST(&cache->queues[from_main ? DM_PROBATION : DM_MAIN]);
		bool spared = page->credit && chances--;

		page->credit -= spared;
		move(cache, page, spared ? DM_MAIN : page->queue, page->weight);
		if (!spared)
			return page;
	}
	return NULL;
}

void dm_cache_place(struct dm_device *device, struct dm_page *page, bool evictable)
{
	struct dm_cache *cache = &device->cache;
	uint64_t length = dm_clip(dm_page_range(page), page->paged->file.size).length;
	uint64_t weight = dm_max(length, 4 * DM_KIB);
	enum dm_queue queue = DM_NO_QUEUE;

	DM_LOCK(&cache->lock);
	page->favoured |= page->queue == DM_MAIN;
	if (evictable)
		queue = page->favoured || (!page->queue && came_back_soon(device, page))
				? DM_MAIN
				: DM_PROBATION;
	if (queue != page->queue || weight != page->weight)
		move(cache, page, queue, weight);
}

/* One pass reads a page in many pieces, and not always in order. So the page counts as used again
 * only when a piece crosses the start of a slice that an earlier one crossed, or does not continue
 * the last and either comes much later or crosses none. That begins a new pass. A small piece
 * that lies near the last, and does not repeat it, has only been overtaken: a lent read is noted
 * after its reply. */
void dm_cache_note_use(struct dm_page *page, struct dm_range range)
{
	struct dm_range whole = dm_page_range(page);
	uint64_t slice = whole.length / SLICES;
	uint64_t start = range.offset - whole.offset;
	uint64_t first = dm_div_up(start, slice);
	uint64_t count = dm_div_up(start + range.length, slice) - first;
	uint64_t slices = count ? UINT64_MAX >> (SLICES - count) << first : 0;
	uint32_t now = (uint32_t)dm_paged_device(page->paged)->stats.hits;
	bool jumps = page->last_end && start != page->last_end;
	bool is_near = start + range.length != page->last_end &&
		       dm_max(start, page->last_end) - dm_min(start, page->last_end) <= slice;

	if (slices & page->slices_seen ||
	    (jumps && ((!slices && !is_near) || now - page->last_use > PASS_GAP))) {
		page->credit += page->credit < MOST_CREDIT;
		page->slices_seen = 0;
	}
	page->last_use = now;
	page->slices_seen |= slices;
	page->last_end = (uint32_t)(start + range.length);
}

static void remember(struct dm_cache *cache, const struct dm_page *page)
{
	uint64_t key = key_of(page);

	DM_LOCK(&cache->lock);
	cache->evicted_bytes += page->weight;
	if (page->queue == DM_PROBATION)
		cache->ghosts[key % cache->ghost_count] =
			(struct dm_ghost){ key, cache->evicted_bytes };
}

static enum verdict evict_if_clean(struct hunt *hunt, struct dm_paged *paged, uint64_t index)
{
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	page = dm_page_find(paged, index);
	/* Someone else has made the room. */
	if (!page)
		return EVICTED;
	if (!dm_page_is_loose(page))
		return KEPT;
	if (page->users)
		return IN_USE;
	if (page->unsaved)
		return DIRTY;
	remember(&hunt->device->cache, page);
	if (dm_page_drop(page, &hunt->failure))
		return KEPT;
	hunt->device->stats.evictions++;
	return EVICTED;
}

static enum verdict write_and_evict(struct hunt *hunt, struct dm_paged *paged, uint64_t index)
{
	struct dm_range span = { index * dm_page_size(paged),
				 dm_max(WRITE_BACK_SPAN, dm_page_size(paged)) };
	DM_AUTO_TURN struct dm_paged *turn = dm_paged_take_turn(paged, false);
	enum verdict verdict;
	int result;

	if (!turn)
		return BUSY;
	hunt->device->keeper.hurry = true;
	result = dm_paged_write_back(paged, span, NULL, &hunt->failure);
	if (result) {
		hunt->failed_writes++;
		dm_node_error(paged->file.node, result, &hunt->failure);
	}
	verdict = evict_if_clean(hunt, paged, index);
	hunt->device->stats.dirty_evictions += verdict == EVICTED;
	return verdict == DIRTY && !result ? BUSY : verdict;
}

static enum verdict try_one(struct hunt *hunt, bool main_first)
{
	struct dm_cache *cache = &hunt->device->cache;
	DM_AUTO_NODE struct dm_node *node = NULL;
	DM_AUTO_USE struct dm_file *file = NULL;
	struct dm_page *page;
	enum verdict verdict;
	uint64_t index = 0;

	/* A file with a page in a queue is anchored, so its node is alive. */
	pthread_mutex_lock(&cache->lock);
	page = choose(cache, main_first);
	if (page) {
		node = dm_node_get(page->paged->file.node);
		index = page->index;
	}
	pthread_mutex_unlock(&cache->lock);
	file = node ? dm_file_use(node->file) : NULL;
	if (!file)
		return node ? BUSY : KEPT;
	verdict = evict_if_clean(hunt, dm_paged_from(file), index);
	if (verdict == DIRTY && !hunt->clean_only && hunt->failed_writes < MOST_FAILED_WRITES)
		verdict = write_and_evict(hunt, dm_paged_from(file), index);
	return verdict;
}

static uint64_t queued_pages(struct dm_cache *cache)
{
	DM_LOCK(&cache->lock);
	return cache->count;
}

/* Tries the queues in their order; then the main one, in case probation is stuck. */
static bool sweep(struct hunt *hunt)
{
	uint64_t tries = queued_pages(&hunt->device->cache);

	if (!hunt->patient)
		tries = dm_min(tries, IMPATIENT_TRIES);
	hunt->saw_use = false;
	hunt->saw_busy = hunt->device->cache.rescans;
	for (uint64_t i = 0; i < 2 * tries; i++) {
		enum verdict verdict = try_one(hunt, i >= tries);

		if (verdict == EVICTED)
			return true;
		hunt->saw_busy |= verdict == BUSY;
		hunt->saw_use |= verdict == IN_USE;
	}
	return false;
}

static bool has_mirrors(struct dm_device *device)
{
	DM_LOCK(&device->region_index.lock);
	return !TAILQ_EMPTY(&device->region_index.resident);
}

int dm_cache_evict(struct dm_device *device, bool patient, struct dm_error *error)
{
	struct hunt hunt;

	hunt.device = device;
	hunt.patient = patient;
	hunt.clean_only = false;
	hunt.failed_writes = 0;
	hunt.failure.text[0] = '\0';
	/* The pauses also cover pages that others are loading, which are in no queue yet. */
	for (unsigned pauses = 0; !sweep(&hunt); dm_sleep_ms(1)) {
		if (patient && (hunt.saw_busy ||
				pauses++ < (hunt.saw_use ? PAUSES_FOR_USERS : PATIENT_PAUSES)))
			continue;
		if (hunt.failure.text[0])
			return dm_error_from(error, -ENOSPC,
					     "the device is full, and cannot evict ",
					     &hunt.failure);
		if (dm_memory_blame_driver(device->memory, error))
			return dm_error_prefix(
				error, -ENOSPC,
				"nothing more can be evicted (%s is pinned and %s held)",
				DM_HUMAN(device->pins.pinned), DM_HUMAN(dm_holds_bytes(device)));
		return dm_fail(error, ENOSPC,
			       "the device (%s) is full, and nothing more can be evicted: %s is "
			       "pinned and %s held%s",
			       DM_HUMAN(device->memory->capacity), DM_HUMAN(device->pins.pinned),
			       DM_HUMAN(dm_holds_bytes(device)),
			       has_mirrors(device) ? "; mirrors go only with evict or rm" : "");
	}
	return 0;
}

/* At most: a page with one dirty block counts for the rest. */
static uint64_t clean_bytes(struct dm_device *device)
{
	uint64_t queued;

	DM_LOCK(&device->cache.lock);
	queued = device->cache.bytes[DM_PROBATION] + device->cache.bytes[DM_MAIN];
	return queued - dm_min(queued, device->stats.dirty);
}

static uint64_t working_set(const struct dm_device *device)
{
	return dm_max(dm_min(WORKING_SET, device->memory->capacity / WORKING_SHARE),
		      WORKING_PAGES * device->config.page_size);
}

void dm_cache_trim(struct dm_device *device, bool is_idle)
{
	struct hunt hunt = { .device = device, .clean_only = true };
	uint64_t spared = is_idle ? 0 : working_set(device);

	/* Several at once would each evict for the same excess. */
	if (atomic_exchange(&device->cache.trimming, true))
		return;
	for (uint64_t left = queued_pages(&device->cache); left; left--)
		if (dm_memory_used(device->memory) <= device->cache.ceiling ||
		    clean_bytes(device) <= spared || !sweep(&hunt))
			break;
	device->cache.trimming = false;
}

uint64_t dm_cache_most_evictions(struct dm_device *device)
{
	uint64_t pages = device->memory->capacity / device->config.page_size;

	return 2 * (queued_pages(&device->cache) + pages) + SPARE_EVICTIONS;
}

int dm_cache_populate(struct dm_device *device, struct dm_space *space, struct dm_range range,
		      bool patient, struct dm_error *error)
{
	int result = dm_space_populate(space, range, error);

	if (!result && device->cache.ceiling != UINT64_MAX &&
	    dm_memory_used(device->memory) > device->cache.ceiling)
		dm_cache_trim(device, false);
	if (result != -ENOSPC || !device->store || range.length > device->memory->capacity)
		return result;
	for (uint64_t left = dm_cache_most_evictions(device);
	     result == -ENOSPC && left && !dm_cache_evict(device, patient, error); left--)
		result = dm_space_populate(space, range, error);
	return result;
}
