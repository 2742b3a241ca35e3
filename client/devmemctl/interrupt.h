/* Ctrl-C, SIGTERM and SIGHUP. A signal interrupts the call that this process is in, so the daemon
 * stops that command and no other. */
#pragma once

#include <stdbool.h>

/* From now on they only interrupt, unless they were being ignored. */
void interrupt_catch(void);

bool interrupted(void);

/* For a thread that blocks signals: whether one is waiting for the call that it interrupts. */
bool interrupt_is_pending(void);

/* If one came, dies of it, which is how a shell knows to end its loop or script too. */
void interrupt_finish(void);
