/* The files that tell of an FPGA linker's connections: its configuration, and system_map.xml. */
#pragma once

#include <dm/ports.h>

/* Reads either one into an empty table. A failure names its line. */
int dm_linker_read(struct dm_ports *ports, const char *bytes, size_t size, struct dm_error *error);

/* For that: system_map.xml, which has been decoded. */
int dm_system_map_read(struct dm_ports *ports, const char *text, struct dm_error *error);
