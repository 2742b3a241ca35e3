/* The client's side of an export. */
#include "rig.h"

#include <sys/mman.h>

const struct dm_libcuda *client_cuda(void)
{
	const struct dm_libcuda *cuda;
	const char *why;
	CUcontext context;
	CUdevice device;

	cuda = dm_libcuda_load(&why);
	ck_assert_msg(cuda, "%s", why);
	ok(cuda->cuCtxGetCurrent(&context));
	if (!context) {
		ok(dm_libcuda_find(cuda, memory->uuid, &device));
		ok(cuda->cuDevicePrimaryCtxRetain(&context, device));
		ok(cuda->cuCtxSetCurrent(context));
	}
	return cuda;
}

static void map_on_gpu(struct import *import)
{
	const struct dm_libcuda *cuda = client_cuda();
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	uint64_t at = 0;

	ok(dm_libcuda_find(cuda, memory->uuid, &access.location.id));
	ok(cuda->cuMemAddressReserve(&import->device, import->length, 0, 0, 0));
	for (size_t i = 0; i < import->export.count; at += import->export.pieces[i++].length) {
		const struct dm_export_piece *piece = &import->export.pieces[i];
		CUmemGenericAllocationHandle handle;

		ok(cuda->cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)piece->fd,
							CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
		ok(cuda->cuMemMap(import->device + at, piece->length, 0, handle, 0));
		ok(cuda->cuMemRelease(handle));
	}
	ok(cuda->cuMemSetAccess(import->device, import->length, &access, 1));
}

int try_import(struct dm_space *space, struct import *import)
{
	int result;

	*import = (struct import){ 0 };
	result = dm_space_export(space, NULL, true, &import->export, &error);
	if (result || !import->export.count)
		return result;
	import->start = import->export.start;
	for (size_t i = 0; i < import->export.count; i++)
		import->length += import->export.pieces[i].length;
	if (memory->exports == DM_EXPORT_CUDA) {
		map_on_gpu(import);
		return 0;
	}
	ck_assert_uint_eq(import->export.count, 1);
	import->host = mmap(NULL, import->length, PROT_READ | PROT_WRITE, MAP_SHARED,
			    import->export.pieces[0].fd, 0);
	ck_assert_ptr_ne(import->host, MAP_FAILED);
	return 0;
}

struct import import_space(struct dm_space *space)
{
	struct import import;

	ok(try_import(space, &import));
	return import;
}

char *import_read(const struct import *import)
{
	char *data = malloc(import->length);

	if (import->host)
		memcpy(data, import->host, import->length);
	else if (import->device)
		ok(client_cuda()->cuMemcpyDtoH(data, import->device, import->length));
	return data;
}

void import_write(const struct import *import, struct dm_range range, const char *data)
{
	if (import->host) {
		memcpy(import->host + import->start + range.offset, data, range.length);
		return;
	}
	ok(client_cuda()->cuMemcpyHtoD(import->device + import->start + range.offset, data,
				       range.length));
	ok(client_cuda()->cuStreamSynchronize(NULL));
}

void assert_import(const struct import *import, const char *expected, uint64_t size)
{
	DM_AUTO_FREE char *got = import_read(import);
	DM_AUTO_FREE char *whole = calloc(1, import->length);

	ck_assert_uint_ge(import->length, import->start + size);
	memcpy(whole + import->start, expected, size);
	assert_bytes(got, whole, RANGE(0, import->length));
}

void import_close(struct import *import)
{
	uint64_t at = 0;

	if (import->host)
		munmap(import->host, import->length);
	for (size_t i = 0; import->device && i < import->export.count;
	     at += import->export.pieces[i++].length)
		ok(client_cuda()->cuMemUnmap(import->device + at, import->export.pieces[i].length));
	if (import->device)
		ok(client_cuda()->cuMemAddressFree(import->device, import->length));
	dm_export_close(&import->export);
}
