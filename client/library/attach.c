/* The life of an attachment. */
#include "library.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

struct devmemfs_attachment *dmc_attachment_new(void)
{
	struct devmemfs_attachment *attachment = malloc(sizeof(*attachment));

	if (attachment)
		*attachment = (struct devmemfs_attachment){ .references = 1,
							    .lock = PTHREAD_MUTEX_INITIALIZER,
							    .file = -1,
							    .socket = -1,
							    .gpu = DEVMEMFS_HOST,
							    .pid = getpid() };
	return attachment;
}

static int by_offset(const void *a, const void *b)
{
	uint64_t first = ((const struct devmemfs_range *)a)->offset;
	uint64_t second = ((const struct devmemfs_range *)b)->offset;

	return (first > second) - (first < second);
}

/* Widens the ranges until so many have met that one request can carry the rest. */
static int coarsen(struct dm_ranges *ranges, uint64_t size)
{
	for (uint64_t unit = 4 * DM_KIB; ranges->count > DM_WIRE_RANGES; unit *= 2) {
		DM_AUTO_RANGES struct dm_ranges fine = *ranges;

		*ranges = (struct dm_ranges){ 0 };
		if (dm_ranges_add_widened(ranges, &fine, unit, size))
			return -ENOMEM;
	}
	return 0;
}

static int set_ranges(struct devmemfs_attachment *attachment, const struct devmemfs_range *ranges,
		      size_t count, struct devmemfs_error *error)
{
	DM_AUTO_FREE struct devmemfs_range *sorted = NULL;
	struct stat status;
	uint64_t size;
	int result = 0;

	if (!count)
		return 0;
	if (fstat(attachment->file, &status))
		return dmc_fail_errno(error, "reach the file");
	size = (uint64_t)status.st_size;
	sorted = calloc(count, sizeof(*sorted));
	if (!sorted)
		return dmc_fail(error, ENOMEM, "out of memory");
	qsort(memcpy(sorted, ranges, count * sizeof(*sorted)), count, sizeof(*sorted), by_offset);
	for (size_t i = 0; i < count && !result; i++) {
		uint64_t offset = sorted[i].offset, rest = dm_span(offset, size).length;

		if (sorted[i].length > rest || (offset && !rest))
			return dmc_fail(error, ERANGE,
					"the range at %" PRIu64
					" runs past the end of the file (%" PRIu64 " bytes)",
					offset, size);
		result = dm_ranges_add(&attachment->ranges,
				       (struct dm_range){ offset, sorted[i].length ?: rest });
	}
	result = result ?: coarsen(&attachment->ranges, size);
	return result ? dmc_fail(error, ENOMEM, "out of memory") : 0;
}

int devmemfs_attach_ranges(int fd, const struct devmemfs_range *ranges, size_t count,
			   unsigned flags, struct devmemfs_attachment **attachment,
			   struct devmemfs_error *error)
{
	struct devmemfs_attachment *made;
	int result;

	*attachment = NULL;
	if (flags & ~(unsigned)(DEVMEMFS_WRITABLE | DEVMEMFS_COPY_ON_WRITE))
		return dmc_fail(error, EINVAL, "attach takes no flags %#x", flags);
	if (flags & DEVMEMFS_WRITABLE && flags & DEVMEMFS_COPY_ON_WRITE)
		return dmc_fail(error, EINVAL,
				"an attachment is writable or copy-on-write, not both");
	made = dmc_attachment_new();
	if (!made)
		return dmc_fail(error, ENOMEM, "out of memory");
	made->writable = flags & DEVMEMFS_WRITABLE;
	made->copies_on_write = flags & DEVMEMFS_COPY_ON_WRITE;
	made->file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	result = made->file < 0 ? dmc_fail_errno(error, "keep the file open") : 0;
	result = result ?: set_ranges(made, ranges, ranges ? count : 0, error) ?: dmc_connect(made, error);
	if (result) {
		devmemfs_detach(made);
		return result;
	}
	dmc_registry_add(made);
	*attachment = made;
	return 0;
}

int devmemfs_attach(int fd, unsigned flags, struct devmemfs_attachment **attachment,
		    struct devmemfs_error *error)
{
	return devmemfs_attach_ranges(fd, NULL, 0, flags, attachment, error);
}

void *devmemfs_attachment_data(const struct devmemfs_attachment *attachment)
{
	return attachment->size ? (void *)(attachment->base + (uintptr_t)attachment->start) : NULL;
}

uint64_t devmemfs_attachment_size(const struct devmemfs_attachment *attachment)
{
	return attachment->size;
}

int devmemfs_attachment_gpu(const struct devmemfs_attachment *attachment)
{
	return attachment->gpu;
}

struct devmemfs_attachment *devmemfs_attachment_ref(struct devmemfs_attachment *attachment)
{
	attachment->references++;
	return attachment;
}

bool dmc_try_destroy(struct devmemfs_attachment *attachment)
{
	if (attachment->ops && !attachment->ops->release(attachment))
		return false;
	dmc_disconnect(attachment);
	dmc_sleep_forget(attachment);
	dm_ranges_free(&attachment->ranges);
	free(attachment);
	return true;
}

void devmemfs_detach(struct devmemfs_attachment *attachment)
{
	if (!attachment || --attachment->references)
		return;
	dmc_registry_remove(attachment);
	if (!dmc_try_destroy(attachment))
		dmc_defer(attachment);
}
