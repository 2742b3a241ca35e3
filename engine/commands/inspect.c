/* Commands and attributes that only look: verify, wait, cancel, the sums and the hash. */
#include "selection.h"

#include <dm/hash.h>
#include <dm/pagecache.h>
#include <dm/regions.h>
#include <dm/rights.h>

#include <inttypes.h>

#define HASH_PIECE (256 * DM_KIB)

struct tally {
	_Atomic uint64_t files, unchecked;
	struct dm_node *_Atomic an_unchecked;
};

static int expect_size(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	dm_job_expect(selection->args->job, file->size);
	return 0;
}

static int verify_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct tally *tally = selection->context;
	bool unchecked = false;
	int result = file->ops->verify(file, &unchecked, selection->args->job, error);

	tally->files++;
	if (unchecked && !result && !tally->unchecked++)
		tally->an_unchecked = file->node;
	return result;
}

static void report_unchecked(const struct dm_command_args *args, const struct tally *tally)
{
	struct dm_device *device = args->target->tree->device;
	const char *outcome = device->config.readonly ? "" : "; they are recorded now";
	DM_AUTO_FREE char *path = dm_node_path_for(tally->an_unchecked, args->caller);
	struct dm_error note;

	if (tally->files == 1)
		dm_explain(&note, "%s was unchecked: it had no checksums%s", path ?: "it", outcome);
	else
		dm_explain(&note,
			   "%" PRIu64 " of %" PRIu64 " files, such as %s, were unchecked: they had "
			   "no checksums%s",
			   tally->unchecked, tally->files, path ?: "one whose name is withheld",
			   outcome);
	note.node = path ? tally->an_unchecked->id : 0;
	dm_error_from(args->note, 0, "", &note);
	dm_report_node(args->target, args->caller->uid, "verify", -ENODATA, &note);
}

int dm_verify(const struct dm_command_args *args, struct dm_error *error)
{
	struct tally tally = { 0 };
	DM_AUTO_SELECTION struct dm_selection selection = { .context = &tally };
	int result;

	if (dm_in_regions(args->target))
		return dm_fail(error, EOPNOTSUPP, "a region has no checksums; verify its source");
	if (!args->target->tree->store)
		return dm_fail(error, EOPNOTSUPP, "there is no store to verify");
	result = dm_selection_begin(&selection, args, R_OK, error)
			 ?: dm_selection_run(&selection, DM_IN_TURN, expect_size, error)
			 ?: dm_selection_run(&selection, DM_AT_ONCE_REGARDLESS, verify_file, error);
	if (tally.unchecked)
		report_unchecked(args, &tally);
	if (selection.failed > 1 && result != -EINTR && result != -ECANCELED)
		return dm_error_prefix(error, result, "%" PRIu64 " files failed; the first",
				       selection.failed);
	return result;
}

static struct dm_job_filter filter_for(const struct dm_command_args *args)
{
	struct dm_device *device = args->target->tree->device;

	return (struct dm_job_filter){ .device = device,
				       .top = args->whole_device ? NULL : args->target,
				       .uid = args->caller->uid };
}

int dm_wait(const struct dm_command_args *args, struct dm_error *error)
{
	return dm_jobs_wait(filter_for(args), args->job, error);
}

int dm_cancel(const struct dm_command_args *args, struct dm_error *error)
{
	return dm_jobs_cancel(filter_for(args), args->job, error);
}

int dm_measure(struct dm_node *top, const struct dm_caller *caller, struct dm_residency *sum,
	       struct dm_job *job, struct dm_error *error)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	int result = dm_path_select_cached(top, caller, &nodes, job, error);

	for (size_t i = 0; i < nodes.count; i++)
		if (nodes.items[i]->file)
			dm_file_residency(nodes.items[i]->file, sum);
	return result;
}

static void free_state(XXH3_state_t **state)
{
	XXH3_freeState(*state);
}

int dm_hash_contents(struct dm_file *file, FILE *out, struct dm_job *job, struct dm_error *error)
{
	DM_CLEANUP(free_state) XXH3_state_t *state = XXH3_createState();
	DM_AUTO_FREE void *data = malloc(HASH_PIECE);
	struct dm_handle reader = { .file = file };
	XXH128_hash_t hash;
	size_t count = 1;

	if (!state || !data)
		return -ENOMEM;
	XXH3_128bits_reset(state);
	dm_file_collect(file, DM_WHOLE);
	for (struct dm_range piece = { 0, HASH_PIECE }; count; piece.offset += count) {
		int result;

		if (file->ops->advise)
			file->ops->advise(&reader, piece);
		result = dm_job_check(job, error) ?: dm_file_read(file, piece, data, &count, error);
		if (result)
			return result;
		XXH3_128bits_update(state, data, count);
	}
	hash = XXH3_128bits_digest(state);
	fprintf(out, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
	return 0;
}
