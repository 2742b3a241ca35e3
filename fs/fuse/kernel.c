#include "kernel.h"

#include "handlers.h"
#include "inflight.h"

#include <dm/io.h>

#include <linux/fuse.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>

/* From <linux/fuse.h> of Linux 6.9, which is newer than the headers that we may be built with. */
#define OPCODE_TMPFILE 51
#define WRITE_KILL_SUIDGID (1U << 2)
#define SETATTR_KILL_SUIDGID (1U << 11)
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

/* Versions of the protocol: those of Linux 5.16, 6.9 and 6.16. */
#define MINOR_WITH_NOFLUSH 35
#define MINOR_WITH_SOUND_DIRECT_IO_MMAP 40
#define MINOR_WITHOUT_TEMPORARY_PAGES 44

struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

/* Written while INIT is served, before there are other threads. */
static struct {
	unsigned minor; /* the kernel's; 0 with a libfuse before 3.14 */
	/* Without KILLPRIV_V2, every passthrough write would ask us for security.capability. */
	bool killpriv_v2, direct_io_mmap, passthrough;
} agreed;
static struct {
	uint32_t major, minor, max_readahead, flags, flags2;
} init_request;

/* Of the request that this thread serves. */
static _Thread_local struct {
	bool drops_set_id, wants_tmpfile;
	bool amends_init, creates; /* these three are for send_reply() */
	int backing_id;
	const struct fuse_in_header *write; /* if it is one from the page cache */
} current;

static void observe_write(const struct fuse_in_header *header)
{
	const struct fuse_write_in *write = (const void *)(header + 1);

	current.drops_set_id = write->write_flags & WRITE_KILL_SUIDGID;
	current.write = write->write_flags & FUSE_WRITE_LOCKOWNER ? NULL : header;
}

static bool setattr_drops_set_id(const struct fuse_setattr_in *setattr)
{
	const uint32_t changes =
		FATTR_MODE | FATTR_UID | FATTR_GID | FATTR_SIZE | FATTR_ATIME | FATTR_MTIME;

	/* A passthrough write to a set-id file is announced by a SETATTR that sets nothing. */
	return setattr->valid & SETATTR_KILL_SUIDGID || !(setattr->valid & changes);
}

void dm_kernel_observe(const struct fuse_buf *request)
{
	struct fuse_in_header *header = request->mem;
	const void *body = header + 1;

	memset(&current, 0, sizeof(current));
	if (header->opcode == FUSE_INIT)
		memcpy(&init_request, body,
		       dm_min(sizeof(init_request), request->size - sizeof(*header)));
	else if (header->opcode == FUSE_WRITE)
		observe_write(header);
	else if (header->opcode == FUSE_SETATTR && agreed.killpriv_v2)
		current.drops_set_id = setattr_drops_set_id(body);
	/* Both the request and its reply are those of a CREATE. */
	current.wants_tmpfile = !DM_LIBFUSE_3_17 && header->opcode == OPCODE_TMPFILE;
	if (current.wants_tmpfile)
		header->opcode = FUSE_CREATE;
	current.creates = header->opcode == FUSE_CREATE;
}

bool dm_kernel_may_lose_mapped_writes(void)
{
	return agreed.direct_io_mmap && agreed.minor < MINOR_WITH_SOUND_DIRECT_IO_MMAP;
}

bool dm_kernel_skips_flush(void)
{
	return agreed.minor >= MINOR_WITH_NOFLUSH;
}

bool dm_kernel_writes_back_in_place(void)
{
	return agreed.minor >= MINOR_WITHOUT_TEMPORARY_PAGES;
}

bool dm_kernel_drops_set_id(void)
{
	return current.drops_set_id;
}

bool dm_kernel_wants_tmpfile(void)
{
	return current.wants_tmpfile;
}

#ifdef HAVE_FUSE_CUSTOM_IO

/* libfuse refuses a request that it has no memory for, and no handler hears of it. */
static void note_starved_write(const struct fuse_out_header *reply)
{
	const struct fuse_write_in *write;

	if (!current.write || reply->unique != current.write->unique ||
	    (reply->error != -ENOMEM && reply->error != -EAGAIN))
		return;
	write = (const void *)(current.write + 1);
	dm_on_starved_write(current.write->nodeid, (struct dm_range){ write->offset, write->size });
}

/* After an unmount, recent kernels refuse a notification with EINVAL; and a store that the standby
 * has withdrawn gives EFAULT. libfuse would log those, but it expects ENOENT. */
static ssize_t send_message(int fd, struct iovec *parts, int count)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	struct pollfd connection = { .fd = fd };
	ssize_t sent;

	note_starved_write(header);
	sent = writev(fd, parts, count);
	if (sent < 0 && ((errno == EINVAL && poll(&connection, 1, 0) > 0) ||
			 (errno == EFAULT && header->error == FUSE_NOTIFY_STORE)))
		errno = ENOENT;
	return sent;
}

#endif

#if DM_LIBFUSE_3_17

void dm_kernel_negotiate(struct fuse_conn_info *connection)
{
	connection->want |=
		connection->capable & (FUSE_CAP_HANDLE_KILLPRIV_V2 | FUSE_CAP_DIRECT_IO_ALLOW_MMAP |
				       FUSE_CAP_PASSTHROUGH);
	agreed.minor = connection->proto_minor;
	agreed.killpriv_v2 = connection->want & FUSE_CAP_HANDLE_KILLPRIV_V2;
	agreed.direct_io_mmap = connection->want & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
	agreed.passthrough = connection->want & FUSE_CAP_PASSTHROUGH;
}

