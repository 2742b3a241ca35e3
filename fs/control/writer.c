/* Cutting writes to `ctl` into lines, and gathering lines into batches. */
#include "writer.h"

/* stdio and the shell cut long output into writes of at least this size, also in mid-line. */
#define SHORT_WRITE 4096
#define MOST_BATCH_COMMANDS 65536
#define MOST_BATCH_BYTES (32 * DM_MIB)

int dm_bytes_add(struct dm_bytes *bytes, const void *data, size_t size)
{
	if (bytes->size + size >= bytes->room) {
		size_t room = (bytes->size + size) / 2 * 3 + 64;
		char *grown = realloc(bytes->data, room);

		if (!grown)
			return -ENOMEM;
		bytes->data = grown;
		bytes->room = room;
	}
	*(char *)mempcpy(bytes->data + bytes->size, data, size) = '\0';
	bytes->size += size;
	return 0;
}

void dm_bytes_free(struct dm_bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct dm_bytes){ 0 };
}

void dm_writer_free(struct dm_writer *writer)
{
	dm_bytes_free(&writer->gathered);
	dm_bytes_free(&writer->batch);
	free(writer->door.caller.groups);
}

static void leave_batch(struct dm_writer *writer)
{
	writer->in_batch = false;
	writer->batch_failure = 0;
	writer->batch_count = 0;
	dm_bytes_free(&writer->batch);
}

static int run_batch(struct dm_writer *writer)
{
	struct dm_job job = { .interrupt = writer->door.interrupt };
	const struct dm_bytes *lines = &writer->batch;
	struct dm_undo *undo = NULL;
	int result = 0;

	for (size_t at = 0, length; at < lines->size && !result; at += length + 1) {
		DM_AUTO_COMMAND struct dm_command command = { 0 };

		length = strlen(lines->data + at);
		result = dm_job_check(&job, &writer->door.error);
		if (result)
			dm_door_report(&writer->door, "end", result);
		result = result ?: dm_command_parse(&command, &writer->door, lines->data + at, length)
				?: dm_command_run(&command, &writer->door, &undo);
	}
	for (struct dm_undo *next; undo; undo = next) {
		next = undo->next;
		undo->end(undo, result);
	}
	return result;
}

static int end_batch(struct dm_writer *writer)
{
	struct dm_door *door = &writer->door;
	int result;

	if (!writer->in_batch)
		result = dm_fail(&door->error, EINVAL,
				 "there is no begin before it on this open of ctl");
	else if (writer->batch_failure)
		result = dm_fail(&door->error, -writer->batch_failure,
				 "a line of the batch failed, so none of it took effect");
	else
		result = 0;
	result = result ? dm_door_report(door, "end", result) : run_batch(writer);
	leave_batch(writer);
	return result;
}

static int add_to_batch(struct dm_writer *writer, const struct dm_command *command,
			const char *line, size_t length)
{
	struct dm_error *error = &writer->door.error;
	int result;

	/* Without a word in `errors`, where the line that did fail must stay to be seen. */
	if (writer->batch_failure)
		return writer->batch_failure;
	if (!command->verb->make)
		result =
			dm_fail(error, EINVAL, "%s cannot be part of a batch", command->verb->name);
	else if (++writer->batch_count > MOST_BATCH_COMMANDS ||
		 writer->batch.size > MOST_BATCH_BYTES)
		result = dm_fail(error, E2BIG, "a batch may have at most %d commands and %s",
				 MOST_BATCH_COMMANDS, DM_HUMAN(MOST_BATCH_BYTES));
	else
		result = dm_bytes_add(&writer->batch, line, length)
				 ?: dm_bytes_add(&writer->batch, "", 1);
	return result ? dm_door_report(&writer->door, command->text, result) : 0;
}

static int run_line(struct dm_writer *writer, const char *line, size_t length)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = dm_command_parse(&command, &writer->door, line, length);

	if (result || !command.verb)
		return result;
	if (command.verb->flags & DM_ENDS_BATCH)
		return end_batch(writer);
	if (writer->in_batch)
		return add_to_batch(writer, &command, line, length);
	writer->in_batch = command.verb->flags & DM_BEGINS_BATCH;
	return writer->in_batch ? 0 : dm_command_run(&command, &writer->door, NULL);
}

int dm_script_finish(struct dm_writer *writer)
{
	struct dm_bytes *line = &writer->gathered;
	int result = line->size ? run_line(writer, line->data, line->size) : 0;

	line->size = 0;
	if (result && writer->in_batch && !writer->batch_failure) {
		writer->batch_failure = result;
		dm_bytes_free(&writer->batch);
	}
	return result;
}

static bool starts_with_word(const char *line, size_t length, const char *word)
{
	char start[64];
	char *cursor;
	char *first;

	snprintf(start, sizeof(start), "%.*s", (int)dm_min(length, sizeof(start) - 1), line);
	cursor = dm_trim(start);
	return !dm_next_word(&cursor, &first, NULL) && first && !strcasecmp(first, word);
}

/* Skipped lines do nothing, but they still say where batches are. Otherwise the next write might
 * run the second half of a batch whose `begin` was skipped, or join one that has ended. */
static void skip_line(struct dm_writer *writer, const char *line, size_t length, int failure)
{
	if (starts_with_word(line, length, "end")) {
		leave_batch(writer);
	} else if (starts_with_word(line, length, "begin")) {
		writer->in_batch = true;
		writer->batch_failure = failure;
	}
}

int dm_script_take(struct dm_writer *writer, const char *data, size_t size)
{
	const char *end = data + size;
	int result = 0;

	for (const char *line = data, *next; line < end; line = next) {
		const char *newline = memchr(line, '\n', (size_t)(end - line));
		size_t length = (size_t)((newline ?: end) - line);
		bool complete = newline || size < SHORT_WRITE;
		struct dm_bytes *gathered = &writer->gathered;

		next = newline ? newline + 1 : end;
		if (result)
			skip_line(writer, line, length, result);
		else if (!writer->skipping)
			result = dm_bytes_add(gathered, line,
					      dm_min(length, DM_LONGEST_LINE + 1 - gathered->size));
		if (!result && (complete || gathered->size > DM_LONGEST_LINE))
			result = dm_script_finish(writer);
		writer->skipping = !complete && (result || writer->skipping);
	}
	if (result)
		writer->gathered.size = 0;
	return result;
}
