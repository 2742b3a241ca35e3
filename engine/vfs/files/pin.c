#include <dm/pin.h>
#include <dm/rights.h>

int dm_pins_charge(struct dm_device *device, uint64_t bytes, struct dm_error *error)
{
	struct dm_pin_budget *budget = &device->pins;
	uint64_t limit = device->store ? budget->limit : UINT64_MAX;

	if (dm_add_within(&budget->spoken_for, bytes, limit))
		return 0;
	return dm_fail(error, EDQUOT, "needs %s, but %s of pin_limit (%s) is left", DM_HUMAN(bytes),
		       DM_HUMAN(limit - dm_min(limit, budget->spoken_for)), DM_HUMAN(limit));
}

void dm_pins_uncharge(struct dm_device *device, uint64_t bytes)
{
	device->pins.spoken_for -= bytes;
}

int dm_pins_add(struct dm_file *file, struct dm_range range, uint64_t *charged)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	uint64_t before = file->pins.total;
	int result = dm_ranges_add(&file->pins, dm_clip(range, file->size));
	uint64_t added = file->pins.total - before;
	uint64_t covered = dm_min(added, *charged);

	/* More than was charged is needed only if someone unpinned meanwhile. */
	*charged -= covered;
	budget->spoken_for += added - covered;
	budget->pinned += added;
	dm_ticker_wake(&dm_file_device(file)->engine->locker.ticker);
	dm_file_reconsider(file, range);
	return result;
}

static int cut(struct dm_file *file, struct dm_range range)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	uint64_t before = file->pins.total;
	int result = dm_ranges_remove(&file->pins, range);

	budget->pinned -= before - file->pins.total;
	budget->spoken_for -= before - file->pins.total;
	dm_file_reconsider(file, range);
	return result;
}

int dm_pins_remove(struct dm_file *file, struct dm_range range)
{
	if (!file->pins.count && !file->pins_follow)
		return 0;
	file->pins_follow = false;
	return cut(file, range);
}

/* What the item `index` of a set means in `file`. Holds the node's lock. */
static struct dm_range range_in(struct dm_file *file, const struct dm_pin_set *pins, size_t index)
{
	uint64_t page_size = dm_file_device(file)->config.page_size;

	return dm_clip(pins->whole ? DM_WHOLE : dm_widen(pins->ranges.items[index], page_size),
		       file->size);
}

/* Past the budget, adds none of them. Holds the node's lock. */
static int add_set(struct dm_file *file, const struct dm_pin_set *pins, struct dm_error *error)
{
	size_t count = pins->whole ? 1 : pins->ranges.count;
	uint64_t charged = 0;
	int result;

	for (size_t i = 0; i < count; i++) {
		struct dm_range range = range_in(file, pins, i);

		charged += range.length - dm_ranges_overlap(&file->pins, range);
	}
	result = dm_pins_charge(dm_file_device(file), charged, error);
	if (result)
		return result;
	file->pins_follow |= pins->whole;
	for (size_t i = 0; i < count && !result; i++)
		result = dm_pins_add(file, range_in(file, pins, i), &charged);
	dm_pins_uncharge(dm_file_device(file), charged);
	return result;
}

/* Sets `*grown` to what has been pinned and is yet to be loaded. */
static int fit(struct dm_file *file, struct dm_range *grown, struct dm_error *error)
{
	DM_LOCK(&file->node->lock);
	if (!file->pins.count && !file->pins_follow)
		return 0;
	cut(file, dm_span(file->size, DM_SIZE_MAX));
	if (file->pins_follow)
		*grown = dm_span(file->pins.total, file->size);
	if (!grown->length)
		return 0;
	return add_set(file, &(struct dm_pin_set){ .ranges = { grown, 1, grown->length } }, error);
}

void dm_pins_follow_growth(struct dm_file *file)
{
	if (file->pins_follow && file->pins.total < file->size)
		add_set(file, &(struct dm_pin_set){ .whole = true }, NULL);
}

