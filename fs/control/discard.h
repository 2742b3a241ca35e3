/* A `discard` whose line has neither a length nor an end yet. It may be the first piece of a longer
 * line, and would then destroy more than was meant, so it waits. Its writer may also believe that
 * it has run, and put new data in the file; so at the close it runs only if that has not happened.
 */
#pragma once

#include "command.h"

#include <dm/fingerprint.h>

/* All zeros is none. */
struct dm_waiting_discard {
	bool waits;
	struct dm_fingerprint file; /* when the wait began */
};

/* Begins to wait if `line` is such a command. If the line `may_be_whole`, whatever would refuse it
 * does so now, since few programs look at what close(2) returns. A failure is recorded. */
int dm_discard_consider(struct dm_waiting_discard *discard, struct dm_command_context *context,
			const char *line, size_t length, bool may_be_whole);

/* Whether `line`, which is what the command has grown to, may run with no newline. A refusal is
 * recorded. */
int dm_discard_check(const struct dm_waiting_discard *discard, struct dm_command_context *context,
		     const char *line, size_t length);

void dm_discard_end(struct dm_waiting_discard *discard);
