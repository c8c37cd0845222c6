"""Control flow. Where a condition is unknown, both ways are followed and what they leave is merged."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agentbench.shell import tree
from agentbench.shell.conditions import Truth, either, matches, negated, status_of
from agentbench.shell.expand import Expander
from agentbench.shell.state import State, merge
from agentbench.shell.tree import Node, OutOfSteps, Status, Stuck
from agentbench.shell.unknown import Kind, Place, as_kind, derived

MAX_STEPS, MAX_DEPTH = 50_000, 100
_MOST_OPEN_PASSES = 8  # of a `for` that may have ended already. With more, its variable is unknown
_MOST_PASSES = 500  # of a `while`. With more, its length is unknown
_WIDENINGS = 3  # passes over a loop of unknown length, for an unknown to reach all that depends on it

_Ending = tuple[State, Status, str | None]  # with its condition


class Leave(Exception):
    """This way ends here. Its state has been handed to the scope that it leaves, if that goes on."""


@dataclass(slots=True)
class Scope:
    """What `exit`, `return`, `break` or `continue` leaves."""

    kind: str
    endings: list[_Ending] = field(default_factory=list)


class Flow(Expander):
    def __init__(self, state: State, endless: set[Place], matters: re.Pattern[str]) -> None:
        """`endless` is shared by all points, so that only the first pays for a loop that never ends."""
        super().__init__(state)
        self.conditions: list[str] = []  # the unknown ones under which we now are
        self._routine: set[str] = set()
        self.forked_on: set[str] = set()
        self.exits: list[tuple[Place, str | None]] = []
        self.scopes: list[Scope] = []
        self.functions: dict[str, tree.Function] = {}
        self._endless, self._matters, self._steps = endless, matters, 0
        self._runners: dict[type, Callable[[Any], Status]] = {
            tree.Block: self._block,
            tree.AndOr: self._and_or,
            tree.Not: lambda node: status_of(negated(_truth(self.run(node.body)))),
            tree.If: self._if,
            tree.CaseOf: self._case,
            tree.For: self._for,
            tree.While: lambda node: self._loop(node, lambda: _truth(self.run(node.condition))),
            tree.Function: self._define,
            tree.Unparsed: self._unparsed,
        }

    @property
    def condition(self) -> str | None:
        """The innermost unknown one, but for the likes of `cd DIR &&`."""
        return next((one for one in reversed(self.conditions) if one not in self._routine), None)

    def routine(self) -> str:
        """The status of a command that seldom fails. A launch on either of its ways counts as sure."""
        self._routine.add(status := self.unknown(Kind.NUMBER))
        return status

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            loops = [node.place for node in self.trail if isinstance(node, tree.For | tree.While)]
            commands = [node.place for node in self.trail if isinstance(node, tree.Simple)]
            self._endless.update(loops[:1] or commands[-1:])
            raise OutOfSteps(f"it takes over {MAX_STEPS:,} steps", loops[0] if loops else self.place)

    def run(self, node: Node) -> Status:
        self.place, path = node.place, self.trail
        self.spend(MAX_STEPS + 1 if node.place in self._endless and not isinstance(node, tree.Block) else 1)
        if len(path) > MAX_DEPTH:
            raise Stuck(f"it nests over {MAX_DEPTH} levels deep", node.place)
        path.append(node)
        try:
            return self._runners[type(node)](node)
        finally:
            path.pop()

    def choose(self, truth: Truth, then: Callable[[], Status], otherwise: Callable[[], Status]) -> Status:
        if not isinstance(truth, str):
            return then() if truth else otherwise()
        self.forked_on.add(as_kind(truth, Kind.VALUE))
        self.spend(4 + (len(self.state.variables) >> 6) + (len(self.state.variables) >> 8) ** 2)
        endings: list[_Ending] = []
        self.conditions.append(truth)
        for way, state in ((then, self.state.copy()), (otherwise, self.state)):
            self.state = state
            try:
                status = way()
                endings.append((self.state, status, truth))
            except Leave:
                pass
        self.conditions.pop()
        return self._join(endings)

    def within(self, kind: str, body: Callable[[], Status]) -> Status:
        """Runs the body as a scope, and merges all the ways out of it."""
        self.scopes.append(scope := Scope(kind))
        try:
            status = body()
            scope.endings.append((self.state, status, None))
        except Leave:
            pass
        finally:
            self.scopes.pop()
        return self._join(scope.endings)

    def leave(self, kind: str, status: Status, levels: int = 1) -> Status:
        scopes = [scope for scope in self.scopes if scope.kind == kind]
        if not scopes:
            return 1
        scopes[-min(levels, len(scopes))].endings.append((self.state.copy(), status, self.condition))
        raise Leave

    def _join(self, endings: list[_Ending]) -> Status:
        if not endings:
            raise Leave
        if len(endings) == 1:
            self.state, status, _ = endings[0]
            return status
        cause = next((cause for *_, cause in endings if cause), None) or self.unknown()
        self.state = merge([state for state, *_ in endings], cause, self._matters)
        statuses = list({status: None for _, status, _ in endings})
        graver = derived(cause, *map(str, statuses)) if cause in self._routine else None
        return statuses[0] if len(statuses) == 1 else graver or cause

    def _block(self, node: tree.Block) -> Status:
        status: Status = 0
        for statement in node.statements:
            if type(statement) is tree.Function:  # a library has a hundred
                self._define(statement)
            else:
                status = self.run(statement)
                self.state.variables["?"] = str(status)
        return status

    def _define(self, node: tree.Function) -> Status:
        if self.conditions and self.functions.get(node.name, node).source != node.source:
            raise Stuck("which function of that name is meant depends on a condition", node.place)
        self.functions[node.name] = node
        return 0

    def _unparsed(self, node: tree.Unparsed) -> Status:
        raise Stuck("its syntax is wrong, or too unusual to follow", node.place)

    def _and_or(self, node: tree.AndOr) -> Status:
        truth = _truth(status := self.run(node.left))
        self.state.variables["?"] = str(status)
        if node.on_success:
            return self.choose(truth, lambda: self.run(node.right), lambda: 1 if truth else status)
        return self.choose(truth, lambda: 0, lambda: self.run(node.right))

    def _if(self, node: tree.If) -> Status:
        # A loop, so that a long ladder of elif is not taken for deep nesting.
        while (truth := _truth(self.run(node.condition))) is False and isinstance(node.otherwise, tree.If):
            node = node.otherwise
        other = node.otherwise
        return self.choose(truth, lambda: self.run(node.then), lambda: self.run(other) if other else 0)

    def _case(self, node: tree.CaseOf, subject: str | None = None, start: int = 0) -> Status:
        subject = self.text(node.subject) if subject is None else subject
        truths = (either([matches(self, subject, p) for p in patterns]) for patterns, _ in node.items[start:])
        number, truth = next(((n, t) for n, t in enumerate(truths, start) if t is not False), (0, False))
        if truth is False:
            return 0
        body = node.items[number][1]
        return self.choose(truth, lambda: self.run(body), lambda: self._case(node, subject, number + 1))

    def _for(self, node: tree.For) -> Status:
        values = self.fields(node.values)[::-1]
        # A glob, or an unknown, is any number of values.
        parts = (part for word in node.values for part in word.parts)
        globs = any(isinstance(part, tree.Text) and not part.quoted and "*" in part.text for part in parts)
        open_one = derived(*(v for v in values if len(v) == 1)) or (self.unknown() if globs else None)

        def advance() -> Truth:
            nonlocal open_one
            if len(values) > _MOST_OPEN_PASSES and (endings := self.scopes[-1].endings):
                open_one = open_one or endings[0][2]  # as where it polls until something is ready
            if open_one or values:
                self.set_variable(node.name, open_one or values.pop())
                return open_one or True
            return False

        return self._loop(node, advance)

    def _loop(self, node: tree.For | tree.While, goes_on: Callable[[], Truth]) -> Status:
        def passes() -> Status:
            loop, open_passes, count = self.scopes[-1], 0, 0
            while (truth := goes_on()) is not False:
                if isinstance(truth, str):
                    self.forked_on.add(as_kind(truth, Kind.VALUE))
                    loop.endings.append((self.state.copy(), 0, truth))
                # Once it may have ended, more passes tell nothing new.
                count += 1
                if (loop.endings or count > _MOST_PASSES) and not (type(node) is tree.For and truth is True):
                    open_passes += 1
                if open_passes > _WIDENINGS:
                    raise Leave
                before = self.state.copy() if open_passes else None
                self.conditions += [truth] if isinstance(truth, str) else []
                try:
                    self.within("pass", lambda: self.run(node.body))
                finally:
                    del self.conditions[len(self.conditions) - isinstance(truth, str) :]
                if isinstance(node, tree.While) and node.step:
                    self.run(node.step)
                if before:
                    cause = (loop.endings and loop.endings[0][2]) or self.unknown()
                    self.state = merge([self.state, before], cause, self._matters)
                    if self.state == before:
                        raise Leave
            return 0

        return self.within("loop", passes)


def _truth(status: Status) -> Truth:
    return status if isinstance(status, str) else status == 0
