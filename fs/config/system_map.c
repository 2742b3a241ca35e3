/* system_map.xml, through expat. It is read twice, since a kernel's name may follow its ports. */
#include "config.h"
#include "linker.h"

#include <expat.h>

/* expat 2.9 deprecates it. */
#if XML_MAJOR_VERSION * 100 + XML_MINOR_VERSION >= 209
#define XML_GetCurrentLineNumber XML_GetCurrentLineNumber64
#endif

/* expat takes some hundred bytes for each open element. */
#define DEEPEST 64

/* How deep each element lies. */
enum {
	MAP = 1,
	KERNEL,
	KERNEL_PART,
	ARGUMENT
};

struct reader {
	XML_Parser parser;
	struct dm_ports *ports;
	struct dm_strings names; /* of the kernels, from the first pass */
	bool has_names;

	unsigned long skipped; /* blank lines before the text that expat gets */
	unsigned depth;
	size_t kernels; /* that have ended */
	bool in_kernel, in_name, in_arguments;
	char name[1024];

	int result;
	unsigned long line; /* of the failure */
	struct dm_error *error;
};

static unsigned long current_line(const struct reader *reader)
{
	return reader->skipped + XML_GetCurrentLineNumber(reader->parser);
}

static void stop_unless_zero(struct reader *reader, int result)
{
	if (!result)
		return;
	reader->result = result;
	reader->line = current_line(reader);
	XML_StopParser(reader->parser, XML_FALSE);
}

/* Returns `buffer`, with the attribute's value and no spaces around it; or NULL if it has none. */
static const char *attribute(const char **attributes, const char *key, char buffer[static 512])
{
	while (*attributes && strcasecmp(*attributes, key) != 0)
		attributes += 2;
	snprintf(buffer, 512, "%s", *attributes ? attributes[1] : "");
	buffer = dm_trim(buffer);
	return *buffer ? buffer : NULL;
}

static int take_connection(struct reader *reader, const char **attributes)
{
	char buffers[2][512];
	const char *port = attribute(attributes, "port", buffers[0]);
	const char *target = attribute(attributes, "target", buffers[1]);

	if (!port || !target)
		return dm_fail(reader->error, EINVAL, "a <connection> needs a port and a target");
	return dm_ports_connect(reader->ports, reader->names.items[reader->kernels], port, target,
				reader->error);
}

static int take_argument(struct reader *reader, const char **attributes)
{
	char buffers[2][512];
	const char *name = attribute(attributes, "name", buffers[0]);

	if (!name)
		return dm_fail(reader->error, EINVAL, "an <arg> needs a name");
	return dm_ports_add_argument(reader->ports, reader->names.items[reader->kernels], name,
				     attribute(attributes, "port", buffers[1]), reader->error);
}

/* Other elements are the linker's own business, unless they speak of a port. */
static void pass_over(struct reader *reader, const char *element, const char **attributes)
{
	char buffer[512];

	if (!strcasecmp(element, "connection") || !strcasecmp(element, "arg") ||
	    attribute(attributes, "port", buffer) || attribute(attributes, "target", buffer))
		dm_ports_add_note(reader->ports,
				  "line %lu: ignored <%.64s>: only a <connection> directly in a "
				  "<Kernel>, and an <arg> in its <functional_args>, are read",
				  current_line(reader), element);
}

static int enter(struct reader *reader, const char *element, const char **attributes)
{
	if (++reader->depth > DEEPEST)
		return dm_fail(reader->error, E2BIG, "elements may be nested %d deep", DEEPEST);
	if (reader->depth == MAP && strcasecmp(element, "SystemMap") != 0)
		return dm_fail(reader->error, EINVAL, "the root is <%.64s>, not <SystemMap>",
			       element);
	if (reader->depth == KERNEL)
		reader->in_kernel = !strcasecmp(element, "Kernel");
	if (reader->depth == KERNEL_PART) {
		reader->in_name = reader->in_kernel && !strcasecmp(element, "Name");
		reader->in_arguments = reader->in_kernel && !strcasecmp(element, "functional_args");
		reader->name[0] = '\0';
	}
	if (!reader->has_names)
		return 0;
	if (reader->in_kernel && reader->depth == KERNEL_PART && !strcasecmp(element, "connection"))
		return take_connection(reader, attributes);
	if (reader->depth == ARGUMENT && reader->in_arguments && !strcasecmp(element, "arg"))
		return take_argument(reader, attributes);
	pass_over(reader, element, attributes);
	return 0;
}

