"""Writes a program's completion for each shell. Its own options are valid after a command too."""

import re
from shlex import quote

from tools.manuals.help_text import Entry, Help

BASH = """\
{function}() {{
  local current=$2 previous=$3 word command= words
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case $word in {commands}) command=$word; break ;; esac
  done
  COMPREPLY=()
  case "$command $previous" in
{values}
  esac
  case "$command $current" in
{options}
    " "*) words={names} ;;
    *) compopt -o default; return ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -F {function} {program}
"""

ZSH = """\
#compdef {program}
local context state state_descr line
local -A opt_args
local -a shared=(
  {options}
)
local -a commands=(
  {commands}
)
_arguments $shared '1: :{{_describe command commands}}' '*:: :->command' && return
[[ $state == command ]] || return
case $words[1] in
{cases}
esac
"""


def own_options(command: Help, program: Help) -> list[Entry]:
    return [option for option in command.options if option not in program.options]


def bash_value_case(prefix: str, option: Entry) -> str:
    action = ""
    if option.choices:
        action = (
            f'mapfile -t COMPREPLY < <(compgen -W "{" ".join(option.choices)}" -- "$current"); '
        )
    elif option.takes_path:
        action = "compopt -o default; "
    return f'    {prefix}" {option.names[-1]}") {action}return ;;'


def bash(program: Help) -> str:
    def names(options: list[Entry]) -> str:
        return quote(" ".join(option.names[-1] for option in options))

    values = [bash_value_case("*", option) for option in program.options if option.value]
    options = [f'    " -"*) words={names(program.options)} ;;']
    for command in program.commands:
        own = own_options(command, program)
        values += [bash_value_case(command.name, option) for option in own if option.value]
        options.append(f'    {command.name}" -"*) words={names(own + program.options)} ;;')
    commands = [command.name for command in program.commands]
    return BASH.format(
        program=program.name,
        function="_" + program.name.replace("-", "_"),
        commands="|".join(commands),
        names=quote(" ".join(commands)),
        values="\n".join(values),
        options="\n".join(options),
    )


def zsh_option(option: Entry) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[][:\\]", r"\\\g<0>", text)

    action = "_files" if option.takes_path else " "
    if option.choices:
        action = f"({' '.join(option.choices)})"
    values = "".join(f":{escape(word)}:{action}" for word in option.value.split())
    # The help does not say which options repeat, so all may.
    return quote(f"*{option.names[-1]}[{escape(option.description)}]{values}")


def zsh(program: Help) -> str:
    cases = [
        f"  {command.name}) _arguments $shared "
        f"{' '.join(map(zsh_option, own_options(command, program)))} '*: :_files' ;;"
        for command in program.commands
    ]
    return ZSH.format(
        program=program.name,
        options="\n  ".join(map(zsh_option, program.options)),
        commands="\n  ".join(quote(f"{each.name}:{each.summary}") for each in program.commands),
        cases="\n".join(cases),
    )


def fish_option(option: Entry) -> str:
    text = f"-l {option.names[-1].removeprefix('--')} -d {quote(option.description)}"
    if option.choices:
        return f"{text} -x -a {quote(' '.join(option.choices))}"
    if option.takes_path:
        return f"{text} -r -F"
    return f"{text} -x" if option.value else text


def fish(program: Help) -> str:
    no_command = quote(
        "not __fish_seen_subcommand_from " + " ".join(command.name for command in program.commands)
    )
    lines = [fish_option(option) for option in program.options]
    for command in program.commands:
        lines.append(f"-n {no_command} -f -a {command.name} -d {quote(command.summary)}")
        condition = f"-n '__fish_seen_subcommand_from {command.name}'"
        lines += [f"{condition} {fish_option(each)}" for each in own_options(command, program)]
    return "".join(f"complete -c {program.name} {line}\n" for line in lines)
