/* The `bind` file: binary records, applied all or nothing. */
#include "bind_record.h"
#include "files.h"

#include <dm/path.h>
#include <dm/regions.h>
#include <dm/rights.h>

#include <inttypes.h>

#define MOST_RECORDS 65536
#define RECORD sizeof(struct dm_bind_record)

/* A device's nodes, sorted by id. */
struct id_index {
	struct dm_command_context *context;
	struct dm_nodes nodes;
	bool has_whole_store;
};

static struct dm_node *search(const struct dm_nodes *nodes, uint64_t id)
{
	const struct dm_node *key = &(struct dm_node){ .id = id };
	struct dm_node **found = bsearch(&key, nodes->items, nodes->count, sizeof(struct dm_node *),
					 dm_nodes_compare);

	/* A store's old file and its successor may have one id. */
	while (found && found > nodes->items && found[-1]->id == id)
		found--;
	for (; found && found < nodes->items + nodes->count && (*found)->id == id; found++)
		if ((*found)->file && dm_node_is_named(*found))
			return *found;
	return NULL;
}

static int find(struct id_index *index, uint64_t id, const char *role, struct dm_node **node)
{
	struct dm_command_context *context = index->context;

	*node = search(&index->nodes, id);
	if (!*node && context->device->store && !index->has_whole_store) {
		/* What cannot be listed is simply not found. */
		dm_path_select(context->device->buffers.root, &context->caller, &index->nodes,
			       &(struct dm_job){ .interrupt = context->interrupt }, NULL);
		dm_nodes_sort(&index->nodes);
		index->has_whole_store = true;
		*node = search(&index->nodes, id);
	}
	/* An id must not lead where a path could not. */
	if (*node && dm_node_is_reachable(*node, &context->caller))
		return 0;
	return dm_fail(&context->error, ENOENT, "the %s: no file of %s has the id %" PRIu64, role,
		       context->device->config.name, id);
}

/* What is wrong with the record by itself, or NULL. */
static const char *fault_of(const struct dm_bind_record *record)
{
	if (record->resource_type > DM_RESOURCE_MIPMAPPED_ARRAY)
		return "resourceType is neither 0 (array) nor 1 (mipmapped array)";
	if (record->subresource_type > DM_SUBRESOURCE_MIPTAIL)
		return "subresourceType is neither 0 (level) nor 1 (mip tail)";
	if (record->operation != DM_OPERATION_MAP && record->operation != DM_OPERATION_UNMAP)
		return "memOperationType is neither 1 (map) nor 2 (unmap)";
	if (record->handle_type != DM_HANDLE_GENERIC)
		return "memHandleType is not 0 (generic)";
	if ((record->operation == DM_OPERATION_MAP) != (record->pool != 0))
		return "a map needs a memHandle, and an unmap a null one";
	if (record->device_mask != 1)
		return "deviceBitMask is not 1";
	if (record->flags || record->reserved[0] || record->reserved[1])
		return "flags and reserved are not 0";
	if (record->subresource_type == DM_SUBRESOURCE_MIPTAIL)
		return record->tail.size % DM_TILE ? "the mip tail's size is not whole tiles"
						   : NULL;
	if (record->resource_type == DM_RESOURCE_ARRAY && record->level.level)
		return "a level above 0 needs resourceType 1 (mipmapped array)";
	return NULL;
}

static struct dm_binding binding_of(const struct dm_bind_record *record)
{
	const uint32_t *origin = record->level.origin;
	const uint32_t *extent = record->level.extent;

	if (record->subresource_type == DM_SUBRESOURCE_MIPTAIL)
		return (struct dm_binding){ .in_tail = true,
					    .layer = record->tail.layer,
					    .tail = { record->tail.offset, record->tail.size },
					    .offset = record->offset };
	return (struct dm_binding){ .layer = record->level.layer,
				    .level = record->level.level,
				    .origin = { origin[0], origin[1], origin[2] },
				    .extent = { extent[0], extent[1], extent[2] },
				    .offset = record->offset };
}

static int apply_record(struct id_index *index, const struct dm_bind_record *record,
			struct dm_rebinding **made)
{
	struct dm_binding binding = binding_of(record);
	struct dm_command_context *context = index->context;
	const char *fault = fault_of(record);
	struct dm_node *array = NULL;
	int result;

	if (fault)
		return dm_fail(&context->error, EINVAL, "%s", fault);
	result = dm_job_check(&(struct dm_job){ .interrupt = context->interrupt }, &context->error)
			 ?: find(index, record->array, "array", &array);
	if (!result && record->pool)
		result = find(index, record->pool, "pool", &binding.pool);
	return result ?: dm_array_bind(array, &binding, &context->caller, made, &context->error);
}

static int apply_records(struct dm_command_context *context, const struct dm_bind_record *records,
			 size_t count)
{
	DM_AUTO_FREE struct dm_rebinding **made = calloc(count, sizeof(struct dm_rebinding *));
	struct id_index index = { .context = context };
	size_t done = 0;
	int result = made ? dm_nodes_add_tree(&index.nodes, &context->device->regions)
				     ?: dm_nodes_add_tree(&index.nodes, &context->device->buffers)
			  : -ENOMEM;

	if (!result)
		dm_nodes_sort(&index.nodes);
	while (!result && done < count) {
		result = apply_record(&index, &records[done], &made[done]);
		if (result)
			dm_error_prefix(&context->error, result, "record %zu of %zu", done + 1,
					count);
		else
			done++;
	}
	while (done)
		dm_rebinding_end(made[--done], result);
	dm_nodes_free(&index.nodes);
	return result;
}

int dm_bind_check(struct dm_command_context *context, size_t size)
{
	if (size <= MOST_RECORDS * RECORD)
		return 0;
	return dm_fail(&context->error, E2BIG, "a batch may have at most %d records", MOST_RECORDS);
}

int dm_bind_apply(struct dm_command_context *context, const struct dm_bytes *bytes)
{
	if (bytes->size % RECORD)
		return dm_fail(&context->error, EINVAL, "record %zu has %zu of its %zu bytes",
			       bytes->size / RECORD + 1, bytes->size % RECORD, RECORD);
	return apply_records(context, (const void *)bytes->data, bytes->size / RECORD);
}
