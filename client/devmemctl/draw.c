/* Drawing a survey. */
#include "survey.h"
#include "terminal.h"

#include <inttypes.h>

#define MOST_CELLS 40
#define FEWEST_CELLS 6
#define LABEL_WIDTH 10
#define FIGURE_WIDTH 8
#define NAME_ROOM 22
#define MOST_LISTED 8
#define MOST_FAILURES 3

/* A cell shows the last of these that it has any of. */
enum state {
	ABSENT,
	RESIDENT,
	PINNED,
	DIRTY,
};

/* The marks differ, so that the picture needs no colour. */
static const struct {
	const char *name, *unicode, *ascii;
	enum style style;
} looks[] = {
	[ABSENT] = { "absent", "·", ".", FAINT },
	[RESIDENT] = { "resident", "▒", "=", GREEN },
	[PINNED] = { "pinned", "█", "#", CYAN },
	[DIRTY] = { "dirty", "▚", "!", YELLOW },
};

struct canvas {
	FILE *out;
	unsigned columns, cells;
	unsigned sizes; /* how many columns of them a table has room for */
	bool has_heading, has_cells;
};

static void draw_cells(struct canvas *canvas, const enum state *states)
{
	for (unsigned i = 0; i < canvas->cells; i++) {
		if (!i || states[i] != states[i - 1])
			fputs(STYLE(looks[states[i]].style), canvas->out);
		fputs(glyph(looks[states[i]].unicode, looks[states[i]].ascii), canvas->out);
	}
	fputs(STYLE(PLAIN), canvas->out);
	canvas->has_cells = true;
}

/* Some is never drawn as none, nor nearly all as all. */
static unsigned share_of(uint64_t part, uint64_t whole, unsigned scale)
{
	if (!part || part >= whole)
		return part ? scale : 0;
	return dm_min(dm_max((uint64_t)((double)part * scale / (double)whole + 0.5), 1), scale - 1);
}

/* Amounts side by side: dirty, then pinned, then the rest of what is resident. */
static void draw_amounts(struct canvas *canvas, const struct entry *entry)
{
	unsigned resident = share_of(entry->resident, entry->size, canvas->cells);
	unsigned dirty = share_of(entry->dirty, entry->size, canvas->cells);
	unsigned pinned = share_of(entry->pinned, entry->size, canvas->cells);
	enum state states[MOST_CELLS];

	for (unsigned i = 0; i < canvas->cells; i++)
		states[i] = i >= resident        ? ABSENT
			    : i < dirty          ? DIRTY
			    : i < dirty + pinned ? PINNED
						 : RESIDENT;
	draw_cells(canvas, states);
}

/* The file from its start to its end. */
static void draw_runs(struct canvas *canvas, const struct entry *entry)
{
	uint64_t size = dm_max(entry->size, dm_end(entry->runs[entry->run_count - 1].range));
	enum state states[MOST_CELLS] = { ABSENT };

	for (const struct run *run = entry->runs; run < entry->runs + entry->run_count; run++) {
		enum state state = run->dirty ? DIRTY : run->pinned ? PINNED : run->resident;
		double start = (double)run->range.offset * canvas->cells / (double)size;
		double end = (double)dm_end(run->range) * canvas->cells / (double)size;

		for (unsigned i = (unsigned)start; i < canvas->cells && i < end; i++)
			states[i] = state > states[i] ? state : states[i];
	}
	draw_cells(canvas, states);
}

static void draw_heading(struct canvas *canvas, unsigned indent)
{
	static const char *const titles[] = { "SIZE", "RESIDENT", "PINNED", "DIRTY" };

	fprintf(canvas->out, "%s%*s", STYLE(FAINT), (int)(indent + canvas->cells + 5), "");
	for (unsigned i = 0; i < canvas->sizes; i++)
		fprintf(canvas->out, " %*s", FIGURE_WIDTH, titles[i]);
	fprintf(canvas->out, "  NAME%s\n", STYLE(PLAIN));
	canvas->has_heading = true;
}

/* "14.0G" */
static struct dm_human brief_size(uint64_t bytes)
{
	struct dm_human size = dm_human_size(bytes);
	char *space = strchrnul(size.text, ' ');

	space[0] = space[1];
	space[1] = '\0';
	return size;
}

