/* Records for the `bind` file, against the commands that say the same. */
#include "../../../../fs/control/bind_record.h"
#include "rig.h"

#include <inttypes.h>

/* In the input, handles count through these from 1. */
static const char *const handles[] = { "regions/flat", "regions/deep", "buffers/pool", "buffers/a",
				       "regions/view" };

static uint64_t id_of(uint64_t handle)
{
	DM_AUTO_NODE struct dm_node *node =
		handle - 1 < DM_COUNT(handles) ? rig_find(handles[handle - 1]) : NULL;

	/* No other handle may meet an id by chance. */
	return node ? node->id : handle ? handle | UINT64_C(0xffff) << 32 : 0;
}

static void print_command(FILE *out, const struct dm_bind_record *record)
{
	const uint32_t *origin = record->level.origin, *extent = record->level.extent;

	REQUIRE(record->array - 1 < DM_COUNT(handles) && record->pool <= DM_COUNT(handles));
	fprintf(out, "%s %s ", record->pool ? "bind" : "unbind", handles[record->array - 1]);
	if (record->subresource_type == DM_SUBRESOURCE_MIPTAIL)
		fprintf(out, "miptail layer=%u tail_offset=%" PRIu64 " length=%" PRIu64,
			record->tail.layer, record->tail.offset, record->tail.size);
	else
		fprintf(out, "level=%u layer=%u origin=%u,%u,%u extent=%ux%ux%u",
			record->level.level, record->level.layer, origin[0], origin[1], origin[2],
			extent[0], extent[1], extent[2]);
	if (record->pool)
		fprintf(out, " from=%s offset=%" PRIu64, handles[record->pool - 1], record->offset);
	fputc('\n', out);
}

static void print_commands(FILE *out, const void *subject)
{
	const struct seed *input = subject;
	const struct dm_bind_record *records = input->data;

	for (size_t i = 0; i < input->size / sizeof(*records); i++)
		print_command(out, &records[i]);
}

/* In two writes that part in mid-record. */
static int write_records(const char *data, size_t size)
{
	DM_CLEANUP(dm_writer_free) struct dm_writer writer = { .context = rig_context() };
	DM_AUTO_FREE struct dm_bind_record *records = memcpy(malloc(size + 1), data, size);
	int result;

	for (size_t i = 0; i < size / sizeof(*records); i++) {
		records[i].array = id_of(records[i].array);
		records[i].pool = id_of(records[i].pool);
	}
	REQUIRE(!dm_control_take(dm_control_find("bind"), &writer, (char *)records, size / 7));
	REQUIRE(!dm_control_take(dm_control_find("bind"), &writer, (char *)records + size / 7,
				 size - size / 7));
	result = dm_control_finish(dm_control_find("bind"), &writer);
	REQUIRE(!result || !strncmp(writer.context.error.text, "record ", strlen("record ")));
	return result;
}

static bool run_bind(const char *data, size_t size)
{
	DM_AUTO_FREE char *by_records = NULL;
	DM_AUTO_FREE char *by_commands = NULL;
	DM_AUTO_FREE char *commands = NULL;
	int result;

	rig_furnish();
	result = write_records(data, size);
	by_records = rig_state();
	rig_clear();
	commands = result ? strdup("") : printed(print_commands, &(struct seed){ data, size });
	rig_furnish();
	REQUIRE(!rig_write("ctl", commands, strlen(commands)));
	by_commands = rig_state();
	rig_clear();
	REQUIRE_SAME(by_commands, by_records);
	return !result;
}

#define MAP .operation = DM_OPERATION_MAP, .device_mask = 1, .pool = 3
#define UNMAP .operation = DM_OPERATION_UNMAP, .device_mask = 1

static const struct dm_bind_record samples[] = {
	{ MAP, .array = 1, .level = { 0, 1, { 256, 256, 0 }, { 344, 256, 1 } }, .offset = 65536 },
	{ MAP, .array = 1, .resource_type = DM_RESOURCE_MIPMAPPED_ARRAY,
	  .subresource_type = DM_SUBRESOURCE_MIPTAIL, .tail = { 1, 0, 65536 } },
	{ UNMAP, .array = 1, .level = { 0, 0, { 0, 0, 0 }, { 512, 256, 1 } } },
	{ MAP, .array = 2, .level = { 0, 0, { 32, 0, 16 }, { 32, 64, 16 } } },
};

static const struct seed batches[] = {
	{ &samples[0], sizeof(*samples) }, { &samples[1], sizeof(*samples) },
	{ &samples[2], sizeof(*samples) }, { &samples[3], sizeof(*samples) },
	{ samples, sizeof(samples) },
};

TARGET(bind, run_bind, batches);
