#include <dm/device.h>
#include <dm/redacted.h>
#include <dm/rights.h>

#include <inttypes.h>

#define MOST_RUNNERS 8
#define MOST_ASYNC_JOBS 65536
#define ANNOUNCE_EVERY_MS 100
#define CHECK_EVERY_MS 50

struct outcome_key {
	struct dm_node *target;
	char verb[16];
};

/* The failure of the latest async job of one verb on one node. */
struct dm_outcome {
	struct outcome_key key;
	struct dm_device *device;
	struct dm_node *via;
	uid_t uid;
	int result;
	UT_hash_handle hh;
	struct dm_outcome *next_retired;
	char text[];
};

static struct dm_jobs *jobs_of(const struct dm_device *device)
{
	return &device->engine->jobs;
}

static void announce(const struct dm_device *device)
{
	jobs_of(device)->announced_ms = dm_clock_ms();
	device->engine->kernel->jobs_changed(device->engine->kernel);
}

static void announce_progress(struct dm_job *job)
{
	if (dm_clock_ms() - jobs_of(job->device)->announced_ms >= ANNOUNCE_EVERY_MS)
		announce(job->device);
}

void dm_jobs_init(struct dm_jobs *jobs)
{
	pthread_mutex_init(&jobs->lock, NULL);
	pthread_cond_init(&jobs->changed, NULL);
	TAILQ_INIT(&jobs->started);
	TAILQ_INIT(&jobs->queued);
}

static void free_retired(struct dm_jobs **locked)
{
	struct dm_jobs *jobs = *locked;
	struct dm_job *job = DM_LOCKED(&jobs->lock, DM_TAKE(jobs->retired_jobs));
	struct dm_outcome *outcome = DM_LOCKED(&jobs->lock, DM_TAKE(jobs->retired_outcomes));

	for (struct dm_job *next; job; job = next) {
		next = job->next_retired;
		job->free(job);
	}
	for (struct dm_outcome *next; outcome; outcome = next) {
		next = outcome->next_retired;
		dm_node_put(outcome->key.target);
		dm_node_put(outcome->via);
		free(outcome);
	}
}

/* DM_LOCK for a scope that retires jobs or outcomes. They are freed after the unlock, since
 * dropping the last reference to a node destroys its file. */
#define LOCK_TO_RETIRE(jobs)                                                                       \
	DM_CLEANUP(free_retired) struct dm_jobs *retiring = (jobs);                                \
	DM_LOCK(&retiring->lock)

/* The static functions below hold the lock of the jobs, unless they take it. */

static struct outcome_key key_of(const struct dm_job *job)
{
	struct outcome_key key = { .target = job->target };

	strncpy(key.verb, job->verb, sizeof(key.verb) - 1);
	return key;
}

static void retire_outcome(struct dm_jobs *jobs, struct dm_outcome *outcome)
{
	HASH_DEL(jobs->failed, outcome);
	outcome->next_retired = jobs->retired_outcomes;
	jobs->retired_outcomes = outcome;
}

static void clear_outcome(struct dm_jobs *jobs, const struct dm_job *job)
{
	struct outcome_key key = key_of(job);
	struct dm_outcome *outcome;

	HASH_FIND(hh, jobs->failed, &key, sizeof(key), outcome);
	if (outcome)
		retire_outcome(jobs, outcome);
}

static void record_failure(struct dm_jobs *jobs, const struct dm_job *job, int result,
			   const struct dm_error *error)
{
	struct dm_error whole = *error;
	struct dm_outcome *outcome;
	size_t size;

	clear_outcome(jobs, job);
	dm_error_prefix(&whole, result, "'%s' failed", job->command);
	size = strlen(whole.text) + 1;
	outcome = calloc(1, sizeof(*outcome) + size);
	if (!outcome)
		return;
	outcome->key = key_of(job);
	outcome->device = job->device;
	outcome->uid = job->uid;
	outcome->result = result;
	memcpy(outcome->text, whole.text, size);
	HASH_ADD(hh, jobs->failed, key, sizeof(outcome->key), outcome);
	if (!DM_HASH_ADDED(outcome)) {
		free(outcome);
		return;
	}
	dm_node_get(job->target);
	outcome->via = dm_node_get(job->via);
}

static int admit(struct dm_jobs *jobs, struct dm_job *job, struct dm_error *error)
{
	if (jobs->closed)
		return dm_fail(error, ECANCELED, "the filesystem is being unmounted");
	job->serial = ++jobs->last_serial;
	job->advanced = announce_progress;
	return 0;
}

int dm_job_begin(struct dm_job *job, struct dm_error *error)
{
	struct dm_jobs *jobs = jobs_of(job->device);
	int result;

	DM_LOCK(&jobs->lock);
	result = admit(jobs, job, error);
	if (result)
		return result;
	TAILQ_INSERT_TAIL(&jobs->started, job, link);
	announce(job->device);
	return 0;
}

