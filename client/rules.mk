# libdevmemfs, devmemctl and the Python package.

LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
COMPLETIONDIR ?= $(PREFIX)/share/bash-completion/completions
PYTHON ?= python3
# Where that Python looks under PREFIX. Empty, as without a Python, leaves the package out.
PYTHONDIR ?= $(shell $(PYTHON) client/python/site_directory.py '$(PREFIX)' 2>/dev/null)

SONAME := libdevmemfs.so.0
LIBRARY_OBJECTS := $(patsubst %.c,$(BUILD)/pic/%.o, \
	$(wildcard client/library/*.c) engine/base/ranges.c engine/base/verbs.c \
	engine/memory/cuda/libcuda.c)

CLI_OBJECTS := $(call objects,$(sort $(wildcard client/devmemctl/*.c)) \
	$(patsubst %,engine/base/%.c,error huge_pages io lock_order radix tasks text ticker verbs) \
	engine/memory/cuda/libcuda.c engine/memory/opencl/libopencl.c)

all: $(BUILD)/libdevmemfs.so $(BUILD)/devmemctl

# Never sanitized, so that any program can load it.
$(BUILD)/pic/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -fPIC -MMD -MP -MT '$$(BUILD)/pic/$*.o' -c $< -o $@

# It stays loaded, since a tensor's deleter may outlive whoever opened it.
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) client/library/libdevmemfs.map
	$(CC) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) \
		-Wl,--version-script=client/library/libdevmemfs.map -Wl,-z,defs,-z,nodelete \
		$(LIBRARY_OBJECTS) -ldl -o $@

$(BUILD)/libdevmemfs.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# Links devmemctl as $(1), to look for the library in $(2) if that is given.
link_cli = $(CC) $(DM_CFLAGS) $(LDFLAGS) $(CLI_OBJECTS) $(BUILD)/$(SONAME) -ldl \
	$$($(PKG_CONFIG) --libs mount) $(if $(2),-Xlinker -rpath -Xlinker '$(2)') -o '$(1)'

$(BUILD)/devmemctl: $(CLI_OBJECTS) $(BUILD)/$(SONAME)
	$(call link_cli,$@,$$ORIGIN)

install: install-library install-cli install-python

# Under /usr the loader finds the library by itself. Elsewhere the two may be moved together.
cli_runpath = $(if $(filter / /usr,$(abspath $(PREFIX)/.)),,$$ORIGIN/$(shell \
	realpath -ms --relative-to='$(BINDIR)' '$(LIBDIR)'))

install-cli: $(BUILD)/devmemctl
	test -d '$(DESTDIR)$(BINDIR)' || install -d '$(DESTDIR)$(BINDIR)'
	$(call link_cli,$(DESTDIR)$(BINDIR)/devmemctl,$(cli_runpath))
	chmod 755 '$(DESTDIR)$(BINDIR)/devmemctl'
	install -D -m 644 client/devmemctl/completion.bash '$(DESTDIR)$(COMPLETIONDIR)/devmemctl'

install-library: $(BUILD)/$(SONAME)
	install -D -m 644 $< '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libdevmemfs.so'
	install -D -m 644 include/devmemfs.h '$(DESTDIR)$(INCLUDEDIR)/devmemfs.h'
	sed -e 's|@LIBDIR@|$(abspath $(LIBDIR))|' -e 's|@INCLUDEDIR@|$(abspath $(INCLUDEDIR))|' \
		-e 's|@VERSION@|$(VERSION)|' client/library/devmemfs.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/devmemfs.pc'
	$(if $(DESTDIR)$(filter-out /usr /usr/local,$(abspath $(PREFIX))),,-ldconfig)

python_package = $(DESTDIR)$(PYTHONDIR)/devmemfs

# The link lets the package find the library under any prefix.
install-python:
	$(if $(PYTHONDIR),install -D -m 644 -t '$(python_package)' \
		$(wildcard client/python/devmemfs/*.py) client/python/devmemfs/py.typed && \
		ln -sf '$(abspath $(LIBDIR))/$(SONAME)' '$(python_package)/$(SONAME)')

uninstall: uninstall-client

uninstall-client:
	$(RM) $(foreach name,$(SONAME) libdevmemfs.so pkgconfig/devmemfs.pc, \
		'$(DESTDIR)$(LIBDIR)/$(name)') '$(DESTDIR)$(INCLUDEDIR)/devmemfs.h'
	$(RM) '$(DESTDIR)$(BINDIR)/devmemctl' '$(DESTDIR)$(COMPLETIONDIR)/devmemctl'
	$(if $(PYTHONDIR),$(RM) -r '$(python_package)')

.PHONY: install-library install-cli install-python uninstall-client
