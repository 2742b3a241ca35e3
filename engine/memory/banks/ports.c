#include "banks.h"

#include <dm/ports.h>
#include <dm/table.h>

#include <ctype.h>
#include <stdarg.h>

#define LONGEST_NAME 255
#define MOST_ENTRIES 65536
#define DIGITS "0123456789"

/* A kernel or an instance; or a port or an argument, named INSTANCE.NAME. */
struct entry {
	UT_hash_handle hh;
	UT_hash_handle folded_hh; /* a port of a configuration: by its name in lower case */
	bool has_twin;            /* such a port: another differs only in case, and in its bank */
	bool has_connections;     /* an instance */
	bool complete;            /* an instance */
	bool connected;           /* a port: otherwise it reaches MEM */
	struct dm_bank *bank;     /* a port: NULL if nothing can be allocated there */
	struct entry *arguments;  /* a port: the first of its list */
	struct entry *last;
	struct entry *port; /* an argument: NULL if it is not a buffer */
	struct entry *next;
	char name[]; /* a port's is followed by room for its folded name */
};

struct dm_ports {
	struct dm_banks *banks;
	enum dm_ports_source source;
	struct entry *kernels, *instances, *ports, *folded_ports, *arguments;
	size_t count;
	size_t notes;
	char first_note[512];
};

#define DOTTED(instance, name) DM_TEXT("%s.%s", instance, name)

/* The names of instances are always exact. */
static struct dm_text folded(const char *name)
{
	struct dm_text whole = dm_text("%s", name);

	for (char *at = whole.text + strcspn(whole.text, "."); *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return whole;
}

static struct entry *find_folded(const struct dm_ports *ports, const char *name)
{
	struct dm_text key = folded(name);
	struct entry *entry;

	HASH_FIND(folded_hh, ports->folded_ports, key.text, strlen(key.text), entry);
	return entry;
}

static struct entry *find_part(struct entry *table, const char *name, size_t length)
{
	struct entry *entry;

	HASH_FIND(hh, table, name, length, entry);
	return entry;
}

static struct entry *find(struct entry *table, const char *name)
{
	return find_part(table, name, strlen(name));
}

static int add(struct dm_ports *ports, struct entry **table, const char *name, struct entry **added,
	       struct dm_error *error)
{
	size_t length = strlen(name);
	struct entry *entry;

