"""Checks the package's shape annotations at each call, once `install` has run.

It checks axes and number types, and not which library made an array: JAX takes NumPy's arrays too.
jaxtyping's own import hook would slow every function, while this leaves alone those without shapes.
"""

import ast
import functools
import inspect
import re
import sys
import types
import typing
from importlib.machinery import PathFinder, SourceFileLoader

import jaxtyping
from jaxtyping import AbstractArray


class ShapeError(TypeError):
    pass


def as_name(formula):
    """A formula such as "predicates+1" counts as a name, as its parts are rarely axes of other arguments."""
    return f"n{formula[0].encode().hex()}"


def arrays_in(annotation):
    """The array types that an annotation allows, for arrays of any library."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return tuple(
        each.dtype[typing.Any, re.sub(r"\S*\w[+*]\S*", as_name, each.dim_str)]
        for each in (typing.get_args(annotation) if is_union else [annotation])
        if isinstance(each, type) and issubclass(each, AbstractArray)
    )


cached_arrays_in = functools.cache(arrays_in)


def check_value(value, annotation, where):
    if typing.get_origin(annotation) is tuple and isinstance(value, tuple):
        kinds = typing.get_args(annotation)
        for part, kind in zip(value, kinds[:1] * len(value) if ... in kinds else kinds, strict=False):
            check_value(part, kind, where)
    elif hasattr(value, "dtype") and (kinds := cached_arrays_in(annotation)) and not isinstance(value, kinds):
        raise ShapeError(f"{where} is {value.dtype}{list(value.shape)}, and not {annotation}")


def has_shapes(annotation):
    return bool(arrays_in(annotation)) or (
        typing.get_origin(annotation) is tuple and any(map(has_shapes, typing.get_args(annotation)))
    )


def checked(function):
    shaped = {name: kind for name, kind in function.__annotations__.items() if has_shapes(kind)}
    if not shaped:
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        # Within this context, an axis has one length wherever its name appears.
        with jaxtyping.jaxtyped("context"):
            for name, value in signature.bind(*arguments, **options).arguments.items():
                if name in shaped:
                    check_value(value, shaped[name], f"{function.__qualname__}: {name}")
            result = function(*arguments, **options)
            check_value(result, shaped.get("return"), f"{function.__qualname__}: the result")
        return result

    return wrapper


class CheckingLoader(SourceFileLoader):
    def get_code(self, name):
        """Never cached, or the package would keep its checks outside the tests."""
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(ast.Name("_shapes_checked", ast.Load()), node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module._shapes_checked = checked
        super().exec_module(module)


class CheckingFinder:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name.startswith("dbiased_jax.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = CheckingLoader(name, spec.origin)
        return spec


def install():
    sys.meta_path.insert(0, CheckingFinder())
