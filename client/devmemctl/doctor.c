/* `doctor`: its report, and what it says of mounted devices. */
#include "doctor.h"

#include "cli.h"
#include "json.h"
#include "survey.h"
#include "terminal.h"

#include <dm/huge_pages.h>
#include <dm/io.h>

#include <inttypes.h>
#include <sys/sysinfo.h>

#define CHECK_WIDTH 12
#define MARGIN (2 + 5 + CHECK_WIDTH)

static const struct {
	const char *name;
	enum style style;
} verdicts[] = {
	[GOOD] = { "ok", GREEN },
	[NOTE] = { "note", FAINT },
	[WARNING] = { "warn", YELLOW },
	[BROKEN] = { "fail", RED },
};

static char *section;
static enum verdict worst;

void begin_section(const char *title)
{
	if (!options.json)
		printf("%s%s%s%s\n", section ? "\n" : "", STYLE(BOLD), shown(title), STYLE(PLAIN));
	free(section);
	section = must(strdup(title));
}

void print_finding(enum verdict verdict, const char *check, const char *advice, char *sentence)
{
	DM_AUTO_FREE char *text = sentence;

	worst = verdict > worst ? verdict : worst;
	if (options.json) {
		json_open(NULL, '{');
		json_string("subject", section);
		json_string("check", check);
		json_string("verdict", verdicts[verdict].name);
		json_string("finding", text);
		json_string("advice", advice);
		json_close('}');
		return;
	}
	printf("  %s%-5s%s%-*s", STYLE(verdicts[verdict].style), verdicts[verdict].name,
	       STYLE(PLAIN), CHECK_WIDTH, check);
	print_wrapped(stdout, shown(text), MARGIN);
	if (advice) {
		printf("%*s%s%s%s ", MARGIN - 2, "", STYLE(CYAN), glyph("→", ">"), STYLE(PLAIN));
		print_wrapped(stdout, shown(advice), MARGIN);
	}
}

static bool has_addresses(const struct device *device)
{
	for (size_t i = 0; i < device->banks.count; i++)
		if (strstr(device->banks.items[i], " address="))
			return true;
	return false;
}

static void check_access(const struct device *device, const struct machine *machine)
{
	const char *access = value_of(&device->info, "access");
	const char *type = value_of(&device->info, "type");
	bool has_store = device_info(device, "store");
	struct machine daemons = *machine;

	/* The daemon's privilege counts, not ours, and only with it can it make a tmpfs. */
	daemons.privileged = strcmp(value_of(&device->info, "host_file"), "memfd") != 0;
	if (!strcmp(access, "direct") && has_addresses(device))
		finding(GOOD, "access", NULL, "direct, but copy in a bank with addresses");
	else if (!strcmp(access, "direct"))
		finding(GOOD, "access",
			has_store ? "pin a file whole before opening it; any other gets copy"
				  : NULL,
			"direct: a mapping is the memory itself");
	else if (!strcmp(access, "copy") && strcmp(type, "ram") != 0)
		finding(GOOD, "access",
			!strcmp(type, "cuda") ? "attach files to use them in place, with no copy"
					      : NULL,
			"copy: the best for memory that the kernel cannot map as a file");
	else
		finding(WARNING, "access",
			access_advice(&daemons) ?: "mount without the access option", "%s: %s",
			access,
			!strcmp(access, "copy") ? "a mapping is a host copy of the memory"
						: "all access goes through the page cache");
}

static void check_huge_pages(const struct device *device)
{
	uint64_t size = dm_huge_page_size();
	DM_AUTO_FREE char *advice = formatted("use a page_size of %" PRIu64
					      "M or more, on a kernel with transparent huge pages",
					      size / DM_MIB);

	if (!strcmp(value_of(&device->info, "host_file"), "tmpfs") && size <= DM_LARGEST_HUGE_PAGE)
		finding(WARNING, "huge pages", advice, "not in use, so mappings are slower");
}

static void check_memory(const struct device *device)
{
	const char *model = value_of(&device->info, "model");
	uint64_t capacity = device_stat(device, "capacity");
	uint64_t used = device_stat(device, "used");
	bool has_store = device_info(device, "store");
	bool full = !has_store && used > capacity / 10 * 9;

	if (device_info(device, "failure")) {
		finding(BROKEN, "memory", "unmount it and mount it again", "%s has failed: %s",
			model, device_info(device, "failure"));
		return;
	}
	finding(full ? WARNING : GOOD, "memory",
		full ? "remove files, or write a larger value to the size file" : NULL,
		"%s, %s of %s in use", model, DM_HUMAN(used), DM_HUMAN(capacity));
	if (device_is(device, "emulated"))
		finding(NOTE, "emulated", "give it a type and a path to use the hardware",
			"host RAM stands in for the device");
	check_huge_pages(device);
	if (!has_store)
		finding(NOTE, "store", NULL, "none: the contents last until unmount");
}

static void check_swap(const struct device *device)
{
	uint64_t pinned = device_stat(device, "pinned");
	uint64_t locked = device_stat(device, "locked");
	struct sysinfo system;

	if (strcmp(value_of(&device->info, "type"), "ram") != 0 || sysinfo(&system) ||
	    !system.totalswap)
		return;
	if (locked >= pinned)
		finding(GOOD, "swap", NULL, "only data that is not pinned can be swapped out");
	else
		finding(WARNING, "swap",
			"raise the daemon's ulimit -Hl, or mount as root; or give its cgroup "
			"memory.swap.max=0",
			"%s of the %s that is pinned is not locked, and can be swapped out",
			DM_HUMAN(pinned - locked), DM_HUMAN(pinned));
}

