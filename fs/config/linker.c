/* A linker's configuration: `nk` makes instances and `sp` connects their ports, in any order.
 *
 * It has two dialects. The V80's linker, of SLASH, numbers instances from 0 and needs an `nk` for
 * each kernel. Vitis's v++ numbers them from 1, gives any other kernel the instance KERNEL_1, and
 * writes HBM[3] for HBM3. */
#include "linker.h"

#include "encoding.h"
#include "ini_file.h"

#include <fnmatch.h>

#define MOST_INSTANCES 4096
#define SPACES " \t" DM_NO_BREAK_SPACE
#define NAME_SEPARATORS ".," SPACES
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define SECTION_PREFIX "connectivity."

struct reader;
typedef int taker(struct reader *reader, const char *key, char *value, struct dm_error *error);

struct reader {
	struct dm_ports *ports;
	const char *text;
	struct dm_ini_line line;
	taker *take; /* gets each key of [connectivity] */
	bool is_vitis;

	/* From the first pass. */
	bool has_section, has_prefixed, has_nk, has_sp, has_brackets;
	bool names_instances; /* anywhere but in `nk` */
	bool numbers_instances;
};

/* v++ also takes connectivity.KEY before the first section. Returns KEY, or NULL. */
static const char *without_prefix(const char *section, const char *key)
{
	size_t length = strlen(SECTION_PREFIX);

	return key && !*section && !strncasecmp(key, SECTION_PREFIX, length) ? key + length : NULL;
}

static int visit(void *context, const char *section, const char *key, const char *value,
		 struct dm_error *error)
{
	struct reader *reader = context;
	DM_AUTO_FREE char *copy = NULL;

	if (key && !*section && dm_is_among(key, "nk sp"))
		return dm_fail(error, EINVAL, "%s belongs in the section [connectivity]",
			       strcasecmp(key, "nk") != 0 ? "sp" : "nk");
	if (reader->is_vitis && without_prefix(section, key))
		key = without_prefix(section, key);
	else if (!key || strcasecmp(section, "connectivity") != 0)
		return 0;
	/* Other keys are ignored, but an `sp` that has lost its equals sign must not be. */
	if (!value || !*key || (key[strspn(key, KEY_CHARACTERS)] && fnmatch("noc.*", key, 0) != 0))
		return dm_fail(error, EINVAL, "'%.64s' is not of the form KEY=VALUE", key);
	copy = strndup(value, strcspn(value, "#;"));
	return copy ? reader->take(reader, key, copy, error) : -ENOMEM;
}

static int pass(struct reader *reader, dm_ini_visitor *visitor, taker *take, struct dm_error *error)
{
	reader->take = take;
	return dm_ini_parse(NULL, reader->text, visitor, reader, &reader->line, error);
}

/* Choosing the dialect. */

static bool has_bracketed_target(const char *connection)
{
	const char *target = connection + strcspn(connection, ":#;");

	return target[strcspn(target, "[#;")] == '[';
}

static int survey(void *context, const char *section, const char *key, const char *value,
		  struct dm_error *error)
{
	struct reader *reader = context;

	reader->has_prefixed |= without_prefix(section, key) != NULL;
	if (strcasecmp(section, "connectivity") != 0)
		return 0;
	reader->has_section = true;
	if (!key || !value)
		return 0;
	reader->has_nk |= !strcasecmp(key, "nk");
	reader->has_sp |= !strcasecmp(key, "sp");
	reader->has_brackets |= !strcasecmp(key, "sp") && has_bracketed_target(value);
	reader->names_instances |= strcasecmp(key, "nk") != 0;
	return 0;
}

/* Unless the device says, a file is Vitis's only if the V80's linker could not have taken it. */
static bool is_vitis(const struct reader *reader)
{
	enum dm_linker linker = dm_ports_linker(reader->ports);

	if (linker != DM_LINKER_AUTO)
		return linker == DM_LINKER_VITIS;
	return reader->has_brackets || (reader->has_sp && !reader->has_nk) || !reader->has_section;
}

