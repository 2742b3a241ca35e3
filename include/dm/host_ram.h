/* Fitting the devices whose memory is host RAM into the daemon's memory cgroup. The kernel cannot
 * reclaim that memory without swap, so past the cgroup's limit it kills the daemon. */
#pragma once

#include <dm/cgroup.h>
#include <dm/text.h>

struct dm_device;
struct dm_engine;

/* Once every device is open: lowers the default sizes to fit, and checks them all. */
void dm_host_ram_fit(struct dm_engine *engine);

/* The largest size that fits beside the mount's other devices, or DM_NO_LIMIT. */
uint64_t dm_host_ram_room(const struct dm_device *device);

/* dm_device_set_size() for a user. It fits the limits on overdraft to the new size, and records a
 * warning if that is larger than the room. */
int dm_host_ram_resize(struct dm_device *device, struct dm_amount size, struct dm_error *error);
