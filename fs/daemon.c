#include "daemon.h"

#include "control/command.h"
#include "fuse/request.h"
#include "fuse/session.h"
#include "fuse/workers.h"
#include "guard.h"
#include "loops.h"
#include "mountpoint.h"
#include "notify.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <syslog.h>

#define MALLOC_ARENAS 4
#define LULL_MS 1000
/* In requests. */
#define MOST_IN_A_LULL 100
#define WORTH_TRIMMING 10000

static void raise_limit(int resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
}

static void prepare_process(void)
{
	/* Modes arrive with the caller's umask applied. */
	umask(0);
	/* A lease that is broken; a store file past our own limit; a reader that has gone. */
	signal(SIGIO, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	/* A loop device may write through us, so our allocations must not wait for write-back. */
	prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
	mallopt(M_ARENA_MAX, MALLOC_ARENAS);
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
}

/* Whoever ran sudo, if that is how we came to be root. */
static unsigned mounter(const char *variable, unsigned own)
{
	const char *text = geteuid() == 0 ? getenv(variable) : NULL;
	uint64_t id = own;

	if (text)
		dm_parse_number(text, 10, UINT32_MAX - 1, &id, NULL);
	return (unsigned)id;
}

static int add_device(struct dm_engine *engine, const struct dm_plan *plan, struct dm_error *error)
{
	int result;

	/* This may wait for another daemon to finish saving the store. */
	dm_notify(NULL, DM_TEXT("Opening %s", plan->device.name));
	result = dm_engine_add_device(engine, &plan->device, error);
	if (result && (!plan->optional || plan->device.store || plan->device.backing))
		return result;
	if (result)
		dm_log(LOG_WARNING, "going on without %s", error->text);
	error->text[0] = '\0';
	return 0;
}

/* Each tier comes before the devices above it. */
static int add_devices(struct dm_engine *engine, const struct dm_config *config,
		       struct dm_error *error)
{
	int result = 0;

	for (unsigned tiers = 0; tiers < config->count; tiers++)
		for (unsigned i = 0; i < config->count && !result; i++)
			if (config->plans[i].tiers == tiers)
				result = add_device(engine, &config->plans[i], error);
	return result;
}

/* A pin that fails is in `errors`, and leaves the mount as useful as it was. */
static void start_pins(struct dm_engine *engine, const struct dm_plan *plan)
{
	struct dm_command_context context = { .engine = engine,
					      .device = dm_engine_find(engine, plan->device.name),
					      .caller = { .uid = 0, .pid = getpid() } };

	for (size_t i = 0; i < plan->pins.count && context.device; i++) {
		DM_AUTO_FREE char *line = NULL;
		size_t length;
		FILE *out = open_memstream(&line, &length);

		if (!out)
			continue;
		fputs("pin ", out);
		dm_print_quoted(out, plan->pins.items[i]);
		fputs(" async", out);
		if (!dm_close_text(out, &line))
			dm_command_execute(&context, line, length);
	}
}

/* From here on, these signals end the daemon in good order. */
static int catch_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	return dm_sys(signalfd(-1, &signals, SFD_CLOEXEC));
}

/* malloc keeps what is freed in the middle of its heap. Giving that back holds up every thread, so
 * it waits for a lull after some work. */
static void await_end(struct dm_fs *fs, int signals, int unmounted, struct dm_loops *loops,
		      const struct dm_workers *workers)
{
	struct pollfd events[] = { { signals, POLLIN, 0 },
				   { unmounted, POLLIN, 0 },
				   { loops->events, POLLIN, 0 } };
	uint64_t trimmed = 0;

	for (uint64_t before = 0, now;; before = now) {
		poll(events, DM_COUNT(events), LULL_MS);
		if (events[0].revents || events[1].revents)
			return;
		if (events[2].revents)
			dm_loops_update(loops);
		dm_expire_open_listings(fs);
		now = dm_workers_requests(workers);
		if (now - before <= MOST_IN_A_LULL && now - trimmed >= WORTH_TRIMMING) {
			malloc_trim(0);
			trimmed = now;
		}
	}
}

static void notify_ready(const struct dm_engine *engine)
{
	unsigned count = engine->device_count;

	dm_notify("READY=1", DM_TEXT("Serving %s on %s",
				     count == 1 ? engine->devices[0]->config.name
						: DM_TEXT("%u devices", count),
				     engine->mountpoint));
}

static void notify_stopping(const struct dm_engine *engine)
{
	uint64_t dirty = 0;

	for (unsigned i = 0; i < engine->device_count; i++)
		dirty += engine->devices[i]->cache.stats.dirty;
	dm_notify("STOPPING=1",
		  DM_TEXT("Saving %s, and what mappings have changed", DM_HUMAN(dirty)));
}

static int serve(struct dm_fs *fs, const struct dm_config *config, const char *source,
		 void (*ready)(void), struct dm_error *error)
{
	DM_AUTO_CLOSE int signals = catch_signals();
	DM_AUTO_CLOSE int unmounted = dm_sys(eventfd(0, EFD_CLOEXEC));
	struct dm_workers *workers = NULL;
	enum dm_access best = DM_ACCESS_CACHED;
	pid_t guard;
	int result = signals < 0 ? signals : unmounted < 0 ? unmounted : 0;

	result = result ?: dm_session_open(fs, source, &config->kernel_options, &best, error);
	if (!result)
		dm_mountpoint_register(fs->engine.mountpoint, source);
	result = result ?: dm_engine_start(&fs->engine, best, error);
	guard = result ? 0 : dm_guard_start(fs->engine.mountpoint);
	for (unsigned i = 0; i < config->count && !result; i++)
		start_pins(&fs->engine, &config->plans[i]);
	result = result ?: dm_workers_start(fs->session, unmounted, &workers);
	if (!result) {
		DM_CLEANUP(dm_loops_release) struct dm_loops loops = dm_loops_watch(&fs->engine);

		dm_mountpoint_raise_read_ahead(fs->engine.mountpoint);
		ready();
		notify_ready(&fs->engine);
		await_end(fs, signals, unmounted, &loops, workers);
		notify_stopping(&fs->engine);
		dm_deferred_refuse(fs);
		dm_engine_quiesce(&fs->engine);
		dm_deferred_wait(fs);
	}
	dm_workers_stop(workers);
	dm_guard_dismiss(guard);
	dm_session_close(fs);
	return result ?: dm_engine_save(&fs->engine, error);
}

int dm_daemon_run(const struct dm_config *config, const char *source, const char *mountpoint,
		  void (*ready)(void), struct dm_error *error)
{
	DM_AUTO_FREE char *given = dm_absolute_path(mountpoint, NULL);
	DM_AUTO_FREE char *real = NULL;
	struct dm_fs fs = { 0 };
	int result = dm_mountpoint_prepare(mountpoint, &real, error);

	if (result)
		return result;
	prepare_process();
	dm_fs_init(&fs);
	fs.engine.mountpoint = real;
	fs.engine.mountpoint_given = given ?: real;
	fs.engine.owner = mounter("SUDO_UID", geteuid());
	fs.engine.group = mounter("SUDO_GID", getegid());
	result = add_devices(&fs.engine, config, error) ?: serve(&fs, config, source, ready, error);
	dm_engine_close(&fs.engine);
	return result;
}