void dm_pins_fit(struct dm_file *file)
{
	struct dm_range grown = { 0 };
	struct dm_error error;
	int result;

	error.text[0] = '\0';
	result = fit(file, &grown, &error);
	if (!result && grown.length && file->ops->load)
		result = file->ops->load(file, grown, NULL, &error);
	if (!result)
		return;
	dm_error_prefix(&error, result, "the pin no longer follows the file's growth");
	dm_report_node(file->node, geteuid(), "pin", result, &error);
	DM_LOCK(&file->node->lock);
	dm_pins_remove(file, dm_span(grown.offset, DM_SIZE_MAX));
}

static bool next_pin(struct dm_file *file, uint64_t offset, struct dm_range *pin)
{
	uint64_t end;

	DM_LOCK(&file->node->lock);
	if (!dm_ranges_at(&file->pins, offset, &end))
		offset = end;
	if (!dm_ranges_at(&file->pins, offset, &end))
		return false;
	*pin = dm_span(offset, end);
	return true;
}

static int load_pins(struct dm_job *job, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(job->target->file);
	int result = 0;

	for (struct dm_range pin = { 0 }; file && !result && next_pin(file, dm_end(pin), &pin);) {
		dm_job_expect(job, pin.length);
		result = file->ops->load(file, pin, job, error);
	}
	/* Replaced again already: its successor takes the pins. */
	if (result == -ESTALE)
		return 0;
	if (result) {
		DM_LOCK(&file->node->lock);
		dm_pins_remove(file, DM_WHOLE);
	} else if (file) {
		dm_swap_lock_pins(file);
	}
	return dm_node_error(job->target, result, error);
}

static void free_job(struct dm_job *job)
{
	dm_node_put(job->target);
	free(job);
}

static int start_loading(struct dm_file *file, struct dm_error *error)
{
	struct dm_job *job = malloc(sizeof(*job));

	if (!job)
		return -ENOMEM;
	*job = (struct dm_job){ .device = dm_file_device(file),
				.verb = "pin",
				.loads = true,
				.command = "pin",
				.target = dm_node_get(file->node),
				.range = DM_WHOLE,
				.uid = geteuid(),
				.run = load_pins,
				.free = free_job };
	return dm_job_submit(job, error);
}

struct dm_pin_set dm_pins_take(struct dm_file *file)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	struct dm_pin_set pins;

	DM_LOCK(&file->node->lock);
	pins = (struct dm_pin_set){ file->pins, file->pins_follow };
	if (!pins.whole && !pins.ranges.count)
		return pins;
	file->pins = (struct dm_ranges){ 0 };
	file->pins_follow = false;
	budget->pinned -= pins.ranges.total;
	budget->spoken_for -= pins.ranges.total;
	dm_file_reconsider(file, DM_WHOLE);
	return pins;
}

void dm_pins_give(struct dm_file *heir, struct dm_pin_set *pins)
{
	struct dm_error error = { 0 };
	int result;

	if (!pins->whole && !pins->ranges.count)
		return;
	pthread_mutex_lock(&heir->node->lock);
	/* This learns what was written to it directly. */
	dm_file_refresh(heir);
	result = add_set(heir, pins, &error);
	pthread_mutex_unlock(&heir->node->lock);
	if (!result && heir->ops->load)
		result = start_loading(heir, &error);
	dm_ranges_remove(&pins->ranges, DM_WHOLE);
	if (result) {
		dm_error_prefix(&error, result, "the file was replaced, and its pin is dropped");
		dm_report_node(heir->node, geteuid(), "pin", result, &error);
	}
	DM_LOCK(&heir->node->lock);
	/* Over the budget, it has only its own pins. It may also have been removed meanwhile. */
	if ((result && result != -EDQUOT) || !dm_node_is_named(heir->node))
		dm_pins_remove(heir, DM_WHOLE);
}

void dm_pins_inherit(struct dm_file *heir, struct dm_file *old)
{
	struct dm_pin_set pins = dm_pins_take(old);

	dm_pins_give(heir, &pins);
}
