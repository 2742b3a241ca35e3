/* The daemon's half of unmounted.h. It serves the socket on its standard input until that closes.
 *
 *	exporter TYPE [MIB]
 *
 * A file is loaded whole at its first attach, and is taken not to change, even in a sleep.
 * It stays resident until a
 * request about another file finds it detached. A writable attachment is saved when it ends.
 */
#include "unmounted.h"

#include <dm/backend.h>
#include <dm/io.h>

#include <err.h>
#include <fcntl.h>
#include <poll.h>

#define MOST_FILES 64
#define MOST_HOLDS 256

struct file {
	struct dm_space *space; /* NULL in a free slot */
	struct stat status;
	int fd; /* keeps the inode's number from being used again */
	unsigned holds;
};

struct hold {
	struct file *file; /* NULL in a free slot */
	int socket;
	bool writable;
	struct dm_part part;
};

static struct dm_memory *memory;
static struct file files[MOST_FILES];
static struct hold holds[MOST_HOLDS];
static char block[4 * DM_MIB];

/* It opens the file anew, since the library may have set O_DIRECT on the client's descriptor. */
static int transfer(struct file *file, bool is_saving, struct dm_error *error)
{
	DM_AUTO_CLOSE int fd = open(DM_FD_PATH(file->fd), is_saving ? O_WRONLY : O_RDONLY);
	uint64_t size = file->status.st_size;
	int result = fd < 0 ? dm_fail_call(error, -errno, "cannot open the file") : 0;

	for (uint64_t at = 0; at < size && !result; at += sizeof(block)) {
		struct dm_range range = { at, dm_min(sizeof(block), size - at) };
		ssize_t length = (ssize_t)range.length;

		if (is_saving) {
			result = dm_space_read(file->space, range, block, error);
			if (!result && pwrite(fd, block, length, (off_t)at) != length)
				result = dm_fail(error, EIO, "cannot write the file");
		} else if (pread(fd, block, length, (off_t)at) != length) {
			result = dm_fail(error, EIO, "cannot read the file");
		} else {
			result = dm_space_write(file->space, range, block, error);
		}
	}
	return result;
}

static void forget(struct file *file)
{
	dm_space_destroy(DM_TAKE(file->space));
	close(file->fd);
}

static bool is_same(const struct file *file, const struct stat *status)
{
	return file->status.st_dev == status->st_dev && file->status.st_ino == status->st_ino;
}

static int load(int fd, struct file **found, struct dm_error *error)
{
	struct file *slot = NULL;
	struct stat status;
	int result;

	*found = NULL;
	if (fstat(fd, &status))
		return dm_fail_call(error, -errno, "cannot examine the file");
	for (struct file *file = files; file < files + MOST_FILES; file++) {
		if (file->space && is_same(file, &status))
			*found = file;
		else if (file->space && !file->holds)
			forget(file);
		if (!file->space)
			slot = file;
	}
	if (*found)
		return 0;
	if (!slot)
		return dm_fail(error, EMFILE, "the exporter holds too many files");
	*slot = (struct file){ .status = status, .fd = dup(fd) };
	result = dm_space_create(memory, &slot->space, error)
			 ?: dm_space_resize(slot->space, status.st_size, error)
			 ?: transfer(slot, false, error);
	if (result)
		forget(slot);
	*found = slot;
	return result;
}

static struct dm_part *part_of(struct hold *hold)
{
	return hold->part.ranges.count ? &hold->part : NULL;
}

static void end_finished_holds(void)
{
	for (struct hold *hold = holds; hold < holds + MOST_HOLDS; hold++) {
		struct dm_error error = { 0 };

		if (!hold->file || poll(&(struct pollfd){ hold->socket, POLLRDHUP, 0 }, 1, 0) < 1)
			continue;
		if (hold->writable && transfer(hold->file, true, &error))
			errx(1, "%s", error.text);
		close(hold->socket);
		dm_space_unexport(hold->file->space, part_of(hold));
		hold->file->holds--;
		hold->file = NULL;
	}
}

