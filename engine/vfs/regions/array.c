/* A sparse array as a file: gathering rows from tiles, and scattering them back. */
#include "array.h"

#include <inttypes.h>
#include <linux/limits.h>

/* One read or write. */
struct access {
	struct dm_array *array;
	uint64_t start; /* the offset in the file of the first byte of `data` */
	char *data;
	char *scratch; /* one tile; made on demand */
	struct dm_error *error;
	const struct dm_patch *patch; /* for gather() */
};

static int walk(struct access access, struct dm_range range, dm_patch_visitor *visit)
{
	int result = dm_geometry_walk(&access.array->geometry, range, visit, &access);

	free(access.scratch);
	return result;
}

static struct access access_to(struct dm_file *file, struct dm_range range, const void *data,
			       struct dm_error *error)
{
	return (struct access){ .array = dm_array_from(file),
				.start = range.offset,
				.data = (char *)data,
				.error = error };
}

static char *row_of(const struct access *access, const struct dm_patch *patch, uint64_t row)
{
	return access->data + (patch->in_file - access->start) + row * patch->file_pitch;
}

static bool has_scratch(struct access *access)
{
	access->scratch = access->scratch ?: malloc(DM_TILE);
	return access->scratch;
}

/* From the patch's first byte in its pool to its last. */
static struct dm_range span_of(struct dm_tile tile, const struct dm_patch *patch)
{
	return (struct dm_range){ tile.offset + patch->in_tile,
				  (patch->rows - 1) * patch->tile_pitch + patch->width };
}

static void gather(void *context, const void *span, size_t size)
{
	const struct access *access = context;
	const struct dm_patch *patch = access->patch;

	for (uint64_t row = 0; row < patch->rows; row++)
		memcpy(row_of(access, patch, row), (const char *)span + row * patch->tile_pitch,
		       patch->width);
}

static int read_patch(void *context, const struct dm_patch *patch)
{
	struct access *access = context;
	struct dm_tile tile = dm_array_tile(access->array, patch->tile);
	struct dm_range span = span_of(tile, patch);
	int result;

	if (!tile.pool) {
		for (uint64_t row = 0; row < patch->rows; row++)
			memset(row_of(access, patch, row), 0, patch->width);
		return 0;
	}
	access->patch = patch;
	if (dm_region_source_lend(&tile.pool->source, span, gather, access))
		return 0;
	if (!has_scratch(access))
		return -ENOMEM;
	result = dm_region_source_read(&tile.pool->source, span, access->scratch, access->error);
	if (!result)
		gather(access, access->scratch, span.length);
	return result;
}

static int array_read(struct dm_file *file, struct dm_range range, void *data,
		      struct dm_error *error)
{
	return walk(access_to(file, range, data, error), range, read_patch);
}

static int refuse_unbound(const struct access *access, const struct dm_patch *patch)
{
	return dm_fail(access->error, ENXIO, "the tile at offset %" PRIu64 " is not bound",
		       patch->in_file);
}

static int check_patch(void *context, const struct dm_patch *patch)
{
	struct access *access = context;
	struct dm_tile_pool *pool = dm_array_tile(access->array, patch->tile).pool;

	return pool ? dm_region_source_check_writable(&pool->source, access->error)
		    : refuse_unbound(access, patch);
}

/* Passes over an unbound tile. */
static int write_patch(void *context, const struct dm_patch *patch)
{
	struct access *access = context;
	struct dm_tile tile = dm_array_tile(access->array, patch->tile);
	struct dm_range span = span_of(tile, patch);
	int result = 0;

	if (!tile.pool)
		return 0;
	if (patch->rows > 1 && patch->width == patch->tile_pitch && has_scratch(access)) {
		for (uint64_t row = 0; row < patch->rows; row++)
			memcpy(access->scratch + row * patch->width, row_of(access, patch, row),
			       patch->width);
		return dm_region_source_write(&tile.pool->source, span, access->scratch,
					      access->error);
	}
	span.length = patch->width;
	for (uint64_t row = 0; row < patch->rows && !result;
	     row++, span.offset += patch->tile_pitch)
		result = dm_region_source_write(&tile.pool->source, span,
						row_of(access, patch, row), access->error);
	return result;
}

static int array_write(struct dm_file *file, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	struct access access = access_to(file, range, data, error);

	return dm_region_note_write(file, walk(access, range, check_patch)
						  ?: walk(access, range, write_patch));
}

static int check_untouched(void *context, const struct dm_patch *patch)
{
	struct access *access = context;

	if (dm_array_tile(access->array, patch->tile).pool)
		return 0;
	for (uint64_t row = 0; row < patch->rows; row++) {
		const char *bytes = row_of(access, patch, row);

		if (*bytes || memcmp(bytes, bytes + 1, patch->width - 1) != 0)
			return refuse_unbound(access, patch);
	}
	return 0;
}

