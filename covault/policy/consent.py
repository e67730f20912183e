"""What a query means under a class's terms: its binding, its protection, and how it is planned."""

import os
from dataclasses import replace
from datetime import date
from fractions import Fraction

from covault.policy.privacy import ExpectedError, Privacy, Protection, at_most, exact
from covault.policy.protocols import protocol_of
from covault.policy.statement import Statement
from covault.policy.terms import Terms
from covault_compiler.errors import ConsentError, DataError
from covault_compiler.planner.core.plan import Snapshot
from covault_compiler.planner.query import Tuning
from covault_compiler.privacy.budget.differential import protect
from covault_compiler.privacy.group_size.suppression import suppress
from covault_compiler.privacy.policy import UnitPolicy
from covault_compiler.privacy.views import with_views
from covault_compiler.program.link_profile import NEAR, LinkProfile
from covault_compiler.sql.bind.binder import bind, reads_clock
from covault_compiler.sql.logical.nodes import Query


def check_protection(terms: Terms) -> None:
    """Refuses a budget or a minimum group size that does not fit the schema or the other terms."""
    if terms.privacy and terms.min_group_size:
        raise ConsentError("a class has a privacy budget or a minimum group size, not both")
    if (terms.unit or terms.round_counts) and not terms.min_group_size:
        raise ConsentError(
            "unit and round_counts go with min_group_size; a budget's unit goes in its Privacy"
        )
    if terms.tables.views and not protocol_of(terms).runs_plans:
        raise ConsentError("a class with the paillier protocol cannot have views")
    if terms.tables.views and terms.min_group_size and not terms.unit:
        raise ConsentError(
            "a view can repeat one person's row until it fills a group: with min_group_size, views need unit="
        )
    if terms.privacy:
        terms.privacy.policy.check(terms.tables)
        with_views(terms.privacy.policy, terms.tables)
    if terms.group_size and (units := terms.group_size.units):
        units.check(terms.tables)
        units.check_not_null(terms.tables)
        with_views(units, terms.tables)


def _policy(terms: Terms, privacy: Privacy) -> UnitPolicy:
    """Unless the terms list a table's sources, and none is an analyst, an analyst may have put rows in it."""
    planted = (
        table.name.lower()
        for table in terms.tables.tables
        if not isinstance(keys := terms.contributors_to(table.name), tuple) or set(keys) & set(terms.analysts)
    )
    return replace(with_views(privacy.policy, terms.tables), planted=frozenset(planted))


def stated_epsilon(terms: Terms, statement: Statement) -> float | None:
    """What a query that is to run will spend."""
    if terms.privacy and statement.epsilon is None:
        raise ConsentError(f"class {terms.name!r} has a privacy budget: say what to spend, as in epsilon=0.1")
    return statement.epsilon


def tuning_for(terms: Terms, coin: str = "", link: LinkProfile = NEAR) -> Tuning:
    """Without the parties' coin, any stands in. A budget's guarantee leaves no room for a hash that collides."""
    return Tuning(
        coin=b"" if terms.privacy else bytes.fromhex(coin) or os.urandom(32),
        losses=terms.tells_losses,
        cost_model=protocol_of(terms).cost_model.on(link),
    )


def view_tuning(terms: Terms, coin: str = "", link: LinkProfile = NEAR) -> Tuning:
    """As `tuning_for`, to build the class's views."""
    protected = bool(terms.privacy or terms.min_group_size)
    return replace(tuning_for(terms, coin, link), losses=False, protected=protected)


def protected_statement(terms: Terms, statement: Statement, snapshot: Snapshot) -> tuple[Query, Protection]:
    """The query that the parties run. With no ε stated, it is only fit to be explained."""
    privacy = terms.privacy
    if not privacy:
        if statement.epsilon is not None:
            raise ConsentError(f"class {terms.name!r} has no privacy budget, so its queries take no epsilon")
        if not (rule := terms.group_size):
            return bind_statement(terms, statement), Protection()
        rule = rule._replace(units=rule.units and with_views(rule.units, terms.tables))
        suppressed = suppress(bind_statement(terms, statement, lower=False), rule)
        return suppressed.query, Protection(suppression=suppressed.suppression, remarks=suppressed.remarks)
    epsilon = statement.epsilon or min(privacy.epsilon, 1.0)
    # A query may take the same share of δ as of ε, so δ cannot run out first.
    delta = at_most(exact(privacy.delta) * min(exact(epsilon) / exact(privacy.epsilon), Fraction(1)))
    partitions = {name: {piece.partition for piece in pieces} for name, pieces in snapshot.items()}
    query = bind_statement(terms, statement, lower=False)
    noisy = protect(query, _policy(terms, privacy), exact(epsilon), exact(delta), partitions)
    errors = (
        ExpectedError(column=a.column, mechanism=a.law.value, margin=a.margin, per_row=a.per_row, text=a.text)
        for a in noisy.accuracies
    )
    assumed = (
        () if statement.epsilon else (f"No epsilon was given, so these figures suppose ε = {epsilon:g}.",)
    )
    return noisy.query, Protection(
        epsilon=epsilon,
        delta=delta if noisy.delta else 0.0,
        errors=tuple(errors),
        suppression=noisy.suppression,
        remarks=(*noisy.remarks, *assumed),
        intervals=noisy.intervals,
    )


def bind_statement(terms: Terms, statement: Statement, lower: bool = True) -> Query:
    """The exact query, with no protection."""
    declared = terms.parameters(statement.sql)
    public = {p.name: p for p in declared if p.public}
    lists = {p.name for p in declared if p.is_list and not p.public}
    if public.keys() != statement.public_values.keys() or lists != statement.list_lengths.keys():
        raise DataError(f"the query needs public values for {sorted(public)} and lengths for {sorted(lists)}")
    for name, given in statement.public_values.items():
        low, high = public[name].type.limits
        values = given if isinstance(given, tuple) else (given,)
        if isinstance(given, tuple) != public[name].is_list or any(
            value is not None and not low <= value <= high for value in values
        ):
            raise DataError(f"parameter ${name} does not fit its type, {public[name].type}")
    if not statement.now and reads_clock(statement.sql):
        raise DataError("the query asks for the present time, so its statement needs `now`")
    return bind(
        terms.tables,
        statement.sql,
        public_values=statement.public_values,
        list_lengths=statement.list_lengths,
        today=(statement.today - date(1970, 1, 1)).days,
        now=int(statement.now.timestamp()) * 10**6 if statement.now else 0,
        hints=statement.bounds,
        lower=lower,
    )
