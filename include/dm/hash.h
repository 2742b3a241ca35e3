/* XXH3, on the widest vectors that this processor has. */
#pragma once

#ifdef HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif
