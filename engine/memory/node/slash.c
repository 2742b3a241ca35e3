/* The V80's driver, SLASH. Its node takes only ioctls, which add a QDMA queue pair, start it and
 * give a descriptor for transfers. The pair outlives every descriptor, until it is deleted. */
#include "dma.h"

#include <fcntl.h>
#include <sys/ioctl.h>

/* The driver gives every queue an aperture of this size, and a longer transfer wraps around to its
 * own first address without an error. */
#define APERTURE 4096

#define MEMORY_MAPPED 0
#define BOTH_DIRECTIONS 3

enum operation {
	START,
	STOP,
	DELETE
};

/* The driver's ABI. Each request starts with its own size. */
struct add_request {
	uint32_t size, mode, directions, ring_size_indexes[3], queue;
};

struct queue_request {
	uint32_t size, queue;
	uint32_t argument; /* an operation, or the flags of a descriptor */
};

#define SLASH_QPAIR_ADD _IOWR('v', 0x51, struct add_request)
#define SLASH_Q_OP _IOWR('v', 0x52, struct queue_request)
#define SLASH_QPAIR_GET_FD _IOWR('v', 0x53, struct queue_request)

static int call(const struct dm_dma *dma, unsigned long code, uint32_t argument)
{
	struct queue_request request = { sizeof(request), dma->queue, argument };

	return dm_sys(ioctl(dma->node.fd, code, &request));
}

int dm_slash_connect(struct dm_dma *dma, struct dm_error *error)
{
	struct add_request request = { .size = sizeof(request),
				       .mode = MEMORY_MAPPED,
				       .directions = BOTH_DIRECTIONS };
	int result;

	if (ioctl(dma->node.fd, SLASH_QPAIR_ADD, &request))
		return dm_fail_call(error, -errno, "cannot add a queue pair to %s", dma->node.path);
	dma->has_queue = true;
	dma->queue = request.queue;
	dma->longest = APERTURE;
	result = call(dma, SLASH_Q_OP, START) ?: call(dma, SLASH_QPAIR_GET_FD, O_CLOEXEC);
	if (result < 0)
		return dm_fail_call(error, result, "cannot start a queue pair of %s",
				    dma->node.path);
	dma->write_fd = result;
	return 0;
}

void dm_slash_disconnect(struct dm_dma *dma)
{
	if (!dma->has_queue)
		return;
	call(dma, SLASH_Q_OP, STOP);
	call(dma, SLASH_Q_OP, DELETE);
}
