/* The eviction policy, S3-FIFO: see cache.h. */
#include "paging.h"

#include <dm/hash.h>

/* Probation gives up pages first, for as long as it has more than this share of the queues. */
#define PROBATION_SHARE 5
#define MOST_CREDIT 3
#define SLICES 64
/* The pieces of one pass come within this many of the device's hits of each other. */
#define PASS_GAP 64
#define FEWEST_GHOSTS 4096
#define MOST_GHOSTS 262144

int dm_cache_init(struct dm_cache *cache, uint64_t pages)
{
	pthread_mutex_init(&cache->lock, NULL);
	dm_throttle_init(&cache->throttle);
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

/* Holds the cache's lock, as do came_back_soon() and choose(). */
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

void dm_cache_note_eviction(const struct dm_page *page)
{
	struct dm_cache *cache = &dm_paged_device(page->paged)->cache;
	uint64_t key = key_of(page);

	DM_LOCK(&cache->lock);
	cache->evicted_bytes += page->weight;
	if (page->queue == DM_PROBATION)
		cache->ghosts[key % cache->ghost_count] =
			(struct dm_ghost){ key, cache->evicted_bytes };
}

struct dm_node *dm_cache_next_victim(struct dm_cache *cache, bool main_first, uint64_t *index)
{
	const struct dm_page *page;

	DM_LOCK(&cache->lock);
	page = choose(cache, main_first);
	if (!page)
		return NULL;
	*index = page->index;
	/* A file with a page in a queue is anchored, so its node is alive. */
	return dm_node_get(page->paged->file.node);
}

uint64_t dm_cache_evictable_pages(struct dm_cache *cache)
{
	DM_LOCK(&cache->lock);
	return cache->count;
}

uint64_t dm_cache_evictable_bytes(struct dm_cache *cache)
{
	DM_LOCK(&cache->lock);
	return cache->bytes[DM_PROBATION] + cache->bytes[DM_MAIN];
}
