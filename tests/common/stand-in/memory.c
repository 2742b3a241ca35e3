/* Allocations, reservations, mappings and access rights. */
#include "stand-in.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/queue.h>

enum kind {
	HANDLE,
	RESERVATION,
	MAPPING,
	PLAIN, /* from cuMemAlloc: all three of the above in one */
	PINNED,
};

struct object {
	LIST_ENTRY(object) link;
	enum kind kind;
	struct dm_range range; /* a handle's offset is its value */
	CUdevice device;
	int fd;
	bool is_exportable;
	uint64_t counted; /* of this process's use of the device */
	char *host;
	CUmemAccess_flags rights[MOST_GPUS];
	CUmemGenericAllocationHandle handle; /* that a mapping was made from */
};

static LIST_HEAD(, object) all;

static struct object *add(struct object model)
{
	struct object *object = malloc(sizeof(*object));

	if (!object)
		abort();
	*object = model;
	LIST_INSERT_HEAD(&all, object, link);
	objects++;
	return object;
}

static CUresult discard(struct object *object)
{
	LIST_REMOVE(object, link);
	free(object);
	objects--;
	return CUDA_SUCCESS;
}

static struct object *overlapping(enum kind kind, uint64_t address, uint64_t length)
{
	struct object *object;

	LIST_FOREACH(object, &all, link)
		if (object->kind == kind && address < dm_end(object->range) &&
		    object->range.offset < address + length)
			return object;
	return NULL;
}

static struct object *holding(enum kind kind, uint64_t address, uint64_t length)
{
	struct object *object = overlapping(kind, address, 1);

	return object && address + length <= dm_end(object->range) ? object : NULL;
}

static struct object *starting(enum kind kind, uint64_t address)
{
	struct object *object = overlapping(kind, address, 1);

	return object && object->range.offset == address ? object : NULL;
}

uint64_t own_use(CUdevice device)
{
	const struct object *object;
	uint64_t used = context_cost(device);

	LIST_FOREACH(object, &all, link)
		used += object->device == device ? object->counted : 0;
	return used;
}

/* Memory stays in use until its handle and all its mappings have gone. */
static void pass_on_count(const struct object *leaving)
{
	struct object *object;

	LIST_FOREACH(object, &all, link)
		if (object != leaving && object->handle == leaving->handle) {
			object->counted += leaving->counted;
			return;
		}
}

char *translate(CUdevice device, CUdeviceptr address, CUmemAccess_flags rights, size_t *length)
{
	const struct object *object =
		overlapping(MAPPING, address, 1) ?: overlapping(PLAIN, address, 1);

	if (!object || (object->rights[device] & rights) != rights)
		return NULL;
	*length = dm_end(object->range) - address;
	return object->host + (address - object->range.offset);
}

bool is_pinned(const void *host, size_t length)
{
	return holding(PINNED, (uintptr_t)host, length);
}

static bool is_granules(uint64_t length)
{
	return length && length % GRANULE == 0;
}

static bool is_valid(const CUmemAllocationProp *properties)
{
	return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
	       properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
	       properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
	       is_device(properties->location.id) && !properties->win32HandleMetaData &&
	       (!properties->allocFlags.gpuDirectRDMACapable ||
		is_listed("STAND_IN_CUDA_RDMA", properties->location.id));
}

/* Device addresses are never used twice, and are not addresses of the host. */
static uint64_t new_addresses(uint64_t length, uint64_t alignment)
{
	static uint64_t next = UINT64_C(1) << 60;
	uint64_t address = dm_round_up(next, dm_max(alignment, GRANULE));

	next = address + length + GRANULE;
	return address;
}

static struct object *add_handle(int fd, CUdevice device, uint64_t length)
{
	uint64_t value = new_addresses(length, 0);

	return add((struct object){ .kind = HANDLE,
				    .range = { value, length },
				    .device = device,
				    .fd = fd,
				    .handle = value });
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
	ENTER(NEEDS_CONTEXT);
	*available = physical_available(current_context()->device);
	*total = device_size();
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granule, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	ENTER(NEEDS_HEALTH);
	if (is_listed("STAND_IN_CUDA_NO_VMM", properties->location.id))
		return CUDA_ERROR_NOT_SUPPORTED;
	*granule = GRANULE;
	return is_valid(properties) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t length,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	CUdevice device = properties->location.id;
	struct object *object;
	int fd;

