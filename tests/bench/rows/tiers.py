"""Two models that take turns on a device with room for one, and both stay in its RAM tier."""

import mmap

from harness import GB_S, Failure, Row, drop_cache, make_file, seconds
from libcuda import first_gpu, open_link


def mount_over_tier(scene, name):
    store = scene.directory()
    scene.models = ["buffers/first", "buffers/second"]
    for model in "first", "second":
        drop_cache(make_file(store / model, scene.size))
    options = {
        f"{name}.backing": "ram0",
        f"{name}.size": scene.size,
        "ram0.store": store,
        "ram0.size": 2 * scene.size,
    }
    scene.device = scene.mount(f"{name},ram0", **options)
    scene.tier = scene.device.beside("ram0")
    for model in scene.models:
        scene.device.ctl(f"prefetch {model}")


def anonymous(size):
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def on_ram(scene):
    mount_over_tier(scene, "ram1")
    scene.source, scene.target = (scene.enter_context(anonymous(scene.size)) for _ in range(2))
    with (scene.tier.buffers / "first").open("rb") as file:
        file.readinto(scene.source)


def on_gpu(scene):
    driver = first_gpu().enter()
    scene.emulated = driver.is_stand_in
    scene.link = scene.enter_context(open_link(driver, scene.size))
    mount_over_tier(scene, "cuda0")


def switch(scene):
    """The time includes evicting the other model."""
    before = [device.stat("store_read_bytes") for device in (scene.device, scene.tier)]
    elapsed = seconds(scene.device.ctl, f"prefetch {scene.models[0]}")
    scene.models.reverse()
    if scene.device.stat("store_read_bytes") - before[0] < scene.size:
        raise Failure("the switch did not load the whole model")
    if scene.tier.stat("store_read_bytes") != before[1]:
        raise Failure("the switch read the disk")
    return scene.size / elapsed


def plain_copy(scene):
    def replace():
        scene.target.madvise(mmap.MADV_DONTNEED)
        scene.target[:] = scene.source

    return scene.size / seconds(replace)


ROWS = [
    Row(
        "tier/switch",
        on_ram,
        switch,
        plain_copy,
        GB_S,
        at_least=0.8,
        against="freeing as many huge pages, and a memcpy into new ones",
    ),
    Row(
        "cuda/tier-switch",
        on_gpu,
        switch,
        lambda scene: scene.size / scene.link.seconds("write", scene.size),
        GB_S,
        at_least=0.8,
        against="a pinned cuMemcpyHtoD",
    ),
]
