#!/usr/bin/env python3
"""Holds the code to the tables of docs/architecture.md, and the docs to their links.

It reads text and compiles nothing. Tests are exempt from the tables, and so is a `dump.rs`
from the rule on I/O.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = Path("docs/architecture.md")

# What reaches the world without `host`. Budgets and mailboxes are the engine's, but only memory.
OWN_IO = (
    r"std::(fs|thread|process|env|os)\b"
    r"|std::net::(Tcp|Udp|ToSocketAddrs)"
    r"|std::io::std(in|out|err)|\be?print(ln)?!"
    r"|Instant::now|SystemTime|UNIX_EPOCH|\.elapsed\(\)"
    r"|getrandom::|fastrand::[a-z]|Rng::new"
    r"|rustix::(?!io::Errno)"
    r"|shards::(?!Budget|Charge|Priority|mailbox)"
)

# What each word of the column "I/O" forbids.
IO_RULES: dict[str, str | None] = {
    "none": OWN_IO + r"|crate::(host|stored)\b|zookeeper::|shards::",
    "`host`": OWN_IO,
    "its own": None,
}

# What each phrase of the column "Knows nothing of" forbids.
IGNORANCE = {
    "Kafka": r"(?i:kafka)|\bprotocol::",
    "I/O": OWN_IO,
    "the broker": r"\b(shardlog|shards)::",
    "the engine": r"\bshards::",
    "what the records mean": r"protocol::messages\b",
    "connections": r"std::net::(Tcp|Udp)|\bshards::",
    "the settings' syntax": r"\bproperties::",
    "glommio": r"\bglommio::",
    "io_uring": r"\bio_uring::",
}

COMMENT_OR_LITERAL = re.compile(
    r"//[^\n]*|\br(#*)\".*?\"\1|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])'", re.DOTALL
)
FOR_TESTS = r"#\[cfg\((?:all\(|any\()?test\b[^\n]*\s*(?:#\[[^\n]*\s*)*"


def files(*patterns: str) -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*command, *patterns], text=True).splitlines()
    return [Path(name) for name in names if Path(name).is_file()]


def table(heading: str) -> dict[str, list[str]]:
    """The rows of the table whose first column is so headed, by their first cell."""
    lines = PAGE.read_text().split(f"\n| {heading} |")[1].split("\n\n")[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]
    return {row[0].strip("`/"): row[1:] for row in rows}


def spell_out(tree: str) -> list[str]:
    """The paths of a `use`: `a::{b, c::{d}}` gives `a::b` and `a::c::d`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        leaves = [group[1] + it.strip() for it in group[2].split(",") if it.strip()]
        tree = tree[: group.start()] + ",".join(leaves) + tree[group.end() :]
    return tree.split(",")


def code(path: Path) -> str:
    """Without comments and literals, and with whole paths in each `use`."""
    text = COMMENT_OR_LITERAL.sub("", path.read_text())
    depth = len(path.parts) - (2 if path.name == "mod.rs" else 1)
    text = re.sub(
        r"\buse ([^;]+);", lambda use: f"use {' '.join(spell_out(use[1]))};", text
    )
    # An inline module is indented, and one level deeper.
    return re.sub(rf"(?m)^(\S.*)(?<!:)(super::){{{depth}}}", r"\1crate::", text)


def shipped(crate: str) -> dict[Path, str]:
    """The code of a crate, without what is compiled only for tests."""
    root = Path(crate if crate == "src" else f"{crate}/src")
    sources = {path: code(path) for path in files(f"{root}/*.rs")}
    tests: list[Path] = []
    for path, text in sources.items():
        home = path.parent if path.stem in ("mod", "lib") else path.with_suffix("")
        names = re.findall(FOR_TESTS + r"(?:pub\S* )?mod (\w+);", text)
        tests += [home / name for name in names]
    item = re.compile(rf"(?ms)^( *){FOR_TESTS}(?:[^\n]*[;,]$|.*?^\1\}})")
    return {
        path: item.sub("", text)
        for path, text in sources.items()
        if not any(path.with_suffix("").is_relative_to(test) for test in tests)
    }


