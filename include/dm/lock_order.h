/* The lock order. Whoever holds one of these locks takes only later ones. All the locks of a
 * tier are later than the leases and read-write locks of the devices above it.
 *
 * With DM_DEBUG, as `make DEBUG=1` and the sanitized builds define it, every lock that is taken is
 * checked against that, and so is the rule that no mutex is held across I/O. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum dm_lock_rank {
	/* A mutex with no rank guards a list or a few counters, or is a back end's own. Under it,
	 * only others with no rank are taken. */
	DM_LOCK_UNRANKED,

	/* Leases and read-write locks. They order I/O, and are held across it. */
	DM_LOCK_CONTROL,      /* the writes to one open of a control file */
	DM_LOCK_SNAPSHOT,     /* what that open reads */
	DM_LOCK_SWEEP,        /* dm_pagecache.sweeping or .catching_up */
	DM_LOCK_MAPPER,       /* one request to a mapper process */
	DM_LOCK_RETRIEVE,     /* one request for the bytes of the kernel's pages */
	DM_LOCK_HASHES,       /* dm_pagecache.hashes_lock: a transfer of the kernel's pages, and its
				 hashes */
	DM_LOCK_VIEW_IO,      /* a view's dm_file.io_lock */
	DM_LOCK_REGION_IO,    /* any other region's */
	DM_LOCK_MIRROR_ROOM,  /* dm_region_index.room: finding memory for a mirror */
	DM_LOCK_MIRROR,       /* dm_mirror_memory.lock */
	DM_LOCK_MIRROR_WRITE, /* dm_mirror_memory.changing */
	DM_LOCK_BUFFER_IO,   /* a buffer's io_lock: shared to read and write, exclusive to shrink */
	DM_LOCK_WRITEBACK,   /* a cached file's right to change its source */
	DM_LOCK_APPEND_PASS, /* dm_checksums.pass_lease */
	DM_LOCK_PATHS, /* dm_store.paths: shared to reach a file by name, exclusive to rename */
	DM_LOCK_NAME,  /* dm_store.names[]: one name, across its lookup or change */
	DM_LOCK_INODE, /* dm_store_file.inode_lease */
	DM_LOCK_BANK,  /* a space in a bank with an account, while blocks come or go */

	/* Mutexes. They guard memory, and are never held across I/O. */
	DM_LOCK_NODE,       /* a node's attributes, and its file's state */
	DM_LOCK_STORE_FILE, /* dm_store_file.lock or dm_checksums.lock */
};

#ifndef DM_DEBUG

#define DM_RANK_MUTEX(lock, rank) ((void)0)
#define DM_RANK_RWLOCK(lock, rank) ((void)0)
#define dm_note_lock(lock, rank, waits) ((void)0)
#define dm_note_unlock(lock) ((void)0)
#define dm_assert_may_wait() ((void)0)
#define DM_ENTER_TIER() ((void)0)

#else

/* The rank is kept in a member that glibc uses only for adaptive mutexes, or not at all. */
#define DM_RANK_MUTEX(lock, rank) ((lock)->__data.__spins = (rank))
#define DM_RANK_RWLOCK(lock, rank) ((lock)->__data.__pad3 = (rank))

/* These abort with a backtrace. The order does not bind a lock that is only tried. */
void dm_note_lock(const void *lock, enum dm_lock_rank rank, bool waits);
void dm_note_unlock(const void *lock);
/* Before store or device I/O: no mutex may be held. */
void dm_assert_may_wait(void);

/* Until the end of the block, the locks that are taken are a tier's: the order starts again. */
#define DM_ENTER_TIER() DM_CLEANUP(dm_note_tier_exit) size_t tier_entry = dm_note_tier_entry()
size_t dm_note_tier_entry(void);
void dm_note_tier_exit(const size_t *entry);

int dm_checked_mutex_lock(pthread_mutex_t *lock);
int dm_checked_mutex_unlock(pthread_mutex_t *lock);
int dm_checked_rwlock(pthread_rwlock_t *lock, int (*take)(pthread_rwlock_t *lock));
int dm_checked_rwlock_unlock(pthread_rwlock_t *lock);

#define pthread_mutex_lock(lock) dm_checked_mutex_lock(lock)
#define pthread_mutex_unlock(lock) dm_checked_mutex_unlock(lock)
#define pthread_rwlock_rdlock(lock) dm_checked_rwlock(lock, pthread_rwlock_rdlock)
#define pthread_rwlock_wrlock(lock) dm_checked_rwlock(lock, pthread_rwlock_wrlock)
#define pthread_rwlock_trywrlock(lock) dm_checked_rwlock(lock, pthread_rwlock_trywrlock)
#define pthread_rwlock_unlock(lock) dm_checked_rwlock_unlock(lock)

#endif
