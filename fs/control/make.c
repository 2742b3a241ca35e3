#include "make.h"

#include <dm/rights.h>

struct made_name {
	struct dm_undo undo;
	struct dm_node *directory, *node; /* references */
	char name[];
};

int dm_command_find_file(const struct dm_command_context *context, const char *path,
			 struct dm_node **node, struct dm_error *error)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved;
	int result = dm_command_resolve(context, path, &resolved, error);

	if (result)
		return result;
	if (!resolved.node || !resolved.node->file)
		return dm_fail(error, EINVAL, "'%.300s' is not a regular file", path);
	*node = DM_TAKE(resolved.node);
	return 0;
}

/* Finds a directory that the caller may write, and cuts `path` so that `name->text` points into
 * it. `name->directory` is a reference. */
static int find_new_name(const struct dm_command_context *context, char *path, struct dm_name *name,
			 struct dm_error *error)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved = { 0 };
	char *slash = strrchr(path, '/');
	const char *last = slash ? slash + 1 : path;
	int result;

	if (!*last || !strcmp(last, ".") || !strcmp(last, ".."))
		return dm_fail(error, EINVAL, "the path must end in a new name");
	if (slash)
		*slash = '\0';
	result = dm_command_resolve(context,
				    !slash          ? NULL
				    : slash == path ? "/"
						    : path,
				    &resolved, error);
	if (result)
		return result;
	if (!resolved.node)
		return dm_fail(error, EINVAL, "a new name goes under buffers/ or regions/");
	if (!S_ISDIR(resolved.node->type))
		return dm_node_error_for(resolved.node, &context->caller, -ENOTDIR, error);
	if (!dm_node_allows(resolved.node, &context->caller, W_OK | X_OK))
		return dm_node_error_for(resolved.node, &context->caller, -EACCES, error);
	*name = (struct dm_name){ DM_TAKE(resolved.node), last };
	return 0;
}

static void end_made_name(struct dm_undo *undo, bool take_back)
{
	DM_AUTO_FREE struct made_name *made = DM_CONTAINER(undo, struct made_name, undo);
	DM_AUTO_NODE struct dm_node *directory = made->directory;
	DM_AUTO_NODE struct dm_node *node = made->node;
	struct dm_kernel_ops *kernel = directory->tree->device->engine->kernel;

	if (take_back)
		dm_take_back((struct dm_name){ directory, made->name }, node);
	kernel->forget_name(kernel, (struct dm_name){ directory, made->name });
}

int dm_make_name(dm_maker *make, struct dm_command *command, struct dm_command_context *context,
		 struct dm_undo **undo, struct dm_error *error)
{
	DM_AUTO_FREE struct made_name *made = malloc(sizeof(*made) + strlen(command->path) + 1);
	DM_AUTO_NODE struct dm_node *directory = NULL;
	struct dm_name name = { 0 };
	int result = made ? find_new_name(context, command->path, &name, error) : -ENOMEM;

	if (result)
		return result;
	directory = name.directory;
	result = make(name, command, context, error);
	if (result == -EEXIST && !error->text[0])
		return dm_fail(error, EEXIST, "the name is taken");
	if (result)
		return result;
	*made = (struct made_name){ { .end = end_made_name },
				    DM_TAKE(directory),
				    dm_entry_find(name) };
	strcpy(made->name, name.text);
	*undo = &DM_TAKE(made)->undo;
	return 0;
}

int dm_make_buffer(struct dm_name name, struct dm_command *command,
		   struct dm_command_context *context, struct dm_error *error)
{
	return dm_alloc(name, command->size, &command->placement, &command->tensor,
			&context->caller, error);
}
