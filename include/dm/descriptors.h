/* Rations the descriptors that the daemon keeps while nobody has anything open, so that they leave
 * room for the files that are. */
#pragma once

#include <dm/base.h>

enum dm_descriptor_purpose {
	DM_FOR_MEMFDS,     /* one for a space of `ram` without privilege */
	DM_FOR_SOURCES,    /* all those of a file that regions refer to */
	DM_FOR_REGISTERED, /* one for a registered file */
	DM_FOR_PLACES,     /* one for a file with pages, to keep its number on a remote store */
	DM_DESCRIPTOR_PURPOSES
};

enum dm_descriptor_need {
	DM_HANDY,  /* it only saves time: half of a wish, so that it leaves room for those */
	DM_WISHED, /* there is a slower or poorer way: each purpose gets an eighth of the limit */
	DM_NEEDED, /* up to three quarters, for all purposes together */
};

/* Each claim that succeeds is returned once. */
bool dm_descriptors_claim(enum dm_descriptor_purpose purpose, enum dm_descriptor_need need);
void dm_descriptors_return(enum dm_descriptor_purpose purpose);

/* Whether all the claims for `purpose` would have been granted as wishes. */
bool dm_descriptors_abound(enum dm_descriptor_purpose purpose);
