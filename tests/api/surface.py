"""The whole public surface, by section."""

import re
import subprocess
import sys
from pathlib import Path

import click

from api import c_surface, python_surface
from tfhost import cli
from tfhost.graph.catalog import find_signature, known_ops
from tfhost.ops.core.registry import find_op

SNAPSHOT = Path(__file__).with_name("released.txt")


def sections():
    return {
        "Python": python_surface.surface(),
        "Commands": command(cli.tfhost, "$ tfhost") | _module_flags("tfhost.tensorflow"),
        "Fused ops": _fused_ops(),
        "C headers": c_surface.headers(),
        "Symbols of the runtime libraries": c_surface.symbols(),
    }


def command(described, path):
    found = {path: ""}
    arguments = [each for each in described.params if isinstance(each, click.Argument)]
    for parameter in described.params:
        if parameter in arguments:
            names = [f"argument{arguments.index(parameter) + 1}"]
            text = "values" if parameter.nargs == -1 else "value"
        else:
            names = parameter.opts + parameter.secondary_opts
            text = "flag" if parameter.is_flag else "values" if parameter.multiple else "value"
        if parameter.required:
            text = f"required {text}"
        elif text == "value" and isinstance(parameter.default, str | int | float):
            text += f" = {parameter.default!r}"
        found |= {f"{path} {name}": text for name in names}
        for choice in getattr(parameter.type, "choices", ()):
            found[f"{path} {names[0]} {choice}"] = ""
    if isinstance(described, click.Group):
        context = click.Context(described)
        for name in sorted(described.list_commands(context)):
            found |= command(described.get_command(context, name), f"{path} {name}")
    return found


def _module_flags(module):
    usage = subprocess.check_output([sys.executable, "-m", module, "--help"], text=True)
    flags = re.findall(r"\[(-[\w-]+)( \w+)?\]", usage)
    return {f"$ python -m {module} {flag}": "value" if value else "flag" for flag, value in flags}


def _fused_ops():
    find_op("_HostDense")  # Loads the module that declares them.
    names = [name for name in known_ops() if re.match("_Host[A-Z]", name)]
    return {key: text for name in names for key, text in op(find_signature(name)).items()}


def op(signature):
    path = f"op {signature.name}"
    found = {path: ""}
    for role, args in (("input", signature.inputs), ("output", signature.outputs)):
        for index, arg in enumerate(args):
            dtype = arg.dtype or arg.type_attr or arg.type_list_attr
            text = f"{arg.name}, {arg.number_attr + ' * ' if arg.number_attr else ''}{dtype}"
            is_optional = signature.defaults.get(arg.number_attr) == 0
            found[f"{path} {role}{index}"] = text if is_optional else f"required {text}"
    for name, attr in signature.attrs.items():
        text = attr.kind if attr.minimum is None else f"{attr.kind} >= {attr.minimum}"
        is_required = attr.default is None
        found[f"{path} {name}"] = (
            f"required {text}" if is_required else f"{text} = {attr.default!r}"
        )
        found |= {f"{path} {name} {choice}": "" for choice in attr.allowed}
    return found
