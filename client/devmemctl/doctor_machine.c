/* What this machine would give a new mount. */
#include "doctor.h"

#include "../../engine/memory/cuda/libcuda.h"
#include "../../engine/memory/opencl/libopencl.h"

#include <dm/huge_pages.h>
#include <dm/io.h>
#include <dm/mount_table.h>

#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define MOST_OPENCL 16
#define FEW_DESCRIPTORS 65536

#ifdef HAVE_FUSE_CUSTOM_IO
#define BUILT_FOR_NEW_LIBFUSE true
#else
#define BUILT_FOR_NEW_LIBFUSE false
#endif

static bool is_at_least(const char *version, unsigned long major, unsigned long minor)
{
	char *rest;
	unsigned long first = strtoul(version, &rest, 10);

	return first > major ||
	       (first == major && strtoul(rest + (*rest == '.'), NULL, 10) >= minor);
}

static void check_kernel(struct machine *machine)
{
	DM_AUTO_FREE char *config = NULL;
	struct utsname system;

	uname(&system);
	config = dm_read_text(AT_FDCWD, DM_TEXT("/boot/config-%s", system.release));
	machine->kernel_maps = is_at_least(system.release, 6, 9);
	machine->kernel_passes = machine->kernel_maps &&
				 !strstr(config ?: "", "# CONFIG_FUSE_PASSTHROUGH is not set");
	if (machine->kernel_passes && !is_at_least(system.release, 6, 12))
		finding(WARNING, "kernel", "use Linux 6.12 or later, or mount with access=copy",
			"on Linux %s, copy_file_range may not see that a direct file has grown, "
			"until it is next asked for its size",
			system.release);
	else if (machine->kernel_passes)
		finding(GOOD, "kernel", NULL, "Linux %s", system.release);
	else
		finding(WARNING, "kernel", NULL, "Linux %s has no FUSE passthrough%s",
			system.release,
			machine->kernel_maps
				? ""
				: ", and cannot be relied on to map files that bypass its cache");
}

static void check_leases(struct machine *machine)
{
	machine->has_leases = dm_read_number(AT_FDCWD, "/proc/sys/fs/leases-enable", "", 1);
	if (!machine->has_leases)
		finding(WARNING, "leases", NULL,
			"off, so nothing tells when the last mapping of a direct file has gone");
}

/* The version of the one that the daemon would load, or NULL. */
static const char *libfuse_version(void)
{
	void *library = dlopen("libfuse3.so.4", RTLD_LAZY) ?: dlopen("libfuse3.so.3", RTLD_LAZY);
	const char *(*version)(void) = library ? dlsym(library, "fuse_pkgversion") : NULL;

	return version ? version() : NULL;
}

static void check_libfuse(struct machine *machine)
{
	const char *version = libfuse_version();

	machine->libfuse_is_new = BUILT_FOR_NEW_LIBFUSE;
	if (!version)
		finding(WARNING, "libfuse", "to mount here, install fuse3", "not found");
	else if (machine->libfuse_is_new)
		finding(GOOD, "libfuse", NULL, "%s", version);
	else
		finding(WARNING, "libfuse", NULL, "%s, and devmemfs was built for one before 3.14",
			version);
}

/* The kernel wants the capability in the first user namespace, which maps every id. */
static void check_privilege(struct machine *machine)
{
	DM_AUTO_FREE char *map = dm_read_text(AT_FDCWD, "/proc/self/uid_map");
	DM_AUTO_FREE char *status = dm_read_text(AT_FDCWD, "/proc/self/status");
	const char *capabilities = strstr(status ?: "", "CapEff:");
	bool is_first = !map || strstr(map, " 4294967295");

	machine->privileged =
		is_first && capabilities &&
		strtoull(capabilities + strlen("CapEff:"), NULL, 16) >> CAP_SYS_ADMIN & 1;
	if (machine->privileged)
		finding(GOOD, "privilege", NULL, "CAP_SYS_ADMIN");
	else
		finding(NOTE, "privilege", NULL, "%s",
			!is_first   ? "in a user namespace"
			: geteuid() ? "an ordinary user"
				    : "root, but without CAP_SYS_ADMIN");
}

static bool check_node(void)
{
	DM_AUTO_CLOSE int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	int cause = errno;

	if (fd >= 0)
		finding(GOOD, "/dev/fuse", NULL, "can be opened");
	else
		finding(WARNING, "/dev/fuse",
			cause == EACCES ? "mount as root, or give it mode 0666, as udev does"
					: "modprobe fuse; in a container, add --device /dev/fuse",
			"%s, so you cannot mount", strerror(cause));
	return fd >= 0;
}

