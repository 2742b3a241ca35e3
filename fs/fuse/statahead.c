#include "statahead.h"

#include <dm/regions.h>

#define EARNED_PER_LOOKUP 16
#define MOST_EARNED 4096

/* By thread id. Threads that share one take it from each other. */
static struct account {
	_Atomic pid_t thread;
	struct dm_node *_Atomic listed; /* only ever compared */
	atomic_int credit;
} accounts[256];

static struct account *account_of(fuse_req_t request)
{
	return &accounts[(size_t)fuse_req_ctx(request)->pid % DM_COUNT(accounts)];
}

static bool keeps_entries(const struct dm_device *device)
{
	return !device->store || device->config.metadata_ttl;
}

bool dm_statahead_is_useful(const struct dm_engine *engine)
{
	for (unsigned i = 0; i < engine->device_count; i++)
		if (keeps_entries(engine->devices[i]))
			return true;
	return false;
}

void dm_statahead_note_listing(fuse_req_t request, struct dm_node *directory)
{
	struct account *account = account_of(request);
	pid_t thread = fuse_req_ctx(request)->pid;

	if (atomic_exchange(&account->thread, thread) != thread)
		account->credit = 0;
	account->listed = directory;
}

void dm_statahead_note_lookup(fuse_req_t request, struct dm_node *directory, struct dm_node *found)
{
	struct account *account = account_of(request);

	if (!S_ISDIR(found->type) && account->thread == fuse_req_ctx(request)->pid &&
	    account->listed == directory && account->credit < MOST_EARNED)
		account->credit += EARNED_PER_LOOKUP;
}

struct dm_node *dm_statahead_lookup(fuse_req_t request, struct dm_name name)
{
	struct account *account = account_of(request);
	struct dm_node *node;

	if (account->credit <= 0 || !name.directory || dm_in_regions(name.directory) ||
	    !keeps_entries(name.directory->tree->device))
		return NULL;
	account->credit--;
	return dm_tree_lookup(name, &node) ? NULL : node;
}