static void check_cgroup(const struct device *device)
{
	uint64_t capacity = device_stat(device, "capacity");
	uint64_t room;

	if (dm_parse_size(value_of(&device->info, "cgroup_room"), &room, NULL))
		return;
	finding(capacity > room ? WARNING : GOOD, "cgroup",
		capacity > room ? "write a smaller value to the size file, or raise the limit: "
				  "filling the device may get the daemon killed"
				: NULL,
		"the size is %s, and the daemon's memory limit has room for %s", DM_HUMAN(capacity),
		DM_HUMAN(room));
}

/* Passthrough runs a write in its caller, and so does a fault. */
static void check_charging(const struct device *device)
{
	if (!strcmp(value_of(&device->info, "access"), "direct") && !device_info(device, "store"))
		finding(NOTE, "cgroup", "to have the daemon pay, alloc or fallocate the file first",
			"memory that a write takes is charged to the writer's cgroup");
}

static void check_sharing(const struct device *device)
{
	if (device_is(device, "exclusive"))
		finding(WARNING, "sharing", "run MPS, or nvidia-smi -c DEFAULT; then mount again",
			"the GPU is in exclusive-process mode and the daemon has it: other "
			"programs "
			"get CUDA error 46, and nothing can be attached");
}

/* What the daemon can neither prevent nor find out. */
static void check_node(const struct device *device)
{
	if (!strcmp(value_of(&device->info, "node"), "slash")) {
		finding(WARNING, "node", "make no VRT buffers in these banks while it is mounted",
			"vrtd hands out the same addresses, and neither knows of the other");
		finding(NOTE, "queue", "unmount it, or end it with SIGTERM",
			"a daemon that is killed leaves its queue pair, one of 256, until the "
			"driver "
			"is reloaded");
	} else if (device_info(device, "node")) {
		finding(NOTE, "node", NULL,
			"the range is locked against other mounts, but not known to other "
			"programs");
	}
}

/* The store itself is checked with the device that has it. */
static void check_tier(const struct device *device, const char *store)
{
	DM_AUTO_FREE char *path =
		formatted("%s/../%s", device->path, device_info(device, "backing"));
	struct device tier = { 0 };
	uint64_t capacity = device_read(&tier, path) ? UINT64_MAX : device_stat(&tier, "capacity");

	if (capacity > device_stat(device, "capacity"))
		finding(GOOD, "backing", NULL, "%s, which caches %s",
			device_info(device, "backing"), store);
	else
		finding(WARNING, "backing", "write a larger value to its size file",
			"%s (%s) is no larger than this device, so what is evicted here has left "
			"it too",
			device_info(device, "backing"), DM_HUMAN(capacity));
	device_free(&tier);
}

static void check_history(const struct device *device)
{
	const struct strings *errors = &device->errors;
	const char *version = value_of(&device->info, "version");
	uint64_t damage = device_stat(device, "checksum_errors");

	if (strcmp(version, DM_VERSION) != 0)
		finding(WARNING, "version", "mount it again to run the installed one",
			"the daemon is %s, and devmemctl " DM_VERSION, version);
	if (damage)
		finding(BROKEN, "checksums", "devmemctl verify names the files; restore them",
			"%" PRIu64 " failed: the store has damaged data", damage);
	if (errors->count)
		finding(NOTE, "errors", NULL, "the newest is %s", errors->items[errors->count - 1]);
}

static void check_subject(const struct subject *subject, const struct machine *machine)
{
	const struct device *device = &subject->device;
	DM_AUTO_FREE char *store = subject->result ? NULL : device_store(device);

	begin_section(subject->path);
	if (subject->result == -ENOTTY) {
		check_store(subject->path, false);
	} else if (subject->result) {
		finding(subject->result == -ENODEV ? NOTE : BROKEN, "mount", NULL, "%s",
			explain_errno(subject->result));
	} else {
		check_access(device, machine);
		check_memory(device);
		check_swap(device);
		check_cgroup(device);
		check_charging(device);
		check_sharing(device);
		check_node(device);
		if (device_info(device, "backing"))
			check_tier(device, store);
		else if (store)
			check_store(store, device_is(device, "readonly"));
		check_history(device);
	}
}

/* The file lists the levels, with the one in force between brackets. */
static void check_lockdown(void)
{
	DM_AUTO_FREE char *levels = dm_read_text(AT_FDCWD, "/sys/kernel/security/lockdown");

	if (levels && !strstr(levels, "[none]"))
		finding(NOTE, "lockdown", "reach such a card through its DMA or UIO driver",
			"the kernel is in lockdown, so a PCI BAR cannot be mapped through sysfs");
}

int run_doctor(const struct words *words)
{
	AUTO_SURVEY struct survey survey = { 0 };
	struct machine machine;

	if (options.json) {
		json_open(NULL, '{');
		json_open("checks", '[');
	}
	check_machine(&machine);
	check_lockdown();
	survey_take_devices(&survey, &words->list);
	if (!survey.count && !machine.can_mount)
		finding(BROKEN, "mounts", NULL, "none, and you cannot make one");
	else if (!survey.count)
		finding(NOTE, "mounts", "devmemfs DIRECTORY mounts host RAM and every GPU", "none");
	for (size_t i = 0; i < survey.count; i++)
		check_subject(&survey.subjects[i], &machine);
	if (options.json) {
		json_close(']');
		json_bool("ok", worst != BROKEN);
		json_close('}');
	}
	return worst == BROKEN ? EXIT_FAILURE : 0;
}
