#include <dm/guarded.h>

#include <setjmp.h>
#include <signal.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define CACHE_LINE 64

static __thread sigjmp_buf *volatile escape;
static __thread bool is_unblocked;
static struct sigaction earlier;

static void on_bus_error(int number)
{
	if (escape)
		siglongjmp(*escape, 1);
	sigaction(SIGBUS, &earlier, NULL);
	raise(SIGBUS);
}

static void install_handler(void)
{
	/* Not deferring the signal spares each copy the system call that saves the mask. */
	struct sigaction action = { .sa_handler = on_bus_error, .sa_flags = SA_NODEFER };

	sigaction(SIGBUS, &action, &earlier);
}

/* A fault kills the process if the thread blocks its signal, as workers do. */
static void prepare_thread(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	sigset_t bus;

	pthread_once(&once, install_handler);
	sigemptyset(&bus);
	sigaddset(&bus, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
	is_unblocked = true;
}

static void *stream(void *target, const void *source, size_t size)
{
	const char *from = source;
	char *to = target;
	size_t done = 0;

#ifdef __SSE2__
	done = dm_min(-(uintptr_t)to % CACHE_LINE, size);
	memcpy(to, from, done);
	for (; size - done >= CACHE_LINE; done += CACHE_LINE) {
		const __m128i *in = (const void *)(from + done);
		__m128i *out = (void *)(to + done);

		_mm_stream_si128(out, _mm_loadu_si128(in));
		_mm_stream_si128(out + 1, _mm_loadu_si128(in + 1));
		_mm_stream_si128(out + 2, _mm_loadu_si128(in + 2));
		_mm_stream_si128(out + 3, _mm_loadu_si128(in + 3));
	}
	_mm_sfence();
#endif
	memcpy(to + done, from + done, size - done);
	return target;
}

typedef uint64_t vector __attribute__((vector_size(16)));

/* One access of exactly that type. `volatile` keeps the compiler from merging or splitting it. */
#define MOVE(type, io, host, writes)                                                               \
	({                                                                                         \
		type word_;                                                                        \
		if (writes) {                                                                      \
			__builtin_memcpy(&word_, host, sizeof(type));                              \
			*(volatile __typeof__(word_) *)(io) = word_;                               \
		} else {                                                                           \
			word_ = *(volatile __typeof__(word_) *)(io);                               \
			__builtin_memcpy(host, &word_, sizeof(type));                              \
		}                                                                                  \
		sizeof(type);                                                                      \
	})

static bool fits(const char *io, size_t left, size_t width)
{
	return left >= width && !((uintptr_t)io % width);
}

static inline void copy_aligned(char *io, char *host, size_t size, bool writes)
{
	for (size_t step; size; io += step, host += step, size -= step)
		if (fits(io, size, sizeof(vector)))
			step = MOVE(vector, io, host, writes);
		else if (fits(io, size, sizeof(uint32_t)))
			step = MOVE(uint32_t, io, host, writes);
		else
			step = MOVE(uint8_t, io, host, writes);
}

static void *read_io(void *to, const void *from, size_t size)
{
	copy_aligned((char *)from, to, size, false);
	return to;
}

static void *write_io(void *to, const void *from, size_t size)
{
	copy_aligned(to, (char *)from, size, true);
	return to;
}

static int guard(void *(*copy)(void *, const void *, size_t), void *to, const void *from,
		 size_t length)
{
	sigjmp_buf here;

	if (!is_unblocked)
		prepare_thread();
	if (sigsetjmp(here, false)) {
		escape = NULL;
		/* Under ThreadSanitizer, the jump leaves the signal blocked. */
		is_unblocked = false;
		return -EIO;
	}
	escape = &here;
	atomic_signal_fence(memory_order_seq_cst);
	copy(to, from, length);
	atomic_signal_fence(memory_order_seq_cst);
	escape = NULL;
	return 0;
}

int dm_guarded_copy(void *to, const void *from, size_t length)
{
	return guard(memcpy, to, from, length);
}

int dm_guarded_read_io(void *to, const void *from, size_t length)
{
	return guard(read_io, to, from, length);
}

int dm_guarded_write_io(void *to, const void *from, size_t length)
{
	return guard(write_io, to, from, length);
}

int dm_guarded_stream(void *to, const void *from, size_t length)
{
	return guard(stream, to, from, length);
}
