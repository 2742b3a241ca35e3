"""The step of from_pretrained that fills a model, in each framework.

All three resolve the files, the configuration and the types, build an empty model, and call
`_load_pretrained_model`. Only that call is replaced, so the rest is the framework's own: missing
weights, ties, computed buffers, the generation config, adapters and the report.

Neither `run` nor `replay` passes the device map on. It would start the allocator's warm-up, which
claims the model's size again on a GPU.
"""

# The frameworks need not be installed where this is checked.
# mypy: disable-error-code="import"

from __future__ import annotations

import abc
import dataclasses
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

STEP = "_load_pretrained_model"

# What a load leaves behind besides tensors, as JSON.
Notes = dict[str, Any]


class Step(abc.ABC):
    """One call of the step, with its arguments by name."""

    files: list[str]
    device_map: dict[str, Any] | None
    quantizer: Any

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._function, self._arguments = function, arguments
        self.module = sys.modules[function.__module__]
        self.model = arguments["model"]
        #: What `run` returned to the framework.
        self.result: Any = None

    def stock(self, **changes: Any) -> Any:
        return self._function(**{**self._arguments, **changes})

    def config(self) -> dict[str, Any]:
        config = self.model.config
        return dict(config if isinstance(config, Mapping) else config.to_dict())

    @abc.abstractmethod
    def options(self) -> list[Any]:
        """What decides the weights, apart from the files, the config and the empty model."""

    @abc.abstractmethod
    def run(self) -> tuple[Collection[str], Notes]:
        """Loads the files into host memory. Returns the names that they lack, and notes."""

    @abc.abstractmethod
    def replay(self, notes: Notes) -> Any:
        """Does and returns what `run` did, but reads no tensor."""

    def adopt(self, tensors: Mapping[str, Any]) -> None:  # noqa: B027
        """Marks tensors as the framework marks those that it has loaded."""


def _refuse_mismatches(mismatched: Collection[Any]) -> None:
    if mismatched:
        raise ValueError("some of its shapes differ from the checkpoint's")


class Transformers5(Step):
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self._config = arguments["load_config"]
        self._conversions = self._config.weight_mapping or []
        self.files = arguments["checkpoint_files"]
        self.device_map, self.quantizer = self._config.device_map, self._config.hf_quantizer

    def options(self) -> list[Any]:
        conversions = [
            [repr(each), each.scope_prefix, each.base_model_prefix]
            + [[type(op).__name__, vars(op)] for op in getattr(each, "operations", ())]
            for each in self._conversions
        ]
        # It is made from a set, whose order differs between processes.
        in_fp32 = sorted(self._config.dtype_plan.items())
        return [self._config.dtype, in_fp32, conversions]

    def run(self) -> tuple[Collection[str], Notes]:
        self.result = self.stock(load_config=dataclasses.replace(self._config, device_map=None))
        report = self.result[0]
        _refuse_mismatches(report.mismatched_keys)
        if report.error_msgs or report.conversion_errors:
            raise ValueError("the framework found errors in its checkpoint")
        return report.missing_keys, {
            "missing": sorted(report.missing_keys),
            "unexpected": sorted(report.unexpected_keys),
            "conversions": [n for n, each in enumerate(self._conversions) if each.was_used()],
        }

    def replay(self, notes: Notes) -> Any:
        # save_pretrained undoes these.
        self.model._weight_conversions = [self._conversions[n] for n in notes["conversions"]]
        report = self.module.LoadStateDictInfo(
            missing_keys=set(notes["missing"]),
            unexpected_keys=set(notes["unexpected"]),
            mismatched_keys=set(),
            error_msgs=[],
            conversion_errors={},
            skipped_pp_keys=set(),
        )
        return report, None

    def adopt(self, tensors: Mapping[str, Any]) -> None:
        for tensor in tensors.values():
            tensor._is_hf_initialized = True


class Transformers4(Step):
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self.files = arguments["checkpoint_files"]
        self.device_map, self.quantizer = arguments["device_map"], arguments["hf_quantizer"]
        self._index = arguments["sharded_metadata"]

    def options(self) -> list[Any]:
        named = (self._arguments[name] for name in ("dtype", "key_mapping"))
        in_fp32 = self._arguments["keep_in_fp32_regex"]
        return [*named, in_fp32 and in_fp32.pattern, self._index and self._index["weight_map"]]

    def _checkpoint_keys(self) -> list[str]:
        if self._index:
            return list(self._index["all_checkpoint_keys"])
        how = {"map_location": "meta", "weights_only": self._arguments["weights_only"]}
        return list(self.module.load_state_dict(self.files[0], **how))

    def run(self) -> tuple[Collection[str], Notes]:
        # The list that the step returns leaves out names that a model does not want reported.
        missing: set[str] = set()
        allocate = self.model._move_missing_keys_from_meta_to_cpu

        def note_and_allocate(names: list[str], *rest: Any) -> None:
            missing.update(names)
            allocate(names, *rest)

        keys = self._checkpoint_keys()
        self.model._move_missing_keys_from_meta_to_cpu = note_and_allocate
        try:
            self.result = self.stock(device_map=None)
        finally:
            del self.model._move_missing_keys_from_meta_to_cpu
        _refuse_mismatches(self.result[3])
        return missing, {"keys": keys}

    def replay(self, notes: Notes) -> Any:
        index = {"all_checkpoint_keys": notes["keys"]}
        return self.stock(device_map=None, state_dict={}, sharded_metadata=index)


class Diffusers(Step):
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self.files = arguments["resolved_model_file"]
        self.device_map, self.quantizer = arguments["device_map"], arguments["hf_quantizer"]

    def options(self) -> list[Any]:
        names = "dtype", "keep_in_fp32_modules", "low_cpu_mem_usage"
        return [*(self._arguments[name] for name in names), sorted(self._arguments["loaded_keys"])]

    def run(self) -> tuple[Collection[str], Notes]:
        state = None
        # A single file was read before its version was noted, and may have been replaced since.
        if self._arguments["state_dict"] is not None:
            state = self.module.load_state_dict(self.files[0])
            self.model._fix_state_dict_keys_on_load(state)
        self.result = self.stock(device_map=None, state_dict=state)
        _refuse_mismatches(self.result[3])
        return set(self.result[1]), {}

    def replay(self, notes: Notes) -> Any:
        nothing: dict[str, Any] = {"state_dict": None, "resolved_model_file": []}
        return self.stock(device_map=None, is_parallel_loading_enabled=False, **nothing)


# The releases whose loaders have been read and tested. The step is private, and changes.
RELEASES: dict[str, dict[str, type[Step]]] = {
    "transformers": {"4.57": Transformers4, "5.17": Transformers5},
    "diffusers": {f"0.{minor}": Diffusers for minor in range(35, 41)},
}

# Where each framework defines from_pretrained and the step.
BASE_CLASSES = {
    "transformers.modeling_utils": "PreTrainedModel",
    "diffusers.models.modeling_utils": "ModelMixin",
}
