"""From an Avro schema to the kernel's program, and to the slots that it fills."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from streamer.decode.formats.avro.schema import AvroNode
from streamer.kernels import avro_program as op

_SCALARS = {
    "long": op.LONG,
    "int": op.INT,
    "enum": op.ENUM,
    "string": op.STRING,
    "bytes": op.BYTES,
    "fixed": op.FIXED,
    "boolean": op.BOOLEAN,
    "float": op.FLOATING,
    "double": op.FLOATING,
}
_SIZES = {"float": 4, "double": 8}


@dataclass(frozen=True, eq=False)
class Target:
    """Where the values of a node go. A union's branches and an array's item hold only those that occur."""

    node: AvroNode
    slot: int = op.NONE
    parts: tuple["Target", ...] = ()
    # For a scalar that stands in for the union of it and null.
    null_branch: int = op.NONE

    @property
    def optional_record(self) -> "Target | None":
        choices = [self.parts[number] for number in self.node.choices] if self.node.layout == "union" else []
        return choices[0] if len(choices) == 1 and choices[0].node.layout == "record" else None


class Program:
    def __init__(
        self, root: AvroNode, wanted: Collection[str], parts: Mapping[str, Collection[str]] = {}
    ) -> None:
        self.slots = 0
        self.fields: dict[str, Target] = {}
        self._rows: list[list[int]] = []
        # Optional records of one type, such as an envelope's two rows, fill the same slots.
        self._shared: dict[object, Target] = {}
        for name, node in zip(root.field_names, root.children, strict=True):
            if name in parts and node.layout == "record":
                within = {part.lower() for part in parts[name]}
                members = zip(node.field_names, node.children, strict=True)
                target = Target(
                    node, parts=tuple(self._target(each, n.lower() in within) for n, each in members)
                )
            else:
                target = self._target(node, name in wanted, may_share=name in wanted)
            self._write(target)
            if name in wanted:
                self.fields[name] = target
        self._add(op.END)
        self.instructions = np.array(self._rows, np.int64).ravel()

    def _target(self, node: AvroNode, is_read: bool, *, may_share: bool = False) -> Target:
        null_branch = op.NONE
        if node.layout == "union" and len(node.choices) == 1:
            [number] = node.choices
            choice = node.children[number]
            if choice.layout in _SCALARS and len(node.children) == 2:
                node, null_branch = choice, 1 - number
            elif choice.layout == "record" and may_share:
                if (shape := _shape(choice)) not in self._shared:
                    self._shared[shape] = self._target(choice, True)
                parts = (self._shared[shape] if part is choice else Target(part) for part in node.children)
                return Target(node, self._new_slot(), tuple(parts))
        has_cells = is_read and node.layout not in ("record", "null", "recursion")
        children = tuple(self._target(child, is_read) for child in node.children)
        return Target(node, self._new_slot() if has_cells else op.NONE, children, null_branch)

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _write(self, target: Target) -> None:
        node = target.node
        if node.layout in _SCALARS:
            # No record is as long as a size that the program could not hold.
            argument = _SIZES.get(node.layout) or len(node.symbols) or min(node.size, 2**62)
            self._add(_SCALARS[node.layout], target.slot, argument, target.null_branch)
        elif node.layout == "record":
            for part in target.parts:
                self._write(part)
        elif node.layout == "union":
            self._write_union(target)
        elif node.layout == "array" and not node.children[0].takes_no_bytes:
            self._add(op.ARRAY)
            start, item = len(self._rows), self._add(op.ITEM, target.slot)
            self._write(target.parts[0])
            self._add(op.JUMP, argument=start)
            item[op.ARGUMENT] = len(self._rows)
        elif node.layout != "null":
            self._add(op.GIVE_UP)

    def _write_union(self, union: Target) -> None:
        self._add(op.UNION, union.slot, len(union.parts))
        jumps, exits = [self._add(op.JUMP) for _ in union.parts], []
        for jump, branch in zip(jumps, union.parts, strict=True):
            if branch.node.layout == "null":
                exits.append(jump)
                continue
            jump[op.ARGUMENT] = len(self._rows)
            self._write(branch)
            if branch is not union.parts[-1]:
                exits.append(self._add(op.JUMP))
        for jump in exits:
            jump[op.ARGUMENT] = len(self._rows)

    def _add(
        self, operation: int, slot: int = op.NONE, argument: int = 0, null_branch: int = op.NONE
    ) -> list[int]:
        self._rows.append([operation, slot, argument, null_branch])
        return self._rows[-1]


def _shape(node: AvroNode) -> object:
    parts = tuple(map(_shape, node.children))
    return node.layout, node.name, node.size, node.symbols, tuple(node.field_names), parts
