/* A GPU driver starts threads, which inherit the signal mask of the one that starts the driver. If
 * they took SIGTERM, it would kill the daemon before that had saved anything. */
#pragma once

#include <dm/base.h>

#include <signal.h>

/* Blocks every signal but those of faults, until the end of the enclosing block. */
#define DM_BLOCK_SIGNALS DM_CLEANUP(dm_restore_signals_) sigset_t earlier_mask = dm_block_signals_()

static inline sigset_t dm_block_signals_(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
	sigset_t blocked, earlier;

	sigfillset(&blocked);
	for (size_t i = 0; i < DM_COUNT(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, &earlier);
	return earlier;
}

static inline void dm_restore_signals_(const sigset_t *earlier)
{
	pthread_sigmask(SIG_SETMASK, earlier, NULL);
}
