#include <dm/device.h>

#include <inttypes.h>
#include <syslog.h>

/* Enough of a command to know it by. */
#define COMMAND_SHOWN 512

int dm_report(struct dm_device *device, uid_t uid, const char *command, int result,
	      const struct dm_error *error)
{
	struct dm_failures *failures = &device->failures;
	const char *sentence = dm_error_text(error, result);
	const char *cut = strlen(command) > COMMAND_SHOWN ? "..." : "";
	struct dm_failure failure = { .result = result, .uid = uid };
	struct dm_failure *slot;

	if (asprintf(&failure.text, "%.*s%s: %s", COMMAND_SHOWN, command, cut, sentence) < 0)
		failure.text = NULL;
	pthread_mutex_lock(&failures->lock);
	slot = &failures->ring[failures->count % DM_FAILURES_KEPT];
	failure.serial = ++failures->count;
	free(slot->text);
	*slot = failure;
	pthread_mutex_unlock(&failures->lock);
	dm_log(LOG_WARNING, "%s: %" PRIu64 " %s %.*s%s: %s", device->config.name, failure.serial,
	       dm_errno_name(result), COMMAND_SHOWN, command, cut, sentence);
	return result;
}

int dm_report_node(struct dm_node *node, uid_t uid, const char *action, int result,
		   const struct dm_error *error)
{
	DM_AUTO_FREE char *path = dm_node_path(node);
	char command[COMMAND_SHOWN + 2];

	snprintf(command, sizeof(command), "%s %s", action, path ?: "?");
	return dm_report(node->tree->device, uid, command, result, error);
}

bool dm_may_see(const struct dm_device *device, uid_t reader, uid_t uid)
{
	return reader == 0 || reader == uid || reader == device->owner;
}

void dm_failures_print(struct dm_device *device, uid_t reader, FILE *out)
{
	struct dm_failures *failures = &device->failures;

	DM_LOCK(&failures->lock);
	for (uint64_t i = failures->count - dm_min(failures->count, DM_FAILURES_KEPT);
	     i < failures->count; i++) {
		const struct dm_failure *failure = &failures->ring[i % DM_FAILURES_KEPT];

		fprintf(out, "%" PRIu64 " %s", failure->serial, dm_errno_name(failure->result));
		if (failure->text && dm_may_see(device, reader, failure->uid)) {
			fputc(' ', out);
			dm_print_text(out, failure->text);
		}
		fputc('\n', out);
	}
}

void dm_failures_free(struct dm_failures *failures)
{
	for (size_t i = 0; i < DM_FAILURES_KEPT; i++)
		free(failures->ring[i].text);
}