static bool is_awaited(const struct dm_job_filter *filter, const struct dm_job *job);

static bool waits_for(const struct dm_job *waiter, const struct dm_job *job)
{
	return waiter->awaits && job->serial < waiter->serial && is_awaited(waiter->awaits, job);
}

/* So that a waiter's progress does not fall back when one of its jobs ends. */
static void credit_waiters(struct dm_jobs *jobs, const struct dm_job *job)
{
	struct dm_job *waiter;

	TAILQ_FOREACH(waiter, &jobs->started, link) {
		if (waits_for(waiter, job)) {
			waiter->done += job->done;
			waiter->total += job->done;
		}
	}
}

static void finish(struct dm_jobs *jobs, struct dm_job *job, int result)
{
	credit_waiters(jobs, job);
	if (!result && jobs->failed)
		clear_outcome(jobs, job);
	TAILQ_REMOVE(&jobs->started, job, link);
	pthread_cond_broadcast(&jobs->changed);
	announce(job->device);
	if (job->run) {
		jobs->async_count--;
		job->next_retired = jobs->retired_jobs;
		jobs->retired_jobs = job;
	}
}

void dm_job_end(struct dm_job *job, int result)
{
	LOCK_TO_RETIRE(jobs_of(job->device));
	finish(jobs_of(job->device), job, result);
}

static void start(struct dm_jobs *jobs, struct dm_job *job)
{
	TAILQ_REMOVE(&jobs->queued, job, link);
	TAILQ_INSERT_TAIL(&jobs->started, job, link);
}

static struct dm_job *next_job(struct dm_jobs *jobs)
{
	struct dm_job *job;

	DM_LOCK(&jobs->lock);
	job = TAILQ_FIRST(&jobs->queued);
	if (job)
		start(jobs, job);
	else
		jobs->runners--;
	return job;
}

static void run_queued_jobs(void *argument)
{
	struct dm_jobs *jobs = argument;

	for (struct dm_job *job; (job = next_job(jobs));) {
		struct dm_error error = { 0 };
		int result = dm_job_check(job, &error) ?: job->run(job, &error);
		bool failed = result && result != -ECANCELED;

		if (failed)
			dm_report_job(job, result, &error);
		LOCK_TO_RETIRE(jobs);
		if (failed)
			record_failure(jobs, job, result, &error);
		finish(jobs, job, result);
	}
}

static int enqueue(struct dm_jobs *jobs, struct dm_job *job, struct dm_error *error)
{
	int result;

	DM_LOCK(&jobs->lock);
	result = admit(jobs, job, error);
	if (result)
		return result;
	if (jobs->async_count == MOST_ASYNC_JOBS)
		return dm_fail(error, EBUSY, "%d async jobs are waiting already", MOST_ASYNC_JOBS);
	if (jobs->runners < MOST_RUNNERS) {
		result = dm_task_start(run_queued_jobs, jobs);
		if (result && !jobs->runners)
			return dm_fail_call(error, result, "cannot start a thread");
		jobs->runners += !result;
	}
	jobs->async_count++;
	TAILQ_INSERT_TAIL(&jobs->queued, job, link);
	announce(job->device);
	return 0;
}

int dm_job_submit(struct dm_job *job, struct dm_error *error)
{
	int result = enqueue(jobs_of(job->device), job, error);

	if (result)
		job->free(job);
	return result;
}

static bool is_meant(const struct dm_job_filter *filter, const struct dm_device *device,
		     struct dm_node *target, struct dm_node *via)
{
	if (!filter->top)
		return device == filter->device ||
		       (target && target->tree->device == filter->device);
	return (target && dm_node_is_under(target, filter->top)) ||
	       (via && dm_node_is_under(via, filter->top));
}

static bool matches(const struct dm_job_filter *filter, const struct dm_job *job)
{
	if (!job->run || !is_meant(filter, job->device, job->target, job->via))
		return false;
	return !filter->loads_only || (job->loads && dm_overlap(job->range, filter->range).length);
}

/* A job on a whole directory is work on each file in it. */
static bool is_awaited(const struct dm_job_filter *filter, const struct dm_job *job)
{
	return matches(filter, job) ||
	       (job->run && filter->top && dm_node_is_under(filter->top, job->target));
}

static bool any_left(struct dm_jobs *jobs, const struct dm_job_filter *filter, uint64_t last,
		     bool cancelled_only)
{
	struct dm_job *const lists[] = { TAILQ_FIRST(&jobs->started), TAILQ_FIRST(&jobs->queued) };

	for (size_t i = 0; i < DM_COUNT(lists); i++)
		for (const struct dm_job *job = lists[i]; job; job = TAILQ_NEXT(job, link))
			if (job->serial <= last && (job->cancelled || !cancelled_only) &&
			    is_awaited(filter, job))
				return true;
	return false;
}

