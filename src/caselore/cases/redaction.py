"""Masking what looks like a credential, in text and in JSON values."""

import re
from collections.abc import Callable
from typing import Any

MASK = "[REDACTED]"

# Credentials that are known by their own form. Each pattern starts with fixed text, so a scan takes linear time.
_TOKEN_FORMS = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END [A-Z ]{1,60}-----|\Z)",
    r"(?:sk|pk|rk)-(?=[\w-]{0,200}[0-9A-Z])[\w-]{16,}",  # OpenAI, Anthropic
    # Stripe and others. A database's key, such as pk_customer_orders_2024, has no long run without an underscore.
    r"(?:sk|pk|rk)_(?=[\w-]{0,200}[0-9A-Z])(?=[\w-]{0,200}[^\W_]{16})[\w-]{16,}",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk|whsec|shp[a-z]{2}|dop_v1|lsv2_[a-z]{2}|lore)_(?=\w{0,200}[0-9A-Z])[\w-]{20,}",
    r"(?:glpat|xox[a-z]|xapp|pypi|xai|tvly|pplx)-(?=[\w-]{0,200}[0-9A-Z])[\w-]{16,}",
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"eyJ[\w-]{5,}+\.[\w-]{2,}+\.[\w-]*",  # JSON Web Tokens
)
# A token may follow an escape such as \n in text that holds JSON.
_TOKEN = re.compile(rf"(?:(?<![\w-])|(?<=\\[nrt]))(?:{'|'.join(_TOKEN_FORMS)})")

# Credentials that are known by what stands before them, which is kept.
_AFTER_PREFIX = re.compile(
    r"""(?x)
    (?P<url> ://[^\s:/@"']{0,200}: ) [^\s/"']{1,200} (?=@)
    | (?P<webhook> hooks\.slack\.com/services/ | discord\.com/api/webhooks/ ) [\w/-]+
    | (?P<scheme> \b(?:[Bb]earer|Basic)[ ]+ ) (?=[\w.~+/=-]{0,200}[0-9=]|[A-Za-z]{20}) [\w.~+/=-]{8,}
    | (?P<header> \b(?i:authorization|(?:set-)?cookie):[ ]* (?:(?i:bearer|basic|token)[ ]+)? )
      (?!(?i:bearer|basic|token)[ ]) (?:[^\s"';=]{1,200}=[^\n"']+ | (?<=(?i:arer|asic|oken)[ ])[^\s"'$<{][^\s"']*)
    | (?P<curl> \bcurl[ ](?:[^\n]{0,300}?[ ])?(?:-u|--user)[ ]*["']?[^\s:"']{1,200}: ) [^\s"']+
    | (?P<mysql> \b(?:mysql\w{0,5}[ ](?:[^\n]{0,300}?[ ])?-p | (?:sshpass|docker[ ]login)[^\n]{0,300}?[ ]-p[ ]*) ) \S+
    """
)

# Names whose value is always secret, and names that also have everyday uses, whose value must look random too.
_SECRET_NAME = (
    r"pass(?:word|wd|phrase)|[_-]pass|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|access|private|account)[_-]?key"
    r"|(?:access|auth|api|refresh|session|bearer|bot|id)[_-]?token|credentials?"
)
_AMBIGUOUS_NAME = r"token|pwd|auth|authorization|cookie|signature|[?&]sig|[_?&-]key"
_KEY = re.compile(rf"(?i)(?:(?P<secret>{_SECRET_NAME}|^authorization|^(?:set-)?cookie)|{_AMBIGUOUS_NAME})$")
_VALUE = r"""(?P<value> \\"[^"\n]{1,2000}?\\" | "[^"\n]{1,2000}" | '[^'\n]{1,2000}' | [^\s"'\\,;&)}\]]+ )"""
_ASSIGNMENT = re.compile(
    rf"""(?xi) (?: (?P<secret>{_SECRET_NAME}) | {_AMBIGUOUS_NAME} )
    (?P<link> (?:\\?["'])? [ ]{{0,3}} [:=] [ ]{{0,3}} | [ ]is[ ] ) {_VALUE}"""
)
_FLAG = re.compile(
    rf"(?xi) (?<![\w-]) --[\w-]{{0,30}}? (?: (?P<secret>{_SECRET_NAME}) | token ) (?P<link>[ ]+) (?!-) {_VALUE}"
)
_MIN_RANDOM_CHARS = 12
# What stands where a secret would be, and tells more unmasked: a variable, a template's slot, or no value.
_PLACEHOLDER = re.compile(r"(?i)\$[{(]?[A-Z_]\w*[})]?|<.*>|\{.*|\[.*|\*+|null|none|true|false|undefined|os\.\w+.*|")
# Unquoted, these are source code: a query's parameter, a call, a subscript, or an attribute named as a secret is.
_CODE = re.compile(
    rf"""(?x) \? | %s | [A-Za-z_.]{{2,100}} (?: \( [a-z_.]* | \[ [a-z_]* )
    | [A-Za-z_]{{1,50}} \. [A-Za-z_.]{{0,100}}? (?i:{_SECRET_NAME})"""
)


