"""The GPU's benchmark rows, run on `ram` so that they keep working where there is no GPU."""

from harness import MIB, Scene
from rows import tensors


def test_each_checkpoint_benchmark_takes_its_samples(mount, tmp_path):
    with Scene(4 * MIB, tmp_path) as scene:
        tensors.prepare(scene, "ram0", "cpu")
        for row in tensors.ROWS:
            assert row.subject(scene) > 0 and row.baseline(scene) > 0
        assert tensors.used_by(2, scene) == tensors.used_by(1, scene) >= 4 * MIB
