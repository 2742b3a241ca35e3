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

static void handle(int number)
{
	struct sigaction action = { .sa_handler = note };

	sigfillset(&action.sa_mask);
	sigaction(number, &action, NULL);
}

void interrupt_catch(void)
{
	for (size_t i = 0; i < DM_COUNT(numbers); i++) {
		struct sigaction before;

		if (!sigaction(numbers[i], NULL, &before) && before.sa_handler != SIG_IGN)
			handle(numbers[i]);
	}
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
