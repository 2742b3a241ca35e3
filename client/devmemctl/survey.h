/* What `status` and `top` show, gathered before any of it is drawn. No file is opened for it, so
 * looking loads and holds nothing. */
#pragma once

#include "device.h"

struct run {
	struct dm_range range;
	bool resident, pinned, dirty;
};

/* A file, or a directory's whole tree. */
struct entry {
	char *name;
	int result;
	char kind[16];    /* "directory", or the file's attribute */
	char access[192]; /* of a file: its attribute, or empty */
	uint64_t files, size, resident, pinned, dirty;
	struct run *runs; /* of a file, unless there are too many */
	size_t run_count;
};

/* One path that was asked about, or found. */
struct subject {
	char *path;
	int result;
	bool is_device;
	struct device device;
	struct entry whole; /* unless it is a device */
	/* A directory's, by name. A device's are those of buffers/ and regions/ that are in memory,
	 * largest first, or none if there are too many to look at. */
	struct entry *entries;
	size_t entry_count;
	bool too_many;
};

struct survey {
	struct subject *subjects;
	size_t count;
};

/* With no paths, of every mounted device. */
void survey_take(struct survey *survey, const struct strings *paths);
void survey_free(struct survey *survey);
#define AUTO_SURVEY DM_CLEANUP(survey_free)

/* Only devices, and no files: a path stands for the device that it is on. */
void survey_take_devices(struct survey *survey, const struct strings *paths);

bool entry_is_directory(const struct entry *entry);

/* Per second, except for `hit_share`, which is negative if nothing was asked for. */
struct rates {
	double read, written, evictions, hit_share;
};

/* Returns false unless `earlier`, which may be NULL, has the same device and daemon. */
bool rates_since(const struct survey *earlier, const struct device *device, struct rates *rates);

/* A subject that failed is left out. `earlier` may be NULL. */
void survey_draw(FILE *out, const struct survey *survey, const struct survey *earlier,
		 unsigned columns);
void survey_print_json(const struct survey *survey, const struct survey *earlier);

/* Returns the exit status. With `out`, prints a line on each failure there. */
int survey_failures(const struct survey *survey, FILE *out);
