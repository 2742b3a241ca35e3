/* A mount's running commands: listing and cancelling them, and what became of the `async` ones. */
#pragma once

#include <dm/job.h>
#include <dm/node.h>

struct dm_jobs {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, dm_job) started, queued;
	struct dm_outcome *failed; /* by target and verb */
	/* Finished with, and to be freed outside the lock. */
	struct dm_job *retired_jobs;
	struct dm_outcome *retired_outcomes;
	uint64_t last_serial;
	size_t async_count, runners;
	bool closed;
	_Atomic uint64_t announced_ms;
};

/* Which jobs are meant: those at or under `top`, or with no `top` all of the device's. */
struct dm_job_filter {
	struct dm_device *device;
	struct dm_node *top;
	uid_t uid;       /* who is asking: others' jobs are cancelled only for the device's owner */
	bool loads_only; /* the jobs that load some of `range` */
	struct dm_range range;
};

void dm_jobs_init(struct dm_jobs *jobs);
/* Cancels every job, waits for them, and refuses new ones. */
void dm_jobs_close(struct dm_jobs *jobs);

/* Lists a job for as long as the caller runs it. Only a job that began is ended. */
int dm_job_begin(struct dm_job *job, struct dm_error *error);
void dm_job_end(struct dm_job *job, int result);

/* Queues an async job, which reports its own failure. Frees it even if this fails. */
int dm_job_submit(struct dm_job *job, struct dm_error *error);

/* Waits for the async jobs that are there now, then gives the latest failure that stands. */
int dm_jobs_wait(struct dm_job_filter filter, struct dm_job *waiter, struct dm_error *error);
/* Cancels async jobs, and waits until they have stopped. */
int dm_jobs_cancel(struct dm_job_filter filter, struct dm_job *waiter, struct dm_error *error);

struct dm_progress {
	uint64_t done, total;
};

/* Sums the jobs with that tag for which `uid` is waiting; a `wait` counts those that it awaits.
 * Returns whether there are any. */
bool dm_jobs_progress(struct dm_jobs *jobs, uid_t uid, uint64_t tag, struct dm_progress *sum);

void dm_jobs_print(struct dm_device *device, const struct dm_caller *reader, FILE *out);
