#include "survey.h"

#include "cli.h"
#include "interrupt.h"
#include "mounts.h"
#include "terminal.h"
#include "walk.h"

#include <linux/limits.h>
#include <sys/xattr.h>

/* A device's overview must be quick, however large its store is. */
#define MOST_NAMES_IN_OVERVIEW 2000

static int get_text(const char *path, const char *name, char *text, size_t room)
{
	ssize_t length = getxattr(path, name, text, room - 1);

	text[length < 0 ? 0 : length] = '\0';
	return length < 0 ? -errno : 0;
}

static int get_number(const char *path, const char *name, uint64_t *number)
{
	char text[24];
	int result = get_text(path, name, text, sizeof(text));

	*number = strtoull(text, NULL, 10);
	return result;
}

static int get_sums(const char *path, struct entry *entry)
{
	int result = get_number(path, "user.devmem.resident", &entry->resident);

	if (result || !entry->resident)
		return result;
	return get_number(path, "user.devmem.pinned", &entry->pinned)
		       ?: get_number(path, "user.devmem.dirty", &entry->dirty);
}

static void add_run(struct entry *entry, char *line)
{
	struct run *run = APPEND(entry->runs, entry->run_count);

	run->range.offset = strtoull(line, &line, 10);
	run->range.length = strtoull(line, &line, 10);
	run->resident = !strstr(line, "absent");
	run->pinned = strstr(line, "pinned");
	run->dirty = strstr(line, "dirty");
	entry->resident += run->resident ? run->range.length : 0;
	entry->pinned += run->pinned ? run->range.length : 0;
	entry->dirty += run->dirty ? run->range.length : 0;
}

/* Each question is a round trip, so the sums come from the runs if those fit in an attribute. */
static int measure_file(const char *path, bool is_buffer, struct entry *entry)
{
	DM_AUTO_FREE char *text = must(malloc(XATTR_SIZE_MAX + 1));
	int result = 0;

	strcpy(entry->kind, "buffer");
	/* An older daemon has no such attribute. */
	if (get_text(path, "user.devmem.access", entry->access, sizeof(entry->access)))
		entry->access[0] = '\0';
	if (!is_buffer)
		result = get_text(path, "user.devmem.kind", entry->kind, sizeof(entry->kind));
	result = result ?: get_text(path, "user.devmem.pages", text, XATTR_SIZE_MAX + 1);
	if (result)
		return result == -E2BIG ? get_sums(path, entry) : result;
	for (char *rest = text; rest && *rest;)
		add_run(entry, strsep(&rest, "\n"));
	return 0;
}

static void add_size(struct walk *walk, const char *path, const struct stat *status,
		     bool through_link)
{
	struct entry *entry = walk->context;

	if (S_ISREG(status->st_mode)) {
		entry->files++;
		entry->size += (uint64_t)status->st_size;
	}
}

static int measure(const char *path, const struct stat *status, bool is_buffer, size_t *budget,
		   struct entry *entry)
{
	struct walk walk = { add_size, entry, .budget = budget };
	int result;

	if (S_ISDIR(status->st_mode)) {
		strcpy(entry->kind, "directory");
		result = walk_tree(&walk, path) ?: get_sums(path, entry);
	} else {
		add_size(&walk, path, status, false);
		result = measure_file(path, is_buffer, entry);
	}
	/* It may have grown between the two questions. */
	entry->size = dm_max(entry->size, entry->resident);
	return result;
}

bool entry_is_directory(const struct entry *entry)
{
	return !strcmp(entry->kind, "directory");
}

static void entry_free(struct entry *entry)
{
	free(entry->name);
	free(entry->runs);
}

static bool is_in_buffers(const char *path)
{
	DM_AUTO_FREE char *real = realpath(path, NULL);
	DM_AUTO_FREE char *inner = real ? inner_path(real) : NULL;

	return inner && path_under(strchrnul(inner + 1, '/'), "/buffers");
}

