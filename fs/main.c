/* The command line, and going into the background. */
#include "daemon.h"

#include "notify.h"

#include <fcntl.h>
#include <getopt.h>
#include <sys/stat.h>
#include <syslog.h>

#define USAGE "devmemfs [SOURCE] MOUNTPOINT [-f] [-o OPTIONS]"

struct arguments {
	const char *source, *mountpoint;
	struct dm_strings options;
	bool foreground, sloppy, check, list_stores;
	bool answered; /* --help or --version was all there was to do */
};

/* In the background, until the mount works: the pipe to the process that the user waits for. */
static int to_parent = -1;

static void print_help(void)
{
	puts("Usage: " USAGE "\n\n"
	     "Presents device memory as files. SOURCE is auto (ram0 and every GPU), a list of\n"
	     "device names such as ram0,cuda0, or the path of an INI file.\n\n"
	     "  -f             stay in the foreground, and log to standard error\n"
	     "  -o OPTIONS     NAME.key=value,... or, with one device, key=value,...\n"
	     "  -s             ignore unknown options\n"
	     "      --check    read the options and the INI file, and mount nothing;\n"
	     "                 an INI file then needs no MOUNTPOINT\n"
	     "      --stores   the same, and print each store's path, ended by a NUL\n"
	     "  -h, --help\n"
	     "  -V, --version\n\n"
	     "Device options:");
	dm_options_print(stdout);
}

static int parse_flag(int flag, const char *word, struct arguments *arguments,
		      struct dm_error *error)
{
	switch (flag) {
	case 'f':
		arguments->foreground = true;
		return 0;
	case 's':
		arguments->sloppy = true;
		return 0;
	case 'c':
		arguments->check = true;
		return 0;
	case 'S':
		arguments->check = arguments->list_stores = true;
		return 0;
	case 'o':
		return dm_strings_add(&arguments->options, optarg);
	case 'h':
		print_help();
		break;
	case 'V':
		puts("devmemfs " DM_VERSION);
		break;
	case ':':
		return dm_fail(error, EINVAL, "%s needs a value; usage: " USAGE, word);
	default:
		return dm_fail(error, EINVAL, "unknown flag %s; usage: " USAGE, word);
	}
	arguments->answered = true;
	return 0;
}

static bool is_ini_file(const char *word)
{
	struct stat status;

	if (strpbrk(word, "/.") && !stat(word, &status))
		return !S_ISDIR(status.st_mode);
	return !strcmp(strrchr(word, '.') ?: "", ".ini");
}

static int parse_arguments(int count, char **words, struct arguments *arguments,
			   struct dm_error *error)
{
	static const struct option flags[] = { { "help", no_argument, NULL, 'h' },
					       { "version", no_argument, NULL, 'V' },
					       { "check", no_argument, NULL, 'c' },
					       { "stores", no_argument, NULL, 'S' },
					       { 0 } };
	int result = 0;

	for (int flag; !result && (flag = getopt_long(count, words, ":fo:shV", flags, NULL)) != -1;)
		result = parse_flag(flag, words[optind - 1], arguments, error);
	if (result || arguments->answered)
		return result;
	if (count == optind || count - optind > 2)
		return dm_fail(error, EINVAL, "%s; usage: " USAGE,
			       count == optind ? "no mount point" : "too many arguments");
	/* Or `--check FILE` would pass, having checked `auto`. */
	if (count - optind == 2 || (arguments->check && is_ini_file(words[optind])))
		arguments->source = words[optind];
	else
		arguments->source = "auto";
	arguments->mountpoint = words[count - 1];
	return 0;
}

static void tell_parent(const char *sentence)
{
	if (write(to_parent, sentence, strlen(sentence) + 1) < 0)
		dm_log(LOG_WARNING, "nobody is waiting for the mount");
	dm_cleanup_close(&to_parent);
}

static void ready(void)
{
	DM_AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

	/* So as to keep no other filesystem busy. */
	if (chdir("/") || to_parent < 0)
		return;
	setsid();
	dm_log_to_syslog();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(nothing, fd);
	tell_parent("");
}

static int await_child(int pipe, struct dm_error *error)
{
	ssize_t length = TEMP_FAILURE_RETRY(read(pipe, error->text, sizeof(error->text)));

	if (length <= 0)
		return dm_fail(error, EIO, "the daemon died while it was mounting");
	return error->text[0] ? -EIO : 0;
}

static int list_stores(const struct dm_config *config, struct dm_error *error)
{
	for (unsigned i = 0; i < config->count; i++)
		if (config->plans[i].device.store)
			printf("%s%c", config->plans[i].device.store, '\0');
	return fflush(stdout) ? dm_fail_call(error, -errno, "cannot print the stores") : 0;
}

static int run(const struct arguments *arguments, struct dm_config *config, struct dm_error *error)
{
	int result = dm_config_read(config, arguments->source, &arguments->options, error);

	if (!result && arguments->list_stores)
		return list_stores(config, error);
	if (result || arguments->check)
		return result;
	return dm_daemon_run(config, arguments->source, arguments->mountpoint, ready, error);
}

/* Forks before any thread or driver starts, since neither would survive it. */
static int run_in_background(const struct arguments *arguments, struct dm_config *config,
			     struct dm_error *error)
{
	int result = dm_config_load(config, arguments->source, error);
	int ends[2];
	pid_t child;

	if (result)
		return result;
	/* Whoever waits for an inherited pipe to close would wait for the unmount. SOURCE may have
	 * been one of them. */
	closefrom(STDERR_FILENO + 1);
	if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
		return dm_fail_call(error, -errno, "cannot start the daemon");
	close(ends[!child ? 0 : 1]);
	if (child)
		return await_child(ends[0], error);
	to_parent = ends[1];
	result = run(arguments, config, error);
	if (result && to_parent >= 0) {
		tell_parent(dm_error_text(error, result));
		_exit(EXIT_FAILURE);
	}
	return result;
}

/* A store or a device must not take the number of a closed one: it would get the log, and be
 * replaced when the daemon goes into the background. */
static int fill_standard_descriptors(struct dm_error *error)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
			return dm_fail_call(error, -errno, "cannot open /dev/null");
	return 0;
}

static int start(const struct arguments *arguments, struct dm_error *error)
{
	DM_CLEANUP(dm_config_free) struct dm_config config = { .sloppy = arguments->sloppy };
	int result = fill_standard_descriptors(error);

	if (result)
		return result;
	if (!arguments->foreground && !arguments->check)
		return run_in_background(arguments, &config, error);
	/* Only here is the daemon a service. Elsewhere the socket is that of whoever ran mount(8).
	 */
	if (!arguments->check)
		dm_notify_init();
	result = run(arguments, &config, error);
	dm_notify(NULL, result ? dm_error_text(error, result) : "Unmounted and saved");
	return result;
}

int main(int count, char **words)
{
	struct arguments arguments = { 0 };
	struct dm_error error = { 0 };
	int result = parse_arguments(count, words, &arguments, &error);

	if (!result && !arguments.answered)
		result = start(&arguments, &error);
	free(arguments.options.items);
	if (result)
		dm_log(LOG_ERR, "%s", dm_error_text(&error, result));
	return result ? EXIT_FAILURE : EXIT_SUCCESS;
}
