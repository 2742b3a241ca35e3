/* `status`, and a survey as JSON. */
#include "cli.h"
#include "json.h"
#include "mounts.h"
#include "survey.h"
#include "terminal.h"

static void print_runs(const struct entry *entry)
{
	json_open("pages", '[');
	for (const struct run *run = entry->runs; run < entry->runs + entry->run_count; run++) {
		json_open(NULL, '{');
		json_number("offset", run->range.offset);
		json_number("length", run->range.length);
		json_bool("resident", run->resident);
		json_bool("pinned", run->pinned);
		json_bool("dirty", run->dirty);
		json_close('}');
	}
	json_close(']');
}

/* From "direct", or "copy (REASON)". */
static void print_access(const char *text)
{
	DM_AUTO_FREE char *access = must(strdup(text));
	char *reason = strstr(access, " (");

	if (reason) {
		*reason = '\0';
		reason += strlen(" (");
		reason[strlen(reason) - 1] = '\0';
	}
	json_string("access", access);
	json_string("access_reason", reason);
}

static void print_entry(const struct entry *entry)
{
	json_outcome(entry->result, explain_errno(entry->result));
	if (entry->result)
		return;
	json_string("kind", entry->kind);
	json_number("files", entry->files);
	json_number("size", entry->size);
	json_number("resident", entry->resident);
	json_number("pinned", entry->pinned);
	json_number("dirty", entry->dirty);
	if (*entry->access)
		print_access(entry->access);
	if (entry->run_count)
		print_runs(entry);
}

static void print_entries(const struct subject *subject)
{
	if (subject->too_many) {
		json_string("entries", NULL);
		return;
	}
	json_open("entries", '[');
	for (size_t i = 0; i < subject->entry_count; i++) {
		json_open(NULL, '{');
		json_string("name", subject->entries[i].name);
		print_entry(&subject->entries[i]);
		json_close('}');
	}
	json_close(']');
}

/* A key's type must not depend on its value, or a file named 7 would be a number. */
static void print_value(const char *key, const char *value, bool is_number)
{
	is_number |= dm_is_among(
		key, "page_size pid id done total capacity used cgroup_room headroom numa_node");
	if (is_number && value)
		json_number(key, strtoull(value, NULL, 10));
	else if (dm_is_among(key, "readonly emulated exclusive"))
		json_bool(key, strcmp(value, "0") != 0);
	else
		json_string(key, value);
}

static void print_pairs(const char *name, const struct strings *lines, bool are_numbers)
{
	json_open(name, '{');
	for (size_t i = 0; i < lines->count; i++) {
		DM_AUTO_FREE char *key = field_text(lines->items[i], NULL);
		DM_AUTO_FREE char *value = unescaped_value(value_of(lines, key));

		print_value(key, strcmp(value, "none") != 0 || are_numbers ? value : NULL,
			    are_numbers);
	}
	json_close('}');
}

static void print_table(const char *name, const struct strings *lines, const char *first_key)
{
	json_open(name, '[');
	for (size_t i = 0; i < lines->count; i++) {
		const char *line = lines->items[i];
		DM_AUTO_FREE char *first = field_text(line, NULL);

		json_open(NULL, '{');
		print_value(first_key, first, false);
		for (const char *at = line; (at = strchr(at, ' ')) && *++at;) {
			DM_AUTO_FREE char *key = must(strndup(at, strcspn(at, "= ")));
			DM_AUTO_FREE char *value = field_text(line, key);

			if (value)
				print_value(key, value, false);
		}
		json_close('}');
	}
	json_close(']');
}

static void print_failures(const struct strings *lines)
{
	json_open("errors", '[');
	for (size_t i = 0; i < lines->count; i++) {
		struct failure failure = failure_of(lines->items[i]);

		json_open(NULL, '{');
		json_number("serial", failure.serial);
		json_string("errno", failure.name);
		json_string("error", *failure.text ? failure.text : NULL);
		json_close('}');
	}
	json_close(']');
}

static void print_device(const struct device *device, const struct survey *earlier)
{
	struct rates rates;

	json_outcome(0, NULL);
	json_string("kind", "device");
	json_string("name", device->name);
	json_string("state", device->state.count ? device->state.items[0] : NULL);
	print_pairs("info", &device->info, false);
	print_pairs("stats", &device->stats, true);
	print_table("banks", &device->banks, "name");
	print_table("jobs", &device->jobs, "verb");
	print_table("clients", &device->clients, "pid");
	print_failures(&device->errors);
	if (!rates_since(earlier, device, &rates))
		return;
	json_open("per_second", '{');
	json_real("store_read_bytes", rates.read);
	json_real("store_write_bytes", rates.written);
	json_real("evictions", rates.evictions);
	json_close('}');
}

void survey_print_json(const struct survey *survey, const struct survey *earlier)
{
	struct timespec now = dm_now();

	json_open(NULL, '{');
	json_real("time", (double)now.tv_sec + (double)now.tv_nsec / 1e9);
	json_open("paths", '[');
	for (const struct subject *subject = survey->subjects;
	     subject < survey->subjects + survey->count; subject++) {
		json_open(NULL, '{');
		json_string("path", subject->path);
		if (subject->result)
			json_outcome(subject->result, explain_errno(subject->result));
		else if (subject->is_device)
			print_device(&subject->device, earlier);
		else
			print_entry(&subject->whole);
		if (!subject->result && (subject->is_device || entry_is_directory(&subject->whole)))
			print_entries(subject);
		json_close('}');
	}
	json_close(']');
	json_close('}');
}

int run_status(const struct words *words)
{
	AUTO_SURVEY struct survey survey = { 0 };

	survey_take(&survey, &words->list);
	if (options.json)
		survey_print_json(&survey, NULL);
	else if (!survey.count)
		puts(NOTHING_MOUNTED);
	else
		survey_draw(stdout, &survey, NULL, terminal_size(STDOUT_FILENO).columns);
	fflush(stdout);
	return survey_failures(&survey, options.json ? NULL : stderr);
}
