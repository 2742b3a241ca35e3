/* model SEED OPERATIONS MAX_SIZE DEVICE PLAIN [STORE]
 *
 * Does the same random operations to a few files, of up to MAX_SIZE bytes, in DEVICE/buffers and
 * in the ordinary directory PLAIN, and stops at the first difference. With STORE, it also compares
 * the store after each commit. It prints each operation, and leaves the files behind, dirty, so
 * that the caller can compare PLAIN with the store after unmounting. A later run carries on from
 * them. Without a store, the device needs room for five files. With MODEL_STORE_CANNOT_RESERVE in
 * the environment, fallocate may give EOPNOTSUPP.
 *
 * Mappings stay alive across all other operations. They are synchronised only as far as the
 * manual demands, each time in another of the ways that it offers. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "random.h"

#define FILES 4

struct file {
	char name[8];
	char path[24]; /* from the device's directory */
	int fd;
	int plain;
	uint64_t size;
	char *map;
	bool unpushed; /* written through the mapping since the last push */
	bool stale;    /* changed in another way since the mapping was last renewed */
};

static struct file files[FILES];
static int device, plain_directory, store = -1;
static uint64_t seed, state, step, max_size;
static bool direct;   /* the device has access=direct */
static bool coherent; /* and every mapping is the memory itself */
static char *actual, *expected;

__attribute__((noreturn)) DM_PRINTF(1, 2) static void die(const char *format, ...)
{
	va_list arguments;

	fflush(stdout);
	fprintf(stderr, "seed %" PRIu64 ", operation %" PRIu64 ": ", seed, step);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(1);
}

static long must(long result, const char *what)
{
	if (result < 0)
		die("%s: %s", what, strerror(errno));
	return result;
}

#define MUST(call) must((long)(call), #call)

static void trace(const struct file *file, const char *what, struct dm_range range)
{
	printf("%" PRIu64 " %s (%" PRIu64 " bytes): %s", step, file->name, file->size, what);
	if (range.offset || range.length)
		printf(" %" PRIu64 "+%" PRIu64, range.offset, range.length);
	putchar('\n');
}

static void note(const struct file *file, const char *what)
{
	trace(file, what, (struct dm_range){ 0 });
}

/* Choosing */

static uint64_t below(uint64_t limit)
{
	return random_below(&state, limit);
}

/* From 0 to `limit`, and often at or next to the edge of a block or page. */
static uint64_t position(uint64_t limit)
{
	static const uint64_t units[] = { 1, 1, 4 * DM_KIB, 64 * DM_KIB, 256 * DM_KIB, 2 * DM_MIB };
	uint64_t value = below(limit + 1);

	value = dm_round_down(value, units[below(DM_COUNT(units))]);
	if (value && !below(3))
		value += below(3) - 1;
	return dm_min(value, limit);
}

/* A range below `limit`, empty only if that is 0. */
static struct dm_range range_below(uint64_t limit)
{
	static const uint64_t spans[] = { 16, 8 * DM_KIB, 200 * DM_KIB, 200 * DM_KIB, 3 * DM_MIB };
	uint64_t start = position(limit ? limit - 1 : 0);
	uint64_t end = position(start + spans[below(DM_COUNT(spans))]);

	if (end <= start)
		end = start + 1 + below(spans[below(DM_COUNT(spans) - 1)]);
	return dm_span(start, dm_min(end, limit));
}

/* Comparing */

static void compare(const struct file *file, const char *where, const char *data,
		    struct dm_range range)
{
	if (MUST(pread(file->plain, expected, range.length, range.offset)) != (long)range.length)
		die("%s: the plain file is too short", file->name);
	if (!memcmp(data, expected, range.length))
		return;

	uint64_t first = 0, last = range.length - 1;

	while (data[first] == expected[first])
		first++;
	while (data[last] == expected[last])
		last--;
	die("%s differs in %s from byte %" PRIu64 " (0x%02hhx, not 0x%02hhx) to %" PRIu64,
	    file->name, where, range.offset + first, data[first], expected[first],
	    range.offset + last);
}

static void check_size(const struct file *file, const char *where, int fd)
{
	struct stat status;

	MUST(fstat(fd, &status));
	if ((uint64_t)status.st_size != file->size)
		die("%s has %jd bytes in %s, not %" PRIu64, file->name, (intmax_t)status.st_size,
		    where, file->size);
}

static void check_read(const struct file *file, const char *where, int fd, struct dm_range range)
{
	struct dm_range present = dm_clip(range, file->size);
	uint64_t length = MUST(pread(fd, actual, range.length, range.offset));

	if (length != present.length)
		die("read %" PRIu64 " bytes of %s in %s, not %" PRIu64, length, file->name, where,
		    present.length);
	compare(file, where, actual, present);
}

