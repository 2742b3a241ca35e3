#include "session.h"

#include "handlers.h"
#include "kernel.h"
#include "own_open.h"
#include "retrieve.h"
#include "statahead.h"

#include <dm/mount_table.h>

/* Read-ahead from a stalled store stays in the background, and must leave room for other devices'.
 * The kernel holds back what can wait much sooner. */
#define MOST_IN_BACKGROUND 512
#define CONGESTED_AT 48

/* What libfuse last said while mounting, to put in our one sentence. */
static char complaint[256];
static atomic_bool mounted;
static bool greeted;

static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
	char text[sizeof(complaint)];

	vsnprintf(text, sizeof(text), format, arguments);
	if (mounted)
		dm_log((int)level, "%s", dm_trim(text));
	else
		strcpy(complaint, dm_trim(text));
}

static void on_init(void *userdata, struct fuse_conn_info *connection)
{
	const struct dm_engine *engine = &((struct dm_fs *)userdata)->engine;

	greeted = true;
	connection->max_write = DM_REQUEST_SIZE;
	connection->max_background = MOST_IN_BACKGROUND;
	connection->congestion_threshold = CONGESTED_AT;
	/* Notably absent: with ATOMIC_O_TRUNC the kernel would not order a truncation against the
	 * pages that it is writing, and with AUTO_INVAL_DATA our own writes would empty its cache.
	 * So would a change of size, but for EXPLICIT_INVAL_DATA. */
	connection->want = connection->capable &
			   (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_PARALLEL_DIROPS |
			    FUSE_CAP_IOCTL_DIR | FUSE_CAP_EXPLICIT_INVAL_DATA);
	/* Under an ACL, the mode alone would let in users whom the store keeps out. */
	for (unsigned i = 0; i < engine->device_count; i++)
		if (engine->devices[i]->store)
			connection->want |= connection->capable & FUSE_CAP_POSIX_ACL;
	if (dm_statahead_is_useful(engine))
		connection->want |=
			connection->capable & (FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO);
	dm_kernel_negotiate(connection);
}

static void invalidate(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range)
{
	bool to_the_end = dm_end(range) >= DM_SIZE_MAX;

	if (range.length)
		fuse_lowlevel_notify_inval_inode(dm_fs_of_kernel(kernel)->session, dm_id_of(node),
						 (off_t)range.offset,
						 to_the_end ? 0 : (off_t)range.length);
}

static int store(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range,
		 const void *data)
{
	struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(range.length);

	buffer.buf[0].mem = (void *)data;
	return fuse_lowlevel_notify_store(dm_fs_of_kernel(kernel)->session, dm_id_of(node),
					  (off_t)range.offset, &buffer, FUSE_BUF_NO_SPLICE);
}

static void forget_attributes(struct dm_kernel_ops *kernel, struct dm_node *node)
{
	fuse_lowlevel_notify_inval_inode(dm_fs_of_kernel(kernel)->session, dm_id_of(node), -1, 0);
}

void dm_fs_init(struct dm_fs *fs)
{
	fs->kernel = (struct dm_kernel_ops){ .write_back = dm_own_write_back,
					     .open = dm_own_open,
					     .invalidate = invalidate,
					     .store = store,
					     .retrieve = dm_retrieve,
					     .forget_attributes = forget_attributes,
					     .forget_name = dm_forget_name,
					     .expose = dm_kernel_expose,
					     .withdraw = dm_kernel_withdraw,
					     .jobs_changed = dm_control_wake_pollers };
	fs->engine.kernel = &fs->kernel;
	fs->mounted_at = dm_now();
	pthread_mutex_init(&fs->lock, NULL);
	pthread_cond_init(&fs->calm, NULL);
	pthread_cond_init(&fs->own_released, NULL);
	dm_engine_init(&fs->engine);
}

static int make_arguments(struct fuse_args *arguments, const char *source,
			  const struct dm_strings *extra)
{
	DM_AUTO_FREE char *options = NULL;
	DM_AUTO_FREE char *name = dm_format("fsname=%s", source);
	int failed =
		fuse_opt_add_opt(&options, "subtype=devmemfs,default_permissions,nosuid,nodev");

	failed |= !name || fuse_opt_add_opt_escaped(&options, name);
	if (geteuid() == 0)
		failed |= fuse_opt_add_opt(&options, "allow_other");
	for (size_t i = 0; i < extra->count; i++)
		failed |= fuse_opt_add_opt_escaped(&options, extra->items[i]);
	return failed || fuse_opt_add_arg(arguments, "devmemfs") ||
			       fuse_opt_add_arg(arguments, "-o") ||
			       fuse_opt_add_arg(arguments, options)
		       ? -ENOMEM
		       : 0;
}

static int fail_mount(const char *mountpoint, struct dm_error *error)
{
	dm_explain(error, "cannot mount on %s: %s", mountpoint,
		   *complaint ? complaint : "fusermount3 refused");
	if (*complaint || access(DM_FUSERMOUNT_PROFILE, F_OK))
		return -EIO;
	return dm_error_append(error, -EIO,
			       "; AppArmor lets it mount only where " DM_FUSERMOUNT_PROFILE
			       " says, such as below your home, /mnt or /tmp");
}

int dm_session_open(struct dm_fs *fs, const char *source, const struct dm_strings *options,
		    enum dm_access *best, struct dm_error *error)
{
	DM_CLEANUP(fuse_opt_free_args) struct fuse_args arguments = { 0 };
	struct fuse_lowlevel_ops ops = { .init = on_init };
	int result = make_arguments(&arguments, source, options);

	if (result)
		return result;
	dm_handle_names(&ops);
	dm_handle_directories(&ops);
	dm_handle_opens(&ops);
	dm_handle_data(&ops);
	dm_handle_writes(&ops);
	dm_handle_retrieval(&ops);
	dm_handle_xattrs(&ops);
	dm_handle_ioctls(&ops);
	fuse_set_log_func(log_for_libfuse);
	fs->session = fuse_session_new(&arguments, &ops, sizeof(ops), fs);
	if (fs->session)
		dm_kernel_defer_init(fs->session);
	if (!fs->session || fuse_session_mount(fs->session, fs->engine.mountpoint))
		return fail_mount(fs->engine.mountpoint, error);
	mounted = true;
	result = dm_kernel_intercept(fs->session) ?: dm_workers_greet(fs->session);
	/* Without memory, libfuse refuses the INIT by itself. */
	if (result || !greeted)
		return dm_fail_call(error, result ?: -ENOMEM, "cannot agree on the FUSE protocol");
	dm_own_start();
	*best = dm_kernel_best_access(&fs->kernel);
	fs->engine.distrusts_copy = dm_kernel_may_lose_mapped_writes();
	return 0;
}

void dm_session_close(struct dm_fs *fs)
{
	if (!fs->session)
		return;
	dm_control_release_all(fs);
	if (mounted)
		fuse_session_unmount(fs->session);
	fuse_session_destroy(DM_TAKE(fs->session));
}
