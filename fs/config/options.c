/* The options of a device. */
#include "config.h"

#include <grp.h>
#include <pwd.h>

#define SMALLEST_PAGE (64 * DM_KIB)
#define LARGEST_PAGE DM_GIB
#define LONGEST_INTERVAL (UINT64_C(365) * 86400)

/* Reads `value`, which lasts as long as the configuration, into a member of a plan. */
#define SETTER(name) static int name(const char *value, void *member, struct dm_error *error)

SETTER(set_text)
{
	*(const char **)member = value;
	return 0;
}

SETTER(set_size)
{
	return dm_parse_size(value, member, error);
}

SETTER(set_amount)
{
	return dm_parse_amount(value, member, error);
}

SETTER(set_switch)
{
	bool on = !*value || dm_is_among(value, "1 on yes true");

	if (!on && !dm_is_among(value, "0 off no false"))
		return dm_fail(error, EINVAL, "'%.64s' is neither on nor off", value);
	*(bool *)member = on;
	return 0;
}

SETTER(set_seconds)
{
	DM_AUTO_FREE char *number = strdup(value);
	size_t length = strlen(value);

	if (!number)
		return -ENOMEM;
	if (length > 1 && strchr("sS", number[length - 1]))
		number[length - 1] = '\0';
	return dm_parse_number(dm_trim(number), 10, LONGEST_INTERVAL, member, error);
}

SETTER(set_type)
{
	const struct dm_backend *backend = dm_backend_find(value);

	if (backend)
		return set_text(backend->type, member, error);
	dm_explain(error, "'%.64s' is not a device type (", value);
	for (size_t i = 0; dm_backends[i]; i++)
		dm_error_append(error, -EINVAL, "%s%s", dm_backends[i]->type,
				dm_backends[i + 1] ? ", " : ")");
	return -EINVAL;
}

SETTER(set_numa_node)
{
	uint64_t node = 0;
	int result = dm_parse_number(value, 10, DM_MOST_NUMA_NODES - 1, &node, error);

	*(struct dm_numa *)member = (struct dm_numa){ .is_bound = true, .node = (unsigned)node };
	return result;
}

SETTER(set_page_size)
{
	uint64_t *size = member;
	int result = dm_parse_size(value, size, error);

	if (!result && (*size < SMALLEST_PAGE || *size > LARGEST_PAGE || *size & (*size - 1)))
		return dm_fail(error, EINVAL, "'%.64s' is not a power of two from 64K to 1G",
			       value);
	return result;
}

SETTER(add_pin)
{
	return dm_strings_add(member, (char *)value);
}

SETTER(set_alignment)
{
	int result = dm_parse_size(value, member, error);

	return result || *(uint64_t *)member ? result : dm_fail(error, EINVAL, "must not be zero");
}

/* Sets an enum to the index of `value` in `words`. */
static int parse_choice(const char *value, const char *const *words, unsigned count,
			unsigned *index, struct dm_error *error)
{
	for (*index = 0; *index < count; ++*index)
		if (!strcasecmp(value, words[*index]))
			return 0;
	dm_explain(error, "'%.64s' is not %s", value, words[0]);
	for (size_t i = 1; i < count; i++)
		dm_error_append(error, -EINVAL, "%s%s", i + 1 < count ? ", " : " or ", words[i]);
	return -EINVAL;
}

SETTER(set_access)
{
	return parse_choice(value, dm_access_names, DM_COUNT(dm_access_names), member, error);
}

SETTER(set_direct)
{
	static const char *const words[] = { "auto", "resident", "pinned" };

	return parse_choice(value, words, DM_COUNT(words), member, error);
}

SETTER(set_load)
{
	static const char *const words[] = { "demand", "open" };
	unsigned index;
	int result = parse_choice(value, words, DM_COUNT(words), &index, error);

	*(bool *)member = index;
	return result;
}

SETTER(set_uid)
{
	uint64_t number = 0;
	const struct passwd *user = NULL;

	if (dm_parse_number(value, 10, UINT32_MAX - 1, &number, NULL) && !(user = getpwnam(value)))
		return dm_fail(error, EINVAL, "there is no user '%.64s'", value);
	*(uid_t *)member = user ? user->pw_uid : (uid_t)number;
	return 0;
}

SETTER(set_gid)
{
	uint64_t number = 0;
	const struct group *group = NULL;

	if (dm_parse_number(value, 10, UINT32_MAX - 1, &number, NULL) && !(group = getgrnam(value)))
		return dm_fail(error, EINVAL, "there is no group '%.64s'", value);
	*(gid_t *)member = group ? group->gr_gid : (gid_t)number;
	return 0;
}

SETTER(set_mode)
{
	struct dm_attributes *root = member;
	uint64_t mode = 0;
	int result = dm_parse_number(value, 8, ALLPERMS, &mode, error);

	root->has_mode = true;
	root->mode = (mode_t)mode;
	return result;
}

SETTER(set_profile)
{
	return dm_profile_choose(value, member, error);
}

SETTER(add_bank)
{
	return dm_bank_plan_amend(*(struct dm_bank_plan **)member, value, error);
}

SETTER(set_default_bank)
{
	return set_text(value, &(*(struct dm_bank_plan **)member)->default_bank, error);
}

SETTER(set_linker)
{
	static const char *const words[] = { "auto", "slash", "vitis" };

	return parse_choice(value, words, DM_COUNT(words),
			    &(*(struct dm_bank_plan **)member)->linker, error);
}

#define PLAN(name) .member = offsetof(struct dm_plan, name)
#define DEVICE(name) PLAN(device.name)

