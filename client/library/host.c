/* Attachments of host memory. */
#include "library.h"

#include <sys/mman.h>

#define HUGE_PAGE (2 * DM_MIB)
/* What vector instructions want of a tensor. */
#define ALIGNMENT 256

/* Aligned, since otherwise the kernel cannot map huge pages whole. */
static int host_begin(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	size_t length = dm_round_up(attachment->length, (uint64_t)sysconf(_SC_PAGESIZE));
	char *room;
	size_t skipped;

	if (!length)
		return 0;
	room = mmap(NULL, length + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (room == MAP_FAILED)
		return dmc_fail_errno(error, "reserve addresses");
	skipped = -(uintptr_t)room % HUGE_PAGE;
	if (skipped)
		munmap(room, skipped);
	munmap(room + skipped + length, HUGE_PAGE - skipped);
	attachment->base = (uintptr_t)(room + skipped);
	return 0;
}

struct dm_range dmc_host_pages(const struct devmemfs_attachment *attachment, struct dm_range range)
{
	range.offset += attachment->start;
	return dm_widen(range, (uint64_t)sysconf(_SC_PAGESIZE));
}

/* The one piece has all of the file, but touching what is not held would take memory. */
static int host_map(struct devmemfs_attachment *attachment, int fd, struct dm_range piece,
		    struct devmemfs_error *error)
{
	int access = PROT_READ | (dmc_may_write(attachment) ? PROT_WRITE : 0);
	/* Few pages are ever copied, so they should not all count against the commit limit. */
	int sharing = attachment->copies_on_write ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;

	DM_FOR_RANGES(range, &attachment->ranges) {
		struct dm_range pages = dmc_host_pages(attachment, *range);
		void *address = (void *)(attachment->base + (uintptr_t)pages.offset);

		if (mmap(address, pages.length, access, sharing | MAP_FIXED, fd,
			 (off_t)pages.offset) == MAP_FAILED)
			return dmc_fail_errno(error, "map the memory");
		madvise(address, pages.length, MADV_DONTDUMP);
	}
	return 0;
}

static void host_unmap(struct devmemfs_attachment *attachment)
{
	if (attachment->base)
		(void)mmap((void *)attachment->base, attachment->length, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static bool host_release(struct devmemfs_attachment *attachment)
{
	if (attachment->base)
		munmap((void *)attachment->base, attachment->length);
	return true;
}

const struct dmc_memory_ops dmc_host_ops = {
	.begin = host_begin, .map = host_map, .unmap = host_unmap, .release = host_release
};

static bool free_private(struct devmemfs_attachment *attachment)
{
	free((void *)attachment->base);
	return true;
}

int dmc_host_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	static const struct dmc_memory_ops private_ops = { .release = free_private };
	void *memory;

	if (attachment->size > SIZE_MAX / 2 || posix_memalign(&memory, ALIGNMENT, attachment->size))
		return dmc_fail(error, ENOMEM, "out of memory");
	attachment->ops = &private_ops;
	attachment->base = (uintptr_t)memory;
	return 0;
}
