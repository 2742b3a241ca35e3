/* Batches. They can be far longer than an ioctl, so they go through `ctl`. */
#include "library.h"

#include <fcntl.h>
#include <sys/xattr.h>

/* More than reading `ctl` ever gives. */
#define LONGEST_TEXT (32 * DM_KIB)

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

/* `errors` has everybody's failures, but reading `ctl` ends with that of this open. */
static int explain(int ctl, int result, struct devmemfs_error *error)
{
	static const char mark[] = "\n" DM_WIRE_FAILED;
	DM_AUTO_FREE char *text = calloc(1, LONGEST_TEXT + 1);
	const char *line =
		text && pread(ctl, text, LONGEST_TEXT, 0) > 0 ? strstr(text, mark) : NULL;

	errno = -result;
	if (!line)
		return dmc_fail_errno(error, "run the batch");
	line += strlen(mark);
	return dmc_fail(error, -result, "%.*s", (int)strcspn(line, "\n"), line);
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
	ctl = openat(device, "ctl", O_RDWR | O_CLOEXEC);
	if (ctl < 0)
		return dmc_fail_errno(error, "open ctl");
	if (asprintf(&script, "begin\n%s\nend\n", lines) < 0) {
		script = NULL;
		return dmc_fail(error, ENOMEM, "out of memory");
	}
	result = write_text(ctl, script);
	return result ? explain(ctl, result, error) : 0;
}