/* For the caller to free; or NULL. */
static char *find_program(const char *name)
{
	DM_AUTO_FREE char *directories = formatted("%s:/usr/bin:/bin", getenv("PATH") ?: "");

	for (char *rest = directories; rest;) {
		char *path = path_join(strsep(&rest, ":"), name);

		if (!access(path, X_OK))
			return path;
		free(path);
	}
	return NULL;
}

/* What matters only to a daemon that is not root's. */
static bool check_ordinary_user(void)
{
	DM_AUTO_FREE char *program = find_program("fusermount3");
	struct stat status;
	bool works = program && !stat(program, &status) && status.st_mode & S_ISUID;
	struct rlimit files;

	if (works)
		finding(GOOD, "fusermount3", NULL, "%s", program);
	else
		finding(WARNING, "fusermount3", "install fuse3", "%s, so you cannot mount",
			program ? "not set-uid" : "not found");
	if (works && !access(DM_FUSERMOUNT_PROFILE, F_OK))
		finding(NOTE, "AppArmor", "mount below your home, /mnt or /tmp, or as root",
			"fusermount3 may mount only where " DM_FUSERMOUNT_PROFILE " says");
	if (!getrlimit(RLIMIT_NOFILE, &files) && files.rlim_max < FEW_DESCRIPTORS)
		finding(WARNING, "open files", "raise ulimit -Hn, or mount as root",
			"a ram device of yours is full at %ju files",
			(uintmax_t)files.rlim_max / 4 * 3);
	if (dm_read_number(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", "", 0))
		finding(NOTE, "ptrace", "mount as root, or have clients call prctl(PR_SET_PTRACER)",
			"Yama keeps your daemon from taking descriptors: no register, and no "
			"attaching from another network namespace");
	return works;
}

static void check_huge_pages(const struct machine *machine)
{
	DM_AUTO_FREE char *setting =
		dm_read_text(AT_FDCWD, "/sys/kernel/mm/transparent_hugepage/shmem_enabled");

	if (!setting)
		finding(NOTE, "huge pages", NULL, "this kernel shows no transparent huge pages");
	else if (dm_huge_page_size() > DM_LARGEST_HUGE_PAGE)
		finding(NOTE, "huge pages", NULL, "%s, which is too large for ram",
			DM_HUMAN(dm_huge_page_size()));
	else if (strstr(setting, "[deny]"))
		finding(WARNING, "huge pages",
			"write never to /sys/kernel/mm/transparent_hugepage/shmem_enabled, which "
			"leaves the choice to each tmpfs",
			"denied to all shared memory");
	else
		finding(machine->privileged ? GOOD : NOTE, "huge pages", NULL, "%s, %s",
			DM_HUMAN(dm_huge_page_size()),
			machine->privileged ? "available to ram" : "only for root's mounts");
}

/* Why `auto` leaves out a GPU that is otherwise fine. */
static void check_gpu_sharing(const struct dm_libcuda *cuda, CUdevice gpu, const char *uuid)
{
	int mode = dm_libcuda_attribute(cuda, gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);

	if (mode == CU_COMPUTEMODE_PROHIBITED)
		finding(WARNING, "cuda", "nvidia-smi -c DEFAULT",
			"%s is in prohibited compute mode", uuid);
	else if (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
		 !dm_libcuda_attribute(cuda, gpu, CU_DEVICE_ATTRIBUTE_MPS_ENABLED))
		finding(WARNING, "cuda", "run MPS, or nvidia-smi -c DEFAULT",
			"%s is in exclusive-process mode: beside a mount, any other program gets "
			"CUDA error 46",
			uuid);
	else if (dm_libcuda_attribute(cuda, gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED))
		finding(NOTE, "cuda", "name it to mount it",
			"%s is integrated: its memory is the host's RAM", uuid);
}

static void check_cuda(void)
{
	const char *why;
	const struct dm_libcuda *cuda = dm_libcuda_load(&why);
	int count = 0;

	if (!cuda && after(why, "no NVIDIA driver"))
		finding(NOTE, "cuda", NULL, "no NVIDIA driver is installed");
	else if (!cuda)
		finding(WARNING, "cuda", "see what nvidia-smi says", "%s", why);
	else if (cuda->cuDeviceGetCount(&count) || !count)
		finding(NOTE, "cuda", "see nvidia-smi and CUDA_VISIBLE_DEVICES",
			"no GPU is visible");
	for (int i = 0; i < count; i++) {
		char uuid[DM_CUDA_UUID_SIZE];
		char name[128];
		CUdevice gpu;
		size_t size;
		CUresult result = cuda->cuDeviceGet(&gpu, i)
					  ?: cuda->cuDeviceGetName(name, sizeof(name), gpu)
					  ?: cuda->cuDeviceTotalMem(&size, gpu)
					  ?: dm_libcuda_uuid(cuda, gpu, uuid);

		if (result) {
			finding(WARNING, "cuda", NULL, "GPU %d: %s", i,
				dm_libcuda_describe(cuda, result));
			continue;
		}
		finding(GOOD, "cuda", NULL, "%s, %s, %s", name, DM_HUMAN(size), uuid);
		check_gpu_sharing(cuda, gpu, uuid);
	}
}

/* Returns how many devices it has. */
static unsigned check_platform(const struct dm_libopencl *cl, cl_platform_id platform)
{
	cl_device_id devices[MOST_OPENCL];
	uint32_t count = 0;

	if (cl->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_OPENCL, devices, &count))
		return 0;
	for (uint32_t i = 0; i < dm_min(count, MOST_OPENCL); i++) {
		char name[256] = "";
		uint64_t size = 0;
		uint64_t type = 0;

		cl->clGetDeviceInfo(devices[i], CL_DEVICE_NAME, sizeof(name) - 1, name, NULL);
		cl->clGetDeviceInfo(devices[i], CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(size), &size,
				    NULL);
		cl->clGetDeviceInfo(devices[i], CL_DEVICE_TYPE, sizeof(type), &type, NULL);
		finding(type & CL_DEVICE_TYPE_GPU ? GOOD : NOTE, "opencl", NULL, "%s, %s%s", name,
			DM_HUMAN(size), type & CL_DEVICE_TYPE_GPU ? "" : ", not a GPU");
	}
	return count;
}

static void check_opencl(void)
{
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);
	cl_platform_id platforms[MOST_OPENCL];
	uint32_t count = 0;
	unsigned found = 0;

	if (cl && !cl->clGetPlatformIDs(MOST_OPENCL, platforms, &count))
		for (uint32_t i = 0; i < dm_min(count, MOST_OPENCL); i++)
			found += check_platform(cl, platforms[i]);
	if (!found)
		finding(NOTE, "opencl", NULL, "%s", cl ? "no device" : "not installed");
}

