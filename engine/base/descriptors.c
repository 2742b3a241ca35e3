#include <dm/descriptors.h>

#include <sys/resource.h>

/* A source has up to four on its store file, and one on its memory. */
static const uint64_t costs[DM_DESCRIPTOR_PURPOSES] = {
	[DM_FOR_MEMFDS] = 1, [DM_FOR_SOURCES] = 5, [DM_FOR_REGISTERED] = 1, [DM_FOR_PLACES] = 1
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
	const uint64_t shares[] = {
		[DM_HANDY] = eighth / 2, [DM_WISHED] = eighth, [DM_NEEDED] = UINT64_MAX
	};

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

bool dm_descriptors_abound(enum dm_descriptor_purpose purpose)
{
	return claimed[purpose] <= an_eighth();
}
