"""The modules that stand for TensorFlow's, and the import hook that hands them out."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from tfhost.compat import names, settings
from tfhost.errors import FailedPreconditionError, UnimplementedError


class NotOfferedError(UnimplementedError, AttributeError):
    """It is an AttributeError so that `hasattr` works."""


def not_offered(name: str) -> NotOfferedError:
    return NotOfferedError(
        f"{name} is not offered by tfhost.compat, which only loads models, runs them and reads "
        "files; for anything else, use NumPy or TensorFlow itself"
    )


class Partial:
    """Stands for one of TensorFlow's classes, and says so of the members that it lacks."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise not_offered(f"tensorflow.{type(self).__name__}.{name}")


class _AbsentClass(type):
    """A program may name it in an annotation, in `isinstance` or as a base, but not make one."""

    full_name: str

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        raise not_offered(cls.full_name)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise not_offered(f"{cls.full_name}.{name}")
        return _absent_class(f"{cls.full_name}.{name}")


@cache
def _absent_class(full_name: str) -> _AbsentClass:
    return _AbsentClass(full_name.rpartition(".")[2], (), {"full_name": full_name})


class Namespace(ModuleType):
    """One of TensorFlow's modules. Each name in it is loaded on first use."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        full_name = f"{self.__name__}.{name}"
        members = names.members(self.__name__)
        target = members.get(name)
        value: Any
        if isinstance(target, names.Import):
            value = pkgutil.resolve_name(target)
        elif name in members:
            value = target
        elif name[:1].isupper():
            value = _absent_class(full_name)
        elif names.is_module(full_name):
            value = _namespace(full_name)
        else:
            raise not_offered(full_name)
        setattr(self, name, value)
        return value

    def __call__(self, *_: object, **__: object) -> NoReturn:
        """Under `tf.keras` and its like, a function cannot be told from a module until now."""
        raise not_offered(self.__name__)

    def __dir__(self) -> list[str]:
        return sorted(names.members(self.__name__))


_namespace = cache(Namespace)
ROOT = _namespace("tensorflow")


class _Importer(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in (ROOT.__name__, names.TEXT):
            return None
        if not names.is_module(fullname):
            raise ModuleNotFoundError(str(not_offered(fullname)))
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _namespace(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_IMPORTER = _Importer()


def install(*, allow_io: bool = False) -> None:
    """From now on `import tensorflow` gives `tfhost.compat`, even if TensorFlow is installed.

    `allow_io` lets the ops of the models that it loads read and write any file.
    """
    if sys.modules.get(ROOT.__name__) not in (None, ROOT):
        raise FailedPreconditionError("call tfhost.compat.install() before TensorFlow is imported")
    settings.allow_io = allow_io
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