static void check_helpers(void)
{
	bool mounts = !access("/sbin/mount.devmemfs", X_OK);
	bool unmounts = !access("/sbin/umount.fuse.devmemfs", X_OK);

	if (mounts && unmounts)
		finding(GOOD, "helpers", NULL, "mount and umount have theirs in /sbin");
	else
		finding(WARNING, "helpers", "install the package, or make install HELPERDIR=/sbin",
			"not in /sbin, so %s%s%s", mounts ? "" : "fstab lines fail",
			mounts || unmounts ? "" : ", and ",
			unmounts ? "" : "umount does not wait for data to be saved");
}

const char *access_advice(const struct machine *machine)
{
	if (!machine->libfuse_is_new)
		return "build devmemfs with libfuse 3.14 or later";
	if (!machine->kernel_maps)
		return "Linux 6.9 gives copy, and direct on root's mounts of ram";
	if (!machine->kernel_passes)
		return "Linux 6.9 with CONFIG_FUSE_PASSTHROUGH gives direct on root's mounts of "
		       "ram";
	if (!machine->privileged)
		return "mount as root, for direct access and huge pages";
	return machine->has_leases ? NULL : "sysctl fs.leases-enable=1 gives direct to new mounts";
}

void check_machine(struct machine *machine)
{
	bool maps;

	begin_section("This machine");
	check_kernel(machine);
	check_leases(machine);
	check_libfuse(machine);
	check_privilege(machine);
	machine->can_mount = check_node();
	if (geteuid())
		machine->can_mount &= check_ordinary_user();
	check_huge_pages(machine);
	check_cuda();
	check_opencl();
	check_helpers();
	maps = machine->kernel_maps && machine->libfuse_is_new;
	finding(access_advice(machine) ? WARNING : GOOD, "access", access_advice(machine),
		"%s gets %s on ram, and %s on other memory",
		machine->can_mount ? "a new mount" : "once you can mount, one",
		!access_advice(machine) ? "direct"
		: maps                  ? "copy"
					: "cached",
		maps ? "copy" : "cached");
}
