#include "geometry.h"

#include <inttypes.h>

#define LARGEST_SIDE (UINT64_C(1) << (DM_MOST_LEVELS - 1))
#define MOST_LAYERS 2048
#define LARGEST_ELEMENT 16

/* By dimensions, and by the logarithm of an element's size. */
static const uint16_t tile_shapes[2][5][3] = {
	{ { 256, 256, 1 }, { 256, 128, 1 }, { 128, 128, 1 }, { 128, 64, 1 }, { 64, 64, 1 } },
	{ { 64, 32, 32 }, { 32, 32, 32 }, { 32, 32, 16 }, { 32, 16, 16 }, { 16, 16, 16 } },
};

static const char *const sides[] = { "width", "height", "depth" };

static int check_format(const struct dm_array_format *format, struct dm_error *error)
{
	uint64_t longest = dm_max(dm_max(format->extent[0], format->extent[1]), format->extent[2]);
	uint64_t most_levels = 64 - (uint64_t)__builtin_clzll(longest);

	if (format->channels != 1 && format->channels != 2 && format->channels != 4)
		return dm_fail(error, EINVAL, "an element has 1, 2 or 4 channels");
	if (format->dtype->bits < 8 || format->dtype->bits / 8 * format->channels > LARGEST_ELEMENT)
		return dm_fail(error, EINVAL,
			       "a channel takes whole bytes, and an element at most %d of them",
			       LARGEST_ELEMENT);
	if (longest > LARGEST_SIDE)
		return dm_fail(error, EINVAL, "a side has at most %" PRIu64 " elements",
			       LARGEST_SIDE);
	if (!format->layers || format->layers > MOST_LAYERS)
		return dm_fail(error, EINVAL, "an array has from 1 to %d layers", MOST_LAYERS);
	if (format->dimensions == 3 && format->layers > 1)
		return dm_fail(error, EINVAL, "a 3D array cannot have layers");
	if (!format->levels || format->levels > most_levels)
		return dm_fail(error, EINVAL, "this extent has from 1 to %" PRIu64 " levels",
			       most_levels);
	return 0;
}

static int too_large(struct dm_error *error)
{
	return dm_fail(error, EINVAL, "an array has at most %" PRIu64 " tiles (%s)", DM_MOST_TILES,
		       DM_HUMAN(DM_MOST_TILES * DM_TILE));
}

static int add_level(struct dm_geometry *geometry, unsigned number, struct dm_error *error)
{
	struct dm_level *level = &geometry->levels[number];
	uint64_t bytes = geometry->element;
	uint64_t tiles = 1;

	for (int axis = 0; axis < 3; axis++) {
		level->extent[axis] = dm_max(geometry->format.extent[axis] >> number, 1);
		level->tiles[axis] = dm_div_up(level->extent[axis], geometry->tile[axis]);
		if (level->extent[axis] < geometry->tile[axis])
			geometry->tail_level = dm_min(geometry->tail_level, number);
		tiles *= level->tiles[axis];
		if (__builtin_mul_overflow(bytes, level->extent[axis], &bytes) ||
		    bytes > DM_MOST_TILES * DM_TILE)
			return too_large(error);
	}
	level->offset = geometry->layer_bytes;
	level->first_tile = geometry->layer_tiles;
	geometry->layer_bytes += bytes;
	if (number < geometry->tail_level) {
		geometry->layer_tiles += tiles;
		geometry->tail_start = geometry->layer_bytes;
	}
	return 0;
}

static uint64_t first_tail_tile(const struct dm_geometry *geometry, uint64_t layer)
{
	return geometry->format.layers * geometry->layer_tiles + layer * geometry->tail_tiles;
}

int dm_geometry_init(struct dm_geometry *geometry, const struct dm_array_format *format,
		     struct dm_error *error)
{
	uint64_t tails = format->single_tail ? 1 : format->layers;
	int result = check_format(format, error);

