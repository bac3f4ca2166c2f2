"""Runs StyLua on Lua 5.4, even with a build that supports only Lua 5.1, such as conda-forge's.

    stylua54.py [--check] FILE...

Each newer token is replaced by a Lua 5.1 placeholder of similar width and precedence. StyLua preserves the
order of names and operators, so the originals are restored by position.
"""

import difflib
import re
import subprocess
import sys
from pathlib import Path

JUMP_PLACEHOLDER = "_jump()"
OPERATOR_PLACEHOLDERS = {"//": "*", "<<": "..", ">>": "..", "&": "+", "|": "+", "~": "-"}

TOKEN = re.compile(
    r"""
      (?P<jump> _jump\(\) | goto[ ]\w+ | ::\w+:: )
    | (?P<name> 0[xX]\w*(?:\.\w*)?[pP][-+]?\d+ | [A-Za-z_]\w*(?:[ ]?<(?:close|const)>)? )
    | (?P<skipped>
          \A\#![^\n]*
        | (?:--)?\[(?P<level>=*)\[.*?\](?P=level)\] | --[^\n]*
        | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
        | \.\.\. | ~= | \.?\d(?:[eE][-+]|[\w.])*
      )
    | (?P<operator> // | << | >> | \.\. | [-+*&|~] )
    """,
    re.VERBOSE | re.DOTALL,
)


def format_lua(source: str) -> str:
    originals: list[str] = []

    def mask_token(token: re.Match[str]) -> str:
        text = token[0]
        if token["skipped"]:
            return text
        originals.append(text)
        if token["jump"]:
            return JUMP_PLACEHOLDER
        if token["name"]:
            return text if text.isidentifier() else "_" * len(text)
        return f" {OPERATOR_PLACEHOLDERS[text]} " if text in OPERATOR_PLACEHOLDERS else text

    masked_source = TOKEN.sub(mask_token, source)
    result = subprocess.run(["stylua", "-"], input=masked_source, capture_output=True, encoding="utf-8")
    if result.returncode != 0:
        raise ValueError(result.stderr.strip())
    if sum(not token["skipped"] for token in TOKEN.finditer(result.stdout)) != len(originals):
        raise ValueError("StyLua added or dropped a token")
    remaining = iter(originals)
    return TOKEN.sub(lambda token: token["skipped"] or next(remaining), result.stdout)


def format_file(path: Path, check: bool) -> bool:
    source = path.read_text(encoding="utf-8")
    try:
        formatted = format_lua(source)
    except ValueError as error:
        print(f"{path}: {error}")
        return False
    if formatted == source:
        return True
    if check:
        before, after = source.splitlines(keepends=True), formatted.splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(before, after, str(path), "formatted", n=1))
        return False
    path.write_text(formatted, encoding="utf-8")
    return True


if __name__ == "__main__":
    results = [
        format_file(Path(argument), "--check" in sys.argv)
        for argument in sys.argv[1:]
        if argument != "--check"
    ]
    sys.exit(0 if all(results) else 1)
