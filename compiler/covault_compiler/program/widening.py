"""Runs many copies of a program as one, so that small inputs share a task's fixed costs.

Inside, lane i of copy c is lane i * copies + c, so each pattern only gains a fastest axis. At the ports the
copies lie end to end.
"""

from covault_compiler.program.instructions import Apply, Operands, Port, Program
from covault_compiler.program.kernel import Circuit
from covault_compiler.program.lanes import Lanes


def widen(program: Program, copies: int) -> Program:
    """One program that does the work of so many copies. At each port, their rows follow one another."""
    if copies == 1:
        return program
    plane_lanes = [lanes * copies for lanes in program.plane_lanes]
    before: list[Apply] = []
    after: list[Apply] = []
    patterns: dict[Lanes, Lanes] = {}

    def operands(narrow: Operands) -> Operands:
        for view, _ in narrow.runs:
            if view not in patterns:
                patterns[view] = _widened(view, copies)
        return Operands.of(narrow.planes, ((patterns[view], count) for view, count in narrow.runs))

    def edge(port: Port, entering: bool) -> Port:
        lanes, planes = port.lanes * copies, range(len(plane_lanes), len(plane_lanes) + len(port.planes))
        plane_lanes.extend([lanes] * len(planes))
        transposed = Lanes(lanes, 0, ((port.lanes, copies), (0, 1)))
        inner = Operands.through(transposed, tuple(plane for _, plane in port.planes))
        outer = Operands.through(Lanes(lanes), tuple(planes))
        if planes:
            circuit = Circuit()
            mover = circuit.kernel(circuit.inputs(len(planes)))[0]
            if entering:
                before.append(Apply(mover, lanes, outer, inner))
            else:
                after.append(Apply(mover, lanes, inner, outer))
        return Port(lanes, tuple(zip((bit for bit, _ in port.planes), planes, strict=True)))

    loads, publics = (tuple(edge(p, True) for p in ports) for ports in (program.loads, program.publics))
    stores, reveals = (tuple(edge(p, False) for p in ports) for ports in (program.stores, program.reveals))
    steps = (
        Apply(s.kernel, s.length * copies, operands(s.reads), operands(s.writes)) for s in program.applies
    )
    constants = tuple(
        (Port(port.lanes * copies, port.planes), tuple(value for value in values for _ in range(copies)))
        for port, values in program.constants
    )
    randoms = tuple(Port(port.lanes * copies, port.planes) for port in program.randoms)
    return Program(
        tuple(plane_lanes), (*before, *steps, *after), loads, publics, constants, randoms, stores, reveals
    )


def _widened(view: Lanes, copies: int) -> Lanes:
    if not view.axes:
        return Lanes.listed(lane * copies + copy for lane in view.table for copy in range(copies))
    (size, stride), *slower = view.axes
    fastest = ((size * copies, 1),) if stride == 1 else ((copies, 1), (size, stride * copies))
    axes = (*fastest, *((size, stride * copies) for size, stride in slower))
    return Lanes(view.length * copies, view.start * copies, axes)
