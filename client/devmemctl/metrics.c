/* `metrics`: Prometheus's text format. */
#include "cli.h"
#include "json.h"
#include "survey.h"

#include <inttypes.h>

#define MOST_LABELS 9

struct metric {
	const char *key; /* in `stats`, or NULL */
	const char *name, *type, *help;
};

static const struct metric counters[] = {
	{ "capacity", "capacity_bytes", "gauge", "Device memory that may be used." },
	{ "used", "used_bytes", "gauge", "Device memory in use." },
	{ "dirty", "dirty_bytes", "gauge", "Data that the store does not have yet." },
	{ "pinned", "pinned_bytes", "gauge", "Data that is pinned." },
	{ "locked", "locked_bytes", "gauge", "Pinned data that is kept out of swap." },
	{ "held", "held_bytes", "gauge", "Data that clients reach without the daemon." },
	{ "pin_limit", "pin_limit_bytes", "gauge", "Most data that may be pinned." },
	{ "overdraft", "overdraft_bytes", "gauge", "Memory that was evicted from open files." },
	{ "overdraft_limit", "overdraft_limit_bytes", "gauge",
	  "Most data that may be direct with no pin." },
	{ "hits", "hits_total", "counter", "Pages that a read, write or attach found resident." },
	{ "misses", "misses_total", "counter", "Pages that a read, write or attach found absent." },
	{ "evictions", "evictions_total", "counter", "Pages given back." },
	{ "dirty_evictions", "dirty_evictions_total", "counter",
	  "Pages that had to be written to make room." },
	{ "store_read_bytes", "store_read_bytes_total", "counter",
	  "File data read from the store, or from the backing device." },
	{ "store_write_bytes", "store_write_bytes_total", "counter",
	  "File data written to the store, or to the backing device." },
	{ "checksum_errors", "checksum_errors_total", "counter",
	  "Times that a block failed its checksum." },
};

struct sample {
	const struct metric *metric;
	const struct subject *subject;
	uint64_t value;
	/* Beside the device's own: name, value, name, value, ... */
	const char *labels[2 * MOST_LABELS + 1];
};

static void print_label(const char *name, const char *value, bool is_first)
{
	AUTO_PAGE struct page safe = { 0 };

	if (options.json) {
		json_string(name, value);
		return;
	}
	dm_print_text(page_open(&safe), value);
	printf("%s%s=\"", is_first ? "" : ",", name);
	for (const char *at = page_text(&safe); *at; at++) {
		if (*at == '"' || *at == '\\')
			putchar('\\');
		putchar(*at);
	}
	putchar('"');
}

static void print_labels(const struct sample *sample)
{
	const struct device *device = &sample->subject->device;

	print_label("path", device->path ?: sample->subject->path, true);
	if (device->name)
		print_label("device", device->name, false);
	for (const char *const *label = sample->labels; *label; label += 2)
		print_label(label[0], label[1], false);
}

/* The samples of one metric must come together. */
static void print_sample(const struct sample *sample)
{
	static char last[128];
	const struct metric *metric = sample->metric;
	DM_AUTO_FREE char *name = formatted("devmemfs_%s", metric->name);

	if (options.json) {
		json_open(NULL, '{');
		json_string("name", name);
		json_string("type", metric->type);
		json_open("labels", '{');
		print_labels(sample);
		json_close('}');
		json_number("value", sample->value);
		json_close('}');
		return;
	}
	if (strcmp(last, name) != 0)
		printf("# HELP %s %s\n# TYPE %s %s\n", name, metric->help, name, metric->type);
	snprintf(last, sizeof(last), "%s", name);
	printf("%s{", name);
	print_labels(sample);
	printf("} %" PRIu64 "\n", sample->value);
}

static void print_info(const struct metric *metric, const struct subject *subject)
{
	static const char *const keys[] = { "type",     "model",    "uuid",    "access", "store",
					    "readonly", "emulated", "version", "backing" };
	struct sample sample = { metric, subject, .value = 1 };

	_Static_assert(DM_COUNT(keys) <= MOST_LABELS, "room for each");
	for (size_t i = 0; i < DM_COUNT(keys); i++) {
		sample.labels[2 * i] = keys[i];
		sample.labels[2 * i + 1] = value_of(&subject->device.info, keys[i]);
	}
	print_sample(&sample);
}

