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
}

static void append(struct dm_error *error, const char *text)
{
	size_t length = strlen(error->text);
	size_t room = sizeof(error->text) - length;

	if (room > sizeof(": "))
		snprintf(error->text + length, room, ": %.*s", (int)(room - sizeof(": ")), text);
}

void dm_explain_cause(struct dm_error *error, int result)
{
	if (error)
		append(error, dm_error_text(NULL, result));
}

int dm_error_prefix(struct dm_error *error, int result, const char *format, ...)
{
	struct dm_error whole;
	va_list arguments;

	if (!error)
		return result;
	/* A long name must not push the cause out. */
	va_start(arguments, format);
	vsnprintf(whole.text, sizeof(whole.text) / 2, format, arguments);
	va_end(arguments);
	append(&whole, dm_error_text(error, result));
	*error = whole;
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
