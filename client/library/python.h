/* What the Python package needs beyond devmemfs.h. These calls are private, and change with it.
 *
 * DLPack's deleters are here because frameworks call them from any thread, and while the
 * interpreter is shutting down, when no Python code can run. */
#pragma once

#include "library.h"

/* Writable memory that belongs to no file, with an attachment's life. */
int devmemfs_private_allocate(int gpu, uint64_t size, struct devmemfs_attachment **allocated,
			      struct devmemfs_error *error);

/* A new reference to the attachment of a file that has `address`, asleep or awake; or NULL. */
struct devmemfs_attachment *devmemfs_private_find(const void *address, int gpu);

/* Has finished when it returns. The sides are not on two different GPUs. */
int devmemfs_private_copy(void *to, int to_gpu, const void *from, int from_gpu, uint64_t size,
			  struct devmemfs_error *error);

/* Several copies, from memory on which no work is pending, with one wait for them all. */
int devmemfs_private_copy_many(const struct dmc_copy *copies, uint64_t count, int to_gpu,
			       int from_gpu, struct devmemfs_error *error);

/* A DLManagedTensor, or a DLManagedTensorVersioned, that has a reference to `attachment`; or NULL.
 * `code` and `bits` are a DLDataType's. With fewer than 8 bits, an element is a byte of lanes. */
void *devmemfs_private_dlpack(struct devmemfs_attachment *attachment, void *data, uint8_t code,
			      uint8_t bits, int32_t rank, const int64_t *shape, bool versioned,
			      bool copied);

/* The destructor of a PyCapsule around one of those, and the capsule's name. */
void devmemfs_private_capsule_free(void *capsule);
const char *devmemfs_private_capsule_name(bool versioned);
