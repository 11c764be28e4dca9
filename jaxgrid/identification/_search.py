"""A search over the options of `identify`, with Optuna."""

import hashlib
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import as_key, keeping, opened, progress
from ._data import Records, check_count
from ._files import read_neural_ode, write_predictor
from ._fit import Fit
from ._neural_ode import NeuralODE
from ._training import Windows, validate

if TYPE_CHECKING:
    import optuna

_SPACE = {
    "depth": [1, 2, 3],
    "width": [32, 64, 128, 256, 512],
    "channels": [16, 32, 64, 128],
    "activation": ["silu", "gelu", "softplus", "tanh"],
    "learning_rate": (1e-4, 2e-2),
}
_TEST_WINDOWS, _WARM_UP = 4096, 5


class SearchResult(NamedTuple):
    """The best model, its options for `identify`, its test loss, and Optuna's study."""

    model: NeuralODE
    options: dict[str, Any]
    loss: float
    study: "optuna.Study"


def _ended(trial: "optuna.trial.FrozenTrial") -> bool:
    return trial.state.is_finished() and "interrupted" not in trial.user_attrs


@dataclass(frozen=True)
class _Job:
    """A search as a worker process receives it."""

    records: Records
    validation: Records
    test: Records
    key: np.ndarray
    folder: Path
    storage: str | None
    space: Mapping[str, Any]
    method: str
    options: dict[str, Any]
    trial_seconds: float

    def fit(self, options: dict[str, Any]) -> Fit:
        seeds = as_key(self.key)[None]
        return Fit(self.records, self.validation, seeds, self.method, self.options | options)

    def open(self, name: str, worker: int = 0) -> "optuna.Study":
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = str(self.folder / "journal.log")
        backend = JournalFileBackend(journal, JournalFileOpenLock(journal))
        study = optuna.create_study(
            storage=self.storage or optuna.storages.JournalStorage(backend),
            study_name=name,
            pruner=optuna.pruners.PercentilePruner(50, n_startup_trials=5, n_warmup_steps=_WARM_UP),
            load_if_exists=True,
        )
        # A seed that moves with the trials so far keeps a resumed search from repeating itself.
        seed = np.random.SeedSequence([*self.key.tolist(), worker, len(study.trials)])
        study.sampler = optuna.samplers.TPESampler(seed=int(seed.generate_state(1)[0]))
        return study

    def model_path(self, study: "optuna.Study", number: int) -> Path:
        return self.folder / f"{study.study_name}_{number}.npz"

    def objective(self, trial: "optuna.Trial") -> float:
        try:
            return self._test_loss(trial)
        except KeyboardInterrupt:
            trial.set_user_attr("interrupted", True)
            raise

    def _test_loss(self, trial: "optuna.Trial") -> float:
        import optuna

        started = time.monotonic()
        for name, values in self.space.items():
            if isinstance(values, tuple):
                trial.suggest_float(name, *values, log=True)
            else:
                trial.suggest_categorical(name, values)
        fit, state = self.fit(trial.params), None
        for epoch, state in enumerate(fit.run()):
            if not epoch:
                continue
            loss = float(fit.losses(state)[0, -1])
            if not math.isfinite(loss):
                raise FloatingPointError(f"The validation loss of epoch {epoch} is not finite.")
            trial.report(loss, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
            if time.monotonic() - started > self.trial_seconds:
                break
        assert state is not None
        (model,), r = fit.models(state), fit.recipe
        views = [fit.series_of(self.test, "`test`")] * r.members
        windows = Windows.of(views, r.history, r._validation_horizon, _TEST_WINDOWS)
        loss = float(validate(model._networks, windows, r._validation_horizon, r.balanced).mean())
        if not math.isfinite(loss):
            raise FloatingPointError("The test loss is not finite.")
        write_predictor(self.model_path(trial.study, trial.number), model)
        return loss

    def work(self, name: str, worker: int, trials: int, stale: set[int], tick: Any = None) -> None:
        """Run trials until `trials` have begun, not counting those that a stop cut short."""
        study = self.open(name, worker)
        while sum(_ended(t) or t.number not in stale for t in study.trials) < trials:
            study.optimize(self.objective, n_trials=1, catch=FloatingPointError)
            if tick is not None:
                tick()

    def result(self, study: "optuna.Study") -> SearchResult:
        best = study.best_trial
        with opened(self.model_path(study, best.number)) as (header, arrays):
            model = read_neural_ode(header, arrays)
        options = {"method": self.method, **self.options, **best.params}
        return SearchResult(model, options, study.best_value, study)


def _in_processes(job: _Job, name: str, workers: int, tick: Callable[[], None], *work: Any) -> None:
    """Run `job.work` in each. Whatever stops this process, such as Ctrl-C, ends them too."""
    context, others = multiprocessing.get_context("spawn"), multiprocessing.active_children()
    deaf = signal.SIGINT, signal.SIG_IGN
    with ProcessPoolExecutor(workers, context, signal.signal, deaf) as pool:
        try:
            futures = [pool.submit(job.work, name, i, *work) for i in range(workers)]
            while wait(futures, timeout=1).not_done:
                tick()
        except BaseException:
            for process in set(multiprocessing.active_children()) - set(others):
                process.terminate()
            raise
        for future in futures:
            future.result()


def search(
    records: Records,
    validation: Records,
    test: Records,
    *,
    folder: str | os.PathLike[str],
    key: PRNGKeyArray,
    trials: int = 50,
    workers: int = 1,
    space: Mapping[str, list[Any] | tuple[float, float]] | None = None,
    trial_seconds: float = math.inf,
    storage: str | None = None,
    method: str = "residual",
    **options: Any,
) -> SearchResult:
    """Search for the best options of `identify`, using Optuna's TPE sampler.

    Each trial trains one model, and is stopped early (pruned) if its validation loss is worse than
    the median. If a trial diverges, the search continues with the others. Repeat the call to resume
    a search that was stopped.

    Args:
        records: The records to train on.
        validation: The records used for early stopping and pruning.
        test: The records used to choose the best model. They are therefore not an independent test
            of it.
        folder: Holds Optuna's journal and each finished trial's model.
        key: Seeds the sampler and the training.
        trials: The total number of trials, including those of earlier calls.
        workers: The number of processes. With more than one, call this under
            `if __name__ == "__main__":`.
        space: For each option, a list of choices or a logarithmic range `(low, high)`. By default
            `depth`, `width`, `channels`, `activation` and `learning_rate`, except those fixed in
            `options`.
        trial_seconds: A time limit. A trial that exceeds it finishes its epoch, and then ends with
            its best weights.
        storage: A database URL in place of the journal, for workers on several hosts.
        method: As in `identify`.
        options: Options of `identify` to hold fixed, including `history`.
    """
    check_count("trials", trials, 10**6)
    check_count("workers", workers, 1024)
    if space is None:
        space = {name: values for name, values in _SPACE.items() if name not in options}
    for name, values in space.items():
        ranged = isinstance(values, tuple) and len(values) == 2 and 0 < values[0] < values[1]
        if name in ("horizon", "curriculum", "balanced") or not (
            ranged or (isinstance(values, list) and values)
        ):
            raise ValueError(
                f"Cannot search {name!r} over {values!r}. Give a list of choices or a positive "
                "(low, high), for an option that does not change what the loss measures."
            )
    seed, path = np.asarray(jax.random.key_data(as_key(key))), Path(folder)
    job = _Job(
        records, validation, test, seed, path, storage, space, method, options, trial_seconds
    )
    sample = job.fit({name: values[0] for name, values in space.items()})
    held = sample.series_of(test, "`test`")
    if not len(held.anchors(sample.recipe.history, sample.recipe._validation_horizon)):
        raise ValueError("`test` is too short for one window. Give more rows.")
    # The name keeps searches of other data, options or spaces apart in one folder.
    identity = f"{sample.fingerprint()}{sorted(space.items())}".encode() + held.values.tobytes()
    name = hashlib.sha256(identity).hexdigest()[:12]
    path.mkdir(parents=True, exist_ok=True)
    study = job.open(name)
    stale = {trial.number for trial in study.trials if not _ended(trial)}

    with (
        keeping("the best of the finished trials", lambda: job.result(study)),
        progress("Searching", trials, "trial") as bar,
    ):

        def tick() -> None:
            bar.update(sum(map(_ended, study.trials)) - bar.n)

        tick()
        if workers == 1:
            job.work(name, 0, trials, stale, tick)
        else:
            _in_processes(job, name, workers, tick, trials, stale)
    if not any(trial.state.name == "COMPLETE" for trial in study.trials):
        raise FloatingPointError("Every trial diverged. Search lower values of `learning_rate`.")
    return job.result(study)
