#include "banks.h"

#include "../config/linker.h"

#include <inttypes.h>

#define LARGEST_PORTS_FILE (4 * DM_MIB)

void dm_banks_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_banks_list(device->banks, out);
}

void dm_ports_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_ports_list(device->banks, out);
}

int dm_ports_check(struct dm_command_context *context, size_t size)
{
	if (!dm_banks_have_ports(context->device->banks))
		return dm_fail(&context->error, EOPNOTSUPP, "%s has one bank, and no ports",
			       context->device->config.name);
	if (size > LARGEST_PORTS_FILE)
		return dm_fail(&context->error, E2BIG, "the file is larger than %s",
			       DM_HUMAN(LARGEST_PORTS_FILE));
	return 0;
}

/* A line of `errors` for a call that succeeds. */
static void report_note(const struct dm_command_context *context, const struct dm_error *note)
{
	dm_report(context->device, context->caller.uid, "ports", -ENODATA, note);
}

int dm_ports_apply(struct dm_command_context *context, const struct dm_bytes *file)
{
	DM_AUTO_PORTS struct dm_ports *ports = dm_ports_new(context->device->banks);
	struct dm_error note = { 0 };
	int result =
		ports ? dm_linker_read(ports, file->data, file->size, &context->error) : -ENOMEM;

	if (result)
		return result;
	if (dm_ports_note(ports, &note))
		report_note(context, &note);
	dm_ports_install(DM_TAKE(ports));
	return 0;
}

void dm_ports_unwritten(const struct dm_command_context *context)
{
	report_note(context,
		    &(struct dm_error){
			    .text = "nothing was written, so the ports stay as they were" });
}

int dm_get_bank(const struct dm_attribute *attribute, struct dm_command_context *context, FILE *out)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(context->node->file);
	uint64_t offset;

	fputs(dm_bank_name(dm_bank_of(file ? dm_file_base(file, &offset)->node : context->node)),
	      out);
	return 0;
}

int dm_set_bank(const struct dm_attribute *attribute, struct dm_command_context *context,
		const char *value)
{
	struct dm_bank *bank;

	return dm_bank_choose(context->node, &(struct dm_placement){ .bank = value }, &bank,
			      &context->error)
		       ?: dm_bank_set(context->node, bank, &context->error);
}

int dm_get_address(const struct dm_attribute *attribute, struct dm_command_context *context,
		   FILE *out)
{
	struct dm_file *file = context->node->file;
	uint64_t address;

	if (!file->ops->address || !file->ops->address(file, &address))
		return -ENODATA;
	fprintf(out, "0x%" PRIx64, address);
	return 0;
}
