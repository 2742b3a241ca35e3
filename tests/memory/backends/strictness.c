/* The stand-in driver refuses what the real one is documented to refuse. Otherwise passing on it
 * would mean little. */
#include "rig.h"

#include <sys/wait.h>

#define GRANULE (2 * M)

static const CUmemAllocationProp properties = {
	.type = CU_MEM_ALLOCATION_TYPE_PINNED,
	.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
	.location = { CU_MEM_LOCATION_TYPE_DEVICE, 0 },
};

static const struct dm_libcuda *cuda;
static CUmemGenericAllocationHandle handle;
static CUdeviceptr address;

static void start(void)
{
	CUcontext context;
	const char *why;

	load_stand_in("libcuda.so.1");
	cuda = dm_libcuda_load(&why);
	ok(cuda->cuDevicePrimaryCtxRetain(&context, 0));
	ok(cuda->cuCtxSetCurrent(context));
	ok(cuda->cuMemAddressReserve(&address, 2 * GRANULE, 0, 0, 0));
}

static void map(CUmemAccess_flags rights)
{
	ok(cuda->cuMemMap(address, 2 * GRANULE, 0, handle, 0));
	ok(cuda->cuMemSetAccess(address, 2 * GRANULE,
				&(CUmemAccessDesc){ properties.location, rights }, 1));
}

static char first_byte(void)
{
	char byte;

	ok(cuda->cuMemcpyDtoH(&byte, address, 1));
	return byte;
}

START_TEST(stand_in_wants_granules_offset_0_whole_unmaps_rights_and_a_context)
{
	char byte;

	start();
	ck_assert(cuda->cuMemCreate(&handle, M, &properties, 0));
	ok(cuda->cuMemCreate(&handle, 2 * GRANULE, &properties, 0));
	ck_assert(cuda->cuMemMap(address, GRANULE, GRANULE, handle, 0));
	map(CU_MEM_ACCESS_FLAGS_PROT_NONE);
	ck_assert(cuda->cuMemcpyDtoH(&byte, address, 1));
	ck_assert(cuda->cuMemUnmap(address, GRANULE));
	ck_assert(cuda->cuMemAddressFree(address, 2 * GRANULE));
	ok(cuda->cuMemUnmap(address, 2 * GRANULE));
	map(CU_MEM_ACCESS_FLAGS_PROT_READ);
	ck_assert_int_ne(first_byte(), 0);
	ck_assert(cuda->cuMemcpyHtoD(address, "x", 1));
	ok(cuda->cuCtxSetCurrent(NULL));
	ck_assert_int_eq(cuda->cuMemcpyDtoH(&byte, address, 1), CUDA_ERROR_INVALID_CONTEXT);
}

START_TEST(stand_in_copies_late_and_faults_if_the_memory_has_gone)
{
	CUstream stream;
	char *host;

	start();
	ok(cuda->cuMemCreate(&handle, 2 * GRANULE, &properties, 0));
	map(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	ok(cuda->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	ok(cuda->cuMemHostAlloc((void **)&host, 1, 0));
	*host = 'a';
	ok(cuda->cuMemcpyHtoDAsync(address, host, 1, stream));
	ck_assert_int_ne(first_byte(), 'a');
	*host = 'b';
	ok(cuda->cuStreamSynchronize(stream));
	ck_assert_int_eq(first_byte(), 'b');
	ok(cuda->cuMemsetD8Async(address, 0, 1, stream));
	ok(cuda->cuMemUnmap(address, 2 * GRANULE));
	ck_assert_int_eq(cuda->cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
	ok(cuda->cuStreamDestroy(stream));
}

START_TEST(stand_in_fails_after_a_fork_but_memory_lasts_as_long_as_any_descriptor)
{
	char state[] = "/tmp/devmemfs-stand-in.XXXXXX";
	size_t available, total;
	int fd, status, gate[2];
	char byte;

	setenv("STAND_IN_CUDA_STATE", mkdtemp(state), true);
	start();
	ok(cuda->cuMemCreate(&handle, GRANULE, &properties, 0));
	ok(cuda->cuMemExportToShareableHandle(&fd, handle, properties.requestedHandleTypes, 0));
	ok(cuda->cuMemRelease(handle));
	ok(pipe(gate));
	if (!fork()) {
		close(gate[1]);
		_exit(read(gate[0], &byte, 1) ? 0 : (int)cuda->cuInit(0));
	}
	close(fd);
	ok(cuda->cuMemGetInfo(&available, &total));
	ck_assert_uint_eq(total - available, GRANULE);
	close(gate[1]);
	wait(&status);
	ck_assert_int_eq(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
	ok(cuda->cuMemGetInfo(&available, &total));
	ck_assert_uint_eq(available, total);
	ok(rmdir(state));
}

void add_stand_in_tests(TCase *tests)
{
	tcase_add_test(tests, stand_in_wants_granules_offset_0_whole_unmaps_rights_and_a_context);
	tcase_add_test(tests, stand_in_copies_late_and_faults_if_the_memory_has_gone);
	tcase_add_test(tests,
		       stand_in_fails_after_a_fork_but_memory_lasts_as_long_as_any_descriptor);
}
