#include "guarded.h"

#include <setjmp.h>
#include <signal.h>

static __thread sigjmp_buf *volatile escape;
static __thread bool is_unblocked;
static struct sigaction earlier;

static void on_bus_error(int number)
{
	if (escape)
		siglongjmp(*escape, 1);
	sigaction(SIGBUS, &earlier, NULL);
	raise(SIGBUS);
}

static void install_handler(void)
{
	/* Not deferring the signal spares each copy the system call that saves the mask. */
	struct sigaction action = { .sa_handler = on_bus_error, .sa_flags = SA_NODEFER };

	sigaction(SIGBUS, &action, &earlier);
}

/* A fault kills the process if the thread blocks its signal, as workers do. */
static void prepare_thread(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	sigset_t bus;

	pthread_once(&once, install_handler);
	sigemptyset(&bus);
	sigaddset(&bus, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
	is_unblocked = true;
}

int dm_guarded_copy(void *to, const void *from, size_t length)
{
	sigjmp_buf here;

	if (!is_unblocked)
		prepare_thread();
	if (sigsetjmp(here, false)) {
		escape = NULL;
		/* Under ThreadSanitizer, the jump leaves the signal blocked. */
		is_unblocked = false;
		return -EIO;
	}
	escape = &here;
	atomic_signal_fence(memory_order_seq_cst);
	memcpy(to, from, length);
	atomic_signal_fence(memory_order_seq_cst);
	escape = NULL;
	return 0;
}
