/* The progress bar, which a second thread draws on standard error while the first is in a call. */
#pragma once

#include "text.h"

/* Starts the thread, if there is a terminal to draw on, for `count` commands in turn. */
void progress_start(size_t count);
void progress_stop(void);

/* Bracket a call that runs through `fd`. A slow one that succeeds leaves a line with its figures.
 */
void progress_begin(int fd, const char *verb, const char *path);
void progress_end(bool succeeded);

/* One of the `count` is over. If something is to be printed about it, the bar must be wiped. */
void progress_next(bool wipes);
