#include "unit.h"

/* A size of 0 means that it is refused. */
static const struct {
	const char *dtype, *shape, *layout;
	uint64_t size;
} tensors[] = {
	{ "float32", "2,3x4", "linear", 96 },
	{ "INT4", "3", "linear", 2 },
	{ "complex64", "3", "linear", 24 },
	{ "float4_e2m1fn_x2", "3", "linear", 3 },
	{ "float8_e8m0fnu", "3", "linear", 3 },
	{ "float8_e5m2fnuz", "3", "linear", 3 },
	{ "bool", "5", "linear", 5 },
	{ "QNN_DATATYPE_FLOAT_32", "3", "linear", 12 },
	{ "QNN_DATATYPE_BFLOAT_16", "3", "linear", 6 },
	{ "QNN_DATATYPE_UFIXED_POINT_4", "3", "linear", 2 },
	{ "QNN_DATATYPE_BOOL_8", "3", "linear", 3 },
	{ "QNN_DATATYPE_FLOAT_8", "3", "linear", 0 },
	{ "QNN_DATATYPE_STRING", "3", "linear", 0 },
	{ "CU_AD_FORMAT_SIGNED_INT16", "3", "linear", 6 },
	{ "CU_AD_FORMAT_HALF", "3", "linear", 6 },
	{ "uint32_t", "3", "linear", 12 },
	{ "double", "3", "linear", 24 },
	{ "uint8", "1,224,224,4", "ubwc-rgba8888", 233472 },
	{ "uint8", "1,720,1280,4", "ubwc-rgba8888", 3710976 },
	{ "uint8", "1,1080,1920,4", "DATA_FORMAT_UBWC_RGBA8888", 8392704 },
	{ "uint8", "1,1081,1921,4", "ubwc-rgba8888", 8671232 },
	{ "uint8", "2,224,224,3", "ubwc-nv12", 2 * UINT64_C(98304) },
	{ "uint8", "1,720,1280,1", "ubwc-nv12-y", 1445888 },
	{ "uint8", "1,540,960,2", "ubwc-nv12-uv", 3153920 },
	{ "uint8", "1,1081,1921,3", "ubwc-nv12", 0 },
	{ "uint8", "1080,1920,3", "ubwc-nv12", 0 },
	{ "float64", "4294967296,4294967296", "linear", 0 },
	{ "uint8", "999999999999,1080,1920000,4", "ubwc-rgba8888", 0 },
	{ "float24", "1", "linear", 0 },
	{ "uint8", "1,0", "linear", 0 },
	{ "uint8", "1,", "linear", 0 },
	{ "uint8", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "linear", 0 },
};

START_TEST(a_tensor_has_its_size_or_is_refused)
{
	struct dm_tensor tensor = { 0 };
	uint64_t size = 0;
	int result = dm_tensor_parse(&tensor, "dtype", tensors[_i].dtype, &error)
			     ?: dm_tensor_parse(&tensor, "shape", tensors[_i].shape, &error)
			     ?: dm_tensor_parse(&tensor, "layout", tensors[_i].layout, &error)
			     ?: dm_tensor_size(&tensor, &size, &error);

	ck_assert_int_eq(result, tensors[_i].size ? 0 : -EINVAL);
	ck_assert_uint_eq(result ? 0 : size, tensors[_i].size);
}

TCase *tensor_tests(void)
{
	TCase *tests = tcase_create("tensor");

	tcase_add_loop_test(tests, a_tensor_has_its_size_or_is_refused, 0, DM_COUNT(tensors));
	return tests;
}
