#include <dm/device.h>
#include <dm/rights.h>

#include <inttypes.h>
#include <syslog.h>

/* Enough of a command, or of a path, to know it by. */
#define COMMAND_SHOWN 512

/* It never changes once it is in the ring. Readers keep it alive while they ask about rights. */
struct dm_failure {
	_Atomic unsigned references;
	uid_t uid;
	const char *sentence;
	bool names_node;   /* the sentence has a path in it, and so is only for `uid` */
	const char *typed; /* the command as it was given, or "" */
	/* With no `action`, it is about no one node. */
	const char *action, *path;
	struct dm_node *directory; /* a reference: where that path's last name was; or NULL */
	char bytes[];
};

/* What the caller of a dm_report function knows. Text may be NULL. */
struct report {
	uid_t uid;
	const char *typed, *action;
	struct dm_node *node;
};

static void put(struct dm_failure *failure)
{
	if (!failure || --failure->references)
		return;
	dm_node_put(failure->directory);
	free(failure);
}

static const char *keep(char **next, const char *text)
{
	const char *kept = *next;

	*next = stpcpy(*next, text) + 1;
	return kept;
}

static struct dm_failure *new_failure(const struct report *report, const char *path,
				      const char *sentence, bool names_node)
{
	const char *typed = report->typed ?: "";
	const char *action = report->action ?: "";
	size_t size = strlen(sentence) + strlen(typed) + strlen(action) + strlen(path) + 4;
	struct dm_failure *failure = malloc(sizeof(*failure) + size);
	char *next;

	if (!failure)
		return NULL;
	next = failure->bytes;
	failure->references = 1;
	failure->uid = report->uid;
	failure->names_node = names_node;
	failure->sentence = keep(&next, sentence);
	failure->typed = keep(&next, typed);
	failure->action = keep(&next, action);
	failure->path = keep(&next, path);
	failure->directory = report->node ? dm_node_parent(report->node) : NULL;
	return failure;
}

struct command {
	char text[COMMAND_SHOWN + sizeof("...")];
};

/* `start`, and `path` if there is one, cut short if need be. */
static struct command command_of(const char *start, const char *path)
{
	struct command command;

	if (snprintf(command.text, COMMAND_SHOWN + 1, "%s%s%s", start, *path ? " " : "", path) >
	    COMMAND_SHOWN)
		strcpy(command.text + COMMAND_SHOWN, "...");
	return command;
}

static int record(struct dm_device *device, const struct report *report, int result,
		  const struct dm_error *error)
{
	struct dm_failures *failures = &device->failures;
	DM_AUTO_FREE char *node_path = report->node ? dm_node_path(report->node) : NULL;
	const char *path = node_path ?: "";
	const char *sentence = dm_error_text(error, result);
	bool names_node = error && error->text[0] && error->node;
	struct dm_failure_slot slot = { result, new_failure(report, path, sentence, names_node) };
	struct dm_failure *oldest;
	uint64_t serial;

	pthread_mutex_lock(&failures->lock);
	oldest = failures->ring[failures->count % DM_FAILURES_KEPT].details;
	failures->ring[failures->count % DM_FAILURES_KEPT] = slot;
	serial = ++failures->count;
	pthread_mutex_unlock(&failures->lock);
	put(oldest);
	dm_log(LOG_WARNING, "%s: %" PRIu64 " %s %s: %s", device->config.name, serial,
	       dm_errno_name(result),
	       command_of(report->typed ?: report->action, report->typed ? "" : path).text,
	       sentence);
	return result;
}

int dm_report(struct dm_device *device, uid_t uid, const char *command, int result,
	      const struct dm_error *error)
{
	return record(device, &(struct report){ .uid = uid, .typed = command }, result, error);
}

int dm_report_node(struct dm_node *node, uid_t uid, const char *action, int result,
		   const struct dm_error *error)
{
	return record(node->tree->device, &(struct report){ uid, NULL, action, node }, result,
		      error);
}

int dm_report_job(const struct dm_job *job, int result, const struct dm_error *error)
{
	return record(job->device,
		      &(struct report){ job->uid, job->command, job->verb, job->target }, result,
		      error);
}

/* The directory's rights answer for the recorded path only while that still leads through it. */
static bool may_be_told_path(const struct dm_failure *failure, const struct dm_caller *reader)
{
	const char *last = strrchr(failure->path, '/');
	DM_AUTO_FREE char *now = NULL;

	if (!reader->uid || !last)
		return true;
	if (!failure->directory || !dm_may_list(failure->directory, reader))
		return false;
	now = dm_node_path(failure->directory);
	return now && strlen(now) == (size_t)(last - failure->path) &&
	       !strncmp(now, failure->path, strlen(now));
}

static void print_text(struct command command, const char *sentence, FILE *out)
{
	fputc(' ', out);
	dm_print_text(out, command.text);
	fputs(": ", out);
	dm_print_text(out, sentence);
}

static void print_details(const struct dm_failure *failure, const struct dm_device *device,
			  const struct dm_caller *reader, FILE *out)
{
	if (!reader->uid || reader->uid == failure->uid) {
		bool has_path = !*failure->typed && may_be_told_path(failure, reader);

		print_text(command_of(*failure->typed ? failure->typed : failure->action,
				      has_path ? failure->path : ""),
			   failure->sentence, out);
	} else if (dm_may_control(device, reader->uid) && *failure->path && !failure->names_node &&
		   may_be_told_path(failure, reader)) {
		print_text(command_of(failure->action, failure->path), failure->sentence, out);
	}
}

/* Copies the ring, with references. Returns the count. */
static uint64_t copy_ring(struct dm_failures *failures, struct dm_failure_slot *ring)
{
	DM_LOCK(&failures->lock);
	memcpy(ring, failures->ring, sizeof(failures->ring));
	for (size_t i = 0; i < DM_FAILURES_KEPT; i++)
		if (ring[i].details)
			ring[i].details->references++;
	return failures->count;
}

void dm_failures_print(struct dm_device *device, const struct dm_caller *reader, FILE *out)
{
	struct dm_failure_slot ring[DM_FAILURES_KEPT];
	uint64_t count = copy_ring(&device->failures, ring);

	for (uint64_t i = count - dm_min(count, DM_FAILURES_KEPT); i < count; i++) {
		struct dm_failure_slot slot = ring[i % DM_FAILURES_KEPT];

		fprintf(out, "%" PRIu64 " %s", i + 1, dm_errno_name(slot.result));
		if (slot.details)
			print_details(slot.details, device, reader, out);
		fputc('\n', out);
		put(slot.details);
	}
}

void dm_failures_free(struct dm_failures *failures)
{
	for (size_t i = 0; i < DM_FAILURES_KEPT; i++)
		free(failures->ring[i].details);
}
