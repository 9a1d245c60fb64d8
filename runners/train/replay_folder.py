"""Where a run's replay is: in `replay/`, or in a folder under `replay.path` that this links to.

Such a folder's name ends in a digest of its run's path. A copy of the run links to the same folder, and a run
cannot tell whether it was copied or moved. So a run writes only to a folder whose name has its own digest.
"""

import logging
import shutil
import uuid
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import new_folder, set_aside
from armkit.helpers.formats import REPLAY_MANIFEST
from armkit.helpers.locks import Lock
from armkit.replay.journal import LOCK_FILE
from armkit.replay.storage import Snapshot, snapshot_key

logger = logging.getLogger(__name__)


class ReplayFolder:
    def __init__(self, run: Path, root: str | None) -> None:
        """`root` is `replay.path`."""
        self._run, self._path = run, run / "replay"
        self._root = None if root is None else Path(root).expanduser().resolve()
        self._digest = sha256(bytes(run.resolve())).hexdigest()[:8]

    def create(self) -> Path:
        """An empty replay folder, which replaces any that the run has."""
        self.remove()
        if self._root is None:
            return self._path
        folder = self._new_name(self._root)
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise ArmkitError(
                f"Cannot create {folder}: {error.strerror}. Choose another replay.path."
            ) from error
        return self._link(folder)

    def find(self, snapshot: Snapshot) -> Path:
        """The folder to resume with, which may be a new copy of another run's."""
        if self._path.is_dir() and any(self._path.iterdir()):
            if not self._path.is_symlink():
                return self._path
            folder = self._path.resolve()
        else:
            folder = self._search(snapshot)
        return self._link(folder if self._is_own(folder) else self._copy(folder))

    def set_aside(self) -> None:
        if self._path.exists():
            logger.warning(f"What is left of the old replay is in {set_aside(self._path)}.")

    def remove(self) -> None:
        if not self._path.is_symlink() or self._is_own(self._path.resolve()):
            shutil.rmtree(self._path.resolve(), ignore_errors=True)
        self._path.unlink(missing_ok=True)

    def _is_own(self, folder: Path) -> bool:
        return folder.name.endswith(f"-{self._digest}")

    def _new_name(self, parent: Path) -> Path:
        return parent / f"{self._run.name}-{uuid.uuid4().hex[:12]}-{self._digest}"

    def _search(self, snapshot: Snapshot) -> Path:
        """The folder whose manifest lists this snapshot, for a run whose link is missing or broken."""
        key = snapshot_key(snapshot).encode()
        manifests = self._root.glob(f"[!.]*/{REPLAY_MANIFEST.file}") if self._root else ()
        for manifest in sorted(manifests, key=lambda path: not self._is_own(path.parent)):
            with suppress(OSError):  # The folder may be shared with other people.
                if key in manifest.read_bytes():
                    return manifest.parent
        target = f", as is {self._path.readlink()}, to which it links" if self._path.is_symlink() else ""
        searched = f", and {self._root} holds none of this run" if self._root else ""
        raise DamagedError(f"The replay {self._path} is missing{target}{searched}.")

    def _copy(self, source: Path) -> Path:
        folder = self._new_name(self._root or source.parent)
        busy = f"{self._run} shares the replay in {source} with a run that is training. Stop that one first."
        try:
            for left_by_a_kill in folder.parent.glob(f".*{self._digest}*.partial"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            with Lock(source / LOCK_FILE, busy=busy), new_folder(folder) as partial:
                for file in source.iterdir():
                    if file.is_file() and not file.name.startswith(LOCK_FILE):
                        shutil.copyfile(file, partial / file.name)
        except OSError as error:
            raise ArmkitError(
                f"Cannot copy the replay in {source}, which another run may need, to {folder.parent}: "
                f"{error.strerror}. Set replay.path to a writable folder with room."
            ) from error
        logger.warning(
            f"The replay in {source} may be another run's, so this one goes on with a copy, {folder}. "
            "Delete the first if no other copy of the run needs it."
        )
        return folder

    def _link(self, folder: Path) -> Path:
        if self._path.resolve() != folder:
            # The link is a convenience, which some file systems refuse.
            with suppress(OSError):
                self._path.unlink(missing_ok=True)
                self._path.symlink_to(folder, target_is_directory=True)
        return folder