/* Each is called `prefix` and its own name. */
static int add_entries(struct subject *subject, const char *directory, const char *prefix,
		       size_t *budget)
{
	AUTO_STRINGS struct strings names = { 0 };
	bool has_buffers = is_in_buffers(directory);
	struct stat parent;
	int result = dm_sys(stat(directory, &parent)) ?: list_names(directory, budget, &names);

	for (size_t i = 0; i < names.count && !result; i++) {
		DM_AUTO_FREE char *path = path_join(directory, names.items[i]);
		struct entry *entry;
		struct stat status;
		bool found = !lstat(path, &status);
		bool is_link = found && S_ISLNK(status.st_mode);

		if (!found || (is_link && stat(path, &status)) || status.st_dev != parent.st_dev ||
		    !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
			continue;
		entry = APPEND(subject->entries, subject->entry_count);
		entry->name = formatted("%s%s", prefix, names.items[i]);
		entry->result = measure(path, &status, has_buffers && !is_link, budget, entry);
		if (entry->result == -E2BIG || interrupted())
			result = interrupted() ? -EINTR : -E2BIG;
		if (entry->result == -ENOENT)
			entry_free(&subject->entries[--subject->entry_count]);
	}
	return result;
}

static int largest_first(const void *a, const void *b)
{
	const struct entry *one = a;
	const struct entry *other = b;

	return (one->resident < other->resident) - (one->resident > other->resident)
		       ?: strverscmp(one->name, other->name);
}

static void add_overview(struct subject *subject)
{
	static const char *const trees[] = { "buffers/", "regions/" };
	size_t budget = MOST_NAMES_IN_OVERVIEW;

	for (size_t i = 0; i < DM_COUNT(trees); i++) {
		DM_AUTO_FREE char *tree = path_join(subject->path, trees[i]);

		subject->too_many |= add_entries(subject, tree, trees[i], &budget) == -E2BIG;
	}
	if (subject->entry_count)
		qsort(subject->entries, subject->entry_count, sizeof(struct entry), largest_first);
	while (subject->entry_count &&
	       (subject->too_many || !subject->entries[subject->entry_count - 1].resident))
		entry_free(&subject->entries[--subject->entry_count]);
}

static int add_files(struct subject *subject)
{
	struct stat status;
	int result = dm_sys(stat(subject->path, &status));

	subject->whole.name = must(strdup(subject->path));
	if (result)
		return result;
	result = measure(subject->path, &status, false, NULL, &subject->whole);
	if (!S_ISDIR(status.st_mode))
		return result;
	/* One directory that we may not read should not hide the others. */
	subject->whole.result = result;
	return add_entries(subject, subject->path, "", NULL);
}

static void add_subject(struct survey *survey, const char *path, bool with_files)
{
	AUTO_STRINGS struct strings devices = { 0 };
	struct subject *subject;
	enum place place = PLACE_FILE;
	int result = place_of(path, &place);

	if (!result && place == PLACE_TOP && !(result = list_devices(path, &devices))) {
		for (size_t i = 0; i < devices.count; i++)
			add_subject(survey, devices.items[i], with_files);
		return;
	}
	subject = APPEND(survey->subjects, survey->count);
	subject->path = must(strdup(path));
	subject->is_device = !result && place == PLACE_DEVICE;
	if (subject->is_device)
		result = device_read(&subject->device, path);
	if (!result && subject->is_device && with_files)
		add_overview(subject);
	else if (!result && !subject->is_device)
		result = with_files ? add_files(subject) : -ENODEV;
	subject->result = result;
}

void survey_take(struct survey *survey, const struct strings *paths)
{
	AUTO_STRINGS struct strings found = { 0 };

	forget_mounts();
	if (!paths->count) {
		find_devices(&found);
		paths = &found;
	}
	for (size_t i = 0; i < paths->count; i++)
		add_subject(survey, paths->items[i], true);
}

void survey_take_devices(struct survey *survey, const struct strings *paths)
{
	AUTO_STRINGS struct strings found = { 0 };

	if (!paths->count)
		find_devices(&found);
	for (size_t i = 0; i < paths->count; i++) {
		DM_AUTO_FREE char *real = realpath(paths->items[i], NULL);
		DM_AUTO_FREE char *device = real ? device_directory(real) : NULL;
		AUTO_STRINGS struct strings named = { 0 };
		enum place place;

		if (!real || place_of(real, &place) || place != PLACE_TOP ||
		    list_devices(real, &named))
			strings_add(&named, device ?: paths->items[i]);
		for (size_t j = 0; j < named.count; j++)
			if (!strings_have(&found, named.items[j]))
				strings_add(&found, named.items[j]);
	}
	for (size_t i = 0; i < found.count; i++)
		add_subject(survey, found.items[i], false);
}

void survey_free(struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		struct subject *subject = &survey->subjects[i];

		while (subject->entry_count)
			entry_free(&subject->entries[--subject->entry_count]);
		free(subject->entries);
		entry_free(&subject->whole);
		device_free(&subject->device);
		free(subject->path);
	}
	free(survey->subjects);
	*survey = (struct survey){ 0 };
}

int survey_failures(const struct survey *survey, FILE *out)
{
	int status = 0;

	for (const struct subject *subject = survey->subjects;
	     subject < survey->subjects + survey->count; subject++) {
		if (subject->result || subject->whole.result)
			status = EXIT_FAILURE;
		if (subject->result && out)
			fprintf(out, "devmemctl: %s: %s\n", shown(subject->path),
				explain_errno(subject->result));
	}
	return status;
}

static double growth(const struct device *before, const struct device *now, const char *key)
{
	return (double)dm_span(device_stat(before, key), device_stat(now, key)).length;
}

bool rates_since(const struct survey *earlier, const struct device *device, struct rates *rates)
{
	for (size_t i = 0; earlier && i < earlier->count; i++) {
		const struct device *before = &earlier->subjects[i].device;
		double seconds = (double)(device->read_ms - before->read_ms) / 1000;
		double hits = growth(before, device, "hits");
		double asked = hits + growth(before, device, "misses");

		if (!before->path || strcmp(before->path, device->path) != 0 || seconds <= 0 ||
		    strcmp(value_of(&before->info, "pid"), value_of(&device->info, "pid")) != 0)
			continue;
		*rates = (struct rates){ growth(before, device, "store_read_bytes") / seconds,
					 growth(before, device, "store_write_bytes") / seconds,
					 growth(before, device, "evictions") / seconds,
					 asked > 0 ? hits / asked : -1 };
		return true;
	}
	return false;
}
