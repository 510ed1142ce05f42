"""Telling a bot by its name or address. `history.automation` tells one by how it behaves."""

import re

_JOBS = "auto|build|chat|ci|code|deploy|deps?|docs?|git|lint|merge|pr|release|review|stale|sync|test|update"
_PRODUCTS = (
    "dependabot|renovate|greenkeeper|mergify|github-actions|coderabbit|semantic-release|pre-commit-ci|weblate"
    "|sourcery-ai|greptile|qodo-|codiumai|korbit-ai|ellipsis-dev|cubic-dev-ai|graphite-app|devin-ai|chatgpt-codex"
    "|gemini-code-assist|amazon-q-developer|sonarcloud|sonarqube|deepsource|codacy|cursoragent"
)
_NAME = re.compile(
    # "Talbot" is a person, so without a break or a capital the word before "bot" must be a machine's job.
    rf"\[bot\]|(^|[-_ .]|{_JOBS})(bot|robot)\d*($|[-_])|(?-i:[a-z\d](Bot|Robot|BOT)(?![a-z]))|^app/|^({_PRODUCTS})"
    r"|(^|[-_ ])(automation|automator|jenkins-ci|service[-_ ]account)$|^github actions?$"
    r"|^(github|gitlab|web-flow|bors|jenkins|codecov|copilot(-[\w-]+)?|gerrit code review)$",
    re.IGNORECASE,
)
_EMAIL = re.compile(
    rf"\[bot\]@|(^|[-_.+]|{_JOBS})(bot|robot)@|^actions?@github\.com$|^noreply@anthropic\.com$"
    # As logins these are review services, although people have such names too.
    r"|^(claude|cursor|codex)@users\.noreply\.github\.com$",
    re.IGNORECASE,
)


def is_bot_name(name: str, email: str = "") -> bool:
    """Whether a name or an address is a machine's.

    >>> [is_bot_name(name) for name in ("ReleaseBot", "releasebot", "k8s-ci-robot", "Jo Talbot", "Ann Botha", "McBoth")]
    [True, True, True, False, False, False]
    """
    return bool(_NAME.search(name) or _EMAIL.search(email))
