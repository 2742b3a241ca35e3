/* Writing the `ports` file. */
#include "files.h"

#include "../config/linker.h"

#define LARGEST_PORTS_FILE (4 * DM_MIB)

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
