#include <dm/pin.h>
#include <dm/rights.h>

int dm_pins_reserve(struct dm_device *device, uint64_t bytes, struct dm_error *error)
{
	struct dm_pin_budget *budget = &device->pins;
	uint64_t limit = device->store ? budget->limit : UINT64_MAX;

	if (dm_add_within(&budget->spoken_for, bytes, limit))
		return 0;
	return dm_fail(error, EDQUOT, "needs %s, but %s of pin_limit (%s) is left", DM_HUMAN(bytes),
		       DM_HUMAN(limit - dm_min(limit, budget->spoken_for)), DM_HUMAN(limit));
}

void dm_pins_unreserve(struct dm_device *device, uint64_t bytes)
{
	device->pins.spoken_for -= bytes;
}

static void reconsider(struct dm_file *file, struct dm_range range)
{
	if (file->ops->reconsider)
		file->ops->reconsider(file, range);
	else
		dm_file_anchor(file, false);
}

int dm_pins_add(struct dm_file *file, struct dm_range range, uint64_t *reserved)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	uint64_t before = file->pins.total;
	int result = dm_ranges_add(&file->pins, dm_clip(range, file->size));
	uint64_t added = file->pins.total - before;
	uint64_t covered = dm_min(added, *reserved);

	/* More than was reserved is needed only if someone unpinned meanwhile. */
	*reserved -= covered;
	budget->spoken_for += added - covered;
	budget->pinned += added;
	reconsider(file, range);
	return result;
}

static int cut(struct dm_file *file, struct dm_range range)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	uint64_t before = file->pins.total;
	int result = dm_ranges_remove(&file->pins, range);

	budget->pinned -= before - file->pins.total;
	budget->spoken_for -= before - file->pins.total;
	reconsider(file, range);
	return result;
}

int dm_pins_remove(struct dm_file *file, struct dm_range range)
{
	if (!file->pins.count && !file->pins_follow)
		return 0;
	file->pins_follow = false;
	return cut(file, range);
}

/* Holds the node's lock. */
static int add_within_budget(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	uint64_t reserved = dm_clip(range, file->size).length;
	int result = dm_pins_reserve(dm_file_device(file), reserved, error);

	if (result)
		return result;
	result = dm_pins_add(file, range, &reserved);
	dm_pins_unreserve(dm_file_device(file), reserved);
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
	return grown->length ? add_within_budget(file, *grown, error) : 0;
}

void dm_pins_fit(struct dm_file *file)
{
	struct dm_range grown = { 0 };
	struct dm_error error;
	int result;

	error.text[0] = '\0';
	result = fit(file, &grown, &error);
	if (!result && grown.length && file->ops->load)
		result = file->ops->load(file, grown, false, NULL, &error);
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
		result = file->ops->load(file, pin, false, job, error);
	}
	/* Replaced again already: its successor takes the pins. */
	if (result == -ESTALE)
		return 0;
	if (result) {
		DM_LOCK(&file->node->lock);
		dm_pins_remove(file, DM_WHOLE);
	}
	return dm_node_blame(job->target, result, error);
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
				.command = "pin",
				.target = dm_node_get(file->node),
				.range = DM_WHOLE,
				.uid = geteuid(),
				.run = load_pins,
				.free = free_job };
	return dm_job_submit(job, error);
}

/* Moves the file's pins to `*pins`, off the budget. Returns whether they were on all of it. */
static bool take_pins(struct dm_file *file, struct dm_ranges *pins)
{
	struct dm_pin_budget *budget = &dm_file_device(file)->pins;
	bool whole;

	DM_LOCK(&file->node->lock);
	whole = file->pins_follow;
	*pins = file->pins;
	file->pins = (struct dm_ranges){ 0 };
	file->pins_follow = false;
	budget->pinned -= pins->total;
	budget->spoken_for -= pins->total;
	reconsider(file, DM_WHOLE);
	return whole;
}

static int give_pins(struct dm_file *file, const struct dm_ranges *pins, bool whole,
		     struct dm_error *error)
{
	uint64_t page_size = dm_file_device(file)->config.page_size;
	int result = 0;

	DM_LOCK(&file->node->lock);
	file->pins_follow |= whole;
	if (whole)
		return add_within_budget(file, dm_span(file->pins.total, DM_SIZE_MAX), error);
	for (size_t i = 0; i < pins->count && !result; i++)
		result = add_within_budget(file, dm_widen(pins->items[i], page_size), error);
	return result;
}

void dm_pins_inherit(struct dm_file *heir, struct dm_file *old)
{
	struct dm_error error = { 0 };
	struct dm_ranges pins;
	bool whole = take_pins(old, &pins);
	int result;

	if (!whole && !pins.count)
		return;
	result = give_pins(heir, &pins, whole, &error) ?: start_loading(heir, &error);
	dm_ranges_remove(&pins, DM_WHOLE);
	if (!result)
		return;
	dm_error_prefix(&error, result, "the file changed in the store, and its pin is dropped");
	dm_report_node(heir->node, geteuid(), "pin", result, &error);
	DM_LOCK(&heir->node->lock);
	dm_pins_remove(heir, DM_WHOLE);
}
