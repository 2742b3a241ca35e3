/* Uses the library's typed calls as a program would: `calls CASE`, in a device's directory. */
#include <devmemfs.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MIB (UINT64_C(1) << 20)
#define RANGE(offset, length) (&(struct devmemfs_range){ offset, length })
#define EXPECT(value, expected) expect((long long)(value), (long long)(expected), #value)
#define OK(call) EXPECT(call, 0)

static struct devmemfs_error error;

static void expect(long long value, long long expected, const char *what)
{
	if (value == expected)
		return;
	fprintf(stderr, "%s is %lld, not %lld (%s)\n", what, value, expected, error.text);
	exit(1);
}

static const char *text_of(int fd, const char *name)
{
	static char text[256];
	char key[64];

	snprintf(key, sizeof(key), "user.devmem.%s", name);
	memset(text, 0, sizeof(text));
	fgetxattr(fd, key, text, sizeof(text) - 1);
	return text;
}

static long long number_of(int fd, const char *name)
{
	return strtoll(text_of(fd, name), NULL, 10);
}

/* buffers/f has 8 MiB, in a store. */
static void caching(void)
{
	int fd = open("buffers/f", O_RDWR);

	OK(devmemfs_prefetch(fd, RANGE(6 * MIB, 0), 0, &error));
	EXPECT(number_of(fd, "resident"), 2 * MIB);
	OK(devmemfs_pin(fd, RANGE(0, 4 * MIB), DEVMEMFS_ASYNC, &error));
	OK(devmemfs_wait(fd, &error));
	OK(devmemfs_unpin(fd, RANGE(0, 1), &error));
	EXPECT(number_of(fd, "pinned"), 2 * MIB);
	EXPECT(devmemfs_evict(fd, NULL, &error), -EBUSY);
	OK(strcmp(error.text, "2.0 MiB is pinned; unpin it first"));
	OK(devmemfs_unpin_all(fd, &error));
	EXPECT(write(fd, "x", 1), 1);
	OK(devmemfs_commit(fd, NULL, 0, &error));
	EXPECT(number_of(fd, "dirty"), 0);
	OK(devmemfs_verify(fd, &error));
	OK(devmemfs_invalidate(fd, NULL, 0, &error));
	OK(devmemfs_cancel(fd, &error));
	OK(devmemfs_unmap(fd, NULL, 0, &error));
	EXPECT(number_of(fd, "resident"), 0);
	OK(devmemfs_command(fd, "PIN length=2M", &error));
	EXPECT(number_of(fd, "pinned"), 2 * MIB);
}

static void refusals(void)
{
	int directory = open("buffers", O_RDONLY);
	int fd = open("buffers/f", O_RDONLY);
	struct devmemfs_attachment *attachment;

	EXPECT(devmemfs_pin(fd, RANGE(0, 9 * MIB), 0, NULL), -ERANGE);
	EXPECT(devmemfs_pin(fd, RANGE(UINT64_MAX, UINT64_MAX), 0, NULL), -EINVAL);
	EXPECT(devmemfs_pin(fd, NULL, DEVMEMFS_DISCARD, NULL), -EINVAL);
	EXPECT(devmemfs_pin(fd, NULL, DEVMEMFS_WRITABLE, NULL), -EINVAL);
	EXPECT(devmemfs_pin(-1, NULL, 0, NULL), -EBADF);
	EXPECT(devmemfs_attach(fd, DEVMEMFS_ASYNC, &attachment, NULL), -EINVAL);
	EXPECT(devmemfs_attach(-1, 0, &attachment, NULL), -EBADF);
	devmemfs_detach(attachment);
	EXPECT(devmemfs_command(directory, "alloc size=1", NULL), -EINVAL);
	EXPECT(devmemfs_command(directory, "begin", NULL), -EINVAL);
	EXPECT(devmemfs_command_at(directory, "unpin-all", "f", -1, NULL, NULL), -EINVAL);
	OK(symlink("f", "buffers/link"));
	EXPECT(devmemfs_command_at(directory, "evict", "link", -1, NULL, NULL), -EINVAL);
	OK(unlink("buffers/link"));
	EXPECT(devmemfs_alloc(directory, "../buffers/g", 1, NULL, NULL, NULL), -EINVAL);
	EXPECT(devmemfs_alloc(directory, "f", 1, NULL, NULL, NULL), -EEXIST);
	EXPECT(devmemfs_alloc(fd, "g", 1, NULL, NULL, NULL), -ENOTDIR);
}

static void attaching(void)
{
	const struct devmemfs_tensor tensor = { "float32", NULL, (uint64_t[]){ 3, 5 }, 2 };
	struct devmemfs_attachment *attachment;
	int fd;

	OK(devmemfs_alloc(open("buffers", O_RDONLY), "it's", 0,
			  &(struct devmemfs_place){ .bank = "mem" }, &tensor, &error));
	fd = open("buffers/it's", O_RDWR);
	OK(strcmp(text_of(fd, "shape"), "3,5"));
	OK(devmemfs_attach(fd, DEVMEMFS_WRITABLE, &attachment, &error));
	close(fd);
	EXPECT(devmemfs_attachment_size(attachment), 60);
	EXPECT(devmemfs_attachment_gpu(attachment), DEVMEMFS_HOST);
	devmemfs_detach(devmemfs_attachment_ref(attachment));
	memcpy(devmemfs_attachment_data(attachment), "written", sizeof("written"));
	EXPECT(truncate("buffers/it's", 7), -1);
	devmemfs_detach(attachment);
	OK(truncate("buffers/it's", 7));
}

