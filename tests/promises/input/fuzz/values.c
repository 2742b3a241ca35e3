/* Sizes and shapes, against a second reading with regular expressions and wider integers. */
#include "fuzz.h"

#include <dm/tensor.h>

#include <ctype.h>
#include <regex.h>

typedef unsigned __int128 wide;

#define TOO_LARGE ((wide)1 << 70)

static bool matches(regex_t *expression, const char *pattern, const char *text)
{
	if (!expression->re_nsub)
		REQUIRE(!regcomp(expression, pattern, REG_EXTENDED | REG_ICASE));
	return !regexec(expression, text, 0, NULL, 0);
}

static wide read_digits(const char **text, unsigned base)
{
	static const char digits[] = "0123456789abcdef";
	wide value = 0;

	for (const char *digit; (digit = memchr(digits, tolower((unsigned char)**text), base));
	     ++*text)
		value = value < TOO_LARGE ? value * base + (wide)(digit - digits) : value;
	return value;
}

/* Rounded down. Sets `*is_exact` if there is no fraction to round. */
static wide expected_size(const char *text, bool *is_exact)
{
	static const char units[] = "kmgtp";
	const char *letter = strpbrk(text, "kmgtpKMGTP");
	unsigned shift = letter ? 10 * (unsigned)(strchr(units, tolower(*letter)) - units + 1) : 0;
	wide whole, fraction = 0;

	*is_exact = true;
	if (!strncasecmp(text, "0x", 2))
		return read_digits(&(const char *){ text + 2 }, 16);
	whole = read_digits(&text, 10);
	for (size_t i = *text == '.' ? strspn(text + 1, "0123456789") : 0; i; i--) {
		*is_exact &= text[i] == '0';
		fraction = (fraction + ((wide)(text[i] - '0') << shift)) / 10;
	}
	return (whole << shift) + fraction;
}

static bool run_size(const char *text, size_t size)
{
	static regex_t syntax;
	struct dm_error error = { 0 };
	struct dm_amount amount = { 0 };
	uint64_t bytes = 0;
	int result = dm_parse_size(text, &bytes, &error);
	int amount_result = dm_parse_amount(text, &amount, NULL);
	bool is_exact;
	wide expected;

	REQUIRE(!result || (result == -EINVAL && error.text[0] && !bytes));
	if (amount.unit == DM_PERCENT) {
		REQUIRE(result && dm_amount_of(amount, DM_SIZE_MAX) <= DM_SIZE_MAX);
		return true;
	}
	REQUIRE(amount_result == result && amount.bytes == bytes);
	if (!matches(&syntax,
		     "^(0x[0-9a-f]+|([0-9]+\\.?[0-9]*|\\.[0-9]+)[ \t]*(b|[kmgtp](i?b)?)?)$",
		     text)) {
		REQUIRE(result);
		return false;
	}
	expected = expected_size(text, &is_exact);
	if (is_exact)
		REQUIRE(expected > DM_SIZE_MAX ? result : !result && bytes == expected);
	else if (!result)
		REQUIRE(bytes == expected || bytes == expected + 1);
	else
		REQUIRE(expected >= DM_SIZE_MAX || !strpbrk(text, "kmgtpKMGTP"));
	return !result;
}

static const struct seed sizes[] = {
	TEXT("4096"), TEXT("0x1000"), TEXT("4k"),     TEXT("4 KB"), TEXT("12KiB"),
	TEXT("1.5G"), TEXT(".25m"),   TEXT("8191.P"), TEXT("50%"),  TEXT("9223372036854775807b"),
};

TARGET(size, run_size, sizes);

static void check_tensor_size(struct dm_tensor *tensor, const char *dtype, const char *layout)
{
	uint64_t size = 0;
	wide bits;
	int result;

	REQUIRE(!dm_tensor_parse(tensor, "dtype", dtype, NULL));
	REQUIRE(!dm_tensor_parse(tensor, "layout", layout, NULL));
	result = dm_tensor_size(tensor, &size, NULL);
	REQUIRE(result ? result == -EINVAL : size && size <= DM_SIZE_MAX);
	if (strcmp(layout, "linear") != 0) {
		REQUIRE(result || size / tensor->shape[0] / tensor->shape[1] >= tensor->shape[2]);
		return;
	}
	bits = tensor->dtype->bits;
	for (unsigned i = 0; i < tensor->rank && bits <= UINT64_MAX; i++)
		bits *= tensor->shape[i];
	REQUIRE(bits > UINT64_MAX ? result : !result && size == (bits + 7) / 8);
}

static bool run_shape(const char *text, size_t size)
{
	static regex_t syntax;
	struct dm_error error = { 0 };
	struct dm_tensor tensor = { 0 };
	int result = dm_tensor_parse(&tensor, "shape", text, &error);
	bool is_good = matches(&syntax, "^[ \t]*[0-9]+[ \t]*([,x][ \t]*[0-9]+[ \t]*)*$", text);
	unsigned rank = 0;

	for (const char *at = text, *start; is_good && (start = strpbrk(at, "0123456789"));
	     rank++) {
		wide side;

		at = start;
		side = read_digits(&at, 10);
		is_good = side && at - start < 19 && rank < DM_MOST_DIMENSIONS;
		REQUIRE(result || (is_good && tensor.shape[rank] == side));
	}
	REQUIRE(is_good ? !result && tensor.rank == rank : result == -EINVAL && error.text[0]);
	if (result)
		return false;
	check_tensor_size(&tensor, "int4", "linear");
	check_tensor_size(&tensor, "float64", "linear");
	check_tensor_size(&tensor, "uint8", "ubwc-rgba8888");
	check_tensor_size(&tensor, "uint8", "ubwc-nv12");
	check_tensor_size(&tensor, "uint8", "ubwc-nv12-uv");
	return true;
}

static const struct seed shapes[] = {
	TEXT("7"),
	TEXT("1,1080,1920,3"),
	TEXT("4096x16777216X16777216x4"),
	TEXT(" 2, 3 ,5\t"),
	TEXT("1,2,1,2,1,2,1,2,1,2,1,2,1,2,1,999999999999"),
};

TARGET(shape, run_shape, shapes);
