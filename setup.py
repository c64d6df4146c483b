"""Bundles ParlAI, unmodified, and the start-up hook through which it finds this plugin.

ParlAI 1.7.2 pins 146 packages at versions that no longer install together, so it cannot be a dependency.
Its wheel is unpacked into a private folder that comes after site-packages on sys.path: a ParlAI that the
user already has wins, and is never overwritten.
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

PARLAI = "parlai==1.7.2"
PARLAI_SHA256 = "b953b9748b6e53f909edae43f9c0167fb1eb1b7a2db86a9ec7327d693406fb5e"
PRIVATE_FOLDER = "parlai_nrq-stock"

# Python runs this line at every start, so it imports nothing until a program imports ParlAI.
START_UP_HOOK = (
    "import sys; sys.meta_path.insert(0, type('ParlaiNrqTrigger', (), {'find_spec': staticmethod("
    "lambda name, path=None, target=None: "
    "__import__('parlai_nrq.host').host.find_first(name) if name in ('parlai', 'projects') else None)})())"
)


def unpack_parlai(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        download = ["pip", "download", "--no-deps", "--only-binary=:all:", "--dest", downloads, PARLAI]
        subprocess.run([sys.executable, "-m", *download], check=True)
        (wheel,) = Path(downloads).glob("*.whl")
        if hashlib.sha256(wheel.read_bytes()).hexdigest() != PARLAI_SHA256:
            raise SystemExit(f"{wheel.name} does not have the expected sha256")
        with zipfile.ZipFile(wheel) as archive:
            packages = [name for name in archive.namelist() if name.startswith(("parlai/", "projects/"))]
            archive.extractall(folder, packages)
            (folder / "LICENSE").write_bytes(archive.read("parlai-1.7.2.dist-info/LICENSE"))


class BuildWithParlai(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            # An editable wheel ignores build_lib. Its scripts go to ROOT/NAME.data/scripts.
            root = Path(self.get_finalized_command("install").install_scripts).parents[1]
        else:
            root = Path(self.build_lib)
            shutil.copyfile("zoo_manifest.json", root / "parlai_nrq/zoo/zoo_manifest.json")
        unpack_parlai(root / PRIVATE_FOLDER)
        (root / "parlai_nrq.pth").write_text(f"{PRIVATE_FOLDER}\n{START_UP_HOOK}\n")


setup(cmdclass={"build_py": BuildWithParlai})
