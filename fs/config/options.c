/* The options of a device. */
#include "config.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>

#define SMALLEST_PAGE (64 * DM_KIB)
#define LARGEST_PAGE DM_GIB
#define LONGEST_INTERVAL (UINT64_C(365) * 86400)

#define SETTER(name)                                                                               \
	static int name(struct dm_config *config, struct dm_plan *plan,                            \
			const struct dm_setting *setting, struct dm_error *error)

static int keep_text(struct dm_config *config, char *text, const char **member)
{
	*member = dm_config_keep(config, text);
	return *member ? 0 : -ENOMEM;
}

static int parse_switch(const char *value, bool *on, struct dm_error *error)
{
	static const char *const words[] = { "0", "1", "off", "on", "no", "yes", "false", "true" };

	for (size_t i = 0; i < DM_COUNT(words); i++) {
		if (!strcasecmp(value && *value ? value : "on", words[i])) {
			*on = i % 2;
			return 0;
		}
	}
	return dm_fail(error, EINVAL, "'%.64s' is neither on nor off", value);
}

SETTER(set_type)
{
	const struct dm_backend *backend = dm_backend_find(setting->value);
	char known[128] = "";

	if (backend) {
		plan->device.type = backend->type;
		return 0;
	}
	for (size_t i = 0; dm_backends[i]; i++)
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
			 i ? ", " : "", dm_backends[i]->type);
	return dm_fail(error, EINVAL, "'%.64s' is not a device type (%s)", setting->value, known);
}

SETTER(set_index)
{
	return keep_text(config, strdup(setting->value), &plan->device.memory.index);
}

SETTER(set_path)
{
	return keep_text(config, dm_absolute_path(setting->value, setting->base),
			 &plan->device.memory.path);
}

SETTER(set_read_path)
{
	return keep_text(config, dm_absolute_path(setting->value, setting->base),
			 &plan->device.memory.read_path);
}

SETTER(set_map)
{
	return keep_text(config, strdup(setting->value), &plan->device.memory.map);
}

SETTER(set_address)
{
	return dm_parse_size(setting->value, &plan->device.memory.address, error);
}

SETTER(set_size)
{
	return dm_parse_amount(setting->value, &plan->device.memory.size, error);
}

SETTER(set_numa_node)
{
	uint64_t node = 0;
	int result = dm_parse_number(setting->value, 10, DM_MOST_NUMA_NODES - 1, &node, error);

	plan->device.memory.numa = (struct dm_numa){ .is_bound = true, .node = (unsigned)node };
	return result;
}

SETTER(set_headroom)
{
	return dm_parse_amount(setting->value, &plan->device.headroom, error);
}

SETTER(set_store)
{
	return keep_text(config, dm_absolute_path(setting->value, setting->base),
			 &plan->device.store);
}

SETTER(set_backing)
{
	return keep_text(config, strdup(setting->value), &plan->device.backing);
}

SETTER(set_readonly)
{
	return parse_switch(setting->value, &plan->device.readonly, error);
}

SETTER(set_page_size)
{
	uint64_t size = 0;
	int result = dm_parse_size(setting->value, &size, error);

	if (!result && (size < SMALLEST_PAGE || size > LARGEST_PAGE || size & (size - 1)))
		return dm_fail(error, EINVAL, "'%.64s' is not a power of two from 64K to 1G",
			       setting->value);
	plan->device.page_size = size;
	return result;
}

SETTER(set_pin_limit)
{
	return dm_parse_amount(setting->value, &plan->device.pin_limit, error);
}

SETTER(add_pin)
{
	return dm_config_list(config, &plan->pins, strdup(setting->value));
}

static int parse_seconds(const char *value, uint64_t *seconds, struct dm_error *error)
{
	DM_AUTO_FREE char *number = strdup(value);
	size_t length = strlen(value);

	if (!number)
		return -ENOMEM;
	if (length > 1 && strchr("sS", number[length - 1]))
		number[length - 1] = '\0';
	return dm_parse_number(dm_trim(number), 10, LONGEST_INTERVAL, seconds, error);
}

