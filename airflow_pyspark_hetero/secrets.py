"""The one detector of secrets, for logs, errors, rendered templates and the builder."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from typing import Any

MASK = "***"
# Shorter values, such as "true" or "3600", would blank out ordinary text. They are masked beside their name.
_SHORTEST_SECRET = 6
MOST_ITEMS, MOST_SECRETS = 20_000, 200

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|token(?!iz)|credential|authorization|signature"
    r"|(api|access|account|private|encryption|auth|sas|license|master|signing) ?key"
    r"|\b(pwd|pass|pat|sig|auth|creds?)$| (pwd|pass) "
)
# `token_column` and `credentials.provider` only speak of a secret.
_ABOUT_A_SECRET = re.compile(
    r" (col|columns?|fields?|files?|path|dir|name|provider|class|type|count|enabled|interval|length|regex)$"
    r"|\b((max|min|num) tokens|renewal credentials)$"
)
_KEY_OF_DATA = re.compile(
    r"\b(partition|primary|foreign|unique|sort|order|join|merge|group|row|record|shard|bucket|dedup|business"
    r"|object|s 3|input|output|cache|date|id) (by )?key$"
)
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z]{0,14}([_.,/ -]+[A-Za-z][a-z]{0,14}){0,20}")

# These run over whatever a job prints, so none may backtrack far. The group `secret` is what gets masked.
_AFTER_KEYWORD = re.compile(  # all that SparkSubmitOperator masks
    r"(?:secret|password)[^\s=]*(?:=|\s+|$)"
    r"""(?P<secret>(?P<quote>["'])(?:(?!(?P=quote)\s).)*(?P=quote)|\S*)""",
    re.IGNORECASE,
)
_SECRET_BY_POSITION = [
    re.compile(r"://[^\s/:@]{0,200}:(?!\d+/)(?P<secret>\S{1,500})(?=@)"),
    re.compile(r"https?://(?P<secret>[^\s/:@]{1,500})(?::(?:x-oauth-basic)?)?@"),
    re.compile(r"jdbc:oracle:\w{1,9}:[^\s/@]{1,200}/(?P<secret>\S{1,500})(?=@)"),
    re.compile(r"https?://[^\s/]{1,300}/t/(?P<secret>[\w-]{1,200})(?![\w.-])"),  # a conda channel's token
    re.compile(r"\bBearer (?P<secret>[\w.~+/=-]{8,})"),
]
_NAME_AND_VALUE = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w.-]{1,200})(?: +|["'], ?)(?!-)|(?P<name>[\w.-]{1,200})(?:=|["']: ?))"""
    r"""(?=(?P<secret>"[^"\n]{0,4000}"|'[^'\n]{0,4000}'|[^\s&]{1,4000}))"""
)


def is_secret(name: str, value: str) -> bool:
    """Whether a value is a secret, going by its name."""
    words = " ".join(_WORD.findall(name)).lower()
    if _ABOUT_A_SECRET.search(words) or name == "PWD":
        return False
    if _SECRET_NAME.search(words):
        return True
    # Any other key may be a column, as in `--lookup-key country`, or a credential, as in STRIPE_KEY.
    is_key = (words.endswith((" key", " key id")) or name.endswith("-key")) and not _KEY_OF_DATA.search(words)
    return is_key and not _PLAIN_WORDS.fullmatch(value)


def holds_secret(name: str, value: str) -> bool:
    """Whether a value is a secret, or has one inside, as a URL with a password does."""
    return is_secret(name, value) or bool(secrets_in(value))


def secrets_in(value: Any) -> set[str]:
    """The secrets in text, a command's words, or nested lists and dicts."""
    return set(_find_secrets(value, "")) - {""}


def _find_secrets(value: Any, name: str, is_record: bool = False) -> Iterator[str]:
    """In a record, which is a dict within a list, a column such as customer_key is only data."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        text = str(value)
        if name and is_secret(name, "data" if is_record else text):
            yield text
        else:
            if (assignment := re.fullmatch(r"([\w.-]+)=(.+)", text, re.DOTALL)) and is_secret(
                *assignment.groups()
            ):
                yield assignment[2]
            yield from (text[start:end] for start, end in _spans(text))
        return
    if isinstance(value, Mapping):
        inherited = name if name and is_secret(name, "data") else None
        named = ((inherited or str(key), entry) for key, entry in value.items())
    elif isinstance(value, list | tuple | set):
        named = ((flag if _takes(flag, word) else name, word) for flag, word in pairwise(chain([""], value)))
    else:
        return
    # Past these, a collection is data and not settings, and masking all of it would take minutes.
    is_list = not isinstance(value, Mapping)
    found = (
        _find_secrets(entry, key, is_record or (is_list and isinstance(entry, Mapping)))
        for key, entry in named
    )
    yield from islice(
        chain.from_iterable(islice(found, MOST_ITEMS)), MOST_SECRETS if name or is_list else None
    )


class Masker:
    """Masks the secrets that it was told of, and those that their place in the text gives away."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # Output arrives line by line, so each line of a secret counts as one.
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._lines = [line for line in lines if len(line) >= _SHORTEST_SECRET]

    def __call__(self, text: str) -> str:
        """For a message of ours."""
        return _masked(text, [*self._known_spans(text), *_spans(text)])

    def output(self, text: str) -> str:
        """For what a job prints. There any word that follows `password` or `secret` is masked too."""
        after_keywords = map(_inside_quotes, _AFTER_KEYWORD.finditer(text))
        return _masked(text, [*self._known_spans(text), *_spans(text), *after_keywords])

    def words(self, command: Iterable[str]) -> list[str]:
        masked = []
        for previous, word in pairwise(["", *command]):
            name, equals, value = word.partition("=")
            follows_flag = _takes(previous, word)
            if follows_flag and (is_secret(previous, word) or self.output(f"{previous} x").endswith(MASK)):
                masked.append(MASK)
            elif equals and is_secret(name, value):
                masked.append(f"{name}={MASK}")
            else:
                masked.append(self.output(word))
        return masked

    def _known_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self._lines:
            if secret in text:
                yield from (match.span() for match in re.finditer(re.escape(secret), text))


def _takes(flag: Any, word: Any) -> bool:
    """Whether `word` is this flag's value. A token may start with one dash."""
    is_flag = isinstance(flag, str) and bool(re.fullmatch(r"--?[A-Za-z][\w.-]*", flag))
    return is_flag and not (isinstance(word, str) and re.fullmatch(r"--[a-z][a-z.-]*(=.*)?", word))


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _SECRET_BY_POSITION:
        yield from (match.span("secret") for match in pattern.finditer(text))
    for match in _NAME_AND_VALUE.finditer(text):
        start, end = _inside_quotes(match)
        if is_secret(match["flag"] or match["name"], text[start:end]):
            yield start, end


def _inside_quotes(match: re.Match[str]) -> tuple[int, int]:
    (start, end), value = match.span("secret"), match["secret"]
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return (start + 1, end - 1) if is_quoted else (start, end)


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces: list[str] = []
    copied = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > copied or not pieces:
            pieces += [text[copied:start], MASK]
        copied = max(copied, end)
    return "".join([*pieces, text[copied:]])
