#include <dm/huge_pages.h>

uint64_t dm_huge_page_size(void)
{
	FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "re");
	uint64_t page = (uint64_t)getpagesize();
	char text[32] = "";
	uint64_t size = file && fgets(text, sizeof(text), file) ? strtoull(text, NULL, 10) : 0;

	if (file)
		fclose(file);
	/* A container may have no /sys. A huge page is what one page of the page table maps. */
	return size ?: page / sizeof(uint64_t) * page;
}
