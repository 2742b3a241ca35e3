#include <dm/access.h>
#include <dm/safetensors.h>

#include <fcntl.h>

/* Below this, the page cache's quicker opens are worth more than the second copy costs. */
#define SMALLEST_UNPINNED (16 * DM_MIB)
#define GGUF_MAGIC "GGUF"

/* All but the public functions that say otherwise hold the node's lock. */

static bool is_resident(struct dm_file *file)
{
	struct dm_residency residency = { 0 };

	file->ops->residency(file, &residency);
	return residency.resident == file->size;
}

static bool has_holes(struct dm_file *file)
{
	struct dm_space *space = file->ops->space(file);

	return !space || dm_space_allocated(space) < file->size;
}

static bool is_pinned(const struct dm_file *file)
{
	return (file->pins.count || file->pins_follow) && file->pins.total == file->size;
}

/* A writer that joins direct readers is direct too, and its msync(2) would save nothing. */
static bool needs_model_header(const struct dm_file *file)
{
	const struct dm_device_config *config = &dm_file_device(file)->config;

	return config->direct == DM_DIRECT_AUTO && !config->readonly &&
	       file->node->mode & (S_IWUSR | S_IWGRP | S_IWOTH);
}

static const char *device_obstacle(const struct dm_file *file)
{
	const struct dm_device *device = dm_file_device(file);

	if (device->access == DM_ACCESS_DIRECT)
		return file->ops->space && !file->never_direct
			       ? NULL
			       : "the daemon must see every write to a region or in its bank";
	if (device->config.access)
		return "the mount's access option says so";
	return device->memory->is_host && device->memory->exports
		       ? "direct needs root, Linux 6.9 and libfuse 3.14, with fs.leases-enable=1"
		       : "the kernel cannot map this device's memory";
}

/* What loading the file would not change. */
static const char *unpinned_obstacle(const struct dm_file *file)
{
	if (dm_file_device(file)->config.direct == DM_DIRECT_PINNED)
		return "it is not pinned, and the mount has direct=pinned";
	if (file->size < SMALLEST_UNPINNED)
		return "it is not pinned, and is smaller than 16 MiB";
	return NULL;
}

const char *dm_access_obstacle(struct dm_file *file, int flags, bool is_model)
{
	const char *obstacle = device_obstacle(file);

	if (!obstacle && file->pagecache)
		return "it is still open through the page cache";
	if (obstacle || !dm_file_is(file, DM_KIND_CACHED) || file->holders || file->soft_hold)
		return obstacle;
	/* Such an open cannot be mapped, and a hold would only stop the file outgrowing the device.
	 */
	if ((flags & O_ACCMODE) == O_WRONLY)
		return "the open is only for writing";
	obstacle = is_pinned(file) ? NULL : unpinned_obstacle(file);
	if (obstacle || !is_resident(file))
		return obstacle ?: "it is not wholly resident";
	if (is_pinned(file))
		return NULL;
	if ((flags & O_ACCMODE) != O_RDONLY)
		return "it is not pinned, and the open is for writing";
	if (needs_model_header(file) && !is_model)
		return "it is not pinned, has a write bit, and is neither safetensors nor GGUF; "
		       "see "
		       "direct=resident";
	/* Touching a hole in a mapping would take memory that we cannot make room for. */
	if (has_holes(file))
		return "it has holes in memory, which prefetch fills";
	return dm_soft_hold_would_fit(file) ? NULL : "the open files fill overdraft_limit";
}

bool dm_access_takes_holds(const struct dm_file *file)
{
	return is_pinned(file) || (file->holders && !file->soft_hold);
}

/* Whether only its residency and its header are left to decide. */
static bool is_candidate(struct dm_file *file)
{
	return file->node->tree->store && !file->opens && !file->soft_hold && !file->holders &&
	       !device_obstacle(file) && !unpinned_obstacle(file);
}

/* Holds no lock. */
static bool has_model_header(struct dm_file *file)
{
	char head[DM_SAFETENSORS_START + 1] = "";

	if (dm_file_peek(file, dm_span(0, sizeof(head)), head))
		return false;
	return dm_safetensors_header(head, sizeof(head)).length ||
	       !memcmp(head, GGUF_MAGIC, strlen(GGUF_MAGIC));
}

bool dm_access_sees_model(struct dm_file *file)
{
	return DM_LOCKED(&file->node->lock, is_candidate(file) && needs_model_header(file) &&
						    !is_pinned(file) && is_resident(file)) &&
	       has_model_header(file);
}

void dm_access_print(struct dm_file *file, FILE *out)
{
	enum dm_access most = dm_file_device(file)->access;
	bool is_model = dm_access_sees_model(file);
	const char *obstacle;

	DM_LOCK(&file->node->lock);
	obstacle = file->opens ? file->not_direct : dm_access_obstacle(file, O_RDONLY, is_model);
	if (obstacle)
		fprintf(out, "%s (%s%s)", dm_access_names[dm_min(most, DM_ACCESS_COPY)],
			file->opens && !device_obstacle(file) ? "at its first open: " : "",
			obstacle);
	else
		fputs(dm_access_names[DM_ACCESS_DIRECT], out);
}

/* devmemctl and the libraries open with O_NONBLOCK, so that `cancel` and `wait` never load. */
bool dm_access_wants_load(struct dm_file *file, int flags)
{
	if (!dm_file_device(file)->config.load_at_open || flags & (O_ACCMODE | O_NONBLOCK))
		return false;
	DM_LOCK(&file->node->lock);
	return is_candidate(file) && !is_resident(file);
}

bool dm_access_lacks_only_pages(struct dm_file *file)
{
	bool fits, needs_header;

	pthread_mutex_lock(&file->node->lock);
	/* A pin that came from a replaced file loads in the background. */
	fits = is_candidate(file) && !is_resident(file) &&
	       file->size <= dm_file_device(file)->memory->capacity &&
	       (is_pinned(file) || dm_soft_hold_would_fit(file));
	needs_header = !is_pinned(file) && needs_model_header(file);
	pthread_mutex_unlock(&file->node->lock);
	return fits && (!needs_header || has_model_header(file));
}
