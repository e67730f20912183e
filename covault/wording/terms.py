"""A class's terms in plain words, for a source that must decide whether to consent.

To word a new term, add its sentences to a topic and its name to `WORDED`. Until then it is shown as it is.
Whatever the class's creator wrote goes into a `Quoted` block, or if it is a name, through `named`.
"""

import json
from collections.abc import Iterator, Sequence

from covault.policy.amendments import AmendedTerms
from covault.policy.links import why_uninvited
from covault.policy.privacy import MAX_DELTA, budget_terms, group_size_terms
from covault.policy.protocols import protocol_of
from covault.policy.terms import Terms
from covault.wording.document import (
    Aside,
    Block,
    Bullets,
    Caution,
    Code,
    Grid,
    Paragraph,
    Quoted,
)
from covault.wording.statistics import statistics_worded
from covault.wording.text import UNBROKEN_SPACE, counted, expiry, named
from covault_compiler.privacy.individuals import Finding, Way, individuals_shown

WORDED = {
    "adhoc",
    "analysts",
    "contact",
    "contributors",
    "creator",
    "expert_threshold",
    "experts",
    "expires",
    "inspectors",
    "min_group_size",
    "name",
    "names",
    "padding",
    "paillier_key",
    "privacy",
    "protocol",
    "public_parameters",
    "public_partition_parameters",
    "public_tables",
    "purpose",
    "queries",
    "round_counts",
    "schema",
    "unit",
    "version",
}

_GENEROUS_EPSILON = 10

_WAYS = {
    Way.ROWS: "returns individual rows.",
    Way.GROUPS: "can return individual rows: it has so many groups{by} that one may be a single person.",
    Way.VALUE: "can return values{of} from individual rows, as a minimum, a maximum or a median does.",
    Way.CHOICE: "can return values from individual rows: its conditions{on} can pick out one person.",
    Way.POSITION: "can return values from individual rows: its LIMIT or window can pick out one person.",
    Way.UNKNOWN: "cannot be read by this client. Assume that it returns individual rows.",
}


def preamble(terms: AmendedTerms) -> Iterator[Block]:
    """What comes before the topics: the id, any amendments, and whose words are whose."""
    yield Aside(
        f"The class's id is {terms.id}. An amendment can add to these terms, and reaches your rows only if you "
        "approve it."
    )
    if terms.amendments:
        yield Paragraph(
            f"These terms include {counted(terms.revision, 'amendment')}. Your first contribution consents to all "
            "of that, and later ones to what you have consented to by then."
        )
    yield from awaited(terms)
    yield Aside(
        "The class's creator chose the names, and wrote the indented text beside a bar. "
        "A name, a purpose or a comment promises nothing."
    )


def awaited(terms: AmendedTerms) -> Iterator[Block]:
    """The budget and time that amendments will add."""
    for number, amendment in enumerate(terms.amendments, 1):
        if amendment.binds_all and number not in terms.enacted:
            yield Caution(
                f"Once every batch consents to it, amendment {number} {more_budget_or_time(terms, number)}."
            )


def more_budget_or_time(terms: AmendedTerms, number: int) -> str:
    """A phrase such as "raises the total ε from 1 to 2"."""
    amendment, before = terms.amendments[number - 1], terms.at(number - 1)
    phrases = []
    if privacy := before.privacy:
        totals = ("ε", privacy.epsilon, amendment.epsilon), ("δ", privacy.delta, amendment.delta)
        phrases += [f"raises the total {name} from {old:g} to {new:g}" for name, old, new in totals if new]
    if amendment.expires:
        phrases.append(
            f"keeps the rows until {amendment.expires:%Y-%m-%d at %H:%M} UTC, not {before.expires:%Y-%m-%d}"
        )
    return ", and ".join(phrases)


