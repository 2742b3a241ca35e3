/* The benchmark's loops over small files. Does one thing to COUNT names in a directory, and prints
 * the seconds it took.
 *
 *	names create|create-4k|stat|unlink DIRECTORY COUNT
 */
#include "dm/base.h"

#include <err.h>
#include <fcntl.h>
#include <sys/stat.h>

static int create(const char *name, size_t size)
{
	static const char data[4 * DM_KIB] = "noise";
	int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);

	return fd < 0 || (size && write(fd, data, size) != (ssize_t)size) || close(fd);
}

static int create_empty(const char *name)
{
	return create(name, 0);
}

static int create_small(const char *name)
{
	return create(name, 4 * DM_KIB);
}

static int look(const char *name)
{
	struct stat status;

	return stat(name, &status);
}

static const struct {
	const char *name;
	int (*run)(const char *name);
} steps[] = {
	{ "create", create_empty },
	{ "create-4k", create_small },
	{ "stat", look },
	{ "unlink", unlink },
};

static double repeat(int (*step)(const char *name), unsigned long count)
{
	struct timespec start, end;
	char name[32];

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (unsigned long i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "file-%lu", i);
		if (step(name))
			err(1, "%s", name);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(1, "usage: names STEP DIRECTORY COUNT");
	if (chdir(argv[2]))
		err(1, "%s", argv[2]);
	for (size_t i = 0; i < DM_COUNT(steps); i++) {
		if (strcmp(argv[1], steps[i].name) == 0) {
			printf("%.9f\n", repeat(steps[i].run, strtoul(argv[3], NULL, 0)));
			return 0;
		}
	}
	errx(1, "no step is called %s", argv[1]);
}
