/* The benchmark's timed loops. Runs one over a whole file and prints the seconds it took.
 *
 *	timed [open-]LOOP FILE [N]
 *
 * With `open-`, the time includes open(2).
 */
#include "dm/base.h"

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define SMALL (4 * DM_KIB)
#define MAX_THREADS 64
#define WITH_OPEN "open-"

struct job {
	int fd;
	uint64_t size;
	uint64_t n;
	char *buffer; /* 1 MiB of noise, new in every run */
};

/* One thread's share of a mapping. */
struct share {
	const char *base;
	const uint64_t *pages;
	uint64_t count;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return *state >> 32;
}

static void transfer(const struct job *job, bool writing, uint64_t offset, size_t length)
{
	ssize_t done = writing ? pwrite(job->fd, job->buffer, length, (off_t)offset)
			       : pread(job->fd, job->buffer, length, (off_t)offset);

	if (done < 0)
		err(1, writing ? "write" : "read");
	if ((size_t)done != length)
		errx(1, "moved %zd of %zu bytes", done, length);
}

static double stream(const struct job *job, bool writing)
{
	double start = now();

	for (uint64_t offset = 0; offset < job->size; offset += DM_MIB)
		transfer(job, writing, offset, DM_MIB);
	return now() - start;
}

static double scatter(const struct job *job, bool writing)
{
	uint64_t state = 1;
	double start = now();

	for (uint64_t i = 0; i < job->n; i++)
		transfer(job, writing, next_random(&state) % (job->size / SMALL) * SMALL, SMALL);
	return now() - start;
}

/* Reads every byte, with enough independent lanes that memory is the limit. */
static void consume(const char *bytes, uint64_t length)
{
	typedef uint64_t lanes __attribute__((vector_size(16), may_alias));
	lanes a = { 0 }, b = { 0 }, c = { 0 }, d = { 0 };

	for (const lanes *p = (const lanes *)bytes; (const char *)p < bytes + length; p += 4) {
		a += p[0];
		b += p[1];
		c += p[2];
		d += p[3];
	}
	a += b + c + d;
	__asm__ volatile("" : : "r"(a[0] + a[1]));
}

static char *map(const struct job *job)
{
	char *base = mmap(NULL, job->size, PROT_READ, MAP_SHARED, job->fd, 0);

	if (base == MAP_FAILED)
		err(1, "mmap");
	return base;
}

static double map_stream(const struct job *job, bool writing)
{
	double start = now();
	char *base = map(job);

	consume(base, job->size);
	munmap(base, job->size);
	return now() - start;
}

static void *consume_share(void *argument)
{
	const struct share *share = argument;

	for (uint64_t i = 0; i < share->count; i++)
		consume(share->base + share->pages[i] * SMALL, SMALL);
	return NULL;
}

static uint64_t *shuffled(uint64_t count)
{
	uint64_t *values = calloc(count, sizeof(*values));
	uint64_t state = 1;

	if (!values)
		err(1, "calloc");
	for (uint64_t i = 0; i < count; i++) {
		uint64_t other = next_random(&state) % (i + 1);

		values[i] = values[other];
		values[other] = i;
	}
	return values;
}

static double map_scatter(const struct job *job, bool writing)
{
	uint64_t count = job->size / SMALL;
	DM_AUTO_FREE uint64_t *pages = shuffled(count);
	struct share shares[MAX_THREADS];
	pthread_t threads[MAX_THREADS];

	if (job->n < 1 || job->n > MAX_THREADS)
		errx(1, "N must be from 1 to %d", MAX_THREADS);

	double start = now();
	char *base = map(job);

	for (uint64_t i = 0; i < job->n; i++) {
		uint64_t first = count * i / job->n;

		shares[i] = (struct share){ base, pages + first, count * (i + 1) / job->n - first };
		errno = pthread_create(&threads[i], NULL, consume_share, &shares[i]);
		if (errno)
			err(1, "pthread_create");
	}
	for (uint64_t i = 0; i < job->n; i++)
		pthread_join(threads[i], NULL);
	munmap(base, job->size);
	return now() - start;
}

static double map_write(const struct job *job, bool writing)
{
	double start = now();
	char *base = mmap(NULL, job->size, PROT_WRITE, MAP_SHARED, job->fd, 0);

	if (base == MAP_FAILED)
		err(1, "mmap");
	for (uint64_t offset = 0; offset < job->size; offset += DM_MIB)
		memcpy(base + offset, job->buffer, DM_MIB);
	if (msync(base, job->size, MS_SYNC))
		err(1, "msync");
	munmap(base, job->size);
	return now() - start;
}

static const struct loop {
	const char *name;
	double (*run)(const struct job *job, bool writing);
	int flags;
} loops[] = {
	{ "read", stream, O_RDONLY }, /* in order, 1 MiB at a time */
	{ "write", stream, O_RDWR },  /* likewise */
	{ "read-direct", stream, O_RDONLY | O_DIRECT },
	{ "write-only", stream, O_WRONLY },
	{ "read-4k", scatter, O_RDONLY }, /* N times, at random */
	{ "write-4k", scatter, O_RDWR },  /* likewise */
	{ "read-4k-direct", scatter, O_RDONLY | O_DIRECT },
	{ "map", map_stream, O_RDONLY },          /* map, read in order, unmap */
	{ "map-write", map_write, O_RDWR },       /* map, fill in order, msync, unmap */
	{ "map-threads", map_scatter, O_RDONLY }, /* N threads share the pages, in random order */
};

static double run(const struct loop *loop, const char *path, uint64_t n, bool with_open)
{
	double start = now();
	DM_AUTO_CLOSE int fd = open(path, loop->flags);
	double opening = now() - start;
	DM_AUTO_FREE uint32_t *noise = aligned_alloc(SMALL, DM_MIB);
	uint64_t state = (uint64_t)(now() * 1e9);
	struct stat status;

	if (fd < 0 || !noise || fstat(fd, &status) < 0)
		err(1, "%s", path);
	if (!status.st_size || status.st_size % DM_MIB)
		errx(1, "%s is not a whole number of MiB", path);
	for (size_t i = 0; i < DM_MIB / sizeof(*noise); i++)
		noise[i] = (uint32_t)next_random(&state);
	return (with_open ? opening : 0) +
	       loop->run(&(struct job){ fd, status.st_size, n, (char *)noise },
			 (loop->flags & O_ACCMODE) != O_RDONLY);
}

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		errx(1, "usage: timed [open-]LOOP FILE [N]");

	uint64_t n = argc == 4 ? strtoull(argv[3], NULL, 0) : 1;
	bool with_open = strncmp(argv[1], WITH_OPEN, strlen(WITH_OPEN)) == 0;
	const char *name = argv[1] + (with_open ? strlen(WITH_OPEN) : 0);

	for (size_t i = 0; i < DM_COUNT(loops); i++) {
		if (strcmp(name, loops[i].name) == 0) {
			printf("%.9f\n", run(&loops[i], argv[2], n, with_open));
			return 0;
		}
	}
	errx(1, "no loop is called %s", argv[1]);
}