void dm_kernel_amend_open(struct fuse_file_info *info, int backing_id, bool skip_flush)
{
	info->backing_id = backing_id;
	info->noflush = skip_flush;
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *userdata)
{
	return send_message(fd, parts, count);
}

#elif defined HAVE_FUSE_CUSTOM_IO /* 3.14 to 3.16, whose replies are patched on their way out */

#define INIT_KILLPRIV_V2 (1U << 28)
#define INIT_EXTENDED (1U << 30)
#define INIT2_DIRECT_IO_ALLOW_MMAP (1U << 4)
#define INIT2_PASSTHROUGH (1U << 5)
#define OPEN_PASSTHROUGH (1U << 7)

struct init_reply {
	uint32_t major, minor, max_readahead, flags, limits[4], flags2, max_stack_depth;
};

struct open_reply {
	uint64_t handle;
	uint32_t flags;
	int32_t backing_id;
};

void dm_kernel_negotiate(struct fuse_conn_info *connection)
{
	uint32_t flags2 = init_request.flags & INIT_EXTENDED ? init_request.flags2 : 0;

	agreed.minor = connection->proto_minor;
	agreed.killpriv_v2 = init_request.flags & INIT_KILLPRIV_V2;
	agreed.direct_io_mmap = flags2 & INIT2_DIRECT_IO_ALLOW_MMAP;
	agreed.passthrough = flags2 & INIT2_PASSTHROUGH;
	current.amends_init = true;
}

void dm_kernel_amend_open(struct fuse_file_info *info, int backing_id, bool skip_flush)
{
	current.backing_id = backing_id;
	info->noflush = skip_flush;
}

static void amend_init(struct init_reply *reply)
{
	/* These versions accept a wish for PARALLEL_DIROPS, and do not pass it on. */
	reply->flags |=
		init_request.flags & (FUSE_PARALLEL_DIROPS | INIT_KILLPRIV_V2 | INIT_EXTENDED);
	reply->flags2 |= (agreed.direct_io_mmap ? INIT2_DIRECT_IO_ALLOW_MMAP : 0) |
			 (agreed.passthrough ? INIT2_PASSTHROUGH : 0);
	reply->max_stack_depth = agreed.passthrough;
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *userdata)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	size_t size = count == 2 && header->unique ? parts[1].iov_len : 0;
	/* Counted from the start, since the structure may grow at its end. */
	size_t open_at = current.creates ? sizeof(struct fuse_entry_out) : 0;

	if (current.amends_init && size >= sizeof(struct init_reply))
		amend_init(parts[1].iov_base);
	if (current.backing_id && size >= open_at + sizeof(struct open_reply)) {
		struct open_reply *reply = (void *)((char *)parts[1].iov_base + open_at);

		reply->flags |= OPEN_PASSTHROUGH;
		reply->backing_id = current.backing_id;
		current.backing_id = 0;
	}
	return send_message(fd, parts, count);
}

#endif

#ifdef HAVE_FUSE_CUSTOM_IO

static ssize_t receive_request(int fd, void *buffer, size_t size, void *userdata)
{
	return (dm_kernel_writes_back_in_place() ? read : dm_inflight_read)(fd, buffer, size);
}

int dm_kernel_intercept(struct fuse_session *session)
{
	const struct fuse_custom_io io = { .writev = send_reply, .read = receive_request };

	return fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

#else

int dm_kernel_intercept(struct fuse_session *session)
{
	return 0;
}

void dm_kernel_negotiate(struct fuse_conn_info *connection)
{
}

void dm_kernel_amend_open(struct fuse_file_info *info, int backing_id, bool skip_flush)
{
}

#endif

void dm_kernel_defer_init(struct fuse_session *session)
{
#ifdef HAVE_FUSE_SYNC_INIT
	fuse_session_set_sync_init(session, false);
#endif
}

/* fuse_passthrough_open() and _close() take a request. We have none when probing, or when a hold
 * ends with its last mapping. */
int dm_kernel_expose(struct dm_kernel_ops *kernel, int fd)
{
	struct backing_map map = { .fd = fd };

	return dm_sys(ioctl(fuse_session_fd(dm_fs_of_kernel(kernel)->session), BACKING_OPEN, &map));
}

void dm_kernel_withdraw(struct dm_kernel_ops *kernel, int backing_id)
{
	ioctl(fuse_session_fd(dm_fs_of_kernel(kernel)->session), BACKING_CLOSE, &backing_id);
}

/* Only a lease tells when a direct file's last mapping has gone. fs.leases-enable can forbid it. */
static bool grants_leases(void)
{
	/* A memfd's first descriptor is not counted as an open, which would fool a lease. */
	int first = memfd_create("probe", MFD_CLOEXEC);
	DM_AUTO_CLOSE int fd = open(DM_FD_PATH(first), O_RDWR | O_CLOEXEC);

	dm_cleanup_close(&first);
	return !fcntl(fd, F_SETLEASE, F_WRLCK);
}

enum dm_access dm_kernel_best_access(struct dm_kernel_ops *kernel)
{
	DM_AUTO_CLOSE int probe = memfd_create("probe", MFD_CLOEXEC);
	/* The kernel offers passthrough to anyone, and then asks for privilege at each use. */
	int backing_id = agreed.passthrough ? dm_kernel_expose(kernel, probe) : -1;

	if (backing_id > 0)
		dm_kernel_withdraw(kernel, backing_id);
	if (!agreed.direct_io_mmap)
		return DM_ACCESS_CACHED;
	return backing_id > 0 && grants_leases() ? DM_ACCESS_DIRECT : DM_ACCESS_COPY;
}
