/* The control files of a device. */
#pragma once

#include "../fs.h"
#include "writer.h"

struct dm_control {
	const char *name;
	void (*print)(struct dm_device *device, const struct dm_caller *reader, FILE *out);
	/* A file that can be written has `set`, `apply` or `takes_commands`. For a setting, each
	 * write is its value. */
	int (*set)(struct dm_device *device, const char *value, struct dm_error *error);
	/* Takes all that was written, at a close or an fsync, unless `check` refused a write that
	 * would have made it `size` bytes. */
	int (*apply)(struct dm_command_context *context, const struct dm_bytes *bytes);
	int (*check)(struct dm_command_context *context, size_t size);
	/* Optional: an open for replacing the contents has ended with no write. */
	void (*unwritten)(const struct dm_command_context *context);
	bool follows_jobs;   /* can be polled for changes */
	bool takes_commands; /* and reading it ends with the last failure on that open */
};

/* Ends with an entry that has no name. */
extern const struct dm_control dm_controls[];
const struct dm_control *dm_control_find(const char *name);

/* For that table. */
int dm_ports_check(struct dm_command_context *context, size_t size);
int dm_ports_apply(struct dm_command_context *context, const struct dm_bytes *file);
void dm_ports_unwritten(const struct dm_command_context *context);
int dm_bind_check(struct dm_command_context *context, size_t size);
int dm_bind_apply(struct dm_command_context *context, const struct dm_bytes *bytes);

static inline bool dm_control_is_writable(const struct dm_control *control)
{
	return control->set || control->takes_commands || control->apply;
}

/* `failure` is the open's last, "COMMAND: SENTENCE", or NULL. The caller frees `*text`. */
int dm_control_render(const struct dm_control *control, struct dm_device *device,
		      const struct dm_caller *reader, const char *failure, char **text,
		      size_t *size);

/* `data` has a NUL after it. Failures are recorded in `errors`. */
int dm_control_take(const struct dm_control *control, struct dm_writer *writer, char *data,
		    size_t size);
int dm_control_finish(const struct dm_control *control, struct dm_writer *writer);
