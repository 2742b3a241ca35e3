/* Reaching attached memory, as a program of its own would. */
#include "../../../../engine/memory/cuda/libcuda.h"
#include "race.h"

static const struct dm_libcuda *enter(int gpu)
{
	static CUcontext context;
	const char *why;
	const struct dm_libcuda *cuda = dm_libcuda_load(&why);

	if (!cuda)
		die("%s", why);
	if (!context &&
	    (cuda->cuDevicePrimaryCtxRetain(&context, gpu) || cuda->cuCtxSetCurrent(context)))
		die("cannot start a context on the GPU");
	return cuda;
}

void attachment_read(struct devmemfs_attachment *attachment, struct dm_range range, void *data)
{
	const char *from = (char *)devmemfs_attachment_data(attachment) + range.offset;
	int gpu = devmemfs_attachment_gpu(attachment);

	if (gpu == DEVMEMFS_HOST)
		memcpy(data, from, range.length);
	else if (enter(gpu)->cuMemcpyDtoH(data, (uintptr_t)from, range.length))
		die("cannot copy from the GPU");
}

void attachment_write(struct devmemfs_attachment *attachment, struct dm_range range,
		      const void *data)
{
	char *to = (char *)devmemfs_attachment_data(attachment) + range.offset;
	int gpu = devmemfs_attachment_gpu(attachment);

	if (gpu == DEVMEMFS_HOST)
		memcpy(to, data, range.length);
	else if (enter(gpu)->cuMemcpyHtoD((uintptr_t)to, data, range.length) ||
		 enter(gpu)->cuCtxSynchronize())
		die("cannot copy to the GPU");
}