def exposure(terms: Terms) -> Block:
    """The most that an analyst can learn of one person."""
    if terms.privacy:
        which = "any query whose effect on one unit can be bounded" if terms.adhoc else "the listed queries"
        allowed = f"Analysts may run {which}. They get aggregates with noise."
        if terms.privacy.epsilon <= _GENEROUS_EPSILON:
            return Paragraph(allowed)
        return Caution(
            f"{allowed} But the budget is so large that the noise may not hide one person's values."
        )
    if terms.adhoc and terms.min_group_size:
        return Caution(
            "Analysts may run any aggregate query, not only listed ones. Results are exact, so an analyst who "
            "chooses queries to that end can work out every row that you contribute."
        )
    if terms.adhoc:
        return Caution(protocol_of(terms).any_query)
    return Caution(
        "Results are exact, and a query may be repeated with any parameters. A result, or the difference "
        "between two, can show one person's values."
    )


def purpose(terms: Terms) -> Iterator[Block]:
    """What the creator says the class is for, and whom to ask."""
    if terms.purpose:
        yield Paragraph("In its creator's words:")
        yield Quoted(Paragraph(terms.purpose))
    if terms.contact:
        yield Paragraph("Contact:")
        yield Quoted(Paragraph(terms.contact))


def _data(terms: Terms) -> Iterator[Block]:
    yield Quoted(Code(terms.schema_sql))
    for table in terms.tables.tables:
        match terms.contributors_to(table.name):
            case "anyone":
                yield Paragraph(f"Anyone may contribute to {named(table.name)}.")
            case "invited":
                yield Paragraph(
                    f"Only the creator and the sources that it invites may contribute to {named(table.name)}."
                )
            case keys:
                yield Paragraph(
                    f"Only {counted(len(keys), 'listed source')} may contribute to {named(table.name)}:"
                )
                yield key_list(terms, keys)
        if table.site_column:
            yield Paragraph(
                f"In each row of {named(table.name)}, {named(table.site_column)} holds the name of the source, so "
                "queries can tell sources apart, and analysts see about how many rows each has sent."
            )
    for keyed in terms.tables.tables:
        if keyed.primary_key:
            yield Paragraph(
                f"Of the rows of {named(keyed.name)} with the same {_names(keyed.primary_key)}, only one counts. "
                "Between two sources, the first to hold that key keeps it, and the other is not told. "
                f"{_own_rows(terms, keyed.name)} A replacement keeps its place for the keys that it held."
                + " Analysts learn how many rows lost their key."
                * terms.tells_losses
            )
    some = ", or some of its rows" * protocol_of(terms).runs_plans
    yield Paragraph(
        f"You can withdraw a contribution with its receipt{some}. Results already given stay given."
    )
    if terms.creator:
        yield Paragraph(
            "The creator can evict any contribution, and every later result counts the evictions. It can also "
            "remove an analyst, and close the class early. Its key is:"
        )
        yield key_list(terms, (terms.creator,))


def _own_rows(terms: Terms, table: str) -> str:
    """A newer row wins only where the parties know that two contributions share a source."""
    if terms.contributors_to(table) == "anyone":
        return "Contributions name no source here, so your own older row wins too, unless you replace it."
    rule = "A source's own newer row replaces its older one"
    return f"{rule}." if terms.creator else f"{rule}, unless an earlier release took that in."


def _analysts(terms: Terms) -> Iterator[Block]:
    yield exposure(terms)
    if terms.privacy:
        leak = protocol_of(terms).leak
        yield Bullets(budget_terms(terms.privacy, named) + ([leak] if leak else []))
        if terms.privacy.delta > MAX_DELTA:
            yield Caution(
                f"δ is the chance that the guarantee fails, and {terms.privacy.delta:g} is more than a new class may "
                f"have. It allows the answers to show the values of about one person in {1 / terms.privacy.delta:,.0f}."
            )
    if terms.group_size:
        yield Bullets(group_size_terms(terms.group_size, named))
    yield Paragraph(
        f"The class {expiry(terms.expires)}. Only {counted(len(terms.analysts), 'analyst')} may query it:"
    )
    yield key_list(terms, terms.analysts)
    for name, sql in terms.queries.items():
        yield query_finding(terms, name)
        yield Quoted(Code(sql))
    for name, table in terms.public_tables.items():
        yield Paragraph(
            f"Queries may also read {named(name)}, a public list of {counted(len(table.rows), 'row')}:"
        )
        yield Quoted(Grid([column for column, _ in table.columns], table.rows))


