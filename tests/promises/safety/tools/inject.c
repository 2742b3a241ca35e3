/* Preloaded into the daemon, this fails its calls to the store or to `ram`'s memory, or its
 * allocations, or leaves out its syncs. It follows the `struct plan` in the file $INJECT_PLAN,
 * which Injector in rig.py changes while the daemon runs. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum kind {
	NOTHING,
	STORE,
	ALLOCATION,
	STORE_WRITE,
	NO_FILE_SYNC,
	NO_DIRECTORY_SYNC,
	DEVICE
};

static struct plan {
	atomic_int kind;
	atomic_int calls; /* of that kind, so far */
	int first, last;  /* the calls to fail, counting from 1 */
	int error;        /* what a store call fails with */
	char prefix[PATH_MAX];
	char failed_call[32], failed_path[PATH_MAX]; /* of call `first` */
} * plan;

/* Libraries are then spared: the runtime would die, and a request that libfuse drops leaks. */
static bool is_sanitized;

/* Older C libraries allocate inside dlsym(), and cope with a refusal. */
static void *find(const char *name)
{
	static _Thread_local __attribute__((tls_model("initial-exec"))) volatile bool busy;
	void *found;

	if (busy)
		return NULL;
	busy = true;
	found = dlsym(RTLD_NEXT, name);
	busy = false;
	return found;
}

#define REAL(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic real;                                                         \
		if (!real)                                                                         \
			real = find(#name);                                                        \
		(__typeof__(&(name)))real;                                                         \
	})

__attribute__((constructor)) static void read_plan(void)
{
	const char *path = getenv("INJECT_PLAN");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *mapped = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapped == MAP_FAILED)
		abort();
	is_sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path");
	plan = mapped;
	close(fd);
	/* The programs that the daemon runs are not under test. */
	unsetenv("LD_PRELOAD");
}

static bool is_planned(enum kind kind)
{
	return plan && plan->kind == (int)kind;
}

static bool is_due(const char *call, const char *path, int error)
{
	int number = ++plan->calls;

	if (number < plan->first || number > plan->last)
		return false;
	if (number == plan->first) {
		stpcpy(plan->failed_call, call);
		stpcpy(plan->failed_path, path);
	}
	errno = error;
	return true;
}

/* In place of a path, this records the caller, in a form that addr2line takes. */
static bool allocation_fails(const char *call, const char *caller)
{
	char place[PATH_MAX] = "";
	Dl_info found;

	if (!is_planned(ALLOCATION))
		return false;
	if (dladdr(caller, &found))
		snprintf(place, sizeof(place), "%s %#tx", found.dli_fname,
			 caller - (const char *)found.dli_fbase);
	if (is_sanitized && strstr(place, ".so."))
		return false;
	return is_due(call, place, ENOMEM);
}

/* The files of `ram` are memfds, or have numbers for names on a tmpfs that is mounted nowhere. */
static bool is_device_call(const char *call, const char *path)
{
	bool can_fail = strstr("openat64 open64 pread64 pwrite64 ftruncate64 fallocate64", call);

	return can_fail && (!strncmp(path, "/memfd:devmemfs", strlen("/memfd:devmemfs")) ||
			    (*path == '/' && !path[1 + strspn(path + 1, "0123456789")]));
}

/* `path` is what the plan is about, or is a link in /proc to that. */
static bool path_fails(const char *call, const char *path)
{
	char target[PATH_MAX] = "";
	int error = errno;

	if (!is_planned(STORE) && !is_planned(DEVICE) &&
	    !(is_planned(STORE_WRITE) && !strcmp(call, "pwrite64")))
		return false;
	if (readlink(path, target, sizeof(target) - 1) > 0)
		path = target;
	errno = error;
	if (is_planned(DEVICE))
		return is_device_call(call, path) && is_due(call, path, plan->error);
	return !strncmp(path, plan->prefix, strlen(plan->prefix)) &&
	       is_due(call, path, plan->error);
}

