/* A client's opens and mappings, and the operations that end or disturb them. */
#include "coherence.h"

#include <sys/mman.h>

static struct {
	const char *name;
	int flags, fd;
	bool early; /* see `struct pinning` */
} opens[OPEN_KINDS] = {
	[READ_WRITE] = { "O_RDWR", O_RDWR, -1, false },
	[READ_ONLY] = { "O_RDONLY", O_RDONLY, -1, false },
	[WRITE_ONLY] = { "O_WRONLY", O_WRONLY, -1, false },
	[DIRECT] = { "O_DIRECT", O_RDWR | O_DIRECT, -1, false },
	[APPENDING] = { "O_APPEND", O_RDWR | O_APPEND, -1, false },
	[SYNCING] = { "O_DSYNC", O_RDWR | O_DSYNC, -1, false },
};

static char *mappings[2]; /* read-only, and writable */

static void open_one(enum open_kind kind)
{
	DM_LOCK_SHARED(&pinning()->lock);
	doing("  open %s", opens[kind].name);
	opens[kind].early = has_device() && !pinning()->mappings;
	opens[kind].fd = MUST(openat(setup.directory, "raced", opens[kind].flags));
}

int descriptor(enum open_kind kind)
{
	if (opens[kind].fd >= 0)
		return opens[kind].fd;
	open_one(kind);
	if (kind != READ_ONLY && opens[kind].early) {
		DM_LOCK_EXCLUSIVE(&pinning()->lock);
		pinning()->early_writers++;
	}
	return opens[kind].fd;
}

int any_reader(void)
{
	return descriptor(below(2) ? READ_ONLY : below(4) ? READ_WRITE : APPENDING);
}

int any_writer(void)
{
	return descriptor(below(2) ? READ_WRITE : WRITE_ONLY);
}

char *map_whole(int fd, int protection, int flags)
{
	bool early = false;
	char *map;

	for (enum open_kind kind = 0; kind < OPEN_KINDS; kind++)
		early |= opens[kind].fd == fd && opens[kind].early;
	if (early)
		pthread_rwlock_wrlock(&pinning()->lock);
	map = mmap(NULL, MAX_SIZE, protection, flags, fd, 0);
	if (early)
		pthread_rwlock_unlock(&pinning()->lock);
	must(map == MAP_FAILED ? -1 : 0, "mmap");
	return map;
}

char *mapping(bool writable)
{
	if (!mappings[writable]) {
		enum open_kind kind = writable ? READ_WRITE : READ_ONLY;
		int fd = descriptor(below(4) ? kind : below(2) ? APPENDING : SYNCING);

		doing("  mmap for %s", writable ? "writing" : "reading");
		mappings[writable] =
			map_whole(fd, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED);
		/* The daemon learns of a mapping from its first fault. */
		(void)*(volatile char *)mappings[writable];
		pinning()->mappings += writable;
	}
	return mappings[writable];
}

char *buffer(void)
{
	static char *memory;

	if (!memory && !(memory = aligned_alloc(PAGE, dm_round_up(MAX_SIZE, PAGE) + PAGE)))
		die("out of memory");
	return memory;
}

/* Returns the descriptor, which no longer counts in `struct pinning`; or -1. */
static int take_descriptor(enum open_kind kind)
{
	pinning()->early_writers -= opens[kind].fd >= 0 && kind != READ_ONLY && opens[kind].early;
	return dm_take_fd(&opens[kind].fd);
}

static char *take_mapping(bool writable)
{
	if (writable && mappings[writable]) {
		DM_LOCK_EXCLUSIVE(&pinning()->lock);
		pinning()->mappings--;
	}
	return DM_TAKE(mappings[writable]);
}

void leave_all_to_exit(void)
{
	for (enum open_kind kind = 0; kind < OPEN_KINDS; kind++)
		take_descriptor(kind);
	take_mapping(true);
}

static void close_one(enum open_kind kind)
{
	if (opens[kind].fd < 0)
		return;
	doing("close %s", opens[kind].name);
	MUST(close(take_descriptor(kind)));
}

static void unmap_one(bool writable)
{
	if (!mappings[writable])
		return;
	doing("munmap for %s", writable ? "writing" : "reading");
	MUST(munmap(take_mapping(writable), MAX_SIZE));
}

/* Mappings stay, and so outlive their opens. */
static void do_close(void)
{
	for (enum open_kind kind = 0; kind < OPEN_KINDS; kind++)
		if (below(2))
			close_one(kind);
}

static void do_munmap(void)
{
	unmap_one(below(2));
}

void close_all(void)
{
	for (enum open_kind kind = 0; kind < OPEN_KINDS; kind++)
		close_one(kind);
	unmap_one(false);
	unmap_one(true);
}

static void do_rest(void)
{
	close_all();
	usleep(below(2000));
}

static void do_open(void)
{
	enum open_kind kind = below(OPEN_KINDS);

	close_one(kind);
	descriptor(kind);
}

static void do_msync(void)
{
	struct dm_range range = pick_readable(PAGE);

	note("msync", range);
	MUST(msync(mapping(true) + range.offset, range.length, MS_SYNC));
}

static void do_madvise(void)
{
	struct dm_range range = pick_readable(PAGE);

	note("madvise", range);
	MUST(madvise(mapping(below(2)) + range.offset, range.length,
		     below(2) ? MADV_DONTNEED : MADV_WILLNEED));
}

static void do_fadvise(void)
{
	struct dm_range range = pick_readable(PAGE);

	note("fadvise", range);
	errno = posix_fadvise(any_reader(), range.offset, range.length,
			      below(2) ? POSIX_FADV_DONTNEED : POSIX_FADV_WILLNEED);
	must(-errno, "posix_fadvise");
}

const struct operation handles[] = {
	{ "open", do_open, 4, 0 },       { "close", do_close, 3, 0 },
	{ "munmap", do_munmap, 3, 0 },   { "rest", do_rest, 1, 0 },
	{ "msync", do_msync, 2, 0 },     { "madvise", do_madvise, 1, 0 },
	{ "fadvise", do_fadvise, 1, 0 }, { 0 },
};
