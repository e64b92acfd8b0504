"""Random damage to files: to their bytes, and to the structure that they spell."""

import copy
import json

NAN = float("nan")
ODD_NUMBERS = [-1, 0, 1, 2, 7, 10**9, -(10**9), 2**31, 2**63, 10**400, 0.5, -0.0, 1e-320, 1e6, 3e38, 1e300]
ODD_TEXTS = ["", " ", "x", "1", "-1", "nan", "inf", "1e999", "²", "٣", "\0", "\ud800", ".", "..", "/", "a\nb"]
ODD_TEXTS += ["__background__", "train", "9" * 5000, "x" * 5000, "{}", "%s"]
ODD_VALUES = [None, True, NAN, float("inf"), [], [[]], [None], {}, {"": {}}, *ODD_NUMBERS, *ODD_TEXTS]
PATCHES = [*(bytes([byte]) for byte in b',"\n\r-\\[{.e 0\0\xff'), b"\xff" * 4, b"\0" * 4, b"[" * 2000]


def put(value, place, new):
    for key in place[:-1]:
        value = value[key]
    value[place[-1]] = new


def get(value, place):
    for key in place:
        value = value[key]
    return value


def places(value, above=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*above, key)
        yield from places(value[key], (*above, key))


def change_structure(root, random):
    """Replaces, removes, repeats, renames, wraps or empties one to three parts of nested lists and dicts."""
    for _ in range(random.choice([1, 1, 2, 3])):
        if not (everywhere := list(places(root))):
            return
        # By depth first, or nearly every change would hit a coordinate.
        depth = random.choice(sorted({len(place) for place in everywhere}))
        *above, key = random.choice([place for place in everywhere if len(place) == depth])
        parent = get(root, above)
        old = parent[key]
        match random.choice(["odd", "odd", "alike", "alike", "borrow", "remove", "repeat", "wrap", "empty"]):
            case "odd":
                parent[key] = copy.deepcopy(random.choice(ODD_VALUES))
            case "alike":
                parent[key] = random.choice(ODD_TEXTS if isinstance(old, str) else ODD_NUMBERS)
            case "borrow":
                parent[key] = copy.deepcopy(get(root, random.choice(everywhere)))
            case "remove":
                del parent[key]
            case "repeat" if isinstance(parent, list):
                parent.insert(key, copy.deepcopy(old))
            case "repeat":
                parent[random.choice(ODD_TEXTS)] = parent.pop(key)
            case "wrap":
                parent[key] = [old]
            case "empty":
                parent[key] = type(old)()


def change_text(path, random):
    """For JSON, JSON lines, and tables whose cells are separated by commas or spaces."""
    lines = path.read_text(encoding="utf-8").splitlines()
    if path.suffix.startswith(".json"):
        rows = list(map(json.loads, lines))
        change_structure(rows, random)
        lines = map(json.dumps, rows)
    else:
        separator = "," if path.suffix == ".csv" else " "
        rows = [line.split(separator) for line in lines]
        change_structure(rows, random)
        lines = (separator.join(map(str, row)) if isinstance(row, list) else str(row) for row in rows)
    path.write_text("\n".join(lines), encoding="utf-8", errors="backslashreplace")


def change_bytes(path, random):
    """Overwrites, inserts, removes, repeats or cuts off, in one to three places."""
    content = path.read_bytes()
    for _ in range(random.choice([1, 1, 2, 3])):
        # Binary formats keep their structure at the two ends.
        start = int(len(content) * random.betavariate(0.6, 0.8))
        patch = random.choice(
            [
                random.randbytes(1),
                random.randbytes(4),
                random.choice(PATCHES),
                b"",
                content[start : start + 40],
            ]
        )
        replaced = random.choice([len(patch)] * 4 + [0, 9, len(content)])
        content = content[:start] + patch + content[start + replaced :]
    path.write_bytes(content)