static int take_name(struct reader *reader)
{
	char *name;
	int result;

	if (reader->names.count > reader->kernels)
		return dm_fail(reader->error, EINVAL, "a <Kernel> has a second <Name>");
	name = strdup(dm_trim(reader->name));
	if (!name)
		return -ENOMEM;
	result = dm_ports_add_instance(reader->ports, name, true, reader->error)
			 ?: dm_strings_add(&reader->names, name);
	if (result)
		free(name);
	return result;
}

static int leave(struct reader *reader)
{
	unsigned depth = reader->depth--;

	if (depth == KERNEL_PART && reader->in_name) {
		reader->in_name = false;
		return reader->has_names ? 0 : take_name(reader);
	}
	if (depth == KERNEL && reader->in_kernel && ++reader->kernels > reader->names.count)
		return dm_fail(reader->error, EINVAL, "the <Kernel> that ends here has no <Name>");
	return 0;
}

static void on_start(void *context, const char *element, const char **attributes)
{
	struct reader *reader = context;

	stop_unless_zero(reader, enter(reader, element, attributes));
}

static void on_end(void *context, const char *element)
{
	struct reader *reader = context;

	/* An empty element still ends after its start has stopped the parser. */
	if (!reader->result)
		stop_unless_zero(reader, leave(reader));
}

static void on_text(void *context, const char *text, int length)
{
	struct reader *reader = context;
	size_t used = strlen(reader->name);

	if (reader->in_name)
		snprintf(reader->name + used, sizeof(reader->name) - used, "%.*s", length, text);
}

/* A small file could declare entities that expand without bound. */
static void on_doctype(void *context, const char *name, const char *system_id,
		       const char *public_id, int has_declarations)
{
	struct reader *reader = context;

	if (has_declarations)
		stop_unless_zero(reader,
				 dm_fail(reader->error, EINVAL, "a DOCTYPE may declare nothing"));
}

static bool is_utf8(const char *text)
{
	uint32_t code;

	for (size_t length; *text; text += length)
		if (!(length = dm_utf8_decode(text, &code)))
			return false;
	return true;
}

static int read_once(struct reader *reader, const char *text)
{
	/* The file's own declaration is often left as it was when an editor converts it. */
	XML_Parser parser = XML_ParserCreate(is_utf8(text) ? "UTF-8" : "ISO-8859-1");

	if (!parser)
		return -ENOMEM;
	reader->parser = parser;
	reader->kernels = 0;
	XML_SetUserData(parser, reader);
	XML_SetElementHandler(parser, on_start, on_end);
	XML_SetCharacterDataHandler(parser, on_text);
	XML_SetStartDoctypeDeclHandler(parser, on_doctype);
	if (XML_Parse(parser, text, (int)strlen(text), true) != XML_STATUS_OK && !reader->result) {
		reader->line = current_line(reader);
		reader->result = dm_fail(reader->error, EINVAL, "bad XML: %s",
					 XML_ErrorString(XML_GetErrorCode(parser)));
	}
	XML_ParserFree(parser);
	return reader->result;
}

int dm_system_map_read(struct dm_ports *ports, const char *text, struct dm_error *error)
{
	struct reader reader = { .ports = ports, .error = error };
	int result;

	/* XML allows nothing before its declaration, but pasting often leaves a blank line. */
	for (; *text != '<'; text++)
		reader.skipped += *text == '\n';
	result = read_once(&reader, text);
	reader.has_names = true;
	result = result ?: read_once(&reader, text);
	for (size_t i = 0; i < reader.names.count; i++)
		free(reader.names.items[i]);
	free(reader.names.items);
	return result ? dm_error_prefix(error, result, "line %lu", reader.line) : 0;
}
