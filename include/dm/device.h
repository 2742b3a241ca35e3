/* The engine of one mount, and its devices. */
#pragma once

#include <dm/backend.h>
#include <dm/cache.h>
#include <dm/cgroup.h>
#include <dm/failures.h>
#include <dm/flusher.h>
#include <dm/hold.h>
#include <dm/jobs.h>
#include <dm/kernel_ops.h>
#include <dm/lease.h>
#include <dm/monitor.h>
#include <dm/reclaim.h>
#include <dm/store.h>
#include <dm/swap.h>
#include <dm/tree.h>

#define DM_MOST_DEVICES 64

/* Which resident files of a store are direct with no pin. */
enum dm_direct {
	DM_DIRECT_AUTO, /* those that nobody writes through a mapping */
	DM_DIRECT_RESIDENT,
	DM_DIRECT_PINNED
};

/* Its strings outlive the device. */
struct dm_device_config {
	const char *name;
	const char *type;
	const char *store;   /* an absolute path, or NULL */
	const char *backing; /* in place of that: a device that has been added, and has either */
	struct dm_memory_config memory;
	const struct dm_bank_plan *banks; /* or NULL, for the one bank `mem` */
	const char *profile;              /* or NULL */
	bool emulated;                    /* host RAM stands in for the profile's device */
	struct dm_amount pin_limit, hold_limit, headroom, overdraft_limit;
	uint64_t page_size;
	uint64_t unmap_align;                   /* 0: the page size */
	uint64_t commit_interval, metadata_ttl; /* seconds */
	enum dm_access access;
	enum dm_direct direct;
	bool load_at_open;
	bool readonly;
	bool trust_readers;
	struct dm_attributes root; /* `uid`, `gid` and `mode`, where given */
};

#define DM_DEFAULT_DEVICE_CONFIG                                                                   \
	((struct dm_device_config){                                                                \
		.page_size = 2 * DM_MIB, .commit_interval = 30, .root = DM_NO_ATTRIBUTES })

struct dm_pin_budget {
	pthread_mutex_t lock;
	pthread_cond_t released; /* a pin command has given up its files */
	struct dm_amount setting;
	_Atomic uint64_t limit;
	_Atomic uint64_t pinned;
	_Atomic uint64_t spoken_for; /* pinned, and what running commands are about to pin */
};

/* How a device finds its regions. */
struct dm_region_index {
	struct dm_lease room; /* the right to take memory for a mirror */
	uint64_t admissions;  /* of mirrors, so far; under `room` */

	pthread_mutex_t lock;
	void *memories, *registrations, *borrowed; /* trees for tsearch(3) */
	TAILQ_HEAD(, dm_mirror_memory) resident;   /* least recently used first */
	_Atomic uint64_t changes;                  /* to which mirrors those are */
	_Atomic uint64_t searches;                 /* for room, so far */
	struct dm_mirror_memory *_Atomic latest;   /* only ever compared */

	_Atomic uint64_t changing_tiles; /* in rebindings that have not ended */
};

struct dm_device {
	struct dm_engine *engine;
	unsigned number;
	struct dm_device_config config;
	uid_t owner;
	gid_t group;
	enum dm_access access;
	atomic_bool operational;
	_Atomic uint64_t last_id;

	struct dm_memory *memory;
	struct dm_banks *banks;
	struct dm_store *store; /* or NULL */
	struct dm_device *tier; /* or NULL: whose buffers are that store */
	bool is_tier;           /* of some other device */
	struct dm_tree buffers, regions;
	struct dm_region_index region_index;

	struct dm_store_stats stats;
	struct dm_pin_budget pins;
	struct dm_cache cache;
	struct dm_holds holds;
	_Atomic uint64_t loading_for_opens; /* bytes of the files that load=open is loading */
	struct dm_flusher flusher;
	struct dm_monitor monitor;
	struct dm_failures failures;
};

/* Drops the cached pages of files that may change behind the kernel. */
struct dm_sweeper {
	struct dm_ticker ticker;
	pthread_mutex_t lock;
	struct dm_file *due; /* a list, with a reference to each node */
};

struct dm_engine {
	struct dm_kernel_ops *kernel;
	const char *mountpoint;       /* with no links in it */
	const char *mountpoint_given; /* absolute, as the user spelt it */
	uid_t owner;                  /* whoever mounts */
	gid_t group;
	bool distrusts_copy; /* this kernel may lose mapped writes with it, so it must be asked for
			      */
	struct dm_device *devices[DM_MOST_DEVICES];
	unsigned device_count;
	struct dm_jobs jobs;
	struct dm_sweeper sweeper;
	struct dm_locker locker;
	struct dm_cgroup cgroup;
	int lost_at_end; /* -errno, if dm_engine_quiesce() could not take what a mapping changed */
};

/* The life of an engine, in order. The caller has zeroed it and set the members before `devices`,
 * and may skip to dm_engine_close() after a failure. */

void dm_engine_init(struct dm_engine *engine);
/* May wait for an earlier daemon to finish with the store. */
int dm_engine_add_device(struct dm_engine *engine, const struct dm_device_config *config,
			 struct dm_error *error);
/* Settles each device's size and its access, given the `best` that the kernel allows, and starts
 * its threads. */
int dm_engine_start(struct dm_engine *engine, enum dm_access best, struct dm_error *error);
/* Ends all jobs and collects what mappings changed. The daemon still serves requests. */
void dm_engine_quiesce(struct dm_engine *engine);
/* Saves everything, with no requests left. Logs each file that it cannot save. */
int dm_engine_save(struct dm_engine *engine, struct dm_error *error);
void dm_engine_close(struct dm_engine *engine);

struct dm_device *dm_engine_find(struct dm_engine *engine, const char *name);

/* Lowering the size evicts, or gives -EBUSY. So does a limit below what is pinned. */
int dm_device_set_size(struct dm_device *device, struct dm_amount size, struct dm_error *error);
int dm_device_set_pin_limit(struct dm_device *device, struct dm_amount setting,
			    struct dm_error *error);
int dm_device_statfs(struct dm_device *device, struct statvfs *status);

/* -EPERM in the operational state. */
int dm_device_check_init(const struct dm_device *device, struct dm_error *error);
/* -EROFS for the buffers of a `readonly` device. */
int dm_tree_check_writable(const struct dm_tree *tree, struct dm_error *error);

/* An id that no other node of the mount has; and the lasting id of a store's inode. */
uint64_t dm_device_new_id(struct dm_device *device);
uint64_t dm_device_store_id(const struct dm_device *device, struct dm_inode_key key);
