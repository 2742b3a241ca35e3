#include <dm/file.h>
#include <dm/process.h>
#include <dm/redacted.h>

#include <poll.h>
#include <signal.h>

#define LOOK_EVERY_MS 100

TAILQ_HEAD(holders, dm_holder);

/* A file and its holders. */
struct dm_held {
	struct dm_file *file;
	struct holders holders;
	UT_hash_handle hh;
};

static struct dm_holds *holds_of(const struct dm_file *file)
{
	return &dm_file_device(file)->holds;
}

/* Holds the lock of the holds. */
static struct dm_held *find(struct dm_holds *holds, const struct dm_file *file)
{
	struct dm_held *held;

	HASH_FIND_PTR(holds->by_file, &file, held);
	return held;
}

static int enlist(struct dm_holder *holder)
{
	struct dm_holds *holds = holds_of(holder->reservation.file);
	struct dm_held *held;

	DM_LOCK(&holds->lock);
	held = find(holds, holder->reservation.file);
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

static int begin(struct dm_file *file, const struct dm_caller *caller, bool writable, bool attaches,
		 struct dm_holder **begun)
{
	DM_AUTO_FREE struct dm_holder *holder = malloc(sizeof(*holder));
	struct dm_process process;

	if (!holder)
		return -ENOMEM;
	dm_process_read(caller->pid, &process);
	*holder = (struct dm_holder){
		.reservation = { .file = file, .range = DM_WHOLE, .kind = DM_RESERVE_HOLD },
		.pid = process.pid,
		.uid = caller->uid,
		.writable = writable,
		.attaches = attaches,
		.tether = -1
	};
	memcpy(holder->name, process.name, sizeof(holder->name));
	if (enlist(holder))
		return -ENOMEM;
	dm_node_get(file->node);
	file->uses++;
	file->holders++;
	file->attachments += attaches;
	file->writing_holders += writable;
	dm_reservation_begin(&holder->reservation, NULL);
	*begun = DM_TAKE(holder);
	return 0;
}

int dm_hold_begin(struct dm_file *file, const struct dm_caller *caller, bool writable,
		  struct dm_holder **begun)
{
	return begin(file, caller, writable, false, begun);
}

int dm_hold_attach(struct dm_file *file, const struct dm_caller *caller, bool writable,
		   struct dm_holder **begun)
{
	return begin(file, caller, writable, true, begun);
}

/* Frees a holder that is off the list. */
static void release(struct dm_holder *ended)
{
	DM_AUTO_FREE struct dm_holder *holder = ended;
	DM_AUTO_NODE struct dm_node *node = holder->reservation.file->node;
	DM_AUTO_USE struct dm_file *file = holder->reservation.file;

	dm_cleanup_close(&holder->tether);
	if (holder->exported)
		dm_space_unexport(holder->exported);
	DM_LOCK(&node->lock);
	/* Without a store nobody looks for what was changed, so assume that something was. */
	if (holder->exported && holder->writable && !dm_file_is(file, DM_KIND_CACHED))
		dm_node_modified(node);
	node->modifications += holder->writable;
	file->holders--;
	file->attachments -= holder->attaches;
	file->writing_holders -= holder->writable;
	dm_reservation_end(&holder->reservation);
}

void dm_hold_end(struct dm_holder *holder)
{
	struct dm_holds *holds = holds_of(holder->reservation.file);

	pthread_mutex_lock(&holds->lock);
	delist(holds, find(holds, holder->reservation.file), holder);
	pthread_mutex_unlock(&holds->lock);
	release(holder);
}

/* Nobody can tell whose mapping is left. So that the list stays short, a lingering holder goes
 * early if it is dead or listed twice, and another that lingers holds as much in its place. */
static bool is_redundant(const struct dm_held *held, const struct dm_holder *holder)
{
	bool dead = kill(holder->pid, 0) && errno == ESRCH;
	const struct dm_holder *other;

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
	return file->holders > file->attachments && !file->opens &&
	       !dm_space_is_shared(file->ops->space(file));
}

static void take_ended(struct dm_file *file, struct holders *ended)
{
	struct dm_holds *holds = holds_of(file);
	struct dm_holder *next;
	struct dm_held *held;
	bool over;

	DM_LOCK(&file->node->lock);
	if (!file->holders)
		return;
	over = is_unmapped(file);
	DM_LOCK(&holds->lock);
	held = find(holds, file);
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
	struct dm_holds *holds = holds_of(file);

	pthread_mutex_lock(&holds->lock);
	holder->lingers = true;
	pthread_mutex_unlock(&holds->lock);
	dm_holds_reap_file(file);
	dm_ticker_wake(&holds->ticker);
}

void dm_hold_tether(struct dm_holder *holder, int socket)
{
	struct dm_holds *holds = holds_of(holder->reservation.file);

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
		DM_AUTO_FREE struct dm_holder *holder = TAILQ_FIRST(&holds->by_file->holders);

		dm_cleanup_close(&holder->tether);
		LIST_REMOVE(&holder->reservation, link);
		delist(holds, holds->by_file, holder);
	}
}

