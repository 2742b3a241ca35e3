#include <dm/huge_pages.h>
#include <dm/io.h>

uint64_t dm_huge_page_size(void)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t size = dm_read_number(AT_FDCWD,
				       "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "", 0);

	/* A container may have no /sys. A huge page is what one page of the page table maps. */
	return size ?: page / sizeof(uint64_t) * page;
}
