/* The kernel's opens of a file. */
#include <dm/access.h>
#include <dm/pagecache.h>
#include <dm/write_token.h>

#include <fcntl.h>

/* For the RELEASE of a reader that has just closed. */
#define CLOSE_GRACE_MS 20

static int expose(struct dm_file *file, struct dm_error *error)
{
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;
	struct dm_space *space = file->ops->space(file);
	int result = space ? dm_space_descriptor(space, error) : -ENOMEM;

	if (result >= 0)
		result = kernel->expose(kernel, result);
	if (result < 0)
		return dm_fail_call(error, result, "cannot give the kernel its memory");
	file->backing_id = result;
	return 0;
}

/* Holds the node's lock. */
static void count_close(struct dm_handle *handle)
{
	struct dm_file *file = handle->file;
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;

	LIST_REMOVE(handle, link);
	file->writers -= handle->writable;
	if (!--file->opens && file->backing_id) {
		kernel->withdraw(kernel, file->backing_id);
		file->backing_id = 0;
		/* It ends at the next look, so that a file that is opened again and again keeps it.
		 */
		if (file->soft_hold)
			dm_ticker_wake(&dm_file_device(file)->holds.ticker);
		/* With a store, the scan that follows the last hold settles this. */
		if (file->times_drift && !dm_file_is(file, DM_KIND_CACHED))
			file->times_drift = dm_space_is_shared(file->ops->space(file));
	}
}

/* For a first open. Holds the node's lock. */
static int choose_access(struct dm_file *file, int flags, bool is_model, uid_t uid,
			 struct dm_error *error)
{
	file->not_direct = dm_access_obstacle(file, flags, is_model);
	file->opens_hold = dm_access_takes_holds(file);
	if (!file->not_direct && dm_file_is(file, DM_KIND_CACHED) && !file->soft_hold &&
	    (!file->opens_hold || dm_holds_admit(file, uid, &(struct dm_ranges){ 0 }, NULL)) &&
	    dm_soft_hold_begin(file))
		file->not_direct = "the open files fill overdraft_limit";
	return file->not_direct ? 0 : expose(file, error);
}

/* For a direct open of a stored file. Past `hold_limit` it shares the soft hold, which takes
 * nothing from other users. Holds the node's lock. */
static int hold_for_open(struct dm_handle *handle, const struct dm_caller *caller,
			 struct dm_error *error)
{
	struct dm_file *file = handle->file;
	bool writable = handle->readable && handle->writable;
	int result = file->opens_hold
			     ? dm_hold_begin(file, caller, writable, NULL, &handle->holder, NULL)
			     : 0;

	if (handle->holder || (result && result != -EDQUOT))
		return result;
	if (!file->soft_hold && dm_soft_hold_begin(file))
		return dm_fail(error, EDQUOT,
			       "others have it open directly, and one more such open would pass "
			       "both hold_limit and overdraft_limit");
	if (writable)
		dm_soft_hold_add_writer(file);
	return 0;
}

static int count_open(struct dm_handle *handle, int flags, bool is_model,
		      const struct dm_caller *caller, struct dm_error *error)
{
	struct dm_file *file = handle->file;
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;
	int result = 0;

	DM_LOCK(&file->node->lock);
	if (!file->opens && (result = choose_access(file, flags, is_model, caller->uid, error))) {
		dm_ticker_wake(&dm_file_device(file)->holds.ticker);
		return result;
	}
	LIST_INSERT_HEAD(&file->handles, handle, link);
	file->opens++;
	file->writers += handle->writable;
	file->direct_writers += handle->writable && file->backing_id;
	handle->backing_id = file->backing_id;
	if (file->backing_id && handle->readable && handle->writable &&
	    !atomic_exchange(&file->times_drift, true))
		kernel->forget_attributes(kernel, file->node);
	if (!file->backing_id || !dm_file_is(file, DM_KIND_CACHED))
		return 0;
	result = hold_for_open(handle, caller, error);
	if (result)
		count_close(handle);
	return result;
}

/* With a store: one O_PATH, one for its memory in each tier, two to read it and one to write it. */
static unsigned descriptors_for(const struct dm_device *device, bool loads, bool writable)
{
	unsigned count =
		device->store ? 2U + 2 * loads + writable : device->access == DM_ACCESS_DIRECT;

	for (; device->tier; device = device->tier)
		count++;
	return count;
}

int dm_file_admit(const struct dm_device *device, const struct dm_handle *handle,
		  const struct dm_caller *caller, struct dm_ticket *ticket, struct dm_error *error)
{
	unsigned cost =
		descriptors_for(device, handle && handle->file->size, !handle || handle->writable);

	if (!cost || !dm_descriptors_admit(caller->pid, cost, ticket))
		return 0;
	return dm_fail(
		error, EMFILE,
		"too many files are open for the daemon's limit on descriptors (ulimit -Hn)");
}

static bool has_only_soft_readers(struct dm_file *file)
{
	if (!dm_soft_hold_reap(file))
		return false;
	DM_LOCK(&file->node->lock);
	return !file->writers && !dm_file_is_held(file);
}

/* A mapping must not dirty a page that is older than what another device has written. */
static int take_token(struct dm_file *file, struct dm_file **token, struct dm_error *error)
{
	int result = dm_tree_check_writable(file->node->tree, error)
			     ?: dm_write_token_take(file, token, error);

	return !result && *token && dm_file_has_outdated_pages(file) ? -ESTALE : result;
}

