/* alloc. */
#include <dm/commands.h>
#include <dm/process.h>
#include <dm/write_token.h>

static int set_up_buffer(struct dm_node *node, struct dm_bank *bank, uint64_t size,
			 const struct dm_tensor *tensor, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	DM_AUTO_TOKEN struct dm_file *token = NULL;
	int result = file ? dm_write_token_take(file, &token, error) : -ENOENT;

	result = result ?: dm_bank_set(node, bank, error);
	if (result)
		return result;
	result = dm_file_allocate(file, dm_span(0, size), false, error);
	/* A store that cannot set space aside still takes a sparse file. */
	if (result == -EOPNOTSUPP)
		result = dm_file_resize(file, size, error);
	if (!result && dm_bank_has_addresses(bank))
		file->fixed_size = true;
	return result ?: dm_tensor_store(node, tensor, error);
}

void dm_take_back(struct dm_name name, struct dm_node *made)
{
	DM_AUTO_NODE struct dm_node *found = NULL;

	if (!dm_tree_lookup(name, &found) && found == made)
		dm_tree_remove(name, NULL);
}

int dm_alloc(struct dm_name name, uint64_t size, const struct dm_placement *placement,
	     const struct dm_tensor *tensor, const struct dm_caller *caller, struct dm_error *error)
{
	const struct dm_create_args args = { .mode = S_IFREG | dm_process_file_mode(caller->pid),
					     .uid = caller->uid,
					     .gid = caller->gid };
	struct dm_device *device = name.directory->tree->device;
	DM_AUTO_NODE struct dm_node *node = NULL;
	struct dm_bank *bank;
	int result;

	if (name.directory->tree != &device->buffers)
		return dm_fail(error, EINVAL, "a buffer goes under buffers/");
	result = dm_tensor_check_given(tensor, &size, error)
			 ?: dm_bank_choose(name.directory, placement, &bank, error)
			 ?: dm_tree_create(name, &args, &node, error);
	if (result)
		return result;
	result = set_up_buffer(node, bank, size, tensor, error);
	if (result)
		dm_take_back(name, node);
	return result;
}