	if (result)
		return result;
	*geometry = (struct dm_geometry){ .format = *format,
					  .element = format->dtype->bits / 8 * format->channels,
					  .tail_level = format->levels };
	for (int axis = 0; axis < 3; axis++)
		geometry->tile[axis] = tile_shapes[format->dimensions - 2]
						  [__builtin_ctzll(geometry->element)][axis];
	for (unsigned level = 0; level < format->levels && !result; level++)
		result = add_level(geometry, level, error);
	if (result)
		return result;
	geometry->size = geometry->layer_bytes * format->layers;
	geometry->tail_tiles = dm_div_up(
		(geometry->layer_bytes - geometry->tail_start) * (format->layers / tails), DM_TILE);
	return first_tail_tile(geometry, tails) > DM_MOST_TILES ? too_large(error) : 0;
}

static void print_triple(const struct dm_geometry *geometry, const char *before,
			 const uint64_t values[3], char separator, FILE *out)
{
	fprintf(out, "%s%" PRIu64 "%c%" PRIu64, before, values[0], separator, values[1]);
	if (geometry->format.dimensions == 3)
		fprintf(out, "%c%" PRIu64, separator, values[2]);
}

void dm_geometry_print(const struct dm_geometry *geometry, FILE *out)
{
	const struct dm_array_format *format = &geometry->format;

	print_triple(geometry, "tile ", geometry->tile, 'x', out);
	fprintf(out, "\nmiptail_first_level %" PRIu64 "\nmiptail_size %" PRIu64 "\n",
		geometry->tail_level, geometry->tail_tiles * DM_TILE);
	fprintf(out, "single_miptail %d\n", format->single_tail);
	print_triple(geometry, "extent ", format->extent, 'x', out);
	fprintf(out, "\nchannels %" PRIu64 "\nlayers %" PRIu64 "\nlevels %" PRIu64 "\n",
		format->channels, format->layers, format->levels);
}

/* The patch at the start of `range`, which lies in a mip tail. */
static struct dm_patch tail_patch(const struct dm_geometry *geometry, struct dm_range range)
{
	uint64_t layer = range.offset / geometry->layer_bytes;
	uint64_t in_layer = range.offset % geometry->layer_bytes;
	uint64_t in_tail = in_layer - geometry->tail_start;
	uint64_t width = dm_min(range.length, geometry->layer_bytes - in_layer);

	if (geometry->format.single_tail) {
		in_tail += layer * (geometry->layer_bytes - geometry->tail_start);
		layer = 0;
	}
	width = dm_min(width, DM_TILE - in_tail % DM_TILE);
	return (struct dm_patch){ .tile = first_tail_tile(geometry, layer) + in_tail / DM_TILE,
				  .width = width,
				  .rows = 1,
				  .in_tile = in_tail % DM_TILE,
				  .tile_pitch = width,
				  .in_file = range.offset,
				  .file_pitch = width };
}

/* Visits the start of `range`: part of one row, or whole rows that cross the same tiles. Sets
 * `*done` to their bytes. */
static int walk_rows(const struct dm_geometry *geometry, struct dm_range range, uint64_t *done,
		     dm_patch_visitor *visit, void *context)
{
	const uint64_t *tile = geometry->tile;
	const struct dm_level *level = &geometry->levels[geometry->tail_level - 1];
	uint64_t in_layer = range.offset % geometry->layer_bytes;
	struct dm_patch patch = { .rows = 1, .tile_pitch = tile[0] * geometry->element };
	struct dm_range columns;
	uint64_t first;
	uint64_t y;
	uint64_t z;

	while (level->offset > in_layer)
		level--;
	patch.file_pitch = level->extent[0] * geometry->element;
	y = (in_layer - level->offset) / patch.file_pitch % level->extent[1];
	z = (in_layer - level->offset) / patch.file_pitch / level->extent[1];
	columns = dm_clip(
		(struct dm_range){ (in_layer - level->offset) % patch.file_pitch, range.length },
		patch.file_pitch);
	if (columns.length == patch.file_pitch)
		patch.rows = dm_min(range.length / patch.file_pitch,
				    dm_min(tile[1] - y % tile[1], level->extent[1] - y));
	first = range.offset / geometry->layer_bytes * geometry->layer_tiles + level->first_tile +
		(z / tile[2] * level->tiles[1] + y / tile[1]) * level->tiles[0];
	*done = columns.length * patch.rows;
	DM_FOR_PIECES(piece, columns, patch.tile_pitch) {
		int result;

		patch.tile = first + piece.offset / patch.tile_pitch;
		patch.width = piece.length;
		patch.in_tile = (z % tile[2] * tile[1] + y % tile[1]) * patch.tile_pitch +
				piece.offset % patch.tile_pitch;
		patch.in_file = range.offset + piece.offset - columns.offset;
		result = visit(context, &patch);
		if (result)
			return result;
	}
	return 0;
}

