/* What the engine reads out of a store: checksum records, and the start of a safetensors file. */
#include "../../../../engine/memory/sparse/space.h"
#include "fuzz.h"

#include <dm/hash.h>
#include <dm/sums.h>

#include <endian.h>

#define BLOCKS 40
/* A record is its magic number, the hash of the rest, and the rest. */
#define HASH_AT 8
#define HASHED_FROM 16

static const struct dm_version version = { .opaque = { 7 }, .size = BLOCKS * DM_BLOCK - 5 };

struct table {
	uint64_t sums[BLOCKS];
	bool is_trusted;
};

static struct table table_of(const struct dm_sums *sums)
{
	struct table table = { .is_trusted = sums->recorded };

	for (uint64_t block = 0; block < BLOCKS; block++)
		table.sums[block] = dm_sums_get(sums, block);
	return table;
}

/* Decodes the record. With `again`, also what that would be sealed as. */
static struct table load(const void *record, size_t size, bool again)
{
	struct dm_sums sums = dm_sums_decode(record, size, &version);
	struct table table;

	REQUIRE(sums.known_from <= BLOCKS && !dm_radix_next(&sums.table, &(uint64_t){ BLOCKS }));
	table = table_of(&sums);
	if (again && table.is_trusted) {
		DM_AUTO_FREE void *sealed = dm_sums_encode(&sums, &version, &size);
		struct table second = load(sealed, size, false);

		REQUIRE(second.is_trusted && !memcmp(table.sums, second.sums, sizeof(table.sums)));
	}
	dm_radix_clear(&sums.table);
	return table;
}

/* The input is laid over a good record with XOR, and gives its length. */
static bool run_sums(const char *data, size_t size)
{
	DM_AUTO_FREE char *record = memcpy(malloc(size + 1), data, size);
	DM_AUTO_FREE char *good = NULL;
	struct dm_sums sums = { .known_from = 9, .recorded = true };
	struct table written, found;
	size_t good_size;
	uint64_t hash;
	bool is_whole;

	for (uint64_t block = 2; block < BLOCKS; block += 10)
		dm_sums_set(&sums, block, 1000 + block);
	good = dm_sums_encode(&sums, &version, &good_size);
	written = table_of(&sums);
	dm_radix_clear(&sums.table);
	for (size_t i = 0; i < size && i < good_size; i++)
		record[i] ^= good[i];
	is_whole = size == good_size && !memcmp(record, good, size);

	/* Damage leaves every block unknown: it never raises a false alarm. */
	found = load(record, size, false);
	REQUIRE(found.is_trusted == is_whole);
	for (size_t block = 0; block < BLOCKS; block++)
		REQUIRE(found.sums[block] == (is_whole ? written.sums[block] : DM_SUM_UNKNOWN));

	/* Whoever can write the store can also give any record the right hash. */
	if (size < HASHED_FROM)
		return false;
	hash = htole64(XXH3_64bits(record + HASHED_FROM, size - HASHED_FROM));
	memcpy(record + HASH_AT, &hash, sizeof(hash));
	return load(record, size, true).is_trusted;
}

static const char unchanged[72 + 5 * 16];
static const struct seed changes[] = { { unchanged, 72 },
				       { unchanged, 72 + 4 * 16 },
				       { unchanged, sizeof(unchanged) } };

TARGET(sums, run_sums, changes);

/* A file is shifted so that its payload lands on 256, and only if it may be a safetensors file. */
static bool run_safetensors(const char *data, size_t size)
{
	DM_AUTO_FREE char *head = memcpy(malloc(size ?: 1), data, size);
	struct dm_memory memory = { .exports = DM_EXPORT_CUDA };
	struct dm_sparse space = { .space.memory = &memory, .layout = PTHREAD_RWLOCK_INITIALIZER };
	uint64_t length = 0;
	bool is_one;

	for (size_t i = size < 8 ? 0 : 8; i; i--)
		length = length << 8 | (unsigned char)data[i - 1];
	is_one = length >= 2 && length <= 100000000 && (size == 8 || data[8] == '{');
	dm_sparse_preview(&space.space, head, size);
	REQUIRE(is_one ? space.shift < 256 && (space.shift + 8 + length) % 256 == 0 : !space.shift);
	return is_one;
}

static const struct seed heads[] = {
	TEXT("\2\0\0\0\0\0\0\0{}"),
	TEXT("\xf8\0\0\0\0\0\0\0"),
	TEXT("\0\xe1\xf5\5\0\0\0\0{\"a\":"),
};

TARGET(safetensors, run_safetensors, heads);
