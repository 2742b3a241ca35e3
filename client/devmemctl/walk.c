#include "walk.h"

#include "interrupt.h"
#include "mounts.h"

#include <dm/radix.h>

#include <dirent.h>

struct walker {
	struct walk *walk;
	char *tree; /* such as "/ram0/buffers" */
	dev_t filesystem;
	struct dm_radix seen; /* a bit for each inode number */
	struct strings directories;
};

static void walker_free(struct walker *walker)
{
	free(walker->tree);
	dm_radix_clear(&walker->seen);
	strings_free(&walker->directories);
}

static int by_version(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

static int read_names(const char *path, size_t *budget, bool skips_files, struct strings *names)
{
	DIR *directory = opendir(path);
	int result = 0;

	if (!directory)
		return -errno;
	for (const struct dirent *entry; !result && (errno = 0, entry = readdir(directory));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    (skips_files && entry->d_type == DT_REG))
			continue;
		if (budget && !*budget)
			result = -E2BIG;
		else if (budget)
			--*budget;
		strings_add(names, entry->d_name);
	}
	result = result ?: -errno;
	closedir(directory);
	return result;
}

int list_names(const char *directory, size_t *budget, struct strings *names)
{
	int result = read_names(directory, budget, false, names);

	if (names->count)
		qsort(names->items, names->count, sizeof(*names->items), by_version);
	return result;
}

static bool is_new(struct walker *walker, const struct stat *status)
{
	struct dm_range bit = { status->st_ino, 1 };

	if (dm_bits_count(&walker->seen, bit))
		return false;
	if (dm_bits_set(&walker->seen, bit))
		must(NULL);
	return true;
}

/* The first two names of what the daemon calls it; or NULL. */
static char *tree_of(const char *real)
{
	char *inner = inner_path(real);
	char *slash = inner ? strchr(inner + 1, '/') : NULL;

	if (slash)
		*strchrnul(slash + 1, '/') = '\0';
	return inner;
}

static void step(struct walker *walker, const char *path)
{
	DM_AUTO_FREE char *target = NULL;
	DM_AUTO_FREE char *tree = NULL;
	struct stat status;

	if (lstat(path, &status))
		return;
	if (S_ISLNK(status.st_mode)) {
		path = target = realpath(path, NULL);
		if (!target || stat(target, &status))
			return;
		tree = tree_of(target);
		if (walker->tree && (!tree || strcmp(tree, walker->tree) != 0))
			return;
	}
	if (status.st_dev != walker->filesystem || !is_new(walker, &status))
		return;
	walker->walk->visit(walker->walk, path, &status, target);
	if (S_ISDIR(status.st_mode))
		strings_add(&walker->directories, path);
}

static int step_into(struct walker *walker, const char *directory)
{
	AUTO_STRINGS struct strings names = { 0 };
	int result = read_names(directory, walker->walk->budget, walker->walk->links_only, &names);

	for (size_t i = 0; i < names.count && !result; i++) {
		DM_AUTO_FREE char *path = path_join(directory, names.items[i]);

		step(walker, path);
		result = interrupted() ? -EINTR : 0;
	}
	/* A directory may go while we walk. */
	return result == -ENOENT ? 0 : result;
}

int walk_tree(struct walk *walk, const char *directory)
{
	DM_CLEANUP(walker_free) struct walker walker = { .walk = walk };
	DM_AUTO_FREE char *real = realpath(directory, NULL);
	struct stat status;
	int result = 0;

	if (!real || stat(real, &status))
		return -errno;
	walker.tree = tree_of(real);
	walker.filesystem = status.st_dev;
	step(&walker, real);
	for (size_t i = 0; i < walker.directories.count && !result; i++)
		result = step_into(&walker, walker.directories.items[i]);
	return result;
}
