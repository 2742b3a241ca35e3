#include <dm/file.h>
#include <dm/placement.h>

struct dm_bank *dm_bank_of(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	return (node->tree->store ? NULL : node->bank)
		       ?: dm_banks_default(node->tree->device->banks);
}

int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error)
{
	int result = dm_banks_choose(directory->tree->device->banks, placement, bank, error);

	if (!result && !*bank)
		*bank = dm_bank_of(directory);
	return result;
}

int dm_bank_set(struct dm_node *node, struct dm_bank *bank, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result = dm_tree_check_writable(node->tree, error);

	if (result || bank == dm_bank_of(node))
		return result;
	if (node->tree->store)
		return dm_fail(error, EOPNOTSUPP,
			       "with a store, every buffer lies in %s; %s is for mirrors",
			       dm_bank_name(dm_bank_of(node)), dm_bank_name(bank));
	if (node->file)
		return file ? dm_plain_set_bank(file, bank, error) : -ESTALE;
	DM_LOCK(&node->lock);
	node->bank = bank;
	dm_node_changed(node);
	return 0;
}