	if (ports->count == MOST_ENTRIES)
		return dm_fail(error, E2BIG,
			       "there may be %d instances, ports and arguments in all",
			       MOST_ENTRIES);
	entry = calloc(1, sizeof(*entry) + (length + 1) * (table == &ports->ports ? 2 : 1));
	if (!entry)
		return -ENOMEM;
	memcpy(entry->name, name, length + 1);
	HASH_ADD_KEYPTR(hh, *table, entry->name, length, entry);
	if (!DM_HASH_ADDED(entry)) {
		free(entry);
		return -ENOMEM;
	}
	ports->count++;
	*added = entry;
	return 0;
}

static void free_table(struct entry *table)
{
	struct entry *entry = table;

	HASH_CLEAR(hh, table);
	for (struct entry *next; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
}

struct dm_ports *dm_ports_new(struct dm_banks *banks)
{
	struct dm_ports *ports = calloc(1, sizeof(*ports));

	if (ports)
		ports->banks = banks;
	return ports;
}

void dm_ports_free(struct dm_ports **ports)
{
	if (!*ports)
		return;
	HASH_CLEAR(folded_hh, (*ports)->folded_ports);
	free_table((*ports)->kernels);
	free_table((*ports)->instances);
	free_table((*ports)->ports);
	free_table((*ports)->arguments);
	free(DM_TAKE(*ports));
}

enum dm_linker dm_ports_linker(const struct dm_ports *ports)
{
	return ports->banks->linker;
}

void dm_ports_set_source(struct dm_ports *ports, enum dm_ports_source source)
{
	ports->source = source;
}

static int check_name(const char *what, const char *name, struct dm_error *error)
{
	size_t length = 0;

	while (isalnum((unsigned char)name[length]) || name[length] == '_' || name[length] == '-')
		length++;
	if (length && length <= LONGEST_NAME && !name[length])
		return 0;
	return dm_fail(error, EINVAL,
		       "'%.64s' is not the name of %s: up to %d letters, digits, - and _", name,
		       what, LONGEST_NAME);
}

int dm_ports_add_instance(struct dm_ports *ports, const char *name, bool complete,
			  struct dm_error *error)
{
	struct entry *instance = NULL;
	int result = check_name("an instance", name, error);

	if (!result && find(ports->instances, name))
		return dm_fail(error, EINVAL, "there is already an instance named %s", name);
	result = result ?: add(ports, &ports->instances, name, &instance, error);
	if (instance)
		instance->complete = complete;
	return result;
}

bool dm_ports_has_instance(const struct dm_ports *ports, const char *name)
{
	return find(ports->instances, name);
}

int dm_ports_add_kernel(struct dm_ports *ports, const char *name, struct dm_error *error)
{
	struct entry *kernel = find(ports->kernels, name);

	return kernel ? 0 : add(ports, &ports->kernels, name, &kernel, error);
}

int dm_ports_imply_instance(struct dm_ports *ports, const char *name, struct dm_error *error)
{
	const char *number = strrchr(name, '_');

	if (!number || strcmp(number, "_1") != 0 || find(ports->instances, name) ||
	    find_part(ports->kernels, name, (size_t)(number - name)))
		return 0;
	return dm_ports_add_instance(ports, name, false, error);
}

/* What the V80's linker calls MEM: the bank that lies across the channels. */
static struct dm_bank *any_channel(const struct dm_banks *banks)
{
	return dm_banks_across(banks, NULL) ?: banks->default_bank;
}

/* Whether `target` is `kind`, with or without a number. */
static bool is_kind(const char *target, const char *kind)
{
	size_t length = strlen(kind);
	int end = 0;

	if (strncasecmp(target, kind, length) != 0)
		return false;
	target += length + strspn(target + length, " \t");
	sscanf(target, "[%*[" DIGITS "]]%n", &end);
	return !target[(size_t)end ?: strspn(target, DIGITS)];
}

/* Leaves `*bank` NULL for a target where nothing can be allocated. */
static int find_target(struct dm_ports *ports, const char *target, struct dm_bank **bank,
		       struct dm_error *error)
{
	struct dm_banks *banks = ports->banks;
	int result;

	/* The device may have banks of its own that are called HOST or MEM. */
	if (dm_banks_find(banks, target, bank, NULL) || dm_bank_is_across(*bank))
		*bank = dm_banks_named(banks, target);
	if (*bank || is_kind(target, "HOST"))
		return 0;
	if (ports->source == DM_PORTS_VITIS && (is_kind(target, "MEM") || is_kind(target, "VIRT")))
		return dm_fail(
			error, EINVAL,
			"%.64s is a target of the V80's linker, but this is read as a file of "
			"Vitis, which has none such",
			target);
	if (is_kind(target, "VIRT"))
		return 0;
	if (is_kind(target, "MEM")) {
		*bank = any_channel(banks);
		return 0;
	}
	result = dm_banks_find(banks, target, bank, error);
	if (result == -ENOENT && ports->source != DM_PORTS_VITIS && is_kind(target, "DDR") &&
	    (*bank = dm_banks_named(banks, "ddr"))) {
		dm_ports_add_note(ports,
				  "%.64s is taken for ddr, but the V80 has only DDR0 to DDR%d",
				  target, DM_DDR_PORTS - 1);
		return 0;
	}
	return result == -ENOENT ? -EINVAL : result;
}

static int find_or_add_port(struct dm_ports *ports, const char *instance, const char *name,
			    struct entry **port, struct dm_error *error)
{
	int result = check_name("a port", name, error);

	if (result)
		return result;
	if (!find(ports->instances, instance))
		return dm_fail(error, EINVAL, "there is no instance named '%.64s'", instance);
	*port = find(ports->ports, DOTTED(instance, name));
	if (*port)
		return 0;
	result = add(ports, &ports->ports, DOTTED(instance, name), port, error);
	if (!result)
		(*port)->bank = any_channel(ports->banks);
	return result;
}

static const char *name_of(const struct dm_bank *bank)
{
	return bank ? bank->name : "VIRT or HOST";
}

/* The linker matches a port's name exactly if the kernel has such a port, and otherwise in any
 * case. So two names that differ only in case may be one port or two. */
static int add_folded(struct dm_ports *ports, struct entry *port)
{
	struct entry *twin = find_folded(ports, port->name);
	size_t length = strlen(port->name);
	char *key = port->name + length + 1;

	if (twin && twin != port && twin->bank != port->bank) {
		twin->has_twin = true;
		dm_ports_add_note(
			ports,
			"%.200s and %.200s are two ports here, but one to the linker unless "
			"the kernel has both",
			twin->name, port->name);
	}
	if (twin)
		return 0;
	memcpy(key, folded(port->name).text, length + 1);
	HASH_ADD_KEYPTR(folded_hh, ports->folded_ports, key, length, port);
	return port->folded_hh.tbl ? 0 : -ENOMEM;
}

int dm_ports_connect(struct dm_ports *ports, const char *instance, const char *port_name,
		     const char *target, struct dm_error *error)
{
	struct dm_bank *bank = NULL;
	struct entry *port = NULL;
	int result = find_or_add_port(ports, instance, port_name, &port, error)
			     ?: find_target(ports, target, &bank, error);

	if (result)
		return result;
	if (port->connected && port->bank != bank) {
		if (ports->source != DM_PORTS_SLASH)
			return dm_fail(error, EINVAL, "%s is already connected to %s", port->name,
				       name_of(port->bank));
		dm_ports_add_note(ports,
				  "%.200s is connected twice, so %s replaces %s, as in the linker",
				  port->name, name_of(bank), name_of(port->bank));
	}
	port->connected = true;
	port->bank = bank;
	find(ports->instances, instance)->has_connections = true;
	return ports->source == DM_PORTS_SYSTEM_MAP ? 0 : add_folded(ports, port);
}

int dm_ports_add_argument(struct dm_ports *ports, const char *instance, const char *name,
			  const char *port_name, struct dm_error *error)
{
	struct entry *argument = NULL, *port = NULL;
	int result = check_name("an argument", name, error);

	if (!result && port_name)
		result = find_or_add_port(ports, instance, port_name, &port, error);
	if (!result && find(ports->arguments, DOTTED(instance, name)))
		return dm_fail(error, EINVAL, "%s already has an argument named %s", instance,
			       name);
	result = result ?: add(ports, &ports->arguments, DOTTED(instance, name), &argument, error);
	if (result || !port)
		return result;
	argument->port = port;
	*(port->last ? &port->last->next : &port->arguments) = argument;
	port->last = argument;
	return 0;
}

void dm_ports_add_note(struct dm_ports *ports, const char *format, ...)
{
	va_list arguments;

	if (ports->notes++)
		return;
	va_start(arguments, format);
	vsnprintf(ports->first_note, sizeof(ports->first_note), format, arguments);
	va_end(arguments);
}

bool dm_ports_note(const struct dm_ports *ports, struct dm_error *note)
{
	if (ports->notes > 1)
		dm_explain(note, "%s; and %zu more", ports->first_note, ports->notes - 1);
	else if (ports->notes)
		dm_explain(note, "%s", ports->first_note);
	else if (!ports->instances)
		dm_explain(note, "the file names no instance, so there are no ports now");
	return ports->notes || !ports->instances;
}

void dm_ports_install(struct dm_ports *ports)
{
	struct dm_banks *banks = ports->banks;
	DM_AUTO_PORTS struct dm_ports *old = NULL;

	DM_LOCK(&banks->ports_lock);
	old = banks->ports;
	banks->ports = ports;
}

void dm_ports_list(struct dm_banks *banks, FILE *out)
{
	DM_LOCK(&banks->ports_lock);
	if (!banks->ports)
		return;
	for (const struct entry *port = banks->ports->ports; port; port = port->hh.next) {
		fprintf(out, "%s bank=%s", port->name, port->bank ? port->bank->name : "none");
		for (const struct entry *entry = port->arguments; entry; entry = entry->next)
			fprintf(out, "%s%s", entry == port->arguments ? " args=" : ",",
				strchr(entry->name, '.') + 1);
		fputc('\n', out);
	}
}

/* The functions below hold `ports_lock`. `name` is INSTANCE.PORT or INSTANCE.ARGUMENT. */

static int find_instance(const struct dm_ports *ports, const char *name,
			 const struct entry **instance, struct dm_error *error)
{
	const char *dot = strchr(name, '.');

	if (!dot || !dot[1])
		return dm_fail(error, EINVAL, "'%.64s' is not of the form INSTANCE.NAME", name);
	*instance = find_part(ports->instances, name, (size_t)(dot - name));
	if (!*instance)
		return dm_fail(error, ENOENT, "ports has no instance named '%.*s'",
			       (int)dm_min((size_t)(dot - name), 64), name);
	return 0;
}

/* A bank agrees with a port if the port reaches all of it. */
static int agree(const char *port, struct dm_bank *reached, struct dm_bank **bank,
		 struct dm_error *error)
{
	if (!reached)
		return dm_fail(error, EOPNOTSUPP,
			       "%s is connected to VIRT or HOST, where nothing can be allocated",
			       port);
	*bank = *bank ?: reached;
	if ((*bank)->channels >= reached->channels &&
	    (*bank)->channels + (*bank)->channel_count <=
		    reached->channels + reached->channel_count)
		return 0;
	return dm_fail(error, EINVAL, "%s is connected to %s, not to %s", port, reached->name,
		       (*bank)->name);
}

/* Vitis's `sp` names an argument or an interface, and moves all the arguments that share it. */
static int choose_unconnected(const struct dm_ports *ports, const struct entry *instance,
			      const char *name, struct dm_bank **bank, struct dm_error *error)
{
	if (instance->complete)
		return dm_fail(error, ENOENT, "there is no port '%.128s'", name);
	if (ports->source != DM_PORTS_VITIS)
		return agree(name, any_channel(ports->banks), bank, error);
	if (instance->has_connections)
		return dm_fail(
			error, ENOENT,
			"no sp line names '%.128s', and the file does not tell whether it shares "
			"an interface with one that has a line: name that one, or give only bank=",
			name);
	return agree(name, ports->banks->default_bank, bank, error);
}

static int choose_by_port(const struct dm_ports *ports, const char *name, struct dm_bank **bank,
			  struct dm_error *error)
{
	const struct entry *port = find(ports->ports, name);
	const struct entry *instance = NULL;
	int result = find_instance(ports, name, &instance, error);

	if (result)
		return result;
	if (!port && (port = find_folded(ports, name)) && port->has_twin)
		return dm_fail(error, EINVAL,
			       "'%.128s' could be %s or another port that differs only in case",
			       name, port->name);
	return port ? agree(name, port->bank, bank, error)
		    : choose_unconnected(ports, instance, name, bank, error);
}

static int choose_by_argument(const struct dm_ports *ports, const char *name, struct dm_bank **bank,
			      struct dm_error *error)
{
	const struct entry *argument = find(ports->arguments, name);
	const struct entry *instance = NULL;
	int result = find_instance(ports, name, &instance, error);

	if (result)
		return result;
	if (ports->source == DM_PORTS_VITIS)
		return choose_by_port(ports, name, bank, error);
	if (!argument)
		return dm_fail(error, ENOENT, "there is no argument '%.128s'%s", name,
			       instance->complete ? "" : ": only system_map.xml names arguments");
	if (!argument->port)
		return dm_fail(error, EINVAL, "the argument %s is not a buffer: it has no port",
			       name);
	return agree(argument->port->name, argument->port->bank, bank, error);
}

int dm_ports_choose(struct dm_banks *banks, const struct dm_placement *placement,
		    struct dm_bank **bank, struct dm_error *error)
{
	const struct dm_ports *ports;
	int result;

	DM_LOCK(&banks->ports_lock);
	ports = banks->ports;
	if (!ports)
		return dm_fail(error, ENOENT,
			       "%s has no port for '%.128s': nothing has been written to ports",
			       banks->device_name, placement->port ?: placement->argument);
	result = placement->port ? choose_by_port(ports, placement->port, bank, error) : 0;
	if (result || !placement->argument)
		return result;
	return choose_by_argument(ports, placement->argument, bank, error);
}
