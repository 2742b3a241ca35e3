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

struct dm_range dm_first_data(int fd, struct dm_range range)
{
	off_t data = lseek(fd, (off_t)range.offset, SEEK_DATA);
	off_t hole = data < 0 ? data : lseek(fd, data, SEEK_HOLE);

	if (data < 0)
		return errno == ENXIO ? dm_span(0, 0) : range;
	return dm_overlap(range,
			  dm_span((uint64_t)data, hole > data ? (uint64_t)hole : DM_SIZE_MAX));
}

char *dm_read_text(int directory, const char *path)
{
	DM_AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
	FILE *file = fdopen(fd, "r");
	char *text = NULL;

	if (!file)
		return NULL;
	fd = -1;
	if (getdelim(&text, &(size_t){ 0 }, '\0', file) < 0)
		free(DM_TAKE(text));
	fclose(file);
	return text;
}

uint64_t dm_read_number(int directory, const char *path, const char *label, uint64_t otherwise)
{
	DM_AUTO_FREE char *text = dm_read_text(directory, path);
	char *found = strstr(text ?: "", label), *end;
	uint64_t number = found ? strtoull(found + strlen(label), &end, 0) : 0;

	return found && end > found + strlen(label) ? number : otherwise;
}

int dm_write_number(const char *path, uint64_t number)
{
	DM_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 || dprintf(fd, "%ju", (uintmax_t)number) < 0 ? -errno : 0;
}
