"""What a compiled plugin depends on: the headers as a compiler sees them, and the symbols."""

import copy
import re
import subprocess
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

from support import needs
from tfhost.abi import installed

_STANDARD_TYPES = ["bool", "size_t", "va_list"]
_STANDARD_TYPES += [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def symbols():
    """By the names that plugins import. Those that start with `tfhost_` are for the host alone."""
    found = {}
    for label, path in (("private", installed.PRIVATE_RUNTIME), ("real", installed.REAL_RUNTIME)):
        with open(path, "rb") as file:
            table = ELFFile(file).get_section_by_name(".dynsym")
            names = [each.name for each in table.iter_symbols() if each["st_shndx"] != "SHN_UNDEF"]
        for name in names:
            if label == "private":
                name = re.sub("^Sg_", "TF_", name)
            if name.startswith(("TF_", "TFHost_", "_Z")):
                found.setdefault(name.replace("3ttK", "3tsl", 1), []).append(label)
    return {f"symbol {name}": ", ".join(found[name]) for name in sorted(found)}


def headers(include=needs.ROOT / "plugin_abi/include"):
    """With what differs in the layout for TensorFlow 2.21 listed after the rest."""
    found = _declarations(include, [])
    earlier = _declarations(include, ["-DTFHOST_FILESYSTEM_LAYOUT=221"])
    return found | {f"(2.21) {k}": text for k, text in earlier.items() if found.get(k) != text}


def _declarations(include, flags):
    files = sorted(include.glob("tfhost/*.h"))
    source = "".join(f'#include "tfhost/{file.name}"\n' for file in files)
    compiler = [needs.program("gcc"), *flags, f"-I{include}", "-xc", "-"]
    found = {f"header tfhost/{file.name}": "" for file in files}
    with tempfile.TemporaryDirectory() as folder:
        # pycparser cannot read the system's headers, so it gets empty ones.
        for file in files:
            for name in re.findall(r"#include <(.+)>", file.read_text()):
                Path(folder, name).touch()
        options = ["-E", "-P", "-dD", "-nostdinc", f"-I{folder}", "-D__attribute__(x)="]
        text = subprocess.check_output([*compiler, *options], input=source, text=True)
        entries = [*_macros(text), *_parsed(text)]
        prints = "".join(f'printf("%lld\\n", (long long)({value}));\n' for *_, value in entries)
        program = f"#include <stdio.h>\n{source}int main(void) {{\n{prints}}}\n"
        subprocess.run([*compiler, "-o", f"{folder}/values"], input=program, text=True, check=True)
        values = subprocess.check_output([f"{folder}/values"], text=True).split()
    for (name, template, _), value in zip(entries, values, strict=True):
        found[name] = template.replace("{}", value)
    return found


# These yield a name, its description, and the C expression whose value replaces any `{}` in that.


def _macros(text):
    for name, body in re.findall(r"^#define ((?:TF|TP|GO|TFHOST)_\w+)(.*)", text, re.M):
        if name.endswith(("_SIZE", "_API", "_VERSION")):
            yield f"macro {name}", "at least {}", name
        elif body.strip().isdigit():
            yield f"macro {name}", "{}", name
        elif not name.endswith("_H_"):
            yield f"macro {name}", "", 0


def _parsed(text):
    code = "".join(f"typedef int {name};" for name in _STANDARD_TYPES)
    code += re.sub(r"^#.*", "", text, flags=re.M)
    for node in CParser().parse(code).ext[len(_STANDARD_TYPES) :]:
        node = node.decl if isinstance(node, c_ast.FuncDef) else node
        inner = getattr(node.type, "type", None)
        if isinstance(node.type, c_ast.FuncDecl):
            yield f"function {node.name}", _type(node), 0
        elif isinstance(inner, c_ast.Enum) and inner.values:
            yield f"enum {node.name}", "{} bytes", f"sizeof({node.name})"
            for each in inner.values.enumerators:
                yield f"enum {node.name}.{each.name}", "{}", each.name
        elif isinstance(inner, c_ast.Struct | c_ast.Union) and inner.decls:
            yield from _layout(node.name, inner.decls)
        elif node.name:
            yield f"type {node.name}", _type(node), 0


def _layout(name, fields):
    # Only a struct whose size is passed with it can grow at its end.
    can_grow = fields[0].name == "struct_size" or name.endswith("Ops")
    yield f"struct {name}", "at least {} bytes" if can_grow else "{} bytes", f"sizeof({name})"
    for field in fields:
        offset = f"offsetof({name}, {field.name})"
        yield f"struct {name}.{field.name}", f"at {{}}, {_type(field)}", offset


def _type(declaration):
    """Without the names of parameters, which callers do not depend on."""

    def unname(node):
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
        for child in node:
            unname(child)

    node = copy.deepcopy(declaration.type)
    unname(node)
    return " ".join(CGenerator().visit(c_ast.Typename(None, [], None, node)).split())
