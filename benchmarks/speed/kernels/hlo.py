"""Reads the kernels of a program from its optimized HLO text."""

import math
import re
from typing import NamedTuple

GROUPED_CONVOLUTION = "grouped convolution"

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"%(?P<name>\S+) = (?P<shape>.+?) (?P<opcode>[a-z-]+)\((?P<operands>[^)]*)\)(?P<attributes>.*)"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_WORKSPACE = re.compile(r"[su]8\[\d+\]\S*\)$")  # a library call's last result
_METADATA_OPCODES = {"after-all", "bitcast", "constant", "get-tuple-element", "parameter", "tuple"}


class Kernel(NamedTuple):
    """One launch. `byte_count` is its operands and results, so it overstates a partial read."""

    name: str
    category: str
    byte_count: int
    source: str


def count_bytes(shape: str) -> int:
    """Returns the size of the arrays in `shape`, such as `(f32[2,3]{1,0}, pred[])`."""
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for bits, dimensions in _ARRAY.findall(shape)
    )


def _categorize(name: str, text: str) -> str:
    """Returns the category of kernel `name`. `text` is its instruction and called computations."""
    if "dim_labels=" in text:
        return GROUPED_CONVOLUTION if "_group_count=" in text else "convolution"
    if "__cublas" in text or " dot(" in text:
        return "matmul"
    match = re.search("transpose|scatter|gather|reduce|concatenate|copy", name)
    return match[0] if match else "elementwise"


def parse_kernels(hlo: str) -> list[Kernel]:
    """Returns the kernels of the entry computation of `hlo`, which must have no loop."""
    bodies = {entry or name: body for entry, name, body in _COMPUTATION.findall(hlo)}
    sizes, kernels = {}, []
    for match in _INSTRUCTION.finditer(bodies["ENTRY "]):
        name, shape, opcode, operands, attributes = match.groups()
        if opcode == "while":
            raise ValueError(f"Cannot count the kernels inside the loop {name}.")
        sizes[name] = count_bytes(_WORKSPACE.sub("", shape) if opcode == "custom-call" else shape)
        if opcode in _METADATA_OPCODES:
            continue
        callees = [bodies[callee] for callee in re.findall(r"calls=%([\w.-]+)", attributes)]
        read_bytes = sum(sizes[operand] for operand in set(re.findall(r"%([\w.-]+)", operands)))
        category = _categorize(name, "\n".join([match[0], *callees]))
        source = "".join(re.findall(r'op_name="([^"]*)"', attributes)[:1])
        kernels.append(Kernel(name, category, sizes[name] + read_bytes, source))
    return kernels
