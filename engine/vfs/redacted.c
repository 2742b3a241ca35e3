#include <dm/device.h>
#include <dm/redacted.h>
#include <dm/rights.h>

/* A NUL in the text stands for the path of the next of the nodes. */
void dm_redacted_end_line(struct dm_redacted_list *list, struct dm_node *node, uid_t uid)
{
	const struct dm_caller *reader = list->reader;

	if (reader && (reader->uid == uid || dm_may_control(list->device, reader->uid)) &&
	    !dm_nodes_add(&list->nodes, node))
		fputc('\0', list->out);
	fputc('\n', list->out);
}

static void print_path(const struct dm_redacted_list *list, struct dm_node *node, FILE *out)
{
	DM_AUTO_FREE char *path = dm_node_path_for(node, list->reader);

	if (!path)
		return;
	fputs(" path=", out);
	if (node->tree->device != list->device)
		fprintf(out, "../%s/", node->tree->device->config.name);
	dm_print_word(out, path);
}

static void print_with_paths(const struct dm_redacted_list *list, const char *text, size_t size,
			     FILE *out)
{
	for (size_t at = 0, i = 0; at < size; at++) {
		fputs(text + at, out);
		at += strlen(text + at);
		if (at < size)
			print_path(list, list->nodes.items[i++], out);
	}
}

void dm_redacted_print(struct dm_device *device, const struct dm_caller *reader,
		       void (*fill)(struct dm_redacted_list *list), FILE *out)
{
	DM_AUTO_FREE char *text = NULL;
	size_t size = 0;
	struct dm_redacted_list list = { device, open_memstream(&text, &size), reader, { 0 } };

	if (list.out)
		fill(&list);
	if (list.out && !dm_close_text(list.out, &text))
		print_with_paths(&list, text, size, out);
	else /* Without memory, no line is left out, but the paths are. */
		fill(&(struct dm_redacted_list){ .device = device, .out = out });
	dm_nodes_free(&list.nodes);
}
