/* Walking a tree as the daemon does: through links, each file once, and never out of the tree. */
#pragma once

#include "text.h"

#include <sys/stat.h>

struct walk {
	/* `through_link` says that `path` is what a link in the tree leads to. */
	void (*visit)(struct walk *walk, const char *path, const struct stat *status,
		      bool through_link);
	void *context;
	bool links_only; /* other files need no visit, which saves a stat of each */
	size_t *budget;  /* of names to look at; NULL for no limit */
};

/* Gives -E2BIG when the budget runs out, and -EINTR after a signal. */
int walk_tree(struct walk *walk, const char *directory);

/* Adds a directory's names, sorted as a person would. */
int list_names(const char *directory, size_t *budget, struct strings *names);
