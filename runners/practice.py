"""Practice episodes at the replay ratio, in the order of their index whichever worker plays them."""

from collections import deque
from collections.abc import Callable, Iterator

from armkit.helpers.seeds import scene_seed
from armkit.runners.config import RunConfig
from armkit.runners.players import Pending, Players
from armkit.runners.progress import Progress
from armkit.runners.rollout import Job, Rollout


class Practice:
    def __init__(
        self,
        config: RunConfig,
        seed: int,
        players: Players,
        *,
        ahead: int = 0,
        weights: Callable[[], bytes] | None = None,
    ) -> None:
        """Keep `ahead` episodes under way while the learner updates.

        `weights` packs the learner's current weights, unless the player shares the learner's agent.
        """
        self._framework, self._batch_size = config.framework, config.replay.batch_size
        self._seed, self._players, self._ahead, self._weights = seed, players, ahead, weights
        self._pending: deque[Pending] = deque()

    def due(self, progress: Progress) -> Iterator[Rollout]:
        """The episodes that the next update needs. The caller counts each in `progress` as it comes."""
        framework = self._framework
        updates = progress.update + 1 - framework.demo_iterations
        if updates <= 0:
            return
        needed: float = max(
            framework.transitions_before_train - progress.demo_transitions, framework.random_steps
        )
        if framework.replay_ratio is not None:
            needed += updates * self._batch_size / framework.replay_ratio
        while progress.env_steps < needed:
            yield self._next(progress)
        if framework.replay_ratio is None:
            yield from self._without_waiting(progress, updates)

    def _without_waiting(self, progress: Progress, updates: int) -> Iterator[Rollout]:
        if not self._ahead:
            # In the learner's own process nothing plays meanwhile, so each update gets an episode.
            if progress.episodes < updates:
                yield self._next(progress)
            return
        self._queue(progress, self._ahead)
        for _ in range(self._ahead):
            if not self._pending[0].done():
                return
            yield self._next(progress)

    def _next(self, progress: Progress) -> Rollout:
        self._queue(progress, self._ahead + 1)
        return self._pending.popleft().result()

    def _queue(self, progress: Progress, count: int) -> None:
        weights = self._weights() if self._weights and len(self._pending) < count else None
        while len(self._pending) < count:
            job = Job(
                scene=scene_seed("practice", self._seed, progress.episodes + len(self._pending)),
                explore=True,
                practice=True,
                random_steps=max(self._framework.random_steps - progress.env_steps, 0),
            )
            self._pending.append(self._players.submit(job, weights))
