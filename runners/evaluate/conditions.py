"""Where, and within which limits, the episodes in a robot's ledger were run. Only like ones make a score."""

from dataclasses import asdict, dataclass
from pathlib import Path

from armkit.envs.identity import EnvIdentity
from armkit.helpers.formats import Document, Format
from armkit.helpers.settings import to_plain
from armkit.runners.policy.checkpoints import SavedPolicy
from armkit.runners.policy.safety import LIMIT_SETTINGS

CONDITIONS = Format(file="unfinished.json", fix="Restore it, or remove it if this is the same evaluation.")
_SETTINGS = ("backend", "task", "tasks", "variation", *LIMIT_SETTINGS)


@dataclass(frozen=True)
class Conditions:
    environment: EnvIdentity | None
    settings: Document

    @classmethod
    def of(cls, environment: EnvIdentity | None, saved: SavedPolicy) -> "Conditions":
        settings = {f"rlbench.{name}": to_plain(getattr(saved.metadata.rlbench, name)) for name in _SETTINGS}
        return cls(environment, settings | dict(saved.overrides))

    def write(self, folder: Path) -> None:
        environment = self.environment and asdict(self.environment.seen_from(folder))
        CONDITIONS.write(folder, {"environment": environment, "settings": self.settings})

    def hold_in(self, folder: Path) -> bool:
        """Whether the ledger there may go on under these. That of an earlier release names none, and may."""
        if not CONDITIONS.exists_in(folder):
            return True
        recorded = CONDITIONS.read(folder)
        try:
            settings, then = recorded["settings"], recorded["environment"]
            then = then and EnvIdentity(**then)
        except (KeyError, TypeError) as error:
            raise CONDITIONS.damaged(folder / CONDITIONS.file, repr(error)) from error
        if then and self.environment and not self.environment.seen_from(folder).succeeds(then):
            return False
        return bool(settings == self.settings)