static int open_handle(struct dm_file *file, int flags, const struct dm_caller *caller,
		       struct dm_ticket *ticket, struct dm_handle **opened, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(file);
	DM_AUTO_FREE struct dm_handle *handle = calloc(1, sizeof(*handle));
	DM_AUTO_TOKEN struct dm_file *token = NULL;
	bool is_model;
	int result = 0;

	if (!used || !handle)
		return used ? -ENOMEM : -ESTALE;
	handle->file = file;
	handle->readable = (flags & O_ACCMODE) != O_WRONLY;
	handle->writable = (flags & O_ACCMODE) != O_RDONLY;
	if (handle->writable && (result = take_token(file, &token, error)))
		return result;
	if (handle->writable)
		dm_file_stays_busy(file, has_only_soft_readers, CLOSE_GRACE_MS);
	/* Reads that the kernel serves would never make it resident. */
	if (dm_file_is_kept_whole(file) && dm_access_lacks_only_pages(file))
		dm_file_drop_kept(file);
	is_model = !handle->writable && dm_access_sees_model(file);
	DM_LOCK_SHARED(&file->io_lock);
	if (!ticket->cost && !ticket->reserved && !DM_LOCKED(&file->node->lock, file->opens))
		result = dm_file_admit(dm_file_device(file), handle, caller, ticket, error);
	if (!result && handle->writable && file->read_only)
		result = dm_fail(error, EACCES,
				 "its source was not open to writing when it was made");
	if (!result && file->ops->open)
		result = file->ops->open(file, handle->writable, error);
	result = result ?: count_open(handle, flags, is_model, caller, error);
	if (result)
		return result;
	handle->token = DM_TAKE(token);
	handle->ticket = *ticket;
	*ticket = (struct dm_ticket){ 0 };
	dm_node_get(DM_TAKE(used)->node);
	*opened = DM_TAKE(handle);
	return 0;
}

/* With a store we must see every write(2). And the kernel's own descriptor of the memory would keep
 * O_APPEND, whatever fcntl(2) does later. */
static bool passes_writes_through(const struct dm_handle *handle, int flags)
{
	return !handle->writable || !(dm_file_is(handle->file, DM_KIND_CACHED) || flags & O_APPEND);
}

static void note_joined_writer(const struct dm_handle *handle, const struct dm_caller *caller)
{
	struct dm_file *file = handle->file;
	struct dm_error note;

	if (!handle->backing_id || !handle->readable || !handle->writable || handle->holder ||
	    !dm_file_is(file, DM_KIND_CACHED) || atomic_exchange(&file->warned_of_msync, true))
		return;
	dm_explain(&note,
		   "it was opened for writing while its readers had it direct; fsync, commit "
		   "and the timer save what is written through a mapping, but msync does not");
	dm_report_node(file->node, caller->uid, "msync", -EOPNOTSUPP, &note);
}

int dm_file_open(struct dm_file *file, int flags, const struct dm_caller *caller,
		 struct dm_ticket *ticket, struct dm_handle **opened, struct dm_error *error)
{
	int result = open_handle(file, flags, caller, ticket, opened, error);

	if (result)
		return result;
	note_joined_writer(*opened, caller);
	if ((*opened)->backing_id)
		(*opened)->direct_io = !passes_writes_through(*opened, flags);
	else if ((result = dm_pagecache_open(*opened)))
		dm_file_close(DM_TAKE(*opened));
	return result;
}

struct dm_handle *dm_handle_get(struct dm_handle *handle)
{
	handle->extra_references++;
	return handle;
}

static void close_handle(struct dm_handle *closed)
{
	DM_AUTO_FREE struct dm_handle *handle = closed;
	DM_AUTO_NODE struct dm_node *node = handle->file->node;
	DM_AUTO_USE struct dm_file *file = handle->file;
	struct dm_pagecache *cache = dm_pagecache_close(handle);

	pthread_mutex_lock(&node->lock);
	count_close(handle);
	if (handle->writable && file->ops->writer_closed)
		file->ops->writer_closed(file);
	if (handle->writable && file->ops->background_due &&
	    file->ops->background_due(file, dm_clock_ms(), false) != DM_DUE_NEVER)
		dm_flusher_watch(file);
	pthread_mutex_unlock(&node->lock);
	dm_write_token_put(&handle->token);
	dm_descriptors_dismiss(&handle->ticket);
	dm_pagecache_drop(cache);
	if (handle->holder)
		dm_hold_linger(handle->holder);
}

void dm_file_close(struct dm_handle *handle)
{
	if (!handle->extra_references--)
		close_handle(handle);
}

void dm_file_destroy(struct dm_file *file)
{
	/* After SIGTERM, the kernel never closes what was open. */
	for (struct dm_handle *handle, *next = LIST_FIRST(&file->handles); (handle = next);) {
		next = LIST_NEXT(handle, link);
		free(handle);
	}
	dm_pagecache_free(file->pagecache);
	dm_radix_clear(&file->kept_chunks);
	dm_ranges_remove(&file->pins, DM_WHOLE);
	pthread_rwlock_destroy(&file->io_lock);
	if (file->ops->destroy)
		file->ops->destroy(file);
	else
		free(file);
}
