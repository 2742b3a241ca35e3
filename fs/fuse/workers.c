/* libfuse's own loop lets every idle thread wait on the device, and the kernel wakes them in turn,
 * each with cold buffers. Here a few threads wait there, and the rest are parked until all of those
 * are busy. A small maximum bounds the daemon's memory.
 *
 * A worker that stalls, as on a store that does not answer, stops counting against that maximum, so
 * it holds up only its own request. Replacing the thread costs a hit nothing, where handing off
 * each miss would cost a copy and a wake-up; and it covers a wait for a lock as well as for I/O.
 *
 * Waking a core costs more than serving most requests, so while they come in close succession, one
 * thread polls for the next before it sleeps. */
#include "workers.h"

#include "inflight.h"
#include "kernel.h"

#include <dm/process.h>

#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#define MOST_WORKERS 16
#define MOST_WITH_STALLED 1024
/* A worker has stalled if two looks find it at the same request. */
#define LOOK_EVERY_MS 50
#define LOOKS_PER_CHECK_OF_CALLERS 5
#define WAKE_SIGNAL SIGUSR1
#define POLL_NS 100000
/* Each poll in vain doubles the number of requests that go by before the next, up to this. */
#define MOST_SKIPPED 255

/* The kernel looks up every small page that it copies to or from, so a worker's memory is one huge
 * page. Requests go at its start, placed so that a WRITE's data is aligned. The scratch is at its
 * end; only a WRITE, which needs none, is long enough to reach into that. */
#define WORKER_MEMORY (2 * DM_MIB)
#define REQUEST_AT (4096 - sizeof(struct fuse_in_header) - sizeof(struct fuse_write_in))
#define SCRATCH_AT (WORKER_MEMORY - DM_REQUEST_SIZE)

struct worker {
	struct dm_workers *all;
	pthread_t thread;
	enum {
		UNUSED,
		RUNNING,
		RETIRED /* and yet to be joined */
	} state;
	char *memory;

	/* Of the request that it serves. `unique` is 0 between requests. */
	_Atomic uint64_t unique;
	_Atomic pid_t caller;
	atomic_bool abandonable;
	uint64_t seen, answered; /* the watchdog's: earlier values of `unique` */
};

struct dm_workers {
	struct fuse_session *session;
	int ended;
	unsigned most_listening;
	pthread_mutex_t lock;
	pthread_cond_t needed;
	unsigned count, listening, parked, stalled;
	unsigned slots; /* of `threads`, that have ever been used */
	bool stopping;
	struct dm_ticker watchdog;
	atomic_bool watching; /* it will look again */
	unsigned looks;

	_Atomic uint64_t received;
	atomic_bool polling;     /* always, on one core, where that would hold up the client */
	unsigned backoff, skips; /* belong to whoever set `polling` */
	struct worker threads[MOST_WITH_STALLED];
};

static _Thread_local struct worker *self;

void *dm_worker_scratch(void)
{
	return self->memory + SCRATCH_AT;
}

void dm_worker_allow_abandoning(void)
{
	if (self)
		self->abandonable = true;
}

static void serve(struct fuse_session *session, const struct fuse_buf *request)
{
	dm_kernel_observe(request);
	fuse_session_process_buf(session, request);
	dm_inflight_done();
}

int dm_workers_greet(struct fuse_session *session)
{
	struct fuse_buf request = { 0 };
	int result = fuse_session_receive_buf(session, &request);

	if (result > 0)
		serve(session, &request);
	free(request.mem);
	return result > 0 && !fuse_session_exited(session) ? 0 : result < 0 ? result : -EPROTO;
}

static void *work(void *argument);

/* Holds the lock, as does the next. Stalls come in crowds, so each makes room for two. */
static unsigned most_workers(const struct dm_workers *workers)
{
	return (unsigned)dm_min(MOST_WORKERS + 2 * workers->stalled, MOST_WITH_STALLED);
}

