VERSION := 0.1.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
BUILD ?= build
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g

PACKAGES := fuse3 libxxhash expat mount

# Prints the flag $(3) if a program that includes $(1) and runs $(2) links.
probe = $(shell echo 'int main(void) { $(2); return 0; }' | \
	$(CC) -x c -DFUSE_USE_VERSION=35 -D_FILE_OFFSET_BITS=64 -include $(1) \
	-Werror=implicit-function-declaration - $(CPPFLAGS) $(LDFLAGS) \
	$$($(PKG_CONFIG) --cflags --libs $(PACKAGES)) -o /dev/null 2>/dev/null && echo $(3))

FEATURES := \
	$(call probe,fuse_lowlevel.h,fuse_session_custom_io(0, 0, 0),-DHAVE_FUSE_CUSTOM_IO) \
	$(call probe,fuse_lowlevel.h,fuse_session_set_sync_init(0, 0),-DHAVE_FUSE_SYNC_INIT) \
	$(call probe,xxh_x86dispatch.h,XXH3_64bits_dispatch(0, 0),-DHAVE_XXH_DISPATCH)

# SANITIZE=address,undefined or SANITIZE=thread, with a BUILD directory of its own.
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)

# DEBUG=1, also with a BUILD of its own, checks the lock order. So does any sanitized build.
CHECKS := $(if $(DEBUG)$(SANITIZE),-DDM_DEBUG)

DM_CPPFLAGS := -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DFUSE_USE_VERSION=35 \
	-DDM_VERSION='"$(VERSION)"' $(FEATURES) -Iinclude \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(PACKAGES))) $(CPPFLAGS)
DM_CFLAGS := -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wno-unused-parameter $(SANITIZER) $(CFLAGS)
DM_LDLIBS := $(shell $(PKG_CONFIG) --libs $(PACKAGES)) $(LDLIBS)

ENGINE_SOURCES := $(sort $(shell find engine -name '*.c'))
FS_SOURCES := $(sort $(shell find fs -name '*.c'))
objects = $(patsubst %.c,$(BUILD)/%.o,$(1))

all: $(BUILD)/devmemfs

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(CHECKS) $(DM_CFLAGS) -MMD -MP -MT '$$(BUILD)/$*.o' -c $< -o $@

$(BUILD)/fs/config/profiles.o: $(wildcard mount-helpers/profiles/*.ini)

$(BUILD)/libengine.a: $(call objects,$(ENGINE_SOURCES))
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/devmemfs: $(call objects,$(FS_SOURCES)) $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) -o $@

install: install-daemon

install-daemon: $(BUILD)/devmemfs
	install -D -m 755 $< $(DESTDIR)$(BINDIR)/devmemfs

uninstall: uninstall-daemon

uninstall-daemon:
	$(RM) $(DESTDIR)$(BINDIR)/devmemfs

clean:
	$(RM) -r $(BUILD)

# Each part adds its own prerequisites to `all`, `install`, `uninstall`, `check` and `bench`.
include $(wildcard */rules.mk tests/*/rules.mk tests/*/*/rules.mk)
-include $(shell find $(BUILD) -name released -prune -o -name '*.d' -print 2>/dev/null)

.PHONY: all install install-daemon uninstall uninstall-daemon clean check bench
.DELETE_ON_ERROR:
