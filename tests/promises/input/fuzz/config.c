/* Mount options and INI files, with the banks that they list. Nothing that they name is opened. */
#include "../../../../fs/config/config.h"
#include "../../../../engine/memory/banks/banks.h"
#include "fuzz.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <sys/mman.h>

/* In place of the C library's, which may ask a directory service. */
struct passwd *getpwnam(const char *name)
{
	static struct passwd user = { .pw_uid = 7 };

	return strcmp(name, "user") != 0 ? NULL : &user;
}

struct group *getgrnam(const char *name)
{
	static struct group group = { .gr_gid = 8 };

	return strcmp(name, "group") != 0 ? NULL : &group;
}

static void check_banks(struct dm_banks *banks)
{
	struct dm_bank *last = &banks->items[banks->count - 1];
	struct dm_bank *found;

	REQUIRE(banks->count && banks->count <= DM_MOST_BANKS);
	REQUIRE(banks->default_bank >= banks->items && banks->default_bank <= last);
	REQUIRE(!dm_banks_find(banks, last->name, &found, NULL) && found == last);
	for (const struct dm_bank *bank = banks->items; bank <= last; bank++) {
		struct dm_range range = bank->area.range;

		REQUIRE(range.offset <= DM_SIZE_MAX && range.length <= DM_SIZE_MAX - range.offset);
		REQUIRE((range.offset | range.length) % DM_BANK_ALIGN == 0);
		REQUIRE(bank->channels + bank->channel_count <= last + 1);
		if (bank != last && !dm_bank_is_across(bank) && !dm_bank_is_across(last))
			REQUIRE(!dm_overlap(range, last->area.range).length);
	}
}

static void print_banks(FILE *out, const struct dm_device_config *config)
{
	struct dm_banks banks = { 0 };
	struct dm_memory_config memory = { .name = config->name,
					   .page_size = config->store ? config->page_size : 0 };
	struct dm_error error = { 0 };
	int result = dm_banks_lay_out(&banks, &memory, config->banks, &error);

	REQUIRE(!result == !error.text[0]);
	if (!result)
		check_banks(&banks);
	fprintf(out, "%zu banks %s\n", banks.count, error.text);
	free(banks.items);
}

static void print_config(FILE *out, const void *subject)
{
	const struct dm_config *config = subject;

	REQUIRE(config->count && config->count <= DM_MOST_DEVICES);
	for (const struct dm_plan *plan = config->plans; plan < config->plans + config->count;
	     plan++) {
		const struct dm_device_config *device = &plan->device;
		uint64_t page = device->page_size;

		REQUIRE(*device->name && !strpbrk(device->name, "/. ") && device->type);
		REQUIRE(page >= 64 * DM_KIB && page <= DM_GIB && !(page & (page - 1)));
		REQUIRE(!device->store || *device->store == '/');
		REQUIRE(device->root.mode <= ALLPERMS && device->pin_limit.percent <= 100);
		fprintf(out, "%s %s %s %" PRIu64 " %" PRIu64 " %" PRIu64 " %d %d %u %o\n",
			device->name, device->type, device->store ?: "-", device->memory.size.bytes,
			page, device->commit_interval, device->access, device->readonly,
			device->root.uid, device->root.mode);
		for (size_t i = 0; i < plan->pins.count; i++)
			fprintf(out, "pin <%s>\n", plan->pins.items[i]);
		print_banks(out, device);
	}
}

static char *read_config(const char *source, const char *options)
{
	DM_CLEANUP(dm_config_free) struct dm_config config = { 0 };
	DM_AUTO_FREE char *list = strdup(options);
	struct dm_error error = { 0 };
	int result = dm_config_read(&config, source, &(struct dm_strings){ &list, 1 }, &error);

	if (!result)
		return printed(print_config, &config);
	REQUIRE((result == -EINVAL || result == -E2BIG) && error.text[0]);
	return format("refused: %s", error.text);
}

static void print_escaped(FILE *out, const void *subject)
{
	fputs("pin=a", out);
	for (const char *at = subject; *at; at++)
		fprintf(out, strchr(",'\"\\", *at) ? "\\%c" : "%c", *at);
	fputs("z,size=1M", out);
}

/* Any text comes through as a value. */
static void require_pin(const char *outcome, const char *text)
{
	DM_AUTO_FREE char *expected = format("pin <a%sz>\n", text);

	REQUIRE(!is_refusal(outcome) && strstr(outcome, expected));
}

static bool run_options(const char *data, size_t size)
{
	DM_AUTO_FREE char *outcome = read_config("ram0", data);
	DM_AUTO_FREE char *typed = format(" nofail,,%s", data);
	DM_AUTO_FREE char *other = read_config(" ram0 ", typed);
	DM_AUTO_FREE char *escaped = printed(print_escaped, data);
	DM_AUTO_FREE char *as_value = read_config("ram0", escaped);

	REQUIRE_SAME(outcome, other);
	require_pin(as_value, data);
	free(read_config("ram0,cuda1", data));
	return !is_refusal(outcome);
}

static const struct seed options[] = {
	TEXT("size=1.5G,store='/a,b',readonly,pin=buffers/x\\,y,page_size=64K,pin_limit=50%"),
	TEXT("RAM0.Type=dma,path=node,address=0x1000,index=2,access=copy,commit_interval=5s"),
	TEXT("uid=user,gid=group,mode=0750,trust_readers=no,unmap_align=1G"),
	TEXT("ro,defaults,x-systemd.automount,context=\"a:b,c\",allow_other"),
	TEXT("profile=pva,bank=l2:size=2M,default_bank=dram"),
	TEXT("profile=cxl-ssd,store=s"),
	TEXT("bank=a:count=4:size=64K:address=0x10000,bank=b across = a,bank=c:size=4K:address=0"),
};

TARGET(options, run_options, options);

static char *read_ini(const char *data, size_t size)
{
	static int fd;
	char path[32];

	fd = fd ?: memfd_create("ini", MFD_CLOEXEC);
	REQUIRE(!ftruncate(fd, 0) && pwrite(fd, data, size, 0) == (ssize_t)size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return read_config(path, "");
}

static bool run_ini(const char *data, size_t size)
{
	DM_AUTO_FREE char *value = strndup(data, strcspn(data, "\"\r\n"));
	DM_AUTO_FREE char *file = format("[ram0]\npin = \"a%sz\" ; it's \"so\"\n", value);
	DM_AUTO_FREE char *outcome = read_ini(file, strlen(file));

	require_pin(outcome, value);
	return reads_alike_however_saved(read_ini, data, size);
}

static const struct seed inis[] = {
	TEXT("pin_limit = 75%\n\n[models] # the first\ntype = ram\n\tsize: 8G\nstore = \"a #b\"\n"
	     "readonly\npin = buffers/it's ; don't\n"),
	TEXT("; a card\n[card]\ntype = ram\nbank = sram count=2 size=64K address=0x10000\n"
	     "bank = main size = 1M, address=0x100000\nbank = any across=sram\n"
	     "default_bank = main\n"),
	TEXT("\xef\xbb\xbf[ram1]\r\nuid = user\r\n[ npu ]\r\nprofile = pva\r\n"),
	TEXT("\xff\xfe[\0r\0a\0m\0002\0]\0\n\0"),
};

TARGET(ini, run_ini, inis);
