/* Telling a service manager how the daemon is doing, in the protocol of sd_notify(3). */
#pragma once

#include <dm/text.h>

/* Takes NOTIFY_SOCKET out of the environment, before any thread starts. Without this call, or
 * without that variable, dm_notify() does nothing. */
void dm_notify_init(void);

/* Sends `state`, such as "READY=1", unless it is NULL, and a line of status. A manager that does
 * not listen is logged, and holds the daemon up for no more than a few seconds. */
void dm_notify(const char *state, const char *status);
