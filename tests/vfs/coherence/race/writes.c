/* Every way of changing the file through the kernel. */
#include "coherence.h"

#include <sys/sendfile.h>

static void write_to(int fd, struct dm_range range)
{
	const char *data = setup.pool_data + pick_data(SECTOR);

	expect_length(pwrite(fd, data, range.length, range.offset), range.length);
	wrote(range, data);
}

static void do_write(void)
{
	struct dm_range range = start_write(pick_writable(1));

	write_to(any_writer(), range);
}

static void do_direct_write(void)
{
	struct dm_range range = start_write(pick_writable(setup.alignment));

	write_to(descriptor(DIRECT), dm_narrow(range, setup.alignment));
}

static void do_sync_write(void)
{
	struct dm_range range = start_write(pick_writable(1));

	write_to(descriptor(SYNCING), range);
	check_store(range);
}

static void do_map_write(void)
{
	struct dm_range range = start_write(pick_writable(1));
	const char *data = setup.pool_data + pick_data(1);

	memcpy(mapping(true) + range.offset, data, range.length);
	wrote(range, data);
}

/* If write-back overlaps a direct read, the kernel may mark the pages dirty only a moment after the
 * read has returned, on any filesystem. A store does it at once, and cannot hide a lost page. */
static long read_to(int fd, char *to, size_t length, off_t from)
{
	DM_LOCK_SHARED(&pinning()->lock);
	bool shares_a_page = ((uintptr_t)to | length) % PAGE;
	bool others_bypass = pinning()->early_writers || (has_device() && setup.alignment < PAGE);
	char *landing = shares_a_page && others_bypass ? buffer() : to;
	long count = pread(fd, landing, length, from);

	if (landing != to)
		memcpy(to, landing, length);
	DM_FOR_PIECES(page, ((struct dm_range){ (uintptr_t)to, length }), PAGE)
		*(volatile char *)page.offset = *(volatile char *)page.offset;
	return count;
}

static void read_into_mapping(int pool, uint64_t unit)
{
	struct dm_range range = dm_narrow(start_write(pick_writable(unit)), unit);
	uint64_t from = pick_data(unit);

	expect_length(read_to(pool, mapping(true) + range.offset, range.length, from),
		      range.length);
	wrote(range, setup.pool_data + from);
}

static void do_read_into_map(void)
{
	read_into_mapping(setup.pool, 1);
}

/* The disk fills pages that the kernel has pinned, and that no page table protects. */
static void do_direct_into_map(void)
{
	read_into_mapping(setup.disk_pool, setup.disk_alignment);
}

static void do_copy_in(void)
{
	struct dm_range range = start_write(pick_writable(1));
	uint64_t data = pick_data(1);
	off_t from = data, to = range.offset;

	expect_length(copy_file_range(setup.pool, &from, any_writer(), &to, range.length, 0),
		      range.length);
	wrote(range, setup.pool_data + data);
}

static void do_sendfile_in(void)
{
	struct dm_range range = start_write(pick_writable(1));
	uint64_t data = pick_data(1);
	off_t from = data;
	int fd = any_writer();

	MUST(lseek(fd, range.offset, SEEK_SET));
	expect_length(sendfile(fd, setup.pool, &from, range.length), range.length);
	wrote(range, setup.pool_data + data);
}

static void do_splice_in(void)
{
	struct dm_range range = dm_first_piece(start_write(pick_writable(1)), PAGE);
	const char *data = setup.pool_data + pick_data(1);
	off_t to = range.offset;
	int ends[2];

	MUST(pipe(ends));
	expect_length(write(ends[1], data, range.length), range.length);
	expect_length(splice(ends[0], NULL, any_writer(), &to, range.length, 0), range.length);
	close(ends[0]);
	close(ends[1]);
	wrote(range, data);
}

/* From one part of the file to another. */

static void move(long (*how)(off_t from, off_t to, size_t length))
{
	struct dm_range from = pick_readable(1), to = pick_writable(1);

	from.length = to.length = dm_min(from.length, to.length);
	if (dm_overlap(from, to).length)
		return;
	lock_ranges(from, to);
	if (dm_max(dm_end(from), dm_end(to)) > model_size())
		return;
	doing("%s %" PRIu64 "+%" PRIu64 " from %" PRIu64, current->name, to.offset, to.length,
	      from.offset);
	expect_length(how(from.offset, to.offset, to.length), to.length);
	wrote(to, model_data() + from.offset);
}

