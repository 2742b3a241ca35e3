/* Reservations: one owner's claim that a range of a file stays resident.
 *
 * A reservation loads nothing. It keeps what is resident, or becomes so, from being evicted, and
 * only its owner ends it. Pins have no owner and do not nest, so `pin` reserves, loads, and then
 * merges its range into the file's set of pins. dm_file_is_reserved() answers for both. */
#pragma once

#include <dm/error.h>
#include <dm/ranges.h>

#include <sys/queue.h>

struct dm_file;

enum dm_reservation_kind {
	DM_RESERVE_PREFETCH = 1,
	DM_RESERVE_TO_KEEP = 2, /* a command that goes on to a pin or a hold */
	DM_RESERVE_HOLD = 4,
	DM_RESERVE_FOR_OPEN = 8, /* by load=open. It reserves nothing, but its pages go last */
};

/* The owner sets the first four, and keeps the file's node alive. Under that node's lock. */
struct dm_reservation {
	struct dm_file *file;
	struct dm_range range;
	enum dm_reservation_kind kind;
	const struct dm_ranges *only; /* or NULL: of `range`, it reserves just these */
	bool active;
	LIST_ENTRY(dm_reservation) link;
};

/* All of these hold the node's lock. */

/* Only DM_RESERVE_TO_KEEP can be refused: see dm_file_ops.may_keep. */
int dm_reservation_begin(struct dm_reservation *reservation, struct dm_error *error);
/* Does nothing to a reservation that has not begun. */
void dm_reservation_end(struct dm_reservation *reservation);

bool dm_reservations_overlap(const struct dm_file *file, unsigned kinds, struct dm_range range);
/* Whether a reservation or a pin overlaps `range`. */
bool dm_file_is_reserved(const struct dm_file *file, struct dm_range range);
/* The kinds of the file's reservations, ORed together. */
unsigned dm_reservation_kinds(const struct dm_file *file);
/* After a truncation, cuts commands' reservations at the new end: if the file grows again, those
 * commands have not loaded the growth. */
void dm_reservations_truncate(struct dm_file *file);
/* Tells the file that the reservations or pins on `range` have changed. */
void dm_file_reconsider(struct dm_file *file, struct dm_range range);
