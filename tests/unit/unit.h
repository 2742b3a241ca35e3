/* What the engine's tests share. */
#pragma once

#include "../common/random.h"

#include <dm/commands.h>

#include <check.h>

#define OK(call)                                                                                   \
	do {                                                                                       \
		int result_of_call = (call);                                                       \
		if (result_of_call)                                                                \
			ck_abort_msg("%s: %s", #call, dm_error_text(&error, result_of_call));      \
	} while (0)

#define FAILS(code, call) ck_assert_int_eq(call, -(code))

/* Check writes to a pipe at every assertion that holds, which is too slow for a loop. */
#define EXPECT(condition)                                                                          \
	do {                                                                                       \
		if (!(condition))                                                                  \
			ck_abort_msg("not true: %s", #condition);                                  \
	} while (0)

#define PAGE (128 * DM_KIB)

/* With the default model, gcc 12's UBSan can take its address for null. */
extern _Thread_local struct dm_error error __attribute__((tls_model("local-exec")));

/* One `ram` device, whose every byte passes through a back end that can be made to fail. */
extern struct dm_device *device;
void start_device(uint64_t size, bool with_store);
/* Saves and closes it, and opens it again on the same store. */
void restart_device(void);
/* The fixture of every test that starts one. */
void make_scratch(void);
void remove_scratch(void);

/* The path of `name` in the store, valid until the next call. */
const char *in_store(const char *name);
void put_in_store(const char *name, const void *data, size_t size);
bool store_has(const char *name, const void *data, size_t size);

struct dm_name top_name(const char *name);
/* Opens a file at the top of buffers/, creating it if need be. */
struct dm_handle *open_file(const char *name);
bool file_has(struct dm_file *file, const void *data, size_t size);
struct dm_residency residency_of(struct dm_file *file);

/* Runs a command as root, on all of a node or on a range. */
int run(dm_action *action, struct dm_node *node);
int run_on(dm_action *action, struct dm_node *node, struct dm_range range);

TCase *text_tests(void);
TCase *container_tests(void);
TCase *task_tests(void);
TCase *lock_order_tests(void);
TCase *tensor_tests(void);
TCase *sum_tests(void);
TCase *store_tests(void);
TCase *cache_tests(void);
TCase *tree_tests(void);
TCase *cached_buffer_tests(void);
TCase *reclaim_tests(void);
TCase *fault_tests(void);
TCase *model_tests(void);
