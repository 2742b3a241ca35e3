#include <dm/safetensors.h>

#include <endian.h>

#define LONGEST_HEADER 100000000
#define KEY "data_offsets"
/* The header is an object of tensors, each an object with the array of offsets in it. */
#define OFFSETS_DEPTH 3

struct dm_range dm_safetensors_header(const void *head, size_t length)
{
	uint64_t header = 0;

	if (length >= DM_SAFETENSORS_START)
		memcpy(&header, head, sizeof(header));
	header = le64toh(header);
	if (header < strlen("{}") || header > LONGEST_HEADER ||
	    (length > DM_SAFETENSORS_START && ((const char *)head)[DM_SAFETENSORS_START] != '{'))
		return (struct dm_range){ 0 };
	return (struct dm_range){ DM_SAFETENSORS_START, header };
}

static uint64_t saturated_sum(uint64_t a, uint64_t b)
{
	return a + dm_min(b, UINT64_MAX - a);
}

static void take_in_string(struct dm_safetensors_scan *scan, char next)
{
	bool matches = scan->matched < strlen(KEY) && next == KEY[scan->matched];

	scan->in_string = scan->escaped || next != '"';
	scan->escaped = !scan->escaped && next == '\\';
	if (scan->in_string)
		scan->matched = matches ? scan->matched + 1 : sizeof(KEY);
}

static void take_digit(struct dm_safetensors_scan *scan, unsigned digit)
{
	uint64_t *number = &scan->offsets[scan->offset - 1];

	if (*number > (DM_SIZE_MAX - digit) / 10)
		scan->offset = 0;
	else
		*number = *number * 10 + digit;
}

static void take_bracket(struct dm_safetensors_scan *scan, char bracket)
{
	uint64_t start = scan->offsets[0], end = scan->offsets[1];
	uint64_t *bytes = &scan->bytes_at[start % DM_BEST_ALIGNMENT];

	if (bracket == ']' && scan->offset == 2)
		*bytes = saturated_sum(*bytes, dm_span(start, end).length);
	scan->depth += bracket == '[' || bracket == '{' ? 1 : -1;
	scan->ended = !scan->depth;
	scan->offset =
		bracket == '[' && scan->depth == OFFSETS_DEPTH && scan->matched == strlen(KEY);
	scan->offsets[0] = scan->offsets[1] = scan->matched = 0;
}

static void take_between_strings(struct dm_safetensors_scan *scan, char next)
{
	if (next == ' ' || next == '\t' || next == '\r' || next == '\n')
		return;
	if (scan->ended || next < ' ' || next > '~' || (!scan->depth && next != '{')) {
		scan->refused = true;
	} else if (strchr("[]{}", next)) {
		take_bracket(scan, next);
	} else if (scan->offset && next >= '0' && next <= '9') {
		take_digit(scan, (unsigned)(next - '0'));
	} else if (next != ':') {
		scan->offset = next == ',' && scan->offset == 1 ? 2 : 0;
		scan->in_string = next == '"';
		scan->matched = 0;
	}
}

bool dm_safetensors_feed(struct dm_safetensors_scan *scan, const char *text, size_t length)
{
	for (size_t i = 0; i < length && !scan->refused; i++) {
		if (scan->in_string)
			take_in_string(scan, text[i]);
		else
			take_between_strings(scan, text[i]);
	}
	return !scan->refused;
}

bool dm_safetensors_is_whole(const struct dm_safetensors_scan *scan)
{
	return scan->ended && !scan->refused;
}

/* Of the remainders `first`, `first` + `step` and so on, the one that has the most. */
static unsigned fullest(const uint64_t *bytes, unsigned count, unsigned first, unsigned step)
{
	uint64_t most = saturated_sum(bytes[first], first ? 0 : DM_NEGLIGIBLE_GAIN);
	unsigned best = first;

	for (unsigned i = first; i < count; i += step) {
		if (bytes[i] > most) {
			most = bytes[i];
			best = i;
		}
	}
	return best;
}

unsigned dm_safetensors_shift(const struct dm_safetensors_scan *scan, struct dm_range header)
{
	uint64_t usable[DM_TENSOR_ALIGNMENT] = { 0 };
	unsigned start = 0;

	if (dm_safetensors_is_whole(scan)) {
		for (unsigned i = 0; i < DM_BEST_ALIGNMENT; i++)
			usable[i % DM_TENSOR_ALIGNMENT] =
				saturated_sum(usable[i % DM_TENSOR_ALIGNMENT], scan->bytes_at[i]);
		start = fullest(scan->bytes_at, DM_BEST_ALIGNMENT,
				fullest(usable, DM_TENSOR_ALIGNMENT, 0, 1), DM_TENSOR_ALIGNMENT);
	}
	return -(dm_end(header) + start) % DM_BEST_ALIGNMENT;
}
