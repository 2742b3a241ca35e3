/* libfuse's own loop lets every idle thread wait on the device, and the kernel wakes them in turn,
 * each with cold buffers. Here a few threads wait there, and the rest are parked until all of those
 * are busy. The fixed maximum bounds the daemon's memory.
 *
 * Waking a core costs more than serving most requests, so while they come in close succession, one
 * thread polls for the next before it sleeps. */
#include "workers.h"

#include "inflight.h"
#include "kernel.h"

#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#define MOST_WORKERS 16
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
	char *memory;
};

struct dm_workers {
	struct fuse_session *session;
	int ended;
	unsigned most_listening;
	pthread_mutex_t lock;
	pthread_cond_t needed;
	unsigned count, listening, parked;
	bool stopping;
	struct worker threads[MOST_WORKERS];

	_Atomic uint64_t received;
	atomic_bool polling;     /* always, on one core, where that would hold up the client */
	unsigned backoff, skips; /* belong to whoever set `polling` */
};

static _Thread_local void *scratch;

void *dm_worker_scratch(void)
{
	return scratch;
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

/* Holds the lock. */
static int add_worker(struct dm_workers *workers)
{
	struct worker *worker = &workers->threads[workers->count];
	int result;

	*worker = (struct worker){ .all = workers,
				   .memory = aligned_alloc(WORKER_MEMORY, WORKER_MEMORY) };
	result =
		worker->memory ? dm_thread_start(&worker->thread, "worker", work, worker) : -ENOMEM;
	if (result)
		free(worker->memory);
	else
		workers->count++;
	return result;
}

static bool begin_listening(struct dm_workers *workers)
{
	DM_LOCK(&workers->lock);
	workers->parked++;
	while (workers->listening == workers->most_listening && !workers->stopping)
		pthread_cond_wait(&workers->needed, &workers->lock);
	workers->parked--;
	workers->listening++;
	return !workers->stopping;
}

static void end_listening(struct dm_workers *workers, bool has_request)
{
	DM_LOCK(&workers->lock);
	if (--workers->listening || workers->stopping || !has_request)
		return;
	if (workers->parked)
		pthread_cond_signal(&workers->needed);
	else if (workers->count < MOST_WORKERS)
		add_worker(workers);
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

	madvise(worker->memory, WORKER_MEMORY, MADV_HUGEPAGE);
	scratch = worker->memory + SCRATCH_AT;
	sigemptyset(&wake);
	sigaddset(&wake, WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
	while (begin_listening(workers)) {
		int result;

		poll_for_a_moment(workers, last_opcode);
		result = fuse_session_receive_buf(workers->session, &request);
		workers->received++;
		end_listening(workers, result > 0);
		if (result > 0) {
			last_opcode = ((const struct fuse_in_header *)request.mem)->opcode;
			serve(workers->session, &request);
		} else if (result != -EINTR && result != -EAGAIN && result != -ENOMEM) {
			eventfd_write(workers->ended, 1);
			break;
		}
	}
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
	struct dm_workers *workers = malloc(sizeof(*workers));
	uint64_t processors = count_processors();

	if (!workers)
		return -ENOMEM;
	*workers = (struct dm_workers){
		.session = session,
		.ended = ended,
		.most_listening = (unsigned)dm_max(2, dm_min(processors, MOST_WORKERS / 4)),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.needed = PTHREAD_COND_INITIALIZER,
		.polling = processors == 1,
	};
	sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = interrupt_read }, NULL);
	*started = workers;
	DM_LOCK(&workers->lock);
	return add_worker(workers);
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
	for (unsigned i = 0; i < workers->count; i++) {
		struct worker *worker = &workers->threads[i];

		/* Again and again, since a signal may arrive just before the read. */
		while (pthread_tryjoin_np(worker->thread, NULL) == EBUSY) {
			pthread_kill(worker->thread, WAKE_SIGNAL);
			dm_sleep_ms(1);
		}
		free(worker->memory);
	}
	free(workers);
}
