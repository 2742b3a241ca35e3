"""The operations on banks and ports that faults.py fails. There is no store."""

import os

import rig
from ledger import File
from scenes import BOTH, RECENT, Scene

from prelude import DEV, K, ctl, opened, require, write_all

CONFIG = b"[connectivity]\nnk=add:2\nsp=add_0.in:HBM1\nsp=add_1.in:DDR0\n"
CONFIG_PORTS = b"add_0.in bank=hbm1\nadd_1.in bank=ddr\n"
SYSTEM_MAP = b"""<SystemMap><Kernel><Name>sum</Name>
<functional_args><arg idx="0" name="x" type="buffer" port="in"/></functional_args>
<connection port="in" target="HBM2"/></Kernel></SystemMap>"""
SYSTEM_MAP_PORTS = b"sum.in bank=hbm2 args=x\n"


def bank_of(path):
    return os.getxattr(path, "user.devmem.bank").decode()


class Banks(Scene):
    """The buffers lie in the default bank, and `OTHER` is empty."""

    OTHER = None

    def alloc_in_bank(self):
        self.will_name(new=File(bytes(200 * K)))
        ctl(f"alloc {self.new} size=200K bank={self.OTHER}")
        require(bank_of(self.new) == self.OTHER, "it is in the wrong bank")

    def change_bank(self):
        self.will_name(new=File())
        self.put(self.new, b"", 0)
        os.setxattr(self.new, "user.devmem.bank", self.OTHER.encode())
        self.files["new"].change(RECENT)
        self.put(self.new, RECENT, 0)
        require(bank_of(self.new) == self.OTHER, "it is in the wrong bank")

    def mirror_in_bank(self):
        ctl(f"map regions/mirror from={self.f} bank={self.OTHER}")
        with opened(f"{DEV}/regions/mirror", os.O_RDONLY) as fd:
            found = b"".join(iter(lambda: os.read(fd, 1024 * K), b""))
        require(found == BOTH, "the mirror gave wrong bytes")

    OPERATIONS = (
        *(Scene.read, Scene.write, Scene.write_more_than_fits, Scene.write_mapped),
        *(Scene.truncate, Scene.punch, Scene.allocate, Scene.batch, Scene.rename),
        *(alloc_in_bank, change_bank, mirror_in_bank),
    )

    def clear(self):
        for name in os.listdir(f"{DEV}/regions"):
            os.unlink(f"{DEV}/regions/{name}")
        super().clear()

    def is_cleared(self):
        lines = rig.contents(f"{DEV}/banks").splitlines()
        return super().is_cleared() and all(line.endswith(b" used=0") for line in lines)


class Metered(Banks):
    PLAIN = "size=8M,bank=main:size=4M,bank=l2:size=1M"
    OTHER = "l2"


class Addressed(Banks):
    PLAIN = "size=64M,profile=v80"
    OTHER = "hbm1"

    def __init__(self, name, stored):
        super().__init__(name, stored)
        self.ports = []
        self.load(CONFIG, CONFIG_PORTS)

    def load(self, text, shown):
        self.ports.append(shown)
        with opened(f"{DEV}/ports", os.O_WRONLY) as fd:
            write_all(fd, text, 0)
            os.fsync(fd)
        self.ports = [shown]

    def load_config(self):
        self.load(CONFIG.replace(b"HBM1", b"HBM9"), CONFIG_PORTS.replace(b"hbm1", b"hbm9"))

    def load_system_map(self):
        self.load(SYSTEM_MAP, SYSTEM_MAP_PORTS)

    def alloc_by_port(self):
        self.will_name(new=File(bytes(4 * K)))
        ctl(f"alloc {self.new} size=4K port=add_0.in")
        require(os.getxattr(self.new, "user.devmem.address") == b"0x4020000000", "wrong address")

    OPERATIONS = (*Banks.OPERATIONS, load_config, load_system_map, alloc_by_port)

    def check_recovery(self):
        found = rig.contents(f"{DEV}/ports")
        require(found in self.ports, f"the ports are {found}")
        super().check_recovery()
