/* Keeping the pages that were copied on write through a sleep. They cannot stay where they are,
 * since their mapping keeps the file's memory open. */
#include "library.h"

#include <fcntl.h>
#include <sys/mman.h>

/* The flags of an entry of /proc/PID/pagemap. */
#define PRESENT (UINT64_C(1) << 63)
#define SWAPPED (UINT64_C(1) << 62)
#define OF_A_FILE (UINT64_C(1) << 61)

#define ENTRIES_AT_ONCE 2048
/* Each step frees what it has copied, so that no more than this exists twice. */
#define STEP (2 * DM_MIB)

static int scan(struct devmemfs_attachment *attachment, int pagemap, struct dm_range pages)
{
	const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	uint64_t entries[ENTRIES_AT_ONCE];
	int result = 0;

	DM_FOR_PIECES(piece, pages, page * ENTRIES_AT_ONCE) {
		size_t count = piece.length / page;
		off_t at = (off_t)((attachment->base + piece.offset) / page * sizeof(*entries));
		ssize_t length = pread(pagemap, entries, count * sizeof(*entries), at);

		if (length != (ssize_t)(count * sizeof(*entries)))
			return length < 0 ? -errno : -EIO;
		for (size_t i = 0; i < count && !result; i++)
			if (entries[i] & (PRESENT | SWAPPED) && !(entries[i] & OF_A_FILE))
				result = dm_ranges_add(
					&attachment->sleep.pages.runs,
					(struct dm_range){ piece.offset + i * page, page });
	}
	return result;
}

int dmc_private_pages_find(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	struct dmc_private_pages *pages = &attachment->sleep.pages;
	DM_AUTO_CLOSE int pagemap = dm_sys(open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
	int result = pagemap < 0 ? pagemap : 0;
	void *saved;

	DM_FOR_RANGES(range, &attachment->ranges)
		result = result ?: scan(attachment, pagemap, dmc_host_pages(attachment, *range));
	errno = -result;
	if (result)
		return dmc_fail_errno(error, "find its private pages in /proc/self/pagemap");
	if (!pages->runs.total)
		return 0;
	saved = mmap(NULL, pages->runs.total, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (saved == MAP_FAILED)
		return dmc_fail_errno(error, "make room for its private pages");
	pages->saved = saved;
	return 0;
}

static void move(struct devmemfs_attachment *attachment, bool saves)
{
	char *saved = attachment->sleep.pages.saved;

	DM_FOR_RANGES(run, &attachment->sleep.pages.runs) {
		DM_FOR_PIECES(step, *run, STEP) {
			char *mapped = (char *)(attachment->base + (uintptr_t)step.offset);

			memcpy(saves ? saved : mapped, saves ? mapped : saved, step.length);
			madvise(saves ? mapped : saved, step.length, MADV_DONTNEED);
			saved += step.length;
		}
	}
}

void dmc_private_pages_save(struct devmemfs_attachment *attachment)
{
	move(attachment, true);
}

void dmc_private_pages_restore(struct devmemfs_attachment *attachment)
{
	move(attachment, false);
}

void dmc_private_pages_free(struct dmc_private_pages *pages)
{
	if (pages->saved)
		munmap(DM_TAKE(pages->saved), pages->runs.total);
	dm_ranges_free(&pages->runs);
}
