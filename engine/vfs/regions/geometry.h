/* The arithmetic of a sparse array: which tile holds each byte of its file.
 *
 * Tiles are numbered layer by layer and level by level, x first, and then come the mip tails. A
 * tile holds its elements row by row, at its full width also at an edge. A mip tail holds its
 * levels as the file does, with nothing between them. */
#pragma once

#include <dm/regions.h>

#define DM_MOST_LEVELS 25
#define DM_MOST_TILES (UINT64_C(1) << 24)

struct dm_level {
	uint64_t extent[3];
	uint64_t tiles[3];
	uint64_t offset, first_tile; /* within a layer */
};

struct dm_geometry {
	struct dm_array_format format;
	uint64_t element; /* bytes */
	uint64_t tile[3]; /* elements */
	uint64_t size;
	uint64_t layer_bytes, layer_tiles; /* the tiles are those outside the tail */
	uint64_t tail_level;               /* `levels` if there is no tail */
	uint64_t tail_start;               /* within a layer's bytes */
	uint64_t tail_tiles;               /* of one tail */
	struct dm_level levels[DM_MOST_LEVELS];
};

int dm_geometry_init(struct dm_geometry *geometry, const struct dm_array_format *format,
		     struct dm_error *error);
void dm_geometry_print(const struct dm_geometry *geometry, FILE *out);

/* The bytes of a range that lie in one tile: `rows` runs of `width`. */
struct dm_patch {
	uint64_t tile;
	uint64_t width, rows;
	uint64_t in_tile, tile_pitch;
	uint64_t in_file, file_pitch;
};

typedef int dm_patch_visitor(void *context, const struct dm_patch *patch);

/* Visits the patches of a range below the size, until one gives a failure. */
int dm_geometry_walk(const struct dm_geometry *geometry, struct dm_range range,
		     dm_patch_visitor *visit, void *context);

/* A box of tiles. */
struct dm_tile_box {
	uint64_t first;
	uint64_t count[3];
	uint64_t row_step, slice_step;
};

/* The tiles that a binding means. */
int dm_geometry_select(const struct dm_geometry *geometry, const struct dm_binding *binding,
		       struct dm_tile_box *box, struct dm_error *error);

static inline uint64_t dm_tile_box_size(const struct dm_tile_box *box)
{
	return box->count[0] * box->count[1] * box->count[2];
}

/* The box's tile number `n`, x first. */
static inline uint64_t dm_tile_box_at(const struct dm_tile_box *box, uint64_t n)
{
	uint64_t row = n / box->count[0];

	return box->first + n % box->count[0] + row % box->count[1] * box->row_step +
	       row / box->count[1] * box->slice_step;
}

/* How many tiles there are from `tile` to the end of its row or its tail. */
uint64_t dm_geometry_left_in_row(const struct dm_geometry *geometry, uint64_t tile);
/* The arguments of a `bind` of some of those. */
void dm_geometry_print_run(const struct dm_geometry *geometry, uint64_t tile, uint64_t count,
			   FILE *out);
