"""Input past each limit is refused by the real command, with its memory capped."""

import os
import struct
import subprocess
import sys
import zlib

import pytest

from user_files import coco, picture, pictures, text

CAP = "import resource, runpy; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2); runpy.run_module('crossteach')"
LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))


def sparse(path, size):
    os.truncate(text(path, "{"), size)
    return path


def claiming(path, side):
    data = bytearray(picture(path).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path.parent


def crowded(folder):
    content = coco()
    return text(pictures(folder) / "x.json", {**content, "annotations": content["annotations"][:1] * 10_001})


def yolo(folder):
    return text(pictures(folder) / "classes.txt", "x").parent


def xml(folder, declarations):
    return text(
        pictures(folder) / "a.xml", f"<!DOCTYPE annotation [{declarations}]><annotation>&e12;</annotation>"
    ).parent


CASES = {
    "pixels": (lambda d: claiming(d / "a.png", 13_000), "150,000,000 pixels"),
    "far more pixels": (lambda d: claiming(d / "a.png", 100_000), "150,000,000 pixels"),
    "image bytes": (lambda d: sparse(d / "a.jpg", 3 << 30).parent, "512 MB"),
    "json bytes": (lambda d: sparse(d / "x.json", 5 << 30), "4,096 MB"),
    "json depth": (lambda d: text(d / "x.json", "[" * 1_000_000), "not valid JSON"),
    "label bytes": (lambda d: sparse(yolo(d) / "a.txt", 2 << 30).parent, "16 MB"),
    "yaml bytes": (lambda d: sparse(d / "data.yaml", 2 << 30).parent, "1 MB"),
    "coco boxes": (crowded, "limit is 10,000"),
    "yolo boxes": (lambda d: text(yolo(d) / "a.txt", "0 .5 .5 .1 .1\n" * 1_000_000).parent, "limit is 10,000"),
    "xml entities": (lambda d: xml(d, f'<!ENTITY e0 "ha">{LAUGHS}'), "ntit"),
    "xml outside entity": (lambda d: xml(d, f'<!ENTITY e12 SYSTEM "{text(d / "secret", "x").as_uri()}">'), "entities"),
    "yaml aliases": (
        lambda d: text(
            d / "data.yaml", "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(20))
        ),
        "aliases",
    ),
    "yaml loop": (lambda d: text(d / "data.yaml", "names: &a [*a]"), "aliases"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit(case, tmp_path):
    make, message = CASES[case]
    command = [sys.executable, "-c", CAP, "prepare", make(tmp_path / "data"), "--out", tmp_path / "out"]
    few_threads = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # each would reserve memory under the cap
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=few_threads)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