static bool fd_fails(const char *call, int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return path_fails(call, path);
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define WRAP(type, name, fails, failure, parameters, ...)                                          \
	type name parameters                                                                       \
	{                                                                                          \
		__typeof__(&name) next = REAL(name);                                               \
                                                                                                   \
		return !next || fails ? failure : next(__VA_ARGS__);                               \
	}
#define BY_FD(type, name, ...) WRAP(type, name, fd_fails(#name, fd), -1, __VA_ARGS__)
#define BY_PATH(type, name, ...) WRAP(type, name, path_fails(#name, path), -1, __VA_ARGS__)
#define ALLOCATOR(type, name, ...)                                                                 \
	WRAP(type, name, allocation_fails(#name, __builtin_return_address(0)), __VA_ARGS__)

/* clang-format off */
ALLOCATOR(void *, malloc, NULL, (size_t size), size)
ALLOCATOR(void *, calloc, NULL, (size_t count, size_t size), count, size)
ALLOCATOR(void *, realloc, NULL, (void *old, size_t size), old, size)
ALLOCATOR(void *, aligned_alloc, NULL, (size_t align, size_t size), align, size)
ALLOCATOR(void *, mmap64, MAP_FAILED, (void *at, size_t size, int mode, int flags, int fd,
	  off64_t offset), at, size, mode, flags, fd, offset)
ALLOCATOR(int, memfd_create, -1, (const char *name, unsigned flags), name, flags)
ALLOCATOR(int, pthread_create, EAGAIN, (pthread_t *id, const pthread_attr_t *how,
	  void *(*run)(void *), void *context), id, how, run, context)

BY_FD(ssize_t, pread64, (int fd, void *data, size_t size, off64_t at), fd, data, size, at)
BY_FD(ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), fd, data, size, at)
BY_FD(off64_t, lseek64, (int fd, off64_t at, int whence), fd, at, whence)
BY_FD(int, ftruncate64, (int fd, off64_t size), fd, size)
BY_FD(int, fallocate64, (int fd, int mode, off64_t at, off64_t size), fd, mode, at, size)
BY_FD(int, sync_file_range, (int fd, off64_t at, off64_t size, unsigned how), fd, at, size, how)
BY_FD(int, syncfs, (int fd), fd)
BY_FD(int, flock, (int fd, int how), fd, how)
BY_FD(int, fstat64, (int fd, struct stat64 *status), fd, status)
BY_FD(int, fstatvfs64, (int fd, struct statvfs64 *status), fd, status)
BY_FD(int, futimens, (int fd, const struct timespec times[2]), fd, times)
BY_FD(int, fstatat64, (int fd, const char *name, struct stat64 *status, int flags),
      fd, name, status, flags)
BY_FD(int, utimensat, (int fd, const char *name, const struct timespec times[2], int flags),
      fd, name, times, flags)
BY_FD(int, fchownat, (int fd, const char *name, uid_t uid, gid_t gid, int flags),
      fd, name, uid, gid, flags)
BY_FD(int, mkdirat, (int fd, const char *name, mode_t mode), fd, name, mode)
BY_FD(int, mknodat, (int fd, const char *name, mode_t mode, dev_t device), fd, name, mode, device)
BY_FD(int, unlinkat, (int fd, const char *name, int flags), fd, name, flags)
BY_FD(int, symlinkat, (const char *target, int fd, const char *name), target, fd, name)
BY_FD(ssize_t, readlinkat, (int fd, const char *name, char *text, size_t size),
      fd, name, text, size)
BY_FD(int, linkat, (int from, const char *old, int fd, const char *name, int flags),
      from, old, fd, name, flags)
BY_FD(int, renameat2, (int from, const char *old, int fd, const char *name, unsigned flags),
      from, old, fd, name, flags)

BY_PATH(int, chmod, (const char *path, mode_t mode), path, mode)
BY_PATH(int, removexattr, (const char *path, const char *name), path, name)
BY_PATH(ssize_t, listxattr, (const char *path, char *names, size_t size), path, names, size)
BY_PATH(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
	path, name, value, size)
BY_PATH(int, setxattr, (const char *path, const char *name, const void *value, size_t size,
	int flags), path, name, value, size, flags)

WRAP(DIR *, opendir, path_fails("opendir", path), NULL, (const char *path), path)
WRAP(struct dirent64 *, readdir64, fd_fails("readdir64", dirfd(stream)), NULL, (DIR *stream),
     stream)
/* clang-format on */

#define MODE_AFTER(flags)                                                                          \
	({                                                                                         \
		va_list rest;                                                                      \
		va_start(rest, flags);                                                             \
		mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, mode_t) : 0;            \
		va_end(rest);                                                                      \
		mode;                                                                              \
	})

int open64(const char *path, int flags, ...)
{
	return path_fails("open64", path) ? -1 : REAL(open64)(path, flags, MODE_AFTER(flags));
}

int openat64(int fd, const char *name, int flags, ...)
{
	return fd_fails("openat64", fd) ? -1 : REAL(openat64)(fd, name, flags, MODE_AFTER(flags));
}

long syscall(long number, ...)
{
	long words[6];
	va_list rest;

	va_start(rest, number);
	for (int i = 0; i < 6; i++)
		words[i] = va_arg(rest, long);
	va_end(rest);
	if (number == SYS_openat2 && fd_fails("openat2", (int)words[0]))
		return -1;
	return REAL(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

int fsync(int fd)
{
	struct stat status;

	if (!fstat(fd, &status) &&
	    is_planned(S_ISDIR(status.st_mode) ? NO_DIRECTORY_SYNC : NO_FILE_SYNC))
		return 0;
	return fd_fails("fsync", fd) ? -1 : REAL(fsync)(fd);
}
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
