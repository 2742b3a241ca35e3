/* The pages of a space that has no file. */
#include "ram.h"

#include <sys/mman.h>

#define CHUNK (32 * DM_MIB)
#define CHUNK_PAGES (CHUNK / DM_RAM_PAGE)

/* Marks the pages of a dm_ram_anon_take() that may yet fail. */
#define FRESH 1

static int make_room_for_chunk(struct dm_ram_stock *stock)
{
	size_t pages = (stock->chunk_count + 1) * CHUNK_PAGES;
	char **grown = reallocarray(stock->chunks, stock->chunk_count + 1, sizeof(char *));

	if (!grown)
		return -ENOMEM;
	stock->chunks = grown;
	if (pages <= stock->spare_room)
		return 0;
	grown = reallocarray(stock->spare, 2 * pages, sizeof(char *));
	if (!grown)
		return -ENOMEM;
	stock->spare = grown;
	stock->spare_room = 2 * pages;
	return 0;
}

static int add_chunk(struct dm_ram_stock *stock)
{
	char *chunk;

	if (make_room_for_chunk(stock))
		return -ENOMEM;
	chunk = mmap(NULL, CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (chunk == MAP_FAILED)
		return -ENOMEM;
	if (dm_ram_bind(DM_CONTAINER(stock, struct dm_ram, stock), chunk, CHUNK)) {
		munmap(chunk, CHUNK);
		return -ENOMEM;
	}
	madvise(chunk, CHUNK, MADV_NOHUGEPAGE);
	madvise(chunk, CHUNK, MADV_DONTDUMP);
	stock->chunks[stock->chunk_count++] = chunk;
	for (size_t i = CHUNK_PAGES; i--;)
		stock->spare[stock->spare_count++] = chunk + i * DM_RAM_PAGE;
	return 0;
}

/* Returns zeros, or NULL. */
static char *take_page(struct dm_ram_stock *stock)
{
	DM_LOCK(&stock->lock);
	return stock->spare_count || !add_chunk(stock) ? stock->spare[--stock->spare_count] : NULL;
}

static void give_page(struct dm_ram_stock *stock, char *page)
{
	/* Where the host's pages are larger, the kernel would clear the neighbours too. */
	if (sysconf(_SC_PAGESIZE) != DM_RAM_PAGE || madvise(page, DM_RAM_PAGE, MADV_DONTNEED))
		memset(page, 0, DM_RAM_PAGE);
	DM_LOCK(&stock->lock);
	stock->spare[stock->spare_count++] = page;
}

void dm_ram_stock_free(struct dm_ram_stock *stock)
{
	for (size_t i = 0; i < stock->chunk_count; i++)
		munmap(stock->chunks[i], CHUNK);
	free(stock->chunks);
	free(stock->spare);
}

static int add_page(struct dm_ram_space *space, uint64_t index)
{
	char *page = take_page(&dm_ram_of(space)->stock);

	if (!page)
		return -ENOMEM;
	if (dm_radix_set(&space->anon, index, (uintptr_t)page | FRESH)) {
		give_page(&dm_ram_of(space)->stock, page);
		return -ENOMEM;
	}
	space->anon_count++;
	return 0;
}

static void drop_page(struct dm_ram_space *space, uint64_t index)
{
	give_page(&dm_ram_of(space)->stock, dm_radix_pointer(dm_radix_get(&space->anon, index)));
	dm_radix_set(&space->anon, index, 0);
	space->anon_count--;
}

int dm_ram_anon_take(struct dm_ram_space *space, struct dm_range range)
{
	struct dm_range pages = dm_ram_pages(range);
	uint64_t end = pages.offset;
	int result = 0;

	for (; end < dm_end(pages) && !result; end++)
		if (!dm_radix_get(&space->anon, end))
			result = add_page(space, end);
	for (uint64_t i = pages.offset; i < end; i++) {
		uint64_t page = dm_radix_get(&space->anon, i);

		if (!(page & FRESH))
			continue;
		dm_radix_set(&space->anon, i, page - FRESH);
		if (result)
			drop_page(space, i);
	}
	return result;
}

void dm_ram_anon_release(struct dm_ram_space *space, struct dm_range range)
{
	struct dm_range pages = dm_ram_pages(range);

	for (uint64_t i = pages.offset; dm_radix_next(&space->anon, &i) && i < dm_end(pages); i++) {
		struct dm_range part =
			dm_overlap(range, (struct dm_range){ i * DM_RAM_PAGE, DM_RAM_PAGE });

		if (part.length == DM_RAM_PAGE)
			drop_page(space, i);
		else
			memset(dm_ram_anon_at(space, part.offset), 0, part.length);
	}
}

uint64_t dm_ram_anon_count(const struct dm_ram_space *space, struct dm_range pages)
{
	uint64_t count = 0;

	for (uint64_t i = pages.offset; dm_radix_next(&space->anon, &i) && i < dm_end(pages); i++)
		count++;
	return count;
}

char *dm_ram_anon_at(const struct dm_ram_space *space, uint64_t offset)
{
	char *page = dm_radix_pointer(dm_radix_get(&space->anon, offset / DM_RAM_PAGE));

	return page ? page + offset % DM_RAM_PAGE : NULL;
}

void dm_ram_anon_read(const struct dm_ram_space *space, struct dm_range range, void *data)
{
	DM_FOR_PIECES(piece, range, DM_RAM_PAGE) {
		const char *from = dm_ram_anon_at(space, piece.offset);
		char *to = (char *)data + (piece.offset - range.offset);

		if (from)
			memcpy(to, from, piece.length);
		else
			memset(to, 0, piece.length);
	}
}

void dm_ram_anon_write(struct dm_ram_space *space, struct dm_range range, const void *data)
{
	DM_FOR_PIECES(piece, range, DM_RAM_PAGE)
		memcpy(dm_ram_anon_at(space, piece.offset),
		       (const char *)data + (piece.offset - range.offset), piece.length);
	space->size = dm_max(space->size, dm_end(range));
}

uint64_t dm_ram_anon_seek(const struct dm_ram_space *space, uint64_t offset, bool hole)
{
	uint64_t index = offset / DM_RAM_PAGE;

	if (offset >= space->size)
		return hole ? offset : DM_SIZE_MAX;
	while (hole && dm_radix_get(&space->anon, index))
		index++;
	if (hole)
		return dm_min(dm_max(offset, index * DM_RAM_PAGE), space->size);
	if (!dm_radix_next(&space->anon, &index) || index * DM_RAM_PAGE >= space->size)
		return DM_SIZE_MAX;
	return dm_max(offset, index * DM_RAM_PAGE);
}