static void check_store(const struct file *file, struct dm_range range)
{
	if (store < 0)
		return;

	DM_AUTO_CLOSE int fd = MUST(openat(store, file->name, O_RDONLY));

	if (range.length == file->size)
		check_size(file, "the store", fd);

	/* After a ranged commit the stored file may still end before a hole in that range. */
	memset(actual, 0, range.length);
	MUST(pread(fd, actual, range.length, range.offset));
	compare(file, "the store", actual, range);
}

static struct dm_range whole(const struct file *file)
{
	return dm_span(0, file->size);
}

/* Commands */

/* Through `ctl` or the attribute. An empty range means the whole file. Returns the errno. */
static int command(const struct file *file, const char *verb, struct dm_range range,
		   const char *flag)
{
	bool by_attribute = below(2);
	char line[160];
	int length = sprintf(line, "%s %s", verb, by_attribute ? "" : file->path);
	long result;

	if (range.length)
		length += sprintf(line + length, " offset=%" PRIu64 " length=%" PRIu64,
				  range.offset, range.length);
	length += sprintf(line + length, " %s", flag);
	note(file, line);
	if (by_attribute) {
		result = fsetxattr(file->fd, "user.devmem.ctl", line, length, 0);
	} else {
		DM_AUTO_CLOSE int ctl = MUST(openat(device, "ctl", O_WRONLY));

		result = write(ctl, line, length);
	}
	return result < 0 ? errno : 0;
}

static void allow(int error, int one, int other)
{
	if (error && error != one && error != other)
		die("the command failed: %s", strerror(error));
}

static void run(const struct file *file, const char *verb)
{
	allow(command(file, verb, (struct dm_range){ 0 }, ""), 0, 0);
}

static struct dm_range command_range(const struct file *file)
{
	return below(2) ? range_below(file->size) : (struct dm_range){ 0 };
}

/* A file that is mapped directly cannot be paged out, so it can outgrow the device. */
static bool refused(long result, const char *what)
{
	if (result < 0 && errno == ENOSPC && direct && store >= 0)
		return true;
	must(result, what);
	return false;
}

/* Synchronising */

static void push(struct file *file)
{
	if (!file->unpushed || coherent)
		return;
	switch (below(5)) {
	case 0:
		note(file, "fsync");
		MUST(fsync(file->fd));
		check_store(file, whole(file));
		break;
	case 1:
		run(file, "commit");
		check_store(file, whole(file));
		break;
	case 2:
		run(file, "invalidate");
		break;
	case 3:
		note(file, "close a duplicate");
		MUST(close(MUST(dup(file->fd))));
		break;
	default:
		note(file, "msync");
		MUST(msync(file->map, max_size, MS_SYNC));
	}
	file->unpushed = false;
}

static void renew(struct file *file)
{
	if (!file->stale || coherent)
		return;
	if (below(2)) {
		run(file, "invalidate");
	} else {
		note(file, "open again");
		MUST(close(MUST(openat(device, file->path, O_RDONLY))));
	}
	file->stale = false;
}

static void will_change(struct file *file)
{
	push(file);
	file->stale = file->map;
}

static void will_use_mapping(struct file *file)
{
	if (!file->map) {
		note(file, "mmap");
		file->map = mmap(NULL, max_size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
		must(file->map == MAP_FAILED ? -1 : 0, "mmap");
	}
	renew(file);
}

static void drop_mapping(struct file *file)
{
	if (file->map)
		MUST(munmap(file->map, max_size));
	file->map = NULL;
}

/* Operations */

static void do_read(struct file *file)
{
	struct dm_range range = below(8) ? range_below(max_size) : dm_span(0, max_size);

	push(file);
	trace(file, "read", range);
	check_read(file, "a read", file->fd, range);
}

static void write_both(struct file *file, struct dm_range range)
{
	long length;

	will_change(file);
	trace(file, "write", range);
	random_fill(&state, actual, range.length);
	length = pwrite(file->fd, actual, range.length, range.offset);
	if (refused(length, "pwrite") || !length)
		return;
	if (length != (long)range.length && !(direct && store >= 0))
		die("wrote only %ld bytes", length);
	MUST(pwrite(file->plain, actual, length, range.offset));
	file->size = dm_max(file->size, range.offset + length);
}

static void do_write(struct file *file)
{
	write_both(file, range_below(max_size));
}

static void do_append(struct file *file)
{
	uint64_t end = file->size + 1 + position(100 * DM_KIB);

	write_both(file, dm_span(file->size, dm_min(end, max_size)));
}

static void do_map_read(struct file *file)
{
	struct dm_range range = range_below(file->size);

	will_use_mapping(file);
	trace(file, "read the mapping", range);
	compare(file, "the mapping", file->map + range.offset, range);
}

static void do_map_write(struct file *file)
{
	struct dm_range range = range_below(file->size);

	will_use_mapping(file);
	trace(file, "write the mapping", range);
	random_fill(&state, actual, range.length);
	memcpy(file->map + range.offset, actual, range.length);
	MUST(pwrite(file->plain, actual, range.length, range.offset));
	file->unpushed = true;
}

static void do_truncate(struct file *file)
{
	uint64_t size = position(max_size);

	will_change(file);
	trace(file, "truncate", dm_span(size, size));
	if (refused(ftruncate(file->fd, size), "ftruncate"))
		return;
	MUST(ftruncate(file->plain, size));
	file->size = size;
}

static void zero_plain(const struct file *file, struct dm_range range)
{
	range = dm_clip(range, file->size);
	memset(expected, 0, range.length);
	MUST(pwrite(file->plain, expected, range.length, range.offset));
}

static void do_punch(struct file *file)
{
	struct dm_range range = range_below(max_size);

	will_change(file);
	trace(file, "punch", range);
	MUST(fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.offset,
		       range.length));
	zero_plain(file, range);
}

