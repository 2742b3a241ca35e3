"""Prints where this Python looks for packages that are installed under a prefix."""

import os
import site
import sys

lib = os.path.join(os.path.abspath(sys.argv[1]), "lib")
searched = [path for path in site.getsitepackages() if path.startswith(lib + "/")]
usual = f"{lib}/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
print(searched[0] if searched else usual)
