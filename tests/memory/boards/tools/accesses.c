/* Single-steps the copies to and from I/O memory, and checks each access. One that starts where
 * the last one ended has the width between the two addresses. Exits with 77 except on x86-64. */
#include <dm/guarded.h>

#include <signal.h>
#include <sys/mman.h>

#ifdef __x86_64__

#define PAGE 4096
#define TRAP_FLAG 0x100

static char *io;
static char *volatile accesses[PAGE];
static volatile size_t count;

static void on_access(int number, siginfo_t *info, void *context)
{
	accesses[count++] = info->si_addr;
	mprotect(io, PAGE, PROT_READ | PROT_WRITE);
	((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static void after_access(int number, siginfo_t *info, void *context)
{
	mprotect(io, PAGE, PROT_NONE);
	((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static bool were_aligned(const char *start, char *end)
{
	size_t total = count;

	count = 0;
	accesses[total] = end;
	for (size_t i = 0; i < total; i++) {
		size_t width = (size_t)(accesses[i + 1] - accesses[i]);

		if (!width || width > 16 || width & (width - 1) || (uintptr_t)accesses[i] % width)
			return false;
	}
	return accesses[0] == start;
}

int main(void)
{
	static const char text[] = "Each byte of this text crosses the bus exactly once.";

	io = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = on_access, .sa_flags = SA_SIGINFO },
		  NULL);
	sigaction(SIGTRAP,
		  &(struct sigaction){ .sa_sigaction = after_access, .sa_flags = SA_SIGINFO },
		  NULL);
	for (char *at = io; at < io + 16; at++) {
		for (size_t length = 1; length < 40; length++) {
			char back[sizeof(text)] = "";

			if (dm_guarded_write_io(at, text + 1, length) ||
			    !were_aligned(at, at + length) ||
			    dm_guarded_read_io(back + 3, at, length) ||
			    !were_aligned(at, at + length) ||
			    memcmp(back + 3, text + 1, length) != 0 || back[3 + length]) {
				printf("wrong for %zu bytes at offset %td\n", length, at - io);
				return 1;
			}
		}
	}
	return 0;
}

#else

int main(void)
{
	return 77;
}

#endif
