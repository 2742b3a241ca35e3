#include <dm/file.h>
#include <dm/tensor.h>

#include <inttypes.h>

#define PLANE_ALIGNMENT 4096
/* Keeps every product in the UBWC formulas within 64 bits. */
#define LARGEST_SIDE (UINT64_C(1) << 24)
#define TEXT_SIZE (DM_MOST_DIMENSIONS * 21)

static const struct dm_dtype dtypes[] = {
	{ "int4", 4 },
	{ "int8", 8 },
	{ "int16", 16 },
	{ "int32", 32 },
	{ "int64", 64 },
	{ "uint4", 4 },
	{ "uint8", 8 },
	{ "uint16", 16 },
	{ "uint32", 32 },
	{ "uint64", 64 },
	{ "sfixed4", 4 },
	{ "sfixed8", 8 },
	{ "sfixed16", 16 },
	{ "sfixed32", 32 },
	{ "ufixed4", 4 },
	{ "ufixed8", 8 },
	{ "ufixed16", 16 },
	{ "ufixed32", 32 },
	{ "float4_e2m1fn_x2", 8 },
	{ "float8_e4m3", 8 },
	{ "float8_e4m3fnuz", 8 },
	{ "float8_e5m2", 8 },
	{ "float8_e5m2fnuz", 8 },
	{ "float8_e8m0", 8 },
	{ "float16", 16 },
	{ "float32", 32 },
	{ "float64", 64 },
	{ "bfloat16", 16 },
	{ "complex64", 64 },
	{ "bool", 8 },
};

/* The names of PyTorch, QNN, CUDA's arrays and C, where ours differ. */
static const struct {
	const char *alias, *name;
} aliases[] = {
	{ "float8_e4m3fn", "float8_e4m3" },
	{ "float8_e8m0fnu", "float8_e8m0" },
	{ "QNN_DATATYPE_BOOL_8", "bool" },
	{ "CU_AD_FORMAT_HALF", "float16" },
	{ "CU_AD_FORMAT_FLOAT", "float32" },
	{ "half", "float16" },
	{ "float", "float32" },
	{ "double", "float64" },
};

/* The vendors' regular names. Each is a start, a number of bits, and an end. */
static const struct {
	const char *start, *end, *our_start;
} families[] = {
	{ "QNN_DATATYPE_INT_", "", "int" },
	{ "QNN_DATATYPE_UINT_", "", "uint" },
	{ "QNN_DATATYPE_FLOAT_", "", "float" },
	{ "QNN_DATATYPE_BFLOAT_", "", "bfloat" },
	{ "QNN_DATATYPE_SFIXED_POINT_", "", "sfixed" },
	{ "QNN_DATATYPE_UFIXED_POINT_", "", "ufixed" },
	{ "CU_AD_FORMAT_SIGNED_INT", "", "int" },
	{ "CU_AD_FORMAT_UNSIGNED_INT", "", "uint" },
	{ "int", "_t", "int" },
	{ "uint", "_t", "uint" },
};

static const char *const keys[] = { "dtype", "shape", "layout" };

struct dm_layout {
	const char *name;
	const char *vendor_name;
	/* The bytes of one image, or NULL for elements one after another. */
	uint64_t (*image_size)(uint64_t width, uint64_t height);
	unsigned scale; /* the image is this many times as wide and high as the shape */
	bool even;      /* the image's sides must be even */
};

static uint64_t plane(uint64_t stride, uint64_t rows)
{
	return dm_round_up(stride * rows, PLANE_ALIGNMENT);
}

/* A plane of compression metadata, with one byte for each tile. */
static uint64_t meta_plane(uint64_t width, uint64_t height, unsigned tile_width,
			   unsigned tile_height)
{
	return plane(dm_round_up(dm_div_up(width, tile_width), 64),
		     dm_round_up(dm_div_up(height, tile_height), 16));
}

static uint64_t rgba8888_size(uint64_t width, uint64_t height)
{
	return meta_plane(width, height, 16, 4) +
	       plane(dm_round_up(width, 64) * 4, dm_round_up(height, 16));
}

static uint64_t nv12_size(uint64_t width, uint64_t height)
{
	uint64_t stride = dm_round_up(width, 128);

	return meta_plane(width, height, 32, 8) + plane(stride, dm_round_up(height, 32)) +
	       meta_plane(width / 2, height / 2, 16, 8) +
	       plane(stride, dm_round_up(height / 2, 32));
}

