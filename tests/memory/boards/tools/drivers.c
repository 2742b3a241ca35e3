/* A preloaded stand-in for the drivers of a PCI card, with the rules of their sources: Xilinx's
 * XDMA and QDMA, SLASH, Linux's UIO, and Linux 6.1's sysfs files for BARs. It says nothing about
 * speed, or about what a real design does. The card is the directory $BOARD:
 *
 *	memory		what DMA, the BAR and the UIO maps reach. Map N starts at N times 16 MiB
 *	dev/NAME	a character device; its name chooses the driver
 *	class/NAME/	that device's directory in sysfs
 *	pci/resource2	the BAR, as is resource2_wc
 *	log		gets a line for each transfer, refusal and change of a queue pair
 *	dead, fixed, lockdown, busy
 *			if they exist: transfers time out; XDMA's address does not increment; the
 *			kernel is in lockdown; a queue pair cannot be started
 */
#include <dm/base.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define MAJOR 4000
#define XDMA_ALIGNMENT 64
#define SLASH_APERTURE 4096
#define SLASH_QUEUE 7
#define MAP_STRIDE (16 * DM_MIB)

struct text {
	char text[PATH_MAX];
};

static struct text minors[16]; /* the names of the devices that have been seen */
static unsigned minor_count;
static struct dm_range io_windows[16];
static atomic_uint io_window_count;
static struct {
	bool exists, is_started, streams;
	uint32_t directions;
} pair;

static struct text DM_PRINTF(1, 2) in_board(const char *format, ...)
{
	struct text path;
	size_t length = (size_t)snprintf(path.text, PATH_MAX, "%s/", getenv("BOARD"));
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path.text + length, PATH_MAX - length, format, arguments);
	va_end(arguments);
	return path;
}

static bool is_set(const char *fault)
{
	return !access(in_board("%s", fault).text, F_OK);
}

static void DM_PRINTF(1, 2) record(const char *format, ...)
{
	DM_AUTO_CLOSE int fd = open(in_board("log").text, O_WRONLY | O_APPEND | O_CREAT, 0644);
	va_list arguments;

	va_start(arguments, format);
	vdprintf(fd, format, arguments);
	va_end(arguments);
}

static int refuse(int code, const char *why)
{
	record("refused %s\n", why);
	errno = code;
	return -1;
}

/* The name of the file of `fd` if it is in that directory of the board; or else empty. */
static struct text name_in(const char *directory, int fd)
{
	struct text prefix = in_board("%s/", directory), path = { "" }, name = { "" };
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path.text, PATH_MAX - 1) > 0 &&
	    !strncmp(path.text, prefix.text, strlen(prefix.text)))
		snprintf(name.text, PATH_MAX, "%s", path.text + strlen(prefix.text));
	return name;
}