static long by_copy(off_t from, off_t to, size_t length)
{
	int source = any_reader();

	return copy_file_range(source, &from, any_writer(), &to, length, 0);
}

static long by_read(off_t from, off_t to, size_t length)
{
	char *map = mapping(true);

	return read_to(any_reader(), map + to, length, from);
}

static long by_write(off_t from, off_t to, size_t length)
{
	const char *map = mapping(below(2));

	return pwrite(any_writer(), map + from, length, to);
}

static void do_copy_within(void)
{
	move(by_copy);
}

static void do_read_within(void)
{
	move(by_read);
}

static void do_write_within(void)
{
	move(by_write);
}

/* Holes and the size */

static void do_punch(void)
{
	struct dm_range range = start_write(pick_writable(1));

	if (!range.length)
		return;
	MUST(fallocate(any_writer(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.offset,
		       range.length));
	wrote(range, NULL);
}

/* Locks all from `offset` or the end of the file on. False if the file shrank meanwhile. */
static bool lock_end(uint64_t offset)
{
	offset = dm_min(offset, model_size());
	lock_ranges((struct dm_range){ 0 }, dm_span(offset, MAX_SIZE));
	return offset <= model_size();
}

static int truncate_to(uint64_t size)
{
	int fd = any_writer();

	if (!has_device() || size > dm_round_up(model_size(), PAGE))
		return ftruncate(fd, size);
	DM_LOCK_EXCLUSIVE(&pinning()->lock);
	return ftruncate(fd, size);
}

static void do_truncate(void)
{
	uint64_t size = pick_within(TAIL, 1, below(4) ? 1 : PAGE).offset;

	if (!lock_end(size))
		return;
	doing("truncate from %" PRIu64 " to %" PRIu64, model_size(), size);
	if (truncate_to(size) == 0)
		resized(size);
	else if (errno == EBUSY && has_device() && size < model_size())
		race->refusals++; /* attached, or the source of a region */
	else
		die("ftruncate: %s", strerror(errno));
}

/* Locks the end of the file, and picks new bytes that start less than `gap` after it. */
static struct dm_range start_growth(uint64_t gap)
{
	struct dm_range range = { 0 };

	if (!lock_end(MAX_SIZE - 1))
		return range;
	range.offset = model_size() + below(gap);
	range.length = 1 + below(below(2) ? SECTOR : 3 * PAGE);
	if (dm_end(range) >= MAX_SIZE)
		return (struct dm_range){ 0 };
	note(current->name, range);
	return range;
}

static void do_append(void)
{
	struct dm_range range = start_growth(0);
	const char *data = setup.pool_data + pick_data(1);

	if (!range.length)
		return;
	expect_length(write(descriptor(APPENDING), data, range.length), range.length);
	resized(dm_end(range));
	wrote(range, data);
}

static void do_extend(void)
{
	struct dm_range range = start_growth(2 * PAGE);

	if (!range.length)
		return;
	resized(dm_end(range));
	write_to(any_writer(), range);
}

static void do_allocate(void)
{
	struct dm_range range = start_growth(2 * PAGE);

	if (!range.length)
		return;
	MUST(fallocate(any_writer(), 0, range.offset, range.length));
	resized(dm_end(range));
}

const struct operation writes[] = {
	{ "write", do_write, 12, 0 },
	{ "direct-write", do_direct_write, 3, 0 },
	{ "sync-write", do_sync_write, 1, 0 },
	{ "map-write", do_map_write, 12, 0 },
	{ "read-into-map", do_read_into_map, 3, 0 },
	{ "direct-into-map", do_direct_into_map, 5, 0 },
	{ "copy-in", do_copy_in, 2, 0 },
	{ "sendfile-in", do_sendfile_in, 1, 0 },
	{ "splice-in", do_splice_in, 1, 0 },
	{ "copy-within", do_copy_within, 1, 0 },
	{ "read-within", do_read_within, 1, 0 },
	{ "write-within", do_write_within, 1, 0 },
	{ "punch", do_punch, 2, 0 },
	{ "truncate", do_truncate, 2, 0 },
	{ "append", do_append, 2, 0 },
	{ "extend", do_extend, 1, 0 },
	{ "allocate", do_allocate, 1, 0 },
	{ 0 },
};