int dm_geometry_walk(const struct dm_geometry *geometry, struct dm_range range,
		     dm_patch_visitor *visit, void *context)
{
	int result = 0;

	for (uint64_t done; range.length && !result;
	     range = dm_span(range.offset + done, dm_end(range))) {
		if (range.offset % geometry->layer_bytes < geometry->tail_start) {
			result = walk_rows(geometry, range, &done, visit, context);
		} else {
			struct dm_patch patch = tail_patch(geometry, range);

			done = patch.width;
			result = visit(context, &patch);
		}
	}
	return result;
}

static int select_in_tail(const struct dm_geometry *geometry, const struct dm_binding *binding,
			  struct dm_tile_box *box, struct dm_error *error)
{
	uint64_t size = geometry->tail_tiles * DM_TILE;
	struct dm_range range = binding->tail;

	if (!size)
		return dm_fail(error, EINVAL, "the array has no mip tail");
	if (geometry->format.single_tail && binding->layer)
		return dm_fail(error, EINVAL, "a single mip tail is addressed as layer 0");
	if (range.length == DM_SIZE_MAX)
		range.length = range.offset < size ? size - range.offset : DM_TILE;
	if (range.offset % DM_TILE || range.length % DM_TILE || !range.length)
		return dm_fail(error, EINVAL,
			       "a mip tail's offset and length are whole tiles of 64 KiB");
	if (range.offset >= size || range.length > size - range.offset)
		return dm_fail(error, ERANGE,
			       "the range runs past the end of the mip tail (%" PRIu64 " bytes)",
			       size);
	*box = (struct dm_tile_box){ .first = first_tail_tile(geometry, binding->layer) +
					      range.offset / DM_TILE,
				     .count = { range.length / DM_TILE, 1, 1 } };
	return 0;
}

static int check_axis(struct dm_range wanted, uint64_t tile, uint64_t size, const char *side,
		      struct dm_error *error)
{
	if (!wanted.length)
		return dm_fail(error, EINVAL, "the extent's %s is zero", side);
	if (wanted.offset % tile)
		return dm_fail(error, EINVAL,
			       "the origin, %" PRIu64
			       ", is not a multiple of the tile's %s, %" PRIu64,
			       wanted.offset, side, tile);
	if (dm_end(wanted) > size)
		return dm_fail(error, ERANGE,
			       "the extent ends at %" PRIu64 ", past the level's %s, %" PRIu64,
			       dm_end(wanted), side, size);
	if (wanted.length % tile && dm_end(wanted) != size)
		return dm_fail(error, EINVAL,
			       "the extent, %" PRIu64
			       ", is not a multiple of the tile's %s, %" PRIu64
			       ", and does not end at the level's edge",
			       wanted.length, side, tile);
	return 0;
}

static int select_in_level(const struct dm_geometry *geometry, const struct dm_binding *binding,
			   struct dm_tile_box *box, struct dm_error *error)
{
	const struct dm_level *level = &geometry->levels[binding->level];
	const uint64_t steps[3] = { 1, level->tiles[0], level->tiles[0] * level->tiles[1] };

