#include "notify.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#define VARIABLE "NOTIFY_SOCKET"
#define PATIENCE_SECONDS 5
/* systemd drops a message of over 4096 bytes, and escaping may make four bytes of one. */
#define LONGEST_STATUS 999

static struct sockaddr_un manager = { .sun_family = AF_UNIX };
static socklen_t manager_size;

void dm_notify_init(void)
{
	const char *name = getenv(VARIABLE);
	size_t length = name ? strlen(name) : 0;

	if (!length)
		return;
	if (strchr("/@", name[0]) && length < sizeof(manager.sun_path)) {
		memcpy(manager.sun_path, name, length);
		if (name[0] == '@')
			manager.sun_path[0] = '\0';
		manager_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
	} else {
		dm_log(LOG_WARNING, VARIABLE " is not the name of a Unix socket: %s", name);
	}
	unsetenv(VARIABLE);
}

static int send_message(const char *message, size_t length)
{
	DM_AUTO_CLOSE int fd = dm_sys(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	return TEMP_FAILURE_RETRY(sendto(fd, message, length, MSG_NOSIGNAL,
					 (const struct sockaddr *)&manager, manager_size)) < 0
		       ? -errno
		       : 0;
}

static int send_state(const char *state, const char *status)
{
	DM_AUTO_FREE char *message = NULL;
	size_t length;
	FILE *out = open_memstream(&message, &length);

	if (!out)
		return -ENOMEM;
	if (state)
		fprintf(out, "%s\n", state);
	fputs("STATUS=", out);
	dm_print_text(out, DM_TEXT("%.*s", LONGEST_STATUS, status));
	return dm_close_text(out, &message) ?: send_message(message, length);
}

void dm_notify(const char *state, const char *status)
{
	int result = manager_size ? send_state(state, status) : 0;

	if (result)
		dm_log(LOG_WARNING, "cannot notify the service manager: %s",
		       dm_error_text(NULL, result));
}
