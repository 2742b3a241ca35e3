/* What the back ends' tests share. Each test runs in a process of its own, on the current rig. */
#pragma once

#include "../../../engine/memory/cuda/libcuda.h"
#include "../../common/random.h"

#include <dm/backend.h>

#include <check.h>

#define K DM_KIB
#define M DM_MIB
#define RANGE(offset, length) ((struct dm_range){ offset, length })
#define ok(call) ck_assert_msg(!(call), "%s failed: %s", #call, error.text)

/* One back end on one kind of device. */
struct rig {
	const char *name;
	const char *type;
	/* Sets up the process, and returns NULL or why the rig cannot run here. */
	const char *(*prepare)(void);
	enum {
		NODE = 1,
		EXPORTS = 2,
		CUDA = 4,
		STAND_IN = 8,
		EXTENTS = 16, /* a GPU's way with memory */
	} traits;
};

extern const struct rig rigs[];
extern const struct rig *rig;
extern struct dm_memory *memory;
extern struct dm_error error;

/* A node's memory starts here, in a node with room for more than any test takes. */
#define NODE_ADDRESS (M + 4 * K)
#define NODE_SIZE (1024 * M)
extern char node_path[64];
extern int node_file; /* behind the node; sparse at first */

/* Loads a library of build/tests/stand-in, so that it is the one that dlopen() finds by name. */
void *load_stand_in(const char *path);
/* stand_in_count(). */
unsigned driver_count(const char *what);

struct dm_memory_config config_for(uint64_t size, uint64_t page_size);
int try_open(struct dm_memory_config config, struct dm_memory **opened);
void open_memory(uint64_t size, uint64_t page_size);
/* Asserts that all memory has been given back. */
void close_memory(void);
/* Asserts that opening fails with `code`, and a sentence that contains `words`. */
void assert_refused(struct dm_memory_config config, int code, const char *words);

struct dm_space *new_space(void);
uint64_t used(void);

/* Noise is a function of `seed` and the offset, and has no zero byte. Seed 0 is zeros. */
void make_noise(char *data, struct dm_range range, unsigned seed);
/* Its context points at the seed. */
dm_filler noise_source;
int try_write(struct dm_space *space, struct dm_range range, unsigned seed);
void write_noise(struct dm_space *space, struct dm_range range, unsigned seed);
/* Likewise, a `step` at a time. */
void append_noise(struct dm_space *space, struct dm_range range, uint64_t step, unsigned seed);
void assert_noise(struct dm_space *space, struct dm_range range, unsigned seed);
void assert_bytes(const char *got, const char *expected, struct dm_range range);

/* A space's memory as a client sees it. */
struct import {
	uint64_t start;
	uint64_t length; /* of all pieces */
	struct dm_export export;
	char *host;
	CUdeviceptr device;
};

const struct dm_libcuda *client_cuda(void);
int try_import(struct dm_space *space, struct import *import);
struct import import_space(struct dm_space *space);
/* Returns all `length` bytes. */
char *import_read(const struct import *import);
void import_write(const struct import *import, struct dm_range range, const char *data);
/* Asserts that it holds these bytes at `start`, and otherwise zeros. */
void assert_import(const struct import *import, const char *expected, uint64_t size);
void import_close(struct import *import);

/* Each file adds those of its tests that suit the rig. */
void add_space_tests(TCase *tests);
void add_model_tests(TCase *tests);
void add_export_tests(TCase *tests);
void add_mlock_tests(TCase *tests);
void add_extent_tests(TCase *tests);
void add_transfer_tests(TCase *tests);
void add_node_tests(TCase *tests);
void add_cuda_tests(TCase *tests);
void add_opencl_tests(TCase *tests);
void add_alignment_tests(TCase *tests);
/* These need no rig. */
void add_free_list_tests(TCase *tests);
void add_discovery_tests(TCase *tests);
void add_header_tests(TCase *tests);
void add_stand_in_tests(TCase *tests);
