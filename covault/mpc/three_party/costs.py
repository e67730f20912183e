"""What the `three-party` protocol costs, and how much of a worker's memory a task takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from covault.mpc.three_party.batches import BATCH_GATES, batch_for
from covault_compiler.program.cost import GATE_SECONDS, MAC_CHECK_GATES, Cost
from covault_compiler.program.cost_model import CostModel
from covault_compiler.program.encoding import cell_count
from covault_compiler.program.instructions import Apply, Program
from covault_compiler.program.shuffle_costs import ShuffleCosts

_GATE_BYTES = 3 * 10 / 8  # from all three parties, in a full batch
_LAYER_BYTES = 3 * 20  # that the links add to the messages of a layer
_CHECK_BYTES = 1_200  # of the short messages of one verification
_TASK_BYTES = 2_000  # of a task's other short messages
_APPLY_WORDS = 20  # of an instruction's code, besides its planes
_VERIFYING_ROUNDS = 6
_STORING_ROUNDS = 4  # C's tags, a coin, and the sums of the tags

_BIT_GATES = 0.7  # loading or storing a bit takes about as long as so many gates


@dataclass(frozen=True)
class ThreePartyCosts(CostModel):
    """`scaled` counts every gate as if its batch were full, and `waits` adds what smaller batches cost."""

    def scaled(self, work: Cost) -> Cost:
        shuffled = 72 * work.shuffling.rows + 0.75 * work.shuffling.bits
        sent = _GATE_BYTES * work.and_gates + work.input_bits / 4 + shuffled
        seconds = (GATE_SECONDS + self.gate_seconds) * self._computing(work)
        return replace(work, bytes_sent=round(sent), seconds=seconds)

    def waits(self, program: Program) -> Cost:
        """Rounds are an upper bound on what a task of one wave takes: independent instructions share theirs.

        `scaled` counts a stored bit as a loaded one, which sends twice as much.
        """
        work = [step.work for step in program.arrangements]
        openings, stored = sum(each.openings for each in work), sum(port.bits for port in program.stores)
        checks = MAC_CHECK_GATES * (len(program.stores) + any(port.planes for port in program.loads))
        full, rest = divmod(program.and_gates, BATCH_GATES)
        if openings:
            batches = [min(program.and_gates // openings, BATCH_GATES)] * openings + [checks] * 2
        else:
            batches = [rest, checks] if program.stores else [rest + checks]
        rounds = self.task_rounds + program.and_depth + openings + 10 * len(work)
        rounds += _VERIFYING_ROUNDS * (full + sum(map(bool, batches))) + _STORING_ROUNDS * bool(
            program.stores
        )
        small = sum(_verifying(gates) for gates in batches if gates)
        fixed = _TASK_BYTES + _describing(program) + _LAYER_BYTES * program.and_depth
        return Cost(bytes_sent=round(fixed + small - stored / 8), rounds=rounds)

    def weight(self, cost: Cost) -> float:
        return super().weight(replace(cost, and_gates=round(cost.and_gates + _BIT_GATES * cost.input_bits)))

    def task_memory(self, program: Program, cells: Callable[[Program], int] = cell_count) -> int:
        """A wire takes two bits. A segment is also held with its tags, its weights and its sealed pages."""
        loaded = sum(port.bits for port in (*program.loads, *program.randoms))
        stored = sum(port.bits for port in program.stores)
        tables = (step.length * (96 + 48 * -(-len(step.planes) // 64)) for step in program.arrangements)
        moving = max(3 * max(loaded, stored) // 2, max(tables, default=0))
        return self.fixed_memory + cells(program) // 4 + moving

    def _computing(self, work: Cost) -> float:
        shuffling = self.shuffles.weight(work.shuffling) if self.shuffles else 0
        return work.and_gates + _BIT_GATES * work.input_bits + shuffling


def _describing(program: Program) -> float:
    """The bytes in which C is sent the program, whose words travel in base 64."""
    applies = [step for step in program.instructions if isinstance(step, Apply)]
    gates = sum(len(kernel.gates) for kernel in {step.kernel for step in applies})
    return 16 / 3 * (gates + sum(_APPLY_WORDS + len(step.reads) + len(step.writes) for step in applies))


def _verifying(gates: int) -> float:
    """The bytes that a batch of so many gates takes beyond their share of a full one."""
    return _CHECK_BYTES + 9 * batch_for(gates).triple_bytes - 0.9 * _GATE_BYTES * gates


COSTS = ThreePartyCosts(
    byte_share=0,
    gate_bytes=4,
    gate_seconds=2.4e-9 - GATE_SECONDS,
    directions=3,
    task_rounds=14,  # the pairs' keys, a load, the layers of its MAC check, and the verdicts
    layer_rounds=1,
    round_seconds=50e-6,
    hands_over=True,
    task_bits=1 << 27,
    task_lanes=1 << 20,
    fixed_memory=64 << 20,  # the log, its triples and the runner's slots
    shuffles=ShuffleCosts(bit=0.6),
)