static const struct option {
	const char *name;
	const char *syntax; /* of the value; NULL for a switch */
	const char *summary;
	int (*set)(const char *value, void *member, struct dm_error *error);
	size_t member;
	bool for_all; /* may be plain, whatever SOURCE names */
	bool is_path; /* its value is made absolute */
} options[] = {
	{ "type", "TYPE", "the back end; by default the name without its number", set_type,
	  DEVICE(type) },
	{ "index", "N|UUID", "which GPU; by default the name's number", set_text,
	  DEVICE(memory.index) },
	{ "path", "NODE", "the node of a mapped or dma device", set_text, DEVICE(memory.path),
	  .is_path = true },
	{ "read_path", "NODE", "a second node, if the first can only be written", set_text,
	  DEVICE(memory.read_path), .is_path = true },
	{ "map", "N", "which map of a UIO node (0)", set_text, DEVICE(memory.map) },
	{ "address", "N", "where in that node its memory starts", set_size,
	  DEVICE(memory.address) },
	{ "size", "SIZE|N%", "most memory to use", set_amount, DEVICE(memory.size) },
	{ "numa_node", "N", "keep ram on this NUMA node", set_numa_node, DEVICE(memory.numa) },
	{ "store", "DIR", "a directory of plain files behind buffers/", set_text, DEVICE(store),
	  .is_path = true },
	{ "backing", "DEVICE", "in place of a store: the buffers/ of another device", set_text,
	  DEVICE(backing) },
	{ "headroom", "SIZE|N%", "what a GPU's cache keeps free for others (20%)", set_amount,
	  DEVICE(headroom) },
	{ "readonly", NULL, "never change the store", set_switch, DEVICE(readonly) },
	{ "page_size", "SIZE", "unit of loading, pinning and eviction (2M)", set_page_size,
	  DEVICE(page_size) },
	{ "pin_limit", "SIZE|N%", "most that may be pinned", set_amount, DEVICE(pin_limit),
	  .for_all = true },
	{ "hold_limit", "SIZE|N%", "most that one ordinary user may hold", set_amount,
	  DEVICE(hold_limit) },
	{ "pin", "PATH", "pin this after mounting; repeatable", add_pin, PLAN(pins) },
	{ "commit_interval", "SECONDS", "write dirty data back after this (30); 0 = never",
	  set_seconds, DEVICE(commit_interval) },
	{ "metadata_ttl", "SECONDS", "let the kernel remember names and attributes (0)",
	  set_seconds, DEVICE(metadata_ttl) },
	{ "unmap_align", "SIZE", "alignment of a ranged unmap (page_size)", set_alignment,
	  DEVICE(unmap_align) },
	{ "access", "HOW", "auto, direct, copy or cached", set_access, DEVICE(access),
	  .for_all = true },
	{ "direct", "WHICH", "stored files that are direct: auto, resident or pinned", set_direct,
	  DEVICE(direct) },
	{ "load", "WHEN", "demand, or open for files that it makes direct", set_load,
	  DEVICE(load_at_open) },
	{ "overdraft_limit", "SIZE|N%", "most that may be direct with no pin", set_amount,
	  DEVICE(overdraft_limit) },
	{ "uid", "USER", "owner of the control files, buffers/ and regions/", set_uid,
	  DEVICE(root.uid), .for_all = true },
	{ "gid", "GROUP", "their group", set_gid, DEVICE(root.gid), .for_all = true },
	{ "mode", "OCTAL", "mode of buffers/ and regions/ (0755)", set_mode, DEVICE(root),
	  .for_all = true },
	{ "trust_readers", NULL, "let every reader attach GPU memory", set_switch,
	  DEVICE(trust_readers) },
	{ "profile", "NAME", "built-in options and banks: v80, pva, cxl-ssd, u250...", set_profile,
	  DEVICE(profile) },
	{ "bank", "NAME:size=N...", "add or amend a bank; repeatable", add_bank, PLAN(banks) },
	{ "default_bank", "NAME", "where buffers go unless told (the first)", set_default_bank,
	  PLAN(banks) },
	{ "linker", "WHOSE", "the files that ports takes: auto, slash or vitis", set_linker,
	  PLAN(banks) },
	{ 0 },
};

static const struct option *find_option(const char *key)
{
	for (const struct option *option = options; option->name; option++)
		if (!strcasecmp(option->name, key))
			return option;
	return NULL;
}

const char *dm_option_for_one(const char *key)
{
	const struct option *option = find_option(key);

	return option && !option->for_all ? option->name : NULL;
}

int dm_option_apply(struct dm_config *config, struct dm_plan *plan,
		    const struct dm_setting *setting, struct dm_error *error)
{
	const struct option *option = find_option(setting->key);
	const char *value = setting->value ?: "";
	int result;

	if (!option && config->sloppy)
		return 0;
	if (!option)
		return dm_fail(error, EINVAL, "unknown option '%.64s'; devmemfs --help lists them",
			       setting->key);
	if (option->syntax && !*value)
		return dm_fail(error, EINVAL, "%s needs a value: %s=%s", option->name, option->name,
			       option->syntax);
	if (config->choosing_profiles != (option->set == set_profile))
		return 0;
	value = dm_config_keep(config, option->is_path ? dm_absolute_path(value, setting->base)
						       : strdup(value));
	result = value ? option->set(value, (char *)plan + option->member, error) : -ENOMEM;
	return result ? dm_error_prefix(error, result, "%s", option->name) : 0;
}

void dm_options_print(FILE *out)
{
	for (const struct option *option = options; option->name; option++) {
		int width = fprintf(out, "  %s%s%s", option->name, option->syntax ? "=" : "",
				    option->syntax ?: "");

		fprintf(out, "%*s%s\n", 28 - width, "", option->summary);
	}
}
