/* `top`: a survey again and again, on a screen of its own or one after the other. */
#include "cli.h"
#include "interrupt.h"
#include "mounts.h"
#include "survey.h"
#include "terminal.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"

struct top {
	const struct strings *paths;
	struct survey now, earlier;
	time_t taken;
	bool has_screen, has_keys, quit;
	int signals; /* those that concern the screen */
	size_t scroll;
};

static struct termios cooked;
static bool on_screen, is_raw;

static void leave_screen(void)
{
	if (on_screen) {
		fputs(LEAVE_SCREEN, stdout);
		fflush(stdout);
	}
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &cooked);
	on_screen = is_raw = false;
}

static void enter_screen(const struct top *top)
{
	if (top->has_keys && (is_raw || !tcgetattr(STDIN_FILENO, &cooked))) {
		struct termios raw = cooked;

		raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		raw.c_cc[VMIN] = 1;
		raw.c_cc[VTIME] = 0;
		is_raw = !tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}
	if (!on_screen)
		fputs(ENTER_SCREEN, stdout);
	on_screen = true;
}

static void print_frame(FILE *out, const struct top *top, unsigned columns)
{
	char clock[16];
	struct tm local;

	strftime(clock, sizeof(clock), "%H:%M:%S", localtime_r(&top->taken, &local));
	fprintf(out, "%s%s  every %g s%s%s\n", STYLE(FAINT), clock, options.interval_ms / 1000.0,
		top->has_keys ? "  q quits, arrows scroll" : "", STYLE(PLAIN));
	if (!top->now.count)
		fputs(NOTHING_MOUNTED "\n", out);
	survey_failures(&top->now, out);
	survey_draw(out, &top->now, &top->earlier, columns);
}

/* Each line is written over the old one, since clearing the screen first would flicker. */
static void paint(struct top *top)
{
	struct size size = terminal_size(STDOUT_FILENO);
	AUTO_STRINGS struct strings lines = { 0 };
	AUTO_PAGE struct page frame = { 0 };
	AUTO_PAGE struct page screen = { 0 };

	print_frame(page_open(&frame), top, size.columns);
	for (char *rest = page_text(&frame); rest && *rest;)
		strings_add(&lines, strsep(&rest, "\n"));
	top->scroll = dm_min(top->scroll, lines.count - dm_min(lines.count, size.rows));
	page_open(&screen);
	for (unsigned row = 0; row < size.rows; row++) {
		size_t index = row ? row + top->scroll : 0;

		fprintf(screen.out, "\033[%u;1H\033[K", row + 1);
		if (index < lines.count)
			print_start(screen.out, lines.items[index], size.columns);
	}
	fputs(page_text(&screen), stdout);
}

static void show(struct top *top, bool is_first)
{
	if (top->has_screen) {
		paint(top);
	} else if (options.json) {
		survey_print_json(&top->now, &top->earlier);
	} else {
		fputs(is_first ? "" : "\n", stdout);
		print_frame(stdout, top, terminal_size(STDOUT_FILENO).columns);
	}
	fflush(stdout);
}

static void take_keys(struct top *top)
{
	long page = (long)terminal_size(STDOUT_FILENO).rows - 1;
	const struct {
		const char *sequence;
		long lines;
	} moves[] = { { "\033[A", -1 },     { "\033OA", -1 },    { "k", -1 },
		      { "\033[B", 1 },      { "\033OB", 1 },     { "j", 1 },
		      { "\033[5~", -page }, { "\033[6~", page }, { " ", page } };
	char keys[64];
	ssize_t count = read(STDIN_FILENO, keys, sizeof(keys) - 1);

	top->has_keys = count > 0 || (count < 0 && errno == EINTR);
	keys[count > 0 ? count : 0] = '\0';
	top->quit = strpbrk(keys, "qQ");
	for (const char *key = keys; *key; key++)
		for (size_t i = 0; i < DM_COUNT(moves); i++)
			if (after(key, moves[i].sequence))
				top->scroll = (long)top->scroll + moves[i].lines < 0
						      ? 0
						      : top->scroll + moves[i].lines;
}

/* Lets a signal that we took do what it would have done, with the terminal put right. */
static void pass_on(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	leave_screen();
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

static void take_signal(struct top *top)
{
	struct signalfd_siginfo signal;

	if (read(top->signals, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGQUIT)
		pass_on((int)signal.ssi_signo);
	enter_screen(top);
}

static void pause_for(struct top *top, uint64_t ms)
{
	uint64_t until = dm_clock_ms() + ms;

	for (uint64_t now; !top->quit && !interrupted() && (now = dm_clock_ms()) < until;) {
		struct pollfd events[] = { { top->has_keys ? STDIN_FILENO : -1, POLLIN, 0 },
					   { top->signals, POLLIN, 0 } };

		if (poll(events, DM_COUNT(events), (int)(until - now)) <= 0)
			continue;
		if (events[0].revents)
			take_keys(top);
		if (events[1].revents)
			take_signal(top);
		show(top, false);
	}
}

static void open_screen(struct top *top)
{
	static const int numbers[] = { SIGWINCH, SIGTSTP, SIGCONT, SIGQUIT };
	static char buffer[1 << 16];
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < DM_COUNT(numbers); i++)
		sigaddset(&set, numbers[i]);
	top->signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (top->signals < 0)
		return;
	sigprocmask(SIG_BLOCK, &set, NULL);
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	top->has_screen = true;
	top->has_keys = isatty(STDIN_FILENO);
	atexit(leave_screen);
	enter_screen(top);
}

static void renew(struct top *top)
{
	survey_free(&top->earlier);
	top->earlier = top->now;
	top->now = (struct survey){ 0 };
	top->taken = time(NULL);
	survey_take(&top->now, top->paths);
}

static void follow(struct top *top)
{
	for (uint64_t frame = 1; !top->quit && !interrupted() && !ferror(stdout); frame++) {
		show(top, frame == 1);
		if (frame == options.count)
			return;
		pause_for(top, options.interval_ms);
		if (!top->quit && !interrupted())
			renew(top);
	}
}

static bool any_found(const struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		if (!survey->subjects[i].result)
			return true;
	return false;
}

int run_top(const struct words *words)
{
	struct top top = { .paths = &words->list, .signals = -1 };
	int status;

	renew(&top);
	if (words->list.count && !any_found(&top.now)) {
		if (options.json)
			survey_print_json(&top.now, NULL);
		status = survey_failures(&top.now, options.json ? NULL : stderr);
	} else {
		interrupt_catch();
		/* With a count, the frames are meant to be kept. */
		if (!options.json && !options.count && terminal_is_capable(STDOUT_FILENO))
			open_screen(&top);
		follow(&top);
		leave_screen();
		status = survey_failures(&top.now, NULL);
	}
	dm_cleanup_close(&top.signals);
	survey_free(&top.now);
	survey_free(&top.earlier);
	return status;
}
