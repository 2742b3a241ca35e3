/* Telling our changes to a store file from everyone else's. */
#include "posix.h"

#include <dm/hash.h>

#include <endian.h>

/* The coarsest times are FAT's two seconds; the third is for clocks that differ. */
#define TICK_SECONDS 3

/* Whether the store seems to keep whole seconds. */
static bool is_coarse(const struct known_inode *known)
{
	return !known->mtime.tv_nsec && !known->ctime.tv_nsec;
}

static bool is_recent(struct timespec time)
{
	time_t now = dm_now().tv_sec;

	return time.tv_sec > now - TICK_SECONDS && time.tv_sec < now + TICK_SECONDS;
}

static void remember(struct posix_file *file, const struct stat *status)
{
	struct known_inode known = { .size = (uint64_t)status->st_size,
				     .mtime = status->st_mtim,
				     .ctime = status->st_ctim,
				     .mode = status->st_mode & ALLPERMS,
				     .uid = status->st_uid,
				     .gid = status->st_gid,
				     .nlink = (uint32_t)status->st_nlink };

	DM_LOCK(&file->base.lock);
	if (is_coarse(&known) || !dm_same_time(known.ctime, file->known.ctime))
		file->base.generation++;
	file->known = known;
	file->outdated = false;
	dm_store_file_set_size(&file->base, known.size, (uint64_t)status->st_blocks * 512);
}

/* Takes `status` for the file's version. The owner is told first, since a lookup that finds the
 * version current does not wait for the lease. Holds the lease. */
static void adopt(struct posix_file *file, struct stat status, bool touched)
{
	if (file->removed)
		status.st_nlink = 0;
	upcalls_of(file)->show(file->base.owner, &status, touched);
	remember(file, &status);
}

void dm_posix_init_coherence(struct posix_file *file, const struct stat *status)
{
	file->base.generation = 1;
	remember(file, status);
	if (is_coarse(&file->known) && status->st_size && is_recent(status->st_mtim)) {
		file->base.coherence = DM_RACY;
		file->racy_until_ms = dm_clock_ms() + TICK_SECONDS * UINT64_C(1000);
	}
}

/* Some stores go by path, and answer for whichever file has the name now. */
static bool has_our_size(const struct posix_file *file, const struct stat *status)
{
	return has_our_number(file, status) && (uint64_t)status->st_size == file->known.size;
}

/* Write-back keeps set-id bits, so data written under other rights must not get them. */
static bool gains_set_id(const struct known_inode *known, const struct stat *status)
{
	mode_t bits = status->st_mode & (S_ISUID | S_ISGID);

	return bits && (bits & ~known->mode || status->st_uid != known->uid ||
			status->st_gid != known->gid);
}

/* Until rclone has uploaded a changed file, reading that sets its mtime, and closing it puts the
 * old one back. */
static bool mtime_may_drift(const struct posix_file *file, const struct stat *status)
{
	return file->base.store->by_path &&
	       (file->base.data_changes || is_recent(status->st_mtim) ||
		is_recent(file->known.mtime));
}

static bool has_new_identity(const struct known_inode *known, const struct stat *status)
{
	return (status->st_mode & ALLPERMS) != known->mode || status->st_uid != known->uid ||
	       status->st_gid != known->gid || status->st_nlink != known->nlink;
}

/* What `status` says that others have done since the version. Holds the lease or the lock. */
static enum dm_coherence classify(const struct posix_file *file, const struct stat *status)
{
	const struct known_inode *known = &file->known;

	if (!has_our_size(file, status) || gains_set_id(known, status) ||
	    (!dm_same_time(status->st_mtim, known->mtime) && !mtime_may_drift(file, status)))
		return DM_REWRITTEN;
	if (!status->st_nlink && known->nlink)
		return DM_DETACHED;
	if (dm_same_time(status->st_ctim, known->ctime))
		return DM_CURRENT;
	return has_new_identity(known, status) ? DM_TOUCHED : DM_AMBIGUOUS;
}

/* Whether a change of ours that has ended explains `status`. */
static bool is_own_change(const struct posix_file *file, const struct stat *status)
{
	return file->outdated ||
	       (file->unflushed && (status->st_nlink || file->removed) &&
		has_our_size(file, status) && !gains_set_id(&file->known, status));
}

/* A remote store may give a new file its times only when it arrives, well after we closed it. While
 * the file is empty, new times can hide no new bytes. */