SETTER(set_commit_interval)
{
	return parse_seconds(setting->value, &plan->device.commit_interval, error);
}

SETTER(set_metadata_ttl)
{
	return parse_seconds(setting->value, &plan->device.metadata_ttl, error);
}

SETTER(set_unmap_align)
{
	int result = dm_parse_size(setting->value, &plan->device.unmap_align, error);

	return result || plan->device.unmap_align ? result
						  : dm_fail(error, EINVAL, "must not be zero");
}

/* Returns the index of `value` in `words`. */
static int parse_choice(const char *value, const char *const *words, size_t count,
			struct dm_error *error)
{
	for (size_t i = 0; i < count; i++)
		if (!strcasecmp(value, words[i]))
			return (int)i;
	dm_explain(error, "'%.64s' is not %s", value, words[0]);
	for (size_t i = 1; i < count; i++)
		dm_error_append(error, -EINVAL, "%s%s", i + 1 < count ? ", " : " or ", words[i]);
	return -EINVAL;
}

SETTER(set_access)
{
	int index = parse_choice(setting->value, dm_access_names, DM_COUNT(dm_access_names), error);

	plan->device.access = index < 0 ? DM_ACCESS_AUTO : (enum dm_access)index;
	return index < 0 ? index : 0;
}

SETTER(set_direct)
{
	static const char *const words[] = { "auto", "resident", "pinned" };
	int index = parse_choice(setting->value, words, DM_COUNT(words), error);

	plan->device.direct = index < 0 ? DM_DIRECT_AUTO : (enum dm_direct)index;
	return index < 0 ? index : 0;
}

SETTER(set_load)
{
	static const char *const words[] = { "demand", "open" };
	int index = parse_choice(setting->value, words, DM_COUNT(words), error);

	plan->device.load_at_open = index > 0;
	return index < 0 ? index : 0;
}

SETTER(set_linker)
{
	static const char *const words[] = { "auto", "slash", "vitis" };
	int index = parse_choice(setting->value, words, DM_COUNT(words), error);

	return index < 0 ? index : dm_plan_set_linker(config, plan, (enum dm_linker)index);
}

SETTER(set_overdraft_limit)
{
	return dm_parse_amount(setting->value, &plan->device.overdraft_limit, error);
}

SETTER(set_hold_limit)
{
	return dm_parse_amount(setting->value, &plan->device.hold_limit, error);
}

SETTER(set_uid)
{
	uint64_t number = 0;
	const struct passwd *user = NULL;

	if (dm_parse_number(setting->value, 10, UINT32_MAX - 1, &number, NULL) &&
	    !(user = getpwnam(setting->value)))
		return dm_fail(error, EINVAL, "there is no user '%.64s'", setting->value);
	plan->device.root.uid = user ? user->pw_uid : (uid_t)number;
	return 0;
}

SETTER(set_gid)
{
	uint64_t number = 0;
	const struct group *group = NULL;

	if (dm_parse_number(setting->value, 10, UINT32_MAX - 1, &number, NULL) &&
	    !(group = getgrnam(setting->value)))
		return dm_fail(error, EINVAL, "there is no group '%.64s'", setting->value);
	plan->device.root.gid = group ? group->gr_gid : (gid_t)number;
	return 0;
}

SETTER(set_mode)
{
	uint64_t mode = 0;
	int result = dm_parse_number(setting->value, 8, ALLPERMS, &mode, error);

	plan->device.root.has_mode = true;
	plan->device.root.mode = (mode_t)mode;
	return result;
}

SETTER(set_trust_readers)
{
	return parse_switch(setting->value, &plan->device.trust_readers, error);
}

