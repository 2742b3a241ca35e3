/* Who holds how much, and `hold_limit`. */
#include "held.h"

#include <dm/redacted.h>
#include <dm/rights.h>

#define EVERYONE ((uid_t)-1)

/* The static functions hold the lock of the holds. */

static bool has_direct_open(const struct dm_held *held)
{
	const struct dm_holder *holder;

	TAILQ_FOREACH(holder, &held->holders, link)
		if (!holder->attaches && !holder->lingers)
			return true;
	return false;
}

/* A closed open's hold lingers for as long as anyone has the file open, which is not its user's
 * doing. */
static bool is_charged_to(const struct dm_held *held, const struct dm_holder *holder, uid_t uid)
{
	return uid == EVERYONE ||
	       (holder->uid == uid && !(holder->lingers && has_direct_open(held)));
}

/* Whether `uid` holds the byte at `offset`. Sets `*until` to how far that is so at least. */
static bool is_held_at(const struct dm_held *held, uid_t uid, uint64_t offset, uint64_t *until)
{
	const struct dm_holder *holder;
	uint64_t gap_end = DM_SIZE_MAX;

	TAILQ_FOREACH(holder, &held->holders, link) {
		*until = DM_SIZE_MAX;
		if (is_charged_to(held, holder, uid) &&
		    (!holder->pages.count || dm_ranges_at(&holder->pages, offset, until)))
			return true;
		gap_end = dm_min(gap_end, *until);
	}
	*until = gap_end;
	return false;
}

/* Bytes that are held twice count once. `held` may be NULL. */
static uint64_t overlap(const struct dm_held *held, uid_t uid, struct dm_range range)
{
	uint64_t bytes = 0;

	range = dm_clip(range, held ? held->file->size : 0);
	for (uint64_t until; range.length; range = dm_span(until, dm_end(range)))
		if (is_held_at(held, uid, range.offset, &until))
			bytes += dm_clip(range, until).length;
	return bytes;
}

static uint64_t total(const struct dm_holds *holds, uid_t uid)
{
	uint64_t bytes = 0;

	for (const struct dm_held *held = holds->by_file; held; held = held->hh.next)
		bytes += overlap(held, uid, DM_WHOLE);
	return bytes;
}

uint64_t dm_holds_limit(const struct dm_device *device)
{
	struct dm_amount setting = device->config.hold_limit;

	return setting.unit == DM_UNSET ? DM_NO_LIMIT
					: dm_amount_of(setting, device->memory->capacity);
}

static bool is_limited(const struct dm_device *device, uid_t uid)
{
	return dm_holds_limit(device) != DM_NO_LIMIT && !dm_may_control(device, uid);
}

static int check_limit(struct dm_device *device, uid_t uid, uint64_t added, struct dm_error *error)
{
	uint64_t limit = dm_holds_limit(device);
	uint64_t bytes = total(&device->holds, uid);

	if (added <= limit - dm_min(limit, bytes))
		return 0;
	return dm_fail(error, EDQUOT, "user %u holds %s, and %s more would pass hold_limit (%s)",
		       uid, DM_HUMAN(bytes), DM_HUMAN(added), DM_HUMAN(limit));
}

int dm_held_admit(struct dm_file *file, uid_t uid, const struct dm_ranges *pages,
		  struct dm_error *error)
{
	const struct dm_held *held = dm_held_find(file);
	struct dm_range all = dm_span(0, file->size);
	uint64_t added;

	if (!is_limited(dm_file_device(file), uid))
		return 0;
	added = pages->count ? pages->total : all.length - overlap(held, uid, all);
	DM_FOR_RANGES(range, pages)
		added -= overlap(held, uid, *range);
	return check_limit(dm_file_device(file), uid, added, error);
}

int dm_holds_admit(struct dm_file *file, uid_t uid, const struct dm_ranges *pages,
		   struct dm_error *error)
{
	DM_LOCK(&dm_holds_of(file)->lock);
	return dm_held_admit(file, uid, pages, error);
}

