/* Attaching: giving another process the memory of a file itself. */
#pragma once

#include <dm/stamp.h>

/* What an attachment was like when it went to sleep. */
struct dm_sleep {
	uint64_t size;  /* of the open file */
	uint64_t start; /* of its bytes, in the pieces */
	struct dm_stamp stamp;
};

struct dm_attach_args {
	const struct dm_handle *handle;
	const struct dm_caller *caller;
	struct dm_job *job;
	bool writable;
	bool in_part;                 /* the client can do without the rest of the memory */
	struct dm_ranges ranges;      /* that it needs of the open file; with none, all */
	const struct dm_sleep *slept; /* or NULL: the file must not have changed since */
};

/* All zeros is none. */
struct dm_attachment {
	struct dm_memory *memory; /* the whole device's, also for a file in a bank */
	struct dm_export export;
	struct dm_range range; /* of the file's bytes, in the pieces */
	struct dm_holder *holder;
};

/* Loads and holds the file that `handle` has open, or for a view, the file behind it. Evicts what
 * it may to make room, and may wait for the kernel, so it runs on a task. */
int dm_attach(const struct dm_attach_args *args, struct dm_attachment *attachment,
	      struct dm_error *error);

/* For the arguments of an attachment that is awake: fills in all of `sleep` but its `start`.
 * Refuses if the bytes could not be had again. Runs on a task. */
int dm_attach_prepare_sleep(const struct dm_attach_args *args, struct dm_sleep *sleep,
			    struct dm_error *error);

/* The client has the descriptors: the hold now lasts until the peer of `socket` is closed. Takes
 * `socket`. */
void dm_attachment_hand_over(struct dm_attachment *attachment, int socket);

/* Closes our descriptors, and ends the hold unless it was handed over. */
void dm_attachment_cleanup(struct dm_attachment *attachment);
#define DM_AUTO_ATTACHMENT DM_CLEANUP(dm_attachment_cleanup)

/* Ends the attachments to `opened` whose clients have gone, without waiting for the next look. */
void dm_attachments_reap(struct dm_file *opened);
