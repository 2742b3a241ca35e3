/* Several processes read, write, map, resize and run commands on one file, against a model of a
 * local filesystem: a finished write is seen at once by everyone and in every way, activity on
 * other bytes never undoes it, and after an fsync or a commit it is in the store and in the hash.
 *
 * Each round starts new clients, and half of the rounds use a random half of the operations (swarm
 * testing). Between rounds nobody has the file open, and it is pinned or unpinned, so that it
 * changes between direct and not. The seed fixes the choices; the scheduler decides the order. */
#include "coherence.h"

#include <getopt.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define HANG_MS 60000
#define MOST_OPERATIONS 64

static const char usage[] =
	"usage: race [OPTION]... DIRECTORY SCRATCH\n"
	"Races on DIRECTORY/raced. SCRATCH, best on a disk, gets a file to read with O_DIRECT.\n"
	"  --device        DIRECTORY is a device's: use its buffers/, and run verbs too\n"
	"                  (it needs unmap_align=4K)\n"
	"  --store=DIR     that device's store\n"
	"  --behind        also write through attachments, views and mirrors\n"
	"  --only=A,B      use only these operations\n"
	"  --without=A,B   leave these out\n"
	"  --seed=N        (1)\n"
	"  --rounds=N      (20)\n"
	"  --steps=N       of each client in a round (100)\n"
	"  --clients=N     at most, in a round (6)\n"
	"  --size=BYTES    that the file always has (500000)\n"
	"  --align=BYTES   of O_DIRECT on the file (4096)\n"
	"Operations, each after the name of its group:";

static const struct group {
	const char *name;
	const struct operation *operations;
} groups[] = {
	{ "reads", reads }, { "writes", writes }, { "handles", handles }, { "verbs", verbs }
};

static struct {
	bool device, behind;
	const char *store, *only, *without;
	uint64_t rounds, steps, clients;
} options = { .rounds = 20, .steps = 100, .clients = 6 };

struct mix {
	const struct operation *operations[MOST_OPERATIONS];
	unsigned count, weight;
};

struct setup setup = { .size = 500000, .alignment = PAGE };
const struct operation *current;
static struct mix enabled;
static uint64_t round_number;
static pid_t parent;

static __attribute__((noreturn)) void exit_with_usage(void)
{
	fputs(usage, stderr);
	for (const struct group *group = groups; group < groups + DM_COUNT(groups); group++) {
		fprintf(stderr, "\n  %s:", group->name);
		for (const struct operation *each = group->operations; each->name; each++)
			fprintf(stderr, " %s", each->name);
	}
	fputc('\n', stderr);
	exit(2);
}

static void read_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "device", 0, 0, 'd' }, { "store", 1, 0, 'S' },   { "behind", 0, 0, 'b' },
		{ "only", 1, 0, 'o' },   { "without", 1, 0, 'w' }, { "seed", 1, 0, 's' },
		{ "rounds", 1, 0, 'r' }, { "steps", 1, 0, 'n' },   { "clients", 1, 0, 'c' },
		{ "size", 1, 0, 'z' },   { "align", 1, 0, 'a' },   { 0 },
	};
	uint64_t *const numbers[] = { &race->seed,      &options.rounds, &options.steps,
				      &options.clients, &setup.size,     &setup.alignment };
	const char *const numbered = "srncza";

	race->seed = 1;
	for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
		if (strchr(numbered, letter))
			*numbers[strchr(numbered, letter) - numbered] = strtoull(optarg, NULL, 0);
		else if (letter == 'd')
			options.device = true;
		else if (letter == 'b')
			options.behind = true;
		else if (letter == 'S')
			options.store = optarg;
		else if (letter == 'o')
			options.only = optarg;
		else if (letter == 'w')
			options.without = optarg;
		else
			exit_with_usage();
	if (argc - optind != 2 || !options.clients || options.clients >= CLIENTS ||
	    setup.size < 16 * PAGE || !setup.alignment || PAGE % setup.alignment)
		exit_with_usage();
}

/* Choosing operations */

static bool is_listed(const char *list, const char *name)
{
	size_t length = strlen(name);

	for (const char *at = list; at && (at = strstr(at, name)); at++)
		if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ','))
			return true;
	return false;
}

/* A misspelt name would otherwise switch nothing. */
static void check_names(const char *list)
{
	unsigned unknown = list != NULL;

	for (const char *at = list; at && *at; at++)
		unknown += *at == ',';
	for (const struct group *group = groups; group < groups + DM_COUNT(groups); group++) {
		unknown -= is_listed(list, group->name);
		for (const struct operation *each = group->operations; each->name; each++)
			unknown -= is_listed(list, each->name);
	}
	if (unknown)
		exit_with_usage();
}

static void add(struct mix *mix, const struct operation *operation)
{
	mix->operations[mix->count++] = operation;
	mix->weight += operation->weight;
}

static void enable_operations(void)
{
	unsigned have = (has_device() ? VERB : 0) | (has_store() ? STORE : 0) |
			(options.behind ? BYPASSES : 0);

	check_names(options.only);
	check_names(options.without);
	for (const struct group *group = groups; group < groups + DM_COUNT(groups); group++)
		for (const struct operation *each = group->operations; each->name; each++)
			if (!(each->flags & ~have) &&
			    (!options.only || is_listed(options.only, each->name) ||
			     is_listed(options.only, group->name)) &&
			    !is_listed(options.without, each->name) &&
			    !is_listed(options.without, group->name))
				add(&enabled, each);
	if (!enabled.count)
		exit_with_usage();
}

