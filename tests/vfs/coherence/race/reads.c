/* Every way of seeing the file's bytes and size. */
#include "coherence.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <xxhash.h>

void check_descriptor(const char *where, int fd, struct dm_range range)
{
	expect_length(pread(fd, buffer(), range.length, range.offset), range.length);
	compare(where, range, buffer());
}

void check_store(struct dm_range range)
{
	if (!has_store())
		return;

	DM_AUTO_CLOSE int stored = MUST(openat(race->store, "raced", O_RDONLY));

	note("  read the store", range);
	check_descriptor("the store", stored, range);
}

static void do_read(void)
{
	struct dm_range range = start_read(pick_readable(1));

	check_descriptor("the file", any_reader(), range);
}

/* It reads whole blocks, of which others may be writing the rest. */
static void do_direct_read(void)
{
	struct dm_range range = start_read(pick_readable(1));
	struct dm_range blocks = dm_widen(range, setup.alignment);
	uint64_t length = MUST(pread(descriptor(DIRECT), buffer(), blocks.length, blocks.offset));
	uint64_t wanted = dm_end(range) - blocks.offset;

	expect_length(dm_min(length, wanted), wanted);
	compare("the file", range, buffer() + (range.offset - blocks.offset));
}

static void do_map_read(void)
{
	struct dm_range range = start_read(pick_readable(1));

	memcpy(buffer(), mapping(below(2)) + range.offset, range.length);
	compare("the mapping", range, buffer());
}

static void do_private_read(void)
{
	struct dm_range range = start_read(pick_readable(1));
	char *map = map_whole(any_reader(), PROT_READ | PROT_WRITE, MAP_PRIVATE);

	memcpy(buffer(), map + range.offset, range.length);
	compare("the mapping", range, buffer());
	/* This must never reach the file. */
	memset(map + range.offset, 0, range.length);
	MUST(munmap(map, MAX_SIZE));
}

static void check_copy(int copy, struct dm_range range)
{
	expect_length(pread(copy, buffer(), range.length, 0), range.length);
	compare("the copy", range, buffer());
}

static void do_sendfile_out(void)
{
	struct dm_range range = start_read(pick_readable(1));
	DM_AUTO_CLOSE int copy = MUST(memfd_create("copy", 0));
	/* On a direct file, the manual lets a writable open's sendfile lag. */
	int fd = has_device() ? descriptor(READ_ONLY) : any_reader();
	off_t from = range.offset;

	expect_length(sendfile(copy, fd, &from, range.length), range.length);
	check_copy(copy, range);
}

static void do_copy_out(void)
{
	struct dm_range range = start_read(pick_readable(1));
	off_t from = range.offset;
	char name[32];

	sprintf(name, "copy-%u", self->number);

	DM_AUTO_CLOSE int copy = MUST(openat(setup.directory, name, O_RDWR | O_CREAT, 0644));

	expect_length(copy_file_range(any_reader(), &from, copy, NULL, range.length, 0),
		      range.length);
	check_copy(copy, range);
}

static void check_size(const char *where, uint64_t size)
{
	if (size != model_size())
		die("%s: expected a size of %" PRIu64 ", found %" PRIu64, where, model_size(),
		    size);
}

static void do_size(void)
{
	struct stat status;

	start_read(dm_span(MAX_SIZE - 1, MAX_SIZE));
	if (below(2))
		MUST(fstatat(setup.directory, "raced", &status, 0));
	else
		MUST(fstat(any_reader(), &status));
	check_size("stat", status.st_size);
	check_size("SEEK_END", MUST(lseek(any_reader(), 0, SEEK_END)));
	expect_length(pread(any_reader(), buffer(), PAGE, model_size()), 0);
}

static void do_fsync(void)
{
	struct dm_range range = start_read(pick_readable(1));
	int fd = below(2) ? any_reader() : any_writer();

	MUST(below(2) ? fsync(fd) : fdatasync(fd));
	check_store(range);
}

static void check_hash(void)
{
	XXH128_hash_t hash = XXH3_128bits(model_data(), model_size());
	char expected[33], found[64] = "";

	sprintf(expected, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
	MUST(fgetxattr(any_reader(), "user.devmem.xxh128", found, sizeof(found) - 1));
	if (strcmp(found, expected) == 0)
		return;
	check_descriptor("the file", any_reader(), dm_span(0, model_size()));
	die("%s: expected an xxh128 of %s, found %s", current->name, expected, found);
}

static void do_hash(void)
{
	start_read(dm_span(0, MAX_SIZE));
	MUST(fsync(any_reader()));
	check_hash();
}

void check_everything(void)
{
	struct dm_range all = start_read(dm_span(0, MAX_SIZE));
	struct stat status;

	check_descriptor("the file", any_reader(), all);
	expect_length(pread(any_reader(), buffer(), PAGE, all.length), 0);
	MUST(fsync(any_reader()));
	check_store(all);
	if (has_store()) {
		MUST(fstatat(race->store, "raced", &status, 0));
		check_size("the store", status.st_size);
	}
	if (has_device())
		check_hash();
	unlock_ranges();
}

const struct operation reads[] = {
	{ "read", do_read, 12, 0 },
	{ "direct-read", do_direct_read, 3, 0 },
	{ "map-read", do_map_read, 12, 0 },
	{ "private-read", do_private_read, 1, 0 },
	{ "sendfile-out", do_sendfile_out, 3, 0 },
	{ "copy-out", do_copy_out, 2, 0 },
	{ "size", do_size, 2, 0 },
	{ "fsync", do_fsync, 1, 0 },
	{ "hash", do_hash, 1, VERB },
	{ 0 },
};
