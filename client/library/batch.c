/* Batches. They can be far longer than an ioctl, so they go through `ctl`. */
#include "library.h"

#include <fcntl.h>
#include <sys/xattr.h>

static int write_text(int fd, const char *text)
{
	for (size_t left = strlen(text); left;) {
		ssize_t written = write(fd, text, left);

		if (written < 0)
			return -errno;
		text += written;
		left -= (size_t)written;
	}
	return 0;
}

/* Takes the sentence from the newest line of `errors`, "SERIAL ERRNO COMMAND: SENTENCE". */
static int explain(int device, int result, struct devmemfs_error *error)
{
	int fd = openat(device, "errors", O_RDONLY | O_CLOEXEC);
	FILE *errors = fd < 0 ? NULL : fdopen(fd, "r");
	DM_AUTO_FREE char *line = NULL;
	size_t room = 0;

	errno = -result;
	dmc_fail_errno(error, "run the batch");
	if (!errors) {
		dm_cleanup_close(&fd);
		return result;
	}
	while (getline(&line, &room, errors) > 0) {
		const char *name = strchr(line, ' ');
		const char *text = name ? strchr(name + 1, ' ') : NULL;

		if (text)
			dmc_explain(error, "%.*s", (int)strcspn(text + 1, "\n"), text + 1);
	}
	fclose(errors);
	return result;
}

int devmemfs_batch(int device, const char *lines, struct devmemfs_error *error)
{
	DM_AUTO_CLOSE int ctl = -1;
	DM_AUTO_FREE char *script = NULL;
	int result = devmemfs_command(device, "", error);

	if (result)
		return result;
	/* In buffers/, a file of that name would be somebody's data. */
	if (fgetxattr(device, "user.devmem.info", NULL, 0) < 0)
		return dmc_fail(error, EINVAL, "a batch needs a device's own directory");
	ctl = openat(device, "ctl", O_WRONLY | O_CLOEXEC);
	if (ctl < 0)
		return dmc_fail_errno(error, "open ctl");
	if (asprintf(&script, "begin\n%s\nend\n", lines) < 0) {
		script = NULL;
		return dmc_fail(error, ENOMEM, "out of memory");
	}
	result = write_text(ctl, script);
	return result ? explain(device, result, error) : 0;
}
