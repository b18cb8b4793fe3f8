"""Pseudonyms for the names of hosts and users."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ringdoctor.redact.edits import Edit
from ringdoctor.redact.places import Mention, Role
from ringdoctor.redact.vocabulary import is_common

_WORD = re.compile(r"[^\W_]+")
# In JSON, the word after a line break starts with the `n` of its escape.
_WORD_IN_TEXT = re.compile(r"\\[nrt]|([^\W_]+)")
_PRIVATE_DOMAINS = ("local", "lan", "localdomain")


class Names:
    """Learn every mention first: a name that one capture reveals is replaced in all of them."""

    def __init__(self) -> None:
        self._users: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._domains: dict[str, str] = {}
        self._hosts: dict[str, str] = {}
        # What may be replaced wherever it stands, in lower case.
        self._anywhere: dict[str, str] = {}
        # For each first word of those, their lengths.
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def learn(self, text: str, mentions: Iterable[Mention]) -> None:
        for start, end, role in mentions:
            if role is Role.USER:
                self._user(text[start:end])
            elif role is Role.HOST:
                self._host(text[start:end])
                label = text[start:end].partition(".")[0]
                self._seek(label, self._labels[label])
            elif role is Role.SITE:
                self._host(text[start:end])

    def edits_at(self, text: str, mentions: Iterable[Mention]) -> Iterator[Edit]:
        for start, end, role in mentions:
            name = text[start:end]
            if role is Role.USER:
                yield Edit(start, end, self._user(name))
            elif role is Role.ROOT_HOME:
                yield Edit(start, end, f"/home/{self._user('root')}")
            elif role in (Role.HOST, Role.SITE) or name in self._hosts:
                yield Edit(start, end, self._host(name))

    def edits_anywhere(self, text: str, *, plain_words: bool) -> Iterator[Edit]:
        """Without `plain_words`, only names that a digit or a hyphen sets apart from English."""
        for word in _WORD_IN_TEXT.finditer(text):
            start = word.start()
            for length in self._lengths.get(word[0].lower(), ()):
                end = min(start + length, len(text))
                name = text[start:end].lower()
                is_whole = name in self._anywhere and not text[end : end + 1].isalnum()
                if is_whole and (plain_words or not name.isalpha()):
                    yield Edit(start, end, self._anywhere[name])

    def _user(self, name: str) -> str:
        if name not in self._users:
            self._users[name] = f"user-{len(self._users)}"
            self._seek(name, self._users[name])
        return self._users[name]

    def _host(self, name: str) -> str:
        """`studio`, `studio.local` and `studio.example.com` stay three names of one host."""
        if name not in self._hosts:
            label, dot, domain = name.partition(".")
            short = self._labels.setdefault(label, f"host-{len(self._labels)}")
            self._hosts[name] = short + dot + self._domain(domain)
            self._hosts.setdefault(label, short)
            self._seek(name, self._hosts[name])
        return self._hosts[name]

    def _domain(self, domain: str) -> str:
        if not domain or domain in _PRIVATE_DOMAINS:
            return domain
        pseudonym = self._domains.setdefault(domain, f"domain-{len(self._domains)}")
        if "." in domain:
            self._seek(domain, pseudonym)
        return pseudonym

    def _seek(self, name: str, pseudonym: str) -> None:
        if (first_word := _WORD.match(name)) and not is_common(name):
            self._anywhere.setdefault(name.lower(), pseudonym)
            self._lengths[first_word[0].lower()].add(len(name))
