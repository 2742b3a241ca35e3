#include "discard.h"

#include <ctype.h>

/* A path that leads nowhere is left for the command to refuse. */
static int take_fingerprint(struct dm_fingerprint *fingerprint, struct dm_command_context *context,
			    const struct dm_command *command)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved;
	struct dm_job job = { .interrupt = context->interrupt };

	if (dm_command_resolve(context, command->path, &resolved, NULL))
		return 0;
	return dm_fingerprint_take(fingerprint, resolved.node, &job, &context->error);
}

/* Parses the line, without its last word if that is what is wrong: it may have been cut. */
static int read_so_far(struct dm_command *command, const char *line, size_t length)
{
	int result = dm_command_read(command, line, length, true, NULL);

	if (result != -EINVAL || !command->discard)
		return result;
	dm_command_free(command);
	while (length && !isblank((unsigned char)line[length - 1]))
		length--;
	return dm_command_read(command, line, length, true, NULL);
}

/* The offset may have been cut too. */
static int try_out(struct dm_command command, struct dm_command_context *context)
{
	command.dry_run = true;
	command.has_range = false;
	command.range = DM_WHOLE;
	return dm_command_run(&command, context, NULL);
}

int dm_discard_consider(struct dm_waiting_discard *discard, struct dm_command_context *context,
			const char *line, size_t length, bool may_be_whole)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = read_so_far(&command, line, length);

	context->error.text[0] = '\0';
	if (result == -ENOMEM)
		return dm_command_report(context, line, result);
	if (result || !command.discard || command.range.length != DM_SIZE_MAX)
		return 0;
	result = may_be_whole ? try_out(command, context) : 0;
	if (result)
		return result;
	result = take_fingerprint(&discard->file, context, &command);
	discard->waits = !result;
	return result ? dm_command_report(context, command.text, result) : 0;
}

int dm_discard_check(const struct dm_waiting_discard *discard, struct dm_command_context *context,
		     const char *line, size_t length)
{
	DM_AUTO_FINGERPRINT struct dm_fingerprint now = { 0 };
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = dm_command_parse(&command, context, line, length);

	if (result)
		return result;
	result = take_fingerprint(&now, context, &command);
	if (!result && !dm_fingerprints_match(&discard->file, &now))
		result = dm_fail(&context->error, EBUSY,
				 "the file was %s while the command waited for its newline, so "
				 "nothing is discarded",
				 discard->file.held || now.held ? "held for writing"
								: "written or replaced");
	return result ? dm_command_report(context, command.text, result) : 0;
}

void dm_discard_end(struct dm_waiting_discard *discard)
{
	discard->waits = false;
	dm_fingerprint_free(&discard->file);
}
