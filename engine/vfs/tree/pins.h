/* Pins stay with their names when a rename puts other files under those. */
#pragma once

#include <dm/node.h>

/* `moved` has just replaced `target`, or with `exchanged`, has swapped names with it. Holds no
 * lock. */
void dm_pins_follow_names(struct dm_node *moved, struct dm_node *target, bool exchanged);
