/* The control files and attributes that are about banks. */
#pragma once

#include "attributes.h"
#include "writer.h"

void dm_banks_print(struct dm_device *device, const struct dm_caller *reader, FILE *out);
void dm_ports_print(struct dm_device *device, const struct dm_caller *reader, FILE *out);
int dm_ports_check(struct dm_command_context *context, size_t size);
int dm_ports_apply(struct dm_command_context *context, const struct dm_bytes *file);
void dm_ports_unwritten(const struct dm_command_context *context);

int dm_get_bank(const struct dm_attribute *attribute, struct dm_command_context *context,
		FILE *out);
int dm_set_bank(const struct dm_attribute *attribute, struct dm_command_context *context,
		const char *value);
int dm_get_address(const struct dm_attribute *attribute, struct dm_command_context *context,
		   FILE *out);
