"""DuckDB's grammar, where sqlglot's differs from it. sqlglot reads many dialects at once, and forgives much."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from covault_compiler.sql.parse.constructs import span
from covault_compiler.sql.parse.pivots import PivotParser

MAX_TOKENS = 25_000

_UNITS = "YEAR MONTH DAY HOUR MINUTE SECOND MILLISECOND MICROSECOND WEEK QUARTER DECADE"
_INTERVAL_UNITS = {
    *(unit + ending for unit in _UNITS.split() for ending in ("", "S")),
    *("CENTURY", "CENTURIES", "MILLENNIUM", "MILLENNIA"),
}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_CLAUSE_RANKS = {
    "joins": 0,
    "where": 1,
    "group": 2,
    "having": 3,
    "qualify": 4,
    "order": 5,
    "limit": 6,
    "offset": 6,
}
# Words that sqlglot skips or misreads after these others.
_MISPLACED = {
    "DISTINCT": ["GROUP BY"],
    "DESC": ["ASC"],
    "NULLS": ["NULLS", "FIRST"],
    "JOIN": ["ARRAY"],
    "EXPORT_STATE": [")"],
    "|>": [],
}
# The nodes that these make learn where their text starts and ends.
_SPANNED = """unary function types table table_alias table_sample pivots locks lateral into with cte join limit
    offset order ordered where group having qualify prewhere cluster sort connect column_constraint constraint
    unnamed_constraint property unnest statement"""


class Malformed(Exception):
    """Text that DuckDB rejects, and that sqlglot would give some meaning of its own."""

    def __init__(self, message: str, start: int, end: int) -> None:
        super().__init__(message)
        self.start, self.end = start, end


class Parser(PivotParser):
    """sqlglot's parser, held to what DuckDB accepts. It records where each node stands in the text."""

    # Functions keep the name and arguments that were written, not sqlglot's portable forms of them.
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name]
        for name in ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM")
    } | {"POSITION": lambda self: self._parse_position_in()}
    TYPE_CONVERTERS: ClassVar[dict[Any, Any]] = {}
    PLACEHOLDER_PARSERS: ClassVar[dict[Any, Any]] = {
        token: parse
        for token, parse in DuckDBParser.PLACEHOLDER_PARSERS.items()
        if token is not TokenType.COLON
    }  # DuckDB has no :name
    UNARY_PARSERS: ClassVar[dict[Any, Any]] = {
        **DuckDBParser.UNARY_PARSERS,
        TokenType.PLUS: lambda self: self._parse_plus(),
    }
    strict = True  # whether to raise `Malformed`
    _retraced = 0

    def expression(self, instance: Any, *args: Any, **kwargs: Any) -> Any:
        node = super().expression(instance, *args, **kwargs)
        if self._prev:
            node.meta.setdefault("last", (self._prev.start, self._prev.end))
        if problem := _problem(node):
            self._reject(problem, node)
        return node

    def parse(self, raw_tokens: list[Token], sql: str) -> list[exp.Expr | None]:
        statements = super().parse(raw_tokens, sql)
        words = [" ".join(sql[token.start : token.end + 1].upper().split()) for token in raw_tokens]
        for place, word in enumerate(words):
            if word in _MISPLACED and words[place - len(_MISPLACED[word]) : place] == _MISPLACED[word]:
                self._reject(f"{word} cannot stand here.", raw_tokens[place])
        return statements

    def _reject(self, message: str, place: exp.Expr | Token) -> None:
        if self.strict:
            found = (place.start, place.end) if isinstance(place, Token) else span(place)
            raise Malformed(message, *found or (self._prev.start, self._prev.end))

    def _parse_hint(self) -> exp.Hint | None:
        if not self._match(TokenType.HINT):
            return None
        hint: exp.Hint = self.expression(exp.Hint(expressions=[exp.var(self._prev.text[3:-2] + " ")]))
        return hint

    def _parse_plus(self) -> exp.Expr:
        """It changes no value, but `ORDER BY +1` is no position, and `ORDER BY +a` no alias."""
        node: exp.Expr = self.expression(exp.Paren(this=self._parse_unary()))
        node.meta["plus"] = True
        return node

    def _parse_position_in(self) -> exp.Expr:
        """POSITION(part IN text). sqlglot also takes a comma, with the arguments in another order than STRPOS."""
        part = self._parse_bitwise()
        if not self._match(TokenType.IN):
            self.raise_error("Write POSITION(part IN text)")
        node: exp.Expr = self.expression(exp.StrPosition(this=self._parse_bitwise(), substr=part))
        return node

    def _parse_primary(self) -> exp.Expr | None:
        # .5 has one digit, and 0.5 two. A stored view keeps the type that it was built with.
        if self.strict and self._match_pair(TokenType.DOT, TokenType.NUMBER):
            return exp.Literal(this=f".{self._prev.text}", is_string=False)
        return super()._parse_primary()

    def _parse_type(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        """DATE '2020-01-01'::VARCHAR is a date cast to text, and sqlglot makes it a text cast to a date."""
        first = self._curr
        node = super()._parse_type(*args, **kwargs)
        if not isinstance(node, exp.Cast) or not isinstance(node.this, exp.Cast):
            return node
        if (span(node.to) or (None,))[0] != first.start:
            return node
        inner = outer = node.this
        while isinstance(inner.this, exp.Cast):
            inner = inner.this
        node.set("this", inner.this)
        inner.set("this", node)
        outer.parent = None
        return outer

    def _parse_interval(self, *args: Any, **kwargs: Any) -> exp.Interval | None:
        """Only a unit's whole name is a unit: in DuckDB, the h of INTERVAL '2' h is an alias."""
        start = self._index
        if not self._match(TokenType.INTERVAL):
            return None
        plain = self._curr.token_type in (TokenType.STRING, TokenType.NUMBER, TokenType.L_PAREN)
        count = self._parse_primary() if plain else self._try_parse(self._parse_unary)
        unit = self._curr.text.upper() if self._curr.token_type is not TokenType.IDENTIFIER else ""
        named = unit in _INTERVAL_UNITS and self._curr.token_type is not TokenType.STRING
        if count is None or not (plain or named):
            self._retreat(start)
            return None
        if not named and not (count.is_string and any(map(str.isalpha, count.name))):
            self._reject(
                "An interval needs a unit in full, as in INTERVAL 2 HOUR or INTERVAL '2 hours'.",
                self._tokens[start],
            )
            named = self._curr.token_type is TokenType.VAR
        if named:
            self._advance()
            if self._match_text_seq("TO"):
                self._reject(
                    "An interval takes one unit. Write several as in INTERVAL '1 year 2 months'.", self._prev
                )
        node: exp.Interval = self.expression(exp.Interval(this=count, unit=exp.var(unit) if named else None))
        return node

    def _parse_in(self, this: exp.Expr | None, alias: bool = False) -> exp.In:
        brackets = self._curr.token_type is TokenType.L_BRACKET
        node = super()._parse_in(this, alias)
        node.meta["list"] = brackets
        return node

    def _parse_join(self, *args: Any, **kwargs: Any) -> exp.Join | None:
        first = self._curr
        node = super()._parse_join(*args, **kwargs)
        if node and node.kind == "CROSS" and first.token_type is TokenType.JOIN:
            self._reject("JOIN needs ON or USING. For all pairs, write CROSS JOIN.", first)
        if node and (node.kind == "CROSS" or node.method) and (pivots := node.this.args.get("pivots")):
            node.this.set("pivots", None)  # with no ON to follow, they apply to the whole join
            node.set("pivots", pivots)
        return node

    def _parse_using_identifiers(self) -> list[exp.Expr]:
        start = self._index
        names = super()._parse_using_identifiers()
        for token in self._tokens[start : self._index]:
            if token.token_type is TokenType.DOT:
                self._reject("USING takes names of columns, without their tables.", token)
        return names

    def _parse_id_var(self, any_token: bool = True, tokens: Any = None) -> exp.Expr | None:
        if tokens is self.WINDOW_ALIAS_TOKENS and self._match_text_seq("GROUPS", advance=False):
            return None  # it starts the frame, and names no window
        return super()._parse_id_var(any_token, tokens)

    def _parse_query_modifiers(self, this: Any) -> Any:
        this = super()._parse_query_modifiers(this)
        if isinstance(this, exp.Query):
            parts = ((rank, this.args.get(name)) for name, rank in _CLAUSE_RANKS.items())
            last = ((rank, part[-1] if isinstance(part, list) else part) for rank, part in parts if part)
            found = sorted((part.meta["span"], rank) for rank, part in last if "span" in part.meta)
            for (_, before), (place, rank) in pairwise(found):
                if rank < before and self.strict:
                    order = "FROM, WHERE, GROUP BY, HAVING, QUALIFY, ORDER BY, LIMIT"
                    raise Malformed(f"Clauses come in the order {order}.", *place)
        return this

    # sqlglot stops short of comparisons and logic in these two, and DuckDB does not.
    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> exp.Cube | exp.Rollup | None:
        node = super()._parse_cube_or_rollup(with_prefix=True)
        if node is not None and not with_prefix:
            node.set("expressions", self._parse_wrapped_csv(self._parse_disjunction))
        return node

    def _parse_grouping_set(self) -> exp.Expr | None:
        return self._parse_grouping_sets() or self._parse_cube_or_rollup() or self._parse_disjunction()

    def _retreat(self, index: int) -> None:
        # Backtracking takes exponential time on some nestings.
        self._retraced += self._index - index
        if self._retraced > MAX_TOKENS + 2 * len(self._tokens):
            raise RecursionError
        super()._retreat(index)

    def _warn_unsupported(self) -> None:
        """The caller refuses the statement, so there is nothing to log."""


def _problem(node: exp.Expr) -> str | None:
    """What DuckDB has against a node that sqlglot has just made."""
    match node:
        case exp.Binary(this=left, expression=right) if isinstance(node, _COMPARISONS):
            sides = [side for side in (left, right) if isinstance(side, _COMPARISONS)]
            if sides and not any(isinstance(e.expression, exp.Any | exp.All) for e in (node, *sides)):
                return "Comparisons cannot be chained. Join them with AND, or use brackets."
        case exp.SetOperation(this=exp.Select() | exp.SetOperation() as left):
            if any(left.args.get(clause) for clause in ("order", "limit", "offset")):
                return f"Before {node.key.upper()}, a query with ORDER BY or LIMIT needs brackets round it."
        case exp.Alias() if isinstance(node.args.get("alias"), exp.Placeholder | exp.Parameter):
            return "A parameter cannot be an alias. An operator or a comma may be missing."
        case exp.Limit() if node.args.get("offset"):
            return "Write LIMIT count OFFSET skipped."
        case exp.WindowSpec() if not node.args.get("start"):
            return "A frame needs a start, such as UNBOUNDED PRECEDING."
        case exp.Window() if "spec" not in node.args and not node.alias:
            return "OVER needs brackets, or the name of a window."
    return None


def _spanning(parse: Callable[..., Any]) -> Callable[..., Any]:
    def spanned(self: Parser, *args: Any, **kwargs: Any) -> Any:
        first, index = self._curr, self._index
        result = parse(self, *args, **kwargs)
        for node in result if isinstance(result, list) else [result]:
            if isinstance(node, exp.Expr) and self._index > index:
                node.meta.setdefault("span", (first.start, self._prev.end))
        return result

    return spanned


for _name in _SPANNED.split():
    setattr(Parser, f"_parse_{_name}", _spanning(getattr(Parser, f"_parse_{_name}")))


class Dialect(DuckDB):
    """DuckDB's dialect, in which a hint comment is a token."""

    class Tokenizer(DuckDB.Tokenizer):
        KEYWORDS: ClassVar[dict[str, TokenType]] = {**DuckDB.Tokenizer.KEYWORDS, "/*+": TokenType.HINT}
