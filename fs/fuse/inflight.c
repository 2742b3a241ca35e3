#include "inflight.h"

#include <linux/fuse.h>
#include <sched.h>
#include <signal.h>

#define POLL_US 100

/* A thread that is inside read(2), or is serving write-back. */
struct reader {
	pthread_t thread;
	uint64_t began; /* the value of `reads` */
	fuse_ino_t id;  /* of the write-back; 0 while it reads */
	bool signalled;
	LIST_ENTRY(reader) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, reader) readers;
static _Atomic uint64_t reads;
static _Thread_local struct reader self;

static void begin_read(void)
{
	DM_LOCK(&lock);
	self = (struct reader){ .thread = pthread_self(), .began = ++reads };
	LIST_INSERT_HEAD(&readers, &self, link);
}

/* Returns whether the thread was sent a signal. */
static bool end_read(fuse_ino_t id)
{
	DM_LOCK(&lock);
	self.id = id;
	if (!id)
		LIST_REMOVE(&self, link);
	return self.signalled;
}

static fuse_ino_t written_back_by(const struct fuse_in_header *header)
{
	const struct fuse_write_in *write = (const void *)(header + 1);

	return header->opcode == FUSE_WRITE && write->write_flags & FUSE_WRITE_CACHE
		       ? header->nodeid
		       : 0;
}

ssize_t dm_inflight_read(int fd, void *buffer, size_t size)
{
	ssize_t length;

	begin_read();
	length = read(fd, buffer, size);
	/* Any system call takes a pending signal, which must not interrupt a later one. */
	if (end_read(length > 0 ? written_back_by(buffer) : 0))
		sched_yield();
	return length;
}

void dm_inflight_done(void)
{
	if (self.id)
		end_read(0);
}

/* A thread inside read(2) may be idle, or have a request and be preempted. Only making it return
 * tells which. */
static bool may_have_write_back(fuse_ino_t id, uint64_t began_by)
{
	struct reader *reader;
	bool found = false;

	DM_LOCK(&lock);
	LIST_FOREACH(reader, &readers, link) {
		if (reader->began > began_by || (reader->id && reader->id != id))
			continue;
		found = true;
		if (!reader->id)
			reader->signalled |= !pthread_kill(reader->thread, SIGUSR1);
	}
	return found;
}

void dm_inflight_await(fuse_ino_t id)
{
	for (uint64_t began_by = reads; may_have_write_back(id, began_by);)
		usleep(POLL_US);
}
