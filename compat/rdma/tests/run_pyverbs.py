"""Runs rdma-core's own tests of pyverbs, which Debian ships among that package's documentation.

Usage: run_pyverbs.py OWN_ADDRESS TEST...
"""

import gzip
import importlib
import sys
import tempfile
import unittest
from pathlib import Path

SHIPPED = Path("/usr/share/doc/rdma-core/tests")


def unpack(folder: Path) -> None:
    """Makes the package `tests`, without the `__init__.py` that loads every vendor's."""
    package = folder / "tests"
    package.mkdir()
    for file in SHIPPED.glob("[!_]*.py*"):
        text = (
            gzip.decompress(file.read_bytes())
            if file.suffix == ".gz"
            else file.read_bytes()
        )
        (package / file.name.removesuffix(".gz")).write_bytes(text)
    (package / "__init__.py").touch()
    sys.path[:0] = [str(folder), str(package)]


def main() -> int:
    address, *names = sys.argv[1:]
    del sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        unpack(Path(folder))
        importlib.import_module("args_parser").parser.parse_args()
        # The tests look for a device's address in sysfs, where only the kernel's devices are.
        importlib.import_module("tests.base").RDMATestCase._get_ip_mac = (
            lambda case, *place: case.args.append([*place, address, None])
        )
        tests = unittest.defaultTestLoader.loadTestsFromNames(
            [f"tests.{name}" for name in names]
        )
        result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(tests)
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
