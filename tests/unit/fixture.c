#include "../memory/backends/faulty.h"
#include "unit.h"

#include <dm/io.h>

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>

_Thread_local struct dm_error error;
struct dm_device *device;

static char scratch[PATH_MAX / 2];
static struct dm_engine engine;
static struct dm_device_config config;
static const struct dm_caller root;

static void drop_nothing(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range)
{
}

static void forget_nothing(struct dm_kernel_ops *kernel, struct dm_node *node)
{
}

static void tell_nobody(struct dm_kernel_ops *kernel)
{
}

static struct dm_kernel_ops no_kernel = { .invalidate = drop_nothing,
					  .forget_attributes = forget_nothing,
					  .jobs_changed = tell_nobody };

static void open_engine(void)
{
	engine = (struct dm_engine){ .kernel = &no_kernel,
				     .mountpoint = "/nowhere",
				     .mountpoint_given = "/nowhere" };
	dm_engine_init(&engine);
	OK(dm_engine_add_device(&engine, &config, &error));
	device = engine.devices[0];
	faulty_wrap(device->memory, true);
	OK(dm_engine_start(&engine, DM_ACCESS_COPY, &error));
}

static void close_engine(void)
{
	dm_engine_quiesce(&engine);
	OK(dm_engine_save(&engine, &error));
	dm_engine_close(&engine);
	device = NULL;
}

void start_device(uint64_t size, bool with_store)
{
	config = DM_DEFAULT_DEVICE_CONFIG;
	config.name = "ram0";
	config.type = "ram";
	config.store = with_store ? scratch : NULL;
	config.page_size = PAGE;
	config.commit_interval = 0;
	config.memory.size = (struct dm_amount){ .unit = DM_BYTES, .bytes = size };
	open_engine();
}

void restart_device(void)
{
	close_engine();
	open_engine();
}

void make_scratch(void)
{
	snprintf(scratch, sizeof(scratch), "%s/devmemfs-unit.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	ck_assert_ptr_nonnull(mkdtemp(scratch));
	/* Failures that the tests provoke are logged there. */
	if (!getenv("CK_FORK"))
		dm_log_to_syslog();
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

void remove_scratch(void)
{
	if (device)
		close_engine();
	nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

const char *in_store(const char *name)
{
	static _Thread_local char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", scratch, name);
	return path;
}

void put_in_store(const char *name, const void *data, size_t size)
{
	DM_AUTO_CLOSE int fd = open(in_store(name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	OK(dm_write_at(fd, dm_span(0, size), data));
}

bool store_has(const char *name, const void *data, size_t size)
{
	DM_AUTO_CLOSE int fd = open(in_store(name), O_RDONLY | O_CLOEXEC);
	DM_AUTO_FREE void *found = malloc(size + 1);

	return pread(fd, found, size + 1, 0) == (ssize_t)size && !memcmp(found, data, size);
}

struct dm_name top_name(const char *name)
{
	return (struct dm_name){ device->buffers.root, name };
}

struct dm_handle *open_file(const char *name)
{
	const struct dm_create_args args = { .mode = S_IFREG | 0644,
					     .uid = getuid(),
					     .gid = getgid() };
	DM_AUTO_NODE struct dm_node *node = NULL;
	struct dm_handle *handle = NULL;

	if (dm_tree_lookup(top_name(name), &node))
		OK(dm_tree_create(top_name(name), &args, &node, &error));
	OK(dm_file_open(node->file, O_RDWR, &root, &(struct dm_ticket){ 0 }, &handle, &error));
	return handle;
}

bool file_has(struct dm_file *file, const void *data, size_t size)
{
	DM_AUTO_FREE void *found = malloc(size + 1);
	size_t count = 0;

	OK(dm_file_read(file, dm_span(0, size + 1), found, &count, &error));
	return count == size && !memcmp(found, data, size);
}

struct dm_residency residency_of(struct dm_file *file)
{
	struct dm_residency residency = { 0 };

	dm_file_residency(file, &residency);
	return residency;
}

int run_on(dm_action *action, struct dm_node *node, struct dm_range range)
{
	const struct dm_command_args order = { .target = node,
					       .has_range = range.length != DM_SIZE_MAX,
					       .range = range,
					       .caller = &root };

	error.text[0] = '\0';
	return action(&order, &error);
}

int run(dm_action *action, struct dm_node *node)
{
	return run_on(action, node, DM_WHOLE);
}
