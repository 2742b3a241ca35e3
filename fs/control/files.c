#include "files.h"

#include <dm/host_ram.h>
#include <dm/ports.h>
#include <dm/wire.h>

#include <inttypes.h>

static void print_ctl(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		fprintf(out, "%s %-*s  # %s\n", verb->name, 36 - (int)strlen(verb->name),
			dm_verb_syntax(verb).text, verb->summary);
	for (const struct dm_term *term = dm_terms; term < dm_terms + DM_TERMS_END; term++)
		for (size_t i = 0; i < DM_COUNT(term->help) && term->help[i]; i++)
			fprintf(out, "# %-7s %s\n", i ? "" : term->name, term->help[i]);
}

static void print_pair(FILE *out, const char *key, const char *value)
{
	fprintf(out, "%s ", key);
	dm_print_text(out, value && *value ? value : "none");
	fputc('\n', out);
}

static void print_count(FILE *out, const char *key, uint64_t value)
{
	fprintf(out, "%s %" PRIu64 "\n", key, value);
}

static void print_limit(FILE *out, const char *key, uint64_t limit)
{
	if (limit == DM_NO_LIMIT)
		print_pair(out, key, NULL);
	else
		print_count(out, key, limit);
}

static void print_info(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	print_pair(out, "type", device->memory->backend->type);
	print_pair(out, "model", device->memory->model);
	print_pair(out, "uuid", device->memory->uuid);
	print_pair(out, "access", dm_access_names[device->access]);
	print_count(out, "page_size", device->config.page_size);
	print_pair(out, "store", device->config.store);
	print_count(out, "readonly", device->config.readonly);
	print_count(out, "emulated", device->memory->emulated);
	print_pair(out, "version", DM_VERSION);
	print_count(out, "pid", (uint64_t)getpid());
	print_limit(out, "cgroup_room", dm_host_ram_room(device));
	print_limit(out, "hold_limit", dm_holds_limit(device));
	print_count(out, "exclusive", device->memory->is_exclusive);
	print_count(out, "headroom", device->monitor.headroom);
	print_pair(out, "failure",
		   dm_memory_has_failed(device->memory) ? device->memory->failure : NULL);
	print_pair(out, "node", device->memory->node_kind);
	print_limit(out, "numa_node",
		    device->memory->numa.is_bound ? device->memory->numa.node : DM_NO_LIMIT);
	print_pair(out, "host_file", device->memory->host_file);
	print_pair(out, "backing", device->config.backing);
}

/* A device's store is its tier's too. */
static uint64_t checksum_errors(const struct dm_device *device)
{
	uint64_t count = 0;

	for (; device; device = device->tier)
		count += device->stats.checksum_errors;
	return count;
}

static void print_stats(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	const struct dm_cache_stats *stats = &device->cache.stats;

	print_count(out, "capacity", device->memory->capacity);
	print_count(out, "used", dm_memory_used(device->memory));
	print_count(out, "dirty", stats->dirty);
	print_count(out, "pinned", device->pins.pinned);
	print_count(out, "held", dm_holds_bytes(device));
	print_count(out, "pin_limit", device->pins.limit);
	print_count(out, "hits", stats->hits);
	print_count(out, "misses", stats->misses);
	print_count(out, "evictions", stats->evictions);
	print_count(out, "dirty_evictions", stats->dirty_evictions);
	print_count(out, "store_read_bytes", device->stats.read_bytes);
	print_count(out, "store_write_bytes", device->stats.write_bytes);
	print_count(out, "checksum_errors", checksum_errors(device));
	print_count(out, "overdraft", device->memory->overdraft);
	print_count(out, "overdraft_limit", device->memory->overdraft_limit);
	print_count(out, "locked", device->memory->locked);
}

static void print_banks(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_banks_list(device->banks, out);
}

static void print_ports(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	dm_ports_list(device->banks, out);
}

static void print_size(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	fprintf(out, "%" PRIu64 "\n", device->memory->capacity);
}

static int set_size(struct dm_device *device, const char *value, struct dm_error *error)
{
	struct dm_amount size = { 0 };

	return dm_parse_amount(value, &size, error) ?: dm_host_ram_resize(device, size, error);
}