def mask_credentials(text: str) -> str:
    """Replace API keys, tokens, passwords and private keys with `MASK`. Masking twice changes nothing more.

    >>> mask_credentials("psql postgres://app:hunter2@db/shop; export API_KEY=abc123")
    'psql postgres://app:[REDACTED]@db/shop; export API_KEY=[REDACTED]'
    """
    text = _TOKEN.sub(MASK, text)
    text = _AFTER_PREFIX.sub(lambda match: match[str(match.lastgroup)] + MASK, text)
    return _FLAG.sub(_mask_assigned, _ASSIGNMENT.sub(_mask_assigned, text))


def mask_json(value: Any, mask_text: Callable[[str], str]) -> Any:
    """A JSON value with each text passed through `mask_text`, and `MASK` under each key that names a credential."""
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, list):
        # In a command's arguments, a flag's value is the next item.
        flags = [None, *(item if isinstance(item, str) and item.startswith("--") else None for item in value)]
        return [_mask_member(flag, item, mask_text) for flag, item in zip(flags, value, strict=False)]
    if isinstance(value, dict):
        return {mask_text(key): _mask_member(key, item, mask_text) for key, item in value.items()}
    return value


def _mask_member(key: str | None, value: Any, mask_text: Callable[[str], str]) -> Any:
    name = _KEY.search(key[-40:]) if key else None
    is_scalar = isinstance(value, str | int) and not isinstance(value, bool)
    if name and is_scalar and not _PLACEHOLDER.fullmatch(str(value)) and (name["secret"] or _looks_random(str(value))):
        return MASK
    return mask_json(value, mask_text)


def _mask_assigned(match: re.Match[str]) -> str:
    written = match["value"]
    value = written.strip("\\\"'")
    is_quoted = value != written
    # "Invalid password: too short" and "the password is wrong" are prose, so there a plain word is not a secret.
    is_prose = not is_quoted and match["link"].strip() in (":", "is") and value.rstrip(".!?").isalpha()
    if _PLACEHOLDER.fullmatch(value) or not (_looks_random(value) or (match["secret"] and not is_prose)):
        return match[0]
    if not is_quoted and _is_code(match):
        return match[0]
    return match[0].removesuffix(written) + written.replace(value, MASK)


def _is_code(match: re.Match[str]) -> bool:
    """Whether an unquoted value is an expression that gives the secret. Masked, it would spoil a solution's code."""
    value, before = match["value"], match.string[max(match.start() - 1, 0) : match.start()]
    # As in `api_key=api_key` and `self.password = password`, but not `DB_PASSWORD=password` or `password: password`.
    is_passed_on = value == match["secret"] and ("_" in value or before == ".")
    return is_passed_on or _CODE.fullmatch(value) is not None


def _looks_random(value: str) -> bool:
    """Whether a value is long, mixes letters with digits or with capitals, and is no path or sentence."""
    if len(value) < _MIN_RANDOM_CHARS or " " in value or value.startswith(("/", "./", "~")):
        return False
    has_digits = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return has_digits or (value[1:] != value[1:].lower() and value != value.upper() and len(value) >= 20)
