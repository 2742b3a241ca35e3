#include <dm/device.h>
#include <dm/rights.h>
#include <dm/rows.h>

/* A NUL in the text stands for the path of the next of the nodes. */
void dm_rows_end(struct dm_rows *rows, struct dm_node *node, uid_t uid)
{
	const struct dm_caller *reader = rows->reader;

	if (reader && (reader->uid == uid || dm_may_control(rows->device, reader->uid)) &&
	    !dm_nodes_add(&rows->nodes, node))
		fputc('\0', rows->out);
	fputc('\n', rows->out);
}

static void print_path(const struct dm_rows *rows, struct dm_node *node, FILE *out)
{
	DM_AUTO_FREE char *path = dm_node_path_for(node, rows->reader);

	if (!path)
		return;
	fputs(" path=", out);
	if (node->tree->device != rows->device)
		fprintf(out, "../%s/", node->tree->device->config.name);
	dm_print_word(out, path);
}

static void print_with_paths(const struct dm_rows *rows, const char *text, size_t size, FILE *out)
{
	for (size_t at = 0, i = 0; at < size; at++) {
		fputs(text + at, out);
		at += strlen(text + at);
		if (at < size)
			print_path(rows, rows->nodes.items[i++], out);
	}
}

void dm_rows_print(struct dm_device *device, const struct dm_caller *reader,
		   void (*list)(struct dm_rows *rows), FILE *out)
{
	DM_AUTO_FREE char *text = NULL;
	size_t size = 0;
	struct dm_rows rows = { device, open_memstream(&text, &size), reader, { 0 } };

	if (rows.out)
		list(&rows);
	if (rows.out && !dm_close_text(rows.out, &text))
		print_with_paths(&rows, text, size, out);
	else /* Without memory, no line is left out, but the paths are. */
		list(&(struct dm_rows){ .device = device, .out = out });
	dm_nodes_free(&rows.nodes);
}
