"""Disassembles the vector kernels, and fails if an inner loop spills a vector register.

A spill is a store of a vector register to a fixed slot of the stack frame, in a loop that also loads that
slot. If the value is carried to the next iteration, as an accumulator is, the store and the load lengthen the
loop's dependency chain and can halve its speed, so none is allowed. A temporary costs only its two
instructions, so a long loop may spill a few. Reloading a loop invariant is not a spill.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

MIN_INSTRUCTIONS_PER_TEMPORARY_SPILL = 40


@dataclass(frozen=True)
class Syntax:
    """Patterns for one architecture's instructions, as objdump prints them."""

    branch: str  # its group is the target address
    no_fallthrough: str
    frame_pointer_setup: str
    frame_pointer: str
    stack_pointer: str
    slot: str  # {base} stands for the base registers
    vector_store: str


SYNTAXES = {
    "x86-64": Syntax(
        branch=r"j\w+ ([0-9a-f]+) <",
        no_fallthrough=r"(notrack )?jmp |ret|ud2",
        frame_pointer_setup=r"mov %rsp,%rbp",
        frame_pointer="%rbp",
        stack_pointer="%rsp",
        slot=r"(-?0x[0-9a-f]+)?\(({base})\)",
        vector_store=r"v?mov(ap[sd]|up[sd]|dq\w+) %[xyz]mm\d+,\S*\(",
    ),
    "aarch64": Syntax(
        branch=r"(?:b|b\.\w+|[ct]bn?z) (?:\S+, )*([0-9a-f]+) <",
        no_fallthrough=r"br? |ret",
        frame_pointer_setup=r"(mov|add) x29, sp",
        frame_pointer="x29",
        stack_pointer="sp",
        slot=r"\[({base})(, #-?\d+)?\]",
        vector_store=r"st(u?r|p) q\d+",
    ),
}

Instructions = dict[int, str]  # by address
Successors = dict[int, list[int]]


def parse_functions(disassembly: str) -> Iterator[tuple[str, Instructions]]:
    for name, body in re.findall(r"(?m)^[0-9a-f]+ <(.+)>:\n((?:.+\n)+)", disassembly):
        lines = re.findall(r"(?m)^ *([0-9a-f]+):\s+(.+)", body)
        yield name, {int(address, 16): " ".join(text.split()) for address, text in lines}


def build_flow_graph(instructions: Instructions, syntax: Syntax) -> Successors:
    addresses = list(instructions)
    graph: Successors = {address: [] for address in addresses}
    for index, (address, text) in enumerate(instructions.items()):
        if (branch := re.match(syntax.branch, text)) and int(branch[1], 16) in graph:
            graph[address].append(int(branch[1], 16))
        if not re.match(syntax.no_fallthrough, text):
            graph[address] += addresses[index + 1 : index + 2]
    return graph


def find_cycles(graph: Successors) -> Iterator[set[int]]:
    """The strongly connected components of more than one instruction, by Kosaraju's algorithm."""
    predecessors: Successors = {node: [] for node in graph}
    postorder, visited = [], set()
    stack = [(node, False) for node in graph]
    while stack:
        node, is_finished = stack.pop()
        if is_finished:
            postorder.append(node)
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            for successor in graph[node]:
                predecessors[successor].append(node)
                stack.append((successor, False))
    for root in reversed(postorder):
        component, pending = set(), [root]
        while pending:
            if (node := pending.pop()) in visited:
                visited.remove(node)
                component.add(node)
                pending += predecessors[node]
        if len(component) > 1:
            yield component


@dataclass(frozen=True)
class Loop:
    header: int
    body: Successors  # without the edges that leave the loop or return to its header


def find_inner_loops(graph: Successors) -> Iterator[Loop]:
    for cycle in find_cycles(graph):
        entries = {target for node in graph.keys() - cycle for target in graph[node]} & cycle
        header = min(entries or cycle)
        targets = cycle - {header}
        body = {node: [target for target in graph[node] if target in targets] for node in cycle}
        yield from list(find_inner_loops(body)) or [Loop(header, body)]


def find_reachable(loop: Loop, barriers: set[int]) -> set[int]:
    """The instructions that an iteration can run before it runs any of `barriers`."""
    reachable, pending = set(), [loop.header]
    while pending:
        if (node := pending.pop()) not in barriers and node not in reachable:
            reachable.add(node)
            pending += loop.body[node]
    return reachable


def count_spills(
    instructions: Instructions, loop: Loop, slot_pattern: str, syntax: Syntax
) -> tuple[int, int]:
    """The numbers of spilled loop-carried values and of spilled temporaries."""
    stores: dict[str, set[int]] = defaultdict(set)
    loads: dict[str, set[int]] = defaultdict(set)
    for address in loop.body:
        if slot := re.search(slot_pattern, instructions[address]):
            accesses = stores if re.match(syntax.vector_store, instructions[address]) else loads
            accesses[slot[0]].add(address)
    spills = stores.keys() & loads.keys()
    carried_count = sum(bool(loads[slot] & find_reachable(loop, stores[slot])) for slot in spills)
    return carried_count, len(spills) - carried_count


def check_disassembly(disassembly: str) -> tuple[int, list[str]]:
    """The number of inner loops, and a description of each one that fails."""
    syntax = next(value for name, value in SYNTAXES.items() if re.search(f"format .*{name}", disassembly))
    loop_count, findings = 0, []
    for name, instructions in parse_functions(disassembly):
        bases = [syntax.stack_pointer]
        if any(re.match(syntax.frame_pointer_setup, text) for text in instructions.values()):
            bases.append(syntax.frame_pointer)
        slot_pattern = syntax.slot.format(base="|".join(bases))
        for loop in find_inner_loops(build_flow_graph(instructions, syntax)):
            loop_count += 1
            carried_count, temporary_count = count_spills(instructions, loop, slot_pattern, syntax)
            if carried_count > 0 or temporary_count * MIN_INSTRUCTIONS_PER_TEMPORARY_SPILL > len(loop.body):
                findings.append(
                    f"{name}: the loop of {len(loop.body)} instructions at {loop.header:#x} spills "
                    f"{carried_count} loop-carried and {temporary_count} temporary vectors"
                )
    return loop_count, findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objdump", default="objdump")
    parser.add_argument("objects", nargs="+")
    options = parser.parse_args()
    total_loop_count = spill_count = 0
    for path in options.objects:
        command = [options.objdump, "--disassemble", "--no-show-raw-insn", path]
        loop_count, findings = check_disassembly(subprocess.check_output(command, text=True))
        total_loop_count += loop_count
        spill_count += len(findings)
        for finding in findings:
            print(f"{path}: {finding}")
    print(f"{total_loop_count} inner loops, {spill_count} with spills")
    return int(spill_count > 0 or total_loop_count == 0)


if __name__ == "__main__":
    sys.exit(main())
