/* Checksums in memory, and their records: .devmemfs/v1/XX/INODE, where XX is the inode number's
 * last byte in hexadecimal. */
#include <dm/hash.h>
#include <dm/io.h>
#include <dm/sums.h>

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>

#define VERSION_DIRECTORY "v1"
#define MAGIC "DMSUMS\0\1"
/* The block number of a last entry whose sum is dm_stamp.name. */
#define NAME_ENTRY UINT64_MAX

/* All numbers are little-endian. */
struct record {
	char magic[8];
	uint64_t hash; /* XXH3 of all that follows */
	struct identity {
		uint64_t inode, size;
		uint64_t mtime_s, mtime_ns, ctime_s, ctime_ns;
	} identity;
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

static struct identity identify(uint64_t inode, const struct dm_stamp *stamp)
{
	return (struct identity){ htole64(inode),
				  htole64(stamp->size),
				  htole64((uint64_t)stamp->mtime.tv_sec),
				  htole64((uint64_t)stamp->mtime.tv_nsec),
				  htole64((uint64_t)stamp->ctime.tv_sec),
				  htole64((uint64_t)stamp->ctime.tv_nsec) };
}

static uint64_t hash_record(const struct record *record, size_t size)
{
	size_t skipped = offsetof(struct record, identity);

	return htole64(XXH3_64bits((const char *)record + skipped, size - skipped));
}

struct place {
	char shard[4];
	char name[24];
	char directory[32];
	char route[64];
};

static struct place place_of(uint64_t inode)
{
	struct place place;

	snprintf(place.shard, sizeof(place.shard), "%02x", (unsigned)(inode & 0xff));
	snprintf(place.name, sizeof(place.name), "%" PRIu64, inode);
	strcpy(stpcpy(place.directory, DM_STORE_PRIVATE "/" VERSION_DIRECTORY "/"), place.shard);
	strcpy(stpcpy(stpcpy(place.route, place.directory), "/"), place.name);
	return place;
}

/* Others who may write the top of the store could have put a directory of theirs in our place. */
static int check_private(struct dm_store *store)
{
	struct stat status;
	struct stat top;

	if (fstatat(store->root, DM_STORE_PRIVATE, &status, AT_SYMLINK_NOFOLLOW) ||
	    fstat(store->root, &top))
		return -errno;
	return status.st_uid == top.st_uid || status.st_uid == geteuid() || !status.st_uid
		       ? 0
		       : -EACCES;
}

static int open_private(struct dm_store *store, const char *route, int flags)
{
	DM_AUTO_CLOSE int fd = dm_store_open_route(store, route, flags);

	return fd < 0 ? fd : check_private(store) ?: dm_take_fd(&fd);
}

/* None that we could have made, or would believe. */
static bool means_no_record(int result)
{
	return result == -ENOENT || result == -EACCES || result == -ENOTDIR || result == -ELOOP;
}

/* Sets `*found` if the record is whole and its identity is `wanted`. */
static int read_record(int fd, const struct identity *wanted, uint64_t blocks,
		       struct record **found, size_t *count)
{
	DM_AUTO_FREE struct record *record = NULL;
	struct record head;
	struct stat status;
	size_t size;
	int result = dm_sys(fstat(fd, &status));

