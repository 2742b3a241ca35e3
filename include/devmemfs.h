/* libdevmemfs: commands on the files of a devmemfs mount, and attaching their memory.
 *
 * Everything goes through an open file, so any part of the mount is enough, also a bind mount in a
 * container. Every call may be made from any thread. Those that can fail return 0 or -errno, and on
 * failure write a sentence to `error` unless that is NULL. A descriptor that is not on a devmemfs
 * mount gives -ENOTTY, and a signal that interrupts a slow call gives -EINTR. */
#ifndef DEVMEMFS_H
#define DEVMEMFS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct devmemfs_error {
	char text[1024];
};

/* The library's version, such as "0.1.0". */
const char *devmemfs_version(void);

/* Commands on an open file or directory, which need not be open for writing. */

/* A `length` of 0 means up to the end. NULL in place of a range means the whole file or tree. */
struct devmemfs_range {
	uint64_t offset, length;
};

enum {
	DEVMEMFS_ASYNC = 1 << 0,         /* prefetch, pin and commit: see devmemfs_wait() */
	DEVMEMFS_DISCARD = 1 << 1,       /* unmap and invalidate */
	DEVMEMFS_WRITABLE = 1 << 2,      /* attach */
	DEVMEMFS_COPY_ON_WRITE = 1 << 3, /* attach */
};

int devmemfs_prefetch(int fd, const struct devmemfs_range *range, unsigned flags,
		      struct devmemfs_error *error);
int devmemfs_pin(int fd, const struct devmemfs_range *range, unsigned flags,
		 struct devmemfs_error *error);
int devmemfs_unpin(int fd, const struct devmemfs_range *range, struct devmemfs_error *error);
/* On the device that `fd` is on. */
int devmemfs_unpin_all(int fd, struct devmemfs_error *error);
int devmemfs_commit(int fd, const struct devmemfs_range *range, unsigned flags,
		    struct devmemfs_error *error);
int devmemfs_evict(int fd, const struct devmemfs_range *range, struct devmemfs_error *error);
int devmemfs_unmap(int fd, const struct devmemfs_range *range, unsigned flags,
		   struct devmemfs_error *error);
int devmemfs_invalidate(int fd, const struct devmemfs_range *range, unsigned flags,
			struct devmemfs_error *error);
int devmemfs_fill(int fd, const struct devmemfs_range *range, struct devmemfs_error *error);
int devmemfs_flush(int fd, const struct devmemfs_range *range, struct devmemfs_error *error);
int devmemfs_verify(int fd, struct devmemfs_error *error);
int devmemfs_wait(int fd, struct devmemfs_error *error);
int devmemfs_cancel(int fd, struct devmemfs_error *error);

/* Any of those as text, without the path: "pin length=1G async". */
int devmemfs_command(int fd, const char *command, struct devmemfs_error *error);

/* For a second thread: the bytes done, and those known so far to be wanted, by the commands that
 * this process is running through `fd`. A wait counts the jobs that it waits for. Gives -ESRCH if
 * no command is running. */
int devmemfs_progress(int fd, uint64_t *done, uint64_t *total, struct devmemfs_error *error);

/* Commands on a name in an open directory. The name has no slash, and is no link. Changes give
 * -EROFS if the directory or the source was opened through a read-only mount. A place, a range, a
 * tensor and each string other than the name may be NULL for the default. */

struct devmemfs_place {
	const char *bank, *port, *argument;
};

struct devmemfs_tensor {
	const char *dtype, *layout;
	const uint64_t *shape;
	unsigned rank;
};

/* `size` may be 0 if there is a tensor. */
int devmemfs_alloc(int directory, const char *name, uint64_t size,
		   const struct devmemfs_place *place, const struct devmemfs_tensor *tensor,
		   struct devmemfs_error *error);
int devmemfs_view(int directory, const char *name, int source, const struct devmemfs_range *range,
		  const struct devmemfs_tensor *tensor, struct devmemfs_error *error);
/* With a `source` of -1, scratch memory of the range's length. */
int devmemfs_map(int directory, const char *name, int source, const struct devmemfs_range *range,
		 const char *bank, const char *policy, struct devmemfs_error *error);
int devmemfs_register(int directory, const char *name, int memory,
		      const struct devmemfs_range *range, const struct devmemfs_tensor *tensor,
		      struct devmemfs_error *error);

/* A 0 takes the default. */
struct devmemfs_geometry {
	const char *dtype;
	unsigned rank;
	uint64_t extent[3];
	unsigned channels, layers, levels;
	int single_miptail;
};

/* A box of elements, with the array's rank; or with a rank of 0, the bytes `tail` of the miptail.
 */
struct devmemfs_tiles {
	unsigned level, layer, rank;
	uint64_t origin[3], extent[3];
	struct devmemfs_range tail;
};

