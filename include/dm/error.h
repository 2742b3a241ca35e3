/* Errors: a sentence for people, and beside it the facts that code decides by. The code that knows
 * the cause writes the sentence, once, and no code reads it. */
#pragma once

#include <dm/base.h>

/* What a caller may need to know, and the errno does not say. */
enum dm_cause {
	DM_CAUSE_OTHER,
	DM_CAUSE_HOLDERS, /* held memory; the sentence lists who holds it */
};

/* Starts with an empty `text`, and until that is written the other members mean nothing. Every
 * function that takes one also accepts NULL. */
struct dm_error {
	char text[1024];
	uint64_t node; /* the id of the last node whose path was put in `text`, or 0 */
	enum dm_cause cause;
};

/* Writes the sentence and returns -`code`. */
#define dm_fail(error, code, ...) (dm_explain(error, __VA_ARGS__), -(code))

/* For a call that returned `result`, a -errno: appends its description, and returns it. */
#define dm_fail_call(error, result, ...)                                                           \
	({                                                                                         \
		int result_ = (result);                                                            \
		dm_explain(error, __VA_ARGS__);                                                    \
		dm_error_append(error, result_, ": %s", dm_error_text(NULL, result_));             \
		result_;                                                                           \
	})

/* Starts a new error, with no node and no cause. */
void dm_explain(struct dm_error *error, const char *format, ...) DM_PRINTF(2, 3);

/* The next four return `result`. */

/* Sets the cause of the sentence that has just been written. */
int dm_error_cause(struct dm_error *error, int result, enum dm_cause cause);

/* Passes on another error with its node and cause, and with `lead` before its sentence. */
int dm_error_from(struct dm_error *error, int result, const char *lead,
		  const struct dm_error *from);

/* Put "CONTEXT: " before the sentence, or more text after it. If there is none, the errno's
 * description stands in. The node and the cause stay. */
int dm_error_prefix(struct dm_error *error, int result, const char *format, ...) DM_PRINTF(3, 4);
int dm_error_append(struct dm_error *error, int result, const char *format, ...) DM_PRINTF(3, 4);

/* The sentence, or the description of `result` if nobody wrote one. */
const char *dm_error_text(const struct dm_error *error, int result);

/* "EDQUOT" for -EDQUOT. */
const char *dm_errno_name(int result);

/* Writes one line to standard error, or to syslog after dm_log_to_syslog(). `priority` is
 * syslog's. */
void dm_log(int priority, const char *format, ...) DM_PRINTF(2, 3);
void dm_log_to_syslog(void);
