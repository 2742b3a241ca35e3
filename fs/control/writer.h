/* What is written to one open of a control file. */
#pragma once

#include "command.h"
#include "discard.h"

#include <dm/text.h>

/* All zeros is empty. Once there are bytes, a NUL follows them. */
struct dm_bytes {
	char *data;
	size_t size, room;
};

int dm_bytes_add(struct dm_bytes *bytes, const void *data, size_t size);
void dm_bytes_free(struct dm_bytes *bytes);

struct dm_writer {
	struct dm_command_context context; /* owns its caller's groups */
	struct dm_bytes gathered;          /* waits for the next write, or for the close */
	int skipping; /* a failure, for which the rest of a line or a file is skipped */

	/* For `ctl`. */
	struct dm_line_scan scan;
	struct dm_waiting_discard discard;
	bool was_full; /* the last request, so that the next may be more of the same write */
	struct dm_refusal {
		int result;
		uint64_t hash;
	} refused; /* such a request that has just failed */

	/* The batch that has begun on `ctl`. */
	bool in_batch;
	int batch_failure;
	size_t batch_count;
	struct dm_bytes batch; /* its lines, each ending in NUL */
};

void dm_writer_free(struct dm_writer *writer);

/* Runs the commands in one write to `ctl`; and at the close, a last line that was waiting. */
int dm_script_take(struct dm_writer *writer, const char *data, size_t size);
int dm_script_finish(struct dm_writer *writer);
