/* Where a safetensors file should lie in memory, so that its tensors can be used in place.
 *
 * Such a file is the length of a JSON header, that header, and the tensors with no padding between
 * them. A few scalars in front therefore move every weight off the alignment of the data's start.
 */
#pragma once

#include <dm/base.h>

/* What GPU kernels need of a tensor's address, and what makes them fastest. */
#define DM_TENSOR_ALIGNMENT 16
#define DM_BEST_ALIGNMENT 256
/* Programs may count on an aligned start of the data, so that is not given up for so few bytes. */
#define DM_NEGLIGIBLE_GAIN 64

#define DM_SAFETENSORS_START sizeof(uint64_t)

/* Where the header lies, judging by a file's first bytes; empty if this is no safetensors file.
 * Writers may send the length on its own, so that is enough. */
struct dm_range dm_safetensors_header(const void *head, size_t length);

/* Collects the tensors' data_offsets from a header that comes in pieces, in constant memory. It is
 * no validator: a wrong answer costs only alignment. All zeros is its start. */
struct dm_safetensors_scan {
	uint64_t bytes_at[DM_BEST_ALIGNMENT]; /* of tensors, by their start's remainder */
	uint64_t offsets[2];
	unsigned depth;
	unsigned matched; /* how much of the key the last string spells; too much if it differs */
	unsigned offset;  /* which of `offsets` is being read, counting from 1; or 0 */
	bool in_string, escaped, ended, refused;
};

/* Returns false once the text cannot be a header. */
bool dm_safetensors_feed(struct dm_safetensors_scan *scan, const char *text, size_t length);

/* Whether what was fed is a whole JSON object. */
bool dm_safetensors_is_whole(const struct dm_safetensors_scan *scan);

/* How far past a multiple of DM_BEST_ALIGNMENT the file should start: so that the most bytes of
 * tensors get DM_TENSOR_ALIGNMENT, and of those, the most get the best. Unless the scan is whole,
 * the data's start is aligned. */
unsigned dm_safetensors_shift(const struct dm_safetensors_scan *scan, struct dm_range header);
