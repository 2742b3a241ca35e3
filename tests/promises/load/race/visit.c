/* One client's I/O on one open file. Mappings are synchronised only as the manual demands. */
#include "race.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define MOST_STEPS 12

struct visit {
	struct file *file;
	int fd;
	char *actual;
	char *map;
	struct devmemfs_attachment *attachment;
	bool unpushed; /* written through the mapping since the last push */
	bool stale;    /* changed in another way since the host's copy was last renewed */
};

static void note(const struct visit *visit, const char *what, struct dm_range range)
{
	doing("file %u (%" PRIu64 " bytes): %s %" PRIu64 "+%" PRIu64, visit->file->number,
	      visit->file->size, what, range.offset, range.length);
}

static struct dm_range whole(const struct visit *visit)
{
	return dm_span(0, visit->file->size);
}

/* Some of this client's bytes below `limit`, and often a whole stripe or file. */
static struct dm_range own_range(const struct visit *visit, uint64_t limit)
{
	struct dm_range room = dm_span(0, limit);
	uint64_t skipped;

	if (is_shared(visit->file)) {
		uint64_t stripe =
			below(limit / STRIPE / SHARERS) * SHARERS + self->number % SHARERS;

		room = (struct dm_range){ stripe * STRIPE, STRIPE };
	}
	if (!room.length || !below(3))
		return room;
	skipped = below(room.length);
	return (struct dm_range){ room.offset + skipped, 1 + below(room.length - skipped) };
}

static void compare(const struct visit *visit, const char *data, struct dm_range range)
{
	const char *expected = visit->file->expected + range.offset;
	uint64_t first = 0, last = range.length - 1;

	if (!memcmp(data, expected, range.length))
		return;
	while (data[first] == expected[first])
		first++;
	while (data[last] == expected[last])
		last--;
	die("wrong from byte %" PRIu64 " (0x%02hhx, not 0x%02hhx) to %" PRIu64,
	    range.offset + first, data[first], expected[first], range.offset + last);
}

static void check_read(const struct visit *visit, int fd, struct dm_range range)
{
	uint64_t length = MUST(pread(fd, visit->actual, range.length, range.offset));

	if (length != range.length)
		die("read only %" PRIu64 " bytes", length);
	compare(visit, visit->actual, range);
}

static const char *new_data(const struct visit *visit, struct dm_range range)
{
	scribble(visit->file->expected + range.offset, range.length);
	return visit->file->expected + range.offset;
}

static void command(const struct visit *visit, const char *text)
{
	struct devmemfs_error error;

	note(visit, text, whole(visit));
	if (devmemfs_command(visit->fd, text, &error))
		die("%s", error.text);
}

/* Synchronising */

static void push(struct visit *visit)
{
	if (!visit->unpushed || race->coherent)
		return;
	if (below(2)) {
		note(visit, "msync", whole(visit));
		MUST(msync(visit->map, visit->file->max_size, MS_SYNC));
	} else {
		command(visit, below(2) ? "commit" : "invalidate");
	}
	visit->unpushed = false;
}

static void renew(struct visit *visit)
{
	if (visit->stale && !race->coherent)
		command(visit, "invalidate");
	visit->stale = false;
}

static void will_change(struct visit *visit)
{
	push(visit);
	visit->stale = true;
}

static void will_use_mapping(struct visit *visit)
{
	if (!visit->map) {
		note(visit, "mmap", whole(visit));
		visit->map = mmap(NULL, visit->file->max_size, PROT_READ | PROT_WRITE, MAP_SHARED,
				  visit->fd, 0);
		must(visit->map == MAP_FAILED ? -1 : 0, "mmap");
	}
	renew(visit);
}

static bool will_use_attachment(struct visit *visit)
{
	struct devmemfs_error error;
	int result;

	if (visit->attachment) {
		push(visit);
		return true;
	}
	note(visit, "attach", whole(visit));
	result = devmemfs_attach(visit->fd, DEVMEMFS_WRITABLE, &visit->attachment, &error);
	if (result == -ENOSPC) {
		race->refusals++;
		return false;
	}
	if (result)
		die("%s", error.text);
	race->attachments++;
	visit->unpushed = false;
	return true;
}

static void detach(struct visit *visit)
{
	if (!visit->attachment)
		return;
	note(visit, "detach", whole(visit));
	devmemfs_detach(DM_TAKE(visit->attachment));
}

/* Reading and writing in place, which a full device may never refuse. */

static void do_read(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	push(visit);
	note(visit, "read", range);
	check_read(visit, visit->fd, range);
}

static void do_write(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	will_change(visit);
	note(visit, "write", range);
	if (MUST(pwrite(visit->fd, new_data(visit, range), range.length, range.offset)) !=
	    (long)range.length)
		die("a short write");
}

static void do_map_read(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	will_use_mapping(visit);
	note(visit, "read the mapping", range);
	compare(visit, visit->map + range.offset, range);
}

