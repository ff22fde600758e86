"""usage: python -m tools.manuals FOLDER COMMAND...

COMMAND runs the program. FOLDER is filled as Debian lays out /usr/share.
"""

import gzip
import sys
from datetime import date
from pathlib import Path

from tools.manuals import completions
from tools.manuals.help_text import output_of, read_help
from tools.manuals.pages import page, page_name


def main(share: Path, command: list[str]) -> None:
    program = read_help(command)
    version = output_of([*command, "--version"]).strip()
    files = {
        f"bash-completion/completions/{program.name}": completions.bash(program).encode(),
        f"fish/vendor_completions.d/{program.name}.fish": completions.fish(program).encode(),
        f"zsh/vendor-completions/_{program.name}": completions.zsh(program).encode(),
    }
    for subject in (program, *program.commands):
        text = page(subject, program, version, date.today())
        files[f"man/man1/{page_name(subject)}.1.gz"] = gzip.compress(text.encode(), mtime=0)
    for name, content in files.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
