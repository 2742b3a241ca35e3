/* The library's requests. There is no mount, so a caller can never prove that its own is writable:
 * no request may make or remove a file, or change one that is not open for writing. */
#include "../../../../fs/library/library.h"
#include "rig.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CONTENTS "precious"

/* What the ioctl is on. */
enum place {
	TOP,
	DEVICE,
	BUFFERS,
	REGIONS,
	READ_FILE,
	WRITTEN_FILE,
	MIRROR,
	ARRAY,
	PLACES
};

/* The input is a request up to where its text ends, but `address` chooses the place. */
#define HEAD offsetof(struct dm_wire_request, text)

/* The one address that the daemon is ever asked to call back. */
static int listen_for_call(uint64_t *name)
{
	static int fd;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length;

	*name = UINT64_C(0xf022) << 48 | (uint64_t)getpid();
	if (fd)
		return fd;
	length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, DM_WIRE_ADDRESS,
			  (unsigned long long)*name);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	REQUIRE(!bind(fd, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length));
	REQUIRE(!listen(fd, 1));
	return fd;
}

/* Takes what an attach has sent, and ends its hold. Returns whether the secret came with it. */
static bool hang_up(int listener, uint64_t secret)
{
	const int *pair = rig()->sockets;
	int called = accept(listener, NULL, NULL);
	struct dm_wire_pieces pieces;
	bool has_secret = false;

	while (recv(called < 0 ? pair[1] : called, &pieces, sizeof(pieces), MSG_DONTWAIT) > 0)
		has_secret = pieces.secret == secret;
	dm_cleanup_close(&called);
	REQUIRE(send(pair[1], "", 1, 0) == 1);
	while (dm_holds_bytes(rig()->ram))
		dm_holds_reap(rig()->ram);
	REQUIRE(recv(pair[0], &pieces, 1, 0) == 1);
	return has_secret;
}

static struct dm_node *node_at(enum place place)
{
	if (place == BUFFERS || place == REGIONS)
		return dm_node_get(place == BUFFERS ? rig()->ram->buffers.root
						    : rig()->ram->regions.root);
	if (place == MIRROR || place == ARRAY)
		return rig_find(place == MIRROR ? "regions/mirror" : "regions/flat");
	return place == TOP || place == DEVICE ? NULL : rig_find("buffers/a");
}

static int send_request(enum place place, struct dm_wire_request *request)
{
	DM_AUTO_NODE struct dm_node *node = node_at(place);
	DM_AUTO_FREE struct dm_wire_reply *reply = calloc(1, sizeof(*reply));
	struct dm_call call = { .context = rig_context(), .request = request, .reply = reply };
	int listener = listen_for_call(&request->address);
	bool attaches = request->operation == DM_WIRE_ATTACH || request->operation == DM_WIRE_WAKE;
	int result;

	call.context.node = node;
	call.context.device = place == TOP ? NULL : call.context.device;
	call.context.names_target = true;
	if (node && node->file)
		REQUIRE(!dm_file_open(node->file, place == WRITTEN_FILE ? O_RDWR : O_RDONLY,
				      &call.context.caller, &(struct dm_ticket){ 0 }, &call.handle,
				      NULL));
	dm_call_answer(&call);
	result = reply->result;
	REQUIRE(memchr(reply->text, '\0', sizeof(reply->text)));
	REQUIRE(!result || (result < 0 && strerrorname_np(-result) && reply->text[0]));
	REQUIRE((result == -EPROTO) == (request->version != DM_WIRE_VERSION));
	if (!result && attaches) {
		REQUIRE(reply->start + reply->size <= reply->length);
		REQUIRE(place == WRITTEN_FILE || !(request->flags & DM_WIRE_WRITABLE));
	}
	REQUIRE(hang_up(listener, request->secret) == (!result && attaches));
	if (call.handle)
		dm_file_close(call.handle);
	return result;
}

static bool run_ioctl(const char *data, size_t size)
{
	DM_AUTO_FREE struct dm_wire_request *request = calloc(1, sizeof(*request));
	DM_AUTO_FREE char *before = NULL;
	DM_AUTO_FREE char *after = NULL;
	struct dm_range range = { 0, sizeof(CONTENTS) };
	char contents[sizeof(CONTENTS)];
	struct dm_node *node;
	enum place place;
	int result;

	memcpy(request, data, dm_min(size, sizeof(*request)));
	place = request->address % PLACES;
	/* The input gives how far the length is from the truth. */
	request->length += size > HEAD ? size - HEAD : 0;
	rig_furnish();
	node = rig_find("buffers/a");
	REQUIRE(!dm_file_write(node->file, range, CONTENTS, NULL));
	before = rig_state();
	result = send_request(place, request);
	after = rig_state();
	REQUIRE_SAME(before, after);
	REQUIRE(!dm_file_read(node->file, range, contents, &(size_t){ 0 }, NULL));
	REQUIRE(place == WRITTEN_FILE || !memcmp(contents, CONTENTS, sizeof(CONTENTS)));
	dm_node_put(node);
	rig_clear();
	return !result;
}

#define REQUEST(place, kind, bits, words)                                                          \
	{                                                                                          \
		&(const struct dm_wire_request){ .version = DM_WIRE_VERSION,                       \
						 .operation = (kind),                              \
						 .flags = (bits),                                  \
						 .self = CALLERS_MEMORY,                           \
						 .other = CALLERS_SOCKET,                          \
						 .address = (place),                               \
						 .secret = 42,                                     \
						 .text = { words } },                              \
			HEAD + sizeof(words) - 1                                                   \
	}

#define PART_REQUEST(place, kind)                                                                  \
	{                                                                                          \
		&(const struct dm_wire_request){ .version = DM_WIRE_VERSION,                       \
						 .operation = (kind),                              \
						 .flags = DM_WIRE_IN_PART,                         \
						 .other = CALLERS_SOCKET,                          \
						 .address = (place),                               \
						 .part = { .count = 2,                             \
							   .ranges = { { 4, 2 }, { 0, 1 } } } },   \
			offsetof(struct dm_wire_request, part.ranges[2])                           \
	}

static const struct seed requests[] = {
	REQUEST(READ_FILE, DM_WIRE_COMMAND, 0, "pin offset=0 length=4K async"),
	REQUEST(WRITTEN_FILE, DM_WIRE_COMMAND, 0, "unmap discard"),
	REQUEST(MIRROR, DM_WIRE_COMMAND, 0, "evict"),
	REQUEST(TOP, DM_WIRE_COMMAND, 0, "commit"),
	REQUEST(BUFFERS, DM_WIRE_COMMAND_AT, 0, "prefetch a # alloc b size=1"),
	REQUEST(REGIONS, DM_WIRE_COMMAND_AT, 0, "invalidate view # unmap view from=../buffers/a"),
	REQUEST(ARRAY, DM_WIRE_LOCATE, 0, ""),
	REQUEST(WRITTEN_FILE, DM_WIRE_ATTACH, DM_WIRE_WRITABLE, ""),
	REQUEST(MIRROR, DM_WIRE_ATTACH, DM_WIRE_CALL_BACK, ""),
	PART_REQUEST(READ_FILE, DM_WIRE_ATTACH),
	PART_REQUEST(MIRROR, DM_WIRE_SLEEP),
	REQUEST(READ_FILE, DM_WIRE_DETACHED, 0, ""),
};

TARGET(ioctl, run_ioctl, requests);
