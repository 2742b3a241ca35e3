/* O_DIRECT on the descriptor of a writable attachment.
 *
 * Stores through an attachment pass the kernel by, so a page that read(2) had cached would go
 * stale. With O_DIRECT each read reaches the memory. Neither FUSE nor tmpfs, which backs a
 * passthrough open, has a rule of alignment for it.
 *
 * The flag belongs to the open file description, which several attachments may share. One of them
 * is marked to clear it, and passes that mark on if it ends before the others. */
#include "library.h"

#include <fcntl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct devmemfs_attachment *writers;

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&lock);
}

/* The descriptions are the parent's too, and it is for the parent to restore them. */
static void after_fork_in_child(void)
{
	writers = NULL;
	after_fork();
}

static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static bool has_flag(int fd, int flag)
{
	return fcntl(fd, F_GETFL) & flag;
}

static void set_flag(int fd, int flag, bool is_set)
{
	fcntl(fd, F_SETFL, (fcntl(fd, F_GETFL) & ~flag) | (is_set ? flag : 0));
}

/* Containers forbid kcmp(2), so this flips a flag that means nothing to a regular file. */
static bool share_description(int fd, int other)
{
	const bool was_set = has_flag(fd, O_NONBLOCK);
	bool is_shared;

	if (has_flag(other, O_NONBLOCK) != was_set)
		return false;
	set_flag(fd, O_NONBLOCK, !was_set);
	is_shared = has_flag(other, O_NONBLOCK) != was_set;
	set_flag(fd, O_NONBLOCK, was_set);
	return is_shared;
}

void dmc_direct_begin(struct devmemfs_attachment *attachment)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, handle_forks);
	DM_LOCK(&lock);
	attachment->needs_direct = true;
	attachment->clears_direct = !has_flag(attachment->file, O_DIRECT);
	set_flag(attachment->file, O_DIRECT, true);
	attachment->next_writer = writers;
	writers = attachment;
}

void dmc_direct_end(struct devmemfs_attachment *attachment)
{
	struct devmemfs_attachment **link = &writers;

	DM_LOCK(&lock);
	while (*link && *link != attachment)
		link = &(*link)->next_writer;
	if (!*link)
		return;
	*link = attachment->next_writer;
	if (!attachment->clears_direct)
		return;
	for (struct devmemfs_attachment *other = writers; other; other = other->next_writer) {
		if (share_description(attachment->file, other->file)) {
			other->clears_direct = true;
			return;
		}
	}
	set_flag(attachment->file, O_DIRECT, false);
}
