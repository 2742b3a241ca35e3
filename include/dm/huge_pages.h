/* Transparent huge pages. */
#pragma once

#include <dm/base.h>

/* `ram` uses none that are larger. With pages of 64 KiB they are 512 MiB, which one byte would
 * take from a device, and which current kernels do not give to tmpfs. */
#define DM_LARGEST_HUGE_PAGE (32 * DM_MIB)

/* Never 0. */
uint64_t dm_huge_page_size(void);
