/* The eviction policy is essentially S3-FIFO (Yang et al., SOSP 2023), with a small queue of a
 * fifth. New pages wait in that queue, probation. One that is used again there, or that a ghost
 * shows to have come back soon after its eviction, joins the main queue, a clock in which each use,
 * up to three, buys one more round. A scan uses each page once, so it churns only probation. Pages
 * that are pinned or reserved are in neither queue.
 *
 * Pages under a soft hold are in use, though we see no hits. They wait in a third queue, and go
 * last. */
#include "policy.h"

#include <dm/hash.h>

/* Probation gives up pages first, for as long as it has more than this share of the queues. */
#define PROBATION_SHARE 5
#define MOST_CREDIT 3
#define SLICES 64
/* The pieces of one pass come within this many of the device's hits of each other. */
#define PASS_GAP 64
/* Misses get this much from soft holds, or probation's share if that is less. */
#define ROOM_FOR_MISSES (256 * DM_MIB)
#define FEWEST_GHOSTS 4096
#define MOST_GHOSTS 262144

enum queue {
	NO_QUEUE,
	PROBATION,
	MAIN,
	SOFT_HELD,
	QUEUES
};

/* A page that was evicted from probation, and when. */
struct ghost {
	uint64_t key;
	uint64_t evicted_before;
};

struct dm_eviction_policy {
	pthread_mutex_t lock;
	TAILQ_HEAD(, dm_page) queues[QUEUES];
	uint64_t bytes[QUEUES];
	uint64_t count;
	uint64_t evicted_bytes;
	size_t ghost_count;
	struct ghost ghosts[];
};

struct dm_eviction_policy *dm_policy_new(const struct dm_cache *cache)
{
	uint64_t pages = cache->memory->capacity / cache->page_size;
	size_t ghost_count = dm_min(dm_max(4 * pages, FEWEST_GHOSTS), MOST_GHOSTS);
	struct dm_eviction_policy *policy =
		calloc(1, sizeof(*policy) + ghost_count * sizeof(struct ghost));

	if (!policy)
		return NULL;
	pthread_mutex_init(&policy->lock, NULL);
	for (size_t i = 0; i < QUEUES; i++)
		TAILQ_INIT(&policy->queues[i]);
	policy->ghost_count = ghost_count;
	return policy;
}

static uint64_t key_of(const struct dm_page *page)
{
	const uint64_t words[] = { page->cached->id, page->index };

	return XXH3_64bits(words, sizeof(words));
}

/* Holds the policy's lock, as do the next three. */
static void move(struct dm_eviction_policy *policy, struct dm_page *page, enum queue queue,
		 uint64_t weight)
{
	if (page->queue) {
		TAILQ_REMOVE(&policy->queues[page->queue], page, link);
		policy->bytes[page->queue] -= page->weight;
		policy->count--;
	}
	page->queue = (uint8_t)queue;
	page->weight = (uint32_t)weight;
	if (queue) {
		TAILQ_INSERT_TAIL(&policy->queues[queue], page, link);
		policy->bytes[queue] += weight;
		policy->count++;
	}
}

/* Whether the page was evicted so lately that the main queue would still have had it. */
static bool came_back_soon(const struct dm_page *page)
{
	struct dm_eviction_policy *policy = page->cached->cache->policy;
	uint64_t key = key_of(page);
	const struct ghost *ghost = &policy->ghosts[key % policy->ghost_count];

	return ghost->key == key && policy->evicted_bytes - ghost->evicted_before <=
					    page->cached->cache->memory->capacity /
						    PROBATION_SHARE * (PROBATION_SHARE - 1);
}

static struct dm_page *first_in_line(struct dm_eviction_policy *policy, enum dm_victim_order order)
{
	struct dm_page *held = TAILQ_FIRST(&policy->queues[SOFT_HELD]);
	uint64_t idle = policy->bytes[PROBATION] + policy->bytes[MAIN];
	bool from_main =
		order == DM_SECOND_PASS || policy->bytes[PROBATION] * PROBATION_SHARE < idle;

