/* Sleeping and waking. Each has two steps, so that a group does it whole or not at all: the first
 * may fail and can be undone, and the second cannot fail.
 *
 * A sleeper keeps no descriptor, since even an open can keep a file's memory in use. It keeps the
 * file's path, and the daemon's stamp of its bytes. */
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

/* So that a long path leaves room for the sentence. */
#define MOST_OF_A_PATH 400

struct transition {
	bool to_sleep;
	int (*prepare)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	/* Follows `prepare`, even a failed one, unless `commit` does. */
	void (*undo)(struct devmemfs_attachment *attachment);
	void (*commit)(struct devmemfs_attachment *attachment);
};

void dmc_sleep_forget(struct devmemfs_attachment *attachment)
{
	free(DM_TAKE(attachment->sleep.path));
	dmc_private_pages_free(&attachment->sleep.pages);
}

static int reopen(const struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	int mode = attachment->writable ? O_RDWR : O_RDONLY;
	int fd = open(attachment->sleep.path, mode | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
		return dmc_fail(error, ESTALE, "the file is no longer there, so it cannot wake");
	return fd < 0 ? dmc_fail_errno(error, "open it again") : fd;
}

/* Opening it also makes the daemon look for changes in the store. */
static int find_path(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	char link[64], path[PATH_MAX] = "";
	DM_AUTO_CLOSE int fd = -1;
	struct stat ours, named;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", attachment->file);
	if (readlink(link, path, sizeof(path) - 1) < 0 || !(attachment->sleep.path = strdup(path)))
		return dmc_fail_errno(error, "learn the file's path from /proc");
	fd = reopen(attachment, error);
	if (fd < 0)
		return fd;
	if (fstat(fd, &named) || fstat(attachment->file, &ours) || named.st_dev != ours.st_dev ||
	    named.st_ino != ours.st_ino)
		return dmc_fail(error, ESTALE,
				"the path leads to another file now, so it cannot wake");
	return 0;
}

static int take_stamp(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	DM_AUTO_FREE union dm_wire_call *call = dmc_call_about(attachment, DM_WIRE_SLEEP);
	int result = dmc_call(attachment->file, call, error);

	/* A daemon has no sentence for an operation that it does not know. */
	if (result == -EOPNOTSUPP && !strcmp(call->reply.text, "Operation not supported"))
		return dmc_fail(error, EOPNOTSUPP,
				"the daemon is too old to let attachments sleep");
	if (result)
		return result;
	attachment->sleep.stamp = call->reply.stamp;
	attachment->sleep.file_size = call->reply.size;
	return 0;
}

static int prepare_sleep(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	int result = attachment->ops->quiesce ? attachment->ops->quiesce(attachment, error) : 0;

	result = result ?: find_path(attachment, error) ?: take_stamp(attachment, error);
	return result || !attachment->copies_on_write ? result
						      : dmc_private_pages_find(attachment, error);
}

static void let_go(struct devmemfs_attachment *attachment)
{
	attachment->ops->unmap(attachment);
	dmc_disconnect(attachment);
}

static void commit_sleep(struct devmemfs_attachment *attachment)
{
	attachment->is_asleep = true;
	dmc_private_pages_save(attachment);
	let_go(attachment);
}

static int prepare_wake(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	int fd = reopen(attachment, error);

	if (fd < 0)
		return fd;
	attachment->file = fd;
	return dmc_connect(attachment, error);
}

static void commit_wake(struct devmemfs_attachment *attachment)
{
	dmc_private_pages_restore(attachment);
	dmc_sleep_forget(attachment);
	attachment->is_asleep = false;
}

static void name_file(const char *path, struct devmemfs_error *error)
{
	size_t skipped = dm_span(MOST_OF_A_PATH, path ? strlen(path) : 0).length;
	struct devmemfs_error cause;

	if (!error || !path)
		return;
	cause = *error;
	dmc_explain(error, "%s%s: %s", skipped ? "..." : "", path + skipped, cause.text);
}

/* Holds the lock of each. */
static int change_locked(const struct transition *transition, struct devmemfs_attachment **group,
			 size_t count, struct devmemfs_error *error)
{
	size_t begun;
	int result = 0;

	for (begun = 0; begun < count && !result; begun++)
		if (group[begun]->is_asleep != transition->to_sleep)
			result = transition->prepare(group[begun], error);
	if (result)
		name_file(group[begun - 1]->sleep.path, error);
	for (size_t i = 0; i < begun; i++)
		if (group[i]->is_asleep != transition->to_sleep)
			(result ? transition->undo : transition->commit)(group[i]);
	return result;
}

static int by_address(const void *a, const void *b)
{
	uintptr_t first = (uintptr_t) * (void *const *)a, second = (uintptr_t) * (void *const *)b;

	return (first > second) - (first < second);
}

/* Locks in the order of addresses, so that groups may overlap. */
static int change(const struct transition *transition,
		  struct devmemfs_attachment *const *attachments, size_t count,
		  struct devmemfs_error *error)
{
	DM_AUTO_FREE struct devmemfs_attachment **group = calloc(count ?: 1, sizeof(void *));
	size_t kept = 0;
	int result;

	if (!group)
		return dmc_fail(error, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		group[i] = attachments[i];
	qsort(group, count, sizeof(void *), by_address);
	for (size_t i = 0; i < count; i++)
		if (group[i] && group[i]->ops->unmap && (!kept || group[i] != group[kept - 1]))
			group[kept++] = group[i];
	for (size_t i = 0; i < kept; i++)
		pthread_mutex_lock(&group[i]->lock);
	result = change_locked(transition, group, kept, error);
	for (size_t i = 0; i < kept; i++)
		pthread_mutex_unlock(&group[i]->lock);
	return result;
}

int devmemfs_sleep(struct devmemfs_attachment *const *attachments, size_t count,
		   struct devmemfs_error *error)
{
	static const struct transition sleep = { true, prepare_sleep, dmc_sleep_forget,
						 commit_sleep };

	return change(&sleep, attachments, count, error);
}

int devmemfs_wake(struct devmemfs_attachment *const *attachments, size_t count,
		  struct devmemfs_error *error)
{
	static const struct transition wake = { false, prepare_wake, let_go, commit_wake };

	return change(&wake, attachments, count, error);
}

int devmemfs_attachment_is_asleep(const struct devmemfs_attachment *attachment)
{
	return attachment->is_asleep;
}
