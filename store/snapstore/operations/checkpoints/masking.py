"""Hides the credentials in a command or a prompt, by their shape or by the words around them."""

import re

_MASK = "***"

# A quote that is never closed runs to the end, since the text may have been cut.
_QUOTED = r"""\\".*?(?:\\"|$)|"(?:\\.|[^"\\])*"?|'[^']*'?"""
_VALUE = rf"""(?P<secret>(?:{_QUOTED})|(?:\\[^"]|[^\s"'\\&;|]|[&;|](?![\s&|]|[\w-]+=))+)"""
_IN_THE_SAME_COMMAND = r"\b[^|;&]{0,200}? "
_LAST_WORD_OF_A_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private|secret)key"
    r"|(?<![a-z])(?:key|pass|pwd?|auth|pat|sig|signature)|(?-i:(?<=[a-z])(?:Key|Pass)))"
)
_NAME = rf"{_LAST_WORD_OF_A_NAME}(?:[_-](?!file|path|dir|stdin)[a-z0-9]{{1,20}}){{0,3}}\d*"
_QUOTE = r"""(?:\\?["'])?"""

# Each is tried only if the text has one of its words, since compiling all would delay every hook.
_RULES = (
    ("private key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}-----(?P<secret>.*?(?=-----END)|.*)"),
    (
        "authorization",
        rf"authorization{_QUOTE} ?[:=] ?{_QUOTE}(?:(?:bearer|basic|token|bot|apikey|negotiate) )?"
        r"""(?P<secret>(?:digest|oauth|aws4\S*) .*|[^\s"'\\]+)""",
    ),
    ("cookie", rf"""cookie{_QUOTE}:? {_QUOTE}(?P<secret>[\w.-]+=[^"']*)"""),
    ("bearer", r"\bbearer (?P<secret>(?![a-z]{1,15}(?:\W? |\W?$))[\w.~+/=-]+)"),
    ("://", r"""://[^\s/:@]*:(?!\d+[/?#])(?P<secret>[^\s"']+(?=@)|[^\s"']{200,})"""),
    ("://", r"://(?P<secret>[\w-]{16,})(?=[@:][^\d])"),
    ("hooks", r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]+)"),
    *(
        ("token|secret|pass|credential|key|pw|auth|pat|sig", rule)
        for rule in (
            rf"(?:{_NAME}{_QUOTE}(?: ?:?=(?!=)|:(?!:)) ?|(?:(?<!\S)--?|\bset )[\w./:-]{{0,60}}?{_NAME} (?!-)"
            rf"|(?:password|passphrase|api key) is ){_VALUE}",
            rf"\b(?:echo|printf) (?:-n |'%s' )?{_VALUE}(?= ?\|[^|]{{0,200}}--(?:password-stdin|with-token))",
        )
    ),
    ("curl", rf"""\bcurl{_IN_THE_SAME_COMMAND}(?:-[a-z]*u ?|--(?:proxy-)?user[ =])["']?[^\s:]*:{_VALUE}"""),
    ("mysql|mariadb", rf"\b(?:mysql|mariadb)\w*{_IN_THE_SAME_COMMAND}(?-i:-p){_VALUE}"),
    ("sshpass|login|mongo", rf"\b(?:sshpass|login|mongo\w*){_IN_THE_SAME_COMMAND}(?-i:-p) ?{_VALUE}"),
    ("redis-cli", rf"\bredis-cli{_IN_THE_SAME_COMMAND}-a {_VALUE}"),
    ("secret set", rf"\bsecret set{_IN_THE_SAME_COMMAND}(?:-b |--body[ =]){_VALUE}"),
    (
        "",
        r"(?-i:(?<![A-Za-z0-9])(?P<secret>"
        r"(?:gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|xox[a-z]-|xapp-|sk-|[sr]k_(?:live|test)_|whsec_|AIza|ya29\."
        r"|pypi-AgE|dop_v1_|dckr_pat_|shpat_|hvs\.|SG\.|xai-|gsk_|AGE-SECRET-KEY-)[\w.-]{20,}"
        r"|(?:npm|hf)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w.-]+))",
    ),
)


def masked(line: str) -> str:
    """The words of `line` must be separated by single spaces."""
    lower = line.lower()
    for words, rule in _RULES:
        if any(word in lower for word in words.split("|")):
            line = re.sub(rule, _without_secret, line, flags=re.IGNORECASE)
    return line


def _without_secret(found: re.Match[str]) -> str:
    if re.fullmatch(r'"?\$\{?[A-Z_]+\}?"?', found["secret"]):
        return found[0]
    return found[0][: found.start("secret") - found.start()] + _MASK
