/* What `doctor` finds. Its checks change nothing. */
#pragma once

#include "text.h"

enum verdict {
	GOOD,
	NOTE,    /* worth knowing */
	WARNING, /* it works, but could be better */
	BROKEN,
};

/* Starts the findings about one thing. */
void begin_section(const char *title);

/* `advice` may be NULL. */
#define finding(verdict, check, advice, ...)                                                       \
	print_finding(verdict, check, advice, formatted(__VA_ARGS__))
void print_finding(enum verdict verdict, const char *check, const char *advice, char *sentence);

/* What decides a mount's access. */
struct machine {
	bool kernel_maps, kernel_passes; /* Linux 6.9, and that with passthrough */
	bool has_leases;
	bool libfuse_is_new;
	bool privileged, can_mount;
};

void check_machine(struct machine *machine);

/* What would give `ram` a better access than this machine does, or NULL. */
const char *access_advice(const struct machine *machine);

void check_store(const char *path, bool readonly);
