#include "source.h"

#include <dm/cached_buffer.h>
#include <dm/descriptors.h>
#include <dm/pagecache.h>
#include <dm/rights.h>
#include <dm/write_token.h>

#include <inttypes.h>

static bool may_write(struct dm_file *file, const struct dm_caller *caller)
{
	return !file->read_only && !dm_tree_check_writable(file->node->tree, NULL) &&
	       dm_node_allows(file->node, caller, W_OK);
}

/* With a store, opening keeps hold of the file even if it is replaced from outside, unless the
 * file has `close_when_idle`. */
static int open_file(struct dm_region_source *source, struct dm_error *error)
{
	struct dm_file *file = source->file;

	if (!file->ops->open || (source->writable && !file->ops->open(file, true, NULL)))
		return 0;
	/* The store may refuse what the file's mode allows. */
	source->writable = false;
	dm_write_token_put(&source->token);
	return file->ops->open(file, false, error);
}

static int refer(struct dm_region_source *source, struct dm_error *error)
{
	struct dm_file *file = source->file;
	int result = open_file(source, error);

	if (result)
		return result;
	DM_LOCK(&file->node->lock);
	if (file->removals || !dm_node_is_named(file->node))
		return dm_fail(error, ENOENT, "it has been removed");
	file->referrers++;
	source->refers = true;
	return 0;
}

static void count_source(struct dm_region_source *source)
{
	struct dm_file *file = source->file;

	DM_LOCK(&file->node->lock);
	if (!file->region_uses++)
		file->close_when_idle = !dm_descriptors_claim(DM_FOR_SOURCES, DM_FD_PREFERRED);
	file->uses++;
	source->close_when_idle = file->close_when_idle;
}

static void uncount_source(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	if (!--file->region_uses && !file->close_when_idle)
		dm_descriptors_return(DM_FOR_SOURCES);
}

static int take(struct dm_region_source *source, struct dm_file *file, bool writable,
		struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(file);
	int result;

	*source = (struct dm_region_source){ .file = used };
	if (!source->file)
		return dm_fail(error, ENOENT, "the source has been removed");
	dm_node_get(file->node);
	count_source(source);
	source->writable = writable && !dm_write_token_take(file, &source->token, NULL);
	result = DM_SHARED(&file->io_lock, refer(source, error));
	source->range = dm_span(0, dm_file_size(file));
	if (dm_node_error(file->node, result, error))
		dm_region_source_close(source);
	return result;
}

int dm_region_source_open(struct dm_region_source *source, struct dm_node *node,
			  const struct dm_caller *caller, struct dm_error *error)
{
	if (!dm_node_allows(node, caller, R_OK))
		return dm_node_error(node, dm_fail(error, EACCES, "no permission to read it"),
				     error);
	return take(source, node->file, may_write(node->file, caller), error);
}

int dm_region_source_open_inner(struct dm_region_source *source,
				const struct dm_region_source *outer, struct dm_error *error)
{
	uint64_t offset = 0;
	struct dm_file *file = outer->file->ops->window(outer->file, &offset);
	int result = take(source, file, outer->writable, error);

	source->range = (struct dm_range){ offset + outer->range.offset, outer->range.length };
	return result;
}

void dm_region_source_let_go(struct dm_region_source *source)
{
	if (!source->file)
		return;
	DM_LOCK(&source->file->node->lock);
	source->file->referrers -= source->refers;
	source->refers = false;
}

void dm_region_source_close(struct dm_region_source *source)
{
	DM_AUTO_NODE struct dm_node *node = source->file ? source->file->node : NULL;

	dm_region_source_let_go(source);
	dm_write_token_put(&source->token);
	if (node)
		uncount_source(source->file);
	dm_file_unuse(&source->file);
}

int dm_region_source_check_writable(const struct dm_region_source *source, struct dm_error *error)
{
	struct dm_node *node = source->file->node;

	if (source->writable)
		return 0;
	return dm_tree_check_writable(node->tree, error)
		       ?: dm_node_error(node, dm_fail(error, EACCES, "no permission to write it"),
					error);
}

mode_t dm_region_source_mode(const struct dm_region_source *source)
{
	return dm_node_is_public(source->file->node) ? 0644 : 0600;
}

/* Holds the file's I/O lock. */
static int check_present(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	if (dm_end(range) <= file->size)
		return 0;
	return dm_fail(error, EIO, "the region was removed, and its source has shrunk since");
}

int dm_region_source_read(const struct dm_region_source *source, struct dm_range range, void *data,
			  struct dm_error *error)
{
	struct dm_file *file = source->file;

	range = dm_region_source_shift(source, range);
	DM_REOPEN(source);
	DM_LOCK_SHARED(&file->io_lock);
	return check_present(file, range, error) ?: file->ops->read(file, range, data, error);
}

bool dm_region_source_lend(const struct dm_region_source *source, struct dm_range range,
			   dm_sink *sink, void *context)
{
	struct dm_file *file = source->file;

	range = dm_region_source_shift(source, range);
	DM_REOPEN(source);
	DM_LOCK_SHARED(&file->io_lock);
	return file->ops->lend && !check_present(file, range, NULL) &&
	       file->ops->lend(file, range, sink, context);
}

int dm_region_source_write(const struct dm_region_source *source, struct dm_range range,
			   const void *data, struct dm_error *error)
{
	struct dm_file *file = source->file;
	int result =
		dm_region_source_check_writable(source, error) ?: dm_node_drop_set_id(file->node);

	if (result)
		return result;
	range = dm_region_source_shift(source, range);
	DM_REOPEN(source);
	DM_LOCK_SHARED(&file->io_lock);
	result = check_present(file, range, error) ?: file->ops->write(file, range, data, error);
	dm_file_renew_soon(file, range);
	return result;
}

bool dm_region_source_is_unchanged(const struct dm_region_source *source, uint64_t version)
{
	struct dm_file *file = source->file;

	DM_REOPEN(source);
	if (file->node->tree->store && dm_store_file_revalidate(dm_file_stored(file)))
		return false;
	return version && version == dm_file_version(file);
}

void dm_region_source_print_path(const struct dm_region_source *source,
				 const struct dm_device *device, FILE *out)
{
	const struct dm_device *its = dm_file_device(source->file);
	DM_AUTO_FREE char *path = dm_node_path(source->file->node);

	if (its != device)
		fprintf(out, "../%s/", its->config.name);
	dm_print_word(out, path ?: "?");
}

void dm_region_source_print(const struct dm_region_source *source, const struct dm_device *device,
			    FILE *out)
{
	dm_region_source_print_path(source, device, out);
	fprintf(out, " offset=%" PRIu64 " length=%" PRIu64, source->range.offset,
		source->range.length);
}
