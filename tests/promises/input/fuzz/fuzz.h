/* Fuzz targets, one for each parser. libfuzzer.c and mutate.c drive the same ones. */
#pragma once

#include <dm/text.h>

struct seed {
	const void *data;
	size_t size;
};

#define TEXT(literal)                                                                              \
	{                                                                                          \
		literal, sizeof(literal) - 1                                                       \
	}

struct target {
	const char *name;
	/* Checks the properties for one input, which has a NUL after it. Returns whether the parser
	 * took it. */
	bool (*run)(const char *data, size_t size);
	const struct seed *seeds; /* it takes them all */
	size_t seed_count;
};

#define TARGET(name, run, seeds)                                                                   \
	const struct target name##_target = { #name, run, seeds, DM_COUNT(seeds) }

extern const struct target line_target, script_target, size_target, shape_target, options_target,
	ini_target, linker_config_target, system_map_target, bind_target, ioctl_target, sums_target,
	safetensors_target;

/* Prepares the process for the target of that name. Exits if there is none. */
const struct target *target_start(const char *name);
bool target_run(const struct target *target, const void *data, size_t size);

/* Both show the input, and abort. */
#define REQUIRE(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition, ""))
#define REQUIRE_SAME(a, b) (!strcmp(a, b) ? (void)0 : broken(__FILE__, __LINE__, a, b))
_Noreturn void broken(const char *file, int line, const char *first, const char *second);

/* Text. The caller frees what these return. */

char *format(const char *pattern, ...) DM_PRINTF(1, 2);

/* What `print` writes about `subject`. */
char *printed(void (*print)(FILE *out, const void *subject), const void *subject);

/* What a parser makes of a file, in words; or its sentence, after "refused: ". */
typedef char *reader(const char *data, size_t size);
bool is_refusal(const char *outcome);

/* Requires that ASCII text reads alike with CRLF, with a byte-order mark and as UTF-16, and that a
 * refusal names no line past its end. Returns whether it was taken. */
bool reads_alike_however_saved(reader *read, const char *data, size_t size);
