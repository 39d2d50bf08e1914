"""Finds the flags in a launch script, without running any of it.

It follows plain assignments and `$((...))`. Whatever only a run could tell stays in the value as `${NAME}`.
"""

import ast
import operator
import re
from collections.abc import Collection, Mapping
from typing import Any

MAX_CHARACTERS = 2**20
MAX_VALUE = 1000
# The value of a flag that the script gives in several ways, or only under a condition
UNDECIDED = "$(it depends on the path through the script)"

COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*$")
# One shell word. A quote counts only at its start: a later one closes a string of flags.
WORD = (
    r"""'[^'\n]*'|"(?:\\.|[^"\\\n])*"|\\"[^\\\n]*\\"|"""
    r"""(?:\$\(\((?:[^()\n]|\([^()\n]*\))*\)\)|\$\{[^}\n]*\}|[^\s"'\\);])+"""
)
COMMAND_START = r"(?:^|(?<=[;&|)])|(?<=\bthen )|(?<=\belse )|(?<=\bdo ))[ \t]{0,80}"
TOKEN = re.compile(
    rf"(?P<keyword>;;)|{COMMAND_START}(?:"
    r"(?P<block>then|elif|else|fi|case|esac|done|do|\{|\})(?![^\s;&|)<>])"
    r"""|(?:(?:for|read|let)[ \t]+(?:-\w+[ \t]+)?|(?:for )?\(\([ \t]*)["']?(?P<unknown>\w+)"""
    r"|(?:(?:export|local|readonly|declare(?: -\w+)?)[ \t]+)?"
    rf"(?P<variable>[A-Za-z_]\w*)(?P<append>\+?)=(?=(?P<assigned>{WORD})?))"
    rf"""|(?<![\w-])--(?P<flag>[A-Za-z][\w-]*)(?=(?:(?:"?[ \t]+|=|:[ \t]+)(?!["']?--)(?P<value>{WORD}))?)""",
    re.MULTILINE,
)
ASSIGNMENTS = re.compile(r"""(?m)^[ \t]*(?:export[ \t]+)?\w+=[^\s"'(`;]*(?:[ \t]+\w+=[^\s"'(`;]*)+""")
# A default for a variable, as `if [ -z "$NAME" ]; then NAME=...; fi`, with no block inside it
UNLESS_SET = re.compile(
    r"""\bif[ \t]+\[\[?[ \t]+-z[ \t]+"?\$\{?(?P<name>[A-Za-z_]\w*)(?::?[-+]\w*)?\}?"?[ \t]+\]\]?"""
    r"[;\s]+then\s(?P<body>(?:(?!(?<![\w-])(?:if|elif|else|fi|exit)(?![\w-]))[\s\S]){0,5000})"
    r"(?<![\w-])fi(?![\w-])"
)
OPENING = ("then", "case", "do", "{")
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?[-=]([^{}]*))?\})")
ARITHMETIC = re.compile(r"\$\(\((.*)\)\)")
OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}

# The branches, loops and functions that enclose a place in the script, each named by its offset
Branch = tuple[int, ...]


def has_flag(text: str, flags: Collection[str]) -> bool:
    """True if the text is short enough for a script, and has one of the flags outside its comments."""
    flag = rf"(?<![\w-])--({'|'.join(map(re.escape, flags))})(?![\w-])"
    return len(text) <= MAX_CHARACTERS and re.search(flag, COMMENT.sub("", text)) is not None


def variables(text: str) -> set[str]:
    """The names of the variables that the script reads or sets."""
    return set(re.findall(r"\$\{?(\w+)", text)) | set(re.findall(r"(?m)^[ \t]*(?:export )?(\w+)=", text))


