"""What rows/programs.py runs under the frameworks' Python: torch_jobs.py JOB PATH [SIZE]

A timed job prints its seconds, without the imports.
"""

import sys
import time

import numpy as np
import torch

WIDTH, TOKENS = 1024, 2048
LAYER_BYTES = 16 * WIDTH * WIDTH * 4
SAMPLES = 50_000


def make_model(path, size):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=WIDTH,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_attention_heads=8,
        num_hidden_layers=max(int(size) // LAYER_BYTES, 1),
    )
    LlamaForCausalLM(config).save_pretrained(path)


def first_logits(path):
    from transformers import LlamaForCausalLM

    start = time.perf_counter()
    with torch.no_grad():
        logits = LlamaForCausalLM.from_pretrained(path)(torch.tensor([[1]])).logits
    print(time.perf_counter() - start)
    assert logits.isfinite().all()


class Sequences(torch.utils.data.Dataset):
    def __init__(self, path):
        self.rows = np.memmap(path, np.int16, "r").reshape(-1, TOKENS)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return torch.from_numpy(np.array(self.rows[index]))


def load_batches(path):
    start = time.perf_counter()
    data = Sequences(path)
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=SAMPLES)
    batches = torch.utils.data.DataLoader(data, batch_size=250, sampler=sampler, num_workers=2)
    count = sum(len(batch) for batch in batches)
    print(time.perf_counter() - start)
    assert count == SAMPLES


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
