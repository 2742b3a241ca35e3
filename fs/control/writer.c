/* Cutting writes to `ctl` into lines, and gathering lines into batches. */
#include "writer.h"

#include "../fs.h"

#include <dm/hash.h>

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
	dm_discard_end(&writer->discard);
	free(writer->context.caller.groups);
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
	struct dm_job job = { .interrupt = writer->context.interrupt };
	const struct dm_bytes *lines = &writer->batch;
	struct dm_undo *undo = NULL;
	int result = 0;

	for (size_t at = 0, length; at < lines->size && !result; at += length + 1) {
		DM_AUTO_COMMAND struct dm_command command = { 0 };

		length = strlen(lines->data + at);
		result = dm_job_check(&job, &writer->context.error);
		if (result)
			dm_command_report(&writer->context, "end", result);
		result = result ?: dm_command_parse(&command, &writer->context, lines->data + at, length)
				?: dm_command_run(&command, &writer->context, &undo);
	}
	for (struct dm_undo *next; undo; undo = next) {
		next = undo->next;
		undo->end(undo, result);
	}
	return result;
}

static int end_batch(struct dm_writer *writer)
{
	struct dm_command_context *context = &writer->context;
	int result;

	if (!writer->in_batch)
		result = dm_fail(&context->error, EINVAL,
				 "there is no begin before it on this open of ctl");
	else if (writer->batch_failure)
		result = dm_fail(&context->error, -writer->batch_failure,
				 "a line of the batch failed, so none of it took effect");
	else
		result = 0;
	result = result ? dm_command_report(context, "end", result) : run_batch(writer);
	leave_batch(writer);
	return result;
}

static int add_to_batch(struct dm_writer *writer, const struct dm_command *command,
			const char *line, size_t length)
{
	struct dm_error *error = &writer->context.error;
	int result;

	/* Not recorded in `errors`, where it would push out the line that did fail. */
	if (writer->batch_failure)
		return writer->batch_failure;
	if (!dm_verb_is_batchable(command->verb))
		result =
			dm_fail(error, EINVAL, "%s cannot be part of a batch", command->verb->name);
	else if (++writer->batch_count > MOST_BATCH_COMMANDS ||
		 writer->batch.size > MOST_BATCH_BYTES)
		result = dm_fail(error, E2BIG, "a batch may have at most %d commands and %s",
				 MOST_BATCH_COMMANDS, DM_HUMAN(MOST_BATCH_BYTES));
	else
		result = dm_bytes_add(&writer->batch, line, length)
				 ?: dm_bytes_add(&writer->batch, "", 1);
	return result ? dm_command_report(&writer->context, command->text, result) : 0;
}

static int run_line(struct dm_writer *writer, const char *line, size_t length)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	int result = dm_command_parse(&command, &writer->context, line, length);

	if (result || !command.verb)
		return result;
	if (command.verb->flags & DM_ENDS_BATCH)
		return end_batch(writer);
	if (writer->in_batch)
		return add_to_batch(writer, &command, line, length);
	writer->in_batch = command.verb->flags & DM_BEGINS_BATCH;
	return writer->in_batch ? 0 : dm_command_run(&command, &writer->context, NULL);
}

/* Changes `line`. */
static const struct dm_verb *verb_of(char *line)
{
	char *cursor = dm_trim(line);
	char *word;

	return dm_next_word(&cursor, &word, NULL) || !word ? NULL : dm_verb_find(word);
}

/* A line that failed or was skipped does nothing, but it still says where batches are. Otherwise a
 * later write might run the lines after a `begin` one by one, or join a batch that has ended. */
static void pass_over(struct dm_writer *writer, int failure)
{
	const struct dm_verb *verb = writer->gathered.size ? verb_of(writer->gathered.data) : NULL;

	writer->in_batch |= verb && verb->flags & DM_BEGINS_BATCH;
	if (writer->skipping && verb && verb->flags & DM_ENDS_BATCH) {
		leave_batch(writer);
	} else if (writer->in_batch && !writer->batch_failure) {
		writer->batch_failure = failure;
		dm_bytes_free(&writer->batch);
	}
}

static int end_line(struct dm_writer *writer)
{
	struct dm_bytes *line = &writer->gathered;
	int result = line->size && !writer->skipping ? run_line(writer, line->data, line->size) : 0;

	if (result || writer->skipping)
		pass_over(writer, result ?: writer->skipping);
	line->size = 0;
	writer->skipping = 0;
	writer->scan = (struct dm_line_scan){ 0 };
	dm_discard_end(&writer->discard);
	return result;
}

int dm_script_finish(struct dm_writer *writer)
{
	const struct dm_bytes *line = &writer->gathered;
	int refusal = 0;

	if (writer->discard.waits && !writer->skipping)
		writer->skipping = refusal = dm_discard_check(&writer->discard, &writer->context,
							      line->data, line->size);
	return end_line(writer) ?: refusal;
}

/* A write has ended in mid-line. If that line `may_be_whole` it runs, unless it is to wait. */
static int pause_line(struct dm_writer *writer, bool may_be_whole)
{
	const struct dm_bytes *line = &writer->gathered;
	int result = 0;

	if (!writer->discard.waits && !writer->skipping && !writer->in_batch && line->size)
		writer->skipping = result = dm_discard_consider(
			&writer->discard, &writer->context, line->data, line->size, may_be_whole);
	if (!may_be_whole || writer->discard.waits)
		return result;
	return end_line(writer) ?: result;
}

/* Takes some of a line, and fails as soon as that is too long. */
static int gather(struct dm_writer *writer, const char *data, size_t size)
{
	struct dm_bytes *line = &writer->gathered;
	int result = dm_bytes_add(line, data, dm_min(size, DM_LONGEST_LINE + 1 - line->size));

	if (writer->skipping)
		return 0;
	if (!result && line->size > DM_LONGEST_LINE)
		result = run_line(writer, line->data, line->size);
	writer->skipping = result;
	return result;
}

static int take_lines(struct dm_writer *writer, const char *data, size_t size, bool ends_line)
{
	int result = 0;

	for (size_t at = 0, length; at < size; at += length + 1) {
		int failure;

		length = dm_scan_line(&writer->scan, data + at, size - at);
		writer->skipping = writer->skipping ?: result;
		failure = gather(writer, data + at, length);
		if (at + length < size)
			failure = end_line(writer) ?: failure;
		else
			failure = pause_line(writer, ends_line) ?: failure;
		result = result ?: failure;
	}
	return result;
}

/* The kernel cuts a write that is larger than one request. The rest may be short, and yet not end
 * its line. And if the rest fails, the writer sees only a short count and sends it again: by then
 * some of its commands have run, or its batch has ended. */
int dm_script_take(struct dm_writer *writer, const char *data, size_t size)
{
	struct dm_refusal refused = writer->refused;
	bool continues = writer->was_full;
	int result;

	writer->was_full = size > DM_REQUEST_SIZE - (size_t)getpagesize();
	writer->refused = (struct dm_refusal){ 0 };
	if (refused.result && refused.hash == XXH3_64bits(data, size))
		result = refused.result;
	else
		result = take_lines(writer, data, size, size < SHORT_WRITE && !continues);
	if (result && continues)
		writer->refused = (struct dm_refusal){ result, XXH3_64bits(data, size) };
	writer->was_full &= !result;
	return result;
}