/* One page crosses many tiles. The bound ones must get their bytes, whatever the others do. */
static int array_write_mapped(struct dm_file *file, struct dm_range range, const void *data,
			      struct dm_error *error)
{
	struct access access = access_to(file, range, data, error);

	return dm_region_note_write(file, walk(access, range, write_patch))
		       ?: walk(access, range, check_untouched);
}

static uint64_t array_allocated(struct dm_file *file)
{
	return dm_min(dm_array_from(file)->bound * DM_TILE, file->size);
}

static void array_residency(struct dm_file *file, struct dm_residency *residency)
{
	residency->resident += array_allocated(file);
}

/* The `tiles` attribute has the detail. */
static unsigned array_state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	*until = file->size;
	return dm_array_from(file)->bound ? DM_RESIDENT : 0;
}

static int list_pools(struct dm_array *array, struct dm_nodes *nodes)
{
	int result = 0;

	DM_LOCK_SHARED(&array->file.io_lock);
	for (struct dm_tile_pool *pool = array->pools; pool && !result; pool = pool->hh.next)
		if (pool->source.writable)
			result = dm_nodes_add(nodes, pool->source.file->node);
	return result;
}

static int array_commit(struct dm_file *file, struct dm_range range, struct dm_job *job,
			struct dm_error *error)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	int result = list_pools(dm_array_from(file), &nodes);

	for (size_t i = 0; i < nodes.count && !result; i++) {
		DM_AUTO_USE struct dm_file *pool = dm_file_use(nodes.items[i]->file);

		result = pool ? dm_file_sync(pool, DM_WHOLE, job, error) : 0;
	}
	return result;
}

/* How many tiles of one row, from `index` on, follow one another in their pool. */
static uint64_t run_length(const struct dm_array *array, uint64_t index)
{
	uint64_t most = dm_geometry_left_in_row(&array->geometry, index);
	struct dm_tile first = dm_array_tile(array, index);
	uint64_t count = 1;

	for (; count < most; count++) {
		struct dm_tile next = dm_array_tile(array, index + count);

		if (next.pool != first.pool || next.offset != first.offset + count * DM_TILE)
			break;
	}
	return count;
}

static int print_tiles(struct dm_array *array, FILE *out, struct dm_error *error)
{
	DM_LOCK_SHARED(&array->file.io_lock);
	for (uint64_t index = 0, count; dm_radix_next(&array->tile_pools, &index); index += count) {
		struct dm_tile tile = dm_array_tile(array, index);

		count = run_length(array, index);
		dm_geometry_print_run(&array->geometry, index, count, out);
		fputs(" from=", out);
		dm_region_source_print_path(&tile.pool->source, dm_file_device(&array->file), out);
		fprintf(out, " offset=%" PRIu64 "\n", tile.offset);
		if (ftell(out) > XATTR_SIZE_MAX)
			return dm_fail(error, E2BIG,
				       "there are more runs than fit in an attribute");
	}
	return 0;
}

static int array_describe(struct dm_file *file, const char *what, FILE *out, struct dm_error *error)
{
	if (!strcmp(what, "tiles"))
		return print_tiles(dm_array_from(file), out, error);
	if (strcmp(what, "geometry") != 0)
		return -ENODATA;
	dm_geometry_print(&dm_array_from(file)->geometry, out);
	return 0;
}

static void array_unlinked(struct dm_file *file)
{
	DM_LOCK_SHARED(&file->io_lock);
	for (struct dm_tile_pool *pool = dm_array_from(file)->pools; pool; pool = pool->hh.next)
		dm_region_source_let_go(&pool->source);
}

static int array_abandon(struct dm_file *file, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	dm_array_clear(dm_array_from(file));
	return 0;
}

static const struct dm_file_ops array_ops = {
	.kind = DM_KIND_ARRAY,
	.read = array_read,
	.write = array_write,
	.write_mapped = array_write_mapped,
	.allocated = array_allocated,
	.residency = array_residency,
	.state_at = array_state_at,
	.abandon = array_abandon,
	.commit = array_commit,
	.unlinked = array_unlinked,
	.describe = array_describe,
};

int dm_array_create(const struct dm_region_plan *plan, const struct dm_array_format *format,
		    struct dm_error *error)
{
	DM_AUTO_REGION struct dm_file *file = NULL;
	int result = dm_region_new(plan, &array_ops, sizeof(struct dm_array), &file, error);

	result = result ?: dm_geometry_init(&dm_array_from(file)->geometry, format, error);
	if (result)
		return result;
	file->size = dm_array_from(file)->geometry.size;
	/* Private, since any pool may be bound to it later. */
	return dm_region_publish(file, plan, S_IRUSR | S_IWUSR, error);
}
