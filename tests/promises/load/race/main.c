/* race SEED OPERATIONS SIZE DEVICE PLAIN [STORE]
 *
 * 64 clients do about OPERATIONS operations between them, in an empty DEVICE/buffers. Each has a
 * file of its own, of up to half of SIZE bytes, and a quarter of the bytes of a shared one of SIZE.
 * It checks all that it reads there, by any way, and in between it runs commands on everyone's
 * files, and joins the brawl of brawl.c. The run fails at a wrong byte, at an error that a full
 * device does not explain, and at an operation that never ends. It leaves the files dirty, and what
 * they should hold in PLAIN. */
#include "race.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define HANG_MS 90000

static void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	must(memory == MAP_FAILED ? -1 : 0, "mmap");
	return memory;
}

static bool has_access(const char *line)
{
	DM_AUTO_CLOSE int fd = MUST(openat(race->device, "info", O_RDONLY));
	char info[4096] = "";

	MUST(read(fd, info, sizeof(info) - 1));
	return strstr(info, line);
}

static bool is_fuse(int directory)
{
	struct statfs filesystem;

	MUST(fstatfs(directory, &filesystem));
	return filesystem.f_type == FUSE_SUPER_MAGIC;
}

static void write_out(int directory, const char *path, const struct file *file)
{
	DM_AUTO_CLOSE int fd = MUST(openat(directory, path, O_WRONLY | O_CREAT | O_TRUNC, 0644));

	if (MUST(write(fd, file->expected, file->size)) != (long)file->size)
		die("no room for %s", path);
}

static void make_files(uint64_t size)
{
	MUST(mkdirat(race->device, "buffers/0", 0755));
	MUST(mkdirat(race->device, "buffers/1", 0755));
	MUST(mkdirat(race->device, "buffers/brawl", 0755));
	for (unsigned i = 0; i < FILES; i++) {
		struct file *file = &race->files[i];

		file->number = i;
		file->max_size = is_shared(file) ? size : size / 2;
		file->size = is_shared(file) ? size : 0;
		file->expected = shared_memory(file->max_size);
		scribble(file->expected, file->size);
		write_out(race->device, path_of(file, 0).text, file);
	}
}

static void write_plain_files(int plain)
{
	MUST(mkdirat(plain, "0", 0755));
	MUST(mkdirat(plain, "1", 0755));
	for (unsigned i = 0; i < FILES; i++) {
		const struct file *file = &race->files[i];
		bool side = faccessat(race->device, path_of(file, 0).text, F_OK, 0);

		write_out(plain, path_of(file, side).text + strlen("buffers/"), file);
	}
}

static void run_client(unsigned number, uint64_t operations)
{
	struct file *own = &race->files[SHARED_FILES + number];

	self = &race->clients[number];
	self->number = number;
	seed_with(race->seed << 32 | (number + 1));
	while (race->operations < operations && !race->failed) {
		uint64_t choice = below(20);

		if (choice < 3)
			visit(&race->files[number / SHARERS]);
		else if (choice < 6)
			visit(own);
		else if (choice < 7)
			replace(own);
		else if (choice < 10)
			brawl();
		else
			meddle();
	}
	self->busy_since_ms = 0;
	exit(0);
}

static void check_for_hangs(void)
{
	for (unsigned i = 0; i < CLIENTS; i++) {
		uint64_t since = race->clients[i].busy_since_ms;

		if (since && dm_clock_ms() - since > HANG_MS) {
			print_history(&race->clients[i]);
			die("that has not ended in %d s", HANG_MS / 1000);
		}
	}
}

static void await_clients(const pid_t *pids)
{
	for (unsigned left = CLIENTS; left;) {
		int status;
		pid_t pid = MUST(waitpid(-1, &status, WNOHANG));

		left -= pid != 0;
		if (!pid) {
			check_for_hangs();
			dm_sleep_ms(20);
		} else if (status) {
			for (unsigned i = 0; i < CLIENTS && WIFSIGNALED(status); i++)
				if (pids[i] == pid)
					print_history(&race->clients[i]);
			die("a client ended with status %#x", status);
		}
	}
}

int main(int argc, char **argv)
{
	uint64_t size = argc > 3 ? strtoull(argv[3], NULL, 0) : 0;
	pid_t parent = getpid(), pids[CLIENTS];

	if (argc < 6 || argc > 7 || size < SHARERS * STRIPE) {
		fputs("usage: race SEED OPERATIONS SIZE DEVICE PLAIN [STORE]\n", stderr);
		return 2;
	}
	race = shared_memory(sizeof(*race));
	race->seed = strtoull(argv[1], NULL, 0);
	race->device = MUST(open(argv[4], O_RDONLY | O_DIRECTORY));
	race->store = argc > 6 ? MUST(open(argv[6], O_RDONLY | O_DIRECTORY)) : -1;
	race->remote = has_store() && is_fuse(race->store);
	race->cached = has_access("access cached\n");
	race->coherent = has_access("access direct\n") && !has_store();
	seed_with(race->seed);
	make_files(size);
	for (unsigned i = 0; i < CLIENTS; i++)
		if (!(pids[i] = MUST(fork()))) {
			die_with(parent);
			run_client(i, strtoull(argv[2], NULL, 0));
		}
	await_clients(pids);
	write_plain_files(MUST(open(argv[5], O_RDONLY | O_DIRECTORY)));
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", race->operations,
	       race->attachments, race->refusals, race->slowest_ms);
	return 0;
}
