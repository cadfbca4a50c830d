"""A job's modelled workers. They start, compile, restore, train and save, each at its cost.

They report to the core with the events that the controller sends, but not after every step: the first
`Progressed` of an attempt promises steady progress, and later ones only book time that was not training.
"""

from collections.abc import Callable

from sliceway.scheduler import Activity, Scheduler, SliceView, actions, events
from sliceway.simulations.engine.baselines import PolicyProfile
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.scenario.schema import Costs
from sliceway.simulations.scenario.workload import SimulatedJob


class WorkloadModel:
    """One job's program, through all of its attempts. Work is counted in seconds at the job's full size."""

    def __init__(
        self,
        job: SimulatedJob,
        costs: Costs,
        profile: PolicyProfile,
        clock: EventQueue,
        scheduler: Scheduler,
        tell: Callable[[events.AttemptEvent], None],
    ) -> None:
        self.spec = profile.adapt(job.spec)
        self.attempt = 0
        self.slices: tuple[SliceView, ...] = ()  # those of the last attempt
        self._work = job.work
        self._costs = costs
        self._profile = profile
        self._clock = clock
        self._scheduler = scheduler
        self._tell = tell
        self._can_save = profile.saves_on_request(self.spec)
        self._is_cached = False  # whether the compile cache has the program
        # Steps only put checkpoints in order, so each save counts as one step.
        self._step = 0
        self._checkpoints: dict[int, float] = {}  # the work that each step in storage holds
        self._done = 0.0
        self._speed = 1.0
        self._asked_to_save = False
        # What the workers are doing, and since when. LOST means stalled, and None stopped.
        self._activity: Activity | None = None
        self._since = 0.0
        self._generation = 0  # raised at each change of activity, which cancels the timer of the last
        self._has_trained = False  # in this attempt
        self._overheads: list[tuple[Activity, float]] = []  # not reported yet

    @property
    def is_running(self) -> bool:
        return self._activity is not None and self._activity is not Activity.LOST

    def list_checkpoints(self, attempt: int) -> events.CheckpointsListed:
        return events.CheckpointsListed(self.spec.name, attempt, tuple(self._checkpoints))

    def start(self, order: actions.Start) -> None:
        costs = self._costs
        self.attempt = order.attempt
        self.slices = order.slices
        self._speed = len(order.slices) / self.spec.slices
        self._asked_to_save = False
        self._has_trained = False
        self._overheads = []
        self._done = 0 if order.resume_step is None else self._checkpoints[order.resume_step]
        compiles = not (order.precompiled or self._is_cached)
        self._start_up(
            [
                (Activity.STARTING, costs.worker_start),
                (Activity.COMPILING, costs.compile if compiles else 0),
                (Activity.RESTORING, costs.restore if order.resume_step is not None else 0),
            ]
        )

    def save(self) -> None:
        """Saves now and trains no further. A save that is already under way is enough."""
        self._asked_to_save = True
        if self._activity is Activity.PRODUCTIVE:
            self._begin_save()

    def stop(self) -> None:
        self._halt(None)

    def stall(self) -> None:
        """One worker is dead, so the others wait for it. The core finds out later."""
        if self.is_running:
            self._halt(Activity.LOST)

    def hang(self) -> None:
        """Stalls after one last step, from which the core's hang timer runs."""
        self.stall()
        self._step += 1
        self._report(steady=False)

    def end_of_run(self) -> None:
        """Books a save or a stall that is under way, which the core would otherwise count as training."""
        if self._activity is Activity.LOST:
            self._overheads.append((Activity.LOST, self._clock.now - self._since))
        self.stop()

    def _start_up(self, stages: list[tuple[Activity, float]]) -> None:
        """Goes through the stages that take any time, and then trains."""
        if self._activity is Activity.COMPILING:
            self._is_cached = self._profile.caches_compiles
        while stages:
            activity, seconds = stages.pop(0)
            if seconds:
                self._overheads.append((activity, seconds))
                self._do(activity, seconds, lambda: self._start_up(stages))
                return
        self._has_trained = True
        self._train()
        self._report()

    def _train(self) -> None:
        """Trains until the next save, or until the work is done."""
        left = max(0, self._work - self._done) / self._speed
        interval = self._scheduler.save_interval(self.spec.name, self._clock.now)
        if interval is not None and interval < left:
            self._do(Activity.PRODUCTIVE, interval, self._begin_save)
        else:
            self._do(Activity.PRODUCTIVE, left, self._complete)

    def _begin_save(self) -> None:
        self._done += (self._clock.now - self._since) * self._speed
        self._do(Activity.SAVING, self._costs.checkpoint, self._commit)

    def _commit(self) -> None:
        self._step += 1
        self._checkpoints = {self._step: self._done}
        self._since = self._clock.now
        self._tell(events.Saved(self.spec.name, self.attempt, self._step, blocked=self._costs.checkpoint))
        # The core may have answered with a Stop.
        if self.is_running and not self._asked_to_save:
            self._train()

    def _complete(self) -> None:
        self.stop()
        self._tell(events.Completed(self.spec.name, self.attempt))

    def _halt(self, activity: Activity | None) -> None:
        """Ends the current activity early, and reports the time that it took from training."""
        now = self._clock.now
        if self._activity is Activity.SAVING and now > self._since:
            self._overheads.append((Activity.SAVING, now - self._since))
        self._generation += 1
        self._activity = activity
        self._since = now
        if not self._has_trained:
            self._overheads = []  # the core books an unfinished start-up by itself
        elif self._overheads:
            self._report()

    def _report(self, steady: bool = True) -> None:
        overheads = tuple(self._overheads)
        self._overheads = []
        can_save = self._can_save and self._has_trained
        self._tell(events.Progressed(self.spec.name, self.attempt, self._step, can_save, steady, overheads))

    def _do(self, activity: Activity, seconds: float, then: Callable[[], None]) -> None:
        self._generation += 1
        self._activity = activity
        self._since = self._clock.now
        self._clock.after(seconds, self._continue, self._generation, then)

    def _continue(self, generation: int, then: Callable[[], None]) -> None:
        if generation == self._generation:
            then()
