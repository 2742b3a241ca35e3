#include "retrieve.h"

#define LOOK_EVERY_MS 100

/* One at a time, and not on its caller's stack, since the session may end before the answer. */
static struct {
	struct dm_lease lease;
	pthread_mutex_t lock;
	pthread_cond_t answered;
	struct fuse_bufvec into; /* has no buffer unless someone waits */
	size_t count;
} the = { .lock = PTHREAD_MUTEX_INITIALIZER, .answered = PTHREAD_COND_INITIALIZER };

static void on_retrieve_reply(fuse_req_t request, void *cookie, fuse_ino_t id, off_t offset,
			      struct fuse_bufvec *pages)
{
	ssize_t count;

	DM_LOCK(&the.lock);
	count = the.into.count ? fuse_buf_copy(&the.into, pages, FUSE_BUF_NO_SPLICE) : 0;
	the.count = count > 0 ? (size_t)count : 0;
	the.into.count = 0;
	pthread_cond_signal(&the.answered);
	fuse_reply_none(request);
}

size_t dm_retrieve(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range,
		   void *data)
{
	struct fuse_session *session = dm_fs_of_kernel(kernel)->session;
	int failed;

	DM_LEASE(&the.lease, DM_LOCK_RETRIEVE);
	DM_LOCK(&the.lock);
	the.into = FUSE_BUFVEC_INIT(range.length);
	the.into.buf[0].mem = data;
	the.count = 0;
	failed = fuse_lowlevel_notify_retrieve(session, dm_id_of(node), range.length,
					       (off_t)range.offset, NULL);
	while (!failed && the.into.count && !fuse_session_exited(session))
		dm_wait_ms(&the.answered, &the.lock, LOOK_EVERY_MS);
	the.into.count = 0;
	return the.count;
}

void dm_handle_retrieval(struct fuse_lowlevel_ops *ops)
{
	ops->retrieve_reply = on_retrieve_reply;
}
