/* The daemon's side of libdevmemfs. Each call runs on a task, and leaves the sentence of a failure
 * in the context and in `errors`. */
#pragma once

#include "../control/command.h"

#include <dm/wire.h>

struct dm_call {
	struct dm_command_context context;
	struct dm_handle *handle; /* NULL unless a buffer or a region is open */
	const struct dm_wire_request *request;
	struct dm_wire_reply *reply;
};

/* Fills in the reply, which starts out zeroed, through one of the functions below. */
void dm_call_answer(struct dm_call *call);

int dm_call_command(struct dm_call *call);
int dm_call_progress(struct dm_call *call);
int dm_call_locate(struct dm_call *call);
/* Also to sleep and to wake. */
int dm_call_attach(struct dm_call *call);
