/* A fixed number of buffers bounds the daemon's memory, however many transfers are wanted. */
#include <dm/tasks.h>

#define BUFFERS 16
#define ALIGNMENT 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static void *spare[BUFFERS];
static unsigned spares, made;
static uint64_t returns;
static _Thread_local unsigned borrowed;

void *dm_staging_take(void)
{
	void *buffer;

	DM_LOCK(&lock);
	while (!spares && made >= BUFFERS && !borrowed) {
		uint64_t before = returns;

		if (!dm_wait_ms(&returned, &lock, DM_STAGING_STALL_MS) && returns == before)
			break;
	}
	made += !spares;
	buffer = spares ? spare[--spares] : aligned_alloc(ALIGNMENT, DM_STAGING_SIZE);
	made -= !buffer;
	borrowed += buffer != NULL;
	return buffer;
}

void dm_staging_return(void *pointer_to_buffer)
{
	void *buffer = DM_TAKE(*(void **)pointer_to_buffer);

	if (!buffer)
		return;
	DM_LOCK(&lock);
	borrowed--;
	returns++;
	if (made > BUFFERS && spares) {
		made--;
		free(buffer);
		return;
	}
	spare[spares++] = buffer;
	pthread_cond_signal(&returned);
}
