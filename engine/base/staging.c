/* A fixed number of buffers bounds the daemon's memory, however many transfers are wanted. */
#include <dm/tasks.h>

#define BUFFERS 16
#define ALIGNMENT 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static void *spare[BUFFERS];
static unsigned spares, made;

void *dm_staging_take(void)
{
	void *buffer;

	DM_LOCK(&lock);
	while (!spares && made == BUFFERS)
		pthread_cond_wait(&returned, &lock);
	if (spares)
		return spare[--spares];
	buffer = aligned_alloc(ALIGNMENT, DM_STAGING_SIZE);
	made += buffer != NULL;
	return buffer;
}

void dm_staging_return(void *pointer_to_buffer)
{
	void *buffer = DM_TAKE(*(void **)pointer_to_buffer);

	if (!buffer)
		return;
	DM_LOCK(&lock);
	spare[spares++] = buffer;
	pthread_cond_signal(&returned);
}