def flags(text: str, given: Mapping[str, object], main: str, triples: Collection[str] = ()) -> dict[str, str]:
    """Each flag's value, by its name without the dashes. A flag without a value has "true".

    `given` replaces the script's own variables. `main` is a flag that the training command always has: a
    flag in some other branch of an `if` may not reach that command. The flags in `triples` take three
    words, which are joined by commas.
    """
    text = COMMENT.sub("", text).replace("\\\n", " ")
    text = UNLESS_SET.sub(lambda match: _as_if_unset(match, given), text)
    for flag in triples:
        three = rf"(--{flag})" + rf"[ \t]+(?!--)({WORD})" * 3
        text = re.sub(three, lambda x: f"{x[1]} " + ",".join(y.strip("\"'") for y in x.groups()[1:]), text)
    # So that a function's brace, and each assignment of several on a line, starts a command
    text = re.sub(r"(?m)^[ \t]*function[ \t]+[\w-]+[ \t]*(?=\{)", "", text)
    text = ASSIGNMENTS.sub(lambda line: re.sub(r"[ \t]+(?=\w+=)", ";", line[0]).lstrip(";"), text)
    known = _Variables(given)
    found: dict[str, list[tuple[Branch, str]]] = {}
    branch: Branch = ()
    for token in TOKEN.finditer(text):
        if keyword := token["keyword"] or token["block"]:
            branch = branch if keyword in OPENING else branch[:-1]
            branch += (token.start(),) if keyword in (*OPENING, "else", ";;") else ()
        elif name := token["unknown"] or token["variable"]:
            value = "$" if token["unknown"] or token["append"] else token["assigned"] or ""
            after_test = text[token.start() - 1 : token.start()] in ("&", "|")
            known.assign(name, value, (*branch, token.start()) if after_test else branch)
        else:
            value = known.expand(token["value"] or "true", branch)
            found.setdefault(token["flag"], []).append((branch, value))
    commands = [place for place, _ in found.get(main, [((), "")])]
    return {flag: _decided(uses, commands) for flag, uses in found.items()}


def _as_if_unset(match: re.Match[str], given: Mapping[str, object]) -> str:
    """The body of an `UNLESS_SET` if nothing has set its variable by then, and otherwise all of it."""
    name = match["name"]
    is_set = name in given or re.search(
        rf"(?<![\w$-]){name}\+?=|\b(?:read|for)\b.*\b{name}\b", match.string[: match.start()]
    )
    return match[0] if is_set or f"{name}=" not in match["body"] else f"\n{match['body']}\n"


def _decided(uses: list[tuple[Branch, str]], commands: list[Branch]) -> str:
    """A flag's value, if it has only one, and every training command gets it."""
    values = {value for _, value in uses}
    everywhere = all(any(_encloses(place, command) for place, _ in uses) for command in commands)
    return values.pop() if len(values) == 1 and everywhere else UNDECIDED


def _encloses(outer: Branch, inner: Branch) -> bool:
    return inner[: len(outer)] == outer


class _Variables:
    """The assignments that a script has made so far."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._given = given
        self._assigned: dict[str, list[tuple[Branch, str]]] = {}

    def assign(self, name: str, word: str, branch: Branch) -> None:
        value = self.expand(word, branch)
        # What an argument or a command gives is asked for by the name of the variable that receives it.
        if "`" in value or re.search(r"\$(?!\{[A-Za-z_]\w*\}|\(\()", value):
            value = f"${{{name}}}"
        self._assigned.setdefault(name, []).append((branch, value))

    def expand(self, word: str, branch: Branch) -> str:
        """The word without its quotes, and with the values of its variables and arithmetic."""

        def variable(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            value = self._value(name, branch)
            if not value and match[3] is not None:
                return VARIABLE.sub(variable, match[3].strip("\"'"))
            return f"${{{name}}}" if value is None else value

        def arithmetic(match: re.Match[str]) -> str:
            # Between the double brackets, a variable needs no dollar sign.
            terms = VARIABLE.sub(variable, re.sub(r"(?<![\w${])([A-Za-z_]\w*)", r"${\1}", match[1]))
            try:
                return str(_calculate(ast.parse(terms.strip(), mode="eval").body))
            except (SyntaxError, ValueError, ZeroDivisionError):
                return f"$(({terms}))" if "$" in terms else "$"

        word = re.sub(r"""^(\\?["'])(.*)\1$""", r"\2", word).replace('\\"', '"')
        value = VARIABLE.sub(variable, ARITHMETIC.sub(arithmetic, word)) if len(word) <= MAX_VALUE else "$"
        return value if len(value) <= MAX_VALUE else "$"

    def _value(self, name: str, branch: Branch) -> str | None:
        """A variable's value at a place. None if it is not set, and `${NAME}` if it may have several."""
        if name in self._given:
            return str(self._given[name])
        possible = set()
        for place, value in reversed(self._assigned.get(name, [])):
            possible.add(value)
            if _encloses(place, branch) or len(possible) > 1:
                break
        return None if not possible else possible.pop() if len(possible) == 1 else f"${{{name}}}"


def _calculate(node: ast.expr) -> int:
    """The value of a sum, product or quotient of whole numbers. Raises a ValueError for anything else."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return int(OPERATORS[type(node.op)](_calculate(node.left), _calculate(node.right)))
    raise ValueError
