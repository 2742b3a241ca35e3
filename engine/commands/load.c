/* prefetch, pin and unpin. */
#include "selection.h"

#include <dm/pin.h>
#include <dm/regions.h>

#define SMALL_PAGE (4 * DM_KIB)
#define CHECK_EVERY_MS 50

/* What a load asks for, and what stands in its way. */
struct demand {
	uint64_t bytes;
	uint64_t memory; /* with each file rounded up as the device will */
	uint64_t pinned; /* of that, already */
	uint64_t held;   /* and not pinned */
};

static int add_demand(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct demand *demand = selection->context;
	struct dm_range range = dm_selection_pages(selection, file);
	uint64_t pinned;

	DM_LOCK(&file->node->lock);
	pinned = dm_ranges_overlap(&file->pins, range);
	demand->bytes += range.length;
	demand->memory += dm_round_up(range.length, SMALL_PAGE);
	demand->pinned += pinned;
	demand->held += file->holders ? range.length - pinned : 0;
	return 0;
}

static struct demand measure(struct dm_selection *selection)
{
	struct demand demand = { 0 };
	void *context = selection->context;

	selection->context = &demand;
	dm_selection_run(selection, DM_IN_TURN, add_demand, NULL);
	selection->context = context;
	return demand;
}

/* Refuses what cannot fit, before anything is evicted for it. */
static int check_room(struct dm_device *device, const struct demand *demand, struct dm_error *error)
{
	uint64_t capacity = device->memory->capacity;
	uint64_t pinned = device->pins.pinned;
	uint64_t held;
	uint64_t room;

	dm_holds_reap(device);
	held = dm_holds_unpinned_bytes(device);
	pinned -= dm_min(pinned, demand->pinned);
	held -= dm_min(held, demand->held);
	room = capacity - dm_min(capacity, pinned + held);
	if (demand->memory <= room)
		return 0;
	held = dm_holds_bytes(device);
	if (held) {
		dm_explain(error, "needs %s, but the device (%s) has room for %s: %s is held by %s",
			   DM_HUMAN(demand->memory), DM_HUMAN(capacity), DM_HUMAN(room),
			   DM_HUMAN(held), dm_holds_describe(device, NULL).text);
		return dm_error_cause(error, -ENOSPC, DM_CAUSE_HOLDERS);
	}
	return dm_fail(error, ENOSPC,
		       "needs %s, but the device (%s) has room for %s beside its pins",
		       DM_HUMAN(demand->memory), DM_HUMAN(capacity), DM_HUMAN(room));
}

static int load_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	if (!file->ops->load)
		return 0;
	return file->ops->load(file, dm_selection_pages(selection, file), true,
			       selection->args->job, error);
}

int dm_selection_load(struct dm_selection *selection, struct dm_error *error)
{
	struct demand demand = measure(selection);
	int result = selection->args->target->tree->store
			     ? check_room(selection->device, &demand, error)
			     : 0;

	dm_job_expect(selection->args->job, demand.bytes);
	return result ?: dm_selection_run(selection, DM_AT_ONCE, load_file, error);
}

static int unkeep_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	if (file->ops->unkeep)
		file->ops->unkeep(file, dm_clip(selection->args->range, DM_SIZE_MAX));
	return 0;
}

void dm_selection_unkeep(struct dm_selection *selection)
{
	dm_selection_run(selection, DM_IN_TURN, unkeep_file, NULL);
}

int dm_prefetch(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	int result = dm_selection_begin(&selection, args, R_OK, error);

	if (result)
		return result;
	result = dm_selection_load(&selection, error);
	dm_selection_unkeep(&selection);
	return result;
}

static bool any_being_pinned(const struct dm_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		if (nodes->items[i]->file && nodes->items[i]->file->being_pinned)
			return true;
	return false;
}

static void set_being_pinned(const struct dm_nodes *nodes, bool value)
{
	for (size_t i = 0; i < nodes->count; i++)
		if (nodes->items[i]->file)
			nodes->items[i]->file->being_pinned = value;
}

/* Two pins of one file take turns, so that the second finds the pages pinned and needs no budget.
 */
