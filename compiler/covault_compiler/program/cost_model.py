"""What a protocol tells the planner about its costs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2
from typing import Self

from covault_compiler.program.cost import GATE_BYTES, GATE_SECONDS, TASK_BITS, Cost, task_memory
from covault_compiler.program.encoding import cell_count
from covault_compiler.program.instructions import Program
from covault_compiler.program.link_profile import NEAR, TASKS_IN_FLIGHT, LinkProfile
from covault_compiler.program.shuffle_costs import ShuffleCosts

_PATIENCE = 16  # where bytes are preferred, waiting counts for so many times less
_OPENING_ROUNDS = 7  # to verify the gates so far, and then open


@dataclass(frozen=True)
class CostModel:
    """The defaults are DualEx's: few rounds, and networks of comparators. Other protocols override what differs.

    The planner shortlists algorithms by the estimates, from `sort` on, and then keeps the plan of least `weight`.
    An estimate is for each row, in the unit of `weight`: what one AND gate costs.
    """

    byte_share: float = 1.0  # of DualEx's bytes
    gate_bytes: int = 0  # that a gate adds to those
    gate_seconds: float = 0.0  # that a gate adds to DualEx's
    directions: int = 2  # among which a task's bytes divide
    counted_gates: int | None = None  # a stage with so many pays for a failure with the class's `Chances`
    uncounted_gate_bytes: int = 0  # that each gate of a smaller stage adds besides
    task_rounds: int = 14  # one-way trips that any task takes, roughly
    layer_rounds: int = 0  # that each layer of AND gates adds
    round_seconds: float = 0.0  # that a round takes even with no distance between the parties
    link: LinkProfile = NEAR
    in_flight: int = 1  # tasks that wait for the link at the same time
    copies: int = 1  # of each program that will run as one, and so share its rounds
    shuffles: ShuffleCosts | None = None  # if the protocol can shuffle rows by itself
    hands_over: bool = False  # a stage of few gates in many layers, to two parties that garble it
    task_bits: int = TASK_BITS
    task_lanes: int = 1 << 18  # the most rows in one task
    fixed_memory: int = 0  # the part of `task_memory` that does not grow with the program

    def on(self, link: LinkProfile) -> Self:
        """The model for a job on this link. A protocol that works differently on some links overrides it."""
        return replace(self, link=link)

    def among(self, tasks: int) -> Self:
        """The model for a stage of so many tasks, which hide some of each other's waiting."""
        in_flight = max(min(tasks, TASKS_IN_FLIGHT), 1) if self.link.round_trip else 1
        return self if in_flight == self.in_flight else replace(self, in_flight=in_flight)

    @property
    def for_lists(self) -> Self:
        """The model for work on many short lists at once, which only networks can do."""
        return replace(self, shuffles=None) if self.shuffles else self

    @property
    def parts_deep_work(self) -> bool:
        """Whether deep work on a few numbers should have a stage apart from the work on all rows."""
        return self.hands_over and self.link.round_trip > 0 and self.link.prefer != "bytes"

    def counts(self, and_gates: int) -> bool:
        """Whether both parties count the failures of a stage of this size."""
        return self.counted_gates is not None and and_gates >= self.counted_gates

    def scaled(self, work: Cost) -> Cost:
        """The bytes and seconds of work that `task_cost` has counted."""
        gate_bytes = self.gate_bytes + (0 if self.counts(work.and_gates) else self.uncounted_gate_bytes)
        sent = round(self.byte_share * work.bytes_sent) + gate_bytes * work.and_gates
        seconds = work.seconds + self.gate_seconds * work.and_gates
        return Cost(work.and_gates, work.input_bits, sent, seconds, shuffling=work.shuffling)

    def task_memory(self, program: Program, cells: Callable[[Program], int] = cell_count) -> int:
        """The bytes that a worker needs to run this program."""
        return task_memory(program, cells)

    def surplus(self, program: Program, counted: bool) -> int:
        """The bytes by which a task differs from its part of `scaled`, in a stage that `counts` or not."""
        return 0

    def waits(self, program: Program) -> Cost:
        """A task's rounds, and whatever it spends beyond `scaled` to have so few."""
        openings = _OPENING_ROUNDS * sum(step.work.openings for step in program.arrangements)
        return Cost(
            rounds=self.task_rounds + openings + (self.layer_rounds and self.layer_rounds * program.and_depth)
        )

    @cached_property
    def gate_time(self) -> float:
        """The seconds that a gate takes on this link: those of its computing or its bytes, whichever are more."""
        sent = (self.byte_share * GATE_BYTES + self.gate_bytes) / self.directions
        return max(GATE_SECONDS + self.gate_seconds, sent / self.link.bandwidth)

    @cached_property
    def round_gates(self) -> float:
        """What a round costs, in gates."""
        seconds = self.round_seconds + self.link.round_trip / 2 / self.in_flight
        return seconds / self.copies / self.gate_time / (_PATIENCE if self.link.prefer == "bytes" else 1)

    @cached_property
    def layer_gates(self) -> float:
        """What a layer of AND gates costs, in gates, however few it holds."""
        return self.layer_rounds * self.round_gates

    def delay(self, gates: int, layers: int) -> float:
        """What it costs, in gates, that an instruction has its gates in so many layers."""
        return layers * self.layer_gates

    def weight(self, cost: Cost) -> float:
        """A stage's time on this link, in gates."""
        sending = cost.bytes_sent / self.directions / self.link.bandwidth / self.gate_time
        computing = cost.and_gates + (self.shuffles.weight(cost.shuffling) if self.shuffles else 0)
        return max(computing, sending) + cost.rounds * self.round_gates

    def sort(self, rows: int, key: int, payload: int) -> float:
        """To sort rows that have so many bits of key, and so many others. The network is Batcher's."""
        depth = log2(max(rows, 2))
        network = (depth * depth - depth + 2) / 4 * (2 * key + payload)
        return min(network, self.shuffles.sort(rows, key, payload)) if self.shuffles else network

    def top(self, rows: int, count: int, key: int, payload: int) -> float:
        """To find the first `count` rows in order."""
        network = self.for_lists.sort(min(rows, 2 * count), key, payload)
        return min(network, self.shuffles.sort(rows, key, payload, count)) if self.shuffles else network

    def rough_sort(self, rows: int) -> float:
        """To sort rows whose width is not known yet."""
        network = 20.0 * rows.bit_length() ** 2
        return min(network, self.shuffles.sort(rows, 24, 32)) if self.shuffles else network

    def merge(self, rows: int, key: int, payload: int) -> float:
        """To merge two sorted lists that have so many rows together."""
        network = log2(rows) / 2 * (2 * key + payload)
        return min(network, self.shuffles.merge(rows, log2(rows), key, payload)) if self.shuffles else network

    def compact(self, bound: int, width: int, rows: int = 0) -> float:
        """To move the marked rows, of which there are at most `bound`, to the front of one list of `rows`."""
        network = (1 + log2(max(bound, 1)) / 2) * (width + 1) + 3
        return min(network, self.shuffles.compact(rows, width)) if self.shuffles and rows else network

    def expand(self, rows: int, width: int) -> float:
        """To repeat each row a secret number of times, into so many rows."""
        network = log2(rows) * width
        return (
            min(network, self.merge(rows, rows.bit_length(), width) + 3 * width) if self.shuffles else network
        )

    def permute(self, rows: int, width: int) -> float:
        """To move each row to a secret place of its own. The default is `routing.permute`."""
        network = (rows.bit_length() - 1) * width + 6 * rows
        return min(network, self.shuffles.route(rows, width)) if self.shuffles else network
