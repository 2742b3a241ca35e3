#include <dm/cached_buffer.h>
#include <dm/tier.h>
#include <dm/write_token.h>

#define POLL_MS 2
/* The kernel tells of a close only after close(2) has returned. */
#define CLOSE_GRACE_MS 200
/* A writable hold that has ended may turn out to have changed nothing. */
#define SCAN_GRACE_MS 2000

static struct dm_cached_buffer *bottom_of(struct dm_file *file)
{
	return dm_cached_buffer_from(dm_node_bottom(file->node)->file);
}

enum dm_token_place dm_write_token_place(struct dm_file *file)
{
	struct dm_cached_buffer *bottom = bottom_of(file);

	if (!bottom->token_owner)
		return DM_TOKEN_FREE;
	DM_LOCK(&bottom->file.node->tree->lock);
	for (const struct dm_file *at = bottom->token_owner; at; at = dm_file_below(at))
		if (at == file)
			return bottom->token_owner == file ? DM_TOKEN_HERE : DM_TOKEN_ABOVE;
	return bottom->token_owner ? DM_TOKEN_ELSEWHERE : DM_TOKEN_FREE;
}

struct dm_node *dm_write_token_get_owner(struct dm_file *file)
{
	struct dm_cached_buffer *bottom = bottom_of(file);

	DM_LOCK(&bottom->file.node->tree->lock);
	return bottom->token_owner ? dm_node_get(bottom->token_owner->node) : NULL;
}

/* Returns NULL, or a reference to the node of the file that has the token instead. */
static struct dm_node *try_take(struct dm_file *file)
{
	struct dm_cached_buffer *bottom = bottom_of(file);

	DM_LOCK(&file->node->lock);
	DM_LOCK(&bottom->file.node->tree->lock);
	if (!bottom->token_owner)
		bottom->token_owner = dm_node_get(file->node)->file;
	if (bottom->token_owner != file)
		return dm_node_get(bottom->token_owner->node);
	dm_buffer_cache(file)->token_takers++;
	return NULL;
}

/* Gives -EBUSY, or 0 if `owner` may be about to give the token up. */
static int check_owner(struct dm_file *owner, unsigned waited_ms, struct dm_error *error)
{
	const struct dm_buffer_cache *cache = dm_buffer_cache(owner);
	const char *device = dm_file_device(owner)->config.name;

	dm_holds_reap_file(owner);
	DM_LOCK(&owner->node->lock);
	if (bottom_of(owner)->token_owner != owner)
		return 0;
	if (cache->token_takers && !owner->writers && owner->referrers)
		return dm_fail(error, EBUSY, "a region can write it through %s; remove that first",
			       device);
	if (cache->token_takers || owner->writing_holders)
		return !cache->cached.dirty_bytes && waited_ms < CLOSE_GRACE_MS
			       ? 0
			       : dm_fail(error, EBUSY, "it is open for writing on %s", device);
	if (cache->cached.dirty_bytes || cache->cached.wrote_through || waited_ms >= SCAN_GRACE_MS)
		return dm_fail(error, EBUSY, "it is dirty on %s; commit it there first", device);
	return 0;
}

/* Changes to a file that is stale in the store itself go to a conflict file, as with no tier. */
static int check_current(struct dm_file *file, struct dm_error *error)
{
	struct dm_store_file *store_file = dm_file_stored(file);

	if (!dm_file_below(file))
		return 0;
	dm_store_file_revalidate(store_file);
	if (!dm_store_file_is_stale(store_file) || bottom_of(file)->stored->source.stale)
		return 0;
	return dm_fail(error, ESTALE, "it has been changed through another device");
}

int dm_write_token_take(struct dm_file *file, struct dm_file **taken, struct dm_error *error)
{
	int result;

	if (!dm_file_is(file, DM_KIND_CACHED) || !bottom_of(file)->file.node->tree->device->is_tier)
		return 0;
	if (dm_buffer_make_cache(file))
		return -ENOMEM;
	for (unsigned waited_ms = 0;; waited_ms += POLL_MS) {
		DM_AUTO_NODE struct dm_node *owner = try_take(file);

		if (!owner)
			break;
		result = check_owner(owner->file, waited_ms, error);
		if (result)
			return result;
		dm_sleep_ms(POLL_MS);
	}
	*taken = file;
	result = check_current(file, error);
	if (result)
		dm_write_token_put(taken);
	return result;
}

void dm_write_token_put(struct dm_file **taken)
{
	struct dm_file *file = DM_TAKE(*taken);

	if (!file)
		return;
	DM_LOCK(&file->node->lock);
	dm_buffer_cache(file)->token_takers--;
	dm_write_token_review(file);
}

static bool has_unsynced_changes(const struct dm_cached_file *cached)
{
	return cached->dirty_bytes || cached->needs_scan || cached->scanning ||
	       cached->wrote_through;
}

void dm_write_token_review(struct dm_file *file)
{
	const struct dm_buffer_cache *cache = dm_buffer_cache(file);
	struct dm_cached_buffer *bottom = bottom_of(file);

	if (bottom->token_owner != file || cache->token_takers || file->writing_holders ||
	    (has_unsynced_changes(&cache->cached) && (file->state == DM_FILE_LIVE || file->uses)))
		return;
	pthread_mutex_lock(&bottom->file.node->tree->lock);
	bottom->token_owner = NULL;
	pthread_mutex_unlock(&bottom->file.node->tree->lock);
	dm_node_put(file->node);
}