static int await(struct dm_jobs *jobs, const struct dm_job_filter *filter, bool cancelled_only,
		 struct dm_job *waiter, struct dm_error *error)
{
	uint64_t last = jobs->last_serial;
	int result = 0;

	while (!result && any_left(jobs, filter, last, cancelled_only)) {
		dm_wait_ms(&jobs->changed, &jobs->lock, CHECK_EVERY_MS);
		result = dm_job_check(waiter, error);
	}
	return result;
}

int dm_jobs_wait(struct dm_job_filter filter, struct dm_job *waiter, struct dm_error *error)
{
	struct dm_jobs *jobs = jobs_of(filter.device);
	const struct dm_outcome *latest = NULL;
	struct dm_outcome *outcome;
	struct dm_outcome *next;
	int result;

	LOCK_TO_RETIRE(jobs);
	if (waiter)
		waiter->awaits = &filter;
	result = await(jobs, &filter, false, waiter, error);
	if (waiter)
		waiter->awaits = NULL;
	HASH_ITER(hh, jobs->failed, outcome, next) {
		if (!dm_node_is_named(outcome->key.target))
			retire_outcome(jobs, outcome);
		else if (is_meant(&filter, outcome->device, outcome->key.target, outcome->via))
			latest = outcome;
	}
	if (result || !latest)
		return result;
	return dm_fail(error, -latest->result, "%s",
		       !filter.uid || filter.uid == latest->uid ? latest->text
								: "another user's job failed");
}

/* With NULL, every job. */
static bool may_cancel(const struct dm_job_filter *filter, const struct dm_job *job)
{
	return !filter || (matches(filter, job) &&
			   (filter->uid == job->uid || dm_may_control(job->device, filter->uid)));
}

static void cancel(struct dm_jobs *jobs, const struct dm_job_filter *filter)
{
	struct dm_job *job;

	for (struct dm_job *next = TAILQ_FIRST(&jobs->queued); (job = next);) {
		next = TAILQ_NEXT(job, link);
		if (may_cancel(filter, job)) {
			start(jobs, job);
			finish(jobs, job, -ECANCELED);
		}
	}
	TAILQ_FOREACH(job, &jobs->started, link)
		if (may_cancel(filter, job))
			job->cancelled = true;
}

int dm_jobs_cancel(struct dm_job_filter filter, struct dm_job *waiter, struct dm_error *error)
{
	struct dm_jobs *jobs = jobs_of(filter.device);

	LOCK_TO_RETIRE(jobs);
	cancel(jobs, &filter);
	return await(jobs, &filter, true, waiter, error);
}

void dm_jobs_close(struct dm_jobs *jobs)
{
	LOCK_TO_RETIRE(jobs);
	jobs->closed = true;
	cancel(jobs, NULL);
	while (!TAILQ_EMPTY(&jobs->started))
		pthread_cond_wait(&jobs->changed, &jobs->lock);
	while (jobs->failed)
		retire_outcome(jobs, jobs->failed);
}

static void add_progress(struct dm_progress *sum, const struct dm_job *job)
{
	uint64_t done = job->done;

	sum->done += done;
	sum->total += dm_max(done, job->total);
}

bool dm_jobs_progress(struct dm_jobs *jobs, uid_t uid, uint64_t tag, struct dm_progress *sum)
{
	const struct dm_job *job;
	const struct dm_job *other;
	bool found = false;

	DM_LOCK(&jobs->lock);
	TAILQ_FOREACH(job, &jobs->started, link) {
		if (job->run || !tag || job->tag != tag || job->uid != uid)
			continue;
		found = true;
		add_progress(sum, job);
		TAILQ_FOREACH(other, &jobs->started, link)
			if (waits_for(job, other))
				add_progress(sum, other);
	}
	return found;
}

static void list_job(const struct dm_job *job, struct dm_redacted_list *list)
{
	const struct dm_job_filter all = { .device = list->device };
	uint64_t done = job->done;

	if (!job->target || !is_meant(&all, job->device, job->target, NULL))
		return;
	fprintf(list->out, "%s id=%" PRIu64 " done=%" PRIu64 " total=%" PRIu64, job->verb,
		job->serial, done, dm_max(done, job->total));
	dm_redacted_end_line(list, job->target, job->uid);
}

static void list_jobs(struct dm_redacted_list *list)
{
	struct dm_jobs *jobs = jobs_of(list->device);
	const struct dm_job *job;

	DM_LOCK(&jobs->lock);
	TAILQ_FOREACH(job, &jobs->started, link)
		list_job(job, list);
	TAILQ_FOREACH(job, &jobs->queued, link)
		list_job(job, list);
}

void dm_jobs_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_redacted_print(device, reader, list_jobs, out);
}
