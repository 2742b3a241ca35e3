/* Listing directories. An open reads one snapshot, taken when it reads from the start, so no change
 * meanwhile can repeat a name or skip one.
 *
 * As in ext4, entries are in the order of a hash of their names, and that hash is the cookie that
 * telldir(3) gives. It therefore means the same place in any snapshot, even once its name is gone.
 */
#include "handlers.h"
#include "session.h"
#include "statahead.h"

#include <dm/hash.h>

enum {
	COOKIE_DOT = 1,
	COOKIE_DOT_DOT,
	COOKIE_FIRST_NAME
};

struct entry {
	uint64_t cookie; /* a read from this offset goes on with the next entry */
	uint64_t id;
	size_t name; /* its offset in `names` */
	mode_t type;
};

/* The kernel sends one request at a time for an open directory. */
struct dm_listing {
	LIST_ENTRY(dm_listing) link;
	struct dm_node *cached;  /* its directory, if the kernel caches what it reads */
	uint64_t version;        /* of that, at the snapshot */
	struct dm_bytes entries; /* an array, sorted by cookie */
	struct dm_bytes names;   /* each ends in NUL */
};

static struct entry *entries_of(const struct dm_listing *listing, size_t *count)
{
	*count = listing->entries.size / sizeof(struct entry);
	return (struct entry *)listing->entries.data;
}

static uint64_t cookie_of(const char *name)
{
	if (!strcmp(name, "."))
		return COOKIE_DOT;
	if (!strcmp(name, ".."))
		return COOKIE_DOT_DOT;
	/* 62 bits, so that no sum can make an off_t negative. */
	return COOKIE_FIRST_NAME + (XXH3_64bits(name, strlen(name)) >> 2);
}

static int add_entry(void *context, const char *name, uint64_t id, mode_t type)
{
	struct dm_listing *listing = context;
	const struct entry entry = { cookie_of(name), id, listing->names.size, type };

	return dm_bytes_add(&listing->names, name, strlen(name) + 1)
		       ?: dm_bytes_add(&listing->entries, &entry, sizeof(entry));
}

static int compare_entries(const void *first, const void *second, void *names)
{
	const struct entry *a = first;
	const struct entry *b = second;

	if (a->cookie != b->cookie)
		return a->cookie < b->cookie ? -1 : 1;
	return strcmp((char *)names + a->name, (char *)names + b->name);
}

static void sort_entries(struct dm_listing *listing)
{
	size_t count;
	struct entry *entries = entries_of(listing, &count);

	qsort_r(entries, count, sizeof(*entries), compare_entries, listing->names.data);
	/* Names whose hashes collide take the next free cookies. */
	for (size_t i = 1; i < count; i++)
		entries[i].cookie = dm_max(entries[i].cookie, entries[i - 1].cookie + 1);
}

static int add_entries(struct dm_listing *listing, struct dm_fs *fs, fuse_ino_t id)
{
	struct dm_node *node = dm_node_of(id);
	DM_AUTO_NODE struct dm_node *parent = node ? dm_node_parent(node) : NULL;
	uint64_t device_inode = dm_top_inode(dm_device_of(fs, id));
	uint64_t above = parent ? parent->id : node ? device_inode : dm_top_inode(NULL);
	int result;

	result = add_entry(listing, ".", node ? node->id : device_inode, S_IFDIR)
			 ?: add_entry(listing, "..", above, S_IFDIR);
	if (result)
		return result;
	return node ? dm_tree_list(node, add_entry, listing)
		    : dm_top_list(fs, dm_top_of(fs, id), add_entry, listing);
}

/* A failure leaves the listing empty. */
static int take_snapshot(struct dm_listing *listing, struct dm_fs *fs, fuse_ino_t id)
{
	int result;

	listing->entries.size = listing->names.size = 0;
	listing->version = listing->cached ? dm_listing_version(listing->cached) : 0;
	result = add_entries(listing, fs, id);
	if (result)
		listing->entries.size = 0;
	else
		sort_entries(listing);
	return result;
}