static void draw_figures(struct canvas *canvas, const struct entry *entry)
{
	const uint64_t sizes[] = { entry->size, entry->resident, entry->pinned, entry->dirty };

	(entry->run_count && entry->size ? draw_runs : draw_amounts)(canvas, entry);
	if (entry->size)
		fprintf(canvas->out, " %3u%%", share_of(entry->resident, entry->size, 100));
	else
		fprintf(canvas->out, " %4s", "-");
	for (unsigned i = 0; i < canvas->sizes; i++)
		fprintf(canvas->out, " %*s", FIGURE_WIDTH,
			sizes[i] || !i ? brief_size(sizes[i]).text : "-");
}

/* The name is never cut, but a remark on it must fit in `room` too. */
static void draw_name(FILE *out, const struct entry *entry, enum style style, unsigned room)
{
	bool is_directory = entry_is_directory(entry);
	bool needs_slash = is_directory && entry->name[strlen(entry->name) - 1] != '/';
	DM_AUTO_FREE char *name = formatted("%s%s", shown(entry->name), needs_slash ? "/" : "");
	DM_AUTO_FREE char *remark = NULL;

	if (is_directory && !entry->result)
		remark = formatted(" (%" PRIu64 " file%s)", entry->files,
				   entry->files == 1 ? "" : "s");
	else if (!entry->result && strcmp(entry->kind, "buffer") != 0)
		remark = formatted(" (%s)", shown(entry->kind));
	fprintf(out, "%s%s", STYLE(style), name);
	if (remark && text_width(name) + text_width(remark) <= room)
		fprintf(out, "%s%s", STYLE(FAINT), remark);
	fprintf(out, "%s\n", STYLE(PLAIN));
}

static void draw_entry(struct canvas *canvas, const struct entry *entry, unsigned indent,
		       enum style style)
{
	unsigned width = canvas->cells + 5 + canvas->sizes * (FIGURE_WIDTH + 1);

	if (!canvas->has_heading)
		draw_heading(canvas, indent);
	fprintf(canvas->out, "%*s", (int)indent, "");
	if (entry->result)
		fprintf(canvas->out, "%s%-*s%s", STYLE(RED), (int)width, strerror(-entry->result),
			STYLE(PLAIN));
	else
		draw_figures(canvas, entry);
	fputs("  ", canvas->out);
	draw_name(canvas->out, entry, style, dm_span(indent + width + 2, canvas->columns).length);
}

static void draw_label(struct canvas *canvas, const char *label)
{
	fprintf(canvas->out, "  %s%-*s%s", STYLE(FAINT), LABEL_WIDTH - 2, label, STYLE(PLAIN));
}

/* Frees the text. */
static void draw_fact(struct canvas *canvas, const char *label, char *text)
{
	draw_label(canvas, label);
	print_wrapped(canvas->out, shown(text), LABEL_WIDTH);
	free(text);
}

/* Frees the text. */
static void draw_gauge(struct canvas *canvas, const char *label, struct entry amounts, char *text)
{
	draw_label(canvas, label);
	draw_amounts(canvas, &amounts);
	fprintf(canvas->out, " %3u%%  ", share_of(amounts.resident, amounts.size, 100));
	print_wrapped(canvas->out, shown(text), LABEL_WIDTH + canvas->cells + 7);
	free(text);
}

static void draw_title(struct canvas *canvas, const struct device *device)
{
	bool operational = device->state.count && strcmp(device->state.items[0], "init") != 0;
	DM_AUTO_FREE char *facts =
		formatted("%s, %s access%s%s%s", value_of(&device->info, "model"),
			  value_of(&device->info, "access"),
			  device_is(device, "emulated") ? ", emulated" : "",
			  device_is(device, "readonly") ? ", readonly" : "",
			  operational ? ", operational" : "");
	DM_AUTO_FREE char *line = formatted("%s%s%s  %s", STYLE(BOLD), shown(device->path),
					    STYLE(PLAIN), shown(facts));

	print_wrapped(canvas->out, line, 0);
}