/* buffers/f has 8 MiB, in a store. */
static void sleeping(void)
{
	const struct devmemfs_range ranges[] = { { 7 * MIB, 0 }, { 0, 5 }, { 3, 1 } };
	struct devmemfs_attachment *group[3] = { NULL };
	int fd = open("buffers/f", O_RDWR);
	char *data;

	EXPECT(pwrite(fd, "stored", 7, 7 * MIB), 7);
	EXPECT(devmemfs_attach_ranges(fd, RANGE(MIB, UINT64_MAX), 1, 0, group, NULL), -ERANGE);
	EXPECT(devmemfs_attach_ranges(fd, RANGE(8 * MIB, 0), 1, 0, group, NULL), -ERANGE);
	OK(devmemfs_attach_ranges(fd, ranges, 3, DEVMEMFS_COPY_ON_WRITE, &group[1], &error));
	EXPECT(number_of(fd, "resident"), 4 * MIB);
	EXPECT(devmemfs_attachment_size(group[1]), 8 * MIB);
	data = devmemfs_attachment_data(group[1]);
	memcpy(data, "mine", 5);
	group[2] = group[1];
	OK(devmemfs_sleep(NULL, 0, &error));
	OK(devmemfs_sleep(group, 3, &error));
	EXPECT(devmemfs_attachment_is_asleep(group[1]), 1);
	OK(devmemfs_evict(fd, NULL, &error));
	OK(devmemfs_wake(group, 3, &error));
	EXPECT(devmemfs_attachment_is_asleep(group[1]), 0);
	OK(strcmp(data, "mine") || strcmp(data + 7 * MIB, "stored"));
	OK(devmemfs_sleep(group, 3, &error));
	OK(unlink("buffers/f"));
	EXPECT(devmemfs_wake(group, 3, NULL), -ESTALE);
	devmemfs_detach(group[1]);
}

static char byte_at(const char *path, off_t offset)
{
	int fd = open(path, O_RDONLY);
	char byte = 0;

	EXPECT(pread(fd, &byte, 1, offset), 1);
	close(fd);
	return byte;
}

static void regions(void)
{
	const struct devmemfs_tensor tensor = { "uint8", NULL, (uint64_t[]){ 4 }, 1 };
	int directory = open("regions", O_RDONLY);
	int source = open("buffers/f", O_RDWR);
	int memory = memfd_create("test", 0);
	int mirror;

	EXPECT(pwrite(source, "abcd", 4, MIB), 4);
	OK(devmemfs_view(directory, "view", source, RANGE(MIB + 1, 0), &tensor, &error));
	EXPECT(byte_at("regions/view", 0), 'b');
	OK(devmemfs_map(directory, "scratch", -1, RANGE(0, MIB), NULL, NULL, &error));
	OK(devmemfs_map(directory, "mirror", source, RANGE(MIB, 4), "mem", "manual", &error));
	mirror = open("regions/mirror", O_RDWR);
	OK(devmemfs_fill(mirror, NULL, &error));
	EXPECT(write(mirror, "x", 1), 1);
	OK(devmemfs_flush(mirror, NULL, &error));
	EXPECT(byte_at("buffers/f", MIB), 'x');
	EXPECT(byte_at("buffers/f", MIB + 1), 'b');
	EXPECT(write(memory, "foreign", 7), 7);
	OK(devmemfs_register(directory, "foreign", memory, RANGE(1, 4), &tensor, &error));
	EXPECT(byte_at("regions/foreign", 0), 'o');
	EXPECT(devmemfs_view(directory, "bad", memory, NULL, NULL, NULL), -ENOTTY);
	EXPECT(devmemfs_command_at(directory, "view", "bad", -1, "from=../buffers/f", NULL),
	       -EINVAL);
}

static void arrays(void)
{
	const struct devmemfs_geometry geometry = {
		.dtype = "uint8", .rank = 2, .extent = { 512, 512 }, .levels = 4
	};
	const struct devmemfs_tiles tile = { .rank = 2,
					     .origin = { 256, 0 },
					     .extent = { 256, 256 } };
	int directory = open("regions", O_RDONLY);
	int pool = open("buffers/f", O_RDWR);

	EXPECT(pwrite(pool, "p", 1, MIB), 1);
	OK(devmemfs_array(directory, "array", &geometry, &error));
	OK(devmemfs_bind(directory, "array", &tile, pool, MIB, &error));
	EXPECT(byte_at("regions/array", 256), 'p');
	OK(devmemfs_unbind(directory, "array", &tile, &error));
	EXPECT(byte_at("regions/array", 256), 0);
	OK(devmemfs_bind(directory, "array", &(struct devmemfs_tiles){ 0 }, pool, MIB, &error));
	EXPECT(byte_at("regions/array", 512 * 512 + 256 * 256), 'p');
	EXPECT(devmemfs_unbind(directory, "array", &(struct devmemfs_tiles){ .rank = 4 }, NULL),
	       -EINVAL);
}

int main(int count, char **words)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { { "caching", caching },     { "refusals", refusals },
		      { "attaching", attaching }, { "sleeping", sleeping },
		      { "regions", regions },     { "arrays", arrays } };

	for (size_t i = 0; count == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(words[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
