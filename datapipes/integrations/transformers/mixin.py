"""`TrainerMixin`"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.utils.data import IterDataPipe

from datapipes.collate.collator import ROW_MASK
from datapipes.integrations.accelerate import mark_unprepared
from datapipes.integrations.loader import Loader
from datapipes.integrations.traced import TracedEpoch
from datapipes.integrations.transformers import trl
from datapipes.integrations.transformers.boundaries import check_boundaries
from datapipes.integrations.transformers.evaluation import EvaluationBatches, check_arguments, evaluate
from datapipes.integrations.transformers.inputs import ModelInputs, without_first_labels
from datapipes.integrations.transformers.parallelism import check_parallelism, on_one_gpu
from datapipes.integrations.transformers.repeats import learning_nothing_from_repeats, without_repeats
from datapipes.integrations.transformers.training import TrainingBatches, skipping_none_of_ours, training_batches
from datapipes.loader.after_sink import split_pipe
from datapipes.loader.sink import Sink
from datapipes.stream.graph import all_stages
from datapipes.stream.stage import OwnStage

if TYPE_CHECKING:
    _Trainer: Any
else:
    _Trainer = object


class TrainerMixin(_Trainer):
    """Lets transformers' `Trainer`, or a subclass of it, take pipes that end in `distribute_even` as its data sets.

    The pipe makes the batches, so `per_device_train_batch_size` and `data_collator` do not apply to it. Checkpoints
    hold the loader's state. `evaluate` and `predict` see each row once, and give results in the source's order.
    A mixture's results come source by source. Those of `collate_causal_lm` come one for each row or pack, padded with
    -100. `auto_find_batch_size`, `batch_eval_metrics` and `eval_do_concat_batches=False` are refused.

    The state is the checkpoint's `loader_state.json`. Set `max_steps`, and no strategy of "epoch", if the pipe has no
    `len()`, if its steps vary by epoch, or if a resume changes the number of updates in an epoch.

    Example:
        >>> class Trainer(dp.TrainerMixin, transformers.Trainer): ...
        >>> Trainer(model, args, train_dataset=pipe, eval_dataset=valid).train(resume_from_checkpoint=last)
    """

    _training: TrainingBatches | None = None  # while `train` runs on a pipe
    _checkpoint: str | None = None  # that it goes on from

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if any(base.__module__ == "transformers.trainer" for base in cls.__mro__[: cls.__mro__.index(TrainerMixin)]):
            raise TypeError(f"Name dp.TrainerMixin first, as in class {cls.__name__}(dp.TrainerMixin, Trainer).")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, OwnStage | Loader):
                _check_end(argument)  # before the Trainer complains that there is no len()
        if trl.is_sft_trainer(self):
            trl.initialize(self, super().__init__, self._takes, *args, **kwargs)
        else:
            super().__init__(*args, **kwargs)
        self._has_causal_loss = False  # known from a pipe's first batch
        self._traced: dict[Any, TracedEpoch] = {}  # by pipe, so that each is prepared once
        self._tested: dict[Any, int] = {}  # by pipe, the id of the model that has passed `check_boundaries`

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As the Trainer's."""
        from transformers.trainer_utils import get_last_checkpoint

        last = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else None
        self._checkpoint = last if isinstance(resume_from_checkpoint, bool) else resume_from_checkpoint
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        for pipe in filter(self._takes, evaluated):
            check_arguments(self.args)
            check_parallelism(self, pipe, training=False)
        self._forget_evaluation()
        try:
            with ExitStack() as stack:
                if self._takes(self.train_dataset):
                    stack.enter_context(on_one_gpu(self.args))
                    stack.enter_context(learning_nothing_from_repeats(self))
                    if not hasattr(super(), "get_resumed_dataloader"):
                        stack.enter_context(skipping_none_of_ours())
                return super().train(self._checkpoint or resume_from_checkpoint, *args, **kwargs)
        finally:
            if self._training is not None:
                self._training.loader.close()
            self._training = self._checkpoint = None

    # The calls that the Trainer makes.

    def get_train_dataloader(self) -> Any:
        if not self._takes(self.train_dataset):
            return super().get_train_dataloader()
        check_parallelism(self, self.train_dataset, training=True)
        args = self.args
        loader = Loader(
            self.train_dataset,
            args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
            multiprocessing_context=getattr(args, "dataloader_multiprocessing_context", None),
        )
        inputs = ModelInputs(self)
        convert: Callable[[Any], Any] = partial(self._convert, self.train_dataset, inputs)
        if loader._engine.masks_rows and ROW_MASK not in inputs.arguments:
            convert = partial(without_repeats, convert)
        self._training = training_batches(self, loader, convert, self._checkpoint)
        return self._training

    def get_total_train_batch_size(self, args: Any) -> float:
        """The Trainer counts its samples by this."""
        if self._training is None:
            return super().get_total_train_batch_size(args)
        return self._training.rows_per_update()

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingBatches):  # its state has put it in its place
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        pipe = self.eval_dataset if eval_dataset is None else eval_dataset
        pipe = self.eval_dataset[pipe] if isinstance(pipe, str) else pipe
        return self._to_evaluate(pipe) if self._takes(pipe) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if self._takes(test_dataset):
            return self._to_evaluate(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        run_loop = partial(super().evaluation_loop, *arguments)
        if isinstance(dataloader, EvaluationBatches):
            return evaluate(self, dataloader, run_loop, metric_key_prefix)
        return run_loop()

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, TrainingBatches | EvaluationBatches):
            return dataloader.loader._engine.indexed().count_rows()
        return super().num_examples(dataloader)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint begins with this call, so none that is complete lacks the loader's state."""
        if _internal_call and output_dir and self._training is not None and self.args.should_save:
            self._training.save(output_dir)
        super().save_model(output_dir, _internal_call)

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL calls it for what `evaluate` is given."""
        is_ours = self._takes(dataset) or trl.is_stand_in(dataset)
        return dataset if is_ours else super()._prepare_dataset(dataset, *args, **kwargs)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        """What the loss is divided by. transformers leaves first labels out only in later versions, for some models."""
        counted = list(map(without_first_labels, batch_samples)) if self._has_causal_loss else batch_samples
        return super()._get_num_items_in_batch(counted, device)

    def _forget_evaluation(self) -> None:
        """After an `evaluate`, Accelerate 1.16 takes the model for prepared, and ranks would train without DDP."""
        if self.model_wrapped is self.model and self.accelerator.distributed_type.startswith("MULTI_"):
            mark_unprepared(self.model)

    def _takes(self, dataset: Any) -> bool:
        """Whether it is a pipe of ours. Others are left to the Trainer."""
        if isinstance(dataset, Loader):
            _check_end(dataset)
        stages = all_stages(dataset) if isinstance(dataset, IterDataPipe) else []
        if not any(isinstance(stage, OwnStage | Sink) for stage in stages):
            return False
        _check_end(dataset)
        return True

    def _convert(self, pipe: Any, inputs: ModelInputs, batch: Any) -> Any:
        """The model's arguments. The model is tested at a pipe's first batch, since only then is it on its devices."""
        batch = trl.with_labels(batch) if trl.is_sft_trainer(self) else batch
        self._has_causal_loss = inputs.has_causal_loss
        if self._tested.get(pipe) != id(self.model):
            check_boundaries(self, pipe, inputs, batch)
            self._tested[pipe] = id(self.model)
        return inputs(batch)

    def _to_evaluate(self, pipe: Any) -> EvaluationBatches:
        check_arguments(self.args)
        check_parallelism(self, pipe, training=False)
        if pipe not in self._traced:
            context = getattr(self.args, "dataloader_multiprocessing_context", None)
            self._traced[pipe] = TracedEpoch(pipe, self.args.dataloader_num_workers, context)
        return EvaluationBatches(self._traced[pipe], partial(self._convert, pipe, ModelInputs(self)))


def _check_end(pipe: Any) -> None:
    if isinstance(pipe, Loader):
        raise TypeError("The Trainer makes its own loader. Pass it the pipe, and set dataloader_num_workers.")
    split_pipe(pipe, "The Trainer")