static void draw_memory(struct canvas *canvas, const struct device *device)
{
	struct entry memory = { .size = device_stat(device, "capacity"),
				.resident = device_stat(device, "used"),
				.pinned = device_stat(device, "pinned"),
				.dirty = device_stat(device, "dirty") };
	struct entry pins = { .size = device_stat(device, "pin_limit"),
			      .resident = memory.pinned,
			      .pinned = memory.pinned };
	uint64_t held = device_stat(device, "held");
	uint64_t overdraft = device_stat(device, "overdraft");
	AUTO_PAGE struct page text = { 0 };

	fprintf(page_open(&text), "%s of %s", DM_HUMAN(memory.resident), DM_HUMAN(memory.size));
	if (memory.dirty)
		fprintf(text.out, ", %s dirty", DM_HUMAN(memory.dirty));
	if (held)
		fprintf(text.out, ", %s held", DM_HUMAN(held));
	if (overdraft)
		fprintf(text.out, ", and %s of overdraft", DM_HUMAN(overdraft));
	draw_gauge(canvas, "memory", memory, must(strdup(page_text(&text))));
	draw_gauge(canvas, "pins", pins,
		   formatted("%s of %s", DM_HUMAN(pins.pinned), DM_HUMAN(pins.size)));
}

/* A device may have scores of banks, so only those in use are shown. */
static void draw_banks(struct canvas *canvas, const struct strings *banks)
{
	for (size_t i = 0; i < banks->count && banks->count > 1; i++) {
		DM_AUTO_FREE char *name = field_text(banks->items[i], NULL);
		struct entry bank = { .size = field_number(banks->items[i], "capacity"),
				      .resident = field_number(banks->items[i], "used") };

		if (bank.resident)
			draw_gauge(canvas, "bank", bank,
				   formatted("%s of %s in %s", DM_HUMAN(bank.resident),
					     DM_HUMAN(bank.size), name));
	}
}

/* Frees the text. */
static void draw_traffic(struct canvas *canvas, const char *label, char *text, double hit_share)
{
	draw_fact(canvas, label,
		  hit_share < 0 ? formatted("%s", text)
				: formatted("%s, %.1f%% hits", text, 100 * hit_share));
	free(text);
}

static void draw_store(struct canvas *canvas, const struct device *device,
		       const struct survey *earlier)
{
	uint64_t hits = device_stat(device, "hits");
	uint64_t asked = hits + device_stat(device, "misses");
	uint64_t damage = device_stat(device, "checksum_errors");
	DM_AUTO_FREE char *store = device_store(device);
	const char *tier = device_info(device, "backing");
	struct rates rates;

	if (!store)
		return;
	draw_fact(canvas, "store",
		  formatted("%s%s%s", store, tier ? ", through " : "", tier ?: ""));
	draw_traffic(canvas, "so far",
		     formatted("%s read, %s written, %" PRIu64 " evictions",
			       DM_HUMAN(device_stat(device, "store_read_bytes")),
			       DM_HUMAN(device_stat(device, "store_write_bytes")),
			       device_stat(device, "evictions")),
		     asked ? (double)hits / (double)asked : -1);
	if (rates_since(earlier, device, &rates))
		draw_traffic(canvas, "now",
			     formatted("%s/s read, %s/s written, %.0f evictions/s",
				       DM_HUMAN((uint64_t)rates.read),
				       DM_HUMAN((uint64_t)rates.written), rates.evictions),
			     rates.hit_share);
	if (damage)
		draw_fact(canvas, "damage",
			  formatted("%" PRIu64 " checksum errors; see the errors file", damage));
}

static void draw_rest(struct canvas *canvas, const char *label, size_t count)
{
	if (count > MOST_LISTED)
		draw_fact(canvas, label, formatted("and %zu more", count - MOST_LISTED));
}

static void draw_jobs(struct canvas *canvas, const struct strings *jobs)
{
	for (size_t i = 0; i < dm_min(jobs->count, MOST_LISTED); i++) {
		DM_AUTO_FREE char *verb = field_text(jobs->items[i], NULL);
		DM_AUTO_FREE char *path = field_text(jobs->items[i], "path");
		struct entry job = { .size = field_number(jobs->items[i], "total"),
				     .resident = field_number(jobs->items[i], "done") };

		draw_gauge(canvas, "job", job,
			   formatted("%s %s, %s", verb, path ?: "(hidden)",
				     job.size ? DM_HUMAN(job.size) : "waiting"));
	}
	draw_rest(canvas, "job", jobs->count);
}