static void do_map_write(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	will_use_mapping(visit);
	note(visit, "write the mapping", range);
	memcpy(visit->map + range.offset, new_data(visit, range), range.length);
	visit->unpushed = true;
}

static void do_attached_io(struct visit *visit)
{
	struct dm_range range;

	if (!will_use_attachment(visit))
		return;
	range = own_range(visit, devmemfs_attachment_size(visit->attachment));
	if (!range.length)
		return;
	note(visit, "read the attachment", range);
	attachment_read(visit->attachment, range, visit->actual);
	compare(visit, visit->actual, range);
	if (below(2))
		return;
	will_change(visit);
	note(visit, "write the attachment", range);
	attachment_write(visit->attachment, range, new_data(visit, range));
	if (race->cached)
		renew(visit);
}

static void do_fsync(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	note(visit, "fsync", whole(visit));
	MUST(fsync(visit->fd));
	visit->unpushed = false;
	if (!has_store())
		return;

	DM_AUTO_CLOSE int stored = open_stored(visit->file);

	note(visit, "read the store", range);
	check_read(visit, stored, range);
}

/* Reshaping. Without a store, no hole is left: there may be no memory to fill it later. */

static bool refused(long result, const char *what)
{
	if (result < 0 && errno == ENOSPC) {
		race->refusals++;
		return true;
	}
	must(result, what);
	return false;
}

static void shrink(struct visit *visit, uint64_t size)
{
	detach(visit);
	note(visit, "truncate", dm_span(size, size));
	MUST(ftruncate(visit->fd, size));
	visit->file->size = size;
}

static void do_resize(struct visit *visit)
{
	struct file *file = visit->file;
	uint64_t size = below(file->max_size + 1);
	struct dm_range added = dm_span(file->size, size);
	long length = (long)added.length;

	if (is_shared(file))
		return;
	will_change(visit);
	if (!added.length) {
		shrink(visit, size);
		return;
	}
	if (below(2)) {
		note(visit, "append", added);
		length = pwrite(visit->fd, new_data(visit, added), added.length, added.offset);
	} else {
		note(visit, "extend", added);
		memset(file->expected + added.offset, 0, added.length);
		if (has_store() ? ftruncate(visit->fd, size)
				: fallocate(visit->fd, 0, added.offset, added.length))
			length = -1;
	}
	if (refused(length, "growing"))
		shrink(visit, file->size);
	else
		file->size += length;
}

static void do_punch(struct visit *visit)
{
	struct dm_range range = own_range(visit, visit->file->size);

	if (!has_store() || !range.length)
		return;
	will_change(visit);
	note(visit, "punch", range);
	MUST(fallocate(visit->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.offset,
		       range.length));
	memset(visit->file->expected + range.offset, 0, range.length);
}

static void check_size(const struct visit *visit)
{
	struct stat status;

	MUST(fstat(visit->fd, &status));
	if ((uint64_t)status.st_size != visit->file->size)
		die("it has %jd bytes, not %" PRIu64, (intmax_t)status.st_size, visit->file->size);
}

void visit(struct file *file)
{
	static void (*const steps[])(struct visit *) = {
		do_read,        do_read,     do_read,     do_write,     do_write,
		do_write,       do_map_read, do_map_read, do_map_write, do_map_write,
		do_attached_io, do_fsync,    do_resize,   do_punch,     detach,
	};
	DM_AUTO_FREE char *actual = malloc(file->max_size);
	struct visit visit = { .file = file, .actual = actual };

	if (!actual)
		die("out of memory");
	note(&visit, "open", whole(&visit));
	visit.fd = open_file(file, O_RDWR);
	for (uint64_t left = 1 + below(MOST_STEPS); left; left--) {
		steps[below(DM_COUNT(steps))](&visit);
		check_size(&visit);
	}
	detach(&visit);
	note(&visit, "close", whole(&visit));
	if (visit.map)
		MUST(munmap(visit.map, file->max_size));
	MUST(close(visit.fd));
}

void replace(struct file *file)
{
	DM_AUTO_CLOSE int fd = -1;
	uint64_t size = 1 + below(file->max_size);
	DM_AUTO_FREE char *data = malloc(size);
	char draft[32];

	if (!data)
		die("out of memory");
	doing("file %u: replace with %" PRIu64 " bytes", file->number, size);
	sprintf(draft, "buffers/draft-%u", file->number);
	scribble(data, size);
	fd = MUST(openat(race->device, draft, O_WRONLY | O_CREAT | O_EXCL, 0644));

	long length = write(fd, data, size);

	if (refused(length, "write")) {
		MUST(unlinkat(race->device, draft, 0));
		return;
	}
	MUST(renameat(race->device, draft, race->device, path_of(file, 0).text));
	memcpy(file->expected, data, length);
	file->size = length;
}
