#include <dm/error.h>
#include <dm/text.h>

#include <stdarg.h>
#include <syslog.h>

static atomic_bool use_syslog;

void dm_explain(struct dm_error *error, const char *format, ...)
{
	va_list arguments;

	if (!error)
		return;
	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	error->node = 0;
	error->cause = DM_CAUSE_OTHER;
}

int dm_error_cause(struct dm_error *error, int result, enum dm_cause cause)
{
	if (error)
		error->cause = cause;
	return result;
}

int dm_error_from(struct dm_error *error, int result, const char *lead, const struct dm_error *from)
{
	dm_explain(error, "%s%s", lead, from->text);
	if (error && from->text[0]) {
		error->node = from->node;
		error->cause = from->cause;
	}
	return result;
}

int dm_error_prefix(struct dm_error *error, int result, const char *format, ...)
{
	/* A long name must not push the cause out. */
	char context[sizeof(error->text) / 2];
	struct dm_error whole;
	va_list arguments;

	if (!error)
		return result;
	va_start(arguments, format);
	vsnprintf(context, sizeof(context), format, arguments);
	va_end(arguments);
	dm_explain(&whole, "%s: %s", context, dm_error_text(error, result));
	if (error->text[0])
		strcpy(error->text, whole.text);
	else
		*error = whole;
	return result;
}

int dm_error_append(struct dm_error *error, int result, const char *format, ...)
{
	va_list arguments;
	size_t length;

	if (!error)
		return result;
	if (!error->text[0])
		dm_explain(error, "%s", dm_error_text(NULL, result));
	length = strlen(error->text);
	va_start(arguments, format);
	vsnprintf(error->text + length, sizeof(error->text) - length, format, arguments);
	va_end(arguments);
	return result;
}

const char *dm_error_text(const struct dm_error *error, int result)
{
	if (error && error->text[0])
		return error->text;
	return strerrordesc_np(-result) ?: "Unknown error";
}

const char *dm_errno_name(int result)
{
	return strerrorname_np(-result) ?: "EIO";
}

void dm_log(int priority, const char *format, ...)
{
	DM_AUTO_FREE char *line = NULL;
	char text[4096];
	va_list arguments;
	size_t length;
	FILE *out = open_memstream(&line, &length);

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (out)
		dm_print_text(out, text);
	/* Being out of memory may be the very news. */
	if (!out || dm_close_text(out, &line))
		for (char *at = text; *at; at++)
			*at = (char)(*at >= ' ' && *at < 0x7f ? *at : '?');
	if (use_syslog)
		syslog(priority, "%s", line ?: text);
	else
		fprintf(stderr, "devmemfs: %s\n", line ?: text);
}

void dm_log_to_syslog(void)
{
	openlog("devmemfs", LOG_PID, LOG_DAEMON);
	use_syslog = true;
}
