"""How English questions and requests begin. Every repeat is bounded, so matching takes linear time."""

import re


def _words(words: str) -> str:
    return "(?:" + "|".join(words.split()).replace("_", " ") + r")\b"


def _compile(pattern: str) -> re.Pattern[str]:
    # ParlAI's tokenised text has "what ' s", and people type "whats".
    return re.compile(pattern.replace("'", "(?: ?' ?)?").replace(" +", r"\s{1,3}"), re.I)


_YOU = _words("you u ya y'all") + r"(?!\x27)"
_YOUR = _words("your ur yours")
_WH = _words("what where when why who whom whose which how")
_AUX = _words(
    "(?:do|does|did|is|are|was|were|have|has|could|would|should)(?:n't)? will won't can can't am r shall may"
)
_THIRD = _words("it that this there he she they these those")
_SUBJECT = rf"(?:{_YOU}|{_YOUR}|{_THIRD}|{_words('i we the his her their some')})"
# The words between "what" and the verb, as in "what kind of music do you"; not "what I like is your".
_NOT_NOUN = _words(
    "i you we they he she it that a an my the is was matters? counts happen(?:s|ed) sucks helps me"
)
_NOUN_PHRASE = rf"(?: +(?!{_NOT_NOUN})[\w/-]{{1,30}}){{1,5}}"
_HOW_MUCH = _words("many much long old often far big tall well soon else come exactly early late large high")
_WH_PHRASE = (
    rf"(?:(?:what|which|whose){_NOUN_PHRASE}|how +{_HOW_MUCH}(?:{_NOUN_PHRASE})?"
    rf"|{_WH}(?: +(?:else|exactly))?)"
)
_WH_VERB = rf"(?:{_WH_PHRASE} +{_AUX}|(?:what|where|when|who|how)'(?:s|re|d|ve)\b)"
_RETURNED = rf"(?:(?:how|what) +a?bout +(?:{_YOU}|{_YOUR}|yourself)|{_words('hbu wbu wyd')})"
_YES_NO = rf"(?!(?:should|may|am)\b|\w+ +you +(?:look +at|believe)\b){_AUX} +{_YOU}"
_LATER = r"(?![^,;]{0,60}\b(?:goes|turns +out|later|sometime|once|next +time|when +you|after +you|if +you)\b)"
_ABOUT_YOU = rf"(?=[^,;]{{0,80}}\b(?:{_YOU}|{_YOUR}))"
_HAND_OVER = _words("provide share confirm specify state list clarify verify")
_GIVE = _words("(?:give|send)(?:_me|_us)? enter type(?:_in)? include")
_PLEASE = _words("please pls plz kindly")
_TELL = (
    rf"(?:tell|remind|enlighten) +(?:me|us)\b(?! +(?:about +it *(?:[.!,]|$)|if\b|to\b|of\b|not\b)){_LATER}"
)
_REQUEST = "|".join(
    [
        rf"(?:{_PLEASE},? +|do +)?{_TELL}",
        rf"(?:{_PLEASE} +)?let +(?:me|us) +know +(?!when|what +you +(?:think|find|decide))"
        rf"(?:{_WH}|{_YOUR}|whether){_LATER}",
        rf"{_PLEASE},? +(?:{_HAND_OVER}|describe|{_GIVE} +(?:{_YOUR}|the\b))",
        rf"(?:(?:{_HAND_OVER}|(?:give|send) +(?:me|us)) +{_YOUR}|describe +(?:{_YOUR}|yourself))",
        rf"i(?:'d| +would)? +(?:really +|just +|also +)?"
        rf"(?:love|like|want|need|be +(?:curious|interested))"
        rf" +to +(?:know|hear|learn(?= +more +about +you)|ask){_ABOUT_YOU}{_LATER}"
        rf" +(?:{_WH}|if|whether|(?:a +bit +|a +little +)?more|(?:all +)?about|{_YOUR})",
        rf"i(?:'m| +am| +was)? +(?:just +|so +|really +)?(?:curious|wonder(?:ing)?)"
        rf"(?: +(?:as +to|about|to +know))?"
        rf" +(?:(?:{_WH}(?:{_NOUN_PHRASE})?|if|whether) +{_YOU}|(?:{_WH} +)?{_YOUR})",
        rf"(?:i|we)(?:'ll| +will)? +(?:just +|also +|first +)?need +{_YOUR}(?! +(?:help|advice|support))",
        rf"(?:may|can|could) +i +(?:please +)?(?:ask|know|(?:have|get|take) +{_YOUR})",
    ]
)

FILLER = _compile(
    r"(?:"
    + _words(
        "so and or but well oh ok okay (?:hey|hi|hello)(?:_there)? anyways? btw by_the_way now also "
        "then wow cool nice lol omg aw{1,4} m{2,6} (?:ha){1,4} yeah yea yes ah hm{1,6} um{1,6} great "
        "awesome thanks sorry first next finally alright sure just"
    )
    + r"[\s,.:*-]{1,5}){0,4}"
)
"""Words that lead into a question and add nothing to it."""

