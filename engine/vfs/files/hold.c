/* The life of a hold. */
#include "held.h"

#include <dm/process.h>

#include <poll.h>
#include <signal.h>

#define LOOK_EVERY_MS 100

static int enlist(struct dm_holder *holder, struct dm_error *error)
{
	struct dm_holds *holds = dm_holds_of(holder->reservation.file);
	struct dm_held *held;
	int result;

	DM_LOCK(&holds->lock);
	result = dm_held_admit(holder->reservation.file, holder->uid, &holder->pages, error);
	if (result)
		return result;
	held = dm_held_find(holder->reservation.file);
	if (!held) {
		held = calloc(1, sizeof(*held));
		if (!held)
			return -ENOMEM;
		held->file = holder->reservation.file;
		TAILQ_INIT(&held->holders);
		HASH_ADD_PTR(holds->by_file, file, held);
		if (!DM_HASH_ADDED(held)) {
			free(held);
			return -ENOMEM;
		}
	}
	TAILQ_INSERT_TAIL(&held->holders, holder, link);
	return 0;
}

/* Holds the lock of the holds. Returns whether the file has holders left. */
static bool delist(struct dm_holds *holds, struct dm_held *held, struct dm_holder *holder)
{
	TAILQ_REMOVE(&held->holders, holder, link);
	if (!TAILQ_EMPTY(&held->holders))
		return true;
	HASH_DEL(holds->by_file, held);
	free(held);
	return false;
}

static void free_holder(struct dm_holder **holder)
{
	if (!*holder)
		return;
	dm_ranges_free(&(*holder)->pages);
	dm_ranges_free(&(*holder)->part.ranges);
	free(*holder);
}
#define AUTO_HOLDER DM_CLEANUP(free_holder)

static unsigned *count_of(const struct dm_holder *holder)
{
	struct dm_file *file = holder->reservation.file;

	return holder->pages.count ? &file->partial_holders : &file->holders;
}

int dm_hold_begin(struct dm_file *file, const struct dm_caller *caller, bool writable,
		  const struct dm_ranges *pages, struct dm_holder **begun, struct dm_error *error)
{
	AUTO_HOLDER struct dm_holder *holder = calloc(1, sizeof(*holder));
	struct dm_process process;
	int result;

	if (!holder)
		return -ENOMEM;
	dm_process_read(caller->pid, &process);
	*holder = (struct dm_holder){
		.reservation = { .file = file, .range = DM_WHOLE, .kind = DM_RESERVE_HOLD },
		.pid = process.pid,
		.uid = caller->uid,
		.writable = writable,
		.attaches = pages,
		.tether = -1
	};
	memcpy(holder->name, process.name, sizeof(holder->name));
	result = pages ? dm_ranges_add_widened(&holder->pages, pages, 1, file->size) : 0;
	result = result ?: enlist(holder, error);
	if (result)
		return result;
	holder->reservation.only = holder->pages.count ? &holder->pages : NULL;
	dm_node_get(file->node);
	file->uses++;
	++*count_of(holder);
	file->attachments += holder->attaches;
	file->writing_holders += writable;
	dm_reservation_begin(&holder->reservation, NULL);
	*begun = DM_TAKE(holder);
	return 0;
}

/* Frees a holder that is off the list. */
static void release(struct dm_holder *ended)
{
	AUTO_HOLDER struct dm_holder *holder = ended;
	DM_AUTO_NODE struct dm_node *node = holder->reservation.file->node;
	DM_AUTO_USE struct dm_file *file = holder->reservation.file;

	dm_cleanup_close(&holder->tether);
	if (holder->exported)
		dm_space_unexport(holder->exported, dm_holder_part(holder));
	DM_LOCK(&node->lock);
	/* Without a store nobody looks for what was changed, so assume that something was. */
	if (holder->exported && holder->writable && !dm_file_is(file, DM_KIND_CACHED))
		dm_node_modified(node);
	node->modifications += holder->writable;
	--*count_of(holder);
	file->attachments -= holder->attaches;
	file->writing_holders -= holder->writable;
	dm_reservation_end(&holder->reservation);
}

void dm_hold_end(struct dm_holder *holder)
{
	struct dm_holds *holds = dm_holds_of(holder->reservation.file);

	pthread_mutex_lock(&holds->lock);
	delist(holds, dm_held_find(holder->reservation.file), holder);
	pthread_mutex_unlock(&holds->lock);
	release(holder);
}

/* Nobody can tell whose mapping is left. So that the list stays short, a lingering holder goes
 * early if it is dead or listed twice, and another that lingers holds as much in its place. Under
 * `hold_limit` a soft hold stands in too, or the opens that it admits would prolong others' holds.
 */
