#include "discard.h"

#include <dm/path.h>

/* Gives the failure to follow the command's path only if `must_exist`. */
static int take_fingerprint(struct dm_fingerprint *fingerprint, struct dm_door *door,
			    const struct dm_command *command, bool must_exist)
{
	DM_AUTO_PLACE struct dm_place place = { .device = door->device };
	struct dm_job job = { .interrupt = door->interrupt };
	int result = dm_path_resolve_from(&place, command->path, &door->caller, &door->error);

	if (result)
		return must_exist ? result : 0;
	return dm_fingerprint_take(fingerprint, place.node, &job, &door->error);
}

int dm_discard_consider(struct dm_waiting_discard *discard, struct dm_door *door, const char *line,
			size_t length, bool may_be_whole)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = dm_command_read(&command, line, length, true, NULL);

	if (result == -ENOMEM)
		return dm_door_report(door, line, result);
	if (result || !command.discard || command.range.length != DM_SIZE_MAX)
		return 0;
	door->error.text[0] = '\0';
	result = take_fingerprint(&discard->file, door, &command, may_be_whole);
	discard->waits = !result;
	return result ? dm_door_report(door, command.text, result) : 0;
}

int dm_discard_check(const struct dm_waiting_discard *discard, struct dm_door *door,
		     const char *line, size_t length)
{
	DM_AUTO_FINGERPRINT struct dm_fingerprint now = { 0 };
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = dm_command_parse(&command, door, line, length);

	if (result)
		return result;
	result = take_fingerprint(&now, door, &command, true);
	if (!result && !dm_fingerprints_match(&discard->file, &now))
		result = dm_fail(&door->error, EBUSY,
				 "the file was %s while the command waited for its newline, so "
				 "nothing is discarded",
				 discard->file.held || now.held ? "held for writing" : "written");
	return result ? dm_door_report(door, command.text, result) : 0;
}

void dm_discard_end(struct dm_waiting_discard *discard)
{
	discard->waits = false;
	dm_fingerprint_free(&discard->file);
}
