"""Compiling and running a C program in the current folder."""

import os
import subprocess

CC = os.environ.get("CC") or "cc"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def output_of(source, *arguments, compiler=CC, emulator=(), **environment):
    with open("main.c", "w") as file:
        file.write(source)
    command = [*compiler.split(), *STRICT, "main.c", *arguments, "-pthread", "-lm", "-o", "main"]
    subprocess.run(command, check=True)
    variables = os.environ | environment
    return subprocess.check_output([*emulator, "./main"], text=True, env=variables, timeout=60)
