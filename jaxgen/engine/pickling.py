"""Pickling a job for the workers of a cluster, with any Equinox module that a user defined in a script or notebook."""

import dataclasses
import io
import types
from typing import Any

import cloudpickle
import equinox as eqx


def serialize_job(job: object) -> bytes:
    """Return the pickle of `job`, which `pickle.loads` reads."""
    buffer = io.BytesIO()
    _ModulePickler(buffer).dump(job)
    return buffer.getvalue()


class _ModulePickler(cloudpickle.Pickler):
    """cloudpickle recreates a class as an empty one, but Equinox fixes a module's fields when its class is created."""

    def reducer_override(self, value: Any) -> Any:
        reduction = super().reducer_override(value)
        if reduction is NotImplemented or not (isinstance(value, type) and issubclass(value, eqx.Module)):
            return reduction
        fields = {
            field.name: {"default": field.default, "kw_only": field.kw_only, "metadata": dict(field.metadata)}
            for field in dataclasses.fields(value)
        }
        return _create_module_class, (value.__name__, value.__bases__, fields), *reduction[2:]


def _create_module_class(name: str, bases: tuple[type, ...], fields: dict[str, dict[str, Any]]) -> type:
    namespace = {field: dataclasses.field(**options) for field, options in fields.items()}
    namespace["__annotations__"] = dict.fromkeys(fields, object)
    return types.new_class(name, bases, exec_body=lambda body: body.update(namespace))
