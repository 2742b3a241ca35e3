/* prefetch, pin and unpin. */
#include "selection.h"

#include <dm/pin.h>
#include <dm/regions.h>
#include <dm/rights.h>

#define SMALL_PAGE (4 * DM_KIB)
#define CHECK_EVERY_MS 50
#define RANGES_AT_ONCE 8

/* Holds the node's lock. */
static void plan_range(struct dm_load *load, struct dm_file *file, struct dm_range range)
{
	load->bytes += range.length;
	load->memory += dm_round_up(range.length, SMALL_PAGE);
	load->pinned += dm_ranges_overlap(&file->pins, range);
	load->held += dm_holds_unpinned_overlap(file, range);
}

static void plan_file(struct dm_load *load, struct dm_reservation wanted)
{
	struct dm_file *file = wanted.file;

	DM_LOCK(&file->node->lock);
	if (file->state == DM_FILE_GONE)
		return;
	load->reservations[load->count++] = wanted;
	if (!wanted.only) {
		plan_range(load, file, wanted.range);
		return;
	}
	DM_FOR_RANGES(range, wanted.only)
		plan_range(load, file, *range);
}

/* Fixes the ranges and sums them up, but reserves nothing yet. */
static int plan(struct dm_load *load, const struct dm_selection *selection,
		enum dm_reservation_kind kind)
{
	load->reservations = calloc(selection->nodes.count ?: 1, sizeof(*load->reservations));
	if (!load->reservations)
		return -ENOMEM;
	for (size_t i = 0; i < selection->nodes.count; i++) {
		struct dm_reservation wanted = { .file = selection->nodes.items[i]->file,
						 .kind = kind,
						 .only = selection->only };

		if (!wanted.file)
			continue;
		wanted.range = dm_selection_pages(selection, wanted.file);
		plan_file(load, wanted);
	}
	return 0;
}

/* Refuses what cannot fit, before anything is evicted for it. */
static int check_room(struct dm_device *device, const struct dm_load *load, struct dm_error *error)
{
	uint64_t capacity = device->memory->capacity;
	uint64_t pinned = device->pins.pinned;
	uint64_t held;
	uint64_t room;

	dm_holds_reap(device);
	held = dm_holds_unpinned_bytes(device);
	pinned -= dm_min(pinned, load->pinned);
	held -= dm_min(held, load->held);
	room = capacity - dm_min(capacity, pinned + held);
	if (load->memory <= room)
		return 0;
	held = dm_holds_bytes(device);
	if (held) {
		dm_explain(error, "needs %s, but the device (%s) has room for %s: %s is held by %s",
			   DM_HUMAN(load->memory), DM_HUMAN(capacity), DM_HUMAN(room),
			   DM_HUMAN(held), dm_holds_describe(device, NULL).text);
		return dm_error_cause(error, -ENOSPC, DM_CAUSE_HOLDERS);
	}
	return dm_fail(error, ENOSPC,
		       "needs %s, but the device (%s) has room for %s beside its pins",
		       DM_HUMAN(load->memory), DM_HUMAN(capacity), DM_HUMAN(room));
}

static int reserve_file(const struct dm_command_args *args, struct dm_reservation *reservation,
			struct dm_error *error)
{
	struct dm_node *node = reservation->file->node;
	int result;

	pthread_mutex_lock(&node->lock);
	result = dm_reservation_begin(reservation, error);
	pthread_mutex_unlock(&node->lock);
	return node == args->target ? result : dm_node_error_for(node, args->caller, result, error);
}

static int load_range(uint64_t index, void *context, struct dm_error *error)
{
	const struct dm_selection *selection = context;
	struct dm_file *file = selection->args->target->file;

	return file->ops->load(file, selection->only->items[index], selection->args->job, error);
}

static int load_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	if (!file->ops->load)
		return 0;
	if (selection->only)
		return dm_parallel((struct dm_loop){ .count = selection->only->count,
						     .width = RANGES_AT_ONCE,
						     .run = load_range,
						     .context = selection },
				   error);
	return file->ops->load(file, dm_selection_pages(selection, file), selection->args->job,
			       error);
}

static int reserve_and_load(struct dm_load *load, struct dm_selection *selection,
			    struct dm_error *error)
{
	const struct dm_command_args *args = selection->args;
	int result = args->target->tree->store ? check_room(selection->device, load, error) : 0;

	dm_job_expect(args->job, load->bytes);
	for (size_t i = 0; i < load->count && !result; i++)
		result = reserve_file(args, &load->reservations[i], error);
	return result ?: dm_selection_run(selection, DM_AT_ONCE, load_file, error);
}

int dm_load(struct dm_load *load, struct dm_selection *selection, enum dm_reservation_kind kind,
	    struct dm_error *error)
{
	return plan(load, selection, kind) ?: reserve_and_load(load, selection, error);
}

void dm_load_end(struct dm_load *load)
{
	for (size_t i = 0; i < load->count; i++) {
		struct dm_file *file = load->reservations[i].file;
		/* A mirror that is reserved does not go idle, so it does when this use ends. */
		DM_AUTO_USE struct dm_file *used =
			dm_file_is(file, DM_KIND_MIRROR) ? dm_file_use(file) : NULL;

		DM_LOCK(&file->node->lock);
		dm_reservation_end(&load->reservations[i]);
	}
	free(load->reservations);
}

int dm_prefetch(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	DM_AUTO_LOAD struct dm_load load = { 0 };

	return dm_selection_begin(&selection, args, R_OK, error)
		       ?: dm_load(&load, &selection, DM_RESERVE_PREFETCH, error);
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

/* Pins what was reserved and loaded, and pays for it from `*charged`. */
static int keep(const struct dm_reservation *reservation, struct dm_range asked, uint64_t *charged)
{
	struct dm_file *file = reservation->file;

	DM_LOCK(&file->node->lock);
	if (file->state == DM_FILE_GONE)
		return 0;
	file->pins_follow |= !asked.offset && asked.length >= file->size;
	return dm_pins_add(file, reservation->range, charged);
}

static int finish_pin(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	dm_pins_fit(file);
	dm_swap_lock_pins(file);
	return 0;
}

static int pin_claimed(struct dm_selection *selection, struct dm_error *error)
{
	DM_AUTO_LOAD struct dm_load load = { 0 };
	int result = plan(&load, selection, DM_RESERVE_TO_KEEP);
	uint64_t charged = load.bytes - load.pinned;

	result = result ?: dm_pins_charge(selection->device, charged, error);
	if (result)
		return result;
	result = reserve_and_load(&load, selection, error);
	for (size_t i = 0; i < load.count && !result; i++)
		result = keep(&load.reservations[i], selection->args->range, &charged);
	dm_pins_uncharge(selection->device, charged);
	return result ?: dm_selection_run(selection, DM_IN_TURN, finish_pin, error);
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

static int unpin_range(struct dm_file *file, struct dm_range range)
{
	int result;

	pthread_mutex_lock(&file->node->lock);
	result = dm_pins_remove(file, range);
	pthread_mutex_unlock(&file->node->lock);
	dm_swap_lock_pins(file);
	return result;
}

static int unpin_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	struct dm_range range =
		selection->args->has_range ? dm_selection_pages(selection, file) : DM_WHOLE;

	return unpin_range(file, range);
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

	for (size_t i = 0; i < nodes.count; i++)
		if (nodes.items[i]->file)
			unpin_range(nodes.items[i]->file, DM_WHOLE);
	return result;
}