static void draw_clients(struct canvas *canvas, const struct strings *clients)
{
	for (size_t i = 0; i < dm_min(clients->count, MOST_LISTED); i++) {
		DM_AUTO_FREE char *name = field_text(clients->items[i], "name");
		DM_AUTO_FREE char *mode = field_text(clients->items[i], "mode");
		DM_AUTO_FREE char *path = field_text(clients->items[i], "path");

		draw_fact(canvas, "client",
			  formatted("%s (pid %" PRIu64 ") holds %s%s", name ?: "?",
				    field_number(clients->items[i], NULL), path ?: "a file",
				    mode && !strcmp(mode, "rw") ? " for writing" : ""));
	}
	draw_rest(canvas, "client", clients->count);
}

static void draw_overview(struct canvas *canvas, const struct subject *subject)
{
	canvas->has_heading = false;
	if (subject->entry_count)
		fputc('\n', canvas->out);
	for (size_t i = 0; i < dm_min(subject->entry_count, MOST_LISTED); i++)
		draw_entry(canvas, &subject->entries[i], 2, PLAIN);
	if (subject->too_many)
		draw_fact(canvas, "files",
			  formatted("too many to list unasked: devmemctl status %s/buffers",
				    subject->device.path));
	draw_rest(canvas, "", subject->entry_count);
	canvas->has_heading = false;
}

static void draw_device(struct canvas *canvas, const struct subject *subject,
			const struct survey *earlier)
{
	const struct device *device = &subject->device;
	const struct strings *errors = &device->errors;

	draw_title(canvas, device);
	draw_memory(canvas, device);
	draw_banks(canvas, &device->banks);
	draw_store(canvas, device, earlier);
	draw_jobs(canvas, &device->jobs);
	draw_clients(canvas, &device->clients);
	for (size_t i = errors->count - dm_min(errors->count, MOST_FAILURES); i < errors->count;
	     i++)
		draw_fact(canvas, "error", must(strdup(errors->items[i])));
	draw_overview(canvas, subject);
}

static void draw_legend(struct canvas *canvas)
{
	AUTO_PAGE struct page line = { 0 };

	page_open(&line);
	for (size_t i = 0; i < DM_COUNT(looks); i++)
		fprintf(line.out, "%s%s%s%s %s%s", i ? "  " : "", STYLE(looks[i].style),
			glyph(looks[i].unicode, looks[i].ascii), STYLE(FAINT), looks[i].name,
			STYLE(PLAIN));
	fputc('\n', canvas->out);
	print_wrapped(canvas->out, page_text(&line), 0);
}

/* Columns of sizes go before the picture gets too small to read. */
static struct canvas canvas_for(FILE *out, unsigned columns)
{
	unsigned sizes = columns >= 76 ? 4 : columns >= 58 ? 2 : columns >= 46 ? 1 : 0;
	unsigned taken = 2 + 5 + sizes * (FIGURE_WIDTH + 1) + 2 + NAME_ROOM;
	unsigned cells = columns - dm_min(columns, taken);

	return (struct canvas){ out, columns, dm_min(dm_max(cells, FEWEST_CELLS), MOST_CELLS),
				.sizes = sizes };
}

void survey_draw(FILE *out, const struct survey *survey, const struct survey *earlier,
		 unsigned columns)
{
	struct canvas canvas = canvas_for(out, columns);
	bool was_block = false;

	for (const struct subject *subject = survey->subjects;
	     subject < survey->subjects + survey->count; subject++) {
		bool is_block = subject->is_device || subject->entry_count;

		if (subject->result)
			continue;
		if (canvas.has_cells && (is_block || was_block))
			fputc('\n', out);
		was_block = is_block;
		if (subject->is_device) {
			draw_device(&canvas, subject, earlier);
			continue;
		}
		draw_entry(&canvas, &subject->whole, 0, is_block ? BOLD : PLAIN);
		if (*subject->whole.access)
			draw_fact(&canvas, "access", must(strdup(subject->whole.access)));
		for (size_t i = 0; i < subject->entry_count; i++)
			draw_entry(&canvas, &subject->entries[i], 0, PLAIN);
	}
	if (canvas.has_cells)
		draw_legend(&canvas);
}