static bool starts(const struct text *name, const char *start)
{
	return !strncmp(name->text, start, strlen(start));
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* What the files are. */

int fstat64(int fd, struct stat64 *status)
{
	struct text name = name_in("dev", fd);
	int result = NEXT(fstat64)(fd, status);

	if (!result && *name.text) {
		minors[minor_count % DM_COUNT(minors)] = name;
		status->st_mode = S_IFCHR | 0600;
		status->st_rdev = makedev(MAJOR, minor_count++ % DM_COUNT(minors));
	}
	return result;
}

int fstatfs64(int fd, struct statfs64 *status)
{
	int result = NEXT(fstatfs64)(fd, status);

	if (!result && *name_in("pci", fd).text)
		status->f_type = SYSFS_MAGIC;
	return result;
}

int open64(const char *path, int flags, ...)
{
	static const char prefix[] = "/sys/dev/char/4000:";
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = va_arg(arguments, mode_t);
	va_end(arguments);
	if (strncmp(path, prefix, strlen(prefix)) != 0)
		return NEXT(open64)(path, flags, mode);
	return NEXT(open64)(
		in_board("class/%s", minors[strtoul(path + strlen(prefix), NULL, 10)].text).text,
		flags);
}

/* DMA. */

static int check_transfer(const struct text *name, void *data, size_t size, off_t at, bool writes)
{
	size_t into_page = (uintptr_t)data % PAGE;

	if (starts(name, "uio") || starts(name, "slash_qdma_ctl"))
		return refuse(EINVAL, "a transfer on a node that has none");
	if (starts(name, "xdma") && !strstr(name->text, writes ? "_h2c_" : "_c2h_"))
		return refuse(EINVAL, "the wrong direction");
	if (starts(name, "xdma") && ((uintptr_t)data - (uintptr_t)at) % XDMA_ALIGNMENT)
		return refuse(EINVAL, "misaligned");
	if (starts(name, "qpair") && !(pair.directions & (writes ? 1 : 2)))
		return refuse(ENODEV, "a direction that the pair lacks");
	if (starts(name, "qpair") && (!pair.is_started || pair.streams))
		return refuse(EINVAL, "no started memory-mapped pair");
	/* All three pin the pages for writing, in both directions. */
	if (!size || madvise((char *)data - into_page, into_page + size, MADV_POPULATE_WRITE))
		return refuse(size ? EFAULT : EINVAL, "pages that cannot be pinned");
	return is_set("dead") ? refuse(EIO, "by a dead card") : 0;
}

static ssize_t transfer(const struct text *name, char *data, size_t size, off_t at, bool writes)
{
	DM_AUTO_CLOSE int fd = open(in_board("memory").text, O_RDWR);
	/* SLASH's queues are keyholes: the address wraps around, and nobody is told. */
	size_t step = starts(name, "qpair") ? SLASH_APERTURE : size;

	if (check_transfer(name, data, size, at, writes))
		return -1;
	record("%s 0x%jx %zu\n", writes ? "write" : "read", (uintmax_t)at, size);
	for (size_t done = 0, length; done < size; done += length) {
		length = dm_min(step, size - done);
		if ((writes ? NEXT(pwrite64)(fd, data + done, length, at)
			    : NEXT(pread64)(fd, data + done, length, at)) != (ssize_t)length)
			return refuse(EIO, "an address with no memory");
	}
	return (ssize_t)size;
}

ssize_t pread64(int fd, void *data, size_t size, off_t at)
{
	struct text name = name_in("dev", fd);

	if (*name_in("pci", fd).text)
		return refuse(EIO, "a read of a BAR");
	return *name.text ? transfer(&name, data, size, at, false)
			  : NEXT(pread64)(fd, data, size, at);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off_t at)
{
	struct text name = name_in("dev", fd);

	return *name.text ? transfer(&name, (char *)data, size, at, true)
			  : NEXT(pwrite64)(fd, data, size, at);
}

/* ioctls. Their codes and SLASH's requests are spelt out, and not shared with the daemon. */

static int xdma_ioctl(unsigned long code, int *answer)
{
	if (code != 0x80047105 && code != 0x80047106)
		return refuse(EINVAL, "an unknown ioctl");
	*answer = code == 0x80047105 ? is_set("fixed") : XDMA_ALIGNMENT;
	return 0;
}

static int add_pair(uint32_t *words)
{
	if (words[1] > 1 || !words[2] || words[2] > 7 || (words[3] | words[4] | words[5]) > 15)
		return refuse(EINVAL, "a bad pair");
	pair.exists = true;
	pair.streams = words[1];
	pair.directions = words[2];
	words[6] = SLASH_QUEUE;
	record("add\n");
	return 0;
}

static int operate_pair(uint32_t operation)
{
	static const char *const names[] = { "start", "stop", "delete" };

	if (operation > 2 || (operation < 2 && pair.is_started != operation))
		return refuse(EINVAL, "an operation out of turn");
	if (!operation && is_set("busy"))
		return refuse(EBUSY, "to start");
	pair.is_started = !operation;
	pair.exists = operation != 2;
	record("%s\n", names[operation]);
	return 0;
}

static int slash_ioctl(unsigned long code, uint32_t *words)
{
	if (code != 0xc01c7651 && code != 0xc00c7652 && code != 0xc00c7653)
		return refuse(ENOTTY, "an unknown ioctl");
	if (words[0] != _IOC_SIZE(code))
		return refuse(EINVAL, "a request of the wrong size");
	if (code == 0xc01c7651)
		return add_pair(words);
	if (!pair.exists || words[1] != SLASH_QUEUE)
		return refuse(ENOENT, "an unknown pair");
	if (code == 0xc00c7652)
		return operate_pair(words[2]);
	if (words[2] & ~O_CLOEXEC)
		return refuse(EINVAL, "unknown flags");
	return open(in_board("dev/qpair").text, O_RDWR | O_CREAT | (int)words[2], 0600);
}

int ioctl(int fd, unsigned long code, ...)
{
	struct text name = name_in("dev", fd);
	va_list arguments;
	void *argument;

	va_start(arguments, code);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (starts(&name, "xdma"))
		return xdma_ioctl(code, argument);
	if (starts(&name, "slash_qdma_ctl"))
		return slash_ioctl(code, argument);
	return *name.text ? refuse(EINVAL, "an unknown ioctl") : NEXT(ioctl)(fd, code, argument);
}

/* Mappings. */

static uint64_t map_size(const struct text *name, size_t map)
{
	DM_AUTO_CLOSE int fd =
		open(in_board("class/%s/maps/map%zu/size", name->text, map).text, O_RDONLY);
	char text[32] = "";

	return read(fd, text, sizeof(text) - 1) > 0 ? strtoull(text, NULL, 0) : 0;
}

/* Returns where in `memory` the mapping starts, or -1. */
static off_t check_mapping(const struct text *device, size_t size, off_t at)
{
	if (!*device->text)
		return is_set("lockdown") ? refuse(EPERM, "in lockdown") : at;
	if (!starts(device, "uio"))
		return refuse(ENODEV, "a mapping of a node that has none");
	if (dm_round_up(size, PAGE) > map_size(device, (size_t)at / PAGE))
		return refuse(EINVAL, "more than the map");
	return (off_t)((size_t)at / PAGE * MAP_STRIDE);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off_t at)
{
	DM_AUTO_CLOSE int memory = -1;
	struct text device, bar;

	if (fd < 0)
		return NEXT(mmap64)(address, size, protection, flags, fd, at);
	device = name_in("dev", fd);
	bar = name_in("pci", fd);
	if (!*device.text && !*bar.text)
		return NEXT(mmap64)(address, size, protection, flags, fd, at);
	at = check_mapping(&device, size, at);
	if (at < 0)
		return MAP_FAILED;
	/* Where the card does not answer, an access is a bus error. */
	memory =
		is_set("dead") ? memfd_create("nothing", 0) : open(in_board("memory").text, O_RDWR);
	address = NEXT(mmap64)(address, size, protection, flags, memory, at);
	if (!strstr(bar.text, "_wc")) {
		io_windows[io_window_count] = (struct dm_range){ (uintptr_t)address, size };
		io_window_count++;
	}
	return address;
}

/* On arm64, the C library's copies make unaligned accesses, and those fault in I/O memory. */
void *memcpy(void *to, const void *from, size_t size)
{
	for (unsigned i = 0; i < io_window_count; i++)
		if (dm_overlap(io_windows[i], (struct dm_range){ (uintptr_t)to, size }).length ||
		    dm_overlap(io_windows[i], (struct dm_range){ (uintptr_t)from, size }).length)
			raise(SIGBUS);
	return memmove(to, from, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
