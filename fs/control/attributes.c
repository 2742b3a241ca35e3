#include "attributes.h"

#include "banks.h"
#include "files.h"
#include "regions.h"

#include <dm/access.h>

#include <inttypes.h>
#include <linux/limits.h>

#define ON_NODES (DM_ON_FILES | DM_ON_DIRECTORIES)
#define ON_ANY (ON_NODES | DM_ON_DEVICES | DM_ON_TOP)

static int measure(struct dm_command_context *context, struct dm_residency *sum)
{
	struct dm_job job = { .interrupt = context->interrupt };
	int result = 0;

	if (context->node)
		return dm_measure(context->node, &context->caller, sum, &job, &context->error);
	for (unsigned i = 0; i < context->engine->device_count && !result; i++) {
		struct dm_device *device = context->engine->devices[i];

		if (!context->device || context->device == device)
			result = dm_measure(device->buffers.root, &context->caller, sum, &job,
					    &context->error)
					 ?: dm_measure(device->regions.root, &context->caller, sum,
						       &job, &context->error);
	}
	return result;
}

static int get_bytes(const struct dm_attribute *attribute, struct dm_command_context *context,
		     FILE *out)
{
	struct dm_residency sum = { 0 };
	int result = measure(context, &sum);

	fprintf(out, "%" PRIu64,
		!strcmp(attribute->name, "resident") ? sum.resident
		: !strcmp(attribute->name, "dirty")  ? sum.dirty
						     : sum.pinned);
	return result;
}

static const char *state_name(unsigned state)
{
	if (state & DM_PINNED)
		return state & DM_DIRTY ? "pinned,dirty" : "pinned";
	return state & DM_DIRTY ? "dirty" : state ? "resident" : "absent";
}

static int get_pages(const struct dm_attribute *attribute, struct dm_command_context *context,
		     FILE *out)
{
	struct dm_file *file = context->node->file;
	uint64_t size = dm_file_size(file);

	for (uint64_t offset = 0, until; offset < size; offset = until) {
		unsigned state = dm_file_state_at(file, offset, &until);

		if (until <= offset)
			break;
		fprintf(out, "%" PRIu64 " %" PRIu64 " %s\n", offset, until - offset,
			state_name(state));
		if (ftell(out) > XATTR_SIZE_MAX)
			return dm_fail(&context->error, E2BIG,
				       "there are more runs than fit in an attribute");
	}
	return 0;
}

static int get_id(const struct dm_attribute *attribute, struct dm_command_context *context,
		  FILE *out)
{
	fprintf(out, "%" PRIu64, context->node->id);
	return 0;
}

static int get_pid(const struct dm_attribute *attribute, struct dm_command_context *context,
		   FILE *out)
{
	fprintf(out, "%d", getpid());
	return 0;
}

static int get_kind(const struct dm_attribute *attribute, struct dm_command_context *context,
		    FILE *out)
{
	fputs(dm_file_kind_name(context->node->file), out);
	return 0;
}

static int get_access(const struct dm_attribute *attribute, struct dm_command_context *context,
		      FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);

	if (file)
		dm_access_print(file, out);
	return file ? 0 : -ESTALE;
}

static int get_hash(const struct dm_attribute *attribute, struct dm_command_context *context,
		    FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);
	struct dm_job job = { .interrupt = context->interrupt };

	return file ? dm_hash_contents(file, out, &job, &context->error) : -ESTALE;
}

static int set_tensor(const struct dm_attribute *attribute, struct dm_command_context *context,
		      const char *value)
{
	return dm_tensor_set(context->node, attribute->name, value, &context->error);
}

static int get_control(const struct dm_attribute *attribute, struct dm_command_context *context,
		       FILE *out)
{
	dm_control_find(attribute->name)->print(context->device, &context->caller, out);
	return 0;
}

static int set_ctl(const struct dm_attribute *attribute, struct dm_command_context *context,
		   const char *value)
{
	int result;

	if (strchr(value, '\n'))
		return dm_fail(&context->error, EINVAL, "the attribute takes one command");
	/* A command reports its own failure. */
	result = dm_command_execute(context, value, strlen(value));
	context->error.text[0] = '\0';
	return result;
}

static const struct dm_attribute attributes[] = {
	{ "ctl", ON_ANY, .set = set_ctl },
	{ "resident", ON_ANY, .get = get_bytes },
	{ "dirty", ON_ANY, .get = get_bytes },
	{ "pinned", ON_ANY, .get = get_bytes },
	{ "pid", ON_ANY | DM_ON_CONTROLS, .get = get_pid },
	{ "pages", DM_ON_FILES, .get = get_pages },
	{ "id", DM_ON_FILES, .get = get_id },
	{ "kind", DM_ON_FILES, .get = get_kind },
	{ "access", DM_ON_FILES, .get = get_access },
	{ "xxh128", DM_ON_FILES, get_hash, .length = 32 },
	{ "bank", ON_NODES, dm_get_bank, .set = dm_set_bank },
	{ "address", DM_ON_FILES, .get = dm_get_address },
	{ "dtype", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "shape", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "layout", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "source", DM_ON_FILES, .get = dm_get_region_attribute },
	{ "policy", DM_ON_FILES, .get = dm_get_region_attribute },
	{ "geometry", DM_ON_FILES, .get = dm_get_region_attribute },
	{ "tiles", DM_ON_FILES, .get = dm_get_region_attribute },
	{ "stats", DM_ON_DEVICES, .get = get_control },
	{ "info", DM_ON_DEVICES, .get = get_control },
};

const struct dm_attribute *dm_attribute_find(const char *name)
{
	for (size_t i = 0; i < DM_COUNT(attributes); i++)
		if (!strcmp(attributes[i].name, name))
			return &attributes[i];
	return NULL;
}

static int report(const struct dm_attribute *attribute, struct dm_command_context *context,
		  const char *action, int result)
{
	if (result && context->error.text[0])
		dm_command_report(context, DM_TEXT("%s %s", action, attribute->name), result);
	return result;
}

int dm_attribute_get(const struct dm_attribute *attribute, struct dm_command_context *context,
		     char **text, size_t *size)
{
	FILE *out = open_memstream(text, size);
	int result = out ? attribute->get(attribute, context, out) : -ENOMEM;

	return report(attribute, context, "getxattr",
		      out ? dm_close_text(out, text) ?: result : result);
}

int dm_attribute_set(const struct dm_attribute *attribute, struct dm_command_context *context,
		     char *value, size_t size)
{
	int result;

	/* Programs in C often count the NUL. */
	if (strlen(value) + 1 < size)
		result = dm_fail(&context->error, EINVAL, "the value has a NUL byte in it");
	else
		result = attribute->set(attribute, context, dm_trim(value));
	return report(attribute, context, "setxattr", result);
}
