/* The connections that an FPGA's linker has made: which bank each kernel port reaches, and which
 * port each argument uses. A table is built in full, and then replaces the device's. */
#pragma once

#include <dm/bank.h>
#include <dm/bank_plan.h>

struct dm_ports;

/* Returns NULL without memory. */
struct dm_ports *dm_ports_new(struct dm_banks *banks);
void dm_ports_free(struct dm_ports **ports);
#define DM_AUTO_PORTS DM_CLEANUP(dm_ports_free)

/* What the device was mounted with. */
enum dm_linker dm_ports_linker(const struct dm_ports *ports);

/* What a table is read from. That decides what a repeated or a missing connection means. */
enum dm_ports_source {
	DM_PORTS_SYSTEM_MAP, /* the default */
	DM_PORTS_SLASH,
	DM_PORTS_VITIS,
};

void dm_ports_set_source(struct dm_ports *ports, enum dm_ports_source source);

/* Vitis gives a kernel the instance KERNEL_1 unless its instances are listed. The first call says
 * that they are. The second adds `name` if it is such an instance, and otherwise does nothing. */
int dm_ports_add_kernel(struct dm_ports *ports, const char *name, struct dm_error *error);
int dm_ports_imply_instance(struct dm_ports *ports, const char *name, struct dm_error *error);

bool dm_ports_has_instance(const struct dm_ports *ports, const char *name);

/* `complete` says that all of its ports and arguments will be added, so that others are errors. */
int dm_ports_add_instance(struct dm_ports *ports, const char *name, bool complete,
			  struct dm_error *error);
/* `target` is the linker's: MEM, VIRTn or HOST; or any spelling of a bank. */
int dm_ports_connect(struct dm_ports *ports, const char *instance, const char *port_name,
		     const char *target, struct dm_error *error);
/* `port_name` is NULL for an argument that is not a buffer. */
int dm_ports_add_argument(struct dm_ports *ports, const char *instance, const char *name,
			  const char *port_name, struct dm_error *error);

/* Records a part of the file that is accepted, but has no effect though it seems meant to, or that
 * the linker would take otherwise. */
void dm_ports_add_note(struct dm_ports *ports, const char *format, ...) DM_PRINTF(2, 3);
/* Tells of the first such part and counts the rest, or says that the table is empty. False if there
 * is nothing to tell. */
bool dm_ports_note(const struct dm_ports *ports, struct dm_error *note);

/* Takes over the table, and frees the one that it replaces. */
void dm_ports_install(struct dm_ports *ports);

/* A line for each port. */
void dm_ports_list(struct dm_banks *banks, FILE *out);
