#include "rig.h"

#include "../../../engine/memory/opencl/devices.h"

#include <dm/io.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define NOBODY 65534

const struct rig *rig;
struct dm_memory *memory;
struct dm_error error;
char node_path[64];
int node_file;

void *load_stand_in(const char *path)
{
	DM_AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
	char full[PATH_MAX];
	void *library;

	snprintf(full, sizeof(full), "%s/../../stand-in/%s", dirname(self), path);
	library = dlopen(full, RTLD_NOW);
	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		abort();
	}
	return library;
}

unsigned driver_count(const char *what)
{
	unsigned (*count)(const char *) = dlsym(load_stand_in("libcuda.so.1"), "stand_in_count");

	return count(what);
}

static const char *prepare_tmpfs(void)
{
	return geteuid() ? "needs root" : NULL;
}

static const char *prepare_memfd(void)
{
	if (!geteuid() && (setuid(NOBODY) || prctl(PR_SET_DUMPABLE, 1)))
		return "cannot give up root";
	return NULL;
}

static const char *prepare_gpu(void)
{
	return access("/dev/nvidiactl", F_OK) ? "needs an NVIDIA GPU" : NULL;
}

static const char *prepare_stand_in(void)
{
	load_stand_in("libcuda.so.1");
	return NULL;
}

static bool has_opencl_device(void)
{
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);
	cl_device_id device;

	return cl && !dm_opencl_choose(cl, "0", &device, NULL);
}

static const char *prepare_opencl(void)
{
#ifdef __SANITIZE_ADDRESS__
	/* Mesa's drivers leak as soon as they are loaded. */
	if (!access("/etc/OpenCL/vendors/pocl.icd", F_OK))
		setenv("OCL_ICD_VENDORS", "pocl.icd", false);
#endif
	return has_opencl_device() ? NULL : "needs an OpenCL driver";
}

/* A simulator, which calls itself a GPU. Debian's package does not register it with the loader. */
static const char *prepare_oclgrind(void)
{
	setenv("OCL_ICD_VENDORS", "/usr/lib/oclgrind/liboclgrind-rt-icd.so", true);
	setenv("OCLGRIND_GLOBAL_MEM_SIZE", "2147483648", true);
	return has_opencl_device() ? NULL : "needs oclgrind";
}

/* The front end of Mesa's AMD and Intel drivers, here on the processor. */
static const char *prepare_rusticl(void)
{
	setenv("OCL_ICD_VENDORS", "libRusticlOpenCL.so.1", true);
	setenv("RUSTICL_ENABLE", "llvmpipe", true);
	setenv("LP_CL", "1", true);
	return has_opencl_device() ? NULL : "needs Mesa's rusticl (mesa-opencl-icd)";
}

static const char *prepare_file(void)
{
	node_file = memfd_create("node", MFD_CLOEXEC);
	if (node_file < 0 || ftruncate(node_file, NODE_SIZE))
		abort();
	snprintf(node_path, sizeof(node_path), "/proc/self/fd/%d", node_file);
	return NULL;
}

/* The loop device goes away with the process. */
static const char *prepare_loop(void)
{
	DM_AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
	struct loop_config config = { .info.lo_flags = LO_FLAGS_AUTOCLEAR };

	prepare_file();
	config.fd = (unsigned)node_file;
	for (int number; (number = ioctl(control, LOOP_CTL_GET_FREE)) >= 0;) {
		int fd;

		snprintf(node_path, sizeof(node_path), "/dev/loop%d", number);
		fd = open(node_path, O_RDWR | O_CLOEXEC);
		if (fd >= 0 && !ioctl(fd, LOOP_CONFIGURE, &config))
			return NULL;
		if (errno != EBUSY)
			break;
		close(fd);
	}
	return "needs root and a free loop device";
}

const struct rig rigs[] = {
	{ "ram-tmpfs", "ram", prepare_tmpfs, EXPORTS },
	{ "ram-memfd", "ram", prepare_memfd, EXPORTS },
	{ "cuda-gpu", "cuda", prepare_gpu, EXPORTS | EXTENTS | CUDA },
	{ "cuda-stand-in", "cuda", prepare_stand_in, EXPORTS | EXTENTS | CUDA | STAND_IN },
	{ "opencl", "opencl", prepare_opencl, EXTENTS },
	{ "opencl-oclgrind", "opencl", prepare_oclgrind, EXTENTS },
	{ "opencl-rusticl", "opencl", prepare_rusticl, EXTENTS },
	{ "mapped-file", "mapped", prepare_file, NODE },
	{ "mapped-loop", "mapped", prepare_loop, NODE },
	{ "dma-file", "dma", prepare_file, NODE },
	{ "dma-loop", "dma", prepare_loop, NODE },
	{ 0 },
};