uint64_t dm_holds_bytes(struct dm_device *device)
{
	uint64_t bytes = 0;

	DM_LOCK(&device->holds.lock);
	for (const struct dm_held *held = device->holds.by_file; held; held = held->hh.next)
		bytes += held->file->size;
	return bytes;
}

uint64_t dm_holds_unpinned_bytes(struct dm_device *device)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	uint64_t bytes = 0;

	pthread_mutex_lock(&device->holds.lock);
	for (const struct dm_held *held = device->holds.by_file; held; held = held->hh.next)
		dm_nodes_add(&nodes, held->file->node);
	pthread_mutex_unlock(&device->holds.lock);
	for (size_t i = 0; i < nodes.count; i++) {
		const struct dm_file *file = nodes.items[i]->file;

		DM_LOCK(&nodes.items[i]->lock);
		bytes += file->size - dm_min(file->size, file->pins.total);
	}
	return bytes;
}

/* A client keeps open the file that it attached, and that open is not worth a line of its own. */
static bool is_implied(const struct dm_held *held, const struct dm_holder *holder)
{
	const struct dm_holder *other;

	TAILQ_FOREACH(other, &held->holders, link)
		if (!holder->attaches && other->attaches && other->pid == holder->pid &&
		    other->writable >= holder->writable)
			return true;
	return false;
}

static void list_holder(const struct dm_holder *holder, struct dm_redacted_list *list)
{
	fprintf(list->out, "%d name=", holder->pid);
	dm_print_word(list->out, holder->name);
	fprintf(list->out, " mode=%s", holder->writable ? "rw" : "r");
	dm_redacted_end_line(list, holder->reservation.file->node, holder->uid);
}

static void list_holders(struct dm_redacted_list *list)
{
	struct dm_holds *holds = &list->device->holds;
	const struct dm_holder *holder;

	DM_LOCK(&holds->lock);
	for (const struct dm_held *held = holds->by_file; held; held = held->hh.next)
		TAILQ_FOREACH(holder, &held->holders, link)
			if (!is_implied(held, holder))
				list_holder(holder, list);
}

void dm_holds_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_redacted_print(device, reader, list_holders, out);
}

struct dm_holder_names dm_holds_describe(struct dm_device *device, const struct dm_file *file)
{
	struct dm_holder_names names = { "nobody" };
	const struct dm_holder *holder;
	size_t length = 0;
	pid_t last = -1;

	DM_LOCK(&device->holds.lock);
	for (const struct dm_held *held = device->holds.by_file; held; held = held->hh.next) {
		if (file && held->file != file)
			continue;
		TAILQ_FOREACH(holder, &held->holders, link) {
			if (holder->pid != last && length < sizeof(names.text))
				length += (size_t)snprintf(names.text + length,
							   sizeof(names.text) - length,
							   "%s%s (pid %d)", length ? ", " : "",
							   holder->name, holder->pid);
			last = holder->pid;
		}
	}
	return names;
}