static int send_pieces(int socket, const struct dm_export *export, struct dm_wire_reply *reply)
{
	int result = 0;

	for (size_t at = 0; at < export->count && !result; at += DM_WIRE_PIECES) {
		size_t count = dm_min(DM_WIRE_PIECES, export->count - at);
		struct dm_wire_placed body = { .pieces.count = count };
		int fds[DM_WIRE_PIECES];

		for (size_t i = 0; i < count; i++) {
			fds[i] = export->pieces[at + i].fd;
			body.offsets[i] = export->pieces[at + i].offset;
			body.pieces.lengths[i] = export->pieces[at + i].length;
		}
		result = send_with_fds(socket, &body, sizeof(body), fds, count);
	}
	reply->start = export->start;
	reply->length = export->length;
	reply->count = export->count;
	return result;
}

static int choose_part(const struct dm_wire_request *request, struct dm_part *part)
{
	const struct dm_wire_range *ranges = request->part.ranges;
	int result = 0;

	dm_ranges_free(&part->ranges);
	part->has_start = request->operation == DM_WIRE_WAKE;
	part->start = request->part.start;
	for (size_t i = 0; i < request->part.count && !result; i++)
		result = dm_ranges_add(&part->ranges,
				       (struct dm_range){ ranges[i].offset, ranges[i].length });
	return result;
}

static int attach(const struct dm_wire_request *request, int fds[FD_COUNT],
		  struct dm_wire_reply *reply, struct dm_error *error)
{
	DM_CLEANUP(dm_export_close) struct dm_export export = { 0 };
	struct hold *hold = holds;
	struct file *file;
	bool writable = request->flags & DM_WIRE_WRITABLE;
	int socket = fds[FD_PIECES];
	int result;

	while (hold->file)
		if (++hold == holds + MOST_HOLDS)
			return dm_fail(error, EMFILE, "the exporter has too many attachments");
	result = load(fds[FD_FILE], &file, error) ?: choose_part(request, &hold->part)
			 ?: dm_space_export(file->space, part_of(hold), writable, &export, error);
	if (result)
		return result;
	hold->file = file;
	hold->socket = dm_take_fd(&fds[FD_PIECES]);
	hold->writable = writable;
	file->holds++;
	reply->memory = memory->exports == DM_EXPORT_CUDA ? DM_WIRE_CUDA : DM_WIRE_FILE;
	reply->size = file->status.st_size;
	memcpy(reply->uuid, memory->uuid, sizeof(reply->uuid));
	result = send_pieces(socket, &export, reply);
	return result ? dm_fail_call(error, result, "cannot send the descriptors") : 0;
}

/* Returns false once no client is left. */
static bool serve(void)
{
	static struct dm_wire_request request;
	int fds[FD_COUNT] = { -1, -1, -1 };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
	struct msghdr message = { .msg_iov = &(struct iovec){ &request, sizeof(request) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct dm_wire_reply reply = { 0 };
	struct dm_error error = { 0 };
	const struct cmsghdr *header;

	if (TEMP_FAILURE_RETRY(recvmsg(STDIN_FILENO, &message, 0)) <= 0)
		return false;
	header = CMSG_FIRSTHDR(&message);
	if (!header)
		errx(1, "a request came without descriptors");
	memcpy(fds, CMSG_DATA(header), dm_min(sizeof(fds), header->cmsg_len - CMSG_LEN(0)));
	end_finished_holds();
	if (attaches(&request))
		reply.result = attach(&request, fds, &reply, &error);
	else if (request.operation != DM_WIRE_DETACHED && request.operation != DM_WIRE_SLEEP)
		reply.result = dm_fail(&error, EOPNOTSUPP, "commands need a mount");
	if (reply.result)
		snprintf(reply.text, sizeof(reply.text), "%s", dm_error_text(&error, reply.result));
	send(fds[FD_REPLY], &reply, sizeof(reply), MSG_NOSIGNAL);
	for (size_t i = 0; i < FD_COUNT; i++)
		dm_cleanup_close(&fds[i]);
	return true;
}

int main(int argc, char **argv)
{
	const struct dm_backend *backend = argc > 1 ? dm_backend_find(argv[1]) : NULL;
	struct dm_memory_config config = { .name = "exporter", .index = "0" };
	struct dm_error error = { 0 };

	if (!backend || argc > 3)
		errx(1, "usage: exporter TYPE [MIB]");
	if (argc == 3)
		config.size = (struct dm_amount){ .unit = DM_BYTES,
						  .bytes = strtoull(argv[2], NULL, 10) * DM_MIB };
	if (dm_memory_open(backend, &config, &memory, &error))
		errx(1, "%s", error.text);
	while (serve())
		continue;
	return 0;
}
