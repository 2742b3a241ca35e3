#include <dm/descriptors.h>
#include <dm/process.h>

#include <sys/eventfd.h>
#include <sys/resource.h>

/* So few fit any limit that the daemon can work with. */
#define FEW_DESCRIPTORS 16
#define RESERVED_OPENS 16
#define RESERVED_FOR_ONE 4

/* A source has up to four on its store file, and one on its memory. */
static const uint64_t costs[DM_DESCRIPTOR_PURPOSES] = {
	[DM_FOR_MEMFDS] = 1,   [DM_FOR_SOURCES] = 5, [DM_FOR_REGISTERED] = 1,
	[DM_FOR_PATH_FDS] = 1, [DM_FOR_MLOCKS] = 1,
};

static _Atomic uint64_t claimed[DM_DESCRIPTOR_PURPOSES], total;

static uint64_t an_eighth(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur / 8;
}

bool dm_descriptors_claim(enum dm_descriptor_purpose purpose, enum dm_descriptor_need need)
{
	uint64_t eighth = an_eighth();
	uint64_t cost = costs[purpose];
	const uint64_t shares[] = { [DM_FD_OPTIONAL] = eighth / 2,
				    [DM_FD_PREFERRED] = eighth,
				    [DM_FD_REQUIRED] = UINT64_MAX };

	if (!dm_add_within(&claimed[purpose], cost, shares[need]))
		return false;
	if (dm_add_within(&total, cost, 6 * eighth))
		return true;
	claimed[purpose] -= cost;
	return false;
}

void dm_descriptors_return(enum dm_descriptor_purpose purpose)
{
	claimed[purpose] -= costs[purpose];
	total -= costs[purpose];
}

bool dm_descriptors_within_budget(enum dm_descriptor_purpose purpose)
{
	return claimed[purpose] <= an_eighth();
}

static _Atomic uint64_t for_open_files;
static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t reserve[RESERVED_OPENS]; /* who has each, plus one: a process may have no pid here */

/* A new descriptor gets the lowest number that is free. */
static bool is_crowded(void)
{
	DM_AUTO_CLOSE int lowest = eventfd(0, EFD_CLOEXEC);

	return lowest < 0 || dm_max((uint64_t)lowest, for_open_files) >= 7 * an_eighth();
}

static int take_reserved(pid_t thread, struct dm_ticket *ticket)
{
	struct dm_process process;
	unsigned place = 0;
	unsigned own = 0;

	dm_process_read(thread, &process);
	DM_LOCK(&reserve_lock);
	for (unsigned i = 0; i < RESERVED_OPENS; i++) {
		own += reserve[i] == process.pid + 1;
		place = reserve[i] ? place : i + 1;
	}
	if (!place || own >= RESERVED_FOR_ONE)
		return -EMFILE;
	reserve[place - 1] = process.pid + 1;
	ticket->reserved = place;
	return 0;
}

int dm_descriptors_admit(pid_t thread, unsigned cost, struct dm_ticket *ticket)
{
	if (for_open_files >= FEW_DESCRIPTORS && is_crowded())
		return take_reserved(thread, ticket);
	ticket->cost = cost;
	for_open_files += cost;
	return 0;
}

void dm_descriptors_dismiss(struct dm_ticket *ticket)
{
	for_open_files -= ticket->cost;
	if (ticket->reserved) {
		DM_LOCK(&reserve_lock);
		reserve[ticket->reserved - 1] = 0;
	}
	*ticket = (struct dm_ticket){ 0 };
}
