"""Stands between a package's build and the compiler. Run as a script: SETTINGS COMPILER ARGUMENT...

A build finds its paths and flags on the building machine. This turns them into the target's.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

_PATH_OPTIONS = ("-I", "-L", "-isystem")
_SYSTEM_PATH = re.compile(r"(-I|-L|-isystem)/+(usr/(local/)?)?(include|lib|lib64)(/|$)")
_RUN_PATH = re.compile(r"-Wl,(-rpath|--rpath|-R)[,=]?/[^,]*$|-Wl,--enable-new-dtags$")
_FOR_THIS_MACHINE = re.compile(r"-m(arch|tune|cpu)=native")
_FOR_ANOTHER_CPU = {
    "aarch64": re.compile(r"-m(s?sse|avx|fma|bmi|popcnt|aes|pclmul|mmx|f16c|fpmath|64$|tune=|arch=(?!armv))"),
    "x86_64": re.compile(r"-m(arch=armv|cpu=)"),
}


def translate(arguments: Sequence[str], architecture: str, moved: Mapping[str, str]) -> list[str]:
    """`moved` maps folders that the build may name to the target's."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in _PATH_OPTIONS:
            joined[-1] += argument
        else:
            joined.append(argument)
    unwanted = (_SYSTEM_PATH, _RUN_PATH, _FOR_THIS_MACHINE, _FOR_ANOTHER_CPU[architecture])
    translated = []
    for argument in joined:
        for old, new in moved.items():
            argument = argument.replace(old, new)
        if not any(pattern.match(argument) for pattern in unwanted):
            translated.append(argument)
    return translated


def main(settings_file: str, compiler: str, *arguments: str) -> int:
    with open(settings_file, encoding="utf-8") as file:
        settings = json.load(file)
    program, *defaults = settings["compilers"][compiler]
    given = translate(arguments, settings["architecture"], settings["moved"])
    # With no file to work on, as in `cc -v`, a linker option would start the linker.
    has_input = any(not argument.startswith("-") for argument in given)
    command = [program, *defaults, *given, *(settings["last"] if has_input else [])]
    result = subprocess.run(command, stderr=subprocess.PIPE)
    sys.stderr.buffer.write(result.stderr)
    if result.returncode:  # a build that carries on without its extension shows nothing of this
        with open(settings["errors"], "ab") as errors:
            errors.write(result.stderr)
    return result.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