struct dm_memory_config config_for(uint64_t size, uint64_t page_size)
{
	return (struct dm_memory_config){
		.name = "test",
		.index = "0",
		.path = rig->traits & NODE ? node_path : NULL,
		.address = rig->traits & NODE ? NODE_ADDRESS : 0,
		.size = { .unit = size ? DM_BYTES : DM_UNSET, .bytes = size },
		.page_size = page_size,
	};
}

int try_open(struct dm_memory_config config, struct dm_memory **opened)
{
	return dm_memory_open(dm_backend_find(rig->type), &config, opened, &error);
}

void open_memory(uint64_t size, uint64_t page_size)
{
	ok(try_open(config_for(size, page_size), &memory));
}

void close_memory(void)
{
	ck_assert_uint_eq(used(), 0);
	dm_memory_close(DM_TAKE(memory));
}

void assert_refused(struct dm_memory_config config, int code, const char *words)
{
	struct dm_memory *opened;

	ck_assert_int_eq(try_open(config, &opened), -code);
	ck_assert_msg(strstr(error.text, words), "no '%s' in: %s", words, error.text);
}

struct dm_space *new_space(void)
{
	struct dm_space *space;

	ok(dm_space_create(memory, &space, &error));
	return space;
}

uint64_t used(void)
{
	return dm_memory_used(memory);
}

/* A table of prime length, so that no misplaced block or granule can match. */
static char noise[65521];

__attribute__((constructor)) static void fill_noise(void)
{
	uint64_t state = 1;

	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = (char)(random_below(&state, 255) + 1);
}

void make_noise(char *data, struct dm_range range, unsigned seed)
{
	if (!seed) {
		memset(data, 0, range.length);
		return;
	}
	for (uint64_t done = 0, count; done < range.length; done += count) {
		uint64_t at = (range.offset + done + seed * UINT64_C(7919)) % sizeof(noise);

		count = dm_min(range.length - done, sizeof(noise) - at);
		memcpy(data + done, noise + at, count);
	}
}

int noise_source(void *seed, struct dm_range range, void *data, struct dm_error *problem)
{
	/* Direct I/O needs that. */
	if ((uintptr_t)data % (4 * K))
		return dm_fail(problem, EINVAL, "the buffer is not aligned");
	make_noise(data, range, *(unsigned *)seed);
	return 0;
}

int try_write(struct dm_space *space, struct dm_range range, unsigned seed)
{
	DM_AUTO_FREE char *data = malloc(range.length);
	int result;

	make_noise(data, range, seed);
	result = dm_space_write(space, range, data, &error);
	/* The back end may not look at the caller's bytes again. */
	explicit_bzero(data, range.length);
	return result;
}

void write_noise(struct dm_space *space, struct dm_range range, unsigned seed)
{
	ok(try_write(space, range, seed));
}

void append_noise(struct dm_space *space, struct dm_range range, uint64_t step, unsigned seed)
{
	for (uint64_t at = range.offset; at < dm_end(range); at += step)
		write_noise(space, dm_clip(RANGE(at, step), dm_end(range)), seed);
}

void assert_bytes(const char *got, const char *expected, struct dm_range range)
{
	uint64_t i = 0;

	if (!memcmp(got, expected, range.length))
		return;
	while (got[i] == expected[i])
		i++;
	ck_abort_msg("byte %" PRIu64 " is 0x%02hhx, not 0x%02hhx", range.offset + i, got[i],
		     expected[i]);
}

void assert_noise(struct dm_space *space, struct dm_range range, unsigned seed)
{
	DM_AUTO_FREE char *got = malloc(dm_min(range.length, M));
	DM_AUTO_FREE char *expected = malloc(dm_min(range.length, M));

	for (uint64_t at = range.offset; at < dm_end(range); at += M) {
		struct dm_range part = dm_clip(RANGE(at, M), dm_end(range));

		memset(got, 0xee, part.length);
		ok(dm_space_read(space, part, got, &error));
		make_noise(expected, part, seed);
		assert_bytes(got, expected, part);
	}
}
