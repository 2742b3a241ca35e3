/* commit, evict and unmap: getting data out of where it is cached. */
#include "selection.h"

#include <dm/pagecache.h>
#include <dm/pin.h>
#include <dm/regions.h>
#include <dm/rights.h>
#include <dm/write_token.h>

#include <inttypes.h>

#define CLOSE_GRACE_MS 200

static int expect_dirty(struct dm_selection *selection, struct dm_file *file,
			struct dm_error *error)
{
	struct dm_residency residency = { 0 };

	dm_file_residency(file, &residency);
	dm_job_expect(selection->args->job,
		      dm_min(residency.dirty, dm_selection_pages(selection, file).length));
	return 0;
}

/* Without a range, also what is appended while the command runs. */
static struct dm_range pages_or_all(const struct dm_selection *selection, struct dm_file *file)
{
	return selection->args->has_range ? dm_selection_pages(selection, file) : DM_WHOLE;
}

static int commit_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct dm_range range = pages_or_all(selection, file);

	dm_file_collect(file, range);
	return dm_file_sync(file, range, selection->args->job, error);
}

static int sync_directories(struct dm_selection *selection, struct dm_error *error)
{
	struct dm_node *target = selection->args->target;
	int result = 0;

	if (target == target->tree->root)
		return dm_tree_sync_all(target->tree, error);
	for (size_t i = 0; i < selection->nodes.count && !result; i++)
		if (!selection->nodes.items[i]->file)
			result = dm_node_sync(selection->nodes.items[i], error);
	return result;
}

static int commit_work(struct dm_selection *selection, struct dm_error *error)
{
	dm_selection_run(selection, DM_IN_TURN, expect_dirty, NULL);
	return dm_selection_run(selection, DM_AT_ONCE_REGARDLESS, commit_file, error)
		       ?: sync_directories(selection, error);
}

/* What the end of the mount would flush, so that a failure comes while it can still be mended. */
static int flush_mirrors(struct dm_device *device, const struct dm_caller *caller,
			 struct dm_error *error)
{
	int result = 0;

	for (struct dm_node *node = NULL; dm_tree_step(&device->regions, &node);) {
		DM_AUTO_USE struct dm_file *file = result ? NULL : dm_file_use(node->file);

		if (!file)
			continue;
		dm_file_collect(file, DM_WHOLE);
		if (file->ops->save)
			result = dm_node_error_for(node, caller, file->ops->save(file, error),
						   error);
	}
	return result;
}

int dm_commit(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	struct dm_device *device = args->target->tree->device;
	bool by_owner = dm_may_control(device, args->caller->uid);
	int flushed =
		args->whole_device && by_owner ? flush_mirrors(device, args->caller, error) : 0;
	struct dm_error *first = flushed ? NULL : error;
	int result = dm_selection_begin(
			     &selection, args,
			     DM_SELECT_CACHED | DM_SELECT_ANY_REGION | (by_owner ? 0 : W_OK), first)
			     ?: commit_work(&selection, first);

	return flushed ?: result;
}

static bool is_held(struct dm_file *file)
{
	dm_holds_reap_file(file);
	DM_LOCK(&file->node->lock);
	return dm_file_is_held(file);
}

/* By the reservations: a hold that is ending leaves the list of holders before it frees its pages.
 */
static bool is_held_within(struct dm_file *file, struct dm_range range)
{
	DM_LOCK(&file->node->lock);
	return file->size
		       ? dm_reservations_overlap(file, DM_RESERVE_HOLD, dm_clip(range, file->size))
		       : dm_file_is_held(file);
}

static int check_not_held(struct dm_selection *selection, struct dm_file *file,
			  struct dm_error *error)
{
	struct dm_range range = pages_or_all(selection, file);

	/* A hold on other ranges is not worth waiting for. */
	if (!is_held_within(file, range) || !dm_file_stays_busy(file, is_held, CLOSE_GRACE_MS) ||
	    !is_held_within(file, range))
		return 0;
	return dm_fail(error, EBUSY, "%s is held by %s", DM_HUMAN(dm_holds_overlap(file, range)),
		       dm_holds_describe(selection->device, file).text);
}

static int check_evictable(struct dm_selection *selection, struct dm_file *file,
			   struct dm_error *error)
{
	struct dm_range range = dm_selection_pages(selection, file);
	uint64_t pinned;

	pthread_mutex_lock(&file->node->lock);
	pinned = dm_ranges_overlap(&file->pins, range);
	pthread_mutex_unlock(&file->node->lock);
	if (pinned)
		return dm_fail(error, EBUSY, "%s is pinned; unpin it first", DM_HUMAN(pinned));
	return check_not_held(selection, file, error);
}