static const struct dm_layout layouts[] = {
	{ "linear", "linear", NULL, 1, false },
	{ "ubwc-rgba8888", "DATA_FORMAT_UBWC_RGBA8888", rgba8888_size, 1, false },
	{ "ubwc-nv12", "DATA_FORMAT_UBWC_NV12", nv12_size, 1, true },
	{ "ubwc-nv12-y", "DATA_FORMAT_UBWC_NV12_Y", nv12_size, 1, true },
	{ "ubwc-nv12-uv", "DATA_FORMAT_UBWC_NV12_UV", nv12_size, 2, true },
};

static bool is_vendors_name(const char *text, const struct dm_dtype *dtype)
{
	char ours[32], theirs[64];

	for (size_t i = 0; i < DM_COUNT(families); i++) {
		snprintf(ours, sizeof(ours), "%s%u", families[i].our_start, dtype->bits);
		snprintf(theirs, sizeof(theirs), "%s%u%s", families[i].start, dtype->bits,
			 families[i].end);
		if (!strcmp(ours, dtype->name) && !strcasecmp(theirs, text))
			return true;
	}
	return false;
}

static const struct dm_dtype *find_dtype(const char *text)
{
	for (size_t i = 0; i < DM_COUNT(aliases); i++)
		if (!strcasecmp(text, aliases[i].alias))
			text = aliases[i].name;
	for (size_t i = 0; i < DM_COUNT(dtypes); i++)
		if (!strcasecmp(text, dtypes[i].name))
			return &dtypes[i];
	for (size_t i = 0; i < DM_COUNT(dtypes); i++)
		if (is_vendors_name(text, &dtypes[i]))
			return &dtypes[i];
	return NULL;
}

static int parse_dtype(struct dm_tensor *tensor, const char *text, struct dm_error *error)
{
	const struct dm_dtype *dtype = find_dtype(text);

	if (dtype) {
		tensor->dtype = dtype;
		return 0;
	}
	return dm_fail(error, EINVAL,
		       "'%.64s' is not a dtype: int4..64, uint4..64, sfixed4..32, ufixed4..32, "
		       "float4_e2m1fn_x2, float8_e4m3[fnuz], float8_e5m2[fnuz], float8_e8m0, "
		       "float16..64, bfloat16, complex64 or bool",
		       text);
}

static int parse_layout(struct dm_tensor *tensor, const char *text, struct dm_error *error)
{
	for (size_t i = 0; i < DM_COUNT(layouts); i++) {
		if (!strcasecmp(text, layouts[i].name) ||
		    !strcasecmp(text, layouts[i].vendor_name)) {
			tensor->layout = &layouts[i];
			return 0;
		}
	}
	return dm_fail(error, EINVAL,
		       "'%.64s' is not a layout: linear, ubwc-rgba8888, ubwc-nv12, ubwc-nv12-y or "
		       "ubwc-nv12-uv",
		       text);
}

int dm_parse_shape(const char *text, uint64_t *shape, unsigned most, unsigned *rank,
		   struct dm_error *error)
{
	const char *next = text;

	for (*rank = 0; *rank < most; next++) {
		size_t digits;

		next += strspn(next, " \t");
		digits = strspn(next, "0123456789");
		shape[*rank] = digits && digits < 19 ? strtoull(next, NULL, 10) : 0;
		next += digits + strspn(next + digits, " \t");
		if (!shape[(*rank)++] || (*next && !strchr(",xX", *next)))
			return dm_fail(
				error, EINVAL,
				"'%.64s' is not a shape: numbers above 0, between commas or x's",
				text);
		if (!*next)
			return 0;
	}
	return dm_fail(error, EINVAL, "the shape '%.64s' has more than %u dimensions", text, most);
}

int dm_tensor_parse(struct dm_tensor *tensor, const char *key, const char *text,
		    struct dm_error *error)
{
	if (!strcmp(key, "dtype"))
		return parse_dtype(tensor, text, error);
	if (!strcmp(key, "layout"))
		return parse_layout(tensor, text, error);
	return dm_parse_shape(text, tensor->shape, DM_MOST_DIMENSIONS, &tensor->rank, error);
}

static int too_large(struct dm_error *error)
{
	return dm_fail(error, EINVAL, "the shape is too large for a file");
}