CERTAIN = _compile(
    rf"(?!(?:which|who) +(?:is|was|are|were|has|have) +(?!{_YOU}|{_YOUR})|when +{_AUX} +the)"
    rf"(?:{_WH_VERB} +{_SUBJECT}|how +\w+ +{_AUX} +(?:{_YOU}|{_YOUR})"
    rf"|{_RETURNED}|{_YES_NO} +\w|{_REQUEST}"
    rf"|(?:what|who) +(?:made|makes|got|brings|brought|inspired|keeps|taught) +{_YOU}"
    rf"(?![^,]{{0,60}}\b(?:is|was)\b)"
    rf"|(?:got +|have +)?any +(?:\w+ +)?"
    rf"{_words('plans pets kids hobbies siblings suggestions recommendations tips')}"
    rf"(?! +{_words('i would will are is you that')}))"
)
"""Starts a question wherever a clause starts, with or without a question mark."""

CERTAIN_FIRST = _compile(
    rf"(?:is|are|was|were|does|will|would|has|can|could) +(?:{_THIRD}|{_YOUR}) +\w"
    rf"|do +they\b|did +(?:he|she|they|{_YOUR})\b"
    rf"|what +(?:kinds?|types?|sorts?) +of +\w+ *[.!]?$|how +come\b|(?:what|how) +about\b(?! +that)"
    rf"|(?:how(?: +{_HOW_MUCH})?|where|when|why)(?:'s| +{_AUX}) +\w"
    rf"|what(?:'s| +is| +are| +was) +(?!.{{0,80}}\b(?:is|was)\b|more\b|worse\b)\w|what +happened *\.?$"
    rf"|(?:does|are) +the\b|(?:do|did|does|have|are) +any\b|any +fav(?:ou?rite)?s?\b"
    rf"|who(?:'s| +is| +was) +{_SUBJECT}|(?<!so ){_YES_NO} *\.?$|what +else\b"
)
"""The same, but only at the start of a sentence: "my hope, though, is that ..." asks nothing."""

LIKELY = _compile(
    rf"(?!what +an?\b|(?:when|where) +(?:i|you|we|they|he|she|it|my|the)\b"
    rf"|(?:which|who) +(?:is|was) +(?!{_YOUR}))"
    rf"(?:{_WH}|(?:what|how|where|who)s\b|{_AUX} +(?:{_SUBJECT}|any|my\b)|any(?:thing|one)?\b)"
    rf"|(?:{_YOU}|yourself|{_YOUR}) *\?"
)
"""Starts the question in a sentence that ends with a question mark."""

RUN_ON = _compile(
    rf"\b(?:{_WH_VERB} +(?:{_YOU}|{_YOUR})|{_RETURNED}"
    rf"|(?<!\bi )(?<!\bwe )(?<!\bto )(?<!ly )(?<!or )(?<!er )(?<!\bas )"
    rf"(?:do +{_YOU} +{_words('have like live work play enjoy want watch ever go listen read know_of')}"
    rf"|have +{_YOU} +{_words('ever been tried seen heard')}"
    rf"|are +{_YOU} +{_words('a an married from into in going')})"
    rf"|and +(?:{_YOU}|yourself) *\?|(?:^|(?<=, ))and +{_YOU} *\.?$"
    rf"|tell +me +(?:\w+ +){{0,2}}about +(?:yourself|{_YOU}|{_YOUR}))"
)
"""Starts a question with no punctuation before it: "i am fine how are you"."""

STATEMENT = _compile(
    r"\b"
    + _words(
        "i i'm i've my me we it it's that that's they he she is are was sounds thanks? same too not no yes "
        "good hello hi here great nice cool"
    )
)
"""Shows that the words before a question stand by themselves, unlike "In Paris, where did you stay?"."""

DEPENDENT = _compile(
    _words(
        "if when whenever since as because given speaking besides other_than apart aside "
        "after before while of out_of"
    )
)
"""Starts a clause that belongs to the question after it."""

NEW_STATEMENT = _compile(r"(?:[,;\n]|\.\.) {0,3}(?=(?:i|i'm|i've|my|mine)\b(?! +mean))")

REPORTING = _compile(
    rf"\b(?:(?:he|she|they|people|someone|everyone|(?:my|the|his|her|our) +\w+) +(?:\w+ +){{0,2}}"
    rf"{_words('ask asks asked asking said says was_like')}(?: +(?:me|us|him|her|them))?"
    rf"|i +(?:\w+ +)?(?:ask|asked|asking) +(?:him|her|them|myself|my +\w+)"
    rf"|i +thought(?: +to +myself)?)[\s,:]{{1,4}}$"
)
"""Ends the words before someone else's question."""

CLAUSE_BREAK = re.compile(
    r"(?:[,;:(\n…—–\"]|\.\.|\s-{1,2}\s|[\u2600-\u27bf\U0001f300-\U0001faff])[\W_]*|\s(?=(?:but|so) )", re.I
)
