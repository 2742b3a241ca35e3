/* What libdevmemfs and the daemon say to each other. It is private to the two, and laid out alike
 * for 32 and 64 bits. A change to any of it takes a new DM_WIRE_VERSION. A new operation
 * does not, since an older daemon refuses it, and nor does a flag that such a daemon may ignore. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

#define DM_WIRE_VERSION 1

enum dm_wire_operation {
	/* Runs `text`, a command without its path, on the open file or directory. */
	DM_WIRE_COMMAND = 1,
	/* Runs `text`, a command whose path is a name in the open directory. */
	DM_WIRE_COMMAND_AT,
	/* Gives, in `text`, the path by which a command names the open file. */
	DM_WIRE_LOCATE,
	/* Sends the file's memory over a socket, and holds it until the peer is closed. */
	DM_WIRE_ATTACH,
	/* The client has closed such a socket, and wants the hold gone before it goes on. */
	DM_WIRE_DETACHED,
	/* Gives, as `count` of `size` bytes, how far the commands with this `secret` have come. */
	DM_WIRE_PROGRESS,
	/* For an attachment with this `part`, gives the `size` and `stamp` that its wake needs. */
	DM_WIRE_SLEEP,
	/* DM_WIRE_ATTACH, which gives -ESTALE unless the file is as `part` says it was. */
	DM_WIRE_WAKE,
};

enum {
	DM_WIRE_WRITABLE = 1 << 0,
	/* The client is listening on DM_WIRE_ADDRESS, since the daemon could not take `other`. */
	DM_WIRE_CALL_BACK = 1 << 1,
	/* The request has a `part`, and the client takes struct dm_wire_placed. Version 0.1.0
	 * ignores this, and gives all of the memory. */
	DM_WIRE_IN_PART = 1 << 2,
	/* So that a GPU refuses before it loads anything. Version 0.1.0 ignores this too. */
	DM_WIRE_COPY_ON_WRITE = 1 << 3,
};

#define DM_WIRE_RANGES 900

struct dm_wire_stamp {
	uint64_t digest, version;
};

struct dm_wire_part {
	/* For DM_WIRE_WAKE, from the replies to DM_WIRE_SLEEP and DM_WIRE_ATTACH. */
	struct dm_wire_stamp stamp;
	uint64_t size, start;
	uint64_t count; /* 0 for all of the open file */
	struct dm_wire_range {
		uint64_t offset, length;
	} ranges[DM_WIRE_RANGES];
};

/* An abstract socket's name, after its NUL. */
#define DM_WIRE_ADDRESS "devmemfs-attach-%016llx"

/* Descriptors are numbers in the calling process. */
struct dm_wire_request {
	uint32_t version, operation, flags;
	int32_t self;     /* the descriptor that the ioctl is on */
	int32_t other;    /* the file that from= names, or one end of a socket pair */
	uint32_t length;  /* of `text` */
	uint64_t address; /* for DM_WIRE_CALL_BACK */
	/* An attach's comes back in each message, so that nobody else can pose as the daemon. A
	 * command's is its tag. */
	uint64_t secret;
	union {
		char text[15 * 1024];
		struct dm_wire_part part;
	};
};

enum dm_wire_memory {
	DM_WIRE_FILE = 1,
	DM_WIRE_CUDA,
};

/* The ioctl itself succeeds whenever there is one of these. `result` and `text` never move. */
struct dm_wire_reply {
	int32_t result; /* 0, or -errno with a sentence in `text` */
	union {
		char text[4100];
		struct {
			char sentence[1024];
			char note[1024]; /* a command's, whatever its result. Version 0.1.0 leaves
					    it empty */
		};
	};
	uint32_t socket_refused; /* the attach may be tried again with DM_WIRE_CALL_BACK */
	uint32_t memory;
	/* The file's bytes are `size` from `start`, in `count` pieces that lie within `length`. */
	uint64_t start, size, count, length;
	union {
		char uuid[48];
		struct dm_wire_stamp stamp; /* of DM_WIRE_SLEEP */
	};
};

union dm_wire_call {
	struct dm_wire_request request;
	struct dm_wire_reply reply;
};

#define DM_WIRE_IOCTL _IOWR(0xDE, 0x4D, union dm_wire_call)

/* Starts the last line of `ctl`, as read through an open on which a command has failed. */
#define DM_WIRE_FAILED "# failed: "

#define DM_WIRE_PIECES 64

/* One message on a SOCK_SEQPACKET socket, with a descriptor for each piece. All of them have been
 * sent when the ioctl returns. */
struct dm_wire_pieces {
	uint64_t secret;
	uint64_t count;
	uint64_t lengths[DM_WIRE_PIECES];
};

/* The same, for pieces that need not lie side by side. */
struct dm_wire_placed {
	struct dm_wire_pieces pieces;
	uint64_t offsets[DM_WIRE_PIECES];
};

_Static_assert(sizeof(union dm_wire_call) == 15400, "within an ioctl's 14 bits of size");
_Static_assert(sizeof(struct dm_wire_reply) == 4192, "no padding");
