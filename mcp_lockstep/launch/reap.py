"""The reaper, which removes what a killed run left behind. It imports nothing unless there is work."""

import sys


def reap(entries: list[bytes]) -> None:
    import site

    site.main()  # Python was started without its installed packages.
    import json
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path

    sys.path[0] = str(Path(__file__).parents[2])
    from mcp_lockstep.launch.cleanup import KILL, ProcessTree, remove_folder

    leftovers = [json.loads(entry) for entry in entries]
    trees = [ProcessTree(**fields) for fields in leftovers if isinstance(fields, dict)]
    with ThreadPoolExecutor(len(trees) or 1) as pool:
        pool.map(ProcessTree.end, trees)
    for tree in trees:
        tree.signal(KILL)  # All that can be done without psutil.
    for folder in (Path(name) for name in leftovers if isinstance(name, str)):
        remove_folder(folder)


if __name__ == "__main__":
    watched = set()
    for line in sys.stdin.buffer:
        if line.startswith(b"+"):
            watched.add(line[1:])
        else:
            watched.discard(line[1:])
    if watched:
        reap(list(watched))