static bool is_redundant(const struct dm_held *held, const struct dm_holder *holder)
{
	bool dead = kill(holder->pid, 0) && errno == ESRCH;
	const struct dm_soft_hold *soft = held->file->soft_hold;
	const struct dm_holder *other;

	if (soft && soft->writable >= holder->writable &&
	    dm_holds_limit(dm_file_device(held->file)) != DM_NO_LIMIT)
		return true;
	TAILQ_FOREACH(other, &held->holders, link)
		if (other != holder && other->lingers && other->writable >= holder->writable &&
		    (dead || other->pid == holder->pid))
			return true;
	return false;
}

static bool peer_has_closed(const struct dm_holder *holder)
{
	struct pollfd event = { holder->tether, POLLIN, 0 };

	return holder->tether >= 0 && poll(&event, 1, 0) > 0;
}

/* Only direct opens linger, so only their memory is asked whether it is still mapped. */
static bool is_unmapped(struct dm_file *file)
{
	return file->holders + file->partial_holders > file->attachments && !file->opens &&
	       !dm_space_is_shared(file->ops->space(file));
}

static void take_ended(struct dm_file *file, struct holders *ended)
{
	struct dm_holds *holds = dm_holds_of(file);
	struct dm_holder *next;
	struct dm_held *held;
	bool over;

	DM_LOCK(&file->node->lock);
	if (!dm_file_is_held(file))
		return;
	over = is_unmapped(file);
	DM_LOCK(&holds->lock);
	held = dm_held_find(file);
	next = held ? TAILQ_FIRST(&held->holders) : NULL;
	for (struct dm_holder *holder; (holder = next);) {
		next = TAILQ_NEXT(holder, link);
		if (holder->lingers ? !over && !is_redundant(held, holder)
				    : !peer_has_closed(holder))
			continue;
		if (!delist(holds, held, holder))
			next = NULL;
		TAILQ_INSERT_TAIL(ended, holder, link);
	}
}

void dm_holds_reap_file(struct dm_file *file)
{
	struct holders ended = TAILQ_HEAD_INITIALIZER(ended);

	dm_soft_hold_reap(file);
	take_ended(file, &ended);
	for (struct dm_holder *holder, *next = TAILQ_FIRST(&ended); (holder = next);) {
		next = TAILQ_NEXT(holder, link);
		release(holder);
	}
}

void dm_hold_linger(struct dm_holder *holder)
{
	struct dm_file *file = holder->reservation.file;
	struct dm_holds *holds = dm_holds_of(file);

	pthread_mutex_lock(&holds->lock);
	holder->lingers = true;
	pthread_mutex_unlock(&holds->lock);
	dm_holds_reap_file(file);
	dm_ticker_wake(&holds->ticker);
}

void dm_hold_tether(struct dm_holder *holder, int socket)
{
	struct dm_holds *holds = dm_holds_of(holder->reservation.file);

	pthread_mutex_lock(&holds->lock);
	holder->tether = socket;
	pthread_mutex_unlock(&holds->lock);
	dm_ticker_wake(&holds->ticker);
}

static bool needs_watching(const struct dm_held *held)
{
	const struct dm_holder *holder;

	TAILQ_FOREACH(holder, &held->holders, link)
		if (holder->lingers || holder->tether >= 0)
			return true;
	return false;
}

/* Returns whether there was anything to look at. */
static bool reap(struct dm_holds *holds)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	bool any = dm_soft_holds_reap(&holds->soft);

	pthread_mutex_lock(&holds->lock);
	for (const struct dm_held *held = holds->by_file; held; held = held->hh.next) {
		if (needs_watching(held)) {
			dm_nodes_add(&nodes, held->file->node);
			any = true;
		}
	}
	pthread_mutex_unlock(&holds->lock);
	for (size_t i = 0; i < nodes.count; i++)
		dm_holds_reap_file(nodes.items[i]->file);
	return any;
}

void dm_holds_reap(struct dm_device *device)
{
	reap(&device->holds);
}

static bool tick(struct dm_ticker *ticker)
{
	return reap(DM_CONTAINER(ticker, struct dm_holds, ticker));
}

void dm_holds_init(struct dm_holds *holds)
{
	pthread_mutex_init(&holds->lock, NULL);
	pthread_mutex_init(&holds->soft.lock, NULL);
	dm_ticker_init(&holds->ticker, LOOK_EVERY_MS, tick);
}

void dm_holds_free(struct dm_holds *holds)
{
	dm_soft_holds_free(&holds->soft);
	while (holds->by_file) {
		AUTO_HOLDER struct dm_holder *holder = TAILQ_FIRST(&holds->by_file->holders);

		dm_cleanup_close(&holder->tether);
		LIST_REMOVE(&holder->reservation, link);
		delist(holds, holds->by_file, holder);
	}
}
