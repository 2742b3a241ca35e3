/* Attachments that were dropped during the capture of a CUDA graph, when nothing can wait for the
 * GPU. Each keeps its mapping and its hold until a thread finds that the capture is over. */
#include "../../engine/memory/signals.h"
#include "library.h"

#define RETRY_MICROSECONDS 100000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct devmemfs_attachment *deferred;
static bool has_thread;

static void put(struct devmemfs_attachment *attachment)
{
	DM_LOCK(&lock);
	attachment->next_deferred = deferred;
	deferred = attachment;
}

/* Returns the whole list. If that is empty, the thread must end. */
static struct devmemfs_attachment *take_all(void)
{
	DM_LOCK(&lock);
	has_thread = deferred != NULL;
	return DM_TAKE(deferred);
}

static void *retry(void *unused)
{
	for (;;) {
		struct devmemfs_attachment *list;

		usleep(RETRY_MICROSECONDS);
		list = take_all();
		if (!list)
			return NULL;
		for (struct devmemfs_attachment *next; list; list = next) {
			next = list->next_deferred;
			if (!dmc_try_destroy(list))
				put(list);
		}
	}
}

/* If no thread can be made, the next call tries again. */
void dmc_defer(struct devmemfs_attachment *attachment)
{
	DM_BLOCK_SIGNALS;
	pthread_t thread;

	put(attachment);
	DM_LOCK(&lock);
	if (!has_thread && !pthread_create(&thread, NULL, retry, NULL)) {
		has_thread = true;
		pthread_detach(thread);
	}
}
