/* The model: what each byte must be, who wrote it last, and the locks on ranges. Only operations on
 * the same bytes wait for each other, so those on the rest of a page run at the same time. */
#include "coherence.h"

#include <sys/mman.h>

#define SHOWN 12

struct lock {
	uint64_t ticket; /* 0 if none is held or wanted */
	struct dm_range read, write;
};

struct origin {
	const struct operation *operation;
	unsigned client;
	char replaced;
};

static struct model {
	pthread_mutex_t mutex;
	pthread_cond_t unlocked;
	struct pinning pinning;
	uint64_t tickets;
	struct lock locks[CLIENTS];
	_Atomic uint64_t size;
	char *data;
	struct origin *origins;
} * model;

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	must(memory == MAP_FAILED ? -1 : 0, "mmap");
	return memory;
}

void model_init(void)
{
	pthread_mutexattr_t mutex;
	pthread_condattr_t condition;
	pthread_rwlockattr_t rwlock;

	model = shared_memory(sizeof(*model));
	model->data = shared_memory(MAX_SIZE);
	model->origins = shared_memory(MAX_SIZE * sizeof(*model->origins));
	pthread_mutexattr_init(&mutex);
	pthread_mutexattr_setpshared(&mutex, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(&model->mutex, &mutex);
	pthread_condattr_init(&condition);
	pthread_condattr_setpshared(&condition, PTHREAD_PROCESS_SHARED);
	pthread_cond_init(&model->unlocked, &condition);
	pthread_rwlockattr_init(&rwlock);
	pthread_rwlockattr_setpshared(&rwlock, PTHREAD_PROCESS_SHARED);
	pthread_rwlock_init(&model->pinning.lock, &rwlock);
}

struct pinning *pinning(void)
{
	return &model->pinning;
}

uint64_t model_size(void)
{
	return model->size;
}

const char *model_data(void)
{
	return model->data;
}

static bool must_wait(const struct lock *own)
{
	for (const struct lock *other = model->locks; other < model->locks + CLIENTS; other++)
		if (other->ticket && other->ticket < own->ticket &&
		    (dm_overlap(own->write, other->write).length ||
		     dm_overlap(own->write, other->read).length ||
		     dm_overlap(own->read, other->write).length))
			return true;
	return false;
}

void lock_ranges(struct dm_range read, struct dm_range write)
{
	struct lock *own = &model->locks[self->number];

	pthread_mutex_lock(&model->mutex);
	*own = (struct lock){ ++model->tickets, read, write };
	while (must_wait(own))
		pthread_cond_wait(&model->unlocked, &model->mutex);
	pthread_mutex_unlock(&model->mutex);
}

void unlock_ranges(void)
{
	pthread_mutex_lock(&model->mutex);
	model->locks[self->number].ticket = 0;
	pthread_cond_broadcast(&model->unlocked);
	pthread_mutex_unlock(&model->mutex);
}

void note(const char *what, struct dm_range range)
{
	doing("%s %" PRIu64 "+%" PRIu64, what, range.offset, range.length);
}

static struct dm_range start(struct dm_range range)
{
	range = dm_clip(range, model->size);
	note(current->name, range);
	return range;
}

struct dm_range start_read(struct dm_range range)
{
	lock_ranges(range, (struct dm_range){ 0 });
	return start(range);
}

struct dm_range start_write(struct dm_range range)
{
	lock_ranges((struct dm_range){ 0 }, range);
	return start(range);
}

void wrote(struct dm_range range, const char *data)
{
	for (uint64_t at = range.offset; at < dm_end(range); at++) {
		model->origins[at] = (struct origin){ current, self->number, model->data[at] };
		model->data[at] = data ? data[at - range.offset] : 0;
	}
}

void resized(uint64_t size)
{
	wrote(dm_span(model->size, size), NULL);
	model->size = size;
}

struct hex {
	char text[3 * SHOWN + 1];
};

static struct hex hex(const char *data, uint64_t length)
{
	struct hex shown = { "" };

	for (uint64_t i = 0; i < dm_min(length, SHOWN); i++)
		sprintf(shown.text + 3 * i, " %02hhx", data[i]);
	return shown;
}

static const char *diagnose(struct dm_range wrong, const char *found)
{
	bool zeros = true, replaced = true;

	for (uint64_t i = 0; i < dm_min(wrong.length, SHOWN); i++) {
		zeros &= !found[i];
		replaced &= found[i] == model->origins[wrong.offset + i].replaced;
	}
	return replaced ? "what that write replaced" : zeros ? "zeros" : "older, or misplaced";
}

/* Tells a stale copy from a lost write. */
static const char *read_again(uint64_t offset)
{
	char byte;

	if (pread(descriptor(READ_ONLY), &byte, 1, offset) != 1)
		return "fails";
	return byte == model->data[offset] ? "is right" : "is wrong too";
}

void compare(const char *where, struct dm_range range, const char *data)
{
	const char *expected = model->data + range.offset;
	uint64_t first = 0, end = range.length;

	if (!memcmp(data, expected, range.length))
		return;
	while (data[first] == expected[first])
		first++;
	while (data[end - 1] == expected[end - 1])
		end--;

	struct dm_range wrong = { range.offset + first, end - first };
	const struct origin *origin = &model->origins[wrong.offset];

	die("%s: %s is wrong at offset %" PRIu64 " (page %" PRIu64 " + %" PRIu64 "), over %" PRIu64
	    " bytes\n  expected%s, from %s by client %u\n  found   %s: %s\n  a pread now %s",
	    current->name, where, wrong.offset, wrong.offset / PAGE, wrong.offset % PAGE,
	    wrong.length, hex(expected + first, wrong.length).text, origin->operation->name,
	    origin->client, hex(data + first, wrong.length).text, diagnose(wrong, data + first),
	    read_again(wrong.offset));
}

void expect_length(long result, uint64_t length)
{
	if ((uint64_t)must(result, current->name) != length)
		die("%s: expected %" PRIu64 " bytes, found %ld", current->name, length, result);
}