/* Instances. */

static int check_names(struct reader *reader, unsigned count, unsigned named, const char *spare,
		       struct dm_error *error)
{
	if (reader->is_vitis && (spare || (named && named < count)))
		return dm_fail(error, EINVAL, "nk has %s names than its count of %u",
			       spare ? "more" : "fewer", count);
	if (spare)
		dm_ports_add_note(reader->ports,
				  "line %d: nk has more names than its count of %u, so '%.64s' and "
				  "any after it make no instance",
				  reader->line.number, count, spare);
	reader->numbers_instances |= named < count;
	return 0;
}

static int take_instances(struct reader *reader, const char *key, char *value,
			  struct dm_error *error)
{
	const char *kernel = dm_trim(strsep(&value, ":"));
	char *number = strsep(&value, ":");
	char *name = value ? strtok_r(value, NAME_SEPARATORS, &value) : NULL;
	unsigned named = 0;
	uint64_t count = 0;
	int result;

	if (strcasecmp(key, "nk") != 0)
		return 0;
	if (!*kernel || !number ||
	    dm_parse_number(dm_trim(number), 10, MOST_INSTANCES, &count, NULL) || !count)
		return dm_fail(error, EINVAL,
			       "nk takes KERNEL:COUNT[:NAMES], with a count from 1 to %d",
			       MOST_INSTANCES);
	result = reader->is_vitis ? dm_ports_add_kernel(reader->ports, kernel, error) : 0;
	for (unsigned i = 0; i < count && !result; i++) {
		result = dm_ports_add_instance(
			reader->ports, name ?: DM_TEXT("%.400s_%u", kernel, i + reader->is_vitis),
			false, error);
		named += name != NULL;
		name = name ? strtok_r(NULL, NAME_SEPARATORS, &value) : NULL;
	}
	return result ?: check_names(reader, (unsigned)count, named, name, error);
}

/* Vitis's lines name INSTANCE or INSTANCE.PORT between colons, with no `nk` for most. */
static int take_implied(struct reader *reader, const char *key, char *value, struct dm_error *error)
{
	int fields = dm_is_among(key, "sc stream_connect") ? 2 : dm_is_among(key, "sp slr");
	int result = 0;

	for (char *field; fields-- && !result && (field = strsep(&value, ":"));)
		result =
			dm_ports_imply_instance(reader->ports, dm_trim(strsep(&field, ".")), error);
	return result;
}

/* Connections. */

static int fail_no_instance(const struct reader *reader, const char *instance,
			    struct dm_error *error)
{
	return dm_fail(error, EINVAL, "there is no instance named '%.64s': %s", instance,
		       reader->is_vitis
			       ? "this is read as a file of Vitis, which numbers instances from 1, "
				 "and without an nk makes only KERNEL_1"
			       : "this is read as a file of the V80's linker, which numbers "
				 "instances from 0; for one of Vitis, mount with linker=vitis");
}

static int take_connection(struct reader *reader, const char *key, char *value,
			   struct dm_error *error)
{
	char *port = strsep(&value, ":");
	char *instance = dm_trim(strsep(&port, "."));
	char *suffix;

	if (strcasecmp(key, "sp") != 0)
		return 0;
	if (!port || !value)
		return dm_fail(error, EINVAL, "sp takes INSTANCE.PORT:TARGET");
	if (!dm_ports_has_instance(reader->ports, instance))
		return fail_no_instance(reader, instance, error);
	value = dm_trim(value);
	/* What follows HBM[0:3] chooses a way into the switch, and not the memory. */
	suffix = strstr(value, "].");
	if (suffix && suffix[2] && !suffix[2 + strspn(suffix + 2, KEY_CHARACTERS ".")])
		suffix[1] = '\0';
	return dm_ports_connect(reader->ports, instance, dm_trim(port), value, error);
}

/* Notes. */

/* Whether `key` is nk or sp, also as the linker's command line has them (--connectivity.sp), or
 * with no equals sign before its value. */