static bool is_still_empty(const struct posix_file *file, const struct stat *status)
{
	const struct known_inode *known = &file->known;

	return store_of(file)->remote && !known->size && has_our_size(file, status) &&
	       !has_new_identity(known, status);
}

/* Moves the file to the state that a fresh status shows. A lookup may assume the worst of an
 * ambiguous file, which is right when it costs no more than a reload. Holds the lease. */
static void revalidate(struct posix_file *file, const struct stat *status, bool for_lookup)
{
	enum dm_coherence found = classify(file, status);

	if (file->changing)
		return;
	if (is_own_change(file, status)) {
		adopt(file, *status, false);
		return;
	}
	file->base.outside_size = (uint64_t)status->st_size;
	if (!is_still_empty(file, status))
		dm_store_file_degrade(&file->base, found);
	if (for_lookup && file->base.coherence == DM_AMBIGUOUS)
		dm_store_file_notify(&file->base, DM_STORE_AMBIGUOUS);
	if (found != DM_CURRENT && !dm_store_file_is_stale(&file->base))
		adopt(file, *status, true);
}

static bool is_current(struct posix_file *file, const struct stat *status)
{
	DM_LOCK(&file->base.lock);
	return classify(file, status) == DM_CURRENT;
}

static void expire_racy(struct posix_file *file)
{
	DM_LOCK(&file->base.lock);
	if (file->racy_until_ms && dm_clock_ms() >= file->racy_until_ms)
		dm_store_file_degrade(&file->base, DM_AMBIGUOUS);
}

bool dm_posix_is_at(struct posix_file *file, int directory, const char *name,
		    const struct stat *status)
{
	struct stat fresh;

	expire_racy(file);
	if (dm_store_file_is_stale(&file->base))
		return false;
	if (is_current(file, status) && file->base.coherence < DM_AMBIGUOUS)
		return true;
	/* We may have changed it since `status` was taken; under the lease, we cannot. */
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	if (dm_posix_examine(store_of(file), directory, name, &fresh) ||
	    !upcalls_of(file)->matches(file->base.owner, &fresh))
		return false;
	revalidate(file, &fresh, true);
	return !dm_store_file_is_stale(&file->base);
}

/* A remote store answers -ESTALE for a file that has lost its last name, perhaps before we learn
 * that it did so by our hand. */
void dm_posix_note_loss(struct posix_file *file)
{
	DM_LOCK(&file->base.lock);
	if (!file->removed && !file->removing)
		dm_store_file_degrade(&file->base, DM_DETACHED);
}

/* Holds the lease, as does the next. */
static int examine(struct posix_file *file, struct stat *status)
{
	int result = dm_posix_examine(store_of(file), dm_posix_held_fd(file, FD_PATH), "", status);

	if (result == -ESTALE)
		dm_posix_note_loss(file);
	return result;
}

static int revalidate_leased(struct posix_file *file)
{
	struct stat status;
	int result = examine(file, &status);

	if (result && result != -ESTALE)
		return result;
	if (!result)
		revalidate(file, &status, false);
	return dm_store_file_is_stale(&file->base) ? -ESTALE : 0;
}

int dm_posix_revalidate(struct dm_source *source)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = dm_posix_find(file);
	struct stat status;

	if (fd < 0)
		return fd;
	/* Many may wait for a server at once, as long as nothing has changed. */
	if (store_of(file)->remote && !dm_posix_examine(store_of(file), fd, "", &status) &&
	    is_current(file, &status))
		return dm_store_file_is_stale(&file->base) ? -ESTALE : 0;
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	return revalidate_leased(file);
}

int dm_posix_begin_change(struct posix_file *file)
{
	int fd = dm_posix_find(file);
	int result;

	if (fd < 0)
		return fd;
	dm_store_file_notify(&file->base, DM_STORE_WILL_CHANGE);
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	result = revalidate_leased(file);
	DM_LOCK(&file->base.lock);
	file->changing += !result;
	return result ?: fd;
}

/* The file keeps the time of the user's write, not that of our write-back. Holds the lease. */
static struct dm_attributes times_to_keep(struct posix_file *file)
{
	struct dm_attributes shown;

	upcalls_of(file)->get_attributes(file->base.owner, &shown);
	shown.times[0].tv_nsec = UTIME_OMIT;
	return shown;
}

