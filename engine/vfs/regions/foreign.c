/* Registered memory: a range of what another process has open. */
#include "borrowed.h"
#include "region.h"

#include <inttypes.h>
#include <search.h>

/* No two are equal in a device's index. */
struct registration {
	const struct dm_node *context;
	uint64_t device, inode, offset;
};

struct foreign {
	struct dm_file file;
	struct dm_borrowed *memory;
	uint64_t offset;
	struct registration *registration; /* under the index's lock; NULL without a name */
};

static struct foreign *foreign_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct foreign, file);
}

static struct dm_range shift(struct dm_file *file, struct dm_range range)
{
	return (struct dm_range){ foreign_from(file)->offset + range.offset, range.length };
}

static int foreign_read(struct dm_file *file, struct dm_range range, void *data,
			struct dm_error *error)
{
	return dm_borrowed_read(foreign_from(file)->memory, shift(file, range), data, error);
}

static int foreign_write(struct dm_file *file, struct dm_range range, const void *data,
			 struct dm_error *error)
{
	return dm_region_note_write(file, dm_borrowed_write(foreign_from(file)->memory,
							    shift(file, range), data, error));
}

static int compare_registrations(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct registration));
}

/* Holds the index's lock. */
static void deregister(struct dm_file *file)
{
	DM_AUTO_FREE struct registration *old = DM_TAKE(foreign_from(file)->registration);

	if (old)
		tdelete(old, &dm_file_device(file)->region_index.registrations,
			compare_registrations);
}

static int foreign_move(struct dm_file *file, struct dm_node *context, struct dm_error *error)
{
	struct dm_region_index *index = &dm_file_device(file)->region_index;
	struct foreign *foreign = foreign_from(file);
	DM_AUTO_FREE struct registration *wanted = malloc(sizeof(*wanted));
	struct registration **found;

	if (!wanted)
		return -ENOMEM;
	*wanted = (struct registration){ context, foreign->memory->key.device,
					 foreign->memory->key.inode, foreign->offset };
	DM_LOCK(&index->lock);
	found = tsearch(wanted, &index->registrations, compare_registrations);
	if (!found || *found == foreign->registration)
		return found ? 0 : -ENOMEM;
	if (*found != wanted)
		return dm_fail(error, EEXIST,
			       "this memory is already registered at offset %" PRIu64
			       " in that directory",
			       foreign->offset);
	deregister(file);
	foreign->registration = DM_TAKE(wanted);
	return 0;
}

static void foreign_unlinked(struct dm_file *file)
{
	DM_LOCK(&dm_file_device(file)->region_index.lock);
	deregister(file);
}

static int foreign_abandon(struct dm_file *file, struct dm_error *error)
{
	foreign_unlinked(file);
	dm_borrowed_close(DM_TAKE(foreign_from(file)->memory));
	return 0;
}

static int foreign_describe(struct dm_file *file, const char *what, FILE *out,
			    struct dm_error *error)
{
	const struct foreign *foreign = foreign_from(file);

	if (strcmp(what, "source") != 0)
		return -ENODATA;
	fprintf(out, "%s inode=%" PRIu64 " offset=%" PRIu64 " length=%" PRIu64,
		foreign->memory->type, foreign->memory->key.inode, foreign->offset, file->size);
	return 0;
}

static const struct dm_file_ops foreign_ops = {
	.kind = DM_KIND_FOREIGN,
	.read = foreign_read,
	.write = foreign_write,
	.abandon = foreign_abandon,
	.move = foreign_move,
	.unlinked = foreign_unlinked,
	.describe = foreign_describe,
};

int dm_foreign_create(const struct dm_region_plan *plan, int fd, struct dm_error *error)
{
	DM_AUTO_REGION struct dm_file *file = NULL;
	int result = dm_region_new(plan, &foreign_ops, sizeof(struct foreign), &file, error);
	struct dm_range range = { 0 };
	struct foreign *foreign;

	if (result)
		return result;
	foreign = foreign_from(file);
	result = dm_borrowed_open(dm_file_device(file), plan->caller, fd, &foreign->memory, error)
			 ?: dm_region_range(plan, foreign->memory->key.size, &range, error);
	if (result)
		return result;
	foreign->offset = range.offset;
	file->size = range.length;
	file->read_only = !foreign->memory->key.writable;
	return foreign_move(file, plan->name.directory, error)
		       ?: dm_region_publish(file, plan, S_IRUSR | S_IWUSR, error);
}
