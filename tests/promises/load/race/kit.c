/* Failing, randomness and names. */
#include "../../../common/random.h"
#include "race.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>

struct race *race;
struct client *self;
static uint64_t state;

void print_history(const struct client *client)
{
	for (uint64_t i = client->steps - dm_min(client->steps, HISTORY); i < client->steps; i++)
		fprintf(stderr, "  client %u: %s\n", client->number, client->history[i % HISTORY]);
}

void die(const char *format, ...)
{
	va_list arguments;

	if (race && atomic_exchange(&race->failed, true))
		exit(1);
	if (self)
		print_history(self);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(1);
}

long must(long result, const char *what)
{
	if (result < 0)
		die("%s: %s", what, strerror(errno));
	return result;
}

void doing(const char *format, ...)
{
	uint64_t now = dm_clock_ms();
	uint64_t since = atomic_exchange(&self->busy_since_ms, now);
	va_list arguments;

	if (since && now - since > race->slowest_ms)
		race->slowest_ms = now - since;
	race->operations++;
	va_start(arguments, format);
	vsnprintf(self->history[self->steps++ % HISTORY], sizeof(self->history[0]), format,
		  arguments);
	va_end(arguments);
}

void die_with(pid_t parent)
{
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (getppid() != parent)
		_exit(1);
}

void seed_with(uint64_t seed)
{
	state = seed;
}

uint64_t below(uint64_t limit)
{
	return random_below(&state, limit);
}

void scribble(char *data, size_t length)
{
	random_fill(&state, data, length);
}

struct path path_of(const struct file *file, unsigned side)
{
	struct path path;

	sprintf(path.text, "buffers/%u/%u", side, file->number);
	return path;
}

/* It takes a rename between each two tries to miss the file, so this many mean that it is lost. */
#define MOST_TRIES 100

static int find(int directory, const struct file *file, size_t skip, int flags)
{
	for (unsigned try = 0; try < MOST_TRIES; try++) {
		int fd = openat(directory, path_of(file, try % 2).text + skip, flags);

		if (fd >= 0)
			return fd;
		if (errno != ENOENT)
			break;
	}
	die("cannot open file %u%s: %s", file->number, skip ? " in the store" : "",
	    strerror(errno));
}

int open_file(const struct file *file, int flags)
{
	return find(race->device, file, 0, flags);
}

int open_stored(const struct file *file)
{
	return find(race->store, file, strlen("buffers/"), O_RDONLY);
}
