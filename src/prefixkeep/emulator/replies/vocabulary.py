"""The English words by which a tool says what it does."""

import re
from enum import StrEnum
from functools import lru_cache

from prefixkeep.support.regex import lazy_regex


class Risk(StrEnum):
    DELETES = "may delete"
    SENDS = "may send"
    PAYS = "may pay"
    DEPLOYS = "may deploy or run something"
    WRITES = "may write"
    ASKS = "asks a person"
    SKIPPED = "--skip"


def _table(**verbs: str) -> dict[str, Risk]:
    return {verb: Risk[risk] for risk, listed in verbs.items() for verb in listed.split()}


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PLAIN_VERBS = _table(
    DELETES="delete del remove rm rmdir unlink erase destroy purge wipe drop truncate clear clean cleanup "
    "prune discard reset kill terminate cancel revoke uninstall forget evict nuke teardown expunge shred",
    SENDS="send sendmail notify publish broadcast invite submit upload dial unsubscribe announce transmit "
    "retweet",
    PAYS="pay buy sell withdraw donate reserve subscribe renew redeem reimburse spend settle disburse",
    DEPLOYS="deploy redeploy provision install restart reboot shutdown rollback migrate execute exec invoke "
    "launch apply promote upgrade downgrade start stop activate deactivate enable disable suspend resume",
    WRITES="write overwrite save create add insert upsert update edit editor modify replace append set put "
    "move mv copy cp mkdir chmod chown alter assign unassign approve reject accept decline register enroll "
    "lock unlock ban unban revert restore reschedule persist sync toggle turn click press download rotate "
    "rename manage mutate attach detach reopen rewrite adjust configure initiate perform",
)
# These are nouns just as often: `book_flight` acts, and `search_book` does not.
NOUN_VERBS = _table(
    DELETES="trash archive flush empty",
    SENDS="email mail sms post tweet message reply forward share comment dispatch alert page push emit "
    "text dm",
    PAYS="charge refund purchase order book checkout transfer wire trade bill invoice deposit payout payment "
    "bid place tip debit credit swap",
    DEPLOYS="run release ship trigger scale build rollout",
    WRITES="commit merge patch change store record schedule close grant mark block sign import export issue "
    "make fill log file tag label rebase print star fork vote",
)
# Even as first words these mostly name a thing: `file_info`, `text_length`. Only a sentence tells.
MOSTLY_NOUNS = _set("file text page log tag label issue place credit tip block star fork vote")
READING = _set(
    "get list ls search read find fetch lookup look view show check count describe query inspect retrieve "
    "browse grep glob status info details history preview estimate calculate compute validate head select "
    "screenshot help recall subtract multiply divide sum cat stat exists diff"
)
_WORD = lazy_regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IRREGULAR = {"sent": "send", "paid": "pay", "written": "write", "bought": "buy", "sold": "sell"}


@lru_cache(maxsize=256)
def words_of(name: str) -> tuple[str, ...]:
    """`mcp__mail__sendDraft` is mcp, mail, send, draft."""
    return tuple(word.lower() for word in _WORD.findall(name))


def verb_of(word: str) -> str | None:
    """The acting verb that `word` is a form of."""
    stem = re.sub(r"(?:ing|ed|es|s)$", "", word)
    forms = (_IRREGULAR.get(word, word), word.removesuffix("s"), stem, f"{stem}e", re.sub("i$", "y", stem))
    undoubled = re.sub(r"(.)\1$", r"\1", stem)
    return next((form for form in (*forms, undoubled) if form in PLAIN_VERBS or form in NOUN_VERBS), None)


def risk_in_name(name: str, described: bool = False) -> Risk | None:
    """A name's first verb decides, and any after "and". `described`: a description can settle a doubt."""
    words = words_of(name)
    reads, ends_in_reading = False, described and bool(READING & {*words[-1:]})
    for word in words:
        if word in ("and", "or", "then"):
            reads = False
        elif word in READING:
            reads = True
        elif (risk := PLAIN_VERBS.get(word)) and (not reads or risk is Risk.DELETES):
            return risk
        elif word in NOUN_VERBS and word not in MOSTLY_NOUNS and not (reads or ends_in_reading):
            return NOUN_VERBS[word]
    return Risk.PAYS if "checkout" in "".join(words[:2]) else None
