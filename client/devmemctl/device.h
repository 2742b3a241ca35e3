/* A reading of a device's control files. */
#pragma once

#include "text.h"

/* Each is the lines of that file. */
struct device {
	char *path;
	char *name;
	uint64_t read_ms;
	union {
		struct {
			struct strings info, stats, state, jobs, clients, banks, errors;
		};
		struct strings files[7];
	};
};

/* The device is to be freed, even after a failure. */
int device_read(struct device *device, const char *path);
void device_free(struct device *device);

/* For `info` and `stats`: the value of a "key value" line as it stands, or "". */
const char *value_of(const struct strings *lines, const char *key);
uint64_t device_stat(const struct device *device, const char *key);

/* Whether `info` has that key as 1. */
bool device_is(const struct device *device, const char *key);

/* The value of that key in `info`, or NULL if it is "none" or missing. */
const char *device_info(const struct device *device, const char *key);

/* The store's path, for the caller to free; or NULL. */
char *device_store(const struct device *device);

/* For a table's line, "NAME key=value ...". The caller frees the text, which is NULL if there is no
 * such key; with a NULL key, it is the NAME. */
char *field_text(const char *line, const char *key);
uint64_t field_number(const char *line, const char *key);

/* Takes back the daemon's \xNN in the value of a "key value" line. The caller frees it. */
char *unescaped_value(const char *text);

/* A line of `errors`. The text points into it, and is empty if we may not see it. */
struct failure {
	uint64_t serial;
	char name[24];
	const char *text;
};

struct failure failure_of(const char *line);

/* How many there have been since the mount. */
uint64_t device_failures(const struct device *device);
