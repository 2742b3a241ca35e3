"""A mount's dealings with the whole GPU, which no other check may use meanwhile."""

import time

from harness import MIB, Failure, Scene, Skip, make_file

from .records import check, figure
from .support import ON_STAND_IN, gpu

CACHED = 16 * MIB if ON_STAND_IN else 512 * MIB
PATIENCE = 10


@check(alone=True)
def cache_gives_way():
    """An idle cache evicts clean pages when another program takes its headroom."""
    driver = gpu()
    headroom = driver.cuMemGetInfo_v2()[1] // 2 // MIB * MIB
    with Scene(CACHED, ".") as scene:
        stored = make_file(scene.directory().resolve() / "file", CACHED)
        device = scene.mount("cuda0", store=stored.parent, headroom=headroom)
        if driver.free_bytes() < headroom + 2 * CACHED:
            raise Skip("needs more than half of the GPU to be free")
        device.ctl("prefetch buffers/file")
        assert device.stat("used") >= CACHED, "the file is not resident"
        driver.cuMemAlloc_v2(driver.free_bytes() - headroom + CACHED // 2)
        start = time.monotonic()
        while (free := driver.free_bytes()) < headroom:
            if time.monotonic() > start + PATIENCE:
                used = device.stat("used")
                raise Failure(f"{free} bytes are free, not {headroom}, and the cache has {used}")
            time.sleep(0.005)
        figure("regaining the headroom", (time.monotonic() - start) * 1e3, "ms", bytes=CACHED // 2)
        assert device.stat("evictions"), "the memory came from elsewhere"