	if (geometry->format.dimensions == 2 && (binding->origin[2] || binding->extent[2] != 1))
		return dm_fail(error, EINVAL, "in a 2D array, z is 0 and the depth is 1");
	*box = (struct dm_tile_box){ .first = binding->layer * geometry->layer_tiles +
					      level->first_tile,
				     .row_step = steps[1],
				     .slice_step = steps[2] };
	for (int axis = 0; axis < 3; axis++) {
		struct dm_range wanted = { binding->origin[axis], binding->extent[axis] };
		uint64_t tile = geometry->tile[axis];
		int result = check_axis(wanted, tile, level->extent[axis], sides[axis], error);

		if (result)
			return result;
		box->first += wanted.offset / tile * steps[axis];
		box->count[axis] = dm_div_up(wanted.length, tile);
	}
	return 0;
}

int dm_geometry_select(const struct dm_geometry *geometry, const struct dm_binding *binding,
		       struct dm_tile_box *box, struct dm_error *error)
{
	const struct dm_array_format *format = &geometry->format;

	if (binding->layer >= format->layers)
		return dm_fail(error, EINVAL, "there is no layer %" PRIu64 "; the last is %" PRIu64,
			       binding->layer, format->layers - 1);
	if (binding->in_tail)
		return select_in_tail(geometry, binding, box, error);
	if (binding->level >= format->levels)
		return dm_fail(error, EINVAL, "there is no level %" PRIu64 "; the last is %" PRIu64,
			       binding->level, format->levels - 1);
	if (binding->level >= geometry->tail_level)
		return dm_fail(error, EINVAL,
			       "level %" PRIu64 " is in the mip tail, which is bound with miptail",
			       binding->level);
	return select_in_level(geometry, binding, box, error);
}

/* The level of a tile outside the tails, and its position there, in tiles. */
static const struct dm_level *locate(const struct dm_geometry *geometry, uint64_t tile,
				     uint64_t position[3])
{
	const struct dm_level *level = &geometry->levels[geometry->tail_level - 1];

	tile %= geometry->layer_tiles;
	while (level->first_tile > tile)
		level--;
	tile -= level->first_tile;
	for (int axis = 0; axis < 3; tile /= level->tiles[axis++])
		position[axis] = tile % level->tiles[axis];
	return level;
}

uint64_t dm_geometry_left_in_row(const struct dm_geometry *geometry, uint64_t tile)
{
	uint64_t tails = first_tail_tile(geometry, 0);
	const struct dm_level *level;
	uint64_t position[3];

	if (tile >= tails)
		return geometry->tail_tiles - (tile - tails) % geometry->tail_tiles;
	level = locate(geometry, tile, position);
	return level->tiles[0] - position[0];
}

void dm_geometry_print_run(const struct dm_geometry *geometry, uint64_t tile, uint64_t count,
			   FILE *out)
{
	uint64_t tails = first_tail_tile(geometry, 0);
	const struct dm_level *level;
	uint64_t origin[3];
	uint64_t extent[3];

	if (tile >= tails) {
		fprintf(out, "miptail layer=%" PRIu64 " tail_offset=%" PRIu64 " length=%" PRIu64,
			(tile - tails) / geometry->tail_tiles,
			(tile - tails) % geometry->tail_tiles * DM_TILE, count * DM_TILE);
		return;
	}
	level = locate(geometry, tile, origin);
	for (int axis = 0; axis < 3; axis++) {
		origin[axis] *= geometry->tile[axis];
		extent[axis] = dm_min((axis ? 1 : count) * geometry->tile[axis],
				      level->extent[axis] - origin[axis]);
	}
	fprintf(out, "level=%td layer=%" PRIu64, level - geometry->levels,
		tile / geometry->layer_tiles);
	print_triple(geometry, " origin=", origin, ',', out);
	print_triple(geometry, " extent=", extent, 'x', out);
}
