# The GPU kit, which docs/gpu-kit.md describes. By hand:
#
#	make gpu-kit && tests/common/run tests/gpu
#	make check-gpu KIT_FLAGS='--minutes 3 conformance sharing'

GPU_KIT := $(BUILD)/devmemfs-gpu-kit.tar.gz
# pack.py lays these over $(BUILD)'s own. They find the libraries that the kit carries, whatever a
# suite does to LD_LIBRARY_PATH.
KIT_BUILD := $(BUILD)/gpu-kit/build
KIT_PROGRAMS := $(addprefix $(KIT_BUILD)/,devmemfs tests/memory/backends/conformance \
	tests/gpu/exporter tests/gpu/transfers)
KIT_LIBRARY := $(KIT_BUILD)/tests/gpu/$(SONAME)

$(KIT_BUILD)/devmemfs: $(call objects,$(FS_SOURCES))
$(KIT_BUILD)/tests/memory/backends/conformance: \
	$(call objects,$(wildcard tests/memory/backends/*.c))
$(KIT_BUILD)/tests/memory/backends/conformance: KIT_LDLIBS = $$($(PKG_CONFIG) --libs check)
$(KIT_BUILD)/tests/gpu/exporter: $(BUILD)/tests/gpu/tools/exporter.o
$(KIT_BUILD)/tests/gpu/transfers: $(BUILD)/tests/gpu/tools/transfers.o

$(KIT_PROGRAMS): $(BUILD)/libengine.a
	@mkdir -p $(@D)
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(BUILD)/libengine.a $(DM_LDLIBS) \
		$(KIT_LDLIBS) -Wl,--disable-new-dtags \
		-Wl,-rpath,'$$ORIGIN/'$$(realpath -m --relative-to=$(@D) $(KIT_BUILD)/../carried/lib) -o $@

$(KIT_BUILD)/devmemctl: $(CLI_OBJECTS) $(BUILD)/$(SONAME)
	@mkdir -p $(@D)
	$(call link_cli,$@,$$ORIGIN:$$ORIGIN/../carried/lib) -Wl,--disable-new-dtags

$(KIT_LIBRARY): $(LIBRARY_OBJECTS) $(BUILD)/pic/tests/gpu/tools/unmounted.o
	@mkdir -p $(@D)
	$(CC) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) -shared -Wl,-z,defs,-z,nodelete \
		-Wl,--version-script=client/library/libdevmemfs.map $^ -ldl -o $@

gpu-kit: $(KIT_PROGRAMS) $(KIT_BUILD)/devmemctl $(KIT_LIBRARY) client-tools region-tools \
		$(BENCH_TOOLS)
	BUILD='$(BUILD)' VERSION='$(VERSION)' FUSE_VERSION=$$($(PKG_CONFIG) --modversion fuse3) \
		$(PYTHON) -B tests/gpu/pack.py '$(GPU_KIT)'

# Everything that needs a real NVIDIA GPU. It fails if there is none.
check-gpu: gpu-kit
	FRAMEWORK_PYTHON='$(FRAMEWORK_PYTHON)' $(BUILD)/gpu-kit/devmemfs-gpu-kit/run \
		--out $(BUILD)/gpu-report $(KIT_FLAGS)

check: check-kit
soak: soak-kit

run_kit_tests = FRAMEWORK_PYTHON='$(FRAMEWORK_PYTHON)' $(RUN_BATS) tests/gpu

check-kit: gpu-kit
	@$(run_kit_tests)

soak-kit: gpu-kit
	@SOAK=1 $(run_kit_tests) --filter-tags soak

.PHONY: gpu-kit check-gpu check-kit soak-kit
