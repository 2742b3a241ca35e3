#include "kernel.h"

#include "inflight.h"

#include <linux/fuse.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>

/* From <linux/fuse.h> of Linux 6.9, which is newer than the headers that we may be built with. */
#define OPCODE_TMPFILE 51
#define INIT_KILLPRIV_V2 (1U << 28)
#define INIT_EXTENDED (1U << 30)
#define INIT2_DIRECT_IO_ALLOW_MMAP (1U << 4)
#define INIT2_PASSTHROUGH (1U << 5)
#define OPEN_NOFLUSH (1U << 5)
#define OPEN_PASSTHROUGH (1U << 7)
#define WRITE_KILL_SUIDGID (1U << 2)
#define SETATTR_KILL_SUIDGID (1U << 11)
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

/* Versions of the protocol: those of Linux 5.16 and 6.16. */
#define MINOR_WITH_NOFLUSH 35
#define MINOR_WITHOUT_TEMPORARY_PAGES 44

struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

struct init_request {
	uint32_t major, minor, max_readahead, flags, flags2;
};

struct init_reply {
	uint32_t major, minor, max_readahead, flags, limits[4], flags2, max_stack_depth;
};

struct open_reply {
	uint64_t handle;
	uint32_t flags;
	int32_t backing_id;
};

/* Written while INIT is served, before there are other threads. */
static uint32_t agreed_flags, agreed_flags2, kernel_minor;

static _Thread_local struct {
	uint32_t opcode;
	struct init_request init;
	bool drops_set_id;
	uint32_t open_flags;
	int token;
} current;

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
	current.opcode = header->opcode;
	/* Both the request and its reply are those of a CREATE. */
	if (header->opcode == OPCODE_TMPFILE)
		header->opcode = FUSE_CREATE;
	else if (header->opcode == FUSE_INIT)
		memcpy(&current.init, body,
		       dm_min(sizeof(current.init), request->size - sizeof(*header)));
	else if (header->opcode == FUSE_WRITE)
		current.drops_set_id =
			((const struct fuse_write_in *)body)->write_flags & WRITE_KILL_SUIDGID;
	else if (header->opcode == FUSE_SETATTR && agreed_flags & INIT_KILLPRIV_V2)
		current.drops_set_id = setattr_drops_set_id(body);
}

bool dm_kernel_skips_flush(void)
{
	return kernel_minor >= MINOR_WITH_NOFLUSH;
}

bool dm_kernel_writes_back_in_place(void)
{
	return kernel_minor >= MINOR_WITHOUT_TEMPORARY_PAGES;
}

bool dm_kernel_drops_set_id(void)
{
	return current.drops_set_id;
}

bool dm_kernel_wants_tmpfile(void)
{
	return current.opcode == OPCODE_TMPFILE;
}

void dm_kernel_amend_open(int token, bool skip_flush)
{
	current.token = token;
	current.open_flags = (token ? OPEN_PASSTHROUGH : 0) | (skip_flush ? OPEN_NOFLUSH : 0);
}

#ifdef HAVE_FUSE_CUSTOM_IO

static void amend_init(struct init_reply *reply)
{
	kernel_minor = current.init.minor;
	/* Without KILLPRIV_V2, every passthrough write would ask us for security.capability. */
	agreed_flags = current.init.flags & (INIT_KILLPRIV_V2 | INIT_EXTENDED);
	if (agreed_flags & INIT_EXTENDED)
		agreed_flags2 =
			current.init.flags2 & (INIT2_DIRECT_IO_ALLOW_MMAP | INIT2_PASSTHROUGH);
	reply->flags |= agreed_flags;
	reply->flags2 |= agreed_flags2;
	if (agreed_flags2 & INIT2_PASSTHROUGH)
		reply->max_stack_depth = 1;
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *userdata)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	size_t size = count == 2 && header->unique ? parts[1].iov_len : 0;

	if (current.opcode == FUSE_INIT && size >= sizeof(struct init_reply))
		amend_init(parts[1].iov_base);
	if (current.open_flags && size >= sizeof(struct open_reply)) {
		/* It ends the reply to a CREATE too. */
		struct open_reply *reply =
			(void *)((char *)parts[1].iov_base + size - sizeof(*reply));

		reply->flags |= current.open_flags;
		reply->backing_id = current.token;
		current.open_flags = 0;
	}
	return writev(fd, parts, count);
}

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

#endif

int dm_kernel_expose(struct fuse_session *session, int fd)
{
	struct backing_map map = { .fd = fd };

	return dm_sys(ioctl(fuse_session_fd(session), BACKING_OPEN, &map));
}

void dm_kernel_withdraw(struct fuse_session *session, int token)
{
	ioctl(fuse_session_fd(session), BACKING_CLOSE, &token);
}

enum dm_access dm_kernel_best_access(struct fuse_session *session)
{
	DM_AUTO_CLOSE int probe = memfd_create("probe", MFD_CLOEXEC);
	/* The kernel offers passthrough to anyone, and then asks for privilege at each use. */
	int token = agreed_flags2 & INIT2_PASSTHROUGH ? dm_kernel_expose(session, probe) : -1;

	if (token > 0)
		dm_kernel_withdraw(session, token);
	if (!(agreed_flags2 & INIT2_DIRECT_IO_ALLOW_MMAP))
		return DM_ACCESS_CACHED;
	return token > 0 ? DM_ACCESS_DIRECT : DM_ACCESS_COPY;
}
