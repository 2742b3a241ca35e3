#include "interrupt.h"

#include <dm/base.h>

#include <signal.h>

static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGALRM };
static atomic_int caught;

/* A signal that comes just before a call would not interrupt it, so an alarm keeps trying. */
static void note(int number)
{
	if (!caught)
		caught = number;
	alarm(1);
}

void interrupt_catch(void)
{
	struct sigaction before, action = { .sa_handler = note };

	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < DM_COUNT(numbers); i++)
		if (!sigaction(numbers[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(numbers[i], &action, NULL);
}

bool interrupted(void)
{
	return caught;
}

bool interrupt_is_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < DM_COUNT(numbers); i++)
		if (sigismember(&pending, numbers[i]))
			return true;
	return false;
}

void interrupt_finish(void)
{
	if (!caught)
		return;
	signal(caught, SIG_DFL);
	raise(caught);
	/* The first process of a container does not die of it. */
	_exit(128 + caught);
}
