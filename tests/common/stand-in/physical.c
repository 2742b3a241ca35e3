/* Physical memory. A shared flock(2) lasts as long as any descriptor or mapping of the open that
 * took it, which is just how long a driver keeps an allocation. */
#include "stand-in.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define MAGIC "standin"
#define GARBAGE 0xa5

bool physical_label(int fd, struct label *label)
{
	struct stat status;

	return !fstat(fd, &status) &&
	       pread(fd, label, sizeof(*label), status.st_size - (off_t)sizeof(*label)) ==
		       sizeof(*label) &&
	       !memcmp(label->magic, MAGIC, sizeof(MAGIC));
}

/* Adds up the live allocations, and removes the dead. The directory is locked. */
static uint64_t shared_use(DIR *state, CUdevice device)
{
	uint64_t used = 0;

	for (const struct dirent *entry; (entry = readdir(state));) {
		DM_AUTO_CLOSE int fd = openat(dirfd(state), entry->d_name, O_RDONLY | O_CLOEXEC);
		struct label label;

		if (!physical_label(fd, &label))
			continue;
		if (!flock(fd, LOCK_EX | LOCK_NB))
			unlinkat(dirfd(state), entry->d_name, 0);
		else if (label.device == device)
			used += label.length;
	}
	return used;
}

static DIR *lock_state(void)
{
	const char *path = getenv("STAND_IN_CUDA_STATE");
	DIR *state = path ? opendir(path) : NULL;

	if (state)
		flock(dirfd(state), LOCK_EX);
	return state;
}

static void unlock_state(DIR **state)
{
	if (*state)
		closedir(*state);
}

static uint64_t available(DIR *state, CUdevice device)
{
	return device_size() -
	       dm_min(device_size(), state ? shared_use(state, device) : own_use(device));
}

uint64_t physical_available(CUdevice device)
{
	DM_CLEANUP(unlock_state) DIR *state = lock_state();

	return available(state, device);
}

static int new_file(bool is_shared)
{
	char path[PATH_MAX];

	if (!is_shared)
		return memfd_create("stand-in-gpu", MFD_CLOEXEC);
	snprintf(path, sizeof(path), "%s/XXXXXX", getenv("STAND_IN_CUDA_STATE"));
	return mkostemp(path, O_CLOEXEC);
}

int physical_reserve(CUdevice device, uint64_t length)
{
	DM_CLEANUP(unlock_state) DIR *state = lock_state();
	struct label label = { MAGIC, length, device };
	DM_AUTO_CLOSE int fd = -1;

	if (length > available(state, device))
		return -1;
	fd = new_file(state);
	/* Other users' processes must be able to count it. */
	if (fd < 0 || fchmod(fd, 0644) || flock(fd, LOCK_SH) ||
	    pwrite(fd, &label, sizeof(label), (off_t)length) != sizeof(label))
		return -1;
	return dm_take_fd(&fd);
}

int physical_create(CUdevice device, uint64_t length)
{
	static char garbage[GRANULE / 8];
	DM_AUTO_CLOSE int fd = physical_reserve(device, length);

	memset(garbage, GARBAGE, sizeof(garbage));
	for (uint64_t done = 0; fd >= 0 && done < length; done += sizeof(garbage))
		if (pwrite(fd, garbage, dm_min(sizeof(garbage), length - done), (off_t)done) < 0)
			return -1;
	return dm_take_fd(&fd);
}

int physical_claim(CUdevice device)
{
	DM_CLEANUP(unlock_state) DIR *state = lock_state();
	DM_AUTO_CLOSE int fd = -1;
	char name[32];

	if (!state)
		return new_file(false);
	snprintf(name, sizeof(name), "exclusive-%d", device);
	fd = openat(dirfd(state), name, O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
	return flock(fd, LOCK_EX | LOCK_NB) ? -1 : dm_take_fd(&fd);
}