static bool is_enabled(const char *name)
{
	for (unsigned i = 0; i < enabled.count; i++)
		if (strcmp(enabled.operations[i]->name, name) == 0)
			return true;
	return false;
}

static struct mix mix_for_round(void)
{
	struct mix half = { 0 };

	for (unsigned i = 0; i < enabled.count; i++)
		if (below(2))
			add(&half, enabled.operations[i]);
	return half.count && below(2) ? half : enabled;
}

static const struct operation *choose(const struct mix *mix)
{
	const struct operation *const *each = mix->operations;

	for (uint64_t left = below(mix->weight); left >= (*each)->weight; each++)
		left -= (*each)->weight;
	return *each;
}

/* Clients */

static void become_client(unsigned number)
{
	die_with(parent);
	self = &race->clients[number];
	*self = (struct client){ .number = number };
	seed_with(race->seed << 40 ^ round_number << 8 ^ (number + 1));
}

static void run_steps(const struct mix *mix)
{
	for (uint64_t step = 0; step < options.steps && !race->failed; step++) {
		current = choose(mix);
		current->run();
		unlock_ranges();
	}
	if (below(2))
		close_all();
	else
		leave_all_to_exit();
}

static void fill_file(const struct mix *mix)
{
	DM_AUTO_CLOSE int fd =
		MUST(openat(setup.directory, "raced", O_WRONLY | O_CREAT | O_TRUNC, 0644));
	static const struct operation creation = { .name = "the file's creation" };

	current = &creation;
	note(current->name, dm_span(0, setup.size));
	scribble(buffer(), setup.size);
	expect_length(write(fd, buffer(), setup.size), setup.size);
	resized(setup.size);
	wrote(dm_span(0, setup.size), buffer());
}

static void end_round(const struct mix *mix)
{
	static const struct operation lull = { .name = "between rounds" };

	current = &lull;
	/* A check pushes and loads, so some rounds start without one. */
	if (below(2) || round_number == options.rounds)
		check_everything();
	close_all();
	change_residence(is_enabled);
}

static void print_histories(unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		print_history(&race->clients[i]);
}

static void check_for_hangs(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		uint64_t since = race->clients[i].busy_since_ms;

		if (since && dm_clock_ms() - since > HANG_MS) {
			print_histories(count);
			die("client %u's operation has not ended in %d s", i, HANG_MS / 1000);
		}
	}
}

static void run_clients(unsigned count, void (*work)(const struct mix *), const struct mix *mix)
{
	for (unsigned i = 0; i < count; i++)
		if (!MUST(fork())) {
			become_client(i);
			work(mix);
			self->busy_since_ms = 0;
			exit(0);
		}
	for (unsigned left = count; left;) {
		int status;

		if (!MUST(waitpid(-1, &status, WNOHANG))) {
			check_for_hangs(count);
			usleep(500);
		} else if (WIFSIGNALED(status)) {
			print_histories(count);
			die("a client got %s", strsignal(WTERMSIG(status)));
		} else if (status) {
			/* The first to fail may still be printing. */
			dm_sleep_ms(300);
			exit(1);
		} else {
			left--;
		}
	}
}

/* Setting up */

static int make_pool(int directory, int flags)
{
	DM_AUTO_CLOSE int fd = MUST(openat(directory, "pool", O_WRONLY | O_CREAT | O_TRUNC, 0644));
	int reader;

	if (MUST(write(fd, setup.pool_data, POOL_SIZE)) != POOL_SIZE)
		die("no room for the pool");
	MUST(fsync(fd));
	reader = openat(directory, "pool", O_RDONLY | flags);
	return must(reader, flags ? "opening with O_DIRECT in SCRATCH" : "opening the pool");
}

static void set_up(const char *directory, const char *scratch)
{
	char *data = shared_memory(POOL_SIZE);

	setup.directory = must(open(directory, O_RDONLY | O_DIRECTORY), directory);
	race->device = options.device ? setup.directory : -1;
	race->store = options.store ? must(open(options.store, O_RDONLY), options.store) : -1;
	if (has_device())
		setup.directory = MUST(openat(race->device, "buffers", O_RDONLY));
	seed_with(race->seed);
	scribble(data, POOL_SIZE);
	setup.pool_data = data;
	setup.pool = make_pool(setup.directory, 0);
	setup.disk_pool = make_pool(must(open(scratch, O_RDONLY), scratch), O_DIRECT);
	setup.disk_alignment =
		pread(setup.disk_pool, buffer() + SECTOR, SECTOR, SECTOR) < 0 ? PAGE : SECTOR;
	model_init();
}

static void print_seed(int status, void *unused)
{
	if (status == 1 && getpid() == parent)
		fprintf(stderr, "failed with --seed=%" PRIu64 " in round %" PRIu64 "\n", race->seed,
			round_number);
}

int main(int argc, char **argv)
{
	parent = getpid();
	race = shared_memory(sizeof(*race));
	read_options(argc, argv);
	on_exit(print_seed, NULL);
	set_up(argv[optind], argv[optind + 1]);
	enable_operations();
	run_clients(1, fill_file, NULL);
	for (round_number = 1; round_number <= options.rounds; round_number++) {
		struct mix mix = mix_for_round();

		run_clients(dm_min(options.clients, 2 + below(options.clients)), run_steps, &mix);
		run_clients(1, end_round, NULL);
	}
	printf("%" PRIu64 " operations, %" PRIu64 " refusals; the slowest took %" PRIu64 " ms\n",
	       race->operations, race->refusals, race->slowest_ms);
	return 0;
}
