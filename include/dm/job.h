/* A long piece of work: its progress and its cancellation. jobs.h runs and lists them. */
#pragma once

#include <dm/error.h>

#include <sys/queue.h>

/* Asks whether whoever waits for a job has given up. */
struct dm_interrupt {
	bool (*wanted)(struct dm_interrupt *interrupt);
};

/* All zeros is a job that nobody sees and nothing stops. Functions that take a job accept NULL
 * for that too. */
struct dm_job {
	/* Set by the owner, who keeps them alive. */
	struct dm_device *device; /* where it was asked for, and where a failure is reported */
	const char *verb;         /* only to show, and to tell outcomes apart */
	bool loads;               /* it makes `range` resident */
	const char *command;      /* as typed */
	struct dm_node *target;   /* or NULL */
	struct dm_node *via;      /* where the target was named, if through a link; or NULL */
	struct dm_range range;
	uid_t uid;
	uint64_t tag;                   /* for dm_jobs_progress(); or 0 */
	struct dm_interrupt *interrupt; /* or NULL */
	/* An async job has these two. `free` is the last call, and holds no lock of the jobs. */
	int (*run)(struct dm_job *job, struct dm_error *error);
	void (*free)(struct dm_job *job);

	_Atomic uint64_t done, total;
	atomic_bool cancelled;

	/* The list's. */
	void (*advanced)(struct dm_job *job); /* or NULL */
	uint64_t serial;
	const struct dm_job_filter *awaits; /* under the lock of the jobs */
	TAILQ_ENTRY(dm_job) link;
	struct dm_job *next_retired;
};

/* -ECANCELED or -EINTR once the job should stop. */
int dm_job_check(struct dm_job *job, struct dm_error *error);
void dm_job_expect(struct dm_job *job, uint64_t bytes);
void dm_job_advance(struct dm_job *job, uint64_t bytes);