def query_finding(terms: Terms, name: str) -> Block:
    """What a listed query can show of one person."""
    computes = "".join(f" {sentence}" for sentence in dict.fromkeys(statistics_worded(terms, name)))
    if terms.privacy:
        return Paragraph(f"Query {named(name)} returns aggregates with noise.{computes}")
    finding = individuals_shown(
        terms.tables, terms.queries[name], terms.public_parameters, terms.public_partition_parameters
    )
    if not finding:
        return Paragraph(f"Query {named(name)} returns aggregates.{computes}")
    return Caution(f"Query {named(name)} {_worded(finding)}{computes}")


def _worded(finding: Finding) -> str:
    columns = _names(sorted(finding.columns))
    return _WAYS[finding.way].format(
        **{word: columns and f" {word} {columns}" for word in ("by", "of", "on")}
    )


def _public(terms: Terms) -> Iterator[Block]:
    facts = ["These terms, the text of each query, who asked it and when. Sources can read that in the log."]
    for table in terms.tables.tables:
        if table.partition_by:
            facts.append(
                f"The values of {_names(table.partition_by)} in each contribution to {named(table.name)}."
            )
        each = f"each {'partition of a ' * bool(table.partition_by)}contribution to {named(table.name)}"
        if fixed := terms.padding.get(table.name):
            facts.append(f"That {each} has at most {counted(fixed, 'row')}.")
        elif protocol_of(terms).shows_sizes:
            facts.append(
                f"The number of rows in {each}, rounded up: to a power of two up to 1,024, "
                "and by at most 6.25% above that."
            )
        if terms.contributors_to(table.name) != "anyone":
            facts.append(f"Which source made each contribution to {named(table.name)}.")
    if (
        any(not why_uninvited(terms, table) for table in terms.tables.tables)
        and protocol_of(terms).runs_plans
    ):
        facts.append("Which link a source came by, if any. The creator can see when each link is used.")
    facts.append(
        "When each contribution is made or withdrawn, in whole or in part, and the network address that it comes from."
    )
    facts.append("The length of a list parameter.")
    if terms.public_parameters:
        facts.append(f"The value of {', '.join(f'${named(name)}' for name in terms.public_parameters)}.")
    if terms.public_partition_parameters and any(table.partition_by for table in terms.tables.stored):
        facts.append("The value of any parameter that is compared with a partition column.")
    yield Bullets(facts)
    yield Paragraph("Every other value stays secret from the parties, and so does every result.")


def _protection(terms: Terms) -> Iterator[Block]:
    protocol = protocol_of(terms)
    for claim in protocol.protection:
        yield (Caution if claim.caution else Paragraph)(claim.text)
    if terms.inspectors:
        yield Paragraph("A freeze is lifted only if all of these inspectors sign:")
        yield key_list(terms, terms.inspectors)
    elif protocol.runs_plans:
        yield Paragraph("There are no inspectors, so a class that is frozen stays frozen.")
    if terms.experts:
        needed = terms.expert_threshold or len(terms.experts)
        yield Caution(
            f"If {needed} of these experts agree, they can hand the class's keys to new software. "
            "You trust them to approve none that would disclose your rows:"
        )
        yield key_list(terms, terms.experts)


def _others(terms: Terms) -> Iterator[Block]:
    stated = json.loads(terms.canonical())
    if rest := [f"{name} = {json.dumps(value)}" for name, value in stated.items() if name not in WORDED]:
        yield Quoted(Code("\n".join(rest)))


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(named, names))


def key_list(terms: Terms, keys: Sequence[str]) -> Code:
    """One to a line, each with the name that the terms give it."""
    lines = (f"{key}  {named(terms.names[key])}" if key in terms.names else key for key in keys)
    return Code("\n".join(lines).replace(UNBROKEN_SPACE, " ") or "(none)")


TOPICS = {
    "Purpose": purpose,
    "What is collected": _data,
    "What analysts can learn": _analysts,
    "What the parties see": _public,
    "How the rows are protected": _protection,
    "Further terms": _others,
}