static void end_change(struct posix_file *file, bool data_changed)
{
	enum dm_coherence racy = DM_RACY;
	struct stat status;
	int result;

	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	if (data_changed) {
		int fd = dm_posix_held_fd(file, FD_WRITE);

		AS_OWNER(fd, futimens(fd, times_to_keep(file).times));
		file->unsynced = file->written = true;
		file->unflushed = store_of(file)->remote;
		file->base.data_changes++;
		file->base.generation++;
	}
	result = examine(file, &status);
	/* Writing removes no name, so someone else has, unless another change of ours has. */
	if (!result && data_changed && !status.st_nlink && file->known.nlink && file->changing == 1)
		dm_store_file_degrade(&file->base, DM_DETACHED);
	else if (!result)
		adopt(file, status, false);
	DM_LOCK(&file->base.lock);
	atomic_compare_exchange_strong(&file->base.coherence, &racy, DM_CURRENT);
	file->racy_until_ms = 0;
	file->outdated |= result != 0;
	file->changing--;
}

void dm_posix_end_change(struct posix_file *file, bool data_changed)
{
	end_change(file, data_changed);
	dm_store_file_notify(&file->base, DM_STORE_CHANGED);
}

bool dm_posix_begin_removal(struct posix_file *file)
{
	DM_LOCK(&file->base.lock);
	file->removing += file->known.nlink <= 1;
	return file->known.nlink <= 1;
}

void dm_posix_end_removal(struct posix_file *file, bool removed)
{
	struct known_inode *known = &file->known;

	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	removed &= file->changing && !dm_store_file_is_stale(&file->base);
	/* The inode would say so too, but the store may fail before it is examined. */
	if (removed)
		upcalls_of(file)->show(file->base.owner,
				       &(struct stat){ .st_mode = known->mode,
						       .st_uid = known->uid,
						       .st_gid = known->gid },
				       false);
	DM_LOCK(&file->base.lock);
	file->removing--;
	if (removed) {
		known->nlink = 0;
		file->removed = store_of(file)->remote;
	}
}

bool dm_posix_was_removed(struct dm_source *source)
{
	for (struct posix_file *file = SOURCE_FILE(source);; dm_sleep_ms(1)) {
		DM_LOCK(&file->base.lock);
		if (!file->removing)
			return file->removed;
	}
}

bool dm_posix_is_lost(struct posix_file *file)
{
	return file->base.store->by_path && dm_posix_was_removed(&file->base.source);
}

void dm_posix_flushed(struct posix_file *file)
{
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	struct dm_attributes kept = times_to_keep(file);

	if (!file->unflushed)
		return;
	if (!revalidate_leased(file) && !dm_same_time(file->known.mtime, kept.times[1])) {
		int fd = dm_posix_held_fd(file, FD_PATH);

		AS_OWNER(fd, utimensat(fd, "", kept.times, AT_EMPTY_PATH));
		revalidate_leased(file);
	}
	file->unflushed = false;
}

/* Holds the lock. */
static bool is_recordable(const struct posix_file *file)
{
	return file->base.coherence == DM_CURRENT && !file->outdated && file->known.nlink &&
	       file->known.size && !file->base.store->config.readonly;
}

bool dm_posix_is_recordable(struct dm_store_file *base)
{
	DM_LOCK(&base->lock);
	return is_recordable(POSIX_FILE(base));
}

bool dm_posix_get_version(struct dm_store_file *base, struct dm_version *version)
{
	struct posix_file *file = POSIX_FILE(base);
	const struct known_inode *known = &file->known;
	DM_AUTO_FREE char *path =
		store_of(file)->remote ? upcalls_of(file)->path(base->owner) : NULL;

	DM_LOCK(&base->lock);
	/* Records have these, so they are a stored format. */
	const uint64_t words[] = { htole64(file->number),
				   htole64(known->size),
				   htole64((uint64_t)known->mtime.tv_sec),
				   htole64((uint64_t)known->mtime.tv_nsec),
				   htole64((uint64_t)known->ctime.tv_sec),
				   htole64((uint64_t)known->ctime.tv_nsec) };

	*version = (struct dm_version){ .size = known->size, .generation = base->generation };
	memcpy(version->opaque, words, sizeof(version->opaque));
	/* With coarse times and changing inode numbers, one shard could pass for the next. */
	if (store_of(file)->remote && is_coarse(known))
		version->tiebreak =
			(path ? XXH3_64bits(basename(path), strlen(basename(path))) : 0) | 1;
	return is_recordable(file) && !file->unsynced && !file->changing;
}