def mentions(pattern: str, text: str) -> list[str]:
    whole = re.finditer(rf"(?:{pattern})[\w:]*", text)
    return sorted({match[0] for match in whole})


def check_modules() -> Iterator[str]:
    rows, sources = table("Module"), shipped("src")
    order = list(rows)
    modules = {path: Path(path.parts[1]).stem for path in sources}
    for name in sorted(({*modules.values()} - {"lib", "main"}) ^ {*order}):
        yield f"{PAGE}: the table of modules and src/ disagree on `{name}`"
    for path, name in modules.items():
        if name not in rows:
            continue
        for used in sorted(set(re.findall(r"\bcrate::(\w+)", sources[path]))):
            if used in order[order.index(name) + 1 :]:
                yield f"{path}: `{name}` uses `{used}`, which is below it"
        io = rows[name][-1].split(":")[0]
        if io not in IO_RULES:
            yield f"{PAGE}: the I/O of `{name}` is not one of {list(IO_RULES)}"
        elif (forbidden := IO_RULES[io]) and path.name != "dump.rs":
            for found in mentions(forbidden, sources[path]):
                yield f"{path}: has {found}, but the I/O of `{name}` is {io}"


def workspace() -> dict[str, set[str]]:
    """What each crate depends on, tests aside. The crate at the root is called `src`."""
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    crates = {}
    for package in json.loads(subprocess.check_output(command))["packages"]:
        home = Path(package["manifest_path"]).parent.relative_to(Path.cwd())
        needed = [it for it in package["dependencies"] if it["kind"] is None]
        if home.parts[:1] != ("tests",):
            crates[home.name or "src"] = {it["rename"] or it["name"] for it in needed}
    return crates


def check_crates() -> Iterator[str]:
    rows, needs = table("Crate"), workspace()
    crates = {*needs}
    for name in sorted(crates ^ {*rows}):
        yield f"{PAGE}: the table of crates and Cargo.toml disagree on `{name}`"
    for name in sorted(crates & {*rows}):
        _, uses, unknown = rows[name]
        said = crates - {name} if uses == "all" else {*re.findall(r"`(\w+)`", uses)}
        dependencies, sources = needs[name], shipped(name)
        for other in sorted(said ^ (crates & dependencies)):
            yield f"{PAGE}: the table and Cargo.toml disagree on whether {name} uses {other}"
        everything = "".join(sources.values())
        for dependency in sorted(dependencies):
            library = dependency.replace("-", "_").replace("rustls_webpki", "webpki")
            if f"{library}::" not in everything:
                yield f"{name}: does not use its dependency {dependency}"
        for subject in unknown.split(", "):
            if subject not in IGNORANCE:
                yield f"{PAGE}: no rule says what it is to know nothing of {subject}"
                continue
            for path, text in sources.items():
                for found in mentions(IGNORANCE[subject], text):
                    yield f"{path}: has {found}, but {name} knows nothing of {subject}"


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def check_docs() -> Iterator[str]:
    tops = "|".join({re.escape(it.parts[0]) for it in files() if len(it.parts) > 1})
    linked = set()
    for page in files("*.md"):
        text = prose(page)
        for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", text):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page}: the link to {link} is broken"
            if page.name == "README.md":
                linked.add(target)
        for name in re.findall(rf"`((?:{tops})/[\w./*-]*)[` ]", text):
            if not any(Path().glob(name)):
                yield f"{page}: there is no {name}"
    for page in sorted({*files("docs/*.md")} - linked):
        yield f"README.md: has no link to {page}"


def main() -> int:
    problems = [*check_modules(), *check_crates(), *check_docs()]
    for problem in problems:
        print(problem)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
