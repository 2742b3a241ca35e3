# libdevmemfs and the Python package.

LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
PYTHON ?= python3
# Where that Python looks under PREFIX. Empty, as without a Python, leaves the package out.
PYTHONDIR ?= $(shell $(PYTHON) client/python/site_directory.py '$(PREFIX)' 2>/dev/null)

SONAME := libdevmemfs.so.0
LIBRARY_OBJECTS := $(patsubst %.c,$(BUILD)/pic/%.o, \
	$(wildcard client/library/*.c) engine/backends/cuda/libcuda.c)

all: $(BUILD)/libdevmemfs.so

# Never sanitized, so that any program can load it.
$(BUILD)/pic/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -fPIC -MMD -MP -c $< -o $@

# It stays loaded, since a tensor's deleter may outlive whoever opened it.
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) client/library/libdevmemfs.map
	$(CC) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) \
		-Wl,--version-script=client/library/libdevmemfs.map -Wl,-z,defs,-z,nodelete \
		$(LIBRARY_OBJECTS) -ldl -o $@

$(BUILD)/libdevmemfs.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

install: install-library install-python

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
	$(if $(PYTHONDIR),$(RM) -r '$(python_package)')

.PHONY: install-library install-python uninstall-client
