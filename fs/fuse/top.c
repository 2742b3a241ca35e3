#include "top.h"

/* An id is: a serial number, the device's number + 1, the control file's number + 1, and a 1. */
#define CONTROL_SHIFT 1
#define DEVICE_SHIFT 8
#define SERIAL_SHIFT 16
#define FIELD_MASK 0x7f
#define FOREVER 86400.0
/* Each path through the mount point needs its attributes. But tools tell that the daemon has died
 * by a stat(2) of it. */
#define TOP_TIMEOUT 0.02

static fuse_ino_t id_of(struct dm_top top)
{
	uint64_t device = top.device ? top.device->number + 1 : 0;
	uint64_t control = top.control ? (uint64_t)(top.control - dm_controls) + 1 : 0;

	return device << DEVICE_SHIFT | control << CONTROL_SHIFT | FUSE_ROOT_ID;
}

struct dm_top dm_top_of(struct dm_fs *fs, fuse_ino_t id)
{
	uint64_t device = id >> DEVICE_SHIFT & FIELD_MASK;
	uint64_t control = id >> CONTROL_SHIFT & FIELD_MASK;

	return (struct dm_top){ device ? fs->engine.devices[device - 1] : NULL,
				control ? &dm_controls[control - 1] : NULL, id };
}

struct dm_device *dm_device_of(struct dm_fs *fs, fuse_ino_t id)
{
	return dm_node_of(id) ? dm_node_of(id)->tree->device : dm_top_of(fs, id).device;
}

uint64_t dm_top_inode(const struct dm_device *device)
{
	return id_of((struct dm_top){ .device = (struct dm_device *)device });
}

double dm_top_stat(struct dm_fs *fs, struct dm_top top, struct stat *status)
{
	*status = (struct stat){ .st_ino = id_of(top),
				 .st_mode = S_IFDIR | 0755,
				 .st_nlink = 2 + (top.device ? 2 : fs->engine.device_count),
				 .st_uid = top.device ? top.device->owner : fs->engine.owner,
				 .st_gid = top.device ? top.device->group : fs->engine.group,
				 .st_blksize = 4096,
				 .st_atim = fs->mounted_at,
				 .st_mtim = fs->mounted_at,
				 .st_ctim = fs->mounted_at };
	if (top.control) {
		status->st_mode = S_IFREG | (dm_control_is_writable(top.control) ? 0644 : 0444);
		status->st_nlink = 1;
	}
	return top.control ? 0 : top.device ? FOREVER : TOP_TIMEOUT;
}

int dm_top_lookup(struct dm_fs *fs, struct dm_top directory, const char *name,
		  struct fuse_entry_param *entry, struct dm_node **node)
{
	static _Atomic uint64_t serial;
	struct dm_device *device = directory.device;
	struct dm_top top = { .device = device ?: dm_engine_find(&fs->engine, name),
			      .control = device ? dm_control_find(name) : NULL };

	if (device && !strcmp(name, device->buffers.name))
		*node = dm_node_get(device->buffers.root);
	else if (device && !strcmp(name, device->regions.name))
		*node = dm_node_get(device->regions.root);
	else if (device ? !top.control : !top.device)
		return -ENOENT;
	if (*node)
		return 0;
	*entry = (struct fuse_entry_param){ .ino = id_of(top), .entry_timeout = FOREVER };
	entry->attr_timeout = dm_top_stat(fs, top, &entry->attr);
	/* A write holds its inode's lock, so each writer gets an inode of its own. */
	if (top.control && dm_control_is_writable(top.control)) {
		entry->ino |= ++serial << SERIAL_SHIFT;
		entry->entry_timeout = 0;
	}
	return 0;
}

int dm_top_list(struct dm_fs *fs, struct dm_top directory, dm_entry_visitor *visit, void *context)
{
	struct dm_device *device = directory.device;
	int result = 0;

	if (!device) {
		for (unsigned i = 0; i < fs->engine.device_count && !result; i++)
			result = visit(context, fs->engine.devices[i]->config.name,
				       dm_top_inode(fs->engine.devices[i]), S_IFDIR);
		return result;
	}
	for (const struct dm_control *control = dm_controls; control->name && !result; control++)
		result = visit(context, control->name,
			       id_of((struct dm_top){ .device = device, .control = control }),
			       S_IFREG);
	return result ?: visit(context, device->buffers.name, device->buffers.root->id, S_IFDIR)
		      ?: visit(context, device->regions.name, device->regions.root->id, S_IFDIR);
}
