/* Checksums in memory, and the format of their record. */
#include <dm/hash.h>
#include <dm/sums.h>

#include <endian.h>

#define MAGIC "DMSUMS\0\1"
/* The block number of a last entry whose sum is dm_version.tiebreak. */
#define TIEBREAK_ENTRY UINT64_MAX

/* All numbers are little-endian. */
struct record {
	char magic[8];
	uint64_t hash; /* XXH3 of all that follows */
	uint8_t version[48];
	uint64_t known_from;
	struct record_entry {
		uint64_t block, sum;
	} entries[];
};

_Static_assert(sizeof(struct record) == 72, "stored layout");
_Static_assert(sizeof(struct record_entry) == 16, "stored layout");

uint64_t dm_sum_of(const void *block, size_t length)
{
	static const char zeros[256];
	const char *bytes = block;
	uint64_t hash;

	while (length >= sizeof(zeros) &&
	       !memcmp(bytes + length - sizeof(zeros), zeros, sizeof(zeros)))
		length -= sizeof(zeros);
	while (length && !bytes[length - 1])
		length--;
	if (!length)
		return DM_SUM_ZEROS;
	hash = XXH3_64bits(bytes, length);
	return dm_max(hash, DM_SUM_ZEROS + 1);
}

uint64_t dm_sums_get(const struct dm_sums *sums, uint64_t block)
{
	return dm_radix_get(&sums->table, block)
		       ?: block >= sums->known_from ? DM_SUM_ZEROS
						    : DM_SUM_UNKNOWN;
}

void dm_sums_set(struct dm_sums *sums, uint64_t block, uint64_t sum)
{
	bool implied = sum == DM_SUM_ZEROS && block >= sums->known_from;

	/* Without memory the block must read as unknown, never as zeros. */
	if (dm_radix_set(&sums->table, block, implied ? 0 : sum))
		sums->known_from = dm_max(sums->known_from, block + 1);
}

void dm_sums_zero(struct dm_sums *sums, uint64_t first, uint64_t end)
{
	dm_radix_erase(&sums->table, first, end);
	if (end >= sums->known_from)
		sums->known_from = dm_min(sums->known_from, first);
}

bool dm_sums_complete(struct dm_sums *sums)
{
	while (sums->known_from && dm_radix_get(&sums->table, sums->known_from - 1))
		sums->known_from--;
	return !sums->known_from;
}

static uint64_t hash_record(const struct record *record, size_t size)
{
	size_t skipped = offsetof(struct record, version);

	return htole64(XXH3_64bits((const char *)record + skipped, size - skipped));
}

size_t dm_sums_record_limit(const struct dm_version *version)
{
	return sizeof(struct record) +
	       (dm_div_up(version->size, DM_BLOCK) + 1) * sizeof(struct record_entry);
}

static bool is_of_version(const struct record *record, size_t count,
			  const struct dm_version *version)
{
	const struct record_entry *last = count ? &record->entries[count - 1] : NULL;

	return !memcmp(record->version, version->opaque, sizeof(record->version)) &&
	       !(version->tiebreak && last && le64toh(last->block) == TIEBREAK_ENTRY &&
		 le64toh(last->sum) != version->tiebreak);
}

struct dm_sums dm_sums_decode(const void *bytes, size_t size, const struct dm_version *version)
{
	const struct record *record = bytes;
	uint64_t blocks = dm_div_up(version->size, DM_BLOCK);
	size_t count = (size - sizeof(*record)) / sizeof(struct record_entry);
	struct dm_sums sums = { .known_from = blocks };

	if (size < sizeof(*record) || memcmp(record->magic, MAGIC, sizeof(record->magic)) != 0 ||
	    !is_of_version(record, count, version) || record->hash != hash_record(record, size))
		return sums;
	sums.recorded = true;
	sums.known_from = dm_min(le64toh(record->known_from), blocks);
	for (size_t i = 0; i < count; i++)
		if (le64toh(record->entries[i].block) < blocks)
			dm_sums_set(&sums, le64toh(record->entries[i].block),
				    le64toh(record->entries[i].sum));
	return sums;
}

void *dm_sums_encode(const struct dm_sums *sums, const struct dm_version *version, size_t *size)
{
	uint64_t blocks = dm_div_up(version->size, DM_BLOCK);
	struct record *record;
	size_t count = 0;

	for (uint64_t block = 0; dm_radix_next(&sums->table, &block) && block < blocks; block++)
		count++;
	*size = sizeof(*record) + (count + !!version->tiebreak) * sizeof(struct record_entry);
	record = malloc(*size);
	if (!record)
		return NULL;
	memcpy(record->magic, MAGIC, sizeof(record->magic));
	memcpy(record->version, version->opaque, sizeof(record->version));
	record->known_from = htole64(sums->known_from);
	for (uint64_t i = 0, block = 0; i < count; i++, block++) {
		record->entries[i].sum = htole64(dm_radix_next(&sums->table, &block));
		record->entries[i].block = htole64(block);
	}
	if (version->tiebreak)
		record->entries[count] = (struct record_entry){ htole64(TIEBREAK_ENTRY),
								htole64(version->tiebreak) };
	record->hash = hash_record(record, *size);
	return record;
}