static int images_size(const struct dm_tensor *tensor, uint64_t *size, struct dm_error *error)
{
	const struct dm_layout *layout = tensor->layout;
	uint64_t height = tensor->shape[1] * layout->scale;
	uint64_t width = tensor->shape[2] * layout->scale;

	if (tensor->rank != 4)
		return dm_fail(error, EINVAL,
			       "the shape of %s is N,H,W,C, but this has %u dimensions",
			       layout->name, tensor->rank);
	if (layout->even && (width % 2 || height % 2))
		return dm_fail(error, EINVAL,
			       "%s needs an even width and height, not %" PRIu64 "x%" PRIu64,
			       layout->name, width, height);
	if (width > LARGEST_SIDE || height > LARGEST_SIDE ||
	    __builtin_mul_overflow(layout->image_size(width, height), tensor->shape[0], size) ||
	    *size > DM_SIZE_MAX)
		return too_large(error);
	return 0;
}

int dm_tensor_size(const struct dm_tensor *tensor, uint64_t *size, struct dm_error *error)
{
	uint64_t bits = tensor->dtype->bits;

	if (tensor->layout && tensor->layout->image_size)
		return images_size(tensor, size, error);
	for (unsigned i = 0; i < tensor->rank; i++)
		if (__builtin_mul_overflow(bits, tensor->shape[i], &bits))
			return too_large(error);
	*size = dm_div_up(bits, 8);
	return 0;
}

static int check_fit(const struct dm_tensor *tensor, uint64_t size, struct dm_error *error)
{
	uint64_t needed = 0;
	int result = dm_tensor_size(tensor, &needed, error);

	if (result || needed <= size)
		return result;
	return dm_fail(error, EINVAL, "the tensor needs %" PRIu64 " bytes, but there are %" PRIu64,
		       needed, size);
}

int dm_tensor_check_given(const struct dm_tensor *tensor, uint64_t *size, struct dm_error *error)
{
	if (!tensor->dtype && !tensor->rank && !tensor->layout)
		return *size ? 0 : dm_fail(error, EINVAL, "needs size=, or dtype= and shape=");
	if (!tensor->dtype || !tensor->rank)
		return dm_fail(error, EINVAL, "a tensor needs both dtype= and shape=");
	return *size ? check_fit(tensor, *size, error) : dm_tensor_size(tensor, size, error);
}

static int store_part(struct dm_node *node, const struct dm_tensor *tensor, const char *key,
		      struct dm_error *error)
{
	char shape[TEXT_SIZE] = "";
	const char *text = shape;
	int result;

	if (!strcmp(key, "dtype"))
		text = tensor->dtype ? tensor->dtype->name : "";
	else if (!strcmp(key, "layout"))
		text = tensor->layout ? tensor->layout->name : "";
	for (unsigned i = 0; text == shape && i < tensor->rank; i++)
		snprintf(shape + strlen(shape), sizeof(shape) - strlen(shape), "%s%" PRIu64,
			 i ? "," : "", tensor->shape[i]);
	result = *text ? dm_node_set_xattr(node, DM_TEXT(DM_XATTR_PREFIX "%s", key), text,
					   strlen(text), 0)
		       : 0;
	return result ? dm_fail_call(error, result, "cannot keep the %s", key) : 0;
}

int dm_tensor_store(struct dm_node *node, const struct dm_tensor *tensor, struct dm_error *error)
{
	int result = 0;

	for (size_t i = 0; i < DM_COUNT(keys) && !result; i++)
		result = store_part(node, tensor, keys[i], error);
	return result;
}

/* A part that was spoilt in the store counts as missing. */
static void load(struct dm_node *node, struct dm_tensor *tensor)
{
	for (size_t i = 0; i < DM_COUNT(keys); i++) {
		struct dm_tensor with_part = *tensor;
		char text[TEXT_SIZE] = "";

		if (dm_node_get_xattr(node, DM_TEXT(DM_XATTR_PREFIX "%s", keys[i]), text,
				      sizeof(text) - 1) > 0 &&
		    !dm_tensor_parse(&with_part, keys[i], text, NULL))
			*tensor = with_part;
	}
}

int dm_tensor_set(struct dm_node *node, const char *key, const char *text, struct dm_error *error)
{
	static const struct dm_dtype smallest = { "int4", 4 };
	struct dm_tensor tensor = { 0 };
	struct dm_tensor checked;
	int result;

	load(node, &tensor);
	result = dm_tensor_parse(&tensor, key, text, error);
	/* The parts arrive one at a time, and in any order. */
	checked = tensor;
	checked.dtype = tensor.dtype ?: &smallest;
	if (!result && tensor.rank)
		result = check_fit(&checked, dm_file_size(node->file), error);
	return result ?: store_part(node, &tensor, key, error);
}
