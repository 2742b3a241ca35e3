/* Runs the target that FUZZ_TARGET names under libFuzzer. */
#include "fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct target *target;

int LLVMFuzzerInitialize(int *count, char ***words)
{
	target = target_start(getenv("FUZZ_TARGET") ?: "");
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	target_run(target, data, size);
	return 0;
}
