/* The verbs that make and edit regions. */
#include "make.h"

#include <dm/regions.h>

#include <limits.h>

static struct dm_region_plan plan_of(struct dm_name name, const struct dm_command *command,
				     const struct dm_command_context *context)
{
	return (struct dm_region_plan){ name, &context->caller, command->range, &command->tensor };
}

static int fail_missing(const struct dm_command *command, const char *keys, struct dm_error *error)
{
	return dm_fail(error, EINVAL, "needs %s; the syntax is: %s %s", keys, command->verb->name,
		       dm_verb_syntax(command->verb).text);
}

/* Leaves `*number` alone if the key was not given. */
static int read_number(const char *key, const char *text, uint64_t *number, struct dm_error *error)
{
	int result = text ? dm_parse_number(text, 10, UINT32_MAX, number, error) : 0;

	return result ? dm_error_prefix(error, result, "%s", key) : 0;
}

int dm_make_view(struct dm_name name, struct dm_command *command,
		 struct dm_command_context *context, struct dm_error *error)
{
	const struct dm_region_plan plan = plan_of(name, command, context);
	DM_AUTO_NODE struct dm_node *source = NULL;

	if (!command->region.from)
		return fail_missing(command, "from=", error);
	return dm_command_find_file(context, command->region.from, &source, error)
		       ?: dm_view_create(&plan, source, error);
}

int dm_make_mirror(struct dm_name name, struct dm_command *command,
		   struct dm_command_context *context, struct dm_error *error)
{
	const struct dm_region_plan plan = plan_of(name, command, context);
	const struct dm_region_words *words = &command->region;
	enum dm_policy policy = DM_POLICY_FILL_AND_FLUSH;
	DM_AUTO_NODE struct dm_node *source = NULL;
	int result = words->policy ? dm_policy_parse(words->policy, &policy, error) : 0;

	if (!result && words->from)
		result = dm_command_find_file(context, words->from, &source, error);
	return result ?: dm_mirror_create(&plan, source, &command->placement, policy, error);
}

int dm_make_foreign(struct dm_name name, struct dm_command *command,
		    struct dm_command_context *context, struct dm_error *error)
{
	const struct dm_region_plan plan = plan_of(name, command, context);
	const char *text = command->region.fd;
	uint64_t fd = 0;
	int result;

	if (!text)
		return fail_missing(command, "fd=", error);
	result = read_number("fd", text + (*text == '-'), &fd, error);
	if (!result && (*text == '-' || fd > INT_MAX))
		return dm_fail(error, EBADF, "%s is not a descriptor", text);
	return result ?: dm_foreign_create(&plan, (int)fd, error);
}

static int read_extent(const char *text, uint64_t extent[3], unsigned *dimensions,
		       struct dm_error *error)
{
	extent[2] = 1;
	if (dm_parse_shape(text, extent, 3, dimensions, NULL) || *dimensions < 2)
		return dm_fail(error, EINVAL, "'%.64s' is not an extent: WxH or WxHxD, all above 0",
			       text);
	return 0;
}

static int read_origin(const char *text, uint64_t origin[3], struct dm_error *error)
{
	DM_AUTO_FREE char *copy = strdup(text);
	char *rest = copy;
	int count = 0;

	if (!copy)
		return -ENOMEM;
	for (; rest && count < 3; count++)
		if (dm_parse_number(dm_trim(strsep(&rest, ",xX")), 10, UINT32_MAX, &origin[count],
				    NULL))
			count = 3;
	if (rest || count < 2 || count > 3)
		return dm_fail(error, EINVAL, "'%.64s' is not an origin: X,Y or X,Y,Z", text);
	return 0;
}

int dm_make_array(struct dm_name name, struct dm_command *command,
		  struct dm_command_context *context, struct dm_error *error)
{
	const struct dm_region_plan plan = plan_of(name, command, context);
	const struct dm_region_words *words = &command->region;
	struct dm_array_format format = { .dtype = command->tensor.dtype,
					  .channels = 1,
					  .layers = 1,
					  .levels = 1,
					  .single_tail = words->single_miptail };

	if (!format.dtype || !words->extent)
		return fail_missing(command, "dtype= and extent=", error);
	return read_extent(words->extent, format.extent, &format.dimensions, error)
		       ?: read_number("channels", words->channels, &format.channels, error)
		       ?: read_number("layers", words->layers, &format.layers, error)
		       ?: read_number("levels", words->levels, &format.levels, error)
		       ?: dm_array_create(&plan, &format, error);
}

static int read_binding(const struct dm_command *command, struct dm_binding *binding,
			struct dm_error *error)
{
	const struct dm_region_words *words = &command->region;
	unsigned dimensions;
	int result;

	*binding = (struct dm_binding){ .in_tail = words->miptail,
					.tail = command->range,
					.offset = words->pool_offset };
	result = read_number("layer", words->layer, &binding->layer, error);
	if (result)
		return result;
	if (words->miptail)
		return words->level || words->origin || words->extent
			       ? dm_fail(error, EINVAL, "miptail takes no level, origin or extent")
			       : 0;
	if (command->range.offset || command->range.length != DM_SIZE_MAX)
		return dm_fail(error, EINVAL, "tail_offset and length go with miptail");
	if (!words->origin || !words->extent)
		return fail_missing(command, "origin= and extent=, or miptail", error);
	return read_number("level", words->level, &binding->level, error)
		       ?: read_origin(words->origin, binding->origin, error)
		       ?: read_extent(words->extent, binding->extent, &dimensions, error);
}

struct made_binding {
	struct dm_undo undo;
	struct dm_rebinding *rebinding;
};

static void end_made_binding(struct dm_undo *undo, bool take_back)
{
	DM_AUTO_FREE struct made_binding *made = DM_CONTAINER(undo, struct made_binding, undo);

	dm_rebinding_end(made->rebinding, take_back);
}

/* Binds if the command has a pool, and otherwise unbinds. */
int dm_rebind_tiles(struct dm_command *command, struct dm_command_context *context,
		    struct dm_undo **undo, struct dm_error *error)
{
	DM_AUTO_FREE struct made_binding *made = malloc(sizeof(*made));
	DM_AUTO_NODE struct dm_node *array = NULL;
	DM_AUTO_NODE struct dm_node *pool = NULL;
	struct dm_binding binding;
	int result;

	if (!made)
		return -ENOMEM;
	result = read_binding(command, &binding, error)
			 ?: dm_command_find_file(context, command->path, &array, error);
	if (!result && command->region.from)
		result = dm_command_find_file(context, command->region.from, &pool, error);
	binding.pool = pool;
	result =
		result ?: dm_array_bind(array, &binding, &context->caller, &made->rebinding, error);
	if (result)
		return result;
	made->undo.end = end_made_binding;
	*undo = &DM_TAKE(made)->undo;
	return 0;
}

int dm_bind_tiles(struct dm_command *command, struct dm_command_context *context,
		  struct dm_undo **undo, struct dm_error *error)
{
	return command->region.from ? dm_rebind_tiles(command, context, undo, error)
				    : fail_missing(command, "from=", error);
}
