/* From a request to its reply. */
#include "library.h"

#include <dm/attach.h>

static int dispatch(struct dm_call *call)
{
	const struct dm_wire_request *request = call->request;

	if (request->version != DM_WIRE_VERSION)
		return dm_fail(&call->context.error, EPROTO,
			       "libdevmemfs speaks protocol %u, but the daemon (" DM_VERSION
			       ") speaks %d",
			       request->version, DM_WIRE_VERSION);
	if (request->length > sizeof(request->text))
		return dm_fail(&call->context.error, E2BIG, "a request may have %s of text",
			       DM_HUMAN(sizeof(request->text)));
	switch (request->operation) {
	case DM_WIRE_COMMAND:
	case DM_WIRE_COMMAND_AT:
		return dm_call_command(call);
	case DM_WIRE_LOCATE:
		return dm_call_locate(call);
	case DM_WIRE_PROGRESS:
		return dm_call_progress(call);
	case DM_WIRE_ATTACH:
	case DM_WIRE_SLEEP:
	case DM_WIRE_WAKE:
		return dm_call_attach(call);
	case DM_WIRE_DETACHED:
		if (call->handle)
			dm_attachments_reap(call->handle->file);
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

void dm_call_answer(struct dm_call *call)
{
	struct dm_wire_reply *reply = call->reply;
	struct dm_error note = { 0 };

	call->context.note = &note;
	reply->result = dispatch(call);
	call->context.note = NULL;
	if (note.text[0])
		snprintf(reply->note, sizeof(reply->note), "%s", note.text);
	if (reply->result)
		snprintf(reply->sentence, sizeof(reply->sentence), "%s",
			 dm_error_text(&call->context.error, reply->result));
}
