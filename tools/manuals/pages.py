"""Writes a manual page in roff."""

from collections.abc import Iterator
from datetime import date

from tools.manuals.help_text import Entry, Help


def page_name(subject: Help) -> str:
    return "-".join(subject.words)


def escape(text: str) -> str:
    for plain, escaped in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga")):
        text = text.replace(plain, escaped)
    return "\\&" + text if text.startswith(".") else text


def entries(title: str, listed: list[Entry]) -> Iterator[str]:
    if listed:
        yield f".SH {title}"
    for entry in listed:
        value = rf" \fI{escape(entry.value)}\fR" if entry.value else ""
        yield from (".TP", rf"\fB{escape(', '.join(entry.names))}\fR{value}")
        yield escape(entry.description)


def lines(subject: Help, program: Help, version: str, day: date) -> Iterator[str]:
    name = escape(page_name(subject))
    yield f'.TH {name.upper()} 1 {day} "{escape(version)}" "Tensorkeep Manual"'
    yield from (".nh", ".ad l")
    yield from (".SH NAME", rf"{name} \- {escape(subject.summary.removesuffix('.'))}")
    yield from (".SH SYNOPSIS", escape(subject.usage))

    examples = [note for note in subject.notes if note.startswith("Example")]
    if prose := [note for note in subject.notes if note not in examples]:
        yield ".SH DESCRIPTION"
        yield "\n.PP\n".join(map(escape, prose))
    yield from entries("ARGUMENTS", subject.positionals)
    yield from entries("OPTIONS", subject.options)
    commands = [Entry([command.name], "", command.summary) for command in subject.commands]
    yield from entries("COMMANDS", commands)
    for note in examples:
        yield ".SH EXAMPLES"
        yield "\n.PP\n".join(escape(line.strip()) for line in note.splitlines()[1:])

    yield ".SH SEE ALSO"
    others = subject.commands if subject is program else [program]
    yield ",\n".join(f".BR {escape(page_name(other))} (1)" for other in others)


def page(subject: Help, program: Help, version: str, day: date) -> str:
    """`subject` is `program`, or one of its commands."""
    return "\n".join(lines(subject, program, version, day)) + "\n"
