"""Reads the inner loops of NEON's micro-kernels, which no emulator can time.

usage: check_loops.py OBJDUMP OBJECT
"""

import re
import subprocess
import sys

# The kernels to find, and whether they must multiply by a lane of a register.
KERNELS = {
    r"\bgemm_tile<.*>::run": True,
    r"row_gemm_tile<.*>::run": True,
    r"dot_tiles<": False,
    r"slide<.*>::sweep<": False,
    r"line_transform<.*>::run": False,
}
FMA = re.compile(r"fml[as]\s")
BY_LANE = re.compile(r"fml[as]\s.*\.[sd]\[\d\]$")
SPILL = re.compile(r"(ld|st)\w*\s+(q\d|\{v).*\[(sp|x29)\b")
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s+(?:.*, )?([0-9a-f]+) <")


def functions(objdump, path):
    """Yields each function's name, with its instructions by address."""
    command = [objdump, "--disassemble", "--demangle", "--no-show-raw-insn", path]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for name, body in re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        lines = re.findall(r"^ *([0-9a-f]+):\s+(.*)$", body, re.MULTILINE)
        yield name, {int(address, 16): text for address, text in lines}


def inner_loops(code):
    """The loops that multiply, and have no loop inside them."""
    addresses = list(code)
    successors = {}
    for address, text in code.items():
        branch = BRANCH.match(text)
        targets = [int(branch[1], 16)] if branch else []
        if not re.match(r"(b|ret)\b(?!\.)", text):
            targets.append(address + 4)
        successors[address] = [target for target in targets if target in code]

    # A branch to an instruction on the path that led to it closes a loop.
    closers, path, seen = {}, [(addresses[0], iter(successors[addresses[0]]))], {addresses[0]}
    while path:
        address, pending = path[-1]
        target = next(pending, None)
        if target is None:
            path.pop()
        elif target not in seen:
            seen.add(target)
            path.append((target, iter(successors[target])))
        elif any(target == earlier for earlier, _ in path):
            closers.setdefault(target, []).append(address)

    predecessors = {address: [] for address in code}
    for address, targets in successors.items():
        for target in targets:
            predecessors[target].append(address)
    for head, pending in closers.items():
        body = {head}
        while pending:
            address = pending.pop()
            if address not in body:
                body.add(address)
                pending += predecessors[address]
        loop = [code[address] for address in sorted(body)]
        if len(body & closers.keys()) == 1 and any(map(FMA.match, loop)):
            yield loop


def faults(loops, by_lane):
    for loop in loops:
        if spills := sum(map(bool, map(SPILL.match, loop))):
            yield f"a loop of {len(loop)} instructions has {spills} that spill or reload"
        if by_lane and any(FMA.match(text) and not BY_LANE.match(text) for text in loop):
            yield f"a loop of {len(loop)} instructions multiplies by a whole vector"


def main():
    listing = list(functions(*sys.argv[1:]))
    failed = False
    for pattern, by_lane in KERNELS.items():
        count = 0
        for name, code in listing:
            if re.search(pattern, name):
                loops = list(inner_loops(code))
                count += len(loops)
                for fault in faults(loops, by_lane):
                    print(f"{name.replace('gradkern::detail::', '')[:110]}: {fault}")
                    failed = True
        print(f"{pattern}: {count} inner loops")
        failed = failed or count == 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