	if (held && (!idle || order == DM_SECOND_PASS))
		return held;
	if (held && order == DM_FOR_MISS &&
	    idle < dm_min(ROOM_FOR_MISSES, held->cached->cache->memory->capacity / PROBATION_SHARE))
		return held;
	return TAILQ_FIRST(&policy->queues[from_main ? MAIN : PROBATION])
		       ?: TAILQ_FIRST(&policy->queues[from_main ? PROBATION : MAIN]);
}

/* Returns the next page to try, and sends it to the back in case it cannot go. */
static struct dm_page *choose(struct dm_eviction_policy *policy, enum dm_victim_order order)
{
	for (uint64_t chances = MOST_CREDIT * policy->count; policy->count;) {
		struct dm_page *page = first_in_line(policy, order);
		bool spared = page->queue != SOFT_HELD && page->credit && chances--;

		page->credit -= spared;
		move(policy, page, spared ? MAIN : page->queue, page->weight);
		if (!spared)
			return page;
	}
	return NULL;
}

void dm_policy_update(struct dm_page *page, bool evictable)
{
	struct dm_eviction_policy *policy = page->cached->cache->policy;
	uint64_t weight = dm_page_weight(page);
	enum queue queue = NO_QUEUE;

	DM_LOCK(&policy->lock);
	page->favoured |= page->queue == MAIN || page->queue == SOFT_HELD;
	if (evictable && (page->cached->held.soft || page->cached->held.awaited))
		queue = SOFT_HELD;
	else if (evictable)
		queue = page->favoured || (!page->queue && came_back_soon(page)) ? MAIN : PROBATION;
	if (queue != page->queue || weight != page->weight)
		move(policy, page, queue, weight);
}

/* One pass reads a page in many pieces, and not always in order. So the page counts as used again
 * only when a piece crosses the start of a slice that an earlier one crossed, or does not continue
 * the last and either comes much later or crosses none. That begins a new pass. A small piece
 * that lies near the last, and does not repeat it, has only been overtaken: a lent read is noted
 * after its reply. */
void dm_policy_note_use(struct dm_page *page, struct dm_range range)
{
	struct dm_range whole = dm_page_range(page);
	uint64_t slice = whole.length / SLICES;
	uint64_t start = range.offset - whole.offset;
	uint64_t first = dm_div_up(start, slice);
	uint64_t count = dm_div_up(start + range.length, slice) - first;
	uint64_t slices = count ? UINT64_MAX >> (SLICES - count) << first : 0;
	uint32_t now = (uint32_t)page->cached->cache->stats.hits;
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

void dm_policy_note_eviction(const struct dm_page *page)
{
	struct dm_eviction_policy *policy = page->cached->cache->policy;
	uint64_t key = key_of(page);

	DM_LOCK(&policy->lock);
	policy->evicted_bytes += page->weight;
	if (page->queue == PROBATION)
		policy->ghosts[key % policy->ghost_count] =
			(struct ghost){ key, policy->evicted_bytes };
}

struct dm_cached_file *dm_policy_next_victim(struct dm_eviction_policy *policy,
					     enum dm_victim_order order, uint64_t *index)
{
	const struct dm_page *page;

	DM_LOCK(&policy->lock);
	page = choose(policy, order);
	if (!page)
		return NULL;
	*index = page->index;
	page->cached->owner->get(page->cached);
	return page->cached;
}

uint64_t dm_policy_evictable_pages(struct dm_eviction_policy *policy)
{
	DM_LOCK(&policy->lock);
	return policy->count;
}

uint64_t dm_policy_evictable_bytes(struct dm_eviction_policy *policy)
{
	DM_LOCK(&policy->lock);
	return policy->bytes[PROBATION] + policy->bytes[MAIN];
}
