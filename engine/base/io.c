#include <dm/io.h>

int dm_read_at(int fd, struct dm_range range, void *data)
{
	for (uint64_t done = 0; done < range.length;) {
		char *rest = (char *)data + done;
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, rest, range.length - done, (off_t)(range.offset + done)));

		if (count < 0)
			return -errno;
		if (!count) {
			memset(rest, 0, range.length - done);
			break;
		}
		done += (uint64_t)count;
	}
	return 0;
}

int dm_write_at(int fd, struct dm_range range, const void *data)
{
	for (uint64_t done = 0; done < range.length;) {
		const char *rest = (const char *)data + done;
		ssize_t count = TEMP_FAILURE_RETRY(
			pwrite(fd, rest, range.length - done, (off_t)(range.offset + done)));

		if (count <= 0)
			return count ? -errno : -EIO;
		done += (uint64_t)count;
	}
	return 0;
}

struct dm_fd_path dm_fd_path(int fd)
{
	struct dm_fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}