	ENTER(NEEDS_HEALTH);
	if (!is_granules(length) || !is_valid(properties) || flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (is_listed("STAND_IN_CUDA_NO_VMM", device))
		return CUDA_ERROR_NOT_SUPPORTED;
	fd = physical_create(device, length);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (properties->allocFlags.gpuDirectRDMACapable)
		tally("rdma allocations");
	object = add_handle(fd, device, length);
	object->is_exportable = properties->requestedHandleTypes;
	object->counted = length;
	*handle = object->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	struct object *object;

	ENTER(NEEDS_HEALTH | GIVES_BACK);
	object = starting(HANDLE, handle);
	if (!object)
		return CUDA_ERROR_INVALID_VALUE;
	close(object->fd);
	pass_on_count(object);
	return discard(object);
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	const struct object *object;

	ENTER(NEEDS_HEALTH);
	object = starting(HANDLE, handle);
	if (!object || !object->is_exportable || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    flags)
		return CUDA_ERROR_INVALID_VALUE;
	*(int *)shared = dup(object->fd);
	return *(int *)shared < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
					CUmemAllocationHandleType type)
{
	int fd = (int)(intptr_t)shared;
	struct label label;

	ENTER(NEEDS_HEALTH);
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !physical_label(fd, &label))
		return CUDA_ERROR_INVALID_VALUE;
	if (!is_device(label.device))
		return CUDA_ERROR_INVALID_DEVICE;
	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	*handle = add_handle(fd, label.device, label.length)->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t length, size_t alignment,
			     CUdeviceptr hint, unsigned long long flags)
{
	ENTER(NEEDS_HEALTH);
	if (!is_granules(length) || alignment & (alignment - 1) || flags)
		return CUDA_ERROR_INVALID_VALUE;
	*address = new_addresses(length, alignment);
	add((struct object){ .kind = RESERVATION, .range = { *address, length } });
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t length)
{
	struct object *object;

	ENTER(NEEDS_HEALTH | GIVES_BACK);
	object = starting(RESERVATION, address);
	if (!object || object->range.length != length || overlapping(MAPPING, address, length))
		return CUDA_ERROR_INVALID_VALUE;
	return discard(object);
}

static char *map_file(int fd, size_t length)
{
	char *host = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return host == MAP_FAILED ? NULL : host;
}

CUresult cuMemMap(CUdeviceptr address, size_t length, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	const struct object *source;
	char *host;

	ENTER(NEEDS_HEALTH);
	source = starting(HANDLE, handle);
	if (!source || flags || address % GRANULE || !is_granules(length) ||
	    !holding(RESERVATION, address, length) || overlapping(MAPPING, address, length))
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || length != source->range.length)
		return CUDA_ERROR_NOT_SUPPORTED;
	host = map_file(source->fd, length);
	if (!host)
		return CUDA_ERROR_OUT_OF_MEMORY;
	add((struct object){ .kind = MAPPING,
			     .range = { address, length },
			     .device = source->device,
			     .host = host,
			     .handle = handle });
	return CUDA_SUCCESS;
}

static bool is_whole_mappings(CUdeviceptr address, size_t length)
{
	uint64_t at = address;

	for (const struct object *object;
	     at < address + length && (object = starting(MAPPING, at));)
		at = dm_end(object->range);
	return length && at == address + length;
}

static CUresult set_access(CUdeviceptr address, size_t length, const CUmemAccessDesc *access)
{
	const CUdevice device = access->location.id;

	if (access->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	for (uint64_t at = address; at < address + length;) {
		struct object *object = starting(MAPPING, at);

		if (!is_device(device) ||
		    (object->device != device && !are_peers(object->device, device)))
			return CUDA_ERROR_INVALID_DEVICE;
		object->rights[device] = access->flags;
		at = dm_end(object->range);
	}
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t length, const CUmemAccessDesc *access,
			size_t count)
{
	CUresult result = CUDA_SUCCESS;

	ENTER(NEEDS_HEALTH);
	if (!is_whole_mappings(address, length) || !count)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count && !result; i++)
		result = set_access(address, length, &access[i]);
	return result;
}

/* The range must be just what one cuMemMap mapped. */
CUresult cuMemUnmap(CUdeviceptr address, size_t length)
{
	struct object *object;

	ENTER(NEEDS_HEALTH | GIVES_BACK);
	object = starting(MAPPING, address);
	if (!object || object->range.length != length)
		return CUDA_ERROR_INVALID_VALUE;
	munmap(object->host, length);
	pass_on_count(object);
	return discard(object);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t length)
{
	DM_AUTO_CLOSE int fd = -1;
	CUdevice device;
	struct object *object;
	char *host;

	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
	if (!length)
		return CUDA_ERROR_INVALID_VALUE;
	device = current_context()->device;
	fd = physical_create(device, length);
	host = map_file(fd, length);
	if (!host)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*address = new_addresses(length, 0);
	object = add((struct object){ .kind = PLAIN,
				      .range = { *address, length },
				      .device = device,
				      .counted = length,
				      .host = host });
	object->rights[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	struct object *object;

	ENTER(NEEDS_CONTEXT | NEEDS_HEALTH | NEEDS_NO_CAPTURE | GIVES_BACK);
	object = starting(PLAIN, address);
	if (!object)
		return CUDA_ERROR_INVALID_VALUE;
	drain_context(current_context());
	munmap(object->host, object->range.length);
	return discard(object);
}

CUresult cuMemHostAlloc(void **host, size_t length, unsigned flags)
{
	void *memory;

	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
	memory = malloc(length);
	if (!memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	add((struct object){ .kind = PINNED, .range = { (uintptr_t)memory, length } });
	*host = memory;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *host)
{
	struct object *object;

	ENTER(NEEDS_CONTEXT | NEEDS_HEALTH | NEEDS_NO_CAPTURE | GIVES_BACK);
	object = starting(PINNED, (uintptr_t)host);
	if (!object)
		return CUDA_ERROR_INVALID_VALUE;
	drain_context(current_context());
	free(host);
	return discard(object);
}
