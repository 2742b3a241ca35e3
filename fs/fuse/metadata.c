#include "metadata.h"

#include <dm/regions.h>

#include <limits.h>

/* Without `metadata_ttl`. Mappings and the store change behind the kernel's back. */
#define DEFAULT_TIMEOUT 1.0
/* A name that is remembered costs an open the kernel's one retry if it has changed, so one that
 * keeps changing must not be. */
#define SETTLING_SECONDS 1.0

/* By thread id, the OPEN that was last refused. */
static _Atomic uint64_t refusals[1024];

static bool has_settled(const struct stat *status)
{
	struct timespec now = dm_now();
	double age = difftime(now.tv_sec, status->st_ctime) +
		     (double)(now.tv_nsec - status->st_ctim.tv_nsec) / 1e9;

	return age < -SETTLING_SECONDS || age > SETTLING_SECONDS;
}

static bool may_remember(struct dm_node *node, const struct stat *status)
{
	return dm_metadata_ttl(node) && has_settled(status);
}

double dm_attributes_for(struct dm_node *node, struct stat *status)
{
	dm_node_stat(node, status);
	if (node->file && node->file->times_drift)
		return 0;
	if (!may_remember(node, status))
		return DEFAULT_TIMEOUT;
	/* A change from here on is reported, and one just before is in the reply. */
	node->remembered.attributes = true;
	dm_node_stat(node, status);
	return (double)dm_metadata_ttl(node);
}

static double entry_timeout(struct dm_node *node, const struct stat *status)
{
	bool is_directory = S_ISDIR(node->type);

	if (dm_in_tier(node) && node != node->tree->root)
		return 0;
	/* An OPEN does not say which hard link it came by. */
	if (may_remember(node, status) &&
	    (is_directory || status->st_nlink == 1 || !node->tree->store)) {
		node->remembered.name = true;
		return (double)dm_metadata_ttl(node);
	}
	/* A lookup is where a change made in the store from outside is seen, or that a command has
	 * removed a region. */
	return (node->tree->store || dm_in_regions(node)) && !is_directory ? 0 : DEFAULT_TIMEOUT;
}

struct fuse_entry_param dm_entry_for(struct dm_node *node)
{
	struct fuse_entry_param entry = { .ino = dm_id_of(node), .generation = (uint32_t)node->id };

	entry.attr_timeout = dm_attributes_for(node, &entry.attr);
	entry.entry_timeout = entry_timeout(node, &entry.attr);
	node->lookups++;
	return entry;
}

/* An OPEN does not say which name it came by, so all must lead here still. */
static bool names_hold(struct dm_node *node)
{
	struct stat before;
	struct stat after;

	dm_node_stat(node, &before);
	for (unsigned which = 0; !node->remembered.lost_name; which++) {
		char text[NAME_MAX + 1];
		DM_AUTO_NODE struct dm_node *directory = dm_node_name_at(node, which, text);
		DM_AUTO_NODE struct dm_node *found = NULL;

		if (!directory) {
			dm_node_stat(node, &after);
			return which && after.st_mode == before.st_mode &&
			       after.st_uid == before.st_uid && after.st_gid == before.st_gid;
		}
		if (dm_tree_lookup((struct dm_name){ directory, text }, &found) || found != node)
			break;
	}
	return false;
}

static _Atomic uint64_t *refusal_of(fuse_req_t request)
{
	return &refusals[(size_t)fuse_req_ctx(request)->pid % DM_COUNT(refusals)];
}

int dm_check_remembered_name(fuse_req_t request, struct dm_node *node)
{
	uint64_t open = dm_id_of(node) ^ (uint64_t)fuse_req_ctx(request)->pid << 40;
	bool is_retry;

	if (!node->tree->store || !dm_metadata_ttl(node))
		return 0;
	/* That may be through /proc/PID/fd, which means the old file. */
	is_retry = atomic_exchange(refusal_of(request), 0) == open;
	if (is_retry || !node->remembered.name || names_hold(node))
		return 0;
	*refusal_of(request) = open;
	return -ESTALE;
}

void dm_note_failed_lookup(fuse_req_t request)
{
	*refusal_of(request) = 0;
}

/* The name goes first: that takes the directory's lock, and so waits for a LOOKUP or a READDIR that
 * was answered before the change. */
void dm_forget_name(struct dm_kernel_ops *kernel, struct dm_name name)
{
	struct fuse_session *session = dm_fs_of_kernel(kernel)->session;

	if (dm_metadata_ttl(name.directory))
		fuse_lowlevel_notify_inval_entry(session, dm_id_of(name.directory), name.text,
						 strlen(name.text));
	fuse_lowlevel_notify_inval_inode(session, dm_id_of(name.directory), 0, 0);
}

static uint32_t changes_of(struct dm_node *directory)
{
	DM_LOCK(&directory->lock);
	return directory->changes + (uint32_t)directory->modifications;
}

uint64_t dm_listing_version(struct dm_node *directory)
{
	return directory->remembered.listing_until_ms + changes_of(directory);
}

/* An OPENDIR without FOPEN_KEEP_CACHE would drop it too, but only after a second one had read it.
 * The kernel notices its own changes only at offset 0, and so not after a seekdir(3). */
void dm_expire_listing(struct dm_fs *fs, struct dm_node *directory)
{
	struct dm_remembered *remembered = &directory->remembered;
	uint64_t until_ms = remembered->listing_until_ms;
	uint32_t changes = changes_of(directory);
	uint64_t now_ms = dm_clock_ms();

	if (now_ms < until_ms && changes == remembered->listed_changes)
		return;
	if (until_ms)
		fuse_lowlevel_notify_inval_inode(fs->session, dm_id_of(directory), 0, 0);
	remembered->listing_until_ms = now_ms + dm_metadata_ttl(directory) * 1000;
	remembered->listed_changes = changes;
}

void dm_outdate_listing(struct dm_node *directory)
{
	directory->remembered.listing_until_ms = 1;
}