int devmemfs_array(int directory, const char *name, const struct devmemfs_geometry *geometry,
		   struct devmemfs_error *error);
int devmemfs_bind(int directory, const char *name, const struct devmemfs_tiles *tiles, int pool,
		  uint64_t offset, struct devmemfs_error *error);
int devmemfs_unbind(int directory, const char *name, const struct devmemfs_tiles *tiles,
		    struct devmemfs_error *error);

/* Any verb that takes a path, also one that an open of a pinned file would hinder: runs "VERB NAME
 * from=SOURCE ARGUMENTS". `source` may be -1, and `arguments` NULL. */
int devmemfs_command_at(int directory, const char *verb, const char *name, int source,
			const char *arguments, struct devmemfs_error *error);

/* Runs `lines` between `begin` and `end`, so that all take effect or none. `device` is a device's
 * open directory, to which their paths are relative, and the caller must be able to write `ctl`. */
int devmemfs_batch(int device, const char *lines, struct devmemfs_error *error);

/* Attaching. */

struct devmemfs_attachment;

/* In place of a CUDA device ordinal: memory of the host. */
#define DEVMEMFS_HOST (-1)

/* Loads the file, and maps its memory into this process, contiguous and with no copy. The memory is
 * held, and the mount busy, until the attachment is released or the process dies. The caller may
 * close `fd` at once. DEVMEMFS_WRITABLE needs it open for reading and writing, and sets O_DIRECT on
 * it while the attachment lasts, so that reads see its stores. That needs no alignment here.
 *
 * With DEVMEMFS_COPY_ON_WRITE instead, host memory may be written, and each page that is becomes
 * this process's own, as with MAP_PRIVATE. A GPU's memory then gives -EOPNOTSUPP.
 *
 * Gives -ENOSPC if the file cannot fit, -EOPNOTSUPP for memory that cannot be shared, -EACCES to a
 * mere reader of GPU memory, -ENODEV if this process cannot use that GPU, and -EDQUOT past the
 * mount's hold_limit. */
int devmemfs_attach(int fd, unsigned flags, struct devmemfs_attachment **attachment,
		    struct devmemfs_error *error);

/* The same, but loads, holds and maps only `count` ranges, which may overlap. Each lies at its own
 * offset from the attachment's data, and nothing else there may be touched. No ranges mean the
 * whole file, and a writable attachment holds all of it in any case. Gives -ERANGE past its end. */
int devmemfs_attach_ranges(int fd, const struct devmemfs_range *ranges, size_t count,
			   unsigned flags, struct devmemfs_attachment **attachment,
			   struct devmemfs_error *error);

/* A host pointer, or a device pointer in the GPU's primary context. NULL for an empty file. */
void *devmemfs_attachment_data(const struct devmemfs_attachment *attachment);
/* The file's size when it was attached. */
uint64_t devmemfs_attachment_size(const struct devmemfs_attachment *attachment);
/* The GPU's ordinal in this process, or DEVMEMFS_HOST. */
int devmemfs_attachment_gpu(const struct devmemfs_attachment *attachment);

/* Waits for the GPU's work, unmaps the memory and ends the holds, but keeps the addresses, which
 * must not be touched until devmemfs_wake(). Pages that were copied on write stay in this process.
 * All of the attachments go to sleep, or none. Those that are asleep, and NULLs, are skipped.
 *
 * Gives -ESTALE if a file has been removed or replaced, so that it could not wake, and -EBUSY while
 * a CUDA graph is being captured. */
int devmemfs_sleep(struct devmemfs_attachment *const *attachments, size_t count,
		   struct devmemfs_error *error);
/* Opens each file by the path that it had at devmemfs_sleep(), and attaches the same bytes at the
 * same addresses. All wake, or none, and a later call may try again. Those that are awake are
 * skipped.
 *
 * Gives -ESTALE if a file is gone or has other bytes, or any error of devmemfs_attach(). */
int devmemfs_wake(struct devmemfs_attachment *const *attachments, size_t count,
		  struct devmemfs_error *error);
int devmemfs_attachment_is_asleep(const struct devmemfs_attachment *attachment);

/* Adds a reference, which one more devmemfs_detach() drops. Returns `attachment`. */
struct devmemfs_attachment *devmemfs_attachment_ref(struct devmemfs_attachment *attachment);

/* Drops a reference. The last one waits for the GPU's work, unmaps the memory and ends the hold,
 * unless a forked child still has it. The data stays resident. Accepts NULL.
 *
 * Nothing can wait for a GPU while a CUDA graph is being captured. The call then returns at once,
 * and a thread does the rest after the capture, which the attempt may have invalidated. */
void devmemfs_detach(struct devmemfs_attachment *attachment);

#ifdef __cplusplus
}
#endif

#endif