static void print_pin_limit(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	fprintf(out, "%" PRIu64 "\n", device->pins.limit);
}

static int set_pin_limit(struct dm_device *device, const char *value, struct dm_error *error)
{
	struct dm_amount limit = { 0 };

	return dm_parse_amount(value, &limit, error)
		       ?: dm_device_set_pin_limit(device, limit, error);
}

static void print_state(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	fputs(device->operational ? "operational\n" : "init\n", out);
}

static int set_state(struct dm_device *device, const char *value, struct dm_error *error)
{
	bool operational = !strcasecmp(value, "operational");

	if (!operational && strcasecmp(value, "init") != 0)
		return dm_fail(error, EINVAL, "the state is init or operational");
	device->operational = operational;
	return 0;
}

const struct dm_control dm_controls[] = {
	{ "ctl", print_ctl, .takes_commands = true },
	{ "info", .print = print_info },
	{ "stats", .print = print_stats },
	{ "errors", .print = dm_failures_print },
	{ "jobs", dm_jobs_print, .follows_jobs = true },
	{ "clients", .print = dm_holds_print },
	{ "banks", .print = print_banks },
	{ "ports", print_ports, .apply = dm_ports_apply, .check = dm_ports_check,
	  .unwritten = dm_ports_unwritten },
	{ "size", print_size, .set = set_size },
	{ "pin_limit", print_pin_limit, .set = set_pin_limit },
	{ "state", print_state, .set = set_state },
	{ "bind", .apply = dm_bind_apply, .check = dm_bind_check },
	{ 0 },
};

const struct dm_control *dm_control_find(const char *name)
{
	for (const struct dm_control *control = dm_controls; control->name; control++)
		if (!strcmp(control->name, name))
			return control;
	return NULL;
}

int dm_control_render(const struct dm_control *control, struct dm_device *device,
		      const struct dm_caller *reader, const char *failure, char **text,
		      size_t *size)
{
	FILE *out = open_memstream(text, size);

	if (!out)
		return -ENOMEM;
	if (control->print)
		control->print(device, reader, out);
	if (control->takes_commands && failure) {
		fputs(DM_WIRE_FAILED, out);
		dm_print_text(out, failure);
		fputc('\n', out);
	}
	return dm_close_text(out, text);
}

static int gather(const struct dm_control *control, struct dm_writer *writer, const char *data,
		  size_t size)
{
	int result;

	if (writer->skipping)
		return writer->skipping;
	result = control->check(&writer->context, writer->gathered.size + size)
			 ?: dm_bytes_add(&writer->gathered, data, size);
	/* What comes before or after a lost write is only part of a file. */
	if (writer->gathered.size || result == -ENOMEM)
		writer->skipping = result;
	return result ? dm_command_report(&writer->context, control->name, result) : 0;
}

int dm_control_take(const struct dm_control *control, struct dm_writer *writer, char *data,
		    size_t size)
{
	struct dm_command_context *context = &writer->context;
	char command[96];
	char *value;
	int result;

	if (control->takes_commands)
		return dm_script_take(writer, data, size);
	context->error.text[0] = '\0';
	if (control->apply)
		return gather(control, writer, data, size);
	/* Programs in C often count the NUL. */
	result = strlen(data) + 1 < size
			 ? dm_fail(&context->error, EINVAL,
				   "the value has a NUL byte in it; write UTF-8 text")
			 : 0;
	data[strcspn(data, "#")] = '\0';
	value = dm_trim(data);
	result = result ?: control->set(context->device, value, &context->error);
	snprintf(command, sizeof(command), "%s %s", control->name, value);
	return result ? dm_command_report(context, command, result) : 0;
}

int dm_control_finish(const struct dm_control *control, struct dm_writer *writer)
{
	int result = writer->skipping;

	if (!control->apply)
		return control->takes_commands ? dm_script_finish(writer) : 0;
	writer->context.error.text[0] = '\0';
	if (!result && writer->gathered.size &&
	    (result = control->apply(&writer->context, &writer->gathered)))
		dm_command_report(&writer->context, control->name, result);
	writer->skipping = 0;
	dm_bytes_free(&writer->gathered);
	return result;
}