static int evict_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct dm_range range = pages_or_all(selection, file);

	dm_file_collect(file, range);
	/* The kernel's copy goes too, or it would be served in place of a load. */
	dm_file_trim(file, range);
	return file->ops->evict(file, range, selection->args->job, error);
}

static int check_has_store(const struct dm_command_args *args, struct dm_error *error)
{
	if (args->target->tree->store)
		return 0;
	return dm_fail(error, EOPNOTSUPP,
		       "there is no store, so device memory has the only copy; rm frees it");
}

int dm_evict(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };

	if (dm_in_regions(args->target))
		return dm_evict_regions(args, error);
	if (args->target == args->target->tree->root)
		dm_path_revisit_pinned(args->target->tree);
	return check_has_store(args, error)
		       ?: dm_selection_begin(&selection, args, DM_SELECT_CACHED, error)
		       ?: dm_selection_run(&selection, DM_IN_TURN, check_evictable, error)
		       ?: commit_work(&selection, error)
		       ?: dm_selection_run(&selection, DM_AT_ONCE, evict_file, error);
}

static int check_alignment(const struct dm_command_args *args, struct dm_error *error)
{
	uint64_t align = args->target->tree->device->config.unmap_align;
	struct dm_range range = args->range;

	if (!args->has_range ||
	    (range.offset % align == 0 &&
	     (range.length % align == 0 || dm_end(range) >= dm_file_size(args->target->file))))
		return 0;
	return dm_fail(error, EINVAL,
		       "offset and length must be multiples of unmap_align (%s, %" PRIu64 " bytes)",
		       DM_HUMAN(align), align);
}

static int unpin_and_evict(struct dm_selection *selection, struct dm_file *file,
			   struct dm_error *error)
{
	struct dm_range range = pages_or_all(selection, file);
	int result;

	pthread_mutex_lock(&file->node->lock);
	result = dm_pins_remove(file, range);
	pthread_mutex_unlock(&file->node->lock);
	return result ?: evict_file(selection, file, error);
}

static int punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	DM_AUTO_CHANGE struct dm_change change = { .file = file,
						   .range = range,
						   .route = DM_BEHIND_CACHE };

	dm_change_begin(&change);
	return dm_file_punch(file, range, error);
}

static int punch_for(const struct dm_caller *caller, struct dm_file *file, struct dm_range range,
		     struct dm_error *error)
{
	DM_AUTO_TOKEN struct dm_file *token = NULL;
	int result = dm_write_token_take(file, &token, error);

	return result ?: dm_node_note_writer(file->node, caller) ?: punch(file, range, error);
}

static int discard_range(struct dm_selection *selection, struct dm_file *file,
			 struct dm_error *error)
{
	uint64_t page_size = selection->device->config.page_size;
	struct dm_range range = dm_selection_range(selection, file);
	struct dm_range whole_pages = dm_narrow(
		dm_end(range) < file->size ? range : dm_span(range.offset, DM_SIZE_MAX), page_size);
	int result = range.length ? punch_for(selection->args->caller, file, range, error) : 0;

	if (!result) {
		DM_LOCK(&file->node->lock);
		result = dm_pins_remove(file, whole_pages);
	}
	if (!result && file->ops->evict && whole_pages.length)
		result = file->ops->evict(file, whole_pages, selection->args->job, error);
	return result;
}

static int check_unmap(const struct dm_command_args *args, struct dm_error *error)
{
	if (!args->discard)
		return check_has_store(args, error);
	if (!args->target->file || (args->job && args->job->via))
		return dm_fail(error, EINVAL,
			       "discard takes one regular file, and no directory or link");
	return dm_tree_check_writable(args->target->tree, error);
}

static int unmap_buffers(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	struct dm_job_filter loads = { .device = args->target->tree->device,
				       .top = args->target,
				       .uid = args->caller->uid,
				       .loads_only = true,
				       .range = args->range };
	int result = check_unmap(args, error)
			     ?: dm_selection_begin(&selection, args, args->discard ? W_OK : DM_SELECT_CACHED, error)
			     ?: check_alignment(args, error)
			     ?: dm_selection_run(&selection, DM_IN_TURN, check_not_held, error);

	if (result || args->dry_run)
		return result;
	result = dm_jobs_cancel(loads, args->job, error);
	if (result)
		return result;
	if (args->discard)
		return dm_selection_run(&selection, DM_IN_TURN, discard_range, error);
	/* The pins go only once the data is safe. */
	return commit_work(&selection, error)
		       ?: dm_selection_run(&selection, DM_AT_ONCE, unpin_and_evict, error);
}

int dm_unmap(const struct dm_command_args *args, struct dm_error *error)
{
	return (dm_in_regions(args->target) ? dm_unmap_regions : unmap_buffers)(args, error);
}