static size_t first_after(const struct entry *entries, size_t count, uint64_t cookie)
{
	size_t low = 0;

	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (entries[middle].cookie > cookie)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* The answer to a READDIR, or with `plus` to a READDIRPLUS. */
struct reply {
	fuse_req_t request;
	struct dm_node *directory;
	bool plus;
	char *data;
	size_t size, room;
	struct dm_nodes given; /* each has a second reference, which is the kernel's */
};

/* An entry with no node id is only a name. */
static void add_attributes(struct reply *reply, const char *name, struct fuse_entry_param *entry)
{
	struct dm_node *node =
		dm_statahead_lookup(reply->request, (struct dm_name){ reply->directory, name });

	if (node && !dm_nodes_add(&reply->given, node))
		*entry = dm_entry_for(node);
	else
		dm_node_put(node);
}

/* Returns false if it does not fit. */
static bool encode(struct reply *reply, const struct entry *entry, const char *name)
{
	struct fuse_entry_param known = { .attr = { .st_ino = entry->id, .st_mode = entry->type } };
	size_t length = reply->plus ? fuse_add_direntry_plus(reply->request, NULL, 0, name, NULL, 0)
				    : fuse_add_direntry(reply->request, NULL, 0, name, NULL, 0);
	char *at = reply->data + reply->size;

	if (length > reply->room - reply->size)
		return false;
	if (reply->plus && entry->cookie >= COOKIE_FIRST_NAME)
		add_attributes(reply, name, &known);
	if (reply->plus)
		fuse_add_direntry_plus(reply->request, at, length, name, &known,
				       (off_t)entry->cookie);
	else
		fuse_add_direntry(reply->request, at, length, name, &known.attr,
				  (off_t)entry->cookie);
	reply->size += length;
	return true;
}

/* Sends the entries after `cookie` that fit. */
static void send_entries(struct reply *reply, const struct dm_listing *listing, uint64_t cookie)
{
	size_t count;
	const struct entry *entries = entries_of(listing, &count);

	for (size_t i = first_after(entries, count, cookie); i < count; i++)
		if (!encode(reply, &entries[i], listing->names.data + entries[i].name))
			break;
	if (fuse_reply_buf(reply->request, reply->data, reply->size))
		for (size_t i = 0; i < reply->given.count; i++)
			dm_forget(reply->given.items[i], 1);
	dm_nodes_free(&reply->given);
}

static struct dm_listing *new_listing(struct dm_fs *fs, struct dm_node *cached)
{
	struct dm_listing *listing = calloc(1, sizeof(*listing));

	if (!listing)
		return NULL;
	listing->cached = cached;
	DM_LOCK(&fs->lock);
	LIST_INSERT_HEAD(&fs->listings, listing, link);
	return listing;
}

static void free_listing(struct dm_fs *fs, struct dm_listing *listing)
{
	pthread_mutex_lock(&fs->lock);
	LIST_REMOVE(listing, link);
	pthread_mutex_unlock(&fs->lock);
	dm_bytes_free(&listing->entries);
	dm_bytes_free(&listing->names);
	free(listing);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct dm_fs *fs = dm_fs_of(request);
	struct dm_node *cached = dm_metadata_ttl(dm_node_of(id)) ? dm_node_of(id) : NULL;
	struct dm_listing *listing = new_listing(fs, cached);

	if (cached)
		dm_expire_listing(fs, cached);
	info->cache_readdir = info->keep_cache = cached != NULL;
	info->fh = (uintptr_t)listing;
	if (!listing)
		fuse_reply_err(request, ENOMEM);
	else if (fuse_reply_open(request, info))
		free_listing(fs, listing);
}

static void read_directory(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
			   struct dm_listing *listing, bool plus)
{
	struct reply reply = { .request = request,
			       .directory = dm_node_of(id),
			       .plus = plus,
			       .data = dm_worker_scratch(),
			       .room = dm_min(size, DM_REQUEST_SIZE) };
	int result = 0;

	dm_statahead_note_listing(request, reply.directory);
	if (!offset || !listing->entries.size)
		result = take_snapshot(listing, dm_fs_of(request), id);
	/* The kernel would add an old snapshot's entries to a newer listing that ends at `offset`.
	 */
	else if (listing->cached && listing->version != dm_listing_version(listing->cached))
		dm_outdate_listing(listing->cached);
	if (result)
		fuse_reply_err(request, -result);
	else
		send_entries(&reply, listing, (uint64_t)offset);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	read_directory(request, id, size, offset, dm_handle_of(info), false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
			   struct fuse_file_info *info)
{
	read_directory(request, id, size, offset, dm_handle_of(info), true);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	free_listing(dm_fs_of(request), dm_handle_of(info));
	fuse_reply_err(request, 0);
}

void dm_expire_open_listings(struct dm_fs *fs)
{
	DM_AUTO_NODES struct dm_nodes directories = { 0 };
	const struct dm_listing *listing;

	pthread_mutex_lock(&fs->lock);
	LIST_FOREACH(listing, &fs->listings, link)
		if (listing->cached)
			dm_nodes_add(&directories, listing->cached);
	pthread_mutex_unlock(&fs->lock);
	for (size_t i = 0; i < directories.count; i++)
		dm_expire_listing(fs, directories.items[i]);
}

/* After SIGTERM, the kernel never closes what was open. */
static void on_destroy(void *userdata)
{
	struct dm_fs *fs = userdata;

	while (!LIST_EMPTY(&fs->listings))
		free_listing(fs, LIST_FIRST(&fs->listings));
}

void dm_handle_directories(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = on_opendir;
	ops->readdir = on_readdir;
	ops->readdirplus = on_readdirplus;
	ops->releasedir = on_releasedir;
	ops->destroy = on_destroy;
	ops->fsyncdir = dm_on_fsync;
}
