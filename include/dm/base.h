/* What every file uses: ranges, arithmetic, scoped cleanup and the clock. */
#pragma once

#include <dm/lock_order.h>

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* For closefrom() and strerrorname_np(). */
#if defined __GLIBC__ && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#error "devmemfs needs glibc 2.34 or later, as in Debian 12, Ubuntu 22.04 and RHEL 9"
#endif

#define DM_KIB (UINT64_C(1) << 10)
#define DM_MIB (UINT64_C(1) << 20)
#define DM_GIB (UINT64_C(1) << 30)

/* No file is larger, so the sum of two offsets fits in 64 bits. */
#define DM_SIZE_MAX ((uint64_t)INT64_MAX)

#define DM_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DM_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define DM_PRINTF(string, first) __attribute__((format(printf, string, first)))

struct dm_range {
	uint64_t offset;
	uint64_t length;
};

/* All of a file, whatever its size. */
#define DM_WHOLE ((struct dm_range){ 0, DM_SIZE_MAX })

static inline uint64_t dm_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t dm_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t dm_div_up(uint64_t value, uint64_t unit)
{
	return value / unit + (value % unit != 0);
}

static inline uint64_t dm_round_up(uint64_t value, uint64_t unit)
{
	return dm_div_up(value, unit) * unit;
}

static inline uint64_t dm_round_down(uint64_t value, uint64_t unit)
{
	return value - value % unit;
}

static inline uint64_t dm_end(struct dm_range range)
{
	return range.offset + range.length;
}

/* The range from `start` up to `end`; empty if `end` comes first. */
static inline struct dm_range dm_span(uint64_t start, uint64_t end)
{
	return (struct dm_range){ start, end > start ? end - start : 0 };
}

/* The part of `range` that lies below `size`. */
static inline struct dm_range dm_clip(struct dm_range range, uint64_t size)
{
	return dm_span(range.offset, dm_min(dm_end(range), size));
}

static inline struct dm_range dm_overlap(struct dm_range a, struct dm_range b)
{
	return dm_span(dm_max(a.offset, b.offset), dm_min(dm_end(a), dm_end(b)));
}

/* The start of `range`, up to the next multiple of `unit`. */
static inline struct dm_range dm_first_piece(struct dm_range range, uint64_t unit)
{
	return dm_clip(range, dm_round_down(range.offset, unit) + unit);
}

/* Visits `range` in pieces that cross no multiple of `unit`. */
#define DM_FOR_PIECES(piece, range, unit)                                                          \
	for (struct dm_range piece = dm_first_piece(range, unit); (piece).length;                  \
	     (piece) = dm_first_piece(dm_span(dm_end(piece), dm_end(range)), unit))

/* The smallest run of whole units that contains `range`. */
static inline struct dm_range dm_widen(struct dm_range range, uint64_t unit)
{
	if (!range.length)
		return range;
	return dm_span(dm_round_down(range.offset, unit), dm_round_up(dm_end(range), unit));
}

/* The whole units that `range` contains. */
static inline struct dm_range dm_narrow(struct dm_range range, uint64_t unit)
{
	return dm_span(dm_round_up(range.offset, unit), dm_round_down(dm_end(range), unit));
}

/* Turns a system call's -1 into -errno. */
static inline int dm_sys(long result)
{
	return result < 0 ? -errno : (int)result;
}

/* Adds to `*used` unless that would pass `limit`. */
static inline bool dm_add_within(_Atomic uint64_t *used, uint64_t amount, uint64_t limit)
{
	uint64_t before = *used;

	do {
		if (amount && (before > limit || amount > limit - before))
			return false;
	} while (!atomic_compare_exchange_weak(used, &before, before + amount));
	return true;
}

/* Scoped cleanup, the one idiom for memory, descriptors and locks. */

#define DM_CLEANUP(function) __attribute__((cleanup(function), unused))
#define DM_AUTO_FREE DM_CLEANUP(dm_cleanup_free)
#define DM_AUTO_CLOSE DM_CLEANUP(dm_cleanup_close)

#define DM_JOIN_(a, b) a##b
#define DM_JOIN(a, b) DM_JOIN_(a, b)

/* Each holds its lock until the end of the enclosing block. */
#define DM_LOCK(mutex)                                                                             \
	DM_CLEANUP(dm_cleanup_mutex) pthread_mutex_t *DM_JOIN(guard, __LINE__) = dm_lock_(mutex)
#define DM_LOCK_SHARED(lock)                                                                       \
	DM_CLEANUP(dm_cleanup_rwlock) pthread_rwlock_t *DM_JOIN(guard, __LINE__) = dm_share_(lock)
#define DM_LOCK_EXCLUSIVE(lock)                                                                    \
	DM_CLEANUP(dm_cleanup_rwlock) pthread_rwlock_t *DM_JOIN(guard, __LINE__) = dm_own_(lock)

/* The value of an expression that needs the lock. */
#define DM_LOCKED(mutex, value)                                                                    \
	({                                                                                         \
		DM_LOCK(mutex);                                                                    \
		value;                                                                             \
	})
#define DM_SHARED(lock, value)                                                                     \
	({                                                                                         \
		DM_LOCK_SHARED(lock);                                                              \
		value;                                                                             \
	})
#define DM_EXCLUSIVE(lock, value)                                                                  \
	({                                                                                         \
		DM_LOCK_EXCLUSIVE(lock);                                                           \
		value;                                                                             \
	})

/* Moves a pointer out of a variable that would clean it up. */
#define DM_TAKE(pointer)                                                                           \
	({                                                                                         \
		__typeof__(pointer) taken_ = (pointer);                                            \
		(pointer) = NULL;                                                                  \
		taken_;                                                                            \
	})

static inline int dm_take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void dm_cleanup_free(void *pointer)
{
	free(*(void **)pointer);
}

static inline void dm_cleanup_close(int *fd)
{
	if (*fd >= 0)
		close(dm_take_fd(fd));
}

static inline pthread_mutex_t *dm_lock_(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline pthread_rwlock_t *dm_share_(pthread_rwlock_t *lock)
{
	pthread_rwlock_rdlock(lock);
	return lock;
}

static inline pthread_rwlock_t *dm_own_(pthread_rwlock_t *lock)
{
	pthread_rwlock_wrlock(lock);
	return lock;
}

static inline void dm_cleanup_mutex(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

static inline void dm_cleanup_rwlock(pthread_rwlock_t **lock)
{
	pthread_rwlock_unlock(*lock);
}

/* Readers cannot starve a writer of this lock, so no thread may share it twice. */
static inline void dm_rwlock_init(pthread_rwlock_t *lock)
{
	*lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

/* Time. */

static inline struct timespec dm_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}

static inline bool dm_same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static inline bool dm_earlier(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

/* A clock that never steps. */
static inline uint64_t dm_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t dm_clock_ms(void)
{
	return dm_clock_ns() / 1000000;
}

static inline void dm_sleep_ms(unsigned ms)
{
	usleep(ms * 1000);
}

/* Waits for `cond`, but no longer than `ms`. Returns false if the time ran out. */
static inline bool dm_wait_ms(pthread_cond_t *cond, pthread_mutex_t *mutex, unsigned ms)
{
	uint64_t ns = dm_clock_ns() + ms * UINT64_C(1000000);
	struct timespec until = { (time_t)(ns / 1000000000), (long)(ns % 1000000000) };

	return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) == 0;
}
