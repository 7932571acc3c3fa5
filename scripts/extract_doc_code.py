"""Turns the C++ blocks of Markdown files into one program that runs them all.

Usage: extract_doc_code.py OUTPUT.cpp PAGE.md...

A block is the body of a function, unless it has its own main(). One that is marked `cpp source=PATH` is not
compiled, but must be an excerpt of that file.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```cpp(?: source=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
HEADERS = ["tape/tape.h", "tape/nn.h", "tape/io.h", "cmath", "iostream"]


def program(pages: list[Path]) -> str:
    includes = [f"#include <{header}>" for header in HEADERS]
    blocks: list[str] = []
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for match in BLOCK.finditer(text):
            source, code = match.groups()
            line = text.count("\n", 0, match.start(2)) + 1
            if source:
                if code not in (ROOT / source).read_text(encoding="utf-8"):
                    sys.exit(f"{page}:{line}: this is no longer an excerpt of {source}")
                continue
            includes += INCLUDE.findall(code)
            body = f'#line {line} "{page}"\n{INCLUDE.sub("", code)}'
            if "int main()" in code:
                body = body.replace("int main()", "void run()")
            else:
                body = f"using namespace tape;\nvoid run() {{\n{body}}}\n"
            blocks.append(f"namespace block{len(blocks)} {{\n{body}}}")
    calls = [f"  block{i}::run();" for i in range(len(blocks))]
    return "\n".join([*includes, *blocks, "int main() {", *calls, "}\n"])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(program([Path(name) for name in sys.argv[2:]]), encoding="utf-8")
