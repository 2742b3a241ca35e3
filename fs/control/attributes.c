#include "attributes.h"

#include "files.h"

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

static int get_bytes(const char *name, struct dm_command_context *context, FILE *out)
{
	struct dm_residency sum = { 0 };
	int result = measure(context, &sum);

	fprintf(out, "%" PRIu64,
		!strcmp(name, "resident") ? sum.resident
		: !strcmp(name, "dirty")  ? sum.dirty
					  : sum.pinned);
	return result;
}

static const char *state_name(unsigned state)
{
	if (state & DM_PINNED)
		return state & DM_DIRTY ? "pinned,dirty" : "pinned";
	return state & DM_DIRTY ? "dirty" : state ? "resident" : "absent";
}

static int get_pages(const char *name, struct dm_command_context *context, FILE *out)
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

static int get_id(const char *name, struct dm_command_context *context, FILE *out)
{
	fprintf(out, "%" PRIu64, context->node->id);
	return 0;
}

static int get_pid(const char *name, struct dm_command_context *context, FILE *out)
{
	fprintf(out, "%d", getpid());
	return 0;
}

static int get_kind(const char *name, struct dm_command_context *context, FILE *out)
{
	fputs(dm_file_kind_name(context->node->file), out);
	return 0;
}

static int get_access(const char *name, struct dm_command_context *context, FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);

	if (file)
		dm_access_print(file, out);
	return file ? 0 : -ESTALE;
}

static int get_hash(const char *name, struct dm_command_context *context, FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);
	struct dm_job job = { .interrupt = context->interrupt };

	return file ? dm_hash_contents(file, out, &job, &context->error) : -ESTALE;
}

static int set_tensor(const char *name, struct dm_command_context *context, const char *value)
{
	return dm_tensor_set(context->node, name, value, &context->error);
}

static int get_control(const char *name, struct dm_command_context *context, FILE *out)
{
	dm_control_find(name)->print(context->device, &context->caller, out);
	return 0;
}

static int set_ctl(const char *name, struct dm_command_context *context, const char *value)
{
	int result;

	if (strchr(value, '\n'))
		return dm_fail(&context->error, EINVAL, "the attribute takes one command");
	/* A command reports its own failure. */
	result = dm_command_execute(context, value, strlen(value));
	context->error.text[0] = '\0';
	return result;
}

static int get_bank(const char *name, struct dm_command_context *context, FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);
	uint64_t offset;

	fputs(dm_bank_name(dm_bank_of(file ? dm_file_base(file, &offset)->node : context->node)),
	      out);
	return 0;
}

static int set_bank(const char *name, struct dm_command_context *context, const char *value)
{
	struct dm_bank *bank;

	return dm_bank_choose(context->node, &(struct dm_placement){ .bank = value }, &bank,
			      &context->error)
		       ?: dm_bank_set(context->node, bank, &context->error);
}

static int get_address(const char *name, struct dm_command_context *context, FILE *out)
{
	struct dm_file *file = context->node->file;
	uint64_t address;

	if (!file->ops->address || !file->ops->address(file, &address))
		return -ENODATA;
	fprintf(out, "0x%" PRIx64, address);
	return 0;
}

static int get_description(const char *name, struct dm_command_context *context, FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);

	if (!file || !file->ops->describe)
		return -ENODATA;
	return file->ops->describe(file, name, out, &context->error);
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
	{ "bank", ON_NODES, get_bank, .set = set_bank },
	{ "address", DM_ON_FILES, .get = get_address },
	{ "dtype", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "shape", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "layout", DM_ON_FILES, .set = set_tensor, .kept = true },
	{ "source", DM_ON_FILES, .get = get_description },
	{ "policy", DM_ON_FILES, .get = get_description },
	{ "geometry", DM_ON_FILES, .get = get_description },
	{ "tiles", DM_ON_FILES, .get = get_description },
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
	int result = out ? attribute->get(attribute->name, context, out) : -ENOMEM;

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
		result = attribute->set(attribute->name, context, dm_trim(value));
	return report(attribute, context, "setxattr", result);
}
