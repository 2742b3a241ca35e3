#include <dm/file.h>

void dm_file_reconsider(struct dm_file *file, struct dm_range range)
{
	if (file->ops->reconsider)
		file->ops->reconsider(file, range);
	else
		dm_file_anchor(file, false);
}

int dm_reservation_begin(struct dm_reservation *reservation, struct dm_error *error)
{
	struct dm_file *file = reservation->file;
	bool asks = reservation->kind == DM_RESERVE_TO_KEEP && file->ops->may_keep;
	int result = asks ? file->ops->may_keep(file, error) : 0;

	if (result)
		return result;
	if (reservation->kind != DM_RESERVE_HOLD)
		reservation->range = dm_clip(reservation->range, file->size);
	reservation->active = true;
	LIST_INSERT_HEAD(&file->reservations, reservation, link);
	dm_file_reconsider(file, reservation->range);
	return 0;
}

void dm_reservation_end(struct dm_reservation *reservation)
{
	if (!reservation->active)
		return;
	reservation->active = false;
	LIST_REMOVE(reservation, link);
	dm_file_reconsider(reservation->file, reservation->range);
}

bool dm_reservations_overlap(const struct dm_file *file, unsigned kinds, struct dm_range range)
{
	const struct dm_reservation *reservation;

	LIST_FOREACH(reservation, &file->reservations, link)
		if (reservation->kind & kinds && dm_overlap(reservation->range, range).length &&
		    (!reservation->only || dm_ranges_overlap(reservation->only, range)))
			return true;
	return false;
}

bool dm_file_is_reserved(const struct dm_file *file, struct dm_range range)
{
	return dm_reservations_overlap(file, ~DM_RESERVE_FOR_OPEN, range) ||
	       dm_ranges_overlap(&file->pins, range);
}

unsigned dm_reservation_kinds(const struct dm_file *file)
{
	const struct dm_reservation *reservation;
	unsigned kinds = 0;

	LIST_FOREACH(reservation, &file->reservations, link)
		kinds |= reservation->kind;
	return kinds;
}

void dm_reservations_truncate(struct dm_file *file)
{
	struct dm_reservation *reservation;

	LIST_FOREACH(reservation, &file->reservations, link)
		if (reservation->kind != DM_RESERVE_HOLD)
			reservation->range = dm_clip(reservation->range, file->size);
}
