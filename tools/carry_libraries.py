"""Makes binaries of the conda build independent of the environment that they were built in.

It copies the conda libraries that the binaries need into one folder, changes the binaries in place
to load them from there, and writes the licences of those libraries into one file.

The copies get new file names and new symbol names. A Python process often holds another gRPC,
protobuf, OpenSSL or libstdc++, and new file names alone would not keep the two apart: the loader
prefers any symbol that was loaded globally, and it unifies C++ inline variables across a process.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# glibc unwinds a thread's stack with the system's libgcc_s, so a process must have no other.
FROM_THE_SYSTEM = {"libgcc_s.so.1"}
# These are compiled into our binaries, so no file shows that we use them.
HEADER_ONLY_PACKAGES = {"cli11", "cpp-httplib", "nlohmann_json", "tomlplusplus"}
LINKER_SYMBOLS = {"__bss_start", "_edata", "_end", "_fini", "_init"}

# conda writes its prefix into the libraries. These paths replace it, and the first match counts.
# Each is one that only root can create, since the libraries trust or load what they find there.
SYSTEM_PATHS = {
    b"/ssl/cacert.pem": b"/etc/ssl/certs/ca-certificates.crt",
    b"/ssl": b"/usr/lib/ssl",
    b"/etc": b"/etc",
    b"/var": b"/var",
    b"/lib": b"/usr/lib/tensorkeep",
    b"": b"/usr",
}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def patchelf(prefix: Path, *arguments: str | Path) -> str:
    return output_of(prefix / "bin/patchelf", *arguments)


def needed_libraries(prefix: Path, binaries: list[Path]) -> dict[str, Path]:
    """Returns the prefix's libraries that the binaries load, directly or not, by soname."""
    found: dict[str, Path] = {}
    pending = list(binaries)
    while pending:
        for name in patchelf(prefix, "--print-needed", pending.pop()).split():
            path = prefix / "lib" / name
            if name not in found and name not in FROM_THE_SYSTEM and path.exists():
                found[name] = path.resolve()
                pending.append(path)
    return found


def private_name(soname: str) -> str:
    return soname.replace(".so", "-tensorkeep.so", 1)


def exported_symbols(library: Path) -> set[str]:
    listing = output_of("nm", "--dynamic", "--defined-only", "--format=posix", library)
    rows = (line.split() for line in listing.splitlines())
    # The absolute symbols are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"} - LINKER_SYMBOLS


def with_system_paths(library: bytes, prefix: Path) -> bytes:
    """Replaces the prefix in each C string, and pads the string so that nothing moves."""
    start = os.fsencode(prefix)

    def replace(match: re.Match[bytes]) -> bytes:
        text = match[0]
        for folder, system_path in SYSTEM_PATHS.items():
            text = text.replace(start + folder, system_path)
        if len(text) > len(match[0]):
            sys.exit(f"{prefix} is too short a path: {text!r} does not fit in its place")
        return text.ljust(len(match[0]), b"\0")

    if start not in library and b"/ssl/cacert.pem" in library:
        sys.exit(f"the libraries were installed under another path than {prefix}; delete it")
    return re.sub(re.escape(start) + rb"[^\0]*", replace, library)


def licence_files(prefix: Path, package: dict[str, Any]) -> list[Path]:
    cached = Path(package["extracted_package_dir"]) / "info/licenses"
    files = sorted(path for path in cached.rglob("*") if path.is_file())
    files += [prefix / name for name in package["files"] if name.startswith("share/licenses/")]
    # SQLite is in the public domain, and has only a blessing.
    if not files and package["license"] != "blessing":
        sys.exit(f"{cached} holds no licence. If that cache was cleaned, delete {prefix}.")
    # libstdc++ comes with the text of its exception to the GPL, but not with the GPL.
    if package["license"].startswith("GPL-3.0"):
        files.append(Path("/usr/share/common-licenses/GPL-3"))
    return files


def licences_of(prefix: Path, libraries: list[Path]) -> str:
    """Returns a table of the libraries' packages, and then the text of each one's licences."""
    files = {str(library.relative_to(prefix.resolve())) for library in libraries}
    table = ["Tensorkeep carries these packages of conda-forge, which publishes their recipes.\n"]
    texts = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        name = package["name"]
        if name not in HEADER_ONLY_PACKAGES and files.isdisjoint(package["files"]):
            continue
        table.append(f"{name} {package['version']} {package['build']}: {package['license']}")
        for path in licence_files(prefix, package):
            texts += [f"\n===== {name}: {path.name} =====\n", path.read_text(errors="replace")]
    return "\n".join(table + texts)


def carry(
    prefix: Path, libraries: dict[str, Path], folder: Path, binaries: list[Path], search_path: str
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    copies = [folder / private_name(name) for name in libraries]
    for original, copy in zip(libraries.values(), copies, strict=True):
        shutil.copyfile(original, copy)
    # strip may damage a file that patchelf has changed, so it goes first.
    output_of("strip", "--strip-unneeded", *copies, *binaries)
    for copy in copies:
        copy.write_bytes(with_system_paths(copy.read_bytes(), prefix))
        patchelf(prefix, "--set-soname", copy.name, copy)

    new_names = [
        word for name in libraries for word in ("--replace-needed", name, private_name(name))
    ]
    with tempfile.NamedTemporaryFile("w") as new_symbols:
        # With a suffix after a dot, debuggers and profilers can still demangle a name.
        for symbol in sorted(set().union(*map(exported_symbols, copies))):
            print(symbol, f"{symbol}.tk", file=new_symbols)
        new_symbols.flush()
        for file in copies + binaries:
            runpath = search_path if file in binaries else "$ORIGIN"
            patchelf(prefix, "--set-rpath", runpath, *new_names, file)
            patchelf(prefix, "--rename-dynamic-symbols", new_symbols.name, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True, help="the conda environment")
    parser.add_argument("--libraries", type=Path, required=True, help="the folder to write")
    parser.add_argument("--licences", type=Path, required=True, help="the file to write")
    parser.add_argument("--search-path", required=True, help="the binaries' new RUNPATH")
    parser.add_argument("binaries", type=Path, nargs="+")
    arguments = parser.parse_args()
    os.umask(0o022)
    prefix = arguments.prefix.absolute()
    libraries = needed_libraries(prefix, arguments.binaries)
    arguments.licences.parent.mkdir(parents=True, exist_ok=True)
    arguments.licences.write_text(licences_of(prefix, list(libraries.values())))
    carry(prefix, libraries, arguments.libraries, arguments.binaries, arguments.search_path)


if __name__ == "__main__":
    main()