static int add_worker(struct dm_workers *workers)
{
	struct worker *worker = workers->threads;
	int result = -ENOMEM;

	while (worker->state == RUNNING)
		worker++;
	if (worker->state == RETIRED)
		pthread_join(worker->thread, NULL);
	worker->state = UNUSED;
	worker->memory = aligned_alloc(WORKER_MEMORY, WORKER_MEMORY);
	if (worker->memory) {
		madvise(worker->memory, WORKER_MEMORY,
			workers->count < MOST_WORKERS ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
		result = dm_thread_start(&worker->thread, "worker", work, worker);
	}
	if (result) {
		free(worker->memory);
		return result;
	}
	worker->state = RUNNING;
	workers->count++;
	workers->slots =
		(unsigned)dm_max(workers->slots, (uint64_t)(worker - workers->threads) + 1);
	return 0;
}

/* Returns false if the worker is to end. */
static bool begin_listening(struct worker *worker)
{
	struct dm_workers *workers = worker->all;

	DM_LOCK(&workers->lock);
	workers->parked++;
	while (workers->listening == workers->most_listening && !workers->stopping &&
	       workers->count <= most_workers(workers))
		pthread_cond_wait(&workers->needed, &workers->lock);
	workers->parked--;
	if (workers->stopping)
		return false;
	if (workers->listening < workers->most_listening) {
		workers->listening++;
		return true;
	}
	workers->count--;
	worker->state = RETIRED;
	return false;
}

static void end_listening(struct dm_workers *workers, bool has_request)
{
	DM_LOCK(&workers->lock);
	if (--workers->listening || workers->stopping || !has_request)
		return;
	if (workers->parked)
		pthread_cond_signal(&workers->needed);
	else if (workers->count < most_workers(workers))
		add_worker(workers);
}

/* Once we have read a request, the kernel lets its caller die only after an answer. It does not
 * always send an INTERRUPT. The worker's own answer, when it comes, is refused with ENOENT. */
static void answer_if_killed(struct worker *worker)
{
	struct fuse_out_header answer = { sizeof(answer), -EINTR, worker->seen };
	struct dm_process process;

	if (worker->abandonable && worker->answered != answer.unique &&
	    !dm_process_read(worker->caller, &process) && process.pending & 1U << (SIGKILL - 1) &&
	    worker->unique == answer.unique &&
	    write(fuse_session_fd(worker->all->session), &answer, sizeof(answer)) > 0)
		worker->answered = answer.unique;
}

/* Adds the workers that have stalled to `stalled`. Returns whether to look again. */
static bool find_stalled(struct dm_workers *workers, struct worker **stalled)
{
	bool busy = false;

	DM_LOCK(&workers->lock);
	workers->stalled = 0;
	for (unsigned i = 0; i < workers->slots; i++) {
		struct worker *worker = &workers->threads[i];
		uint64_t unique = worker->unique;

		if (unique && unique == worker->seen)
			stalled[workers->stalled++] = worker;
		worker->seen = unique;
		busy |= unique != 0;
	}
	if (workers->count > most_workers(workers))
		pthread_cond_broadcast(&workers->needed);
	else if (!workers->listening && !workers->parked && !workers->stopping &&
		 workers->count < most_workers(workers))
		add_worker(workers);
	return busy;
}

static bool watch(struct dm_ticker *ticker)
{
	struct dm_workers *workers = DM_CONTAINER(ticker, struct dm_workers, watchdog);
	struct worker *stalled[MOST_WITH_STALLED];

	workers->watching = false;
	if (!find_stalled(workers, stalled))
		return false;
	workers->watching = true;
	if (++workers->looks % LOOKS_PER_CHECK_OF_CALLERS == 0)
		for (unsigned i = 0; i < workers->stalled; i++)
			answer_if_killed(stalled[i]);
	return true;
}

static void serve_watched(struct worker *worker, const struct fuse_buf *request)
{
	const struct fuse_in_header *header = request->mem;

	worker->abandonable = false;
	worker->caller = (pid_t)header->pid;
	worker->unique = header->unique;
	if (!worker->all->watching && !atomic_exchange(&worker->all->watching, true))
		dm_ticker_wake(&worker->all->watchdog);
	serve(worker->all->session, request);
	worker->unique = 0;
}

/* Also if another thread takes it. After a transfer, a driver's thread may want this core. */
static bool request_comes_soon(struct dm_workers *workers, bool after_transfer)
{
	struct pollfd device = { fuse_session_fd(workers->session), POLLIN, 0 };
	uint64_t received = workers->received;

	for (uint64_t end = dm_clock_ns() + POLL_NS; dm_clock_ns() < end;) {
		if (after_transfer)
			sched_yield();
		if (poll(&device, 1, 0) || workers->received != received)
			return true;
	}
	return false;
}

static void poll_for_a_moment(struct dm_workers *workers, uint32_t last_opcode)
{
	if (atomic_exchange(&workers->polling, true))
		return;
	if (workers->skips)
		workers->skips--;
	else if (request_comes_soon(workers, last_opcode == FUSE_READ || last_opcode == FUSE_WRITE))
		workers->backoff = 0;
	else
		workers->skips = workers->backoff = (2 * workers->backoff + 1) & MOST_SKIPPED;
	workers->polling = false;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct dm_workers *workers = worker->all;
	struct fuse_buf request = { .mem = worker->memory + REQUEST_AT };
	uint32_t last_opcode = 0;
	sigset_t wake;

	self = worker;
	sigemptyset(&wake);
	sigaddset(&wake, WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
	while (begin_listening(worker)) {
		int result;

		poll_for_a_moment(workers, last_opcode);
		result = fuse_session_receive_buf(workers->session, &request);
		workers->received++;
		end_listening(workers, result > 0);
		if (result > 0) {
			last_opcode = ((const struct fuse_in_header *)request.mem)->opcode;
			serve_watched(worker, &request);
		} else if (result != -EINTR && result != -EAGAIN && result != -ENOMEM) {
			eventfd_write(workers->ended, 1);
			break;
		}
	}
	free(worker->memory);
	return NULL;
}

static void interrupt_read(int signal)
{
}

static uint64_t count_processors(void)
{
	cpu_set_t allowed;

	return (uint64_t)(sched_getaffinity(0, sizeof(allowed), &allowed)
				  ? sysconf(_SC_NPROCESSORS_ONLN)
				  : CPU_COUNT(&allowed));
}

int dm_workers_start(struct fuse_session *session, int ended, struct dm_workers **started)
{
	struct dm_workers *workers = calloc(1, sizeof(*workers));
	uint64_t processors = count_processors();

	if (!workers)
		return -ENOMEM;
	for (size_t i = 0; i < DM_COUNT(workers->threads); i++)
		workers->threads[i].all = workers;
	workers->session = session;
	workers->ended = ended;
	workers->most_listening = (unsigned)dm_max(2, dm_min(processors, MOST_WORKERS / 4));
	workers->polling = processors == 1;
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->needed, NULL);
	dm_ticker_init(&workers->watchdog, LOOK_EVERY_MS, watch);
	sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = interrupt_read }, NULL);
	*started = workers;
	DM_LOCK(&workers->lock);
	return dm_ticker_start(&workers->watchdog, "watchdog") ?: add_worker(workers);
}

uint64_t dm_workers_requests(const struct dm_workers *workers)
{
	return workers->received;
}

void dm_workers_stop(struct dm_workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->needed);
	pthread_mutex_unlock(&workers->lock);
	dm_ticker_stop(&workers->watchdog);
	for (unsigned i = 0; i < workers->slots; i++) {
		struct worker *worker = &workers->threads[i];

		/* Again and again, since a signal may arrive just before the read. */
		while (worker->state != UNUSED &&
		       pthread_tryjoin_np(worker->thread, NULL) == EBUSY) {
			pthread_kill(worker->thread, WAKE_SIGNAL);
			dm_sleep_ms(1);
		}
	}
	free(workers);
}
