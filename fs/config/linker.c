/* config.cfg: `nk` makes instances and `sp` connects their ports, in any order. */
#include "linker.h"

#include "encoding.h"
#include "ini_file.h"

#define MOST_INSTANCES 4096
#define NAME_SEPARATORS "., \t" DM_NO_BREAK_SPACE
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct pass {
	struct dm_ports *ports;
	const char *key;
	int (*take)(struct dm_ports *ports, char *value, struct dm_error *error);
	bool saw_section;
};

/* Instances that are given no name are KERNEL_0, KERNEL_1 and so on. */
static int take_instances(struct dm_ports *ports, char *value, struct dm_error *error)
{
	const char *kernel = dm_trim(strsep(&value, ":"));
	char *number = strsep(&value, ":");
	char *name = value ? strtok_r(value, NAME_SEPARATORS, &value) : NULL;
	uint64_t count = 0;
	int result = 0;

	if (!*kernel || !number ||
	    dm_parse_number(dm_trim(number), 10, MOST_INSTANCES, &count, NULL) || !count)
		return dm_fail(error, EINVAL,
			       "nk takes KERNEL:COUNT[:NAMES], with a count from 1 to %d",
			       MOST_INSTANCES);
	for (unsigned i = 0; i < count && !result; i++) {
		char numbered[512];

		snprintf(numbered, sizeof(numbered), "%.400s_%u", kernel, i);
		result = dm_ports_add_instance(ports, name ?: numbered, false, error);
		name = name ? strtok_r(NULL, NAME_SEPARATORS, &value) : NULL;
	}
	if (!result && name)
		return dm_fail(error, EINVAL, "nk has more names than its count of %u",
			       (unsigned)count);
	return result;
}

static int take_connection(struct dm_ports *ports, char *value, struct dm_error *error)
{
	char *port = strsep(&value, ":");
	char *instance = strsep(&port, ".");

	if (!port || !value)
		return dm_fail(error, EINVAL, "sp takes INSTANCE.PORT:TARGET");
	return dm_ports_connect(ports, dm_trim(instance), dm_trim(port), dm_trim(value), error);
}

static int visit(void *context, const char *section, const char *key, const char *value,
		 struct dm_error *error)
{
	struct pass *pass = context;
	DM_AUTO_FREE char *copy = NULL;

	if (key && !*section && !strcasecmp(key, pass->key))
		return dm_fail(error, EINVAL, "%s belongs in the section [connectivity]",
			       pass->key);
	if (strcasecmp(section, "connectivity") != 0)
		return 0;
	pass->saw_section = true;
	if (!key)
		return 0;
	/* Other keys are ignored, but an `sp` that has lost its equals sign must not be. */
	if (!value || !*key || key[strspn(key, KEY_CHARACTERS)])
		return dm_fail(error, EINVAL, "'%.64s' is not of the form KEY=VALUE", key);
	if (strcasecmp(key, pass->key) != 0)
		return 0;
	copy = strndup(value, strcspn(value, "#;"));
	return copy ? pass->take(pass->ports, copy, error) : -ENOMEM;
}

static bool is_among(const char *word, size_t length, const char *const *list)
{
	for (; *list; list++)
		if (strlen(*list) == length && !strncasecmp(word, *list, length))
			return true;
	return false;
}

/* Whether `key` is nk or sp, also as the linker's command line has them (--connectivity.sp), or
 * with no equals sign before its value. */
static bool is_meant_for_ports(const char *key)
{
	static const char *const keys[] = { "nk", "sp", "connectivity.nk", "connectivity.sp",
					    NULL };

	key += strspn(key, "-");
	return is_among(key, strcspn(key, " \t" DM_NO_BREAK_SPACE), keys);
}

static int visit_unread(void *ports, const char *section, const char *key, const char *value,
			struct dm_error *error)
{
	/* The linker's keys after the first two have no bearing on banks. */
	static const char *const known[] = { "nk",  "sp",      "stream_connect", "sc",
					     "slr", "connect", "region",         NULL };

	if (!key)
		return 0;
	if (strcasecmp(section, "connectivity") == 0) {
		if (!is_among(key, strlen(key), known))
			dm_ports_ignore(ports,
					"ignored '%.64s=%.128s': [connectivity] has no such key",
					key, value);
	} else if (is_meant_for_ports(key)) {
		dm_ports_ignore(ports, "ignored '%.64s=%.128s': it is not under [connectivity]",
				key, value ?: "");
	}
	return 0;
}

static int read_config(struct dm_ports *ports, const char *text, struct dm_error *error)
{
	struct pass instances = { ports, "nk", take_instances, false };
	struct pass connections = { ports, "sp", take_connection, false };
	int result = dm_ini_parse(NULL, text, visit, &instances, error)
			     ?: dm_ini_parse(NULL, text, visit, &connections, error)
			     ?: dm_ini_parse(NULL, text, visit_unread, ports, error);

	if (!result && !instances.saw_section)
		return dm_fail(error, EINVAL,
			       "line 1: this is neither a config.cfg with a section [connectivity] "
			       "nor a system_map.xml");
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
