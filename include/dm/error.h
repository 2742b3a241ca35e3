/* Error sentences. The code that knows the cause writes the sentence, once. */
#pragma once

#include <dm/base.h>

/* Starts empty. Every function that takes one also accepts NULL. */
struct dm_error {
	char text[1024];
};

/* Writes the sentence and returns -`code`. */
#define dm_fail(error, code, ...) (dm_explain(error, __VA_ARGS__), -(code))

/* For a call that returned `result`, a -errno: appends its description, and returns it. */
#define dm_fail_call(error, result, ...)                                                           \
	({                                                                                         \
		int result_ = (result);                                                            \
		dm_explain(error, __VA_ARGS__);                                                    \
		dm_explain_cause(error, result_);                                                  \
		result_;                                                                           \
	})

void dm_explain(struct dm_error *error, const char *format, ...) DM_PRINTF(2, 3);
void dm_explain_cause(struct dm_error *error, int result);

/* Puts "CONTEXT: " before the sentence, which becomes the errno's description if there is none.
 * Returns `result`. */
int dm_error_prefix(struct dm_error *error, int result, const char *format, ...) DM_PRINTF(3, 4);

/* The sentence, or the description of `result` if nobody wrote one. */
const char *dm_error_text(const struct dm_error *error, int result);

/* "EDQUOT" for -EDQUOT. */
const char *dm_errno_name(int result);

/* Writes one line to standard error, or to syslog after dm_log_to_syslog(). `priority` is
 * syslog's. */
void dm_log(int priority, const char *format, ...) DM_PRINTF(2, 3);
void dm_log_to_syslog(void);