static int claim_files(struct dm_selection *selection, struct dm_error *error)
{
	struct dm_pin_budget *budget = &selection->device->pins;
	int result = 0;

	DM_LOCK(&budget->lock);
	while (!result && any_being_pinned(&selection->nodes)) {
		dm_wait_ms(&budget->released, &budget->lock, CHECK_EVERY_MS);
		result = dm_job_check(selection->args->job, error);
	}
	if (!result)
		set_being_pinned(&selection->nodes, true);
	return result;
}

static void release_files(struct dm_selection *selection)
{
	DM_LOCK(&selection->device->pins.lock);
	set_being_pinned(&selection->nodes, false);
	pthread_cond_broadcast(&selection->device->pins.released);
}

static int note_size(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	file->size_being_pinned = dm_file_size(file);
	return 0;
}

static int add_pins(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct dm_range asked = selection->args->range;
	/* Growth since then was neither reserved nor loaded: it is followed like any other. */
	struct dm_range pages =
		dm_clip(dm_selection_pages(selection, file), file->size_being_pinned);
	int result;

	pthread_mutex_lock(&file->node->lock);
	file->pins_follow |= !asked.offset && asked.length >= file->size_being_pinned;
	result = dm_pins_add(file, pages, selection->context);
	pthread_mutex_unlock(&file->node->lock);
	dm_pins_fit(file);
	/* A page may have gone since it was loaded: punched, or unkept by another command. */
	if (!result && file->node->tree->store)
		result = file->ops->load(file, pages, false, NULL, error);
	return result;
}

static int pin_claimed(struct dm_selection *selection, struct dm_error *error)
{
	struct demand demand;
	uint64_t reserved;
	int result;

	dm_selection_run(selection, DM_IN_TURN, note_size, NULL);
	demand = measure(selection);
	reserved = demand.bytes - demand.pinned;
	result = dm_pins_reserve(selection->device, reserved, error);
	if (result)
		return result;
	selection->context = &reserved;
	result = dm_selection_load(selection, error)
			 ?: dm_selection_run(selection, DM_IN_TURN, add_pins, error);
	selection->context = NULL;
	dm_selection_unkeep(selection);
	dm_pins_unreserve(selection->device, reserved);
	return result;
}

static bool has_file(const struct dm_nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		if (nodes->items[i]->file)
			return true;
	return false;
}

static void report_no_file(const struct dm_command_args *args)
{
	struct dm_error note;

	dm_explain(&note, "found no file, so nothing is pinned; %s",
		   dm_in_regions(args->target)
			   ? "only a mirror has memory of its own"
			   : "links that dangle or lead out of the device are skipped");
	dm_report_node(args->target, args->caller->uid, "pin", -ENODATA, &note);
}

int dm_pin(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	int result =
		dm_selection_begin(&selection, args, R_OK, error) ?: claim_files(&selection, error);

	if (result)
		return result;
	result = pin_claimed(&selection, error);
	if (result == -EDQUOT && dm_path_revisit_pinned(args->target->tree))
		result = pin_claimed(&selection, error);
	release_files(&selection);
	if (!result && !args->target->file && !has_file(&selection.nodes))
		report_no_file(args);
	return result;
}

static int unpin_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct dm_range range =
		selection->args->has_range ? dm_selection_pages(selection, file) : DM_WHOLE;

	DM_LOCK(&file->node->lock);
	return dm_pins_remove(file, range);
}

int dm_unpin(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };

	return dm_selection_begin(&selection, args, DM_SELECT_CACHED, error)
		       ?: dm_selection_run(&selection, DM_IN_TURN, unpin_file, error);
}

int dm_unpin_all(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	struct dm_device *device = args->target->tree->device;
	/* Also files that have lost their names, which no path can reach. */
	int result = dm_nodes_add_tree(&nodes, &device->buffers)
			     ?: dm_nodes_add_tree(&nodes, &device->regions);

	for (size_t i = 0; i < nodes.count; i++) {
		DM_LOCK(&nodes.items[i]->lock);
		if (nodes.items[i]->file)
			dm_pins_remove(nodes.items[i]->file, DM_WHOLE);
	}
	return result;
}
