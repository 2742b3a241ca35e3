/* A few names on which everyone does everything at once: truncating, removing, replacing, holding.
 * No client can know their contents, but each byte is only ever given one value, which depends on
 * its offset. So any other but zero is another file's, or is out of place. */
#include "race.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#define NAMES 4
#define MOST_STEPS 6

struct bout {
	int fd;
	struct dm_range range;
	char *data; /* room for `range` */
};

static uint64_t max_size(void)
{
	return race->files[0].max_size;
}

static struct path any_name(void)
{
	struct path path;

	sprintf(path.text, "buffers/brawl/%u", (unsigned)below(NAMES));
	return path;
}

static char byte_at(uint64_t offset)
{
	return (char)(1 + offset % 251);
}

static const char *fill(const struct bout *bout)
{
	for (uint64_t i = 0; i < bout->range.length; i++)
		bout->data[i] = byte_at(bout->range.offset + i);
	return bout->data;
}

static void check(const struct bout *bout, long length)
{
	for (long i = 0; i < length; i++)
		if (bout->data[i] && bout->data[i] != byte_at(bout->range.offset + i))
			die("byte %" PRIu64 " is 0x%02hhx, which nobody wrote there",
			    bout->range.offset + i, bout->data[i]);
}

/* Lets pass the errors that the others can cause. */
static long risk(long result, int another)
{
	if (result < 0 && errno != ENOSPC && errno != another)
		die("that failed: %s", strerror(errno));
	return result;
}

/* A read first pushes what mappings wrote, and without a store there may be no room for that. */
static void do_read(const struct bout *bout)
{
	long length = pread(bout->fd, bout->data, bout->range.length, bout->range.offset);

	check(bout, has_store() ? must(length, "pread") : risk(length, 0));
}

static void do_write(const struct bout *bout)
{
	risk(pwrite(bout->fd, fill(bout), bout->range.length, bout->range.offset), 0);
}

static void do_truncate(const struct bout *bout)
{
	risk(ftruncate(bout->fd, below(4) ? bout->range.offset : 0), EBUSY);
}

static void do_fallocate(const struct bout *bout)
{
	int mode = below(2) ? FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE : 0;

	risk(fallocate(bout->fd, mode, bout->range.offset, bout->range.length), 0);
}

static void do_copy(const struct bout *bout)
{
	DM_AUTO_CLOSE int from = risk(openat(race->device, any_name().text, O_RDONLY), ENOENT);
	off_t in = bout->range.offset, out = in;

	doing("brawl: the source is open");
	/* EINVAL if it is the same file. */
	if (from >= 0)
		risk(copy_file_range(from, &in, bout->fd, &out, bout->range.length, 0), EINVAL);
}

static sigjmp_buf before_touching;

static void on_bus_error(int signal)
{
	siglongjmp(before_touching, 1);
}

/* The memory may be cut off at any moment, or be a hole on a full device. */
static void touch(const struct bout *bout, void (*how)(const struct bout *, void *), void *memory)
{
	signal(SIGBUS, on_bus_error);
	if (!sigsetjmp(before_touching, true))
		how(bout, memory);
	signal(SIGBUS, SIG_DFL);
}

static void use_mapping(const struct bout *bout, void *map)
{
	memcpy(bout->data, (char *)map + bout->range.offset, bout->range.length);
	check(bout, bout->range.length);
	memcpy((char *)map + bout->range.offset, fill(bout), bout->range.length);
}

static void do_map(const struct bout *bout)
{
	void *map = mmap(NULL, max_size(), PROT_READ | PROT_WRITE, MAP_SHARED, bout->fd, 0);

	must(map == MAP_FAILED ? -1 : 0, "mmap");
	touch(bout, use_mapping, map);
	MUST(munmap(map, max_size()));
}

static void use_attachment(const struct bout *whole, void *attachment)
{
	struct bout bout = *whole;

	bout.range = dm_clip(bout.range, devmemfs_attachment_size(attachment));
	if (!bout.range.length)
		return;
	attachment_read(attachment, bout.range, bout.data);
	check(&bout, bout.range.length);
	attachment_write(attachment, bout.range, fill(&bout));
}

static void do_attach(const struct bout *bout)
{
	struct devmemfs_attachment *attachment;
	struct devmemfs_error error;
	int result = devmemfs_attach(bout->fd, DEVMEMFS_WRITABLE, &attachment, &error);

	if (result && result != -ENOSPC && result != -EBUSY)
		die("%s", error.text);
	if (!result)
		touch(bout, use_attachment, attachment);
	devmemfs_detach(attachment);
}

static void do_command(const struct bout *bout)
{
	static const char *const lines[] = { "pin",        "pin async", "unpin",  "prefetch async",
					     "invalidate", "commit",    "cancel", "unmap discard",
					     "evict",      "unmap" };
	const char *line = lines[below(DM_COUNT(lines) - (has_store() ? 0 : 2))];
	struct devmemfs_error error;
	int result;

	doing("brawl: %s", line);
	result = devmemfs_command(bout->fd, line, &error);
	if (result && result != -ENOSPC && result != -EDQUOT && result != -EBUSY)
		die("%s", error.text);
}

static void do_rename(const struct bout *bout)
{
	unsigned flags = below(3) ? 0 : RENAME_EXCHANGE;

	if (renameat2(race->device, any_name().text, race->device, any_name().text, flags) &&
	    !(flags && race->remote && errno == EINVAL))
		risk(-1, ENOENT);
}

static void do_link(const struct bout *bout)
{
	struct path name = any_name();

	risk(unlinkat(race->device, name.text, 0), ENOENT);
	if (below(2) && linkat(race->device, any_name().text, race->device, name.text, 0) &&
	    errno != EEXIST && !(race->remote && errno == EPERM))
		risk(-1, ENOENT);
}

#define STEP(name)                                                                                 \
	{                                                                                          \
#name, do_##name                                                                   \
	}

static const struct step {
	const char *name;
	void (*run)(const struct bout *bout);
} steps[] = {
	STEP(read),      STEP(read),    STEP(write),   STEP(write),  STEP(truncate),
	STEP(fallocate), STEP(copy),    STEP(map),     STEP(map),    STEP(attach),
	STEP(command),   STEP(command), STEP(command), STEP(rename), STEP(link),
};

void brawl(void)
{
	DM_AUTO_FREE char *data = malloc(max_size());
	struct bout bout = { .data = data };

	if (!data)
		die("out of memory");
	doing("brawl: open");
	bout.fd = risk(openat(race->device, any_name().text, O_RDWR | O_CREAT, 0644), 0);
	if (bout.fd < 0)
		return;
	for (uint64_t left = 1 + below(MOST_STEPS); left; left--) {
		const struct step *step = &steps[below(DM_COUNT(steps))];

		bout.range.offset = below(max_size());
		bout.range.length = 1 + below((max_size() - bout.range.offset) / (1 + below(8)));
		doing("brawl: %s %" PRIu64 "+%" PRIu64, step->name, bout.range.offset,
		      bout.range.length);
		step->run(&bout);
	}
	doing("brawl: close");
	risk(close(bout.fd), 0);
}