static void print_value(const struct metric *metric, const struct subject *subject, uint64_t value)
{
	print_sample(&(struct sample){ metric, subject, .value = value });
}

static void print_counter(const struct metric *metric, const struct subject *subject)
{
	if (*value_of(&subject->device.stats, metric->key))
		print_value(metric, subject, device_stat(&subject->device, metric->key));
}

static void print_failed(const struct metric *metric, const struct subject *subject)
{
	print_value(metric, subject, device_info(&subject->device, "failure") != NULL);
}

static void print_jobs(const struct metric *metric, const struct subject *subject)
{
	print_value(metric, subject, subject->device.jobs.count);
}

static void print_holds(const struct metric *metric, const struct subject *subject)
{
	print_value(metric, subject, subject->device.clients.count);
}

static void print_failures(const struct metric *metric, const struct subject *subject)
{
	print_value(metric, subject, device_failures(&subject->device));
}

static void print_banks(const struct metric *metric, const struct subject *subject)
{
	const struct strings *banks = &subject->device.banks;

	for (size_t i = 0; i < banks->count; i++) {
		DM_AUTO_FREE char *name = field_text(banks->items[i], NULL);

		print_sample(&(struct sample){ metric,
					       subject,
					       field_number(banks->items[i], metric->key),
					       { "bank", name } });
	}
}

typedef void printer(const struct metric *metric, const struct subject *subject);

static const struct {
	struct metric metric;
	printer *print;
} others[] = {
	{ { NULL, "device_info", "gauge", "What the device is." }, print_info },
	{ { NULL, "device_failed", "gauge", "Whether the device's memory has failed." },
	  print_failed },
	{ { NULL, "jobs", "gauge", "Commands that are running or queued." }, print_jobs },
	{ { NULL, "holds", "gauge", "Holds that clients have on files." }, print_holds },
	{ { NULL, "failures_total", "counter", "Lines added to the errors file." },
	  print_failures },
	{ { "capacity", "bank_capacity_bytes", "gauge", "Memory of a bank." }, print_banks },
	{ { "used", "bank_used_bytes", "gauge", "Memory of a bank in use." }, print_banks },
};

static void print_for_each(const struct survey *survey, const struct metric *metric, printer *print)
{
	for (size_t i = 0; i < survey->count; i++)
		if (!survey->subjects[i].result)
			print(metric, &survey->subjects[i]);
}

/* A newer daemon's counters are passed on under their own names. */
static void print_unknown(const struct survey *survey)
{
	AUTO_STRINGS struct strings known = { 0 };

	for (size_t i = 0; i < DM_COUNT(counters); i++)
		strings_add(&known, counters[i].key);
	for (size_t i = 0; i < survey->count; i++) {
		const struct strings *stats = &survey->subjects[i].device.stats;

		for (size_t j = 0; j < stats->count; j++) {
			DM_AUTO_FREE char *key = field_text(stats->items[j], NULL);
			const struct metric metric = { key, key, "untyped",
						       "From the stats file." };

			if (strings_have(&known, key))
				continue;
			strings_add(&known, key);
			print_for_each(survey, &metric, print_counter);
		}
	}
}

int run_metrics(const struct words *words)
{
	static const struct metric up = { NULL, "up", "gauge", "Whether the daemon answered." };
	AUTO_SURVEY struct survey survey = { 0 };
	int status;

	survey_take_devices(&survey, &words->list);
	if (options.json) {
		json_open(NULL, '{');
		json_open("metrics", '[');
	}
	for (size_t i = 0; i < survey.count; i++)
		if (survey.subjects[i].result != -ENODEV)
			print_value(&up, &survey.subjects[i], !survey.subjects[i].result);
	for (size_t i = 0; i < DM_COUNT(counters); i++)
		print_for_each(&survey, &counters[i], print_counter);
	for (size_t i = 0; i < DM_COUNT(others); i++)
		print_for_each(&survey, &others[i].metric, others[i].print);
	print_unknown(&survey);
	if (options.json) {
		json_close(']');
		json_close('}');
	}
	fflush(stdout);
	status = survey_failures(&survey, stderr);
	/* A collector that stopped at a dead mount would never report it. */
	return words->list.count ? status : 0;
}
