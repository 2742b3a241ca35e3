/* The `cuda` back end's share of what dd measures on a mount: transfers of 1 MiB, in order, over a
 * file that is already there. Prints the seconds that one pass took.
 *
 *	transfers read|write MIB
 */
#include <dm/backend.h>

#include <err.h>

static struct dm_space *space;
static struct dm_error error;
static _Alignas(4 * DM_KIB) char block[DM_MIB];

static void check(int result)
{
	if (result)
		errx(1, "%s", dm_error_text(&error, result));
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double pass(bool is_write, uint64_t size)
{
	double start = now();

	for (struct dm_range range = { 0, DM_MIB }; range.offset < size; range.offset += DM_MIB)
		check(is_write ? dm_space_write(space, range, block, &error)
			       : dm_space_read(space, range, block, &error));
	/* A read waits for the writes that are queued. */
	check(dm_space_read(space, (struct dm_range){ size - 1, 1 }, block, &error));
	return now() - start;
}

int main(int argc, char **argv)
{
	uint64_t size = argc == 3 ? strtoull(argv[2], NULL, 10) * DM_MIB : 0;
	struct dm_memory_config config = { .name = "transfers", .index = "0" };
	struct dm_memory *memory;

	if (!size)
		errx(1, "usage: transfers read|write MIB");
	check(dm_memory_open(dm_backend_find("cuda"), &config, &memory, &error));
	check(dm_space_create(memory, &space, &error));
	check(dm_space_resize(space, size, &error));
	memset(block, 0x5a, sizeof(block));
	pass(true, size);
	printf("%.9f\n", pass(!strcmp(argv[1], "write"), size));
	return 0;
}
