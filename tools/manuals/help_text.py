"""Reads the help that CLI11 prints, for a program and for each of its commands."""

import re
import subprocess
from dataclasses import dataclass

# An entry's description begins in this column, or on the next line.
DESCRIPTION_COLUMN = 30


@dataclass(frozen=True)
class Entry:
    """A positional, an option or a command."""

    names: list[str]
    # What an option takes, such as "FILE" or "little|big". Empty for a switch.
    value: str
    description: str

    @property
    def choices(self) -> list[str]:
        return self.value.split("|") if "|" in self.value else []

    @property
    def takes_path(self) -> bool:
        return self.value in ("DIR", "FILE", "PATH")


@dataclass(frozen=True)
class Help:
    # The program's name, and then the command's.
    words: list[str]
    summary: str
    usage: str
    positionals: list[Entry]
    options: list[Entry]
    commands: list["Help"]
    # The paragraphs after the lists.
    notes: list[str]

    @property
    def name(self) -> str:
        return self.words[-1]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def parse_entry(text: str) -> Entry:
    head, wrapped, description = text.partition("\n")
    if not wrapped:
        head, description = text[:DESCRIPTION_COLUMN], text[DESCRIPTION_COLUMN:]
    description = " ".join(description.split())
    names, _, value = head.strip().removesuffix(" REQUIRED").partition(" ")
    if variable := re.fullmatch(r"(.*) \(Env:(\w+)\)", value):
        value, description = variable[1], f"{description} (default ${variable[2]})"
    if default := re.fullmatch(r"([A-Z]+)=(\d\w*)", value):
        value, description = default[1], f"{description} (default {default[2]})"
    return Entry(names.split(","), value, description)


def read_help(command: list[str]) -> Help:
    """`command` runs the program, or one of its commands."""
    heading, *paragraphs = output_of([*command, "--help"]).strip().split("\n\n")
    summary, usage = heading.split("\nUsage: ")
    lists: dict[str, list[Entry]] = {"Positionals": [], "Options": [], "Commands": []}
    notes = []
    for paragraph in paragraphs:
        title, _, body = paragraph.replace("Subcommands:", "Commands:").partition(":\n")
        if title in lists:
            lists[title] = [parse_entry(text) for text in re.split(r"\n(?=  \S)", body)]
        else:
            notes.append(paragraph)
    words = usage.partition(" [OPTIONS]")[0].split()
    commands = [read_help([*command, *entry.names]) for entry in lists["Commands"]]
    return Help(words, summary, usage, lists["Positionals"], lists["Options"], commands, notes)