const struct dm_option dm_options[] = {
	{ "type", "TYPE", "the back end; by default the name without its number", false, set_type },
	{ "index", "N|UUID", "which GPU; by default the name's number", false, set_index },
	{ "path", "NODE", "the node of a mapped or dma device", false, set_path },
	{ "read_path", "NODE", "a second node, if the first can only be written", false,
	  set_read_path },
	{ "map", "N", "which map of a UIO node (0)", false, set_map },
	{ "address", "N", "where in that node its memory starts", false, set_address },
	{ "size", "SIZE|N%", "most memory to use", false, set_size },
	{ "numa_node", "N", "keep ram on this NUMA node", false, set_numa_node },
	{ "store", "DIR", "a directory of plain files behind buffers/", false, set_store },
	{ "backing", "DEVICE", "in place of a store: the buffers/ of another device", false,
	  set_backing },
	{ "headroom", "SIZE|N%", "what a GPU's cache keeps free for others (20%)", false,
	  set_headroom },
	{ "readonly", NULL, "never change the store", false, set_readonly },
	{ "page_size", "SIZE", "unit of loading, pinning and eviction (2M)", false, set_page_size },
	{ "pin_limit", "SIZE|N%", "most that may be pinned", true, set_pin_limit },
	{ "hold_limit", "SIZE|N%", "most that one ordinary user may hold", false, set_hold_limit },
	{ "pin", "PATH", "pin this after mounting; repeatable", false, add_pin },
	{ "commit_interval", "SECONDS", "write dirty data back after this (30); 0 = never", false,
	  set_commit_interval },
	{ "metadata_ttl", "SECONDS", "let the kernel remember names and attributes (0)", false,
	  set_metadata_ttl },
	{ "unmap_align", "SIZE", "alignment of a ranged unmap (page_size)", false,
	  set_unmap_align },
	{ "access", "HOW", "auto, direct, copy or cached", true, set_access },
	{ "direct", "WHICH", "stored files that are direct: auto, resident or pinned", false,
	  set_direct },
	{ "load", "WHEN", "demand, or open for files that it makes direct", false, set_load },
	{ "overdraft_limit", "SIZE|N%", "most that may be direct with no pin", false,
	  set_overdraft_limit },
	{ "uid", "USER", "owner of the control files, buffers/ and regions/", true, set_uid },
	{ "gid", "GROUP", "their group", true, set_gid },
	{ "mode", "OCTAL", "mode of buffers/ and regions/ (0755)", true, set_mode },
	{ "trust_readers", NULL, "let every reader attach GPU memory", false, set_trust_readers },
	{ "profile", "NAME", "built-in options and banks: v80, pva, cxl-ssd, u250...", false,
	  dm_option_set_profile },
	{ "bank", "NAME:size=N...", "add or amend a bank; repeatable", false, dm_option_add_bank },
	{ "default_bank", "NAME", "where buffers go unless told (the first)", false,
	  dm_option_set_default_bank },
	{ "linker", "WHOSE", "the files that ports takes: auto, slash or vitis", false,
	  set_linker },
	{ 0 },
};

const struct dm_option *dm_option_find(const char *key)
{
	for (const struct dm_option *option = dm_options; option->name; option++)
		if (!strcasecmp(option->name, key))
			return option;
	return NULL;
}

int dm_option_apply(struct dm_config *config, struct dm_plan *plan,
		    const struct dm_setting *setting, struct dm_error *error)
{
	const struct dm_option *option = dm_option_find(setting->key);
	int result;

	if (!option && config->sloppy)
		return 0;
	if (!option)
		return dm_fail(error, EINVAL, "unknown option '%.64s'; devmemfs --help lists them",
			       setting->key);
	if (option->syntax && (!setting->value || !*setting->value))
		return dm_fail(error, EINVAL, "%s needs a value: %s=%s", option->name, option->name,
			       option->syntax);
	if (config->choosing_profiles != (option->set == dm_option_set_profile))
		return 0;
	result = option->set(config, plan, setting, error);
	return result ? dm_error_prefix(error, result, "%s", option->name) : 0;
}

void dm_options_print(FILE *out)
{
	for (const struct dm_option *option = dm_options; option->name; option++) {
		int width = fprintf(out, "  %s%s%s", option->name, option->syntax ? "=" : "",
				    option->syntax ?: "");

		fprintf(out, "%*s%s\n", 28 - width, "", option->summary);
	}
}