static void do_fallocate(struct file *file)
{
	struct dm_range range = range_below(max_size);
	int mode = below(2) ? FALLOC_FL_KEEP_SIZE : 0;
	int result;

	will_change(file);
	trace(file, mode ? "fallocate, keeping the size" : "fallocate", range);
	result = fallocate(file->fd, mode, range.offset, range.length);
	if (result && errno == EOPNOTSUPP && getenv("MODEL_STORE_CANNOT_RESERVE"))
		return;
	if (refused(result, "fallocate") || mode)
		return;
	file->size = dm_max(file->size, dm_end(range));
	MUST(ftruncate(file->plain, file->size));
}

static void do_copy(struct file *file)
{
	struct file *from = &files[(file - files + 1 + below(FILES - 1)) % FILES];
	struct dm_range source = range_below(from->size);
	struct dm_range target = { position(max_size - source.length), source.length };
	off_t in = source.offset, out = target.offset;
	long length;

	push(from);
	will_change(file);
	trace(from, "copy from", source);
	trace(file, "copy to", target);
	length = copy_file_range(from->fd, &in, file->fd, &out, source.length, 0);
	if (refused(length, "copy_file_range") || !source.length)
		return;
	if (!length)
		die("copied nothing");
	MUST(pread(from->plain, expected, length, source.offset));
	MUST(pwrite(file->plain, expected, length, target.offset));
	file->size = dm_max(file->size, target.offset + length);
}

/* What SEEK_DATA skips must be zeros. */
static void do_seek(struct file *file)
{
	uint64_t start = position(file->size);
	off_t data;

	push(file);
	trace(file, "seek data", dm_span(start, start));
	data = lseek(file->fd, start, SEEK_DATA);
	if (data < 0 && errno == ENXIO)
		data = file->size;
	must(data, "lseek");

	struct dm_range hole = dm_span(start, data);

	memset(actual, 0, hole.length);
	compare(file, "a hole", actual, hole);
}

static void open_both(struct file *file, int flags)
{
	file->fd = MUST(openat(device, file->path, O_RDWR | O_CREAT | flags, 0644));
	file->plain = MUST(openat(plain_directory, file->name, O_RDWR | O_CREAT | flags, 0644));
	file->size = MUST(lseek(file->plain, 0, SEEK_END));
	file->unpushed = file->stale = false;
}

static void close_both(struct file *file)
{
	drop_mapping(file);
	MUST(close(file->fd));
	MUST(close(file->plain));
}

/* A file that is pinned whole just before is mapped directly, where that can be had. */
static void do_reopen(struct file *file)
{
	int flags = below(8) ? 0 : O_TRUNC;

	if (!below(3))
		allow(command(file, "pin", (struct dm_range){ 0 }, ""), EDQUOT, ENOSPC);
	note(file, flags ? "reopen with O_TRUNC" : "reopen");
	close_both(file);
	open_both(file, flags);
}

static void do_recreate(struct file *file)
{
	note(file, "remove and create");
	MUST(unlinkat(device, file->path, 0));
	close_both(file);
	open_both(file, O_TRUNC);
}

static void do_rename(struct file *file)
{
	push(file);
	note(file, "rename and back");
	MUST(renameat(device, file->path, device, "buffers/moved"));
	MUST(renameat(device, "buffers/moved", device, file->path));
	check_store(file, whole(file));
}

static void do_commit(struct file *file)
{
	struct dm_range range = command_range(file);
	bool async = !below(4);

	allow(command(file, "commit", range, async ? "async" : ""), 0, 0);
	if (async)
		run(file, "wait");
	check_store(file, range.length ? range : whole(file));
}

