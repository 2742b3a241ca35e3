#include "python.h"

#include <dlfcn.h>

/* The layouts and numbers of DLPack 1.1, the first with types of 8 and 4 bits. */

enum {
	DL_CPU = 1,
	DL_CUDA = 2,
	DL_READ_ONLY = 1 << 0,
	DL_IS_COPIED = 1 << 1,
};

struct dl_tensor {
	void *data;
	int32_t device_type, device_id;
	int32_t rank;
	uint8_t code, bits;
	uint16_t lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
};

struct dl_legacy {
	struct dl_tensor tensor;
	void *context;
	void (*deleter)(struct dl_legacy *self);
};

struct dl_versioned {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct dl_versioned *self);
	uint64_t flags;
	struct dl_tensor tensor;
};

struct managed {
	union {
		struct dl_legacy legacy;
		struct dl_versioned versioned;
	};
	int64_t numbers[]; /* the shape, then the strides */
};

static void delete_legacy(struct dl_legacy *self)
{
	devmemfs_detach(self->context);
	free(self);
}

static void delete_versioned(struct dl_versioned *self)
{
	devmemfs_detach(self->context);
	free(self);
}

void *devmemfs_private_dlpack(struct devmemfs_attachment *attachment, void *data, uint8_t code,
			      uint8_t bits, int32_t rank, const int64_t *shape, bool versioned,
			      bool copied)
{
	struct managed *managed = malloc(sizeof(*managed) + 2 * (size_t)rank * sizeof(int64_t));
	bool on_host = attachment->gpu == DEVMEMFS_HOST;
	struct dl_tensor tensor = { .data = data,
				    .device_type = on_host ? DL_CPU : DL_CUDA,
				    .device_id = on_host ? 0 : attachment->gpu,
				    .rank = rank,
				    .code = code,
				    .bits = bits,
				    .lanes = bits < 8 ? 8 / bits : 1 };
	uint64_t flags =
		(dmc_may_write(attachment) ? 0 : DL_READ_ONLY) | (copied ? DL_IS_COPIED : 0);
	uint64_t stride = 1;

	if (!managed)
		return NULL;
	tensor.shape = managed->numbers;
	tensor.strides = managed->numbers + rank;
	for (int32_t i = rank; i--; stride *= dm_max((uint64_t)shape[i], 1)) {
		tensor.shape[i] = shape[i];
		tensor.strides[i] = (int64_t)stride;
		if (!shape[i])
			tensor.data = NULL;
	}
	devmemfs_attachment_ref(attachment);
	if (versioned)
		managed->versioned =
			(struct dl_versioned){ 1, 1, attachment, delete_versioned, flags, tensor };
	else
		managed->legacy = (struct dl_legacy){ tensor, attachment, delete_legacy };
	return managed;
}

const char *devmemfs_private_capsule_name(bool versioned)
{
	return versioned ? "dltensor_versioned" : "dltensor";
}

/* Whoever takes the tensor renames the capsule, and calls the deleter later. */
void devmemfs_private_capsule_free(void *capsule)
{
	int (*is_valid)(void *, const char *) = dlsym(RTLD_DEFAULT, "PyCapsule_IsValid");
	void *(*get)(void *, const char *) = dlsym(RTLD_DEFAULT, "PyCapsule_GetPointer");

	if (is_valid(capsule, devmemfs_private_capsule_name(true)))
		delete_versioned(get(capsule, devmemfs_private_capsule_name(true)));
	else if (is_valid(capsule, devmemfs_private_capsule_name(false)))
		delete_legacy(get(capsule, devmemfs_private_capsule_name(false)));
}

int devmemfs_private_allocate(int gpu, uint64_t size, struct devmemfs_attachment **allocated,
			      struct devmemfs_error *error)
{
	struct devmemfs_attachment *memory = dmc_attachment_new();
	int result;

	if (!memory)
		return dmc_fail(error, ENOMEM, "out of memory");
	memory->gpu = gpu;
	memory->size = size;
	memory->writable = true;
	result = (gpu == DEVMEMFS_HOST ? dmc_host_allocate : dmc_cuda_allocate)(memory, error);
	if (result)
		devmemfs_detach(memory);
	else
		*allocated = memory;
	return result;
}

int devmemfs_private_copy(void *to, int to_gpu, const void *from, int from_gpu, uint64_t size,
			  struct devmemfs_error *error)
{
	const struct dmc_copy copy = { (uintptr_t)to, (uintptr_t)from, size };
	const int gpu = to_gpu == DEVMEMFS_HOST ? from_gpu : to_gpu;

	if (!size)
		return 0;
	/* The source may still be being computed, on any stream. */
	return (gpu == DEVMEMFS_HOST ? 0 : dmc_cuda_wait(gpu, error))
		       ?: devmemfs_private_copy_many(&copy, 1, to_gpu, from_gpu, error);
}

int devmemfs_private_copy_many(const struct dmc_copy *copies, uint64_t count, int to_gpu,
			       int from_gpu, struct devmemfs_error *error)
{
	if (to_gpu != DEVMEMFS_HOST || from_gpu != DEVMEMFS_HOST)
		return dmc_cuda_copy(copies, count, to_gpu, from_gpu, error);
	for (const struct dmc_copy *copy = copies; copy < copies + count; copy++)
		if (copy->size)
			memcpy((void *)(uintptr_t)copy->to, (void *)(uintptr_t)copy->from,
			       copy->size);
	return 0;
}
