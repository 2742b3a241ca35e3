"""What was written and what was acknowledged, and so what a crash may leave."""

SECTOR = 4096


def overlaid(data, offset, piece):
    return data[:offset].ljust(offset, b"\0") + piece + data[offset + len(piece) :]


def resized(data, size):
    return data[:size].ljust(size, b"\0")


class File:
    """After a crash, each byte must be one that it has had since it was last acknowledged."""

    def __init__(self, data=b""):
        self.now = data
        self.acknowledge()

    def change(self, data):
        """Call this first: the change may reach the store before its system call returns."""
        self.now = data
        self.versions.append(data)
        self.sizes.append(len(data))

    def acknowledge(self):
        self.versions, self.sizes = [self.now], [len(self.now)]

    def acknowledge_range(self, offset, length):
        piece = self.now[offset : offset + length]
        self.versions = [overlaid(version, offset, piece) for version in self.versions]

    def objection(self, found):
        """Why the file cannot be `found`, or None."""
        if not min(self.sizes) <= len(found) <= max(self.sizes):
            return f"has {len(found)} bytes, not {min(self.sizes)} to {max(self.sizes)}"
        if self.versions == [found]:
            return None
        for start in range(0, max(self.sizes), SECTOR):
            sector, *allowed = (
                resized(data[start : start + SECTOR], SECTOR) for data in (found, *self.versions)
            )
            if sector in allowed:
                continue
            for index, values in enumerate(zip(sector, *allowed)):
                if values[0] not in values[1:]:
                    return f"has {values[0]} at offset {start + index}, not {set(values[1:])}"
        return None


class Name:
    """After a crash, it must lead to one of the files that it has led to since it was last
    acknowledged. None stands for no file."""

    def __init__(self, file=None):
        self.file = file
        self.acknowledge()

    def change(self, file):
        self.file = file
        self.files.append(file)

    def acknowledge(self):
        self.files = [self.file]

    def objection(self, found):
        if found is None:
            return None if None in self.files else "is missing"
        objections = [file.objection(found) for file in self.files if file]
        return None if None in objections else "; or ".join(objections) or "should not be there"
