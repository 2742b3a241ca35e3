#include "progress.h"

#include "cli.h"
#include "interrupt.h"
#include "terminal.h"

#include <dm/tasks.h>

#include <inttypes.h>

#define TICK_MS 100
/* What is over sooner needs no bar. */
#define PATIENCE_MS 300
/* The rate is that of the last five seconds. */
#define SAMPLES 50
#define WIDEST_BAR 40
#define NARROWEST_BAR 8
#define NARROWEST_LABEL 16

struct sample {
	uint64_t ms, done;
};

static struct {
	pthread_mutex_t lock;
	struct dm_ticker ticker;
	bool drawn;
	size_t count, finished;
	uint64_t started_ms;

	/* Of the command that is running. */
	int fd; /* or -1 */
	char *label;
	uint64_t began_ms, total;
	struct sample samples[SAMPLES];
	size_t sample_count;
} bar = { PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

/* "0:07" or "1:02:03". */
static void print_time(FILE *out, uint64_t seconds)
{
	if (seconds >= 3600)
		fprintf(out, "%" PRIu64 ":%02" PRIu64, seconds / 3600, seconds / 60 % 60);
	else
		fprintf(out, "%" PRIu64, seconds / 60);
	fprintf(out, ":%02" PRIu64, seconds % 60);
}

static struct sample latest(void)
{
	return bar.samples[(bar.sample_count - 1) % SAMPLES];
}

/* In bytes a second. */
static uint64_t rate(void)
{
	struct sample first =
		bar.samples[bar.sample_count > SAMPLES ? bar.sample_count % SAMPLES : 0];
	struct sample last = latest();

	if (last.ms <= first.ms || last.done <= first.done)
		return 0;
	return (uint64_t)((double)(last.done - first.done) * 1000 / (double)(last.ms - first.ms));
}

/* The less room there is, the less it says. */
static void print_figures(FILE *out, unsigned columns)
{
	uint64_t done = latest().done;
	uint64_t speed = rate();

	if (interrupt_is_pending()) {
		fputs(" stopping", out);
		return;
	}
	if (!bar.total) {
		fputc(' ', out);
		print_time(out, (latest().ms - bar.began_ms) / 1000);
		return;
	}
	fprintf(out, " %3u%%", (unsigned)((double)done * 100 / (double)bar.total));
	if (columns >= 72)
		fprintf(out, " of %s", DM_HUMAN(bar.total));
	if (columns >= 48)
		fprintf(out, " %10s/s", DM_HUMAN(speed));
	fputs("  ", out);
	if (speed)
		print_time(out, dm_div_up(bar.total - done, speed));
	else
		fputs("-:--", out);
	fputs(" left", out);
}

static void print_bar(FILE *out, unsigned width)
{
	unsigned filled = (unsigned)((double)latest().done * width / (double)bar.total);

	fprintf(out, " %s", style_on(STDERR_FILENO, CYAN));
	for (unsigned i = 0; i < width; i++) {
		fputs(i == filled ? style_on(STDERR_FILENO, FAINT) : "", out);
		fputs(i < filled ? glyph("█", "#") : glyph("·", "."), out);
	}
	fputs(style_on(STDERR_FILENO, PLAIN), out);
}

static void print_line(FILE *out, unsigned columns)
{
	AUTO_PAGE struct page figures = { 0 };
	unsigned label = text_width(bar.label);
	unsigned room;

	page_open(&figures);
	if (bar.count > 1 && columns >= 60)
		fprintf(figures.out, " (%zu/%zu)", dm_min(bar.finished + 1, bar.count), bar.count);
	print_figures(figures.out, columns);
	room = columns - dm_min(columns, text_width(page_text(&figures)));
	label = dm_min(label, dm_min(room, dm_max(NARROWEST_LABEL, room * 2 / 3)));
	print_end(out, bar.label, label);
	if (bar.total && room - label > NARROWEST_BAR)
		print_bar(out, dm_min(room - label - 1, WIDEST_BAR));
	fputs(page_text(&figures), out);
}

static void draw(void)
{
	/* An echoed ^C must fit after it, or the terminal would start a new line. */
	unsigned columns = dm_max(terminal_size(STDERR_FILENO).columns, 4) - 3;
	AUTO_PAGE struct page line = { 0 };
	AUTO_PAGE struct page fitted = { 0 };

	print_line(page_open(&line), columns);
	print_start(page_open(&fitted), page_text(&line), columns);
	fprintf(stderr, "\r%s\033[K", page_text(&fitted));
	bar.drawn = true;
}

static void wipe(void)
{
	if (bar.drawn)
		fputs("\r\033[K", stderr);
	bar.drawn = false;
}

/* A job in the background must leave the prompt alone. */
static bool in_foreground(void)
{
	pid_t group = tcgetpgrp(STDERR_FILENO);

	return group < 0 || group == getpgrp();
}

static bool tick(struct dm_ticker *ticker)
{
	struct sample sample = { 0 };

	DM_LOCK(&bar.lock);
	if (bar.fd < 0 || devmemfs_progress(bar.fd, &sample.done, &bar.total, NULL))
		return true;
	sample.ms = dm_clock_ms();
	bar.samples[bar.sample_count++ % SAMPLES] = sample;
	if (sample.ms - bar.started_ms >= PATIENCE_MS && in_foreground())
		draw();
	return true;
}

void progress_start(size_t count)
{
	if (options.quiet || options.json || !terminal_is_capable(STDERR_FILENO))
		return;
	bar.count = count;
	bar.started_ms = dm_clock_ms();
	dm_ticker_init(&bar.ticker, TICK_MS, tick);
	dm_ticker_wake(&bar.ticker);
	/* The ticker takes no signal, so each reaches the thread whose call it is to interrupt. */
	dm_ticker_start(&bar.ticker, "progress");
}

void progress_stop(void)
{
	dm_ticker_stop(&bar.ticker);
	wipe();
}

void progress_begin(int fd, const char *verb, const char *path)
{
	DM_LOCK(&bar.lock);
	bar.fd = fd;
	bar.label = formatted("%s %s", verb, shown(path));
	bar.began_ms = dm_clock_ms();
	bar.total = 0;
	bar.sample_count = 0;
}

static void print_summary(uint64_t ms)
{
	fprintf(stderr, "%s: ", bar.label);
	if (bar.total)
		fprintf(stderr, "%s in %.1f s (%s/s)\n", DM_HUMAN(bar.total), (double)ms / 1000,
			DM_HUMAN((uint64_t)((double)bar.total * 1000 / (double)ms)));
	else
		fprintf(stderr, "done in %.1f s\n", (double)ms / 1000);
}

void progress_end(bool succeeded)
{
	uint64_t ms;

	DM_LOCK(&bar.lock);
	ms = dm_clock_ms() - bar.began_ms;
	if (succeeded && bar.drawn && ms >= PATIENCE_MS) {
		wipe();
		print_summary(ms);
	}
	bar.fd = -1;
	free(DM_TAKE(bar.label));
}

void progress_next(bool wipes)
{
	DM_LOCK(&bar.lock);
	bar.finished++;
	if (wipes)
		wipe();
}
