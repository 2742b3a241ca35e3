#include <dm/tasks.h>

#include <signal.h>
#include <sys/queue.h>

#define STACK_SIZE (2 * DM_MIB)
#define IDLE_MS 5000
#define MOST_HELPERS 48

/* A thread between tasks. The one that went idle last gets the next, while its cache is warm. */
struct runner {
	LIST_ENTRY(runner) link;
	pthread_cond_t wake;
	void (*run)(void *);
	void *argument;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t gone;
	LIST_HEAD(, runner) idle;
	unsigned threads;
	bool draining;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER, .gone = PTHREAD_COND_INITIALIZER };

static _Atomic uint64_t helpers_busy;

int dm_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t all;
	sigset_t before;
	int result;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	result = -pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	if (!result)
		pthread_setname_np(*thread, name);
	return result;
}

static bool await_task(struct runner *runner)
{
	DM_LOCK(&pool.lock);
	runner->run = NULL;
	LIST_INSERT_HEAD(&pool.idle, runner, link);
	while (!runner->run && !pool.draining && dm_wait_ms(&runner->wake, &pool.lock, IDLE_MS))
		;
	if (runner->run)
		return true;
	LIST_REMOVE(runner, link);
	pthread_cond_destroy(&runner->wake);
	free(runner);
	pool.threads--;
	pthread_cond_broadcast(&pool.gone);
	return false;
}

static void *run_tasks(void *argument)
{
	struct runner *runner = argument;

	do
		runner->run(runner->argument);
	while (await_task(runner));
	return NULL;
}

int dm_task_start(void (*run)(void *), void *argument)
{
	struct runner *runner;
	pthread_t thread;
	int result;

	DM_LOCK(&pool.lock);
	runner = LIST_FIRST(&pool.idle);
	if (runner) {
		LIST_REMOVE(runner, link);
		runner->run = run;
		runner->argument = argument;
		pthread_cond_signal(&runner->wake);
		return 0;
	}
	runner = malloc(sizeof(*runner));
	if (!runner)
		return -ENOMEM;
	*runner = (struct runner){ .wake = PTHREAD_COND_INITIALIZER,
				   .run = run,
				   .argument = argument };
	result = dm_thread_start(&thread, "task", run_tasks, runner);
	if (result) {
		free(runner);
		return result;
	}
	pthread_detach(thread);
	pool.threads++;
	return 0;
}

void dm_tasks_drain(void)
{
	struct runner *runner;

	DM_LOCK(&pool.lock);
	pool.draining = true;
	LIST_FOREACH(runner, &pool.idle, link)
		pthread_cond_signal(&runner->wake);
	while (pool.threads)
		pthread_cond_wait(&pool.gone, &pool.lock);
	pool.draining = false;
}

struct team {
	struct dm_loop loop;
	pthread_mutex_t lock;
	pthread_cond_t left;
	uint64_t next;
	unsigned helpers;
	int result;
	struct dm_error *error;
};

static void help(void *argument);

/* Takes the next item, and calls in one more helper if there is work for it. */
static bool take_item(struct team *team, uint64_t *index)
{
	DM_LOCK(&team->lock);
	if (team->next == team->loop.count)
		return false;
	*index = team->next++;
	if (team->next < team->loop.count && team->helpers + 1 < team->loop.width &&
	    dm_add_within(&helpers_busy, 1, MOST_HELPERS)) {
		if (dm_task_start(help, team))
			helpers_busy--;
		else
			team->helpers++;
	}
	return true;
}

static void work(struct team *team)
{
	for (uint64_t index; take_item(team, &index);) {
		struct dm_error error;
		int result;

		error.text[0] = '\0';
		result = team->loop.run(index, team->loop.context, &error);
		if (!result)
			continue;
		DM_LOCK(&team->lock);
		if (!team->result)
			team->result = dm_error_from(team->error, result, "", &error);
		if (!team->loop.keep_going || result == -EINTR || result == -ECANCELED)
			team->next = team->loop.count;
	}
}

static void help(void *argument)
{
	struct team *team = argument;

	work(team);
	helpers_busy--;
	DM_LOCK(&team->lock);
	team->helpers--;
	pthread_cond_signal(&team->left);
}

int dm_parallel(struct dm_loop loop, struct dm_error *error)
{
	struct team team = { .loop = loop,
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .left = PTHREAD_COND_INITIALIZER,
			     .error = error };

	work(&team);
	pthread_mutex_lock(&team.lock);
	while (team.helpers)
		pthread_cond_wait(&team.left, &team.lock);
	pthread_mutex_unlock(&team.lock);
	pthread_cond_destroy(&team.left);
	pthread_mutex_destroy(&team.lock);
	return team.result;
}
