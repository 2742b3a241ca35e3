#include <dm/job.h>

int dm_job_check(struct dm_job *job, struct dm_error *error)
{
	if (job && job->cancelled)
		return dm_fail(error, ECANCELED, "cancelled");
	if (job && job->interrupt && job->interrupt->wanted(job->interrupt))
		return dm_fail(error, EINTR, "interrupted");
	return 0;
}

void dm_job_expect(struct dm_job *job, uint64_t bytes)
{
	if (job)
		job->total += bytes;
}

void dm_job_advance(struct dm_job *job, uint64_t bytes)
{
	if (!job)
		return;
	job->done += bytes;
	if (job->advanced)
		job->advanced(job);
}
