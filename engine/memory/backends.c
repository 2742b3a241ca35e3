/* The list of back ends. */
#include "backends.h"

const struct dm_backend *const dm_backends[] = {
	&dm_ram_backend,    &dm_cuda_backend, &dm_opencl_backend,
	&dm_mapped_backend, &dm_dma_backend,  NULL,
};

const struct dm_backend *dm_backend_find(const char *type)
{
	for (size_t i = 0; dm_backends[i]; i++)
		if (!strcasecmp(dm_backends[i]->type, type))
			return dm_backends[i];
	return NULL;
}
