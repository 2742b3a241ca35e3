#include "rig.h"
#include "../../../../fs/config/config.h"
#include "../../../../fs/control/make.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define FURNITURE                                                                                  \
	"alloc buffers/a size=8K\n"                                                                \
	"alloc buffers/pool size=256K\n"                                                           \
	"view regions/view from=buffers/a offset=100 length=4K\n"                                  \
	"map regions/mirror from=buffers/a length=4K bank=l2\n"                                    \
	"array regions/flat dtype=uint8 extent=600x512 layers=2 levels=4\n"                        \
	"array regions/deep dtype=float32 extent=64x64x32\n"                                       \
	"bind regions/flat origin=256,0 extent=256x512 from=buffers/pool\n"

static void drop_nothing(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range)
{
}

static void forget_nothing(struct dm_kernel_ops *kernel, struct dm_node *node)
{
}

static void forget_no_name(struct dm_kernel_ops *kernel, struct dm_name name)
{
}

static void tell_nobody(struct dm_kernel_ops *kernel)
{
}

/* Input names descriptors by number, and must reach none of ours. */
static pid_t start_caller(int socket)
{
	int ready[2];
	pid_t child;

	REQUIRE(!pipe(ready) && (child = fork()) >= 0);
	if (child) {
		close(ready[1]);
		REQUIRE(!read(ready[0], &(char){ 0 }, 1));
		close(ready[0]);
		return child;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(socket, 0);
	dup2(ready[1], 1);
	closefrom(2);
	dup2(memfd_create("memory", 0), CALLERS_MEMORY);
	dup2(0, CALLERS_SOCKET);
	if (!ftruncate(CALLERS_MEMORY, 64 * DM_KIB) && !close(1))
		pause();
	_exit(EXIT_FAILURE);
}

struct rig *rig(void)
{
	static struct dm_kernel_ops no_kernel = { .invalidate = drop_nothing,
						  .forget_attributes = forget_nothing,
						  .forget_name = forget_no_name,
						  .jobs_changed = tell_nobody };
	static char options[] = "ram0.profile=pva,ram0.size=4M,card.profile=v80,card.size=4M";
	static struct dm_config config;
	static struct rig the;

	if (the.ram)
		return &the;
	REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, the.sockets));
	the.caller = start_caller(the.sockets[0]);
	the.engine = (struct dm_engine){ .kernel = &no_kernel,
					 .mountpoint = "/nowhere",
					 .mountpoint_given = "/nowhere",
					 .owner = getuid() };
	dm_engine_init(&the.engine);
	REQUIRE(!dm_config_read(&config, "ram0,card",
				&(struct dm_strings){ (char *[]){ options }, 1 }, NULL));
	for (unsigned i = 0; i < config.count; i++)
		REQUIRE(!dm_engine_add_device(&the.engine, &config.plans[i].device, NULL));
	REQUIRE(!dm_engine_start(&the.engine, DM_ACCESS_COPY, NULL));
	the.ram = the.engine.devices[0];
	the.card = the.engine.devices[1];
	return &the;
}

struct dm_command_context rig_context(void)
{
	return (struct dm_command_context){ .engine = &rig()->engine,
					    .device = rig()->ram,
					    .caller = { .uid = getuid(), .pid = rig()->caller } };
}

int rig_write(const char *control, const char *data, size_t size)
{
	DM_CLEANUP(dm_writer_free) struct dm_writer writer = { .context = rig_context() };
	int result = dm_control_take(dm_control_find(control), &writer, (char *)data, size);

	return dm_control_finish(dm_control_find(control), &writer) ?: result;
}

void rig_furnish(void)
{
	REQUIRE(!rig_write("ctl", FURNITURE, strlen(FURNITURE)));
}

struct dm_node *rig_find(const char *path)
{
	struct dm_command_context context = rig_context();
	struct dm_node *node = NULL;

	REQUIRE(!dm_command_find_file(&context, path, &node, NULL));
	return node;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp((*(struct dm_node *const *)a)->names->name,
		      (*(struct dm_node *const *)b)->names->name);
}

/* No command makes a directory, so they are all at the top. */
static struct dm_nodes files_of(struct dm_tree *tree)
{
	DM_AUTO_NODES struct dm_nodes all = { 0 };
	struct dm_nodes files = { 0 };

	REQUIRE(!dm_nodes_add_below(&all, tree->root));
	for (size_t i = 0; i < all.count; i++)
		REQUIRE(!all.items[i]->file || !dm_nodes_add(&files, all.items[i]));
	if (files.count)
		qsort(files.items, files.count, sizeof(struct dm_node *), compare_names);
	return files;
}

static void remove_files(struct dm_tree *tree)
{
	/* A region that another refers to has to wait for that one. */
	for (size_t left = 1, removed; left;) {
		DM_AUTO_NODES struct dm_nodes files = files_of(tree);

		removed = 0;
		for (size_t i = 0; i < files.count; i++) {
			DM_AUTO_FREE char *name = strdup(files.items[i]->names->name);

			removed += !dm_tree_remove((struct dm_name){ tree->root, name }, NULL);
		}
		left = files.count - removed;
		if (!removed)
			return;
	}
}

static void await_jobs(struct dm_device *device)
{
	dm_jobs_wait((struct dm_job_filter){ .device = device }, NULL, NULL);
}

static bool is_empty(struct dm_device *device)
{
	return !device->regions.root->children && !device->buffers.root->children &&
	       !dm_memory_used(device->memory) && !device->pins.pinned;
}

void rig_clear(void)
{
	struct dm_device *ram = rig()->ram, *card = rig()->card;

	await_jobs(ram);
	await_jobs(card);
	/* Regions may refer to each other across devices, and a job lets go after it has ended. */
	for (uint64_t start = dm_clock_ms(); !is_empty(ram) || !is_empty(card);) {
		REQUIRE(dm_clock_ms() - start < 10000);
		remove_files(&ram->regions);
		remove_files(&card->regions);
		remove_files(&ram->buffers);
		remove_files(&card->buffers);
	}
}

static void print_files(FILE *out, struct dm_tree *tree)
{
	static const char *const aspects[] = { "source", "policy", "geometry", "tiles" };
	DM_AUTO_NODES struct dm_nodes files = files_of(tree);

	for (size_t i = 0; i < files.count; i++) {
		struct dm_file *file = files.items[i]->file;

		fprintf(out, "%s/%s %s %llu\n", tree->name, file->node->names->name,
			dm_file_kind_name(file), (unsigned long long)dm_file_size(file));
		for (size_t j = 0; file->ops->describe && j < DM_COUNT(aspects); j++)
			if (!file->ops->describe(file, aspects[j], out, NULL))
				fputc('\n', out);
	}
}

static void print_state(FILE *out, const void *subject)
{
	const struct dm_engine *engine = subject;

	for (unsigned i = 0; i < engine->device_count; i++) {
		await_jobs(engine->devices[i]);
		print_files(out, &engine->devices[i]->buffers);
		print_files(out, &engine->devices[i]->regions);
		fputs("--\n", out);
	}
}

char *rig_state(void)
{
	return printed(print_state, &rig()->engine);
}
