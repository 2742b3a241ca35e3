/* The linker's two files. */
#include "../../../../engine/memory/banks/banks.h"
#include "../../../../fs/config/linker.h"
#include "rig.h"

static void print_ports(FILE *out, const void *subject)
{
	dm_ports_list(rig()->card->banks, out);
}

/* Each port that is listed leads `alloc` to the bank that is listed. */
static void check_listing(const char *listing)
{
	char port[512], name[64];

	for (const char *line = listing; *line; line = strchr(line, '\n') + 1) {
		struct dm_bank *bank = NULL;
		int result;

		REQUIRE(sscanf(line, "%511s bank=%63s", port, name) == 2);
		result = dm_ports_choose(rig()->card->banks, &(struct dm_placement){ .port = port },
					 &bank, NULL);
		REQUIRE(!result || result == -EOPNOTSUPP);
		REQUIRE_SAME(name, result ? "none" : bank->name);
	}
}

static char *read_ports(const char *data, size_t size)
{
	DM_AUTO_PORTS struct dm_ports *ports = dm_ports_new(rig()->card->banks);
	struct dm_error error = { 0 };
	int result = dm_linker_read(ports, data, size, &error);
	char *listing;

	if (result) {
		REQUIRE(result == -EINVAL || result == -E2BIG);
		REQUIRE(!strncmp(error.text, "line ", strlen("line ")));
		return format("refused: %s", error.text);
	}
	dm_ports_install(DM_TAKE(ports));
	listing = printed(print_ports, NULL);
	check_listing(listing);
	return listing;
}

static bool run_ports(const char *data, size_t size)
{
	return reads_alike_however_saved(read_ports, data, size);
}

static const struct seed configs[] = {
	TEXT("# links\n[connectivity]\nnk=inc:2\nnk=add:1:sum\nsp=inc_0.a:HBM1\nsp=inc_1.a:DDR2\n"
	     "sp=sum.a:MEM ; any\nsp=sum.b:HOST\nstream_connect=inc_0.out:sum.in\n"),
	TEXT("[clock]\nfreqhz=3\n[ Connectivity ]\r\nSP = y.p : virt0\r\nnk = k : 3 : x.y, z\r\n"),
	TEXT("[connectivity]\nnk=k:2\nsp=k_2.a:HBM[0:3].1\nsp=k_2.A:DDR[1]\nsp=j_1.b:HOST[0]\n"
	     "sc=j_1.out:i_1.in:8\n"),
};

TARGET(linker_config, run_ports, configs);

static const struct seed maps[] = {
	TEXT("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<SystemMap>\n<Kernel>\n<Name>k</Name>\n"
	     "<functional_args>\n<arg name=\"n\"/>\n<arg name=\"in\" port=\"p\"/>\n"
	     "</functional_args>\n<connection port=\"p\" target=\"HBM5\"/>\n</Kernel>\n"
	     "</SystemMap>\n"),
	TEXT("\n<!DOCTYPE SystemMap>\n<SystemMap>\n<!-- caf\xe9 -->\n<Kernel>\n"
	     "<connection port='&#113;' target=' host '/>\n<Name><![CDATA[j]]>&#95;0</Name>\n"
	     "</Kernel>\n<Kernel><Name> i </Name></Kernel>\n</SystemMap>"),
};

TARGET(system_map, run_ports, maps);