int dm_holds_admit_growth(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	struct dm_device *device = dm_file_device(file);
	uint64_t added = dm_span(file->size, size).length;
	const struct dm_holder *holder;
	const struct dm_held *held;
	int result = 0;

	if (!added || dm_holds_limit(device) == DM_NO_LIMIT)
		return 0;
	DM_LOCK(&device->holds.lock);
	held = dm_held_find(file);
	if (!held)
		return 0;
	TAILQ_FOREACH(holder, &held->holders, link)
		if (!result && !holder->pages.count && is_limited(device, holder->uid) &&
		    is_charged_to(held, holder, holder->uid))
			result = check_limit(device, holder->uid, added, error);
	return result ? dm_error_prefix(error, result, "it cannot grow while it is held") : 0;
}

uint64_t dm_holds_overlap(struct dm_file *file, struct dm_range range)
{
	DM_LOCK(&dm_holds_of(file)->lock);
	return overlap(dm_held_find(file), EVERYONE, range);
}

uint64_t dm_holds_unpinned_overlap(struct dm_file *file, struct dm_range range)
{
	const struct dm_held *held;
	uint64_t bytes;

	if (!dm_file_is_held(file))
		return 0;
	DM_LOCK(&dm_holds_of(file)->lock);
	held = dm_held_find(file);
	bytes = overlap(held, EVERYONE, range);
	DM_FOR_RANGES(pinned, &file->pins)
		bytes -= dm_min(bytes, overlap(held, EVERYONE, dm_overlap(*pinned, range)));
	return bytes;
}

uint64_t dm_holds_bytes(struct dm_device *device)
{
	DM_LOCK(&device->holds.lock);
	return total(&device->holds, EVERYONE);
}

uint64_t dm_holds_unpinned_bytes(struct dm_device *device)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	uint64_t bytes = 0;

	pthread_mutex_lock(&device->holds.lock);
	for (const struct dm_held *held = device->holds.by_file; held; held = held->hh.next)
		dm_nodes_add(&nodes, held->file->node);
	pthread_mutex_unlock(&device->holds.lock);
	for (size_t i = 0; i < nodes.count; i++) {
		DM_LOCK(&nodes.items[i]->lock);
		bytes += dm_holds_unpinned_overlap(nodes.items[i]->file, DM_WHOLE);
	}
	return bytes;
}

/* A client keeps open the file that it attached, and that open is not worth a line of its own. */
static bool is_implied(const struct dm_held *held, const struct dm_holder *holder)
{
	const struct dm_holder *other;

	TAILQ_FOREACH(other, &held->holders, link)
		if (!holder->attaches && other->attaches && !other->pages.count &&
		    other->pid == holder->pid && other->writable >= holder->writable)
			return true;
	return false;
}

static void list_holder(const struct dm_holder *holder, struct dm_redacted_list *list)
{
	fprintf(list->out, "%d name=", holder->pid);
	dm_print_word(list->out, holder->name);
	fprintf(list->out, " mode=%s", holder->writable ? "rw" : "r");
	dm_redacted_end_line(list, holder->reservation.file->node, holder->uid);
}

static void list_holders(struct dm_redacted_list *list)
{
	struct dm_holds *holds = &list->device->holds;
	const struct dm_holder *holder;

	DM_LOCK(&holds->lock);
	for (const struct dm_held *held = holds->by_file; held; held = held->hh.next)
		TAILQ_FOREACH(holder, &held->holders, link)
			if (!is_implied(held, holder))
				list_holder(holder, list);
}

void dm_holds_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_redacted_print(device, reader, list_holders, out);
}

struct dm_holder_names dm_holds_describe(struct dm_device *device, const struct dm_file *file)
{
	struct dm_holder_names names = { "nobody" };
	const struct dm_holder *holder;
	size_t length = 0;

	DM_LOCK(&device->holds.lock);
	for (const struct dm_held *held = device->holds.by_file; held; held = held->hh.next) {
		if (file && held->file != file)
			continue;
		TAILQ_FOREACH(holder, &held->holders, link) {
			char pid[32];

			snprintf(pid, sizeof(pid), "(pid %d)", holder->pid);
			if (!strstr(names.text, pid) && length < sizeof(names.text))
				length += (size_t)snprintf(names.text + length,
							   sizeof(names.text) - length, "%s%s %s",
							   length ? ", " : "", holder->name, pid);
		}
	}
	return names;
}