static void do_load(struct file *file)
{
	bool pin = !below(3), async = !below(4);
	int error =
		command(file, pin ? "pin" : "prefetch", command_range(file), async ? "async" : "");

	allow(error, store < 0 || async ? 0 : ENOSPC, store < 0 || async || !pin ? 0 : EDQUOT);
	if (!async)
		return;

	/* A failure would fail every later `wait`, until the same verb succeeds or the name goes.
	 */
	error = command(file, "wait", (struct dm_range){ 0 }, "");
	allow(error, store < 0 ? 0 : ENOSPC, store < 0 || !pin ? 0 : EDQUOT);
	if (error)
		do_recreate(file);
}

static void do_unpin(struct file *file)
{
	allow(command(file, "unpin", command_range(file), ""), 0, 0);
}

static void do_evict(struct file *file)
{
	struct dm_range range = command_range(file);
	int error = command(file, "evict", range, "");

	allow(error, store < 0 ? EOPNOTSUPP : EBUSY, 0);
	if (!error)
		check_store(file, range.length ? range : whole(file));
}

/* Most of these ranges are misaligned, and must then change nothing. */
static void do_unmap(struct file *file)
{
	struct dm_range range = command_range(file);
	bool discard = below(2);
	int error;

	if (below(2) && dm_narrow(range, 256 * DM_KIB).length)
		range = dm_narrow(range, 256 * DM_KIB);
	if (discard)
		will_change(file);
	error = command(file, "unmap", range, discard ? "discard" : "");
	if (error != EINVAL || !range.length)
		allow(error, store < 0 ? (discard ? 0 : EOPNOTSUPP) : EBUSY, direct ? EBUSY : 0);
	if (discard && !error)
		zero_plain(file, range.length ? range : whole(file));
}

static void do_verify(struct file *file)
{
	allow(command(file, "verify", (struct dm_range){ 0 }, ""), store < 0 ? EOPNOTSUPP : 0, 0);
}

static const struct {
	void (*run)(struct file *file);
	unsigned weight;
} operations[] = {
	{ do_read, 16 },      { do_write, 16 },   { do_append, 4 }, { do_map_read, 10 },
	{ do_map_write, 10 }, { do_truncate, 4 }, { do_punch, 4 },  { do_fallocate, 3 },
	{ do_copy, 3 },       { do_seek, 2 },     { do_reopen, 5 }, { do_recreate, 1 },
	{ do_rename, 1 },     { do_commit, 4 },   { do_load, 5 },   { do_unpin, 4 },
	{ do_evict, 4 },      { do_unmap, 3 },    { do_verify, 1 },
};

static void do_any(struct file *file)
{
	uint64_t total = 0, choice;
	size_t i;

	for (i = 0; i < DM_COUNT(operations); i++)
		total += operations[i].weight;
	choice = below(total);
	for (i = 0; choice >= operations[i].weight; i++)
		choice -= operations[i].weight;
	operations[i].run(file);
	check_size(file, "the mount", file->fd);
}

static bool has_direct_access(void)
{
	DM_AUTO_CLOSE int fd = MUST(openat(device, "info", O_RDONLY));
	char info[4096] = "";

	MUST(read(fd, info, sizeof(info) - 1));
	return strstr(info, "access direct\n");
}

int main(int argc, char **argv)
{
	if (argc < 6 || argc > 7 || !strtoull(argv[3], NULL, 0)) {
		fputs("usage: model SEED OPERATIONS MAX_SIZE DEVICE PLAIN [STORE]\n", stderr);
		return 2;
	}
	setlinebuf(stdout);
	state = seed = strtoull(argv[1], NULL, 0);
	max_size = strtoull(argv[3], NULL, 0);
	device = MUST(open(argv[4], O_RDONLY | O_DIRECTORY));
	plain_directory = MUST(open(argv[5], O_RDONLY | O_DIRECTORY));
	if (argc > 6)
		store = MUST(open(argv[6], O_RDONLY | O_DIRECTORY));
	direct = has_direct_access();
	coherent = direct && store < 0;
	actual = malloc(max_size);
	expected = malloc(max_size);
	if (!actual || !expected)
		die("out of memory");

	for (int i = 0; i < FILES; i++) {
		sprintf(files[i].name, "f%c", '0' + i);
		sprintf(files[i].path, "buffers/f%c", '0' + i);
		open_both(&files[i], 0);
	}
	for (uint64_t count = strtoull(argv[2], NULL, 0); step < count; step++)
		do_any(&files[below(FILES)]);
	for (int i = 0; i < FILES; i++) {
		close_both(&files[i]);
		open_both(&files[i], 0);
		check_read(&files[i], "the end", files[i].fd, dm_span(0, max_size));
		close_both(&files[i]);
	}
	return 0;
}
