/* Rations the descriptors that the daemon keeps while nobody has anything open, so that they leave
 * room for the files that are; and those, so that one process cannot take all. */
#pragma once

#include <dm/base.h>

enum dm_descriptor_purpose {
	DM_FOR_MEMFDS,     /* one for a space of `ram` without privilege */
	DM_FOR_SOURCES,    /* all those of a file that regions refer to */
	DM_FOR_REGISTERED, /* one for a registered file */
	DM_FOR_PATH_FDS,   /* one for a file with pages, to keep its number on a remote store */
	DM_FOR_MLOCKS,     /* one for a space of `ram` that is kept out of swap */
	DM_DESCRIPTOR_PURPOSES
};

enum dm_descriptor_need {
	DM_FD_OPTIONAL,  /* it only saves time: half of a wish, so that it leaves room for those */
	DM_FD_PREFERRED, /* there is a slower or poorer way: each purpose gets an eighth of the
			    limit */
	DM_FD_REQUIRED,  /* up to three quarters, for all purposes together */
};

/* Each claim that succeeds is returned once. */
bool dm_descriptors_claim(enum dm_descriptor_purpose purpose, enum dm_descriptor_need need);
void dm_descriptors_return(enum dm_descriptor_purpose purpose);

/* Whether all the claims for `purpose` would have been granted as wishes. */
bool dm_descriptors_within_budget(enum dm_descriptor_purpose purpose);

/* The right to keep one file open. All zeros is none. */
struct dm_ticket {
	unsigned cost;     /* the descriptors that the file will come to take */
	unsigned reserved; /* its place in the reserve, from 1 */
};

/* Admits one more open file for the process of `thread`. The last eighth of the limit is kept for
 * commands and for a few opens of each process; past those, gives -EMFILE. */
int dm_descriptors_admit(pid_t thread, unsigned cost, struct dm_ticket *ticket);
void dm_descriptors_dismiss(struct dm_ticket *ticket);
#define DM_AUTO_TICKET DM_CLEANUP(dm_descriptors_dismiss)
