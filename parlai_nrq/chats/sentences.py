"""Splitting a reply into the sentences that its speaker says in their own voice."""

import re
from collections.abc import Iterator

# Each of these is overwritten with as many other characters, so that offsets hold for the original.
_NOT_PROSE = re.compile(r"```.*?(?:```|\Z)|~~~\w*\n.*?(?:\n~~~|\Z)|^ {0,3}#{1,6} [^\n]*", re.S | re.M)
_VERBATIM = re.compile(r"`[^`\n]{1,200}`|\b(?:https?://|www\.)[^\s<>]*[\w/=#]")
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"\n]{1,400}"|'\w(?:[^'\n]|(?<=\w)'(?=\w)){0,200}\?')(?!\w)""")
_ABBREVIATION = re.compile(
    r"\b(?:(?:mr|mrs|ms|dr|prof|st|mt|ft|vs|approx|e\.g|i\.e)\."
    r"|(?:(?:[a-z]\.){2,6}|(?:etc|jr|sr|inc|ltd|dept|apt|ave|lbs|oz)\.)(?! +(?-i:[A-Z]))"
    r"|no\.(?= ?\d)|(?-i:(?:[A-Z]\. ){2,3}|[A-Z][a-z]{1,20} [B-HJ-Z]\.(?= [A-Z])))",
    re.I,
)
_BULLET = re.compile(r"^[ \t]{0,12}(?:[-*+•>]|\d{1,2}[.)]) +", re.M)
_TYPOGRAPHY = str.maketrans("’‘“”«»？！。\u00a0\r\t", '\'\'""""?!.   ')
_OWN_QUOTE = re.compile(
    r"(?:\A|\n|[.!?] |\b(?:my question is|let me ask(?: you)?|to ask you)[:,]? ) *\Z", re.I
)

_END = re.compile(
    r"""
      \?(?:\ ?[?!])*                            # what?!   what ? ?
    | !(?:\ ?[?!])*
    | (?<!\.)\.(?=[\s"')*_]|\Z)                 # not within 3.5 or a.com
    | (?<=[a-z]{2})\.(?=[A-Z][a-z'\ ])          # a missing space.Like this
    | (?:(?<!\.)\.{2,}|…)(?=\ *[A-Z]|\Z)        # dots before lower case are only a pause
    | \n(?![a-z]) | \Z                          # and so is a wrapped line
    """,
    re.X,
)
_FIRST_CHARACTER = re.compile(r"[^\W_]|¿")


def plain_prose(text: str) -> str:
    """`text`, of the same length, with all that could pass for a sentence's end or a question hidden."""
    if not text.isascii() or "\r" in text or "\t" in text:
        text = text.translate(_TYPOGRAPHY)
    if "```" in text or "~~~" in text or "# " in text:
        text = _NOT_PROSE.sub(lambda found: "\n" * len(found[0]), text)
    if "`" in text or "://" in text or "www." in text:
        text = _VERBATIM.sub(lambda found: "X" * len(found[0]), text)
    if '"' in text or "?'" in text:
        text = _QUOTED.sub(_hide_quotation, text)
    text = _BULLET.sub(lambda found: "•".ljust(len(found[0])), text)
    return _ABBREVIATION.sub(lambda found: found[0].replace(".", "_"), text)


def sentence_spans(prose: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence of `plain_prose`'s output, closing marks included."""
    start = 0
    for end in _END.finditer(prose):
        if first := _FIRST_CHARACTER.search(prose, start, end.start()):
            yield first.start(), start + len(prose[start : end.end()].rstrip())
        start = end.end()


def _hide_quotation(found: re.Match[str]) -> str:
    text, quotation = found.string, found[0]
    before, after = text[max(0, found.start() - 30) : found.start()], text[found.end() : found.end() + 2]
    if _OWN_QUOTE.search(before) and not re.match(r",| [a-z]", after):
        return quotation  # a whole sentence in quotation marks, which no "she said" follows
    closes_sentence = quotation[-2] in ".!?" and not re.match(r"[,.?!]| [a-z?]", after)
    return "X" * (len(quotation) - 1) + ("." if closes_sentence else "X")
