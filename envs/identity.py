"""Which environment, and which version of its tasks, a run or an evaluation took place in."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from armkit.envs.backends import env_config
from armkit.envs.config import EnvConfig
from armkit.envs.user_code import UserCode


@dataclass(frozen=True, kw_only=True)
class EnvIdentity:
    """What identifies an environment beyond the settings. It holds names and digests, never code."""

    name: str
    """The backend's, or that of the user's file, function or class."""
    digest: str | None
    """Of the user's environment. None for a built-in or installed backend."""
    simulated: bool
    task_versions: dict[str, str]
    """By task, as its expert labels it. That of a user's task ends with the digest of its code."""
    has_users_code: bool
    bases: list[str] = field(default_factory=list)
    """The names of the environments that the user's class extends."""
    file: str | None = None
    """The full path of the user's environment, if it has one."""
    relative_file: str | None = None
    """The same path relative to this record's folder, which is unchanged when a whole project moves."""

    @classmethod
    def of(cls, code: UserCode, config: EnvConfig) -> "EnvIdentity":
        backend, is_users = code.backend(config.backend), code.env is not None
        # Versions are labelled under the backend's default settings, since a run's own are compared anyway.
        plain = (env_config(backend, {"task": task, "tasks": ()}) for task in config.task_names)
        versions = {each.task: backend.expert.label(each) for each in plain} if backend.expert else {}
        file = code.env_file if is_users else None
        return cls(
            name=code.env_name if is_users else backend.name,
            digest=code.env_digest if is_users else None,
            simulated=backend.simulated,
            task_versions=versions,
            has_users_code=is_users or code.task is not None,
            bases=code.env_bases if is_users else [],
            file=str(file.resolve()) if file else None,
        )

    def seen_from(self, folder: Path) -> "EnvIdentity":
        return replace(self, relative_file=self.file and os.path.relpath(self.file, folder.resolve()))

    def continues(self, then: "EnvIdentity") -> bool:
        """Whether this is still the environment `then`: unchanged, or edited, extended, renamed or moved."""
        if then.name in self.bases or self.name in then.bases:
            return True
        same_name, same_code = self.name == then.name, self.digest == then.digest
        if not (self.file and then.file):
            return same_name or same_code
        file, earlier = Path(self.file), Path(then.file)
        moved_along = self.relative_file is not None and self.relative_file == then.relative_file
        if file.parent == earlier.parent or moved_along:
            return same_name or same_code
        # A copy in another folder may read another robot's address from the files beside it.
        if os.path.exists(earlier):  # noqa: PTH110  Path.exists raises in another user's home.
            return False
        return same_code or (same_name and file.parent.name == earlier.parent.name)

    @property
    def title(self) -> str:
        return f"{self.name} {self.digest[:6]}" if self.digest else self.name

    @property
    def task_version(self) -> str:
        return "+".join(self.task_versions.values())

    def changed_tasks(self, other: "EnvIdentity") -> list[str]:
        """The tasks that both have, in different versions."""
        return [
            task for task, ours in self.task_versions.items() if other.task_versions.get(task, ours) != ours
        ]


def same_env(one: EnvIdentity | None, other: EnvIdentity | None) -> bool:
    """For two runs of one backend. None, from a release that stored no identity, matches no user's code."""
    if one is None or other is None:
        return not any(each and each.has_users_code for each in (one, other))
    return (one.name, one.digest) == (other.name, other.digest) and not one.changed_tasks(other)