static bool is_meant_for_ports(const char *key)
{
	key += strspn(key, "-");
	return dm_is_among(DM_TEXT("%.*s", (int)strcspn(key, SPACES), key),
			   "nk sp connectivity.nk connectivity.sp");
}

/* The V80's linker takes a line only if it starts with exactly nk= or sp=, and to its end. */
static void compare_with_slash(const struct reader *reader, const char *key)
{
	const struct dm_ini_line *line = &reader->line;

	if (strncmp(line->text, "nk=", 3) != 0 && strncmp(line->text, "sp=", 3) != 0)
		dm_ports_add_note(reader->ports,
				  "line %d is obeyed here, but the V80's linker ignores it: write "
				  "'%s=', in lower case and with no space",
				  line->number, strcasecmp(key, "nk") != 0 ? "sp" : "nk");
	else if (!strchr("\r\n", line->text[strcspn(line->text, "#;\"'\r\n")]))
		dm_ports_add_note(
			reader->ports,
			"line %d is obeyed here, but the V80's linker takes its comment or "
			"quotes for part of the value",
			line->number);
}

static int visit_for_notes(void *context, const char *section, const char *key, const char *value,
			   struct dm_error *error)
{
	const struct reader *reader = context;

	if (!key)
		return 0;
	if (reader->is_vitis && without_prefix(section, key)) {
		key = without_prefix(section, key);
	} else if (strcasecmp(section, "connectivity") != 0) {
		if (is_meant_for_ports(key))
			dm_ports_add_note(reader->ports,
					  "ignored '%.64s=%.128s': it is not under [connectivity]",
					  key, value ?: "");
		return 0;
	}
	if (dm_is_among(key, "nk sp")) {
		if (!reader->is_vitis)
			compare_with_slash(reader, key);
	} else if (!dm_is_among(key, "stream_connect sc slr connect region") &&
		   fnmatch("noc.*", key, 0) != 0) {
		dm_ports_add_note(reader->ports,
				  "ignored '%.64s=%.128s': [connectivity] has no such key", key,
				  value);
	}
	return 0;
}

/* A file with nothing but `nk` suits both linkers, which name its instances differently. */
static void note_numbering(const struct reader *reader)
{
	if (dm_ports_linker(reader->ports) == DM_LINKER_AUTO && !reader->is_vitis &&
	    reader->numbers_instances && !reader->names_instances &&
	    !dm_ports_note(reader->ports, NULL))
		dm_ports_add_note(reader->ports,
				  "instances are numbered from 0, as by the V80's linker; Vitis "
				  "numbers them from 1, and for that mount with linker=vitis");
}

static int read_config(struct dm_ports *ports, const char *text, struct dm_error *error)
{
	struct reader reader = { .ports = ports, .text = text };
	int result = pass(&reader, survey, NULL, error);

	if (result)
		return result;
	reader.is_vitis = is_vitis(&reader);
	dm_ports_set_source(ports, reader.is_vitis ? DM_PORTS_VITIS : DM_PORTS_SLASH);
	result = pass(&reader, visit, take_instances, error);
	if (!result && reader.is_vitis)
		result = pass(&reader, visit, take_implied, error);
	result = result ?: pass(&reader, visit, take_connection, error)
			 ?: pass(&reader, visit_for_notes, NULL, error);
	if (!result && !reader.has_section && !(reader.is_vitis && reader.has_prefixed))
		return dm_fail(error, EINVAL,
			       "line 1: this is neither a config.cfg with a section [connectivity] "
			       "nor a system_map.xml");
	note_numbering(&reader);
	return result;
}

int dm_linker_read(struct dm_ports *ports, const char *bytes, size_t size, struct dm_error *error)
{
	DM_AUTO_FREE char *text = NULL;
	int result = dm_decode_text(bytes, size, &text, error);

	if (result)
		return result;
	if (text[strspn(text, " \t\r\n")] == '<')
		return dm_system_map_read(ports, text, error);
	return read_config(ports, text, error);
}
