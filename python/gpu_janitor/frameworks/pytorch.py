"""PyTorch. Tensors are read through the base class, so that no code of a user's subclass runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..inspection import attributes
from .base import Block, Framework, Pool, describe, in_another_thread


class PyTorch(Framework):
    name = "PyTorch"
    module_name = "torch"

    def pool(self, ordinal: int) -> Pool | None:
        cuda = self.module.cuda
        if not cuda.is_initialized():
            return None
        in_use, reserved = cuda.memory_allocated(ordinal), cuda.memory_reserved(ordinal)
        return Pool(self.name, in_use, reserved - in_use) if reserved else None

    def empty_cache(self, ordinal: int) -> None:
        def empty() -> None:
            self.module.cuda.set_device(ordinal)
            self.module.cuda.empty_cache()

        if self.pool(ordinal):
            in_another_thread(empty)

    def knows(self, kind: type) -> bool:
        return issubclass(kind, (self.module.Tensor, self.module.nn.Module)) or self._is_graph_node(kind)

    def blocks(self, thing: Any) -> Iterator[Block]:
        tensor = self.module.Tensor
        if not issubclass(type(thing), tensor):
            return
        with self.module._C.DisableTorchFunction():
            storage = tensor.untyped_storage(thing)
            dtype, shape = tensor.dtype.__get__(thing), tensor.shape.__get__(thing)
            own_bytes = tensor.numel(thing) * tensor.element_size(thing)
        if storage.device.type == "cuda" and storage.nbytes():
            view = ", a view of a larger tensor" if own_bytes < storage.nbytes() else ""
            description = describe(self.name, dtype, shape) + view
            yield Block(storage.device.index, storage.data_ptr(), storage.nbytes(), description)

    def links(self, thing: Any) -> Iterable[tuple[str, object]]:
        tensor = self.module.Tensor
        if issubclass(type(thing), tensor):
            with self.module._C.DisableTorchFunction():
                node = tensor.grad_fn.__get__(thing)
                # Asking any other tensor for its gradient prints a warning.
                has_gradient = node is None or tensor.retains_grad.__get__(thing)
                gradient = tensor.grad.__get__(thing) if has_gradient else None
            return [(".grad", gradient), (".grad_fn", node)]
        if self._is_graph_node(type(thing)):
            return [("", it) for it in self._kept_for_backward(thing)]
        return ()

    def model_parts(self, thing: Any) -> Iterable[object] | None:
        if not issubclass(type(thing), self.module.nn.Module):
            return None
        own = attributes(thing)
        tables = (own.get(name) for name in ("_parameters", "_buffers", "_modules"))
        return [part for table in tables if table is not None for _, part in table.items()]

    def _is_graph_node(self, kind: type) -> bool:
        """Only PyTorch's own steps. A user's `autograd.Function` could run code."""
        return getattr(self.module._C._functions, kind.__name__, None) is kind

    def _kept_for_backward(self, node: Any) -> Iterator[object]:
        """This is how a list of losses holds on to every batch's activations."""
        yield from (earlier for earlier, _ in node.next_functions)
        yield getattr(node, "variable", None)
        # The names without "raw" unpack the tensor, which under checkpointing runs the model again.
        for name in vars(type(node)):
            if name.startswith("_raw_saved_"):
                # It fails once `backward` has freed the tensor.
                with suppress(RuntimeError):
                    saved = getattr(node, name)
                    for one in saved if isinstance(saved, tuple) else [saved]:
                        yield getattr(one, "data", None)
