/* Finding an attachment by an address in it, which is all that a framework's tensor remembers. */
#include "python.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, devmemfs_attachment) all;

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork);
}

void dmc_registry_add(struct devmemfs_attachment *attachment)
{
	DM_LOCK(&lock);
	LIST_INSERT_HEAD(&all, attachment, link);
}

void dmc_registry_remove(struct devmemfs_attachment *attachment)
{
	DM_LOCK(&lock);
	if (attachment->link.le_prev)
		LIST_REMOVE(attachment, link);
}

/* One that has lost its last reference is about to be removed. */
static bool try_ref(struct devmemfs_attachment *attachment)
{
	unsigned count = attachment->references;

	while (count && !atomic_compare_exchange_weak(&attachment->references, &count, count + 1))
		;
	return count;
}

struct devmemfs_attachment *devmemfs_private_find(const void *address, int gpu)
{
	struct devmemfs_attachment *attachment;

	DM_LOCK(&lock);
	LIST_FOREACH(attachment, &all, link)
		if (attachment->gpu == gpu &&
		    (uintptr_t)address - attachment->base - attachment->start < attachment->size)
			return try_ref(attachment) ? attachment : NULL;
	return NULL;
}
