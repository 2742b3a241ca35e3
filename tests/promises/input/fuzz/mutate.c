/* Runs a target on mutations of its seeds. It needs no instrumentation: in place of coverage, it
 * builds on the inputs that the parser takes.
 *
 *	mutate                    lists the targets
 *	mutate TARGET RUNS SEED   the same inputs for the same SEED
 *	mutate TARGET DIRECTORY   writes the seeds there, as a corpus for libFuzzer */
#include "../../../common/random.h"
#include "fuzz.h"

#define LONGEST 2048
#define KEPT 64

struct input {
	char bytes[LONGEST];
	size_t size;
};

static const char signs[] = "01-.,x:=%/ \t\n\r#;'\"\\[]<>&P";
static const char *const tokens[] = {
	"..",       "\r\n",  " #",       "\xef\xbb\xbf", "\xc2\xa0",
	"\xff\xfe", "65536", "16777216", "4294967296",   "9223372036854775807"
};

static uint64_t state;

static size_t below(size_t limit)
{
	return random_below(&state, limit);
}

static void replace(struct input *input, size_t at, size_t removed, const void *data, size_t size)
{
	removed = dm_min(removed, input->size - at);
	if (input->size - removed + size > LONGEST)
		return;
	memmove(input->bytes + at + size, input->bytes + at + removed, input->size - at - removed);
	memcpy(input->bytes + at, data, size);
	input->size += size - removed;
}

/* Moves back to just after one of `marks`, or to the start. */
static size_t back_to(const char *bytes, size_t at, const char *marks)
{
	while (at && !strchr(marks, bytes[at - 1]))
		at--;
	return at;
}

static void mutate(struct input *input, struct seed other)
{
	const char sign[] = { signs[below(strlen(signs))], '\0' };
	const char *token = below(3) ? sign : tokens[below(DM_COUNT(tokens))];
	const char *marks = below(2) ? "\n" : " =,\n";
	const char *theirs = other.data;
	size_t at = below(input->size + 1);
	size_t from = back_to(theirs, below(other.size), marks);
	size_t length = back_to(theirs + from, below(other.size - from + 1), marks);
	uint32_t number = (UINT32_C(1) << below(32)) - (uint32_t)below(2);

	switch (below(7)) {
	case 0:
		replace(input, at, 1, &(char){ (char)below(256) }, 1);
		break;
	case 1:
		replace(input, at, 1 + below(below(2) ? 4 : 64), "", 0);
		break;
	case 2:
		replace(input, at, below(3), token, strlen(token));
		break;
	case 3:
		replace(input, at / 4 * 4, 4, &number, 4);
		break;
	case 4:
		replace(input, at, 1, &(char){ (char)(below(2) ? '0' + below(10) : below(8)) }, 1);
		break;
	case 5:
		replace(input, input->size, 0, other.data, other.size);
		break;
	default:
		replace(input, back_to(input->bytes, at, marks), 0, theirs + from, length);
	}
}

static void run(const struct target *target, unsigned long runs)
{
	static struct input kept[KEPT];
	unsigned long taken = 0;

	for (size_t i = 0; i < KEPT; i++) {
		struct seed seed = target->seeds[i % target->seed_count];

		REQUIRE(i >= target->seed_count || target_run(target, seed.data, seed.size));
		replace(&kept[i], 0, 0, seed.data, seed.size);
	}
	for (unsigned long i = 0; i < runs; i++) {
		struct input input = kept[below(KEPT)];

		for (size_t changes = 1 + below(1 + below(4)); changes; changes--)
			mutate(&input, target->seeds[below(target->seed_count)]);
		if (!target_run(target, input.bytes, input.size))
			continue;
		/* The first half stays as the seeds. */
		kept[KEPT / 2 + below(KEPT / 2)] = input;
		taken++;
	}
	printf("%s: took %lu of %lu\n", target->name, taken, runs);
	/* Otherwise one half of the properties has hardly been tried. */
	REQUIRE(taken >= runs / 100 && runs - taken >= runs / 100);
}

static void write_seeds(const struct target *target, const char *directory)
{
	for (size_t i = 0; i < target->seed_count; i++) {
		DM_AUTO_FREE char *path = format("%s/seed-%zu", directory, i);
		FILE *out = fopen(path, "we");

		REQUIRE(out && fwrite(target->seeds[i].data, target->seeds[i].size, 1, out));
		REQUIRE(!fclose(out));
	}
}

int main(int count, char **words)
{
	const struct target *target = target_start(words[1]);

	REQUIRE(count == 3 || count == 4);
	if (count == 3) {
		write_seeds(target, words[2]);
		return 0;
	}
	state = strtoull(words[3], NULL, 10);
	run(target, strtoul(words[2], NULL, 10));
	return 0;
}