	if (result || !S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof(head))
		return result;
	size = (size_t)status.st_size;
	*count = (size - sizeof(head)) / sizeof(struct record_entry);
	result = dm_read_at(fd, dm_span(0, sizeof(head)), &head);
	if (result || memcmp(head.magic, MAGIC, sizeof(head.magic)) != 0 ||
	    memcmp(&head.identity, wanted, sizeof(*wanted)) != 0 || *count > blocks + 1)
		return result;
	record = malloc(size);
	result = record ? dm_read_at(fd, dm_span(0, size), record) : -ENOMEM;
	if (!result && record->hash == hash_record(record, size))
		*found = DM_TAKE(record);
	return result;
}

static bool is_for_another_name(const struct record *record, size_t count, uint64_t name)
{
	return name && count && le64toh(record->entries[count - 1].block) == NAME_ENTRY &&
	       le64toh(record->entries[count - 1].sum) != name;
}

int dm_sums_load(struct dm_sums *sums, struct dm_store *store, uint64_t inode,
		 const struct dm_stamp *stamp)
{
	DM_AUTO_CLOSE int fd = open_private(store, place_of(inode).route, O_RDONLY | O_NONBLOCK);
	DM_AUTO_FREE struct record *record = NULL;
	struct identity identity = identify(inode, stamp);
	uint64_t blocks = dm_div_up(stamp->size, DM_BLOCK);
	size_t count = 0;
	int result = 0;

	sums->known_from = blocks;
	sums->on_disk = !means_no_record(fd);
	if (sums->on_disk)
		result = fd < 0 ? fd : read_record(fd, &identity, blocks, &record, &count);
	/* The writer, on another machine, has just removed it. */
	if (result == -ESTALE || result == -ENOENT)
		result = 0;
	sums->loaded = !result;
	if (!record || is_for_another_name(record, count, stamp->name))
		return result;
	sums->recorded = sums->lasting = true;
	sums->known_from = dm_min(le64toh(record->known_from), blocks);
	for (size_t i = 0; i < count; i++)
		if (le64toh(record->entries[i].block) < blocks)
			dm_sums_set(sums, le64toh(record->entries[i].block),
				    le64toh(record->entries[i].sum));
	return 0;
}

void *dm_sums_encode(const struct dm_sums *sums, uint64_t inode, const struct dm_stamp *stamp,
		     size_t *size)
{
	uint64_t blocks = dm_div_up(stamp->size, DM_BLOCK);
	struct record *record;
	size_t count = 0;

	for (uint64_t block = 0; dm_radix_next(&sums->table, &block) && block < blocks; block++)
		count++;
	*size = sizeof(*record) + (count + !!stamp->name) * sizeof(struct record_entry);
	record = malloc(*size);
	if (!record)
		return NULL;
	memcpy(record->magic, MAGIC, sizeof(record->magic));
	record->identity = identify(inode, stamp);
	record->known_from = htole64(sums->known_from);
	for (uint64_t i = 0, block = 0; i < count; i++, block++) {
		record->entries[i].sum = htole64(dm_radix_next(&sums->table, &block));
		record->entries[i].block = htole64(block);
	}
	if (stamp->name)
		record->entries[count] =
			(struct record_entry){ htole64(NAME_ENTRY), htole64(stamp->name) };
	record->hash = hash_record(record, *size);
	return record;
}

static int make_directories(struct dm_store *store, const struct place *place)
{
	const char *const names[] = { DM_STORE_PRIVATE, VERSION_DIRECTORY, place->shard };
	int reached = dm_store_open_route(store, ".", O_PATH);

	for (size_t i = 0; i < DM_COUNT(names) && reached >= 0; i++) {
		DM_AUTO_CLOSE int parent = reached;

		if (mkdirat(parent, names[i], 0700) && errno != EEXIST)
			return -errno;
		reached = check_private(store)
				  ?: dm_sys(openat(parent, names[i],
						   O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	}
	return reached;
}

int dm_sums_seal(struct dm_store *store, uint64_t inode, const void *record, size_t size)
{
	struct place place = place_of(inode);
	DM_AUTO_CLOSE int directory = -1;
	DM_AUTO_CLOSE int fd = -1;
	struct stat top;

	if (fstat(store->root, &top))
		return -errno;
	/* They are the store owner's, who may mount it next or delete them. */
	DM_CREATE_AS(top.st_uid, top.st_gid);
	directory = open_private(store, place.directory, O_PATH | O_DIRECTORY);
	if (directory == -ENOENT)
		directory = make_directories(store, &place);
	if (directory < 0)
		return directory;
	/* Never write into a file that is there: it may be a link to any other. */
	unlinkat(directory, place.name, 0);
	fd = dm_sys(openat(directory, place.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	return fd < 0 ? fd : dm_write_at(fd, dm_span(0, size), record);
}

int dm_sums_unseal(struct dm_store *store, uint64_t inode, bool durably)
{
	struct place place = place_of(inode);
	DM_AUTO_CLOSE int directory = open_private(store, place.directory, O_RDONLY | O_DIRECTORY);

	if (directory < 0)
		return means_no_record(directory) ? 0 : directory;
	if (unlinkat(directory, place.name, 0) && errno != ENOENT && errno != EISDIR)
		return -errno;
	return durably ? dm_store_sync_directory(directory) : 0;
}
