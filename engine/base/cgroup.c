#include <dm/cgroup.h>

#include <ctype.h>
#include <limits.h>

#define DM_AUTO_FCLOSE DM_CLEANUP(close_file)
/* Version 1 writes "no limit" as a number just below 2^63. */
#define LARGEST_LIMIT (UINT64_C(1) << 62)

static void close_file(FILE **file)
{
	if (*file)
		fclose(*file);
}

static FILE *open_in(const char *directory, size_t length, const char *name)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%.*s/%s", (int)length, directory, name) >= PATH_MAX)
		return NULL;
	return fopen(path, "re");
}

static bool lists_memory(char *list)
{
	for (const char *item; (item = strsep(&list, ","));)
		if (!strcmp(item, "memory"))
			return true;
	return false;
}

/* Lines are "ID:CONTROLLERS:PATH". Version 2's has no controllers, and counts only if no hierarchy
 * of version 1 has the memory controller. The caller frees the path. */
static char *read_membership(const char *process, bool *is_version_1)
{
	DM_AUTO_FCLOSE FILE *file = open_in(process, strlen(process), "cgroup");
	DM_AUTO_FREE char *line = NULL;
	char *found = NULL;
	size_t room;

	while (file && !*is_version_1 && getline(&line, &room, file) > 0) {
		char *rest = line;
		char *controllers;

		strsep(&rest, ":");
		controllers = strsep(&rest, ":");
		if (!rest)
			continue;
		if (*controllers && !(*is_version_1 = lists_memory(controllers)))
			continue;
		free(found);
		found = strndup(rest, strcspn(rest, "\n"));
	}
	return found;
}

/* Takes back mountinfo's \ooo, in place. */
static char *unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in; out++) {
		bool is_escape = *in == '\\' && strspn(in + 1, "01234567") >= 3;

		*out = (char)(is_escape ? (in[1] & 3) << 6 | (in[2] & 7) << 3 | (in[3] & 7) : *in);
		in += is_escape ? 4 : 1;
	}
	*out = '\0';
	return text;
}

/* A line of mountinfo is "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". In a container,
 * ROOT is often the container's own cgroup. */
static void try_mount(struct dm_cgroup *cgroup, char *line, const char *path)
{
	char *tail = strstr(line, " - ");
	char *fields[5], *last[4];
	size_t length;

	for (size_t i = 0; i < DM_COUNT(last); i++)
		last[i] = strsep(&tail, " \n") ?: (char *)"";
	for (size_t i = 0; i < DM_COUNT(fields); i++)
		fields[i] = strsep(&line, " ");
	if (!tail || !fields[4] ||
	    strcmp(last[2], cgroup->is_version_1 ? "cgroup" : "cgroup2") != 0 ||
	    (cgroup->is_version_1 && !lists_memory(strsep(&tail, "\n"))))
		return;
	length = strcmp(unescape(fields[3]), "/") != 0 ? strlen(fields[3]) : 0;
	if (strncmp(path, fields[3], length) != 0 || (path[length] && path[length] != '/'))
		return;
	cgroup->top = strlen(unescape(fields[4]));
	if (asprintf(&cgroup->directory, "%s%s", fields[4], path + length) < 0)
		cgroup->directory = NULL;
}

struct dm_cgroup dm_cgroup_find(const char *process)
{
	struct dm_cgroup cgroup = { 0 };
	DM_AUTO_FREE char *path = read_membership(process, &cgroup.is_version_1);
	DM_AUTO_FCLOSE FILE *mounts = path ? open_in(process, strlen(process), "mountinfo") : NULL;
	DM_AUTO_FREE char *line = NULL;
	size_t room;

	while (mounts && !cgroup.directory && getline(&line, &room, mounts) > 0)
		try_mount(&cgroup, line, path);
	return cgroup;
}

void dm_cgroup_free(struct dm_cgroup *cgroup)
{
	free(DM_TAKE(cgroup->directory));
}

/* The number after `key` at the start of a line of the file `name`. */
static uint64_t read_limit(const char *directory, size_t length, const char *name, const char *key)
{
	DM_AUTO_FCLOSE FILE *file = open_in(directory, length, name);
	char line[128];

	while (file && fgets(line, sizeof(line), file)) {
		const char *number = line + strlen(key);

		if (!strncmp(line, key, strlen(key)) && isdigit((unsigned char)*number))
			return strtoull(number, NULL, 10);
	}
	return DM_NO_LIMIT;
}

/* Past memory.high nobody is killed, but a process whose memory cannot be reclaimed crawls. */
static uint64_t limit_at(const struct dm_cgroup *cgroup, size_t length)
{
	if (cgroup->is_version_1)
		return read_limit(cgroup->directory, length, "memory.limit_in_bytes", "");
	return dm_min(read_limit(cgroup->directory, length, "memory.max", ""),
		      read_limit(cgroup->directory, length, "memory.high", ""));
}

uint64_t dm_cgroup_memory_limit(const struct dm_cgroup *cgroup)
{
	const char *directory = cgroup->directory;
	uint64_t limit = DM_NO_LIMIT;

	if (!directory)
		return limit;
	/* Version 1 also tells of the ancestors that lie above the mount. */
	if (cgroup->is_version_1)
		limit = read_limit(directory, strlen(directory), "memory.stat",
				   "hierarchical_memory_limit ");
	for (size_t length = cgroup->top; length <= strlen(directory); length++)
		if (!directory[length] || directory[length] == '/')
			limit = dm_min(limit, limit_at(cgroup, length));
	return limit < LARGEST_LIMIT ? limit : DM_NO_LIMIT;
}
